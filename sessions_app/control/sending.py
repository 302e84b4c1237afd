"""Sends a command's message so that its receipt can be followed."""

import contextlib

from sessions_app import clock
from sessions_app.mirror.servers import follower_of
from sessions_app.models import Command
from sessions_app.opencode import facts
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.opencode.text import clip
from sessions_app.opencode.translate import ITEM_CHARS


async def send(
    command: Command, server: int, reader: str, item_id: str, text: str, *, wake: bool, notice: bool = False
) -> None:
    follower = follower_of(server)
    await follower.client.tell(reader, item_id, text, actor=command.actor, notice=notice, wake=wake)
    # Stored now, and not with the next batch of events: after a crash, only a stored item's receipt is followed up.
    kind, shown = "synthetic" if notice else "user", clip(text, ITEM_CHARS)
    told: list[facts.Fact] = [
        facts.ItemQueued(reader, item_id, kind, "fleetdeck", command.actor, shown, "steer", clock.now())
    ]
    # An earlier try may have been read unheard, and then no event will follow. If asking fails, the send still stands.
    with contextlib.suppress(OpenCodeError):
        if read_at := await follower.client.read_at(reader, item_id):
            told.append(facts.ItemLeft(reader, item_id, True, at=read_at))
    await follower.put(told)
