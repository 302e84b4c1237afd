"""What each model is writing at this moment. It is kept in memory, for those who are reading, and never stored."""

from collections.abc import Callable
from dataclasses import dataclass

from sessions_app import clock
from sessions_app.hub import hub
from sessions_app.opencode import facts

DRAFT_CHARS = 4000
MOST_DRAFTS = 2000


@dataclass(slots=True)
class Draft:
    step_id: str
    reasoning: bool
    text: str = ""
    heard: int = 0


drafts: dict[str, Draft] = {}
copies: list[Callable[[facts.TextWritten], None]] = []  # to the other processes, if there are any


def add(fact: facts.TextWritten) -> None:
    draft = drafts.get(fact.session_id)
    if draft is None or draft.step_id != fact.step_id or (fact.text and draft.reasoning != fact.reasoning):
        drafts.pop(fact.session_id, None)
        draft = drafts[fact.session_id] = Draft(fact.step_id, fact.reasoning)
        if len(drafts) > MOST_DRAFTS:  # the end of a run can go unheard
            del drafts[next(iter(drafts))]
    draft.text, draft.heard = (draft.text + fact.text)[-DRAFT_CHARS:], clock.now()
    hub.publish_here(f"draft:{fact.session_id}")


def hear(fact: facts.Fact) -> None:
    if isinstance(fact, facts.TextWritten):
        for keep in (add, *copies):
            keep(fact)
    elif isinstance(fact, facts.RunEnded | facts.SessionDeleted):
        drafts.pop(fact.session_id, None)
