"""Stop."""

import asyncio
from collections import Counter
from collections.abc import Collection

from sessions_app.control import runner
from sessions_app.control.actors import Actor
from sessions_app.control.halt import Halt
from sessions_app.control.holds import holds
from sessions_app.control.refusal import Refusal, clean_text
from sessions_app.control.saver import saver
from sessions_app.fleet.preferences import YEAR_SECONDS
from sessions_app.fleet.stopping import Result, tops
from sessions_app.fleet.wording import counted
from sessions_app.mirror.servers import flush, follower_of
from sessions_app.models import Command, Hold
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.queries.sessions import subtree, working_roots
from sessions_app.tasks import reading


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
        check_seconds(hold_seconds, "A hold")
    chosen = {row.id: row for row in await runner.sessions(session_ids)}
    if not chosen:
        raise Refusal("Choose at least one session.", 422)
    top_ids = tops({row.id: row.path for row in chosen.values()})
    options = {"tops": top_ids, "keep_shells": keep_shells, "hold_seconds": hold_seconds}
    command = runner.draft("stop", actor, chosen[top_ids[0]], reason, key, **options)
    return await runner.submit(runner.widen(command, [chosen[top_id] for top_id in top_ids]))


async def all_working() -> list[str]:
    """What "Stop all" reaches."""
    await flush()
    if roots := await reading(working_roots):
        return [root.id for root in roots]
    raise Refusal("Nothing is working.")


async def placed(command: Command) -> None:
    """Wait until a Stop's holds bind, which is long before it has settled."""
    while command.status == Command.Status.RUNNING and not command.report.get("placed"):  # noqa: ASYNC110
        await asyncio.sleep(0.005)


def check_seconds(seconds: float, what: str) -> None:
    if not 0 < seconds <= YEAR_SECONDS:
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
        command.report = {"placed": True, "shells": shells, "schedules": sum(halt.paused for halt in halts)}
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
                    cut_short=member.tree_working > 0,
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
