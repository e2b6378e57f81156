"""The labelling screen, the parts that it fetches, and the pages of feedback and of own labels."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_GET, require_http_methods, require_POST
from msgspec import Struct

from annotate.accounts.access import Access, access_for, assignment_for, trace_for
from annotate.annotation import display, feedback, hints, submission
from annotate.annotation.feedback import Feedback
from annotate.errors import InvalidError, NotFoundError
from annotate.formats.json_values import convert, parse_json
from annotate.formats.records import NOTE_FIELDS, Ratings, References, StepNote
from annotate.gold import qualification
from annotate.models import Annotator, Assignment
from annotate.projects import progress
from annotate.projects.progress import progress_for
from annotate.queue import leases, queries, rebuild
from annotate.rendering.steps import bodies_of
from annotate.traces.load import load_traces
from annotate.views.request import SignedInRequest
from annotate.views.step_rows import step_groups
from annotate.views.trace_tables import table_of_ratings

PAGE_SIZE = 25
# Named in the page, they load side by side, and not one import after another.
MODULES = [
    path.relative_to(folder).as_posix()
    for folder in map(Path, settings.STATICFILES_DIRS)
    for path in sorted(folder.glob("js/label/*.js"))
] + [f"js/{name}.js" for name in ("address", "cookies", "maths", "tables", "theme", "viewer")]
_NOTE_FIELDS = [
    asdict(each) | {"name": name, "is_flag": getattr(StepNote(1), name) is False}
    for name, each in NOTE_FIELDS.items()
]


class NextTraceRequest(Struct):
    exclude: list[int] = []
    prefetch: bool = False


@require_GET
@ensure_csrf_cookie
def screen(request: SignedInRequest, slug: str, assignment_id: int | None = None) -> HttpResponse:
    access, annotator = _access_and_annotator(request, slug)
    if assignment_id is None:
        assignment = leases.next_assignment(annotator, lambda leased: leased)
        if unread := feedback.to_read_first(annotator):
            return redirect("feedback", slug, unread.pk)
    elif trace := request.GET.get("trace"):
        assignment = _assignment_of(annotator, trace)
    else:
        assignment = assignment_in(access, assignment_id)
    context = _trace_context(access, annotator, assignment) | _tally(access, annotator)
    context |= {
        "reopened": assignment_id is not None,
        "modules": MODULES,
        "note_fields": _NOTE_FIELDS,
    }
    criteria = access.project.asked_criteria
    context |= {"criteria": criteria, "scopes": {each.scope for each in criteria}}
    return render(request, "label/screen.html", context)


@require_POST
def next_trace(request: SignedInRequest, slug: str) -> HttpResponse:
    """Note which traces the screen has shown, and send it one more."""
    access, annotator = _access_and_annotator(request, slug)
    if request.content_type == "multipart/form-data":
        raise InvalidError("The body is a form. Send a JSON object.")
    asked = convert(parse_json(request.body.decode(errors="replace") or "{}"), NextTraceRequest)
    lost = leases.open_reserved(annotator, asked.exclude[: leases.MAX_UNSAVED])
    show = partial(_trace_context, access, annotator)
    lease = partial(leases.next_assignment, annotator, exclude=asked.exclude)
    if asked.prefetch:
        ahead = lease(show, prefetch=True)
        response = render(request, "label/trace.html", ahead) if ahead else HttpResponse(status=204)
    else:
        # Its suggestions count as seen once it is shown, which it may not be.
        assignment = lease(lambda leased: leased)
        if unread := feedback.to_read_first(annotator):
            response = render(request, "label/to_read.html", {"access": access, "unread": unread})
        else:
            response = render(request, "label/trace.html", show(assignment))
    response["Steplabel-Lost"] = ",".join(map(str, lost))
    return response


@require_GET
def evidence(request: SignedInRequest, slug: str, assignment_id: int, step: int) -> HttpResponse:
    assignment = assignment_in(access_for(request.user, slug), assignment_id)
    sections = hints.transcripts_for(assignment, step)
    return render(request, "label/evidence.html", {"sections": sections})


@require_GET
def folded(request: SignedInRequest, slug: str, trace_id: str, step: int) -> HttpResponse:
    """Send what is folded in one step of a long trace."""
    steps = trace_for(request.user, slug, trace_id).text.steps
    if not 1 <= step <= len(steps):
        raise NotFoundError(f"The trace has no step {step}.")
    return render(request, "parts/folded.html", {"body": bodies_of("", steps[:step], [])[-1]})


@require_GET
def tally(request: SignedInRequest, slug: str) -> HttpResponse:
    return render(request, "label/tally.html", _tally(*_access_and_annotator(request, slug)))


@require_GET
def my_labels(request: SignedInRequest, slug: str) -> HttpResponse:
    access, annotator = _access_and_annotator(request, slug)
    page = Paginator(feedback.own_annotations(annotator), PAGE_SIZE).get_page(
        request.GET.get("page")
    )
    context = {"access": access, "page": page, "rows": feedback.with_openings(page)}
    return render(request, "label/mine.html", context)


def assignment_in(access: Access, assignment_id: int) -> Assignment:
    assignment = assignment_for(access.user, assignment_id)
    if assignment.annotator.project_id != access.project.pk:
        raise NotFoundError(f"You have no assignment {assignment_id} in this project.")
    return assignment


def _assignment_of(annotator: Annotator, trace: str) -> Assignment:
    """Work that a browser kept goes by its trace, since a restored site may have other ids."""
    traces = annotator.project.traces.filter(digest=trace)
    if assignment := annotator.assignments.filter(trace__in=traces).first():
        return assignment
    raise NotFoundError(
        "That trace is not assigned to you, perhaps because the site was restored from a backup. "
        "Your ratings stay in this browser, and come back with the trace if you are given it again."
    )


def _access_and_annotator(request: SignedInRequest, slug: str) -> tuple[Access, Annotator]:
    access = access_for(request.user, slug)
    return access, leases.annotator_for(request.user, access.project)


def _trace_context(
    access: Access, annotator: Annotator, assignment: Assignment | None
) -> dict[str, Any]:
    if assignment is None:
        reason = queries.empty_reason(annotator)
        is_updating = reason == "held" and rebuild.is_recounting(access.project)
        return {"access": access, "empty_reason": "updating" if is_updating else reason}
    trace, offered = display.trace_for_annotator(assignment)
    return {
        "access": access,
        "assignment": assignment,
        "trace": trace,
        "mode": display.mode_of(assignment, trace),
        "hints": offered,
        "groups": step_groups(trace, offered),
        "exercise": qualification.exercise_of(assignment),
        "current": submission.content_of(assignment),
        "archived": assignment.trace.is_archived and display.why_archived(assignment.trace),
    }


def _tally(access: Access, annotator: Annotator) -> dict[str, Any]:
    return {
        "access": access,
        "progress": progress_for(access, for_tally=True),
        "rulings": feedback.unread_rulings(annotator),
        "today": progress.labelled_today(annotator),
    }


@require_http_methods(["GET", "POST"])
def feedback_page(request: SignedInRequest, slug: str, assignment_id: int) -> HttpResponse:
    access = access_for(request.user, slug)
    assignment = assignment_in(access, assignment_id)
    told = feedback.feedback_on(assignment)
    # With none, it has been withdrawn since the person was pointed here.
    if request.method == "POST" or told is None:
        feedback.mark_read(assignment)
        following = feedback.unread(assignment.annotator).first()
        return redirect("feedback", slug, following.pk) if following else redirect("label", slug)
    context = {"access": access, "feedback": told}
    if told.test:
        return render(request, "label/test_result.html", context)
    return render(request, "label/feedback.html", context | _beside_theirs(assignment, told))


def _beside_theirs(assignment: Assignment, told: Feedback) -> dict[str, object]:
    trace, own = assignment.trace, submission.latest_revision(assignment)
    steps = trace.text.steps
    columns: dict[str, Ratings] = {"You": own.ratings} if own else {}
    if told.answer:
        # Where the key allows several first errors, each is marked.
        errors = told.answer.key.first_errors
        last = errors[-1] or len(steps)
        columns["Answer"] = [
            -1 if number in errors else 1 if number <= last and step.takes_rating else None
            for number, step in enumerate(steps, 1)
        ]
    elif told.ruling:
        columns["Ruling"] = told.ruling.ratings
    record = load_traces([trace.pk])[trace.pk]
    if not trace.project.show_references:
        record.references = References()
    return {"own": own, "record": record, "table": table_of_ratings(steps, columns)}
