"""Who is in a project, and in which role."""

from annotate import trail
from annotate.db import writing
from annotate.labelling import queue
from annotate.models import Project, Role, User
from annotate.people import invitations


def set_role(project: Project, user: User, role: Role) -> None:
    with writing():
        before = project.memberships.filter(user=user).values_list("role", flat=True).first()
        project.memberships.update_or_create(user=user, defaults={"role": role})
        if before is None:
            summary = f"Added {{person}} as {role}."
            trail.record(project, "roles", "added", summary, about=user, role=role)
        elif before != role:
            summary = f"Changed the role of {{person}} from {before} to {role}."
            changes = {"role": [before, role]}
            trail.record(project, "roles", "changed", summary, about=user, changes=changes)
        if role != Role.RESEARCHER and not user.is_admin:
            invitations.withdraw_all(project.invitations.filter(invited_by=user))


def remove(project: Project, user: User) -> None:
    """Their annotations stay. Their leases end, and so do the invitations that they made."""
    with writing():
        if membership := project.memberships.filter(user=user).first():
            membership.delete()
            summary = "Removed {person} from the project."
            trail.record(project, "roles", "removed", summary, about=user, role=membership.role)
        invitations.withdraw_all(project.invitations.filter(invited_by=user))
        queue.release_all(user, project)
