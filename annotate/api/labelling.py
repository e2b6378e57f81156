"""Ask for a trace, and say what became of it."""

from typing import Annotated

from drf_spectacular.utils import OpenApiResponse, extend_schema
from msgspec import Meta, Struct
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.accounts.access import access_for, assignment_for
from annotate.annotation import display, feedback, hints, submission
from annotate.annotation.display import AnnotatorTrace
from annotate.annotation.feedback import Feedback
from annotate.annotation.hints import Hints
from annotate.annotation.submission import AssignmentContent, SubmitResult
from annotate.annotation.validation import AnnotationInput, WriteRequest
from annotate.api.schema import parameters_of
from annotate.api.serialization import Error, body_of, has_body, query_of, user_of
from annotate.formats.records import Ratings
from annotate.gold import qualification
from annotate.gold.qualification import Exercise
from annotate.models import Assignment
from annotate.queue import leases, queries


class AssignmentReply(Struct, omit_defaults=True):
    """`work` is the caller's draft or, when `revision` is above 0, their standing annotation.

    `version` names that work, for `based_on`. `mode` is `every_step` for a trace with thinking,
    whatever the project's mode. `exercise` is set in practice and in the qualification test, and
    `feedback` once there is an answer or a ruling.
    """

    assignment: int
    trace: AnnotatorTrace
    mode: str
    state: str
    revision: int
    work: AnnotationInput
    version: str
    hints: Hints
    exercise: Exercise | None = None
    feedback: Feedback | None = None


class SubmitOptions(Struct):
    next: Annotated[bool, Meta(description="Also lease the next trace, as `next/` would.")] = False


class Receipt(Struct, omit_defaults=True):
    """If the next trace was asked for, it is in `next`, or else `queue` says why none is free."""

    assignment: int
    revision: int
    ratings: Ratings
    version: str
    warning: str = ""
    is_archived: bool = False
    feedback: Feedback | None = None
    next: AssignmentReply | None = None
    queue: queries.EmptyReason | None = None


class StaleWriteError(Error):
    """`current` is there when the assignment holds other work than the request built on."""

    current: AssignmentContent | None = None


_STORED = {201: Receipt, 200: Receipt, 409: StaleWriteError}
_DONE = {204: None, 409: StaleWriteError}
_NOTHING_FREE = OpenApiResponse(
    description="Nothing is free. The `Steplabel-Queue` header says why: "
    "`empty`, `finished`, `done_for_you`, `held`, `sent_to_others`, `paused`, `failed_test`, or "
    "`no_test` while the qualification test lacks gold."
)


@extend_schema(request=None, responses={200: AssignmentReply, 204: _NOTHING_FREE})
@api_view(["POST"])
def next_trace(request: Request, slug: str) -> Response:
    """Lease a trace. It is the same one until it is submitted or skipped."""
    annotator = leases.annotator_for(user_of(request), access_for(user_of(request), slug).project)
    if (reply := leases.next_assignment(annotator, _describe)) is None:
        return Response(status=204, headers={"Steplabel-Queue": queries.empty_reason(annotator)})
    return Response(reply)


@extend_schema(responses=AssignmentReply)
@api_view(["GET"])
def show(request: Request, assignment: int) -> Response:
    """Read one of your own assignments."""
    return Response(_describe(assignment_for(user_of(request), assignment)))


@extend_schema(request=WriteRequest, parameters=parameters_of(SubmitOptions), responses=_STORED)
@api_view(["POST"])
def submit(request: Request, assignment: int) -> Response:
    """Store your annotation. The same again gives 200 and stores nothing; another gives 409."""
    own, options = assignment_for(user_of(request), assignment), query_of(request, SubmitOptions)
    outcome = submission.submit(own, body_of(request, WriteRequest))
    receipt = _receipt(own, outcome)
    # The annotation is committed by now. If this fails, the same request again goes on from here.
    if options.next:
        receipt.next = leases.next_assignment(own.annotator, _describe)
        receipt.queue = None if receipt.next else queries.empty_reason(own.annotator)
    return Response(receipt, 201 if outcome.is_new else 200)


@extend_schema(request=WriteRequest, responses=_STORED)
@api_view(["POST"])
def revise(request: Request, assignment: int) -> Response:
    """Supersede your annotation with a whole new one. The earlier one stays as history."""
    own = assignment_for(user_of(request), assignment)
    outcome = submission.revise(own, body_of(request, WriteRequest))
    return Response(_receipt(own, outcome), 201 if outcome.is_new else 200)


@extend_schema(request=WriteRequest, responses=_DONE)
@api_view(["POST"])
def draft(request: Request, assignment: int) -> Response:
    """Save work in progress, and renew the lease."""
    submission.save_draft(
        assignment_for(user_of(request), assignment), body_of(request, WriteRequest)
    )
    return Response(status=204)


@extend_schema(request=WriteRequest, responses=_DONE)
@api_view(["POST"])
def skip(request: Request, assignment: int) -> Response:
    """Hand the trace back. You will not be offered it again. The body is optional."""
    submission.skip(assignment_for(user_of(request), assignment), _optional_body(request))
    return Response(status=204)


@extend_schema(request=WriteRequest, responses=_DONE)
@api_view(["POST"])
def resume(request: Request, assignment: int) -> Response:
    """Take back a skip. The body is optional, and only its `trace` is read."""
    submission.resume(assignment_for(user_of(request), assignment), _optional_body(request))
    return Response(status=204)


def _optional_body(request: Request) -> WriteRequest:
    is_form = request.content_type.startswith("multipart/")
    return body_of(request, WriteRequest) if has_body(request) and not is_form else WriteRequest()


def _describe(assignment: Assignment) -> AssignmentReply:
    current, (trace, offered) = (
        submission.content_of(assignment),
        display.trace_for_annotator(assignment),
    )
    return AssignmentReply(
        assignment=assignment.pk,
        trace=trace,
        mode=display.mode_of(assignment, trace),
        state=current.state,
        revision=current.revision,
        work=current.work,
        version=current.version,
        hints=offered,
        exercise=qualification.exercise_of(assignment),
        feedback=feedback.feedback_on(assignment),
    )


def _receipt(assignment: Assignment, outcome: SubmitResult) -> Receipt:
    annotation = outcome.annotation
    receipt = Receipt(assignment.pk, annotation.revision, annotation.ratings, assignment.version)
    is_sound = annotation.finish == "complete" and annotation.first_error is None
    if assignment.trace.is_archived:
        receipt.is_archived, receipt.warning = True, display.why_archived(assignment.trace)
    elif is_sound and hints.has_wrong_answer(assignment, assignment.trace):
        receipt.warning = hints.WRONG_ANSWER
    if assignment.is_exercise:
        receipt.feedback = feedback.feedback_on(assignment)
    return receipt
