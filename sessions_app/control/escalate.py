"""Passing an ask up its tree, one ancestor at a time."""

import asyncio

from sessions_app.control import notices, runner
from sessions_app.control.actors import Actor
from sessions_app.control.holds import holds
from sessions_app.control.refusal import Refusal
from sessions_app.mirror.servers import client_of
from sessions_app.models import Ask, Command, Owed, Session
from sessions_app.models.tables import table
from sessions_app.opencode.text import one_line
from sessions_app.queries.steps import is_waiting_on
from sessions_app.tasks import reading, writing


def told_of(ask: Ask) -> list[Command]:
    """Oldest first."""
    passed = Command.objects.filter(root_id=ask.root_id, kind="escalate", created__gte=ask.opened - 60_000)
    return [command for command in passed.order_by("created") if command.arguments["ask_id"] == ask.id]


def next_to_tell(ask: Ask, above: str) -> str | None:
    """The nearest ancestor above this session that is not held, and so may be woken."""
    line = [session_id for session_id, _ in ask.path]
    free = {row.id for row in table(Session).having("id", line, "hold IS NULL")}
    return next((session_id for session_id in reversed(line[: line.index(above)]) if session_id in free), None)


async def tell(actor: Actor, ask: Ask, ancestor_id: str) -> Command:
    command = runner.draft("escalate", Actor("", ""), await runner.session(ancestor_id), key=ask.id, ask_id=ask.id)
    # Drafted with no actor, so that the policy and an agent that passes it up cannot each tell the same ancestor.
    command.actor, command.actor_kind, command.actor_session = actor
    command.arguments = command.arguments | {"question": one_line(ask.question, 200)}
    return await runner.submit(command)


@runner.carries_out("escalate")
async def _tell(command: Command) -> str:
    ask = await reading(Ask.objects.get, id=command.arguments["ask_id"])
    reader = await runner.session(command.session_id)
    if ask.closed or holds.on(reader.id):
        raise Refusal("It was settled meanwhile." if ask.closed else "It is held, so it was not woken.")
    client = client_of(reader.server)
    if ask.kind == "permission":
        await client.tell(
            reader.id, command.item_id, notices.permission_below(ask), actor=command.actor, notice=True, wake=False
        )
        return "Told of a permission below it, which only a person can answer."
    line = await runner.sessions([session_id for session_id, _ in ask.path])
    blocked = await reading(is_waiting_on, reader, line[reader.depth + 1])
    # Its turn may now end before its child's. OpenCode passes on only that first reply, so fleetdeck owes the last.
    owing = [member for member in line[1 : reader.depth + 1] if blocked and member.running]
    await writing(table(Owed).save, [Owed(member.id, command.created) for member in owing])
    for member in owing:
        item_id, text = f"msg_fdowing_{ask.id}_{member.id}", notices.still_working(member.id)
        await client.tell(str(member.parent_id), item_id, text, actor=command.actor, notice=True, wake=False)
    await client.tell(
        reader.id, command.item_id, notices.question_below(ask), actor=command.actor, notice=True, wake=True
    )
    if blocked:
        await client.background(reader.id)
    return "Freed from waiting on its subagent, and asked to answer." if blocked else "Asked to answer."


async def pay(owed: Owed, session: Session) -> None:
    """Give a parent the final result of a child whose tree has gone quiet, unless OpenCode did."""
    client = client_of(session.server)
    steps, ends = await asyncio.gather(client.latest(session.id, 1, "assistant"), client.latest(session.id, 2, "idle"))
    later_run = sum(end.time.created > owed.since for end in ends) > 1
    if later_run and steps and session.parent_id and not holds.on(session.id):  # a Stop tells the parent itself
        text = (
            notices.later_result(session.id, steps[0].said)
            if session.outcome == "succeeded"
            else notices.no_later_result(session.id, session.outcome, session.error)
        )
        wake = not holds.on(session.parent_id)
        await client.tell(
            session.parent_id, f"msg_fdowed_{steps[0].id}", text, actor="fleetdeck", notice=True, wake=wake
        )
    await writing(table(Owed).delete, [owed.id])
