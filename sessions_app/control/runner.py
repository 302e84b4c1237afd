"""Records a command, and carries it out beyond the request that began it."""

import asyncio
import contextlib
import hashlib
import json
import logging
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple

from django.conf import settings

from sessions_app import clock
from sessions_app.control.actors import Actor
from sessions_app.control.refusal import Refusal
from sessions_app.control.saver import saver
from sessions_app.hub import hub
from sessions_app.mirror.servers import client_of, flush, followers
from sessions_app.models import Command, Session
from sessions_app.models.tables import table
from sessions_app.opencode import facts
from sessions_app.opencode.errors import NoAnswer, OpenCodeError, Refused
from sessions_app.opencode.text import one_line, storable
from sessions_app.tasks import reading, spawn, writing

logger = logging.getLogger(__name__)
Work = Callable[[Command], Awaitable[str]]  # returns the outcome, in one sentence
FLEET = Session(id="", root_id="", server=0, title="the fleet")  # the target of a command that has no session
NEWBORN_SECONDS = 0.3  # within which the leader stores what it has heard
STALE = clock.MINUTE
RECOVER_SECONDS = 10  # how long a command cut short by a restart waits for its server


class _Kind(NamedTuple):
    work: Work
    repeatable: bool


_kinds: dict[str, _Kind] = {}
leading = asyncio.Event()  # this process carries commands out; any other only records them for it
_under_way: dict[str, tuple[Command, asyncio.Task[None]]] = {}


def carries_out(kind: str, *, repeatable: bool = True) -> Callable[[Work], Work]:
    """A `repeatable` command has the same effect if it runs again, so a restart can finish it."""

    def register(work: Work) -> Work:
        _kinds[kind] = _Kind(work, repeatable)
        return work

    return register


async def sessions(ids: Collection[str]) -> list[Session]:
    """As they are now: all that their servers have said is stored first, and a newborn is asked about."""
    ids = list(dict.fromkeys(storable(session_id).strip() for session_id in ids))

    async def stored() -> dict[str, Session]:
        return {row.id: row for row in await reading(table(Session).having, "id", ids)}

    await flush({row.server for row in (await stored()).values()} if len(followers) > 1 else None)
    found = await stored()
    if unknown := [session_id for session_id in ids if session_id not in found and facts.is_id(session_id)][:20]:
        await asyncio.gather(*(follower.put(map(facts.Mentioned, unknown)) for follower in followers.values()))
        await asyncio.sleep(0 if leading.is_set() else NEWBORN_SECONDS)
        found = await stored()
    for session_id in ids:
        if session_id not in found:
            raise Refusal(f"There is no session “{one_line(session_id, 60)}”.", 404)
    return [found[session_id] for session_id in ids]


async def session(session_id: str) -> Session:
    (found,) = await sessions([session_id])
    if found.deleted:
        raise Refusal("That session was deleted.", 410)
    return found


async def is_running(session: Session) -> bool:
    """Before refusing a command over it: the event of a run's start may still be on its way."""
    with contextlib.suppress(OpenCodeError):
        return session.running or session.id in await client_of(session.server).running()
    return session.running


def draft(kind: str, actor: Actor, target: Session, text: str = "", key: str = "", **arguments: Any) -> Command:
    """The same `key` with the same words is the same command, so that a double click or a retry acts once."""
    identity = json.dumps([key or uuid.uuid4().hex, kind, actor, target.id, text, arguments])
    return Command(
        id=hashlib.sha256(identity.encode()).hexdigest()[:24],
        kind=kind,
        actor=actor.name,
        actor_kind=actor.kind,
        actor_session=actor.session_id,
        server=target.server,
        session_id=target.id,
        root_id=target.root_id,
        title=str(target),
        text=text,
        arguments=arguments,
        created=clock.now(),
    )


def widen(command: Command, targets: Sequence[Session]) -> Command:
    """For a command with more targets than the one that it was drafted for."""
    if len(targets) > 1:
        command.title = f"{command.title} and {len(targets) - 1} more"
    if any(target.root_id != command.root_id for target in targets):
        command.root_id = Command.MANY_TREES
    return command


async def earlier(command: Command) -> Command | None:
    """The same command, if it has been given before and did not fail."""
    stored = await reading(Command.objects.filter(id=command.id).first)
    if command.id in _under_way:
        return _under_way[command.id][0]
    return stored if stored and stored.status in (Command.Status.RUNNING, Command.Status.DONE) else None


async def submit(command: Command) -> Command:
    """Start it, and return once it is on record."""
    if given := await earlier(command):
        return given
    if leading.is_set():
        _start(command)
        await saver.tried()
    else:
        await writing(table(Command).save, [command])
        hub.publish("commands", "commands to take")
    return command


async def again(command_id: str) -> None:
    """Carry out once more a command that could not be finished."""
    command = await reading(Command.objects.filter(id=command_id).first)
    if command and command.id not in _under_way:
        command.status = Command.Status.RUNNING
        _start(command)
        await settled(command)


def record(command: Command, outcome: str) -> None:
    """Put on record something that has been done already."""
    _end(command, Command.Status.DONE, outcome)


def _start(command: Command) -> None:
    command.taken = True
    saver.command(command)
    _under_way[command.id] = command, spawn(_run(command))


async def settled(command: Command) -> Command:
    if command.id in _under_way:
        command, task = _under_way[command.id]
        await asyncio.wait([task])
    if command.status != Command.Status.RUNNING:
        return command
    ended = Command.objects.filter(id=command.id).exclude(status=Command.Status.RUNNING)
    return await hub.until([f"command:{command.id}"], lambda: reading(ended.first))


async def done(command: Command) -> Command:
    """Wait for it, and raise if it failed."""
    command = await settled(command)
    if command.status == Command.Status.FAILED:
        raise Refusal(command.outcome, command.report.get("status", 409))
    return command


async def _run(command: Command) -> None:
    try:
        _end(command, Command.Status.DONE, await _kinds[command.kind].work(command))
    except NoAnswer as error:
        _end(command, Command.Status.UNCONFIRMED, f"{error} It may or may not have arrived.")
    except Refusal as refusal:
        _end(command, Command.Status.FAILED, str(refusal), refusal.status)
    except OpenCodeError as error:
        refused = isinstance(error, Refused) and error.status < 500
        _end(command, Command.Status.FAILED, str(error), 409 if refused else 503)
    except Exception:
        logger.exception("The command %s failed", command.kind)
        _end(command, Command.Status.FAILED, "fleetdeck met an error; its log has the details.", 500)
    if follower := followers.get(command.server):
        await follower.put()  # so that whoever waited for the command can read its effects
    await saver.tried()
    del _under_way[command.id]


def _end(command: Command, status: str, outcome: str, http_status: int = 0) -> None:
    command.status, command.outcome, command.ended = status, outcome, clock.now()
    if http_status:
        command.report = command.report | {"status": http_status}
    saver.command(command)


async def lead() -> None:
    """Carry out commands until cancelled: this process's, the others', and those that a restart cut short."""
    cut_short = await reading(table(Command).where, "status = %s AND taken", Command.Status.RUNNING)
    recovering = [spawn(_recover(command)) for command in cut_short]
    leading.set()
    try:
        while settings.SHARED:
            for command in await hub.until(["commands to take"], _not_taken):
                _start(command)
            await saver.tried()
        await asyncio.Future()
    finally:
        leading.clear()
        for task in (*recovering, *(task for _, task in _under_way.values())):
            task.cancel()
        _under_way.clear()


async def _not_taken() -> list[Command]:
    waiting = await reading(table(Command).where, "status = %s AND NOT taken ORDER BY created", Command.Status.RUNNING)
    for command in waiting:
        if clock.now() - command.created > STALE and command.kind != "stop":
            _end(command, Command.Status.FAILED, "No process could carry it out in time, so nothing was sent.", 503)
    return [command for command in waiting if command.status == Command.Status.RUNNING and command.id not in _under_way]


async def _recover(command: Command) -> None:
    if not _kinds[command.kind].repeatable:
        _end(command, Command.Status.FAILED, "fleetdeck restarted during it. Look at the session before you repeat it.")
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(RECOVER_SECONDS):
            await hub.until(["connected"], lambda: _is_live(command.server))
    _start(command)


async def _is_live(server: int) -> bool:
    return not server or (server in followers and followers[server].live.is_set())
