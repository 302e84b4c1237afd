"""Stores the fork's ledger rows, and gives each step its own."""

from collections import defaultdict
from collections.abc import Sequence

from sessions_app.fleet.attempts import CLOCK_SLACK, LOOK_BACK, earlier_attempts
from sessions_app.mirror.batch import Batch
from sessions_app.models import LedgerRow, Step
from sessions_app.models.tables import table
from sessions_app.opencode import facts

_COPIED = ("number", "step_id", "route", "leaf", "outcome", "started", "ended", "status", "message")


def keep_rows(told: Sequence[facts.Fact]) -> list[Step]:
    """Store those that are new, and return the steps that they may belong to."""
    rows = {f"{fact.of_session}:{fact.number}": fact for fact in told if isinstance(fact, facts.AttemptSeen)}
    for known in table(LedgerRow).having("id", rows.keys()):
        if known.step_id or not rows[known.id].step_id:  # else the file now says what the API could not
            del rows[known.id]
    table(LedgerRow).save(
        LedgerRow(id=key, session_id=fact.of_session, **{name: getattr(fact, name) for name in _COPIED})
        for key, fact in rows.items()
    )
    steps = table(Step).having("id", {fact.step_id for fact in rows.values() if fact.step_id})
    for fact in rows.values():
        if not fact.step_id:
            after = "session_id = %s AND started >= %s AND dispatched >= %s ORDER BY started LIMIT 1"
            steps += table(Step).where(after, fact.of_session, fact.started - LOOK_BACK, fact.ended - CLOCK_SLACK)
    return steps


def match_rows(batch: Batch, named: Sequence[Step]) -> None:
    if not batch.steps or not table(LedgerRow).where("TRUE LIMIT 1"):  # stock OpenCode has none
        return
    steps = {step.id: batch.steps[step.id] for step in (*named, *batch.steps.changed())}
    rows: defaultdict[str, list[LedgerRow]] = defaultdict(list)
    since = min((step.started for step in steps.values()), default=0) - LOOK_BACK
    unmatched = table(LedgerRow).having(
        "session_id", {step.session_id for step in steps.values()}, f"ended > {since:d}"
    )
    for row in {row.id: row for row in (*table(LedgerRow).having("step_id", steps.keys()), *unmatched)}.values():
        rows[row.step_id or row.session_id].append(row)
    for step in steps.values():
        if candidates := rows[step.id] + rows[step.session_id]:
            found = earlier_attempts(step, step.model or batch.sessions[step.session_id].model, candidates)
            # A ledger is written late, and at best effort.
            step.attempts = found if len(found) >= len(step.retries) else step.retries
