"""What keeps a hold: interrupting a run that starts under it, and noting a lift that was not fleetdeck's doing."""

from collections.abc import Collection

from sessions_app import clock
from sessions_app.control import notices, runner
from sessions_app.control.actors import Actor
from sessions_app.control.holds import holds
from sessions_app.fleet.trees import parent_in
from sessions_app.mirror.follower import Follower
from sessions_app.models import Hold
from sessions_app.opencode.client import gone_is_fine


async def interrupt_wake(follower: Follower, session_id: str, *, by_parent: str = "") -> None:
    """`by_parent` is the id of the prompt with which its parent woke it. That parent is told why it gets nothing."""
    with gone_is_fine():
        if by_parent and (standing := holds.on(session_id)):
            hold = standing[-1]
            parent, item_id = parent_in(hold.path), hold.notice_id(by_parent)
            if not holds.on(parent):
                text = notices.still_held(hold)
                await follower.client.tell(parent, item_id, text, actor=hold.actor, notice=True, wake=False)
        if holds.on(session_id):
            await follower.client.interrupt(session_id)


def count_wake(session_id: str) -> None:
    for hold in holds.on(session_id):
        holds.change(hold, wakes=hold.wakes + 1, woken=clock.now())


async def note_lift(actor: Actor, session_id: str, lifted: Collection[Hold], how: str) -> None:
    stuck = await holds.undo(lifted)
    (session,) = await runner.sessions([session_id])
    runner.record(runner.draft("lift", actor, session), how + (" Its schedules could not be resumed." if stuck else ""))
