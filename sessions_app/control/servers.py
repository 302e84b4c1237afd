"""Adding, testing, renaming and removing servers."""

import contextlib

from sessions_app.control.refusal import Refusal
from sessions_app.hub import hub
from sessions_app.mirror.servers import address_of, flagged
from sessions_app.models import Server
from sessions_app.opencode.client import Client
from sessions_app.opencode.discovery import Address, typed_address
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.opencode.text import one_line, storable
from sessions_app.tasks import reading, writing

MOST_SERVERS = 100


def address_in(url: str, password: str) -> Address:
    try:
        typed = typed_address(storable(url))
    except ValueError as error:
        raise Refusal(f"The URL cannot be used: {error}.", 422) from None
    return Address(typed.url, storable(password) or typed.password)


async def test(address: Address) -> str:
    """Says what answers there, or refuses with why nothing does."""
    try:
        async with contextlib.aclosing(Client(address)) as client:
            return f"OpenCode {await client.version()} answers at {address.url}."
    except OpenCodeError as error:
        raise Refusal(str(error), 502) from None


async def test_saved(server_id: int) -> str:
    try:
        return await test(address_of(await find(server_id)))
    except OpenCodeError as error:
        raise Refusal(str(error), 502) from None


async def find(server_id: int) -> Server:
    server = await reading(Server.objects.filter(id=server_id, followed=True).first)
    if server is None:
        raise Refusal("There is no such server.", 404)
    return server


async def add(url: str, password: str = "", name: str = "") -> Server:
    """One that does not answer yet is added all the same. With no URL, this is the local service."""
    address = address_in(url, password) if url.strip() else Address("", "")

    def stored() -> Server:
        if Server.objects.filter(followed=True, url=address.url).exists():
            raise Refusal(f"{address.url or 'The local service'} is followed already.")
        if Server.objects.filter(followed=True).count() >= MOST_SERVERS:
            raise Refusal(f"fleetdeck follows {MOST_SERVERS} servers at most.")
        values = {
            "password": address.password,
            "name": one_line(storable(name), 60),
            "status": Server.Status.CONNECTING,
        }
        return Server.objects.update_or_create(
            url=address.url, defaults=values | {"followed": True, "saved": True, "removed": False}
        )[0]

    server = await writing(stored)
    hub.publish("servers")
    return server


async def change(server_id: int, name: str | None = None, password: str | None = None) -> None:
    values = {} if name is None else {"name": one_line(storable(name), 60)}
    values |= {} if password is None else {"password": storable(password)}
    await writing(Server.objects.filter(id=(await find(server_id)).id).update, **values)
    hub.publish("servers")


async def remove(server_id: int) -> None:
    """Its sessions and their spend stay."""
    server = await find(server_id)
    if server.url in flagged():
        raise Refusal("That server comes from --server. Start fleetdeck without it to remove it.")
    await writing(Server.objects.filter(id=server.id).update, followed=False, saved=False, removed=True, password="")
    hub.publish("servers")
