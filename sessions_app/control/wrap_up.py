"""Wrap up, the soft stop: ask a tree to finish with what it has, and stop what is still working after a grace time."""

import asyncio
import contextlib

from sessions_app import clock
from sessions_app.control import notices, runner, stop
from sessions_app.control.actors import Actor
from sessions_app.control.refusal import TEXT_CHARS, Refusal, clean_text
from sessions_app.control.saver import saver
from sessions_app.fleet.wording import duration
from sessions_app.hub import hub
from sessions_app.mirror.servers import client_of
from sessions_app.models import Command, Session
from sessions_app.opencode.client import gone_is_fine
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.queries.activity import wrapping_up
from sessions_app.queries.sessions import subtree
from sessions_app.tasks import reading

GRACE_SECONDS = 120
SETTLE_SECONDS = 0.2  # a child's end and the wake of its owner are two events


async def wrap_up(
    actor: Actor, session_id: str, text: str = "", *, grace: float = GRACE_SECONDS, key: str = ""
) -> Command:
    stop.check_seconds(grace, "The grace time")
    session = await runner.session(session_id)
    command = runner.draft("wrap_up", actor, session, clean_text(text, "a message"), key, grace=grace)
    if not await runner.earlier(command):
        if session.hold or not (session.tree_working or await runner.is_running(session)):
            raise Refusal("That tree is held." if session.hold else "Nothing in that tree is working.")
        if session.id in await reading(wrapping_up):
            raise Refusal("That tree is wrapping up already.")
    return await runner.submit(command)


@runner.carries_out("wrap_up")
async def _wrap_up(command: Command) -> str:
    due = command.created + round(command.arguments["grace"] * 1000)
    if "asked" not in command.report:
        await _ask(command, due)
    elif await _given_new_work(command):
        return await _end(command, "It was given new work while fleetdeck was down, so it was not stopped.")
    try:
        async with asyncio.timeout(max(due - clock.now(), 0) / 1000):
            topics = [f"session:{command.session_id}"]
            return await _end(command, await hub.until(topics, lambda: _reason_not_to_stop(command)))
    except TimeoutError:
        if reason := await _reason_not_to_stop(command):
            return await _end(command, reason)
    why = f"It did not wrap up within {duration(due - command.created)}. {command.text}".strip()[:TEXT_CHARS]
    actor = Actor(command.actor, command.actor_kind, command.actor_session)
    stopped = await runner.done(await stop.stop(actor, [command.session_id], why, key=command.id))
    command.results = stopped.results
    return await _end(command, f"The grace time ran out: {stopped.outcome}")


async def _ask(command: Command, due: int) -> None:
    # Each one: a parent that waits on a child reads nothing until that child is done, and an idle owner is woken by it.
    members = await reading(subtree, command.session_id)
    asked = [member for member in members if member.tree_working or member.id == command.session_id]
    text = f"{notices.WRAP_UP} You will be stopped in {duration(due - clock.now())}.\n\n{command.text}".strip()

    async def tell(member: Session) -> None:
        with gone_is_fine():
            item_id = f"{command.item_id}_{member.id}"
            await client_of(member.server).tell(member.id, item_id, text, actor=command.actor, notice=False, wake=False)

    await asyncio.gather(*map(tell, asked))
    command.report = {"due": due, "asked": [member.id for member in asked]}
    saver.command(command)


async def _given_new_work(command: Command) -> bool:
    client = client_of(command.server)
    ends, prompts = [await client.latest(command.session_id, 50, kind) for kind in ("idle", "user")]
    ended = min((end.time.created for end in ends if end.time.created > command.created), default=0)
    return bool(ended) and any(p.time.created > ended and not p.id.startswith(command.item_id) for p in prompts)


async def _reason_not_to_stop(command: Command) -> str | None:
    cancels = Command.objects.filter(root_id=command.root_id, kind="cancel_wrap_up", created__gte=command.created)
    if cancel := await reading(cancels.filter(session_id=command.session_id).first):
        return f"Cancelled by {cancel.actor}."
    for settling in (SETTLE_SECONDS, 0):
        (session,) = await runner.sessions([command.session_id])
        if session.deleted:
            return "It was deleted meanwhile."
        if session.hold:
            return f"It was stopped meanwhile by {session.hold['actor']}."
        if session.tree_working:
            return None
        await asyncio.sleep(settling)
    return (
        "It finished within the grace time."
        if session.state == "done"
        else f"It ended within the grace time: {session.state}."
    )


async def _end(command: Command, outcome: str) -> str:
    for session_id in command.report["asked"]:  # unread, it would cut short the next run
        with contextlib.suppress(OpenCodeError):
            await client_of(command.server).withdraw(session_id, f"{command.item_id}_{session_id}")
    return outcome


async def cancel(actor: Actor, session_id: str, *, key: str = "") -> Command:
    session = await runner.session(session_id)
    if session.id not in await reading(wrapping_up):
        raise Refusal("That tree is not wrapping up.")
    return await runner.submit(runner.draft("cancel_wrap_up", actor, session, key=key))


@runner.carries_out("cancel_wrap_up")
async def _cancel(command: Command) -> str:
    """The wrap-up itself sees this command on record, and ends."""
    return "It will not be stopped. A session that has read the request may still wrap up."
