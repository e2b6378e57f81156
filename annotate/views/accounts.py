"""The pages of accounts: a person's own, a project's members, and the site admins' list."""

from collections.abc import Callable
from functools import partial

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from annotate.accounts import auth, members, users
from annotate.accounts.access import Access, access_for, require_admin
from annotate.db import write_transaction
from annotate.errors import ConflictError, InvalidError, NotFoundError, UserError
from annotate.models import Membership, Role, User
from annotate.views import editing
from annotate.views.request import SignedInRequest, link_to, posted


class TokenForm(forms.Form):
    name = forms.CharField(label="What it is for", max_length=100)


@require_http_methods(["GET", "POST"])
def password(request: SignedInRequest) -> HttpResponse:
    user = request.user
    form_class = PasswordChangeForm if user.has_usable_password() else SetPasswordForm
    form = form_class(user, posted(request))
    if form.is_valid():
        users.set_password(user, form.cleaned_data["new_password1"])
        update_session_auth_hash(request, user)
        messages.success(
            request,
            "Your password is set. Other browsers are signed out. Your API tokens still work.",
        )
        return redirect("home")
    return render(request, "account/password.html", {"form": form, "sso": settings.SSO})


@require_http_methods(["GET", "POST"])
def api_tokens(request: SignedInRequest) -> HttpResponse:
    form, new_token = TokenForm(posted(request)), None
    if form.is_valid():
        form, new_token = TokenForm(), auth.issue_token(request.user, form.cleaned_data["name"])
    context = {"form": form, "new_token": new_token, "tokens": request.user.tokens.order_by("-pk")}
    return render(request, "account/tokens.html", context)


@require_POST
def revoke_token(request: SignedInRequest, token_id: int) -> HttpResponse:
    auth.revoke_token(request.user, token_id)
    messages.success(request, "The token is revoked.")
    return redirect("tokens")


class RoleForm(forms.Form):
    role = forms.ChoiceField(choices=Role.choices)


class InviteForm(RoleForm):
    note = forms.CharField(label="For whom", max_length=100, required=False)


class AddMemberForm(RoleForm):
    username = forms.CharField(max_length=150)

    field_order = ["username", "role"]

    def clean_username(self) -> User:
        try:
            user = users.named(self.cleaned_data["username"])
        except NotFoundError as error:
            raise forms.ValidationError(f"{error} Invite them instead.") from None
        if not user.is_active:
            raise forms.ValidationError("That account has been removed.")
        return user


@require_GET
def people(request: SignedInRequest, slug: str) -> HttpResponse:
    return _members_page(request, access_for(request.user, slug, Role.RESEARCHER))


@require_POST
def invite(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    form = InviteForm(request.POST, auto_id="invite_%s")
    if not form.is_valid():
        return _members_page(request, access, invite_form=form)
    role, note = Role(form.cleaned_data["role"]), form.cleaned_data["note"]
    secret = members.invite(request.user, access.project, role, note)
    return _members_page(request, access, link=link_to(request, reverse("join", args=[secret])))


@require_POST
def withdraw_invitation(request: SignedInRequest, slug: str, invitation_id: int) -> HttpResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    if not project.invitations.filter(pk=invitation_id).exists():
        raise NotFoundError("This project has no such invitation. It may be used or withdrawn.")
    members.withdraw_invitation(project, invitation_id)
    messages.success(request, "The invitation is withdrawn.")
    return redirect("people", slug)


@require_POST
def add_member(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    form = AddMemberForm(request.POST)
    if not form.is_valid():
        return _members_page(request, access, add_form=form)
    user, role = form.cleaned_data["username"], Role(form.cleaned_data["role"])
    try:
        members.check_not_member(access.project, user)
        members.check_may_change(request.user, user)
        members.add(access.project, user, role)
    except UserError as error:
        form.add_error("username", str(error))
        return _members_page(request, access, add_form=form)
    messages.success(request, f"{user.username} is added as {role}.")
    return redirect("people", slug)


@require_POST
def change_member(request: SignedInRequest, slug: str, user_id: int) -> HttpResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    with editing.locking(request, project):
        membership = project.memberships.select_related("user").filter(user=user_id).first()
        if membership is None:
            raise NotFoundError("That person is not in this project, or has just been removed.")
        members.check_may_change(request.user, membership.user)
        if "remove" in request.POST:
            _remove_member(request, membership)
        else:
            _set_role(request, membership)
    return redirect("people", slug)


def _remove_member(request: SignedInRequest, membership: Membership) -> None:
    name = membership.user.username
    if editing.is_stale(request, membership.role):
        cause = f"someone made them {membership.role} while that page was open"
        messages.error(request, f"{name} was not removed, because {cause}.")
    else:
        members.remove(membership.project, membership.user)
        messages.success(request, f"{name} has been removed from the project. Their labels stay.")


def _set_role(request: SignedInRequest, membership: Membership) -> None:
    form, name = RoleForm(request.POST), membership.user.username
    if not form.is_valid():
        raise InvalidError(f"Choose a role from {', '.join(Role.values)}.")
    role = Role(form.cleaned_data["role"])
    if role != membership.role and editing.is_stale(request, membership.role):
        cause = f"someone made them {membership.role} while that page was open"
        messages.error(request, f"{name} was not made {role}, because {cause}.")
    else:
        members.set_role(membership.project, membership.user, role)
        messages.success(request, f"The role of {name} is now {role}.")


def _members_page(request: SignedInRequest, access: Access, **extra: object) -> HttpResponse:
    project = access.project
    context = {
        "access": access,
        "memberships": project.memberships.select_related("user").order_by("user__username"),
        "invitations": members.pending_invitations().filter(project=project),
        "roles": Role.choices,
        "invite_form": InviteForm(auto_id="invite_%s"),
        "add_form": AddMemberForm(),
        "days": members.INVITATION_LIFETIME.days,
    }
    return render(request, "project/people.html", context | extra)


_USER_CHANGES: dict[str, tuple[Callable[[User], None], str]] = {
    "make_admin": (partial(users.set_admin, is_admin=True), "is a site admin"),
    "unmake_admin": (partial(users.set_admin, is_admin=False), "is no longer a site admin"),
    "remove": (users.remove, "is removed. Their labels stay"),
    "restore": (users.restore, "is restored. Reset their password to let them in"),
    "anonymise": (users.anonymise, "is anonymised. Their labels stay"),
}


@require_GET
def user_list(request: SignedInRequest) -> HttpResponse:
    require_admin(request.user)
    return _users_page(request)


@require_POST
def change_user(request: SignedInRequest, user_id: int) -> HttpResponse:
    require_admin(request.user)
    user, action = get_object_or_404(User, pk=user_id), request.POST.get("action")
    if user == request.user:
        raise ConflictError("Ask another admin to change your own account.")
    if action != "reset_password" and action not in _USER_CHANGES:
        raise InvalidError("That is not something that can be done to an account.")
    with write_transaction():
        users.lock(user)
        if editing.is_stale(request, _state_of(user)):
            cause = "someone changed that account while the page was open"
            messages.error(request, f"Nothing was done: {cause}. It is now {_state_of(user)}.")
            return redirect("users")
        if action in ("reset_password", "make_admin") and not user.is_active:
            raise ConflictError(f"{user.username} is removed. Restore the account first.")
        if action == "reset_password":
            if user.is_linked:
                messages.success(request, f"{user.username} is unlinked from single sign-on.")
            link = link_to(request, users.reset_password(user))
            return _users_page(request, reset_for=user, link=link)
        (change, outcome), name = _USER_CHANGES[action], user.username
        change(user)
    messages.success(request, f"{name} {outcome}.")
    return redirect("users")


def _state_of(user: User) -> str:
    state = "removed" if not user.is_active else "an admin" if user.is_admin else "no admin"
    return f"{user.username}, who is {state}"


def _users_page(request: SignedInRequest, **context: object) -> HttpResponse:
    users = User.objects.order_by("-is_active", "username").prefetch_related("memberships__project")
    return render(
        request, "users.html", {"people": [(each, _state_of(each)) for each in users], **context}
    )
