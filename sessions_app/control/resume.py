"""Continue, Continue all and Release: the ways back from a Stop."""

import contextlib
from collections.abc import AsyncIterator, Collection, Iterable

from sessions_app.control import notices, runner
from sessions_app.control.actors import BUDGET, Actor
from sessions_app.control.holds import LIFTED_BY_A_PERSON, holds
from sessions_app.control.refusal import Refusal, clean_text
from sessions_app.fleet.trees import parent_in
from sessions_app.fleet.wording import counted
from sessions_app.mirror.servers import client_of
from sessions_app.models import Command, Hold, Session
from sessions_app.opencode.errors import NoAnswer, OpenCodeError
from sessions_app.tasks import reading

NOT_REACHING_PARENT = "Its result will not reach its parent."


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
        asked = await through_ancestor(command, session, command.item_id)
        return f"“{asked}” was asked to continue it."
    await wake(command, session, command.item_id, command.text or notices.CARRY_ON)
    return f"Continued. {NOT_REACHING_PARENT}" if session.parent_id else "Continued."


async def wake(command: Command, session: Session, item_id: str, text: str) -> None:
    client = client_of(session.server)
    async with lifting(command, [session.id]) as lifted:
        children = [hold.session_id for hold in lifted if parent_in(hold.path) == session.id and not hold.quiet]
        if children:
            notice = notices.stopped_children(list(dict.fromkeys(children)))
            await client.tell(session.id, f"{item_id}_children", notice, actor=command.actor, notice=True, wake=False)
        await client.tell(session.id, item_id, text, actor=command.actor, notice=False, wake=True)


async def through_ancestor(command: Command, session: Session, item_id: str) -> Session:
    """Ask the nearest ancestor whose own result still has somewhere to go: one that is running, or the root."""
    line = await runner.sessions(session.lineage)
    start = max((index for index, above in enumerate(line[:-1]) if above.running and not above.hold), default=0)
    asked, chain = line[start], [member.id for member in line[start + 1 :]]
    client = client_of(asked.server)
    async with lifting(command, [asked.id, *chain]):
        text = notices.continue_child(chain, command.text or notices.CARRY_ON)
        await client.tell(asked.id, item_id, text, actor=command.actor, notice=False, wake=True)
    command.report = command.report | {"reader": asked.id}
    return asked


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
    if stuck := await holds.resume_schedules(lifted):
        command.report = command.report | {"warning": f"{counted(stuck, 'schedule')} could not be resumed."}


def _check_no_budget(standing: Iterable[Hold]) -> None:
    if hold := next((hold for hold in standing if hold.actor_kind == BUDGET), None):
        raise Refusal(f"It is held by its budget: {hold.reason} Raise or remove the cap to continue it.")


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


@runner.carries_out("continue_all")
async def _resume_all(command: Command) -> str:
    standing = holds.of(command.arguments["stop_id"])
    _check_no_budget(standing.values())
    tops = [session_id for session_id, hold in standing.items() if parent_in(hold.path) not in standing]
    if not tops:
        raise Refusal("That Stop holds nothing any more.")
    for session in await runner.sessions(tops):
        item_id = f"{command.item_id}_{session.id}"
        if session.parent_id:
            await through_ancestor(command, session, item_id)
        else:
            await wake(command, session, item_id, command.text or notices.CARRY_ON)
        command.results = command.results | {session.id: "continued"}
    return f"{counted(len(tops), 'tree')} continued."
