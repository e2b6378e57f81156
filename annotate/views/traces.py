"""The trace browser, a trace's own page, its tree, and the page that splits it again."""

from itertools import pairwise

import msgspec
from django import forms
from django.contrib import messages
from django.db.models import Max
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_GET, require_http_methods, require_POST
from msgspec.structs import asdict

from annotate.acceptance import sample
from annotate.accounts.access import access_for
from annotate.errors import InvalidError
from annotate.formats.json_values import convert
from annotate.formats.resplit import can_be_cut
from annotate.labels.stored import Resolved
from annotate.models import Project, Role
from annotate.options import as_query, from_query
from annotate.projects import progress
from annotate.traces import archive, browser, edit
from annotate.traces.browser import PageQuery, history_of, usernames_in
from annotate.traces.edit import ACTIONS
from annotate.traces.load import load_traces
from annotate.traces.search import LABEL_SOURCES, Filter, Selection
from annotate.traces.trees import tree_of
from annotate.views import editing
from annotate.views.forms import options
from annotate.views.request import SignedInRequest, filter_in
from annotate.views.struct_forms import form_fields
from annotate.views.trace_tables import checklists_of, table_of

STATUS_NAMES = {
    "unlabelled": "Unlabelled",
    "begun": "Needs more people",
    "labelled": "Labelled",
    "in_review": "Awaits review",
    "gold": "Gold",
    "bad_problem": "Bad problem",
    "bad_split": "Bad split",
    "empty": "Nothing to rate",
    "archived": "Archived",
}
_RATINGS = {
    "incorrect": "incorrect step",
    "sound": "no error",
    "neutral": "neutral step",
    "flagged": "flagged step",
    "marked": "marked step",
}
_ATTRIBUTES = {
    "search": {"type": "search", "placeholder": 'Words, "a phrase" or an id', "maxlength": 500},
    "meta": {"placeholder": "generator=policy-7b", "maxlength": 500},
    "disagrees": {"value": "true"},
}
_MOST_OFFERED = 500

# These actions have choices of their own to make.
_PAGES = {"prelabel": "prelabels", "export": "export"}


class FilterForm(forms.Form):
    """It only draws the filters. `Filter` checks their values."""

    def __init__(self, project: Project, chosen: Filter) -> None:
        shown = {"meta": next(iter(chosen.meta), ""), "import": chosen.import_id}
        super().__init__(initial=asdict(chosen) | shown)
        people = project.annotators.values_list("user__username", "name")[:_MOST_OFFERED]
        names = sorted({username or name for username, name in people} | {chosen.annotator} - {""})
        runs = [(run.name, run.title) for run in project.suggestion_runs.defer("settings")]
        choices = {
            "status": [("", "not archived"), *STATUS_NAMES.items(), ("any", "any")],
            "rating": [("", "any"), *_RATINGS.items()],
            "annotator": [("", "any"), *((name, name) for name in names)],
            "source": [*options("any", LABEL_SOURCES), *runs],
            "import": [("", "any"), *_imports_of(project, chosen.import_id)],
        }
        self.fields = form_fields(Filter, choices)
        for name, attributes in _ATTRIBUTES.items():
            self.fields[name].widget = type(self.fields[name].widget)(attributes)


def _imports_of(project: Project, chosen: int | None) -> list[tuple[str, str]]:
    standing = project.imports.filter(first_file=None, undone_at=None).order_by("-pk")
    names = dict(standing.values_list("pk", "file_name")[:_MOST_OFFERED])
    if chosen and chosen not in names:
        names |= project.imports.filter(pk=chosen).values_list("pk", "file_name")
    return [(str(pk), f"{pk}: {name[:80]}") for pk, name in names.items()]


@require_GET
def browse(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.REVIEWER)
    query = from_query(request.GET.lists(), PageQuery)
    selection = Selection(access.project, query)
    page = browser.page_of(selection, query.after)
    context = {
        "access": access,
        "form": FilterForm(access.project, query),
        "chosen": query,
        "where": as_query(selection.conditions),
        "page": page,
        "rows": [(each, STATUS_NAMES[each.status]) for each in page.traces],
        "archived": 0 if page.traces else progress.archived(access.project).count(),
        "newest_id": access.project.traces.aggregate(newest=Max("pk"))["newest"],
        "is_all": not query.after and page.after is None,
    }
    return render(request, "traces/list.html", context)


@require_GET
def count(request: SignedInRequest, slug: str) -> HttpResponse:
    """Fetched apart, so that the list need not wait for a search of the whole project."""
    project = access_for(request.user, slug, Role.REVIEWER).project
    found, is_exact = browser.count(Selection(project, filter_in(request.GET)))
    return render(request, "traces/count.html", {"count": found, "is_exact": is_exact})


@require_POST
def act(request: SignedInRequest, slug: str) -> HttpResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    name, shown = request.POST.get("action", ""), from_query(request.GET.lists(), PageQuery)
    chosen = Filter.within(shown) if "all" in request.POST else _ticked(request.POST)
    if name == "export" and shown.status == "gold":
        chosen.status = "gold"  # that asks for gold, whether the rows are ticked or not
    if name in _PAGES:
        return redirect(f"{reverse(_PAGES[name], args=[slug])}?{as_query(chosen)}")
    newest_id = convert(request.POST["newest_id"], int) if "newest_id" in request.POST else None
    if name == "send":
        query = f"{as_query(chosen)}&newest_id={newest_id or ''}"
        return redirect(f"{reverse('send_traces', args=[slug])}?{query.lstrip('&')}")
    if name not in ACTIONS:
        raise InvalidError(f"“{name}” is not an action.")
    if name == "restore" and _has_other_split_since(request, project, chosen):
        cause = "another split of this text was put into use while that page was open"
        messages.error(request, f"Nothing was restored, because {cause}.")
    else:
        messages.success(
            request, edit.action_message(name, edit.apply_action(project, name, chosen, newest_id))
        )
    if "stay" in request.POST and chosen.trace:
        return redirect("trace", slug, browser.find(project, chosen.trace[0]).digest)
    return redirect(f"{reverse('traces', args=[slug])}?{as_query(shown)}")


@require_GET
def trace_page(request: SignedInRequest, slug: str, trace_id: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.REVIEWER)
    trace = browser.find(access.project, trace_id)
    record, usernames = browser.read_record(trace, request.user), usernames_in(trace)
    reported = edit.reported_steps(trace)
    old = trace if trace.is_archived else trace.cut_from or trace
    resolved = Resolved(record.annotations, record.label, record.accepted, record.gold)
    status = browser.status_of(
        trace, resolved, is_reported=bool(reported), has_case=trace.cases.exists()
    )
    context = {
        "access": access,
        "trace": trace,
        "reported": reported,
        "record": record,
        "is_audited": sample.under_audit(trace.pk).exists(),
        "status": STATUS_NAMES[status],
        "table": table_of(record, usernames),
        "checklists": checklists_of(record, usernames),
        "history": history_of(trace),
        "seen": [(each, _indented(each.meta)) for each in record.seen],
        "in_use": archive.other_splits_in_use(trace.pk).first(),
        "open_warning": old.is_archived and edit.open_warning(old),
        "can_cut": any(map(can_be_cut, record.steps or ())),
    }
    return render(request, "traces/trace.html", context)


@require_GET
def tree_page(request: SignedInRequest, slug: str, trace_id: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.REVIEWER)
    trace = browser.find(access.project, trace_id)
    tree = tree_of(trace)
    # Each branch opens a list of its own, and these close before the next branch.
    levels = [branch.level for branch in tree.branches]
    closing = (range(level + 1 - later) for level, later in pairwise([*levels, 0]))
    context = {
        "access": access,
        "trace": trace,
        "record": load_traces([trace.pk])[trace.pk],
        "tree": tree,
        "rows": list(zip(tree.branches, closing, strict=True)),
    }
    return render(request, "traces/tree.html", context)


@require_http_methods(["GET", "POST"])
@ensure_csrf_cookie
def split_page(request: SignedInRequest, slug: str, trace_id: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.REVIEWER)
    trace = browser.find(access.project, trace_id)
    if request.method == "POST":
        with editing.locking(request, trace):
            reported = edit.reported_steps(trace)
            if reported and editing.is_stale(request, ",".join(map(str, reported))):
                cause = "the reports changed while that page was open"
                messages.error(request, f"Nothing was dismissed, because {cause}.")
            else:
                edit.keep_steps(trace)
                messages.success(request, "The report is dismissed. The steps stay as they are.")
        return redirect("trace", slug, trace_id)
    numbers = edit.reported_steps(trace)
    steps, separators = trace.text.steps, trace.text.separators
    pieces = [
        {
            "text": step.text,
            "kind": step.kind,
            "before": separators[at] if separators else "\n\n",
            "isFixed": not can_be_cut(step),
            "isReported": at + 1 in numbers,
        }
        for at, step in enumerate(steps)
    ]
    context: dict[str, object] = {"access": access, "trace": trace, "pieces": pieces}
    context["annotations"] = trace.annotations.filter(superseded_at=None).count()
    context["open_warning"] = edit.open_warning(trace)
    context["record"] = load_traces([trace.pk])[trace.pk]
    return render(request, "traces/split.html", context)


def _has_other_split_since(request: SignedInRequest, project: Project, chosen: Filter) -> bool:
    """To restore one trace archives the split that is in use, so its page says which it showed."""
    if "stay" not in request.POST or not chosen.trace:
        return False
    in_use = archive.other_splits_in_use(browser.find(project, chosen.trace[0]).pk).first()
    return in_use is not None and editing.is_stale(request, in_use.digest)


def _ticked(posted: QueryDict) -> Filter:
    if not posted.getlist("trace"):
        raise InvalidError("No trace is selected. Go back, and tick some.")
    return from_query([("trace", posted.getlist("trace")), ("status", ["any"])], Filter)


def _indented(meta: object) -> str:
    return msgspec.json.format(msgspec.json.encode(meta), indent=2).decode() if meta else ""
