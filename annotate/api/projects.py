"""Projects and their settings."""

from typing import Any

from drf_spectacular.utils import extend_schema
from msgspec import Struct
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.accounts.access import access_for, admin_access_for, projects_for, require_admin
from annotate.api.serialization import Error, body_of, user_of
from annotate.models import Role
from annotate.projects import deletion, settings
from annotate.projects.progress import progress_for
from annotate.projects.summary import ProjectSummary, summary_of
from annotate.queue import rebuild


class ProjectName(Struct):
    slug: str
    name: str


class ProjectList(Struct):
    projects: list[ProjectName]


class NewProject(Struct, forbid_unknown_fields=True):
    slug: str
    settings: dict[str, Any] = {}


class Deletion(Struct, forbid_unknown_fields=True):
    """The project's name, to show that this is the one that is meant."""

    name: str


class ProjectChanges(Struct, forbid_unknown_fields=True):
    """Only the settings that are named change."""

    settings: dict[str, Any]


@extend_schema(
    methods=["GET"],
    operation_id="projects_list",
    description="List your projects.",
    responses=ProjectList,
)
@extend_schema(
    methods=["POST"],
    description="Create a project. For site admins.",
    request=NewProject,
    responses={201: ProjectSummary, 409: Error},
)
@api_view(["GET", "POST"])
def collection(request: Request) -> Response:
    if request.method == "POST":
        require_admin(user_of(request))
        new = body_of(request, NewProject)
        return Response(summary_of(settings.create(new.slug, new.settings)), 201)
    return Response(
        ProjectList([ProjectName(p.slug, p.name) for p in projects_for(user_of(request))])
    )


@extend_schema(
    methods=["GET"], description="Read a project's progress and settings.", responses=ProjectSummary
)
@extend_schema(
    methods=["PATCH"],
    description="Change settings. For researchers.",
    request=ProjectChanges,
    responses=ProjectSummary,
)
@api_view(["GET", "PATCH"])
def detail(request: Request, slug: str) -> Response:
    is_change = request.method == "PATCH"
    access = access_for(user_of(request), slug, Role.RESEARCHER if is_change else Role.ANNOTATOR)
    if is_change:
        settings.change(access.project, body_of(request, ProjectChanges).settings)
        rebuild.run_pending(access.project, rebuild.REQUEST_SECONDS)
    return Response(summary_of(access.project, progress_for(access)))


@extend_schema(request=Deletion, responses={204: None})
@api_view(["POST"])
def delete(request: Request, slug: str) -> Response:
    """Delete a project. It can be brought back for 30 days. For site admins."""
    project = admin_access_for(user_of(request), slug).project
    deletion.delete(project, body_of(request, Deletion).name)
    return Response(status=204)


@extend_schema(request=None, responses=ProjectSummary)
@api_view(["POST"])
def undelete(request: Request, slug: str) -> Response:
    """Bring back a deleted project. For site admins."""
    require_admin(user_of(request))
    return Response(summary_of(deletion.undelete(slug)))
