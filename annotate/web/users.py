"""The site admins' page of accounts."""

from collections.abc import Callable
from functools import partial

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_GET, require_POST

from annotate.errors import ConflictError, InvalidError
from annotate.models import User
from annotate.people import accounts
from annotate.people.access import require_admin
from annotate.web.request import SignedInRequest, link_to

_CHANGES: dict[str, tuple[Callable[[User], None], str]] = {
    "make_admin": (partial(accounts.set_admin, is_admin=True), "is a site admin"),
    "unmake_admin": (partial(accounts.set_admin, is_admin=False), "is no longer a site admin"),
    "remove": (accounts.remove, "is removed. Their labels stay"),
    "restore": (accounts.restore, "is restored. Reset their password to let them in"),
    "anonymise": (accounts.anonymise, "is anonymised. Their labels stay"),
}


@require_GET
def user_list(request: SignedInRequest) -> HttpResponse:
    require_admin(request.user)
    return _page(request)


@require_POST
def change_user(request: SignedInRequest, user_id: int) -> HttpResponse:
    require_admin(request.user)
    user, action = get_object_or_404(User, pk=user_id), request.POST.get("action")
    if user == request.user:
        raise ConflictError("Ask another admin to change your own account.")
    if action == "reset_password":
        if user.is_linked:
            messages.success(request, f"{user.username} is unlinked from single sign-on.")
        return _page(request, reset_for=user, link=link_to(request, accounts.reset_password(user)))
    if action not in _CHANGES:
        raise InvalidError("That is not something that can be done to an account.")
    (change, outcome), name = _CHANGES[action], user.username
    change(user)
    messages.success(request, f"{name} {outcome}.")
    return redirect("users")


def _page(request: SignedInRequest, **context: object) -> HttpResponse:
    users = User.objects.order_by("-is_active", "username").prefetch_related("memberships__project")
    return render(request, "users.html", {"people": users, **context})
