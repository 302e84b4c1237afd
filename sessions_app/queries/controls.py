from collections.abc import Collection

from sessions_app.fleet.controls import Control, controls_of
from sessions_app.models import Session
from sessions_app.queries import activity, reviews


def offered(shown: Collection[Session]) -> dict[str, list[Control]]:
    """Return what a person can do to each of these sessions now."""
    wrapping_up, discarded = activity.wrapping_up(), reviews.discarded(shown)
    return {one.id: controls_of(one, wrapping_up=one.id in wrapping_up, discarded=one.id in discarded) for one in shown}
