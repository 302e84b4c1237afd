"""Closed by default: every request needs a sign-in or a token, unless its view is marked `public`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth import alogout, get_user, login
from django.contrib.auth.models import AnonymousUser, User
from django.contrib.sessions.backends.db import SessionStore
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.http import require_GET, require_POST

from sessions_app import clock
from sessions_app.control.actors import Actor
from sessions_app.hub import hub
from sessions_app.models import Role, SignInLink, Token
from sessions_app.models.access import digest
from sessions_app.web.rendering import is_for_programs, problem

View = TypeVar("View", bound=Callable[..., Any])
OWNER = "owner"
ADMINS_CALLS = ("settings", "servers", "alert-targets", "people", "tokens")
FAILED_SIGN_INS = 10  # a minute, from one address, on one process


class Request(HttpRequest):
    """A request that has been let in."""

    role: Role
    actor: Actor
    person_id: int | None  # who is signed in, or made the token


def needs(role: Role | None) -> Callable[[View], View]:
    """Unmarked, a view needs a viewer to read it and an operator to post to it."""

    def mark(view: View) -> View:
        view.needs = role  # type: ignore[attr-defined]
        return view

    return mark


public = needs(None)


def role_of(user: User | AnonymousUser) -> Role | None:
    if not user.is_active:
        return None
    if user.is_superuser:
        return Role.ADMIN
    groups = set(user.groups.values_list("name", flat=True))
    return next((role for role in (Role.ADMIN, Role.OPERATOR, Role.VIEWER) if role in groups), None)


def role_with(session_cookie: str | None) -> Role | None:
    request: Any = SimpleNamespace(session=SessionStore(session_cookie))
    return role_of(get_user(request))


def token_in(authorization: str) -> Token | None:
    scheme, _, secret = authorization.strip().partition(" ")
    return Token.objects.filter(digest=digest(secret.strip())).first() if scheme.casefold() == "bearer" else None


class AccessMiddleware(MiddlewareMixin):
    def process_view(self, request: Request, view: Callable[..., Any], *_: Any) -> HttpResponse | None:
        needed = getattr(view, "needs", Role.VIEWER if request.method in ("GET", "HEAD") else Role.OPERATOR)
        if needed is None:
            return None
        if is_for_programs(request):
            return _by_token(request, Role.ADMIN if _is_for_admins(request) else needed)
        user: Any = request.user
        if (role := role_of(user)) is None:
            return problem(request, 401, "Sign in to fleetdeck", "", template="pages/signed_out.html")
        request.role, request.actor, request.person_id = role, Actor(user.get_username()), user.id
        if not role.covers(needed):
            return problem(request, 403, "Not allowed", f"This takes the {needed} role, and yours is {role}.")
        return None


def _is_for_admins(request: HttpRequest) -> bool:
    first = request.path_info.removeprefix("/api/v1/").partition("/")[0]
    return first in ADMINS_CALLS or (first == "policy" and request.method != "GET")


def _by_token(request: Request, needed: Role) -> HttpResponse | None:
    token = token_in(request.headers.get("Authorization", ""))
    if token is None:
        detail = "Send a valid token as `Authorization: Bearer <token>`. `fleetdeck token` makes one."
        return JsonResponse({"detail": detail}, status=401, headers={"WWW-Authenticate": "Bearer"})
    request.role, request.actor, request.person_id = Role(token.role), Actor(token.name), token.maker_id
    if not request.role.covers(needed):
        return JsonResponse({"detail": f"This takes the {needed} role, and the token's is {token.role}."}, status=403)
    return None


def owner() -> User:
    user, _ = User.objects.get_or_create(username=OWNER, defaults={"is_superuser": True, "password": "!"})
    return user


def sign_in_path(user: User) -> str:
    SignInLink.objects.filter(created__lt=clock.now() - SignInLink.LIFETIME).delete()
    return f"/signin/{SignInLink.issue(user=user)[1]}"


@public
@require_GET
def sign_in(request: HttpRequest, secret: str) -> HttpResponse:
    # Behind a proxy every request comes from the proxy, which says whose it is.
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.BEHIND_PROXY else ""
    address = forwarded.rpartition(",")[2].strip() or request.META.get("REMOTE_ADDR", "")
    failures = f"failed-sign-ins:{digest(address)}"
    if cache.get(failures, 0) >= FAILED_SIGN_INS:
        return problem(request, 429, "Too many attempts to sign in", "Wait a minute, and open the link again.")
    fresh = SignInLink.objects.filter(digest=digest(secret), created__gt=clock.now() - SignInLink.LIFETIME)
    link = fresh.select_related("user").first()
    # Of two requests with one link, only the one whose delete finds the row gets in.
    if link and fresh.delete()[0] and link.user.is_active:
        login(request, link.user)
    elif not request.user.is_authenticated:
        cache.add(failures, 0, 60)
        cache.incr(failures)
        return problem(request, 403, "That link has been used, or has expired", "", template="pages/signed_out.html")
    return redirect("/")


@needs(Role.VIEWER)
@require_POST
async def sign_out(request: HttpRequest) -> HttpResponse:
    await alogout(request)
    hub.publish("access")
    return redirect("/")
