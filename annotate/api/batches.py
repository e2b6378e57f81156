"""Send traces to named people, read how far they have come, and take a batch back."""

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.accounts.access import access_for
from annotate.api.serialization import Error, body_of, user_of
from annotate.models import Project, Role
from annotate.traces import batch_progress, batches
from annotate.traces.batch_progress import BatchList, BatchProgress
from annotate.traces.batches import SendOptions, SendReport, TakenBack
from annotate.traces.search import batch_numbered


@extend_schema(
    methods=["GET"],
    operation_id="batches_list",
    description="List the batches of traces that were sent to named people, newest first.",
    responses=BatchList,
)
@extend_schema(
    methods=["POST"],
    description="Send the traces that pass a filter: 201, or 200 for a dry run. If none of them "
    "can be sent, as when the same request is repeated, the reply is 409.",
    request=SendOptions,
    responses={200: SendReport, 201: SendReport, 409: Error},
)
@api_view(["GET", "POST"])
def collection(request: Request, slug: str) -> Response:
    project = _project(request, slug)
    if request.method != "POST":
        return Response(batch_progress.listed(project))
    report = batches.send(project, body_of(request, SendOptions), user_of(request))
    return Response(report, 201 if report.batch else 200)


@extend_schema(responses=BatchProgress)
@api_view(["GET"])
def detail(request: Request, slug: str, batch_id: int) -> Response:
    """Read how far a batch has come, and each of its people."""
    return Response(batch_progress.progress_of(batch_numbered(_project(request, slug), batch_id)))


@extend_schema(request=None, responses=TakenBack)
@api_view(["POST"])
def take_back(request: Request, slug: str, batch_id: int) -> Response:
    """Return a batch's unfinished traces to the ordinary queue. Its labels stay."""
    return Response(batches.take_back(batch_numbered(_project(request, slug), batch_id)))


def _project(request: Request, slug: str) -> Project:
    return access_for(user_of(request), slug, Role.RESEARCHER).project
