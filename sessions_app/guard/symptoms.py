"""What the detectors look at, and what they report."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sessions_app.fleet.preferences import Thresholds
from sessions_app.fleet.steps import Now
from sessions_app.models import Ask, Server, Session


@dataclass
class Symptom:
    """A finding as it stands at this look."""

    kind: str
    key: str
    headline: str
    since: int
    session_id: str = ""
    server: int | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    spent: tuple[int, int] | None = None  # cost and unpriced tokens since it began, if the detector knows them
    meters: list[str] = field(default_factory=list)  # else: whose trees' totals to count from when it was raised


class Working(NamedTuple):
    """Only as much of a working session as the detectors need: there may be hundreds, at every look."""

    id: str
    root_id: str
    path: str
    server: int
    state: str
    step_id: str
    started: int
    updated: int
    switched: int
    now: Now | None


def working() -> list[Working]:
    return [
        Working(*row) for row in Session.objects.filter(tree_working__gt=0, working=True).values_list(*Working._fields)
    ]


@dataclass
class Look:
    now: int
    limits: Thresholds
    servers: dict[int, Server]
    working: list[Working]
    asks: list[Ask]

    @property
    def running(self) -> list[Working]:
        return [session for session in self.working if session.state in ("running", "retrying")]

    def older_than(self, moment: int, seconds: float) -> bool:
        return self.now - moment >= seconds * 1000


def unticked(text: str) -> str:
    """In a headline, backticks mark code, so someone else's text must bring none."""
    return text.replace("`", "'")


def code(text: str) -> str:
    return f"`{unticked(text)[:80]}`"
