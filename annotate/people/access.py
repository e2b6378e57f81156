"""Load things for a user, so that loading and authorising are one act."""

from contextvars import ContextVar
from dataclasses import dataclass

from django.db.models import QuerySet

from annotate.compiling import compiled_once
from annotate.errors import ForbiddenError, NotFoundError
from annotate.labelling import stages
from annotate.models import Assignment, Job, Membership, Project, Role, User

# Set by a middleware, so that no view has to remember to say that it changes something.
is_unsafe_request = ContextVar("is_unsafe_request", default=False)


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
        stages.refuse_if_stopped(own)
    return access


def _access_for(user: User, slug: str, needed: Role) -> Access:
    """A project that the user is not in looks like one that does not exist."""
    try:
        if user.is_admin:
            return Access(user, Project.objects.get(slug=slug), Role.RESEARCHER)
        membership = _memberships(user.pk, slug)[0]
    except (Project.DoesNotExist, IndexError):
        raise NotFoundError(f"You are not in a project called “{slug}”.") from None
    role = Role(membership.role)
    if not role.covers(needed):
        raise ForbiddenError(f"This needs the {needed} role, and yours here is {role}.")
    return Access(user, membership.project, role)


def admin_access_for(user: User, slug: str) -> Access:
    access = access_for(user, slug)
    require_admin(user)
    return access


def assignment_for(user: User, assignment_id: int) -> Assignment:
    """Only its own annotator can open an assignment, and only while they are in its project."""
    if not (found := _own_assignments(user.pk, assignment_id, user.is_admin)):
        raise NotFoundError(f"You have no assignment {assignment_id}.")
    return found[0]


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


def require_say_over(user: User, job: Job) -> None:
    """Researchers can follow a training run, but not cancel or resume it."""
    if job.kind == Job.TRAIN:
        require_admin(user)


def require_admin(user: User) -> None:
    if not user.is_admin:
        raise ForbiddenError("Only a site admin can do this.")


@compiled_once
def _memberships(user_id: int, slug: str) -> QuerySet[Membership]:
    own = Membership.objects.select_related("project").filter(user=user_id)
    return own.filter(project__slug=slug, project__deleted_at=None)


@compiled_once
def _own_assignments(user_id: int, assignment_id: int, is_admin: bool) -> QuerySet[Assignment]:
    own = Assignment.objects.filter(annotator__user=user_id, annotator__project__deleted_at=None)
    if not is_admin:
        own = own.filter(annotator__project__memberships__user=user_id)
    related = ("annotator__project", "trace__text", "trace__problem")
    return own.select_related(*related).filter(pk=assignment_id)
