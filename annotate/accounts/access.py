"""Load things for a user, so that loading and authorising are one act."""

from contextvars import ContextVar
from dataclasses import dataclass

from django.db.models import QuerySet

from annotate import sql
from annotate.errors import ForbiddenError, NotFoundError
from annotate.gold import pausing
from annotate.models import (
    Annotator,
    Assignment,
    Job,
    Problem,
    Project,
    Role,
    Trace,
    TraceText,
    User,
)

# Set by a middleware, so that no view has to remember to say that it changes something.
is_unsafe_request = ContextVar("is_unsafe_request", default=False)

_PROJECT_AND_ROLE = """
    SELECT {columns}, m.role FROM annotate_project project
    LEFT JOIN annotate_membership m ON m.project_id = project.id AND m.user_id = %s
    WHERE project.slug = %s AND project.deleted_at IS NULL
"""
_OWN_ASSIGNMENT = """
    SELECT {columns} FROM annotate_assignment a
    JOIN annotate_annotator who ON who.id = a.annotator_id
    JOIN annotate_project project ON project.id = who.project_id
    JOIN annotate_trace t ON t.id = a.trace_id
    JOIN annotate_tracetext body ON body.trace_id = t.id
    JOIN annotate_problem problem ON problem.id = t.problem_id
    WHERE a.id = %(id)s AND who.user_id = %(user)s AND project.deleted_at IS NULL
      AND (%(is_admin)s OR EXISTS (
        SELECT 1 FROM annotate_membership m
        WHERE m.project_id = project.id AND m.user_id = %(user)s))
"""


@dataclass(frozen=True)
class Access:
    """A user in a project. A site admin is a researcher in every project."""

    user: User
    project: Project
    role: Role

    @property
    def can_review(self) -> bool:
        return self.role.covers(Role.REVIEWER)

    @property
    def can_manage(self) -> bool:
        return self.role.covers(Role.RESEARCHER)


def projects_for(user: User) -> QuerySet[Project]:
    projects = Project.objects.order_by("name")
    return projects if user.is_admin else projects.filter(memberships__user=user)


def access_for(
    user: User, slug: str, needed: Role = Role.ANNOTATOR, *, read_only: bool = False
) -> Access:
    """Someone who is paused or set aside can use their role to read, but not to change anything.

    Pass `read_only` for a POST that changes no label, key, setting or role.
    """
    access = _access_for(user, slug, needed)
    is_changing = needed != Role.ANNOTATOR and is_unsafe_request.get() and not read_only
    if is_changing and (own := access.project.annotators.filter(user=user).first()):
        pausing.refuse_if_stopped(own)
    return access


def _access_for(user: User, slug: str, needed: Role) -> Access:
    """A project that the user is not in looks like one that does not exist."""
    found = sql.fetch_models(_PROJECT_AND_ROLE, [user.pk, slug], project=Project)
    project, member_role = found[0] if found else (None, None)
    if project is None or not (member_role or user.is_admin):
        raise NotFoundError(f"You are not in a project called “{slug}”.")
    role = Role.RESEARCHER if user.is_admin else Role(str(member_role))
    if not role.covers(needed):
        raise ForbiddenError(f"This needs the {needed} role, and yours here is {role}.")
    return Access(user, project, role)


def admin_access_for(user: User, slug: str) -> Access:
    access = access_for(user, slug)
    require_admin(user)
    return access


def assignment_for(user: User, assignment_id: int) -> Assignment:
    """Only its own annotator can open an assignment, and only while they are in its project."""
    found = sql.fetch_models(
        _OWN_ASSIGNMENT,
        {"id": min(assignment_id, sql.MAX_ID), "user": user.pk, "is_admin": user.is_admin},
        a=Assignment,
        who=Annotator,
        project=Project,
        t=Trace,
        body=TraceText,
        problem=Problem,
    )
    if not found:
        raise NotFoundError(_why_no_assignment(user, assignment_id))
    assignment: Assignment = found[0][0]
    annotator, project, trace, text, problem = found[0][1:]
    assignment.annotator, annotator.project = annotator, project
    assignment.trace, trace.text, trace.problem = trace, text, problem
    return assignment


def _why_no_assignment(user: User, assignment_id: int) -> str:
    own = Annotator.objects.filter(user=user).select_related("project")
    annotator = own.filter(assignments=min(assignment_id, sql.MAX_ID)).first()
    if annotator is None:
        return "This trace is not assigned to you, or is no longer in the project."
    if annotator.project.deleted_at:
        return f"The project “{annotator.project.name}” has been deleted."
    return (
        f"You have been removed from the project “{annotator.project.name}”. "
        "Ask one of its researchers to add you again."
    )


def trace_for(user: User, slug: str, trace_id: str) -> Trace:
    """Reviewers see every trace, and an annotator those that they have been handed."""
    access = access_for(user, slug)
    traces = access.project.traces.filter(digest=trace_id).select_related("problem", "text")
    if not access.can_review:
        traces = traces.filter(assignments__annotator__user=user)
    if (trace := traces.first()) is None:
        raise NotFoundError(f"You have no trace {trace_id}.")
    return trace


def job_for(user: User, job_id: int) -> Job:
    """A project's jobs are its researchers'. The site's own are its admins'."""
    jobs = Job.objects.select_related("project").filter(project__deleted_at=None)
    if not user.is_admin:
        managed = user.memberships.filter(role=Role.RESEARCHER)
        jobs = jobs.filter(project__in=managed.values("project"))
    try:
        return jobs.get(pk=job_id)
    except Job.DoesNotExist:
        raise NotFoundError(f"You have no job {job_id}.") from None


def require_job_control(user: User, job: Job) -> None:
    """Researchers can follow a training run, but not cancel or resume it."""
    if job.kind == Job.TRAIN:
        require_admin(user)


def require_admin(user: User) -> None:
    if not user.is_admin:
        raise ForbiddenError("Only a site admin can do this.")
