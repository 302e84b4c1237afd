"""Keeps the sums of spend equal to the sessions' totals.

A changed step is taken out of the sums as it was, and put back as it is. Whatever part of a session's total its steps
do not explain is booked as "outside steps" at its last update, and is moved in the same way.
"""

from collections import defaultdict
from typing import Any, TypedDict

from sessions_app.fleet.money import DIMENSIONS, GRAINS, OUTSIDE, QUARTER, Tally, outside_steps, tallies_of
from sessions_app.mirror.batch import Batch
from sessions_app.models import Leaf, Session, Spend, Step
from sessions_app.models.tables import table
from sessions_app.opencode.facts import Usage

Key = tuple[Any, ...]  # a quarter-hour's start, then DIMENSIONS
_BLANK = (0, "", "", "", "")


class _Books(TypedDict):
    explained: list[int]  # the usage of its stored steps
    unpriced: int  # and their unpriced tokens
    key: list[Any]  # where the rest is booked
    outside: list[int]


class Ledger(defaultdict[Key, Tally]):
    """Changes to the sums, gathered so that each row is written once."""

    def __init__(self) -> None:
        super().__init__(Tally)

    def book_step(self, step: Step, sign: int) -> None:
        for leaf, tally in tallies_of(step, step.usage):
            key = _key(step.ended or step.started, step, leaf)
            self[key] = self[key].plus(tally, sign)

    def save(self) -> bool:
        """Whether anything changed."""
        rows: defaultdict[Key, Tally] = defaultdict(Tally)
        for (start, *values), tally in self.items():
            for grain in GRAINS if any(tally) else ():
                named = zip(DIMENSIONS, values, _BLANK, strict=True)
                kept = (value if name in grain.dimensions else blank for name, value, blank in named)
                key = (grain.id, start - start % grain.span, *kept)
                rows[key] = rows[key].plus(tally) if key in rows else tally
        table(Spend).add(("grain", "start", *DIMENSIONS), Tally._fields, [(*key, *sums) for key, sums in rows.items()])
        return bool(rows)


def _key(at: int, row: Session | Step, leaf: str) -> Key:
    return at - at % QUARTER, row.server, row.directory, row.root_id, row.agent, leaf


def keep_books(batch: Batch, filled: set[str]) -> bool:
    """Returns whether the sums changed. `filled` are the sessions whose steps have just been read in full."""
    ledger = Ledger()
    explained: defaultdict[str, Tally] = defaultdict(Tally)
    new_leaves = set()
    for step in batch.steps.changed():
        before = batch.steps.before(step.id)
        for row, sign in ((before, -1), (step, 1)):
            if row:
                ledger.book_step(row, sign)
                explained[row.session_id] = explained[row.session_id].plus(Tally(*row.usage, row.usage.unpriced), sign)
        if not before or (before.leaf, before.attempts) != (step.leaf, step.attempts):
            new_leaves |= {step.leaf, *(attempt["leaf"] for attempt in step.attempts)}
    _name_leaves(new_leaves)
    for session in {*batch.sessions.changed(), *(batch.sessions[session_id] for session_id in explained)}:
        _book_outside(ledger, session, explained[session.id], session.id in filled)
    return ledger.save()


def _book_outside(ledger: Ledger, session: Session, newly_explained: Tally, filled: bool) -> None:
    books = session.books or _Books(explained=[], unpriced=0, key=[], outside=[])
    explained = Usage(*books["explained"]).plus(newly_explained.usage)
    unpriced = books["unpriced"] + newly_explained.unpriced
    was, outside = Tally(*books["outside"]), outside_steps(session.usage, explained)
    key = _key(session.updated or session.created, session, OUTSIDE)
    if any(was):
        ledger[tuple(books["key"])] = ledger[tuple(books["key"])].plus(was, -1)
    if any(outside):
        ledger[key] = ledger[key].plus(outside)
    # A total that outgrows its steps is the one sure sign of a missed step.
    if outside.usage.tokens > max(was.usage.tokens, 0) and not filled and not session.deleted:
        session.stale = True
    session.unpriced = unpriced + outside.unpriced
    booked = (list(key), list(outside[:7])) if any(outside) else ([], [])
    session.books = _Books(explained=list(explained), unpriced=unpriced, key=booked[0], outside=booked[1])


def _name_leaves(names: set[str]) -> None:
    missing = names - {leaf.name for leaf in table(Leaf).having("name", names)}
    if missing:
        Leaf.objects.bulk_create([Leaf(name=name) for name in sorted(missing)], ignore_conflicts=True)
