"""Which controls a session offers. Its row, its page and the API all show this one answer."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Protocol


class Control(StrEnum):
    ANSWER = "answer"
    STEER = "steer"
    REDIRECT = "redirect"
    REDIRECT_VIA_PARENT = "redirect_via_parent"
    CONTINUE = "continue"
    CONTINUE_VIA_PARENT = "continue_via_parent"
    RAISE_BUDGET = "raise_budget"
    PAUSE = "pause"
    RESUME = "resume"
    STOP = "stop"
    WRAP_UP = "wrap_up"
    CANCEL_WRAP_UP = "cancel_wrap_up"
    RELEASE = "release"
    SWITCH = "switch"
    BUDGET = "budget"
    POLICY = "policy"
    STOP_KEEPING_SHELLS = "stop_keeping_shells"
    BACKGROUND = "background"


class Controlled(Protocol):
    """What the controls of a session depend on."""

    @property
    def parent_id(self) -> str | None: ...
    @property
    def reports(self) -> bool: ...
    @property
    def deleted(self) -> bool: ...
    @property
    def state(self) -> str: ...
    @property
    def running(self) -> bool: ...
    @property
    def hold(self) -> Mapping[str, Any] | None: ...
    @property
    def gate(self) -> Mapping[str, Any] | None: ...
    @property
    def now(self) -> Mapping[str, Any] | None: ...
    @property
    def tree_working(self) -> int: ...
    @property
    def tree_shells(self) -> int: ...


_ALWAYS = (Control.SWITCH, Control.BUDGET, Control.POLICY)


def controls_of(session: Controlled, *, wrapping_up: bool, discarded: bool = False) -> list[Control]:
    """Return what a person can do to the session now, in the order in which the pages show it."""
    if session.deleted or (discarded and not session.tree_working):
        return []
    hold = session.hold
    over_budget = hold is not None and hold["actor_kind"] == "budget"
    controls = [Control.ANSWER] if session.state == "asking" else []

    if over_budget:
        controls.append(Control.RAISE_BUDGET)
    elif session.running and not hold:
        controls += (Control.STEER, Control.REDIRECT)
        if session.parent_id and not session.reports:
            controls.append(Control.REDIRECT_VIA_PARENT)
    elif not discarded:
        controls.append(Control.CONTINUE)
        # A result that goes up by itself needs the parent only if the same Stop holds that too.
        if session.parent_id and (not session.reports or (hold and not hold["top"])):
            controls.append(Control.CONTINUE_VIA_PARENT)

    waits_for = session.gate["why"] if session.gate else ""
    if waits_for == "paused":
        controls.append(Control.RESUME)
    elif waits_for == "capped" and not over_budget:
        controls.append(Control.RAISE_BUDGET)
    elif session.tree_working and not hold:
        controls.append(Control.PAUSE)

    # Stopping an idle tree holds it, so that no notice or schedule wakes it.
    if session.tree_working or not hold:
        controls.append(Control.STOP)
    if wrapping_up:
        controls.append(Control.CANCEL_WRAP_UP)
    elif session.tree_working and not hold:
        controls.append(Control.WRAP_UP)
    if hold and not over_budget:
        controls.append(Control.RELEASE)

    controls += _ALWAYS
    if session.tree_shells:
        controls.append(Control.STOP_KEEPING_SHELLS)
    if session.now and session.now.get("tool") in ("shell", "subagent") and not hold and session.state != "asking":
        controls.append(Control.BACKGROUND)
    return controls
