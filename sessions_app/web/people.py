"""People and tokens: Django's own users, with a group for each role."""

from collections.abc import Callable

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import transaction

from sessions_app.control.refusal import Refusal
from sessions_app.hub import hub
from sessions_app.models import Role, Token
from sessions_app.opencode.text import one_line, storable
from sessions_app.tasks import Arguments, Result, writing
from sessions_app.web.access import OWNER, role_of, sign_in_path

PEOPLES_ROLES = (Role.VIEWER, Role.OPERATOR, Role.ADMIN)


async def changing(change: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    """Run one of the functions below. Every open socket then checks that it still has access."""
    result = await writing(change, *args, **kwargs)
    hub.publish("access")
    return result


def clean_role(typed: str, allowed: tuple[Role, ...] = tuple(Role)) -> Role:
    if (role := typed.strip().casefold()) not in allowed:
        raise Refusal(f"The role must be one of {', '.join(allowed)}.", 422)
    return Role(role)


def _name(typed: str) -> str:
    name = one_line(storable(typed), 101)
    if not 0 < len(name) <= 100:
        raise Refusal("Give a name of 100 characters at most.", 422)
    return name


def everyone() -> list[tuple[User, Role | None]]:
    return [(user, role_of(user)) for user in User.objects.order_by("id")]


def find(user_id: int) -> User:
    user = User.objects.filter(id=user_id).first()
    if user is None:
        raise Refusal("There is no such person.", 404)
    return user


@transaction.atomic
def invite(name: str, role: str) -> tuple[User, str]:
    """Returns the person, and their one-time link."""
    name, chosen = _name(name), clean_role(role, PEOPLES_ROLES)
    if name.casefold() in {OWNER, *(user.username.casefold() for user in User.objects.all())}:
        raise Refusal(f"“{name}” has access already. Give them a new link instead.")
    user = User.objects.create(username=name, password="!")
    user.groups.set([Group.objects.get_or_create(name=chosen)[0]])
    return user, link_for(user)


def link_for(user: User) -> str:
    return f"{settings.PUBLIC_URL}{sign_in_path(user)}"


def _not_the_owner(user_id: int) -> User:
    user = find(user_id)
    if user.username == OWNER:
        raise Refusal("The owner is whoever can run `fleetdeck link`, and is always an admin.")
    return user


def set_role(user_id: int, role: str) -> None:
    user = _not_the_owner(user_id)
    user.groups.set([Group.objects.get_or_create(name=clean_role(role, PEOPLES_ROLES))[0]])
    User.objects.filter(id=user.id).update(is_superuser=False)


def remove(user_id: int) -> None:
    """With their links and the tokens that they made. Activity keeps their name."""
    _not_the_owner(user_id).delete()


def issue_token(name: str, role: str, maker_id: int | None) -> tuple[Token, str]:
    return Token.issue(name=_name(name), role=clean_role(role), maker_id=maker_id)


def revoke(token_id: int) -> None:
    if not Token.objects.filter(id=token_id).delete()[0]:
        raise Refusal("There is no such token.", 404)
