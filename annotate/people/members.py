"""Who is in a project, and in which role."""

from annotate.db import writing
from annotate.labelling import queue
from annotate.models import Project, Role, User


def set_role(project: Project, user: User, role: Role) -> None:
    with writing():
        project.memberships.update_or_create(user=user, defaults={"role": role})
        if role != Role.RESEARCHER and not user.is_admin:
            project.invitations.filter(invited_by=user).delete()


def remove(project: Project, user: User) -> None:
    """Their annotations stay. Their leases end, and so do the invitations that they made."""
    with writing():
        project.memberships.filter(user=user).delete()
        project.invitations.filter(invited_by=user).delete()
        queue.release_all(user, project)
