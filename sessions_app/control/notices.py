"""What fleetdeck tells agents."""

import json
from collections.abc import Sequence

from sessions_app.control.actors import AGENT, BUDGET, PERSON
from sessions_app.models import Hold
from sessions_app.opencode.text import clip

CARRY_ON = "Continue where you left off."
WRAP_UP = "Wrap up now: start nothing new, and reply with what you have so far and what is left undone."
DISMISSED = "This question was dismissed. Take the safe course, state your assumption, and go on."
REJECTED = "This was not allowed. Do not try it another way; go on without it, or say what you need."
REPLY_CHARS = 20_000


def quoted(text: str, limit: int = REPLY_CHARS) -> str:
    """Someone else's words as one JSON string, so that they cannot end the notice or pose as another."""
    escaped = json.dumps(clip(text, limit), ensure_ascii=False)
    for character in "<\u0085\u2028\u2029":
        escaped = escaped.replace(character, f"\\u{ord(character):04x}")
    return escaped.replace("[fleetdeck", "\\u005bfleetdeck")


def who(name: str, kind: str) -> str:
    return {PERSON: f"a person ({name})", AGENT: f"the agent {quoted(name)}"}.get(kind, f"a rule ({name})")


def _stopped(hold: Hold) -> str:
    why = f" Reason: {quoted(hold.reason)}." if hold.reason else " No reason was given."
    return f"stopped on purpose by {who(hold.actor, hold.actor_kind)}.{why}"


def you_were_stopped(hold: Hold) -> str:
    return f"[fleetdeck] Your earlier run was {_stopped(hold)} What it was doing at that moment may be unfinished."


def child_was_stopped(hold: Hold, reply: str = "") -> str:
    way_back = {
        AGENT: "It stays held until you continue it with the subagent tool and its sessionID.",
        BUDGET: "Only a person can raise its budget. Do not continue it, or launch another for the same task.",
    }.get(hold.actor_kind, "Only a person can lift this. Do not continue it, or launch another for the same task.")
    told = f"[fleetdeck] Your subagent {hold.session_id} was {_stopped(hold)} {way_back}"
    return f"{told}\n{swallowed(hold.session_id, reply)}" if reply else told


def swallowed(session_id: str, reply: str) -> str:
    return f"[fleetdeck] Before it was stopped, subagent {session_id} had written this final reply: {quoted(reply)}"


def still_held(hold: Hold) -> str:
    return f"{child_was_stopped(hold)} Your call to continue it did no work."


def continue_child(chain: Sequence[str], text: str) -> str:
    """`chain` leads from the reader's own child down to the session that is to go on."""
    below = "".join(f" Tell it to continue its subagent {session_id} in the same way." for session_id in chain[1:])
    return (
        f"Continue your subagent {chain[0]}: call the subagent tool with that sessionID. It is not held any more."
        f"{below} The instructions for {chain[-1]} are:\n\n{text}"
    )


def stopped_children(session_ids: Sequence[str]) -> str:
    listed = ", ".join(session_ids[:50])
    return (
        f"[fleetdeck] These subagents were stopped with you, and are not held any more: {listed}. "
        "To pick up the work of one, call the subagent tool with its sessionID."
    )


def child_was_redirected(session_id: str, actor: str, text: str) -> str:
    return (
        f"[fleetdeck] {who(actor, PERSON).capitalize()} interrupted your subagent {session_id} to redirect it: "
        f"{quoted(text)}. It is working on that now, so do not launch another. Its result will not reach you by itself."
    )
