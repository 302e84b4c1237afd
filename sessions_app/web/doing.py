"""What a session is doing, in the one line that its row and its heading show."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from sessions_app.fleet.gating import DAILY_METER
from sessions_app.fleet.states import State
from sessions_app.fleet.wording import counted
from sessions_app.models import Session
from sessions_app.opencode.text import clip, one_line
from sessions_app.queries.sessions import WAITING
from sessions_app.web.findings import Flag
from sessions_app.web.rendering import moment

_PHASES = {"text": "Writing", "reasoning": "Thinking", "compaction": "Compacting"}


class Doing(NamedTuple):
    """The line is `text`, as a link if it has an `href` and as a span if it has a `style`, and then `after`."""

    text: str
    style: str = ""
    after: str = ""
    title: str = ""
    href: str = ""
    call: str = ""  # A tool call, which is shown as code before the text.


def shown_state(session: Session) -> str:
    """Return the state that a session's glyph shows. One that only waits for its subagents is not shown at work."""
    waits = session.state == State.RUNNING and session.now and session.now["doing"] == "subagents"
    return WAITING if waits else session.state


def doing(
    session: Session,
    fleet_cap: str,
    blocker: str,
    flag: Flag | None,
    wrap_up_due: int | None,
    next_try: int | None,
    asker: str = "",
) -> Doing:
    """`blocker` is the title of the session that blocks this one, and `asker` that of a descendant with an ask."""
    state = session.state
    if session.deleted:
        return Doing("Deleted")
    if state == State.UNKNOWN:
        return Doing("Unknown: server out of reach", "tag")
    if state == State.HELD:
        return _held(session.hold or {}, running=session.running)
    if state == State.ASKING:
        about = one_line((session.now or {}).get("input", ""), 80)
        return Doing(f"Asking: {about}" if about else "Asking", "tag warn what", _since(session.asked))
    if wrap_up_due:
        return Doing("Wrapping up · stops " + moment(wrap_up_due, "until"), "tag warn")
    if state == State.BLOCKED:
        return Doing(blocker, href=f"/sessions/{session.blocked_by}")
    if asker:
        return Doing(f"{clip(asker, 60)} is asking", "tag warn what")
    if next_try and state in (State.FAILED, State.CUT_OFF):
        how = "Failed" if state == State.FAILED else "Cut off"
        return Doing(f"{how} · next try " + moment(next_try, "until"), "tag warn", title=session.error)
    if session.gate and session.state != State.CUT_OFF:
        return _at_gate(session, session.gate, fleet_cap)
    if flag:
        return Doing(flag.text, "tag bad", title=flag.headline)
    return _running(state, session.now) if session.now else _at_rest(session)


@functools.lru_cache(4096)  # Joining markup is slow, and thousands of rows are drawn again and again.
def _since(at: int) -> str:
    return " · " + moment(at, "since")


def _held(hold: Mapping[str, Any], *, running: bool) -> Doing:
    why = hold["reason"] if hold["reason"] and hold["actor_kind"] != "budget" else f"by {hold['actor']}"
    after = f" · {one_line(why, 120)}" + (f" · woken {hold['wakes']}×" if hold["wakes"] else "")
    return Doing("Stopping…", "tag bad", after) if running else Doing("Held", after=after)


def _at_gate(session: Session, gate: Mapping[str, Any], fleet_cap: str) -> Doing:
    if gate["why"] == "queued":
        return Doing("Queued", after=" · it waits for its turn at the gate")
    cap = fleet_cap if gate.get("meter", "").startswith(DAILY_METER) else "its budget"
    why = f" · by {gate['by']}" if gate["why"] == "paused" else f" · at {cap}"
    if not session.tree_working:
        return Doing(session.state.capitalize(), after=f" · paused by {gate['by']}")
    tool = " · its tool is finishing" if session.now and session.now["doing"] == "tool" else ""
    return Doing("Pausing…" if gate["pausing"] else "Paused", "tag warn", why + tool)


def _running(state: str, now: Mapping[str, Any]) -> Doing:
    if state == State.RETRYING:
        return Doing(f"{now['status'] or 'Error'} · try {now['count']} " + moment(now["due"], "until"), "tag warn")
    since = _since(now["since"])
    if now["doing"] == "tool":
        tool = "" if now["tool"] == "shell" and now["input"] else now["tool"]
        others = f" +{now['count'] - 1}" if now["count"] > 1 else ""
        return Doing(others, "what", since, now["input"], call=f"{tool} {clip(now['input'], 80)}")
    if now["doing"] == "subagents":
        return Doing(f"Waiting for {counted(now['count'], 'subagent')}", "what", since)
    return Doing(_PHASES.get(now["doing"], "Waiting for the model"), "what", since)


def _at_rest(session: Session) -> Doing:
    state = session.state
    if session.revert is not None:
        return Doing("Revert staged", "tag warn", title="The next prompt commits it")
    if session.tree_working and state in (State.DONE, State.IDLE):
        below = session.tree_working - session.working
        left = counted(below, "subagent") if below else counted(session.shells, "shell")
        return Doing(f"Idle · {left} in the background")
    if state == State.CUT_OFF:
        return Doing("Cut off by a restart", "tag warn")
    if state == State.IDLE:
        return Doing("Never ran")
    ago = " " + moment(session.finished, "ago")
    if state == State.FAILED:
        text = f"Failed: {one_line(session.error, 120)}" if session.error else "Failed"
        return Doing(text, "tag bad what", ago, session.error)
    return Doing(state.capitalize(), after=ago)
