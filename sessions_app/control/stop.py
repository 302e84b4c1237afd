"""Stop, and its soft form, Wrap up."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Collection

from sessions_app import clock
from sessions_app.control import notices, runner
from sessions_app.control.actors import Actor
from sessions_app.control.halt import Halt
from sessions_app.control.holds import holds
from sessions_app.control.refusal import Refusal, clean_text
from sessions_app.control.saver import saver
from sessions_app.fleet.stopping import Result, tops
from sessions_app.fleet.wording import counted, duration
from sessions_app.hub import hub
from sessions_app.mirror.servers import client_of, follower_of
from sessions_app.models import Command, Hold, Session
from sessions_app.opencode.client import gone_is_fine
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.queries.sessions import subtree, working_roots
from sessions_app.tasks import reading

GRACE_SECONDS = 120
LONGEST_SECONDS = 365 * 24 * 3600


async def stop(
    actor: Actor,
    session_ids: Collection[str],
    reason: str = "",
    *,
    keep_shells: bool = False,
    hold_seconds: float | None = None,
    key: str = "",
) -> Command:
    """Stop these sessions and all below them, and hold them: for `hold_seconds`, or until the hold is lifted."""
    reason = clean_text(reason, "a reason")
    if hold_seconds is not None:
        _check_seconds(hold_seconds, "A hold")
    chosen = {row.id: row for row in await runner.sessions(session_ids)}
    if not chosen:
        raise Refusal("Choose at least one session.", 422)
    top_ids = tops({row.id: row.path for row in chosen.values()})
    options = {"tops": top_ids, "keep_shells": keep_shells, "hold_seconds": hold_seconds}
    command = runner.draft("stop", actor, chosen[top_ids[0]], reason, key, **options)
    return await runner.submit(runner.widen(command, [chosen[top_id] for top_id in top_ids]))


async def all_working() -> list[str]:
    """What "Stop all" reaches."""
    await runner.sessions([])
    if roots := await reading(working_roots):
        return [root.id for root in roots]
    raise Refusal("Nothing is working.")


def _check_seconds(seconds: float, what: str) -> None:
    if not 0 < seconds <= LONGEST_SECONDS:
        raise Refusal(f"{what} must last more than no time, and a year at most.", 422)


@runner.carries_out("stop")
async def _stop(command: Command) -> str:
    if not command.report.get("placed"):
        await _place_holds(command)
    before: dict[str, str] = command.results
    halts: list[Halt] = []

    def progress() -> None:
        command.results = before | {key: str(result) for halt in halts for key, result in halt.results().items()}
        shells = [{"session_id": s.session_id, "command": s.command} for halt in halts for s in halt.killed]
        command.report = command.report | {"shells": shells, "schedules": sum(halt.paused for halt in halts)}
        saver.command(command)

    async def halt_on(server: int) -> OpenCodeError | None:
        try:
            halts.append(halt := Halt(follower_of(server), command.id, progress))
            await halt.run()
        except OpenCodeError as error:
            return error
        return None

    errors = await asyncio.gather(*map(halt_on, {hold.server for hold in holds.of(command.id).values()}))
    progress()
    if error := next(filter(None, errors), None):
        raise Refusal(f"{error} The hold is placed: what still runs is interrupted as soon as it can be reached.", 503)
    return _summary(command)


async def _place_holds(command: Command) -> None:
    seconds = command.arguments["hold_seconds"]
    results: dict[str, str] = {}
    for top_id in command.arguments["tops"]:
        members = await reading(subtree, top_id)
        holds.place(
            [
                Hold(
                    id=f"{command.id}:{member.id}",
                    stop_id=command.id,
                    server=member.server,
                    session_id=member.id,
                    path=member.path,
                    top=member.id == top_id,
                    quiet=member.id != top_id and not member.tree_working,
                    keeps_shells=command.arguments["keep_shells"],
                    actor=command.actor,
                    actor_kind=command.actor_kind,
                    reason=command.text,
                    placed=command.created,
                    expires=command.created + round(seconds * 1000) if seconds else 0,
                )
                for member in members
            ]
        )
        results[top_id] = Result.DELETED.value
        results |= {row.id: (Result.STOPPING if row.running else Result.ALREADY_IDLE).value for row in members}
    command.results, command.report = results, {"placed": True}
    saver.command(command)


def _summary(command: Command) -> str:
    counts = Counter(command.results.values())
    parts = [f"{counts[result]} {result.replace('_', ' ')}" for result in Result if counts[result]]
    if command.report["shells"]:
        parts.append(f"{counted(len(command.report['shells']), 'shell')} killed")
    if command.report["schedules"]:
        parts.append(f"{counted(command.report['schedules'], 'schedule')} paused")
    return ", ".join(parts) + "."


async def wrap_up(
    actor: Actor, session_id: str, text: str = "", *, grace: float = GRACE_SECONDS, key: str = ""
) -> Command:
    """Ask a tree to finish with what it has, and stop whatever is still working after `grace` seconds."""
    _check_seconds(grace, "The grace time")
    session = await runner.session(session_id)
    command = runner.draft("wrap_up", actor, session, clean_text(text, "a message"), key, grace=grace)
    if not (session.tree_working or await runner.is_running(session)) and not await runner.earlier(command):
        raise Refusal("Nothing in that tree is working.")
    return await runner.submit(command)


@runner.carries_out("wrap_up")
async def _wrap_up(command: Command) -> str:
    grace = command.arguments["grace"]
    due = command.created + round(grace * 1000)
    # Each one, since a parent that waits on a child reads nothing until that child is done.
    asked = [member for member in await reading(subtree, command.session_id) if member.running]
    text = f"{notices.WRAP_UP} You will be stopped in {duration(due - clock.now())}.\n\n{command.text}".strip()

    async def ask(member: Session) -> None:
        with gone_is_fine():
            item_id = f"{command.item_id}_{member.id}"
            await client_of(member.server).tell(member.id, item_id, text, actor=command.actor, notice=False, wake=False)

    await asyncio.gather(*map(ask, asked))
    command.report = {"due": due}
    saver.command(command)
    finished = await _quiet_before(command, due)
    outcome = "It finished within the grace time."
    if not finished:
        reason = f"It did not wrap up within {duration(grace * 1000)}. {command.text}".strip()
        actor = Actor(command.actor, command.actor_kind, command.actor_session)
        stopped = await runner.done(await stop(actor, [command.session_id], reason[:8000], key=command.id))
        command.results, outcome = stopped.results, f"The grace time ran out: {stopped.outcome}"
    for member in asked:  # unread, it would cut short the next run
        with contextlib.suppress(OpenCodeError):
            await client_of(member.server).withdraw(member.id, f"{command.item_id}_{member.id}")
    return outcome


async def _quiet_before(command: Command, due: int) -> bool:
    changed = asyncio.Event()
    unsubscribe = hub.subscribe([f"session:{command.session_id}"], changed.set)
    try:
        async with asyncio.timeout(max(due - clock.now(), 0) / 1000):
            while True:
                changed.clear()
                if not await reading(Session.objects.filter(id=command.session_id, tree_working__gt=0).exists):
                    # A child's end and the wake of its owner are two events, a few milliseconds apart.
                    await asyncio.sleep(0.2)
                    if not (await runner.sessions([command.session_id]))[0].tree_working:
                        return True
                await changed.wait()
    except TimeoutError:
        return not (await runner.sessions([command.session_id]))[0].tree_working
    finally:
        unsubscribe()
