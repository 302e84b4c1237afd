"""Records a command, and carries it out beyond the request that began it."""

import asyncio
import contextlib
import hashlib
import json
import logging
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple

from sessions_app import clock
from sessions_app.control.actors import Actor
from sessions_app.control.refusal import Refusal
from sessions_app.control.saver import saver
from sessions_app.mirror.servers import client_of, followers
from sessions_app.models import Command, Session
from sessions_app.models.tables import table
from sessions_app.opencode import facts
from sessions_app.opencode.errors import NoAnswer, OpenCodeError, Refused
from sessions_app.opencode.text import one_line, storable
from sessions_app.tasks import reading, spawn

logger = logging.getLogger(__name__)
Work = Callable[[Command], Awaitable[str]]  # returns the outcome, in one sentence
RECOVER_SECONDS = 10  # how long a command cut short by a restart waits for its server


class _Kind(NamedTuple):
    work: Work
    repeatable: bool


_kinds: dict[str, _Kind] = {}
_under_way: dict[str, tuple[Command, asyncio.Task[None]]] = {}


def carries_out(kind: str, *, repeatable: bool = True) -> Callable[[Work], Work]:
    """A `repeatable` command has the same effect if it runs again, so a restart can finish it."""

    def register(work: Work) -> Work:
        _kinds[kind] = _Kind(work, repeatable)
        return work

    return register


async def sessions(ids: Collection[str]) -> list[Session]:
    """As they are now: all that has been heard is stored first, and a newborn is asked about."""
    ids = list(dict.fromkeys(storable(session_id).strip() for session_id in ids))
    await asyncio.gather(*(follower.put() for follower in followers.values()))
    found = {row.id: row for row in await reading(table(Session).having, "id", ids)}
    if unknown := [session_id for session_id in ids if session_id not in found and facts.is_id(session_id)][:20]:
        await asyncio.gather(*(follower.put(map(facts.Mentioned, unknown)) for follower in followers.values()))
        found |= {row.id: row for row in await reading(table(Session).having, "id", unknown)}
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
    saver.command(command)
    _start(command)
    await saver.tried()
    return command


def record(command: Command, outcome: str) -> None:
    """Put on record something that has been done already."""
    _end(command, Command.Status.DONE, outcome)


def _start(command: Command) -> None:
    _under_way[command.id] = command, spawn(_run(command))


async def settled(command: Command) -> Command:
    if command.id in _under_way:
        command, task = _under_way[command.id]
        await asyncio.shield(task)
    return command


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


async def recover() -> None:
    """Finish, or mark as failed, each command that was under way when fleetdeck last ended."""
    cut_short = await reading(table(Command).where, "status = %s", Command.Status.RUNNING)
    await asyncio.gather(*(_recover(command) for command in cut_short if command.id not in _under_way))


async def _recover(command: Command) -> None:
    if not _kinds[command.kind].repeatable:
        _end(command, Command.Status.FAILED, "fleetdeck restarted during it. Look at the session before you repeat it.")
        return
    if follower := followers.get(command.server):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(follower.live.wait(), RECOVER_SECONDS)
    _start(command)
