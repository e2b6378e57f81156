"""A project's five sections, their pages, and who sees each."""

from typing import Any, NamedTuple

from django import template
from django.http import HttpRequest

from annotate.accounts.access import Access
from annotate.models import Job, Role
from annotate.review import cases

register = template.Library()


class Page(NamedTuple):
    """`children` are the routes of the pages that are reached from it."""

    title: str
    route: str
    role: Role
    children: tuple[str, ...] = ()


SECTIONS = {
    "Overview": [
        Page("Overview", "overview", Role.ANNOTATOR),
        Page("Guidelines", "guidelines", Role.ANNOTATOR),
        Page("My labels", "my_labels", Role.ANNOTATOR, ("feedback",)),
    ],
    "Data": [
        Page("Traces", "traces", Role.REVIEWER, ("trace", "tree", "resplit", "reference")),
        Page("Batches", "batches", Role.RESEARCHER, ("send_traces",)),
        Page("Import", "import", Role.RESEARCHER, ("preview", "generate", "undo_import")),
        Page("Export", "export", Role.RESEARCHER),
    ],
    "Models": [
        Page(
            "Pre-labels",
            "prelabels",
            Role.RESEARCHER,
            ("source", "compare_sources", "disagreement"),
        ),
        Page("Reward models", "models", Role.RESEARCHER, ("model", "try_model")),
        Page("Jobs", "jobs", Role.RESEARCHER, ("job", "change_job")),
    ],
    "Quality": [
        Page("Review", "review", Role.REVIEWER, ("case",)),
        Page("Gold", "gold", Role.REVIEWER, ("edit_gold",)),
        Page("Agreement", "quality", Role.REVIEWER, ("annotator",)),
        Page("Audits", "accept", Role.RESEARCHER, ("acceptance",)),
    ],
    "Settings": [
        Page("Project", "settings", Role.RESEARCHER),
        Page("People", "people", Role.RESEARCHER, ("invite", "add_member", "change_member")),
        Page("Audit trail", "trail", Role.RESEARCHER),
    ],
}


class Link(NamedTuple):
    title: str
    route: str
    is_current: bool
    to_review: int = 0


@register.simple_tag
def project_navigation(request: HttpRequest, access: Access) -> dict[str, Any]:
    """Return the links of both rows. Someone with a single section gets its pages in the first."""
    route = request.resolver_match and request.resolver_match.url_name
    to_review = cases.waiting(access.project) if access.can_review else 0
    sections, current = [], []
    for title, pages in SECTIONS.items():
        links = [
            Link(page.title, page.route, route in (page.route, *page.children))
            for page in pages
            if access.role.covers(page.role)
        ]
        if is_current := any(link.is_current for link in links):
            current = links
        if links:
            count = to_review if links[0].route == "review" else 0
            sections.append((Link(title, links[0].route, is_current, count), links))
    if len(sections) == 1:
        return {"sections": sections[0][1]}
    jobs = access.project.jobs.filter(state=Job.State.ACTIVE)
    return {
        "sections": [section for section, _ in sections],
        "pages": current if len(current) > 1 else [],
        "running_jobs": jobs.count() if access.can_manage else 0,
    }
