"""`fleetdeck doctor`: checks what fleetdeck depends on, and says how to mend what is wrong. It changes nothing."""

import asyncio
import contextlib
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from django.conf import settings

from sessions_app import clock
from sessions_app.commands.gate import IN_WORDS
from sessions_app.fleet.refusal import Refusal
from sessions_app.fleet.wording import duration
from sessions_app.mirror.attempts import ledger_of
from sessions_app.mirror.servers import address_of, flagged
from sessions_app.models import AlertTarget, DownPart, Server
from sessions_app.notify import sending
from sessions_app.opencode import ledger
from sessions_app.opencode.client import Client
from sessions_app.opencode.errors import OpenCodeError, Unsupported, WrongPassword
from sessions_app.opencode.gate.report import GateState

RUN_ON = ("2.1.2", "2.2.5")
NEWEST_CORE = "0.0.0-dev-1649"
CHECKED_AGAINST = "2.5.1"
LOW_DISK = 500 * 2**20
OK, NOTE, BAD = "ok", "note", "FAIL"


class Check(NamedTuple):
    verdict: str
    subject: str
    said: str


async def _server(server: Server, ledger_file: Path | None) -> AsyncIterator[Check]:
    stage = "discovery"
    try:
        address = address_of(server)
        async with contextlib.aclosing(Client(address)) as client:
            version = await client.version()
            yield Check(OK, "discovery", f"OpenCode answers at {address.url}.")
            yield Check(OK, "password", "It is accepted.")
            tried = f"fleetdeck was run on {', '.join(RUN_ON)} and the core {NEWEST_CORE}, "
            tried += f"and checked against the types of {CHECKED_AGAINST}."
            yield Check(OK if version in RUN_ON else NOTE, "version", f"OpenCode {version}. {tried}")
            stage = "stream"
            async with asyncio.timeout(5), client.events():
                yield Check(OK, "stream", "Events arrive.")
            if abs(client.skew) > 1000:
                yield Check(
                    NOTE,
                    "clock",
                    f"Its clock is {duration(abs(client.skew))} off this machine's. fleetdeck allows for that.",
                )
            verdict = OK if server.gate == GateState.ACTIVE else NOTE
            yield Check(verdict, "gate", f"{IN_WORDS[GateState(server.gate)]} See `fleetdeck gate status`.")
            await client.probe()
            yield await _ledger(client, ledger_of(client, server, ledger_file))
    except TimeoutError:
        yield Check(
            BAD, stage, "No event arrived in 5 s. Turn off response buffering in any proxy in front of OpenCode."
        )
    except WrongPassword as error:
        if server.live and clock.now() - server.heard < clock.MINUTE:
            said = "The running fleetdeck is connected. To check the rest, give doctor the same OPENCODE_PASSWORD."
            yield Check(NOTE, "password", said)
        else:
            yield Check(BAD, "password", str(error))
    except OpenCodeError as error:
        yield Check(BAD, "version" if isinstance(error, Unsupported) else stage, str(error))


async def _ledger(client: Client, file: Path | None) -> Check:
    if file:
        try:
            await asyncio.to_thread(ledger.read_file, file, 2**62)
        except ledger.LedgerProblem as problem:
            return Check(BAD, "ledger", str(problem))
        return Check(OK, "ledger", f"{file} can be read.")
    if client.is_fork:
        return Check(
            NOTE, "ledger", "This is the fork. Give its database with --ledger, or attempts are only inferred."
        )
    return Check(OK, "ledger", "Stock OpenCode has none; attempts come from its events.")


def _parts(down: list[DownPart]) -> list[Check]:
    advice = "fleetdeck keeps restarting it, and its log has the details."
    return [Check(BAD, "engine", f"This part is down: {part.name} ({part.problem}). {advice}") for part in down]


def _disk() -> Check:
    free = shutil.disk_usage(settings.DATA_DIR).free
    room = f"{free / 2**30:.1f} GB is free in {settings.DATA_DIR}."
    if free < LOW_DISK:
        return Check(BAD, "disk", f"Only {room} Free some, set a retention in Settings, or move with --data-dir.")
    return Check(OK, "disk", room)


async def _alerts(targets: list[AlertTarget]) -> AsyncIterator[Check]:
    for url in set(settings.NOTIFY) - {target.url for target in targets}:
        try:
            yield Check(OK, "alerts", f"{await sending.name_of(url)} is well formed. Settings can send it a test.")
        except Refusal as refusal:
            yield Check(BAD, "alerts", f"--notify: {refusal}")
    for target in targets:
        if target.problem:
            yield Check(BAD, "alerts", f"{target.shown}: {target.problem} Check its URL, then press Test in Settings.")
        else:
            yield Check(
                OK, "alerts", f"{target.shown}: {'its last send worked' if target.sent else 'nothing was sent yet'}."
            )
    if not targets and not settings.NOTIFY:
        yield Check(
            NOTE, "alerts", "None reaches you with no browser open. Add a target in Settings, or with --notify."
        )


async def _redis() -> Check:
    from redis.asyncio import from_url
    from redis.exceptions import RedisError

    try:
        async with from_url(settings.REDIS_URL, socket_connect_timeout=3) as client:
            await client.ping()
    except (RedisError, ValueError) as error:
        return Check(BAD, "redis", f"{error} Check FLEETDECK_REDIS_URL.")
    return Check(OK, "redis", "It answers.")


def run() -> bool:
    """Prints a line a check, and returns whether all is well."""
    stored = {server.url: server for server in Server.objects.all()}
    # With no --server here, those that the running fleetdeck follows are what a person wants to know of.
    urls = [
        *flagged(),
        *(url for url, server in stored.items() if server.followed and (server.saved or not flagged())),
    ] or [""]
    servers = [stored.get(url) or Server(url=url) for url in dict.fromkeys(urls)]
    targets = list(AlertTarget.objects.order_by("id"))
    down = list(DownPart.objects.order_by("name"))
    verdicts = []

    def show(check: Check) -> None:
        verdicts.append(check.verdict)
        print(f"  {check.verdict:<5}{check.subject:<10} {check.said}")

    async def check_all() -> None:
        for server in servers:
            print(server)
            async for check in _server(server, settings.LEDGER if server is servers[0] else None):
                show(check)
        print("fleetdeck")
        for check in _parts(down):
            show(check)
        show(_disk())
        if settings.SHARED:
            show(await _redis())
        async for check in _alerts(targets):
            show(check)

    asyncio.run(check_all())
    return BAD not in verdicts
