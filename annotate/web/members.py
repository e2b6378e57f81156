"""A project's people and invitations."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from annotate.errors import ConflictError, InvalidError, NotFoundError
from annotate.models import Role, User
from annotate.people import invitations, members
from annotate.people.access import Access, access_for
from annotate.web.forms import AddMemberForm, InviteForm, RoleForm
from annotate.web.request import SignedInRequest, link_to


@require_GET
def people(request: SignedInRequest, slug: str) -> HttpResponse:
    return _page(request, access_for(request.user, slug, Role.RESEARCHER))


@require_POST
def invite(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    form = InviteForm(request.POST, auto_id="invite_%s")
    if not form.is_valid():
        return _page(request, access, invite_form=form)
    role, note = Role(form.cleaned_data["role"]), form.cleaned_data["note"]
    secret = invitations.invite(request.user, access.project, role, note)
    return _page(request, access, link=link_to(request, reverse("join", args=[secret])))


@require_POST
def withdraw(request: SignedInRequest, slug: str, invitation_id: int) -> HttpResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    if not project.invitations.filter(pk=invitation_id).exists():
        raise NotFoundError("This project has no such invitation. It may be used or withdrawn.")
    invitations.withdraw(project, invitation_id)
    messages.success(request, "The invitation is withdrawn.")
    return redirect("people", slug)


@require_POST
def add(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    form = AddMemberForm(request.POST)
    if not form.is_valid():
        return _page(request, access, add_form=form)
    return _set_role(request, access, form.cleaned_data["username"], form.cleaned_data["role"])


@require_POST
def change(request: SignedInRequest, slug: str, user_id: int) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    user = get_object_or_404(User, pk=user_id, memberships__project=access.project)
    if "remove" in request.POST:
        _refuse_own(access, user)
        members.remove(access.project, user)
        messages.success(request, f"{user.username} has left the project. Their labels stay.")
        return redirect("people", slug)
    form = RoleForm(request.POST)
    if not form.is_valid():
        raise InvalidError(f"Choose a role from {', '.join(Role.values)}.")
    return _set_role(request, access, user, form.cleaned_data["role"])


def _set_role(request: SignedInRequest, access: Access, user: User, role: str) -> HttpResponse:
    _refuse_own(access, user)
    members.set_role(access.project, user, Role(role))
    messages.success(request, f"The role of {user.username} is now {role}.")
    return redirect("people", access.project.slug)


def _refuse_own(access: Access, user: User) -> None:
    if user == access.user and not user.is_admin:
        raise ConflictError("Ask another researcher or an admin to change your own role.")


def _page(request: SignedInRequest, access: Access, **extra: object) -> HttpResponse:
    project = access.project
    context = {
        "access": access,
        "memberships": project.memberships.select_related("user").order_by("user__username"),
        "invitations": invitations.pending().filter(project=project),
        "roles": Role.choices,
        "invite_form": InviteForm(auto_id="invite_%s"),
        "add_form": AddMemberForm(),
        "days": invitations.LIFETIME.days,
    }
    return render(request, "project/people.html", context | extra)
