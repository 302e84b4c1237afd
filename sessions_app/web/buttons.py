"""How each of a session's controls looks, on its row and on its page."""

from typing import NamedTuple

from sessions_app.fleet.controls import Control
from sessions_app.fleet.gating import DAILY_METER
from sessions_app.fleet.states import ENDED_EARLY
from sessions_app.fleet.wording import counted
from sessions_app.models import Session


class Button(NamedTuple):
    """A button posts its `command`, opens its `dialog`, or leads to its `anchor` on the session's page."""

    label: str
    key: str = ""
    command: str = ""
    dialog: str = ""
    anchor: str = ""
    style: str = ""
    hint: str = ""
    kills: str = ""  # The background shells that it would end.
    disabled: bool = False


_ANSWER = Button("Answer", anchor="answer", style="needed")
_STEER = Button("Steer", "t", anchor="message")
_CONTINUE = Button("Continue", "t", anchor="message", style="needed")
_RAISE = Button("Raise…", "t", anchor="message", style="needed")
_STOP = Button("Stop", "s", "stop", style="danger")
_HOLD = Button(
    "Stop", "s", "stop", hint="Nothing is working. This holds the tree, so that no notice or schedule wakes it"
)
_PAUSE = Button("Pause", "z", "pause", hint="Let running tools finish, and send no further request until Resume")
_RESUME = Button("Resume", "z", "resume", style="primary", hint="Go on exactly where it was")
_IN_TOOLBAR = {
    Control.PAUSE: _PAUSE,
    Control.RESUME: _RESUME,
    Control.WRAP_UP: Button(
        "Wrap up", "w", "wrap_up", hint="Ask it to finish with what it has, and stop it after the grace time"
    ),
    Control.CANCEL_WRAP_UP: Button("Cancel wrap-up", "w", "cancel_wrap_up"),
    Control.RELEASE: Button("Release", "r", "release", hint="Lift the hold, and start nothing"),
    Control.SWITCH: Button("Switch model", "m", dialog="switch?selected"),
    Control.BUDGET: Button("Budget", "$", dialog="budget?session"),
    Control.POLICY: Button("Policy", "p", dialog="policy?session"),
    Control.STOP_KEEPING_SHELLS: Button("Stop, keep shells", command="stop_keeping_shells"),
    Control.BACKGROUND: Button(
        "Move to background", "b", "background", hint="Let the call go on, and free the session to read and act"
    ),
}
_IN_COMPOSER = {
    Control.STEER: Button("Steer", command="steer", style="primary"),
    Control.CONTINUE: Button("Continue", command="continue", style="primary"),
    Control.CONTINUE_VIA_PARENT: Button("Continue via parent", command="continue_via_parent"),
}


def on_row(
    session: Session, controls: list[Control], *, asked_below: bool = False, gated: bool = False
) -> list[Button]:
    """A row has the control that it calls for, then Pause and Stop. Only one that is `needed` is always in sight."""
    buttons, top = [], session.gate and session.gate.get("meter")
    if Control.ANSWER in controls or asked_below:
        buttons.append(_ANSWER if Control.ANSWER in controls else _ANSWER._replace(style=""))
    elif Control.RESUME in controls and not session.held:
        buttons.append(_RESUME._replace(style="needed"))
    elif Control.RAISE_BUDGET in controls and top and not top.startswith(DAILY_METER):
        buttons.append(Button("Raise", "$", dialog=f"budget?session={top}&for", style="needed"))
    elif Control.STEER in controls:
        buttons.append(_STEER)
    elif Control.RAISE_BUDGET in controls and session.hold:
        buttons.append(_RAISE)  # It leads to the composer, which says what budget to raise.
    elif Control.CONTINUE in controls and (session.held or session.state in ENDED_EARLY):
        buttons.append(_CONTINUE)
    if gated and Control.PAUSE in controls:
        buttons.append(_PAUSE._replace(style="if-wide"))
    if session.tree_working and (session.running or not session.held) and Control.STOP in controls:
        buttons.append(_stop(session))
    return buttons


def in_toolbar(session: Session, controls: list[Control]) -> list[Button]:
    buttons = [_stop(session)] if Control.STOP in controls else []
    buttons += [_IN_TOOLBAR[control] for control in controls if control in _IN_TOOLBAR]
    if Control.STEER in controls and Control.BACKGROUND not in controls:
        # It keeps its place between calls, so that the toolbar does not change at every step.
        buttons.append(_IN_TOOLBAR[Control.BACKGROUND]._replace(disabled=True))
    return buttons


def in_composer(controls: list[Control], *, commits: bool = False) -> list[Button]:
    """`commits` says that the session has a staged revert, which only its own Continue may commit."""
    if commits:
        return [_IN_COMPOSER[Control.CONTINUE]._replace(label="Commit the revert and continue")]
    return [_IN_COMPOSER[control] for control in controls if control in _IN_COMPOSER]


def interruptions(controls: list[Control], *, warned: bool) -> list[Button]:
    """Return the ways to interrupt a session with a message. `warned` says that they follow a warning."""
    labels = {
        Control.REDIRECT_VIA_PARENT: "Interrupt, and ask the parent to continue it",
        Control.REDIRECT: "Interrupt and send anyway" if warned else "Interrupt and send",
    }
    return [Button(label, command=control) for control, label in labels.items() if control in controls]


def _stop(session: Session) -> Button:
    if not session.tree_working:
        return _HOLD
    return _STOP._replace(kills=counted(session.tree_shells, "shell")) if session.tree_shells else _STOP
