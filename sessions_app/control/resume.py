"""Continue, Continue all and Release: the ways back from a Stop."""

import contextlib
from collections.abc import AsyncIterator, Collection, Iterable

from sessions_app.control import notices, runner
from sessions_app.control.actors import BUDGET, Actor
from sessions_app.control.holds import LIFTED_BY_A_PERSON, holds
from sessions_app.control.refusal import Refusal, clean_text
from sessions_app.control.sending import send
from sessions_app.fleet.states import State
from sessions_app.fleet.trees import parent_in
from sessions_app.fleet.wording import counted
from sessions_app.mirror.servers import client_of
from sessions_app.models import Command, Hold, Session
from sessions_app.opencode.errors import NoAnswer, OpenCodeError
from sessions_app.queries.activity import when_read
from sessions_app.tasks import reading

NOT_REACHING_PARENT = "Its result will not reach its parent."
_ENDED_EARLY = (State.HELD, State.INTERRUPTED, State.CUT_OFF, State.FAILED)


async def resume(actor: Actor, session_id: str, text: str = "", *, via_parent: bool = False, key: str = "") -> Command:
    """Continue an idle or held session. `via_parent` has its parent do it, so that the result goes up the tree."""
    session = await runner.session(session_id)
    command = runner.draft("continue", actor, session, clean_text(text, "instructions"), key, via_parent=via_parent)
    if not await runner.earlier(command):
        if session.running and not session.hold:
            raise Refusal("That session is running. Steer it instead.")
        if via_parent and not session.parent_id:
            raise Refusal("That session has no parent.", 422)
    return await runner.submit(command)


@runner.carries_out("continue")
async def _resume(command: Command) -> str:
    session = await runner.session(command.session_id)
    if command.arguments["via_parent"]:
        return await through_ancestor(command, session, command.item_id, command.text)
    await wake(command, session, command.item_id, command.text or notices.CARRY_ON)
    return f"Continued. {NOT_REACHING_PARENT}" if session.parent_id else "Continued."


async def wake(command: Command, session: Session, item_id: str, text: str, lifted_before: Iterable[Hold] = ()) -> None:
    client = client_of(session.server)
    async with lifting(command, [session.id]) as lifted:
        children = [
            hold.session_id
            for hold in (*lifted_before, *lifted)
            if parent_in(hold.path) == session.id and not hold.quiet
        ]
        if children:
            notice = notices.stopped_children(list(dict.fromkeys(children)))
            await client.tell(session.id, f"{item_id}_children", notice, actor=command.actor, notice=True, wake=False)
        await send(command, session.server, session.id, item_id, text, wake=True)


async def through_ancestor(command: Command, session: Session, item_id: str, instructions: str) -> str:
    """Ask the nearest ancestor whose own result still has somewhere to go: one that is running, or the root.

    Returns what to tell the person: the session goes on only once that ancestor has read this, and obeyed.
    """
    line = await runner.sessions(session.lineage)
    start = max((index for index, above in enumerate(line[:-1]) if above.running and not above.hold), default=0)
    asked, chain = line[start], [member.id for member in line[start + 1 :]]
    undone = command.arguments.get("stop_id")
    own_stops = {undone} if undone else {hold.stop_id for hold in holds.on(session.id)}
    for above in line[start:-1]:
        if other := next((hold for hold in holds.on(above.id) if hold.stop_id not in own_stops), None):
            raise Refusal(f"“{above}” is held by another Stop, given by {other.actor}. Continue or release that first.")
    async with lifting(command, [asked.id, *chain]):
        text = notices.continue_child(chain, instructions or notices.CARRY_ON)
        await send(command, asked.server, asked.id, item_id, text, wake=True)
    command.report = command.report | {"reader": asked.id}
    return f"“{asked}” was asked to continue it, and reads that {when_read(asked) if asked.running else 'now'}."


@contextlib.asynccontextmanager
async def lifting(command: Command, session_ids: Collection[str]) -> AsyncIterator[list[Hold]]:
    """Lift these sessions' holds for what is sent inside, and put them back if it does not get through."""
    _check_no_budget(hold for session_id in session_ids for hold in holds.on(session_id))
    lifted = [hold for session_id in session_ids for hold in holds.lift(session_id, LIFTED_BY_A_PERSON)]
    try:
        yield lifted
    except OpenCodeError as error:
        if not isinstance(error, NoAnswer):
            holds.place(lifted)
        raise
    if stuck := await holds.undo(lifted):
        command.report = command.report | {"warning": f"{counted(stuck, 'schedule')} could not be resumed."}


def _check_no_budget(standing: Iterable[Hold]) -> None:
    if hold := next((hold for hold in standing if hold.actor_kind == BUDGET), None):
        raise Refusal(f"It is held by {hold.actor}: {hold.reason} Raise or remove the cap to continue it.")


async def release(actor: Actor, session_id: str, *, key: str = "") -> Command:
    """Lift a hold, and start nothing."""
    session = await runner.session(session_id)
    command = runner.draft("release", actor, session, key=key)
    if not session.hold and not await runner.earlier(command):
        raise Refusal("That session is not held.")
    return await runner.submit(command)


@runner.carries_out("release")
async def _release(command: Command) -> str:
    if any(hold.schedules for top in holds.on(command.session_id) for hold in holds.of(top.stop_id).values()):
        client_of(command.server)  # else its schedules would stay paused, with no hold to remember them
    async with lifting(command, [command.session_id]) as lifted:
        return f"{counted(len({hold.session_id for hold in lifted}), 'session')} released. Nothing was started."


async def resume_all(actor: Actor, stop_id: str, text: str = "", *, key: str = "") -> Command:
    """Undo a whole Stop: set each of its trees going again from the top."""
    stop = await reading(Command.objects.filter(id=stop_id, kind="stop").first)
    if stop is None:
        raise Refusal("There is no such Stop.", 404)
    (first,) = await runner.sessions([stop.session_id])
    command = runner.draft("continue_all", actor, first, clean_text(text, "instructions"), key, stop_id=stop_id)
    command.title, command.root_id = stop.title, stop.root_id
    return await runner.submit(command)


async def resume_selected(actor: Actor, session_ids: Collection[str], *, key: str = "") -> Command:
    """Those that are held, interrupted, cut off or failed. Under one that goes on, only another Stop's need a word."""
    chosen = [row for row in await runner.sessions(session_ids) if row.state in _ENDED_EARLY and not row.deleted]
    stops = {row.id: row.hold and row.hold["stop_id"] for row in chosen}
    targets = [
        row
        for row in sorted(chosen, key=lambda row: row.depth)
        if not any(above in stops and stops[row.id] in (None, stops[above]) for above in row.lineage[:-1])
    ]
    if not targets:
        raise Refusal("None of those is held, interrupted, cut off or failed.", 422)
    command = runner.draft("continue_selected", actor, targets[0], key=key, tops=[row.id for row in targets])
    return await runner.submit(runner.widen(command, targets))


@runner.carries_out("continue_selected")
async def _resume_selected(command: Command) -> str:
    _check_no_budget(hold for top_id in command.arguments["tops"] for hold in holds.on(top_id))
    return await set_going(command, command.arguments["tops"])


@runner.carries_out("continue_all")
async def _resume_all(command: Command) -> str:
    standing = holds.of(command.arguments["stop_id"])
    _check_no_budget(standing.values())
    tops = [hold for hold in standing.values() if parent_in(hold.path) not in standing]
    if not tops:
        raise Refusal("That Stop holds nothing any more.")
    said = await set_going(command, [top.session_id for top in tops if top.cut_short], text=command.text)
    if idle := [top for top in tops if not top.cut_short]:  # the Stop found nothing working in these
        await holds.undo(
            holds.drop([hold for hold in standing.values() if any(hold.path.startswith(top.path) for top in idle)])
        )
        command.results = command.results | {top.session_id: "released" for top in idle}
        said += f" {counted(len(idle), 'tree')} had not been working, so nothing was started there."
    return said.strip()


async def set_going(
    command: Command, tops: Collection[str], lifted_before: Collection[Hold] = (), text: str = ""
) -> str:
    """Continue each of these from the top: a root itself, and a subagent through its parent."""
    roots, asked = 0, []
    for session in await runner.sessions(tops):
        item_id = f"{command.item_id}_{session.id}"
        if session.parent_id:
            asked.append(await through_ancestor(command, session, item_id, text))
        else:
            await wake(command, session, item_id, text or notices.CARRY_ON, lifted_before)
            roots += 1
        command.results = command.results | {session.id: "parent_asked" if session.parent_id else "continued"}
    through_parents = (
        asked if len(asked) < 2 else [f"The parents of {len(asked)} subagents were asked to continue them."]
    )
    return " ".join([*([f"{counted(roots, 'tree')} continued."] if roots else []), *through_parents])
