"""One agent's message to another session of its tree."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from django.db.models import Q

from sessions_app import clock
from sessions_app.control import notices, runner
from sessions_app.control.actors import Actor
from sessions_app.control.holds import holds
from sessions_app.control.refusal import Refusal, clean_text
from sessions_app.fleet.wording import duration
from sessions_app.mirror.servers import client_of
from sessions_app.models import Command, Session
from sessions_app.tasks import reading

# Both directions count, so that two agents cannot keep each other going, quickly or slowly.
PAIR_LIMITS = ((10, 5 * clock.MINUTE), (40, clock.DAY))
TREE_LIMITS = ((100, 5 * clock.MINUTE), (1000, clock.DAY))
_one_at_a_time = asyncio.Lock()


async def send(actor: Actor, reader: Session, text: str, *, wake: bool) -> Command:
    text = clean_text(text, "a message", required=True)
    async with within_rate(actor.session_id, reader, "message"):
        return await runner.submit(runner.draft("message", actor, reader, text, wake=wake))


@contextlib.asynccontextmanager
async def within_rate(sender_id: str, reader: Session, kind: str) -> AsyncIterator[None]:
    """Record the command inside, so that each of one step's parallel calls counts those before it."""
    async with _one_at_a_time:
        await reading(_check_rate, sender_id, reader, kind)
        yield


def _check_rate(sender_id: str, reader: Session, kind: str) -> None:
    in_tree = Command.objects.filter(root_id=reader.root_id)
    pair = Q(actor_session=sender_id, session_id=reader.id) | Q(actor_session=reader.id, session_id=sender_id)
    counts = [(in_tree.filter(pair, kind__in=("message", "steer")), PAIR_LIMITS, "between you two")]
    if kind == "message":  # a steer wakes nobody, and one parent may have hundreds to steer
        counts.append((in_tree.filter(kind=kind), TREE_LIMITS, "in this tree"))
    for sent, limits, among in counts:
        for most, window in limits:
            if sent.filter(created__gt=clock.now() - window).count() >= most:
                limit = f"The limit is {most} messages {among} in {duration(window)}"
                raise Refusal(f"{limit}. Go on with your own work, and put what is left to say in your reply.", 429)


@runner.carries_out("message")
async def _send(command: Command) -> str:
    held = bool(holds.on(command.session_id))
    text = notices.from_agent(command.actor_session, command.actor, command.text, relation="session")
    text += "\nTo reply, use fleetdeck's session_message tool with that sessionID."
    wake = command.arguments["wake"] and not held
    await client_of(command.server).tell(
        command.session_id, command.item_id, text, actor=command.actor, notice=True, wake=wake
    )
    return "Queued. It is held, so it was not woken; it reads this when it is continued." if held else "Sent."
