"""Steer, and what else can be done with a running session's inbox."""

from sessions_app.control import notices, runner
from sessions_app.control.actors import AGENT, Actor
from sessions_app.control.refusal import Refusal, clean_text
from sessions_app.control.resume import NOT_REACHING_PARENT, through_ancestor, wake
from sessions_app.control.sending import send
from sessions_app.fleet.wording import counted
from sessions_app.mirror.servers import client_of
from sessions_app.models import Command, InboxItem, Session
from sessions_app.models.tables import table
from sessions_app.queries.steps import is_waiting_on
from sessions_app.tasks import reading


async def steer(actor: Actor, session_id: str, text: str, *, key: str = "") -> Command:
    """Give a running session something to read at its next step."""
    session = await runner.session(session_id)
    command = runner.draft("steer", actor, session, clean_text(text, "a message", required=True), key)
    return await _submit_to_running(command, session)


async def redirect(actor: Actor, session_id: str, text: str, *, via_parent: bool = False, key: str = "") -> Command:
    """Interrupt and send. That ends a child's link to its parent, unless it goes `via_parent`."""
    session = await runner.session(session_id)
    if via_parent and not session.parent_id:
        raise Refusal("That session has no parent.", 422)
    text = clean_text(text, "a message", required=True)
    return await _submit_to_running(runner.draft("redirect", actor, session, text, key, via_parent=via_parent), session)


async def _submit_to_running(command: Command, session: Session) -> Command:
    if (session.hold or not await runner.is_running(session)) and not await runner.earlier(command):
        raise Refusal(f"That session is {'held' if session.hold else 'not running'}. Continue it instead.")
    return await runner.submit(command)


@runner.carries_out("steer")
async def _steer(command: Command) -> str:
    await _queue(command)
    return "Sent."


async def _queue(command: Command) -> None:
    text, by_agent = command.text, command.actor_kind == AGENT
    if by_agent:
        text = notices.from_agent(command.actor_session, command.actor, text, relation="your ancestor")
    # Never waking: if the run has ended meanwhile, the message waits, and its receipt says so.
    await send(command, command.server, command.session_id, command.item_id, text, wake=False, notice=by_agent)


@runner.carries_out("redirect", repeatable=False)
async def _redirect(command: Command) -> str:
    session = await runner.session(command.session_id)
    client = client_of(session.server)
    if command.arguments["via_parent"]:
        asked = await through_ancestor(command, session, command.item_id, command.text)
        await client.interrupt(session.id)
        return f"Interrupted. {asked}"
    children = await reading(table(Session).where, "parent_id = %s AND running", session.id)
    if cancelled := [child.id for child in children if await reading(is_waiting_on, session, child)]:
        notice, item_id = notices.cancelled_children(cancelled), f"{command.item_id}_children"
        await client.tell(session.id, item_id, notice, actor=command.actor, notice=True, wake=False)
        command.report = {"warning": f"That cancelled {counted(len(cancelled), 'subagent')} that it was waiting on."}
    await _queue(command)
    if session.parent_id:
        notice = notices.child_was_redirected(session.id, command.actor, command.text)
        item_id = f"{command.item_id}_parent"
        await client.tell(session.parent_id, item_id, notice, actor=command.actor, notice=True, wake=False)
    if not await client.interrupt(session.id, resume=True) and not await client.read_at(session.id, command.item_id):
        await wake(command, session, command.item_id, command.text)  # it had ended by itself
    return f"Interrupted and sent. {NOT_REACHING_PARENT}" if session.parent_id else "Interrupted and sent."


async def withdraw(actor: Actor, session_id: str, item_id: str, *, key: str = "") -> Command:
    return await _about_item("withdraw", actor, session_id, item_id, key)


async def run_now(actor: Actor, session_id: str, item_id: str, *, key: str = "") -> Command:
    """Start a run on a steer that came too late for the last one."""
    return await _about_item("run_now", actor, session_id, item_id, key)


async def _about_item(kind: str, actor: Actor, session_id: str, item_id: str, key: str) -> Command:
    session = await runner.session(session_id)
    item = await reading(InboxItem.objects.filter(id=item_id, session_id=session.id).first)
    if item is None or item.status != InboxItem.WAITING:
        raise Refusal("That message is no longer waiting.")
    if kind == "run_now" and (item.source, item.kind) != ("fleetdeck", "user"):
        raise Refusal("Only a steer can be run now. Continue the session, and it reads all that waits.", 422)
    return await runner.submit(runner.draft(kind, actor, session, item.text, key, item_id=item_id))


@runner.carries_out("withdraw")
async def _withdraw(command: Command) -> str:
    client = client_of(command.server)
    await client.withdraw(command.session_id, command.arguments["item_id"])
    if await client.read_at(command.session_id, command.arguments["item_id"]):
        raise Refusal("Too late: it has been read.")
    return "Withdrawn."


@runner.carries_out("run_now")
async def _run_now(command: Command) -> str:
    session = await runner.session(command.session_id)
    await wake(command, session, command.arguments["item_id"], command.text)
    return f"Started. {NOT_REACHING_PARENT}" if session.parent_id else "Started."
