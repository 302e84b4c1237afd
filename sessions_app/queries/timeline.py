"""A tree's time, one lane for each session."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from sessions_app import clock
from sessions_app.fleet import timeline
from sessions_app.fleet.timeline import COUNTED, Span, Timing
from sessions_app.models import Ask, Record, Session, TreeTime
from sessions_app.models.tables import chunks, marks, rows_of, table

LANES_A_PAGE = 30
COLUMNS = 400
MOST_COMMANDS = 200
_RETRIES = "CASE WHEN dispatched > started OR retry_due > 0 THEN CAST(retries AS text) ELSE '' END"
_STEPS = f"""
    SELECT session_id, started, dispatched, streamed, ended, retry_due, awaits, cut_off, {_RETRIES}
    FROM sessions_app_step WHERE"""
# Plain steps that lie within one column look the same as one step of their summed lengths, and are read as one.
_STEPS_BY_COLUMN = """
    SELECT session_id, MIN(started), MIN(dispatched), CAST(MIN(dispatched) + SUM(streamed - dispatched) AS bigint),
        CAST(MIN(dispatched) + SUM(ended - dispatched) AS bigint), MAX(retry_due), awaits, MAX(cut_off), MAX({retries})
    FROM sessions_app_step WHERE (ended = 0 OR ended > {start}) AND session_id IN ({ids})
    GROUP BY {column}, session_id, awaits, CASE
        WHEN started >= {start} AND started = dispatched AND streamed BETWEEN dispatched AND ended
            AND {column} = (ended - {start}) * {columns} / {length} AND {column} NOT IN ({asking})
        THEN '' ELSE id END"""
_ASKING = """id IN (
    SELECT (
        SELECT id FROM sessions_app_step AS step WHERE step.session_id = ask.session_id AND started <= opened
        ORDER BY started DESC LIMIT 1)
    FROM sessions_app_ask AS ask WHERE root_id = %s)"""


@dataclass
class Timeline:
    window: Span
    lanes: list[tuple[Session, timeline.Lane, list[Record]]]
    totals: dict[str, int]  # of the whole tree, with each wait counted once
    sessions: int  # in the whole tree


def of_tree(root: Session, page: int, hours: int = 0) -> Timeline:
    """With `hours`, only the tree's last so many."""
    now, sessions = clock.now(), {one.id: one for one in _in_order(root, (page - 1) * LANES_A_PAGE)}
    given = Record.objects.filter(root_id__in=[root.id, Record.MANY_TREES], created__gte=root.created)
    commands = [
        command
        for command in given.order_by("-created")[:MOST_COMMANDS]
        if command.session_id in sessions or sessions.keys() & command.results.keys()
    ]
    running = table(Session).where("root_id = %s AND tree_working > 0 AND running", root.id)
    unended = _timed(rows_of(f"{_STEPS} ended = 0 AND root_id = %s", root.id), running, now)
    ends = [*(command.created for command in commands), *(step.ended for steps in unended.values() for step in steps)]
    end = max([now if root.tree_working else root.tree_updated, *ends])
    start = min(max(root.created, end - hours * clock.HOUR if hours else 0), end - clock.SECOND)
    asks = waits(root.id, now)
    steps = _timed(_by_column(sessions, asks, (start, end)), running, now)
    lanes = [
        (
            session,
            timeline.lane(timeline.segments(steps[session.id], asks[session.id]), (start, end), COLUMNS),
            [c for c in commands if c.created >= start and (c.session_id == session.id or session.id in c.results)],
        )
        for session in sessions.values()
    ]
    return Timeline((start, end), lanes, _totals(root, unended, start, now), root.tree_size)


def _in_order(root: Session, skip: int) -> list[Session]:
    """Return a page of a tree, depth first and children oldest first. Branches before the page are not read."""
    ids: list[str] = []
    stack = [(root.id, max(root.tree_size, 1))]
    while stack and len(ids) < LANES_A_PAGE:
        session_id, size = stack.pop()
        if size <= skip:
            skip -= size
            continue
        ids += [] if skip else [session_id]
        skip = max(skip - 1, 0)
        children = "SELECT id, tree_size FROM sessions_app_session WHERE parent_id = %s AND NOT deleted"
        stack += rows_of(f"{children} ORDER BY created DESC, id DESC", session_id) if size > 1 else ()
    return sorted(table(Session).having("id", ids), key=lambda session: ids.index(session.id))


def _by_column(sessions: Collection[str], asks: dict[str, list[Span]], window: Span) -> list[tuple[Any, ...]]:
    start, length = window[0], window[1] - window[0]
    edges = ([(edge - start) * COLUMNS // length for edge in wait] for one in sessions for wait in asks.get(one, ()))
    asking = {column for first, last in edges for column in range(max(first, 0), min(last, COLUMNS) + 1)}
    column = f"(started - {start}) * {COLUMNS} / {length}"
    named = {"start": start, "length": length, "columns": COLUMNS, "asking": ", ".join(map(str, [-1, *asking]))}
    return (
        rows_of(_STEPS_BY_COLUMN.format(retries=_RETRIES, column=column, ids=marks(sessions), **named), *sessions)
        if sessions
        else []
    )


def _totals(root: Session, unended: dict[str, list[Timing]], since: int, now: int) -> dict[str, int]:
    """A wait counts only for the session that asked, and not again for those that it blocked."""
    asks, totals = waits(root.id, now, blocked=False), Counter[str]()
    if since > root.created:
        ended = _timed(rows_of(f"{_STEPS} ended > %s AND root_id = %s", since, root.id), (), now)
    else:
        # The kept sums have every ended step but know of no asks, so the steps that asked are counted anew.
        ended = _timed(rows_of(f"{_STEPS} ended > 0 AND {_ASKING}", root.id), (), now)
        totals.update(TreeTime.objects.filter(id=root.id).values(*COUNTED).first() or {})
        totals.subtract(timeline.totals(timeline.segments((one for steps in ended.values() for one in steps), ())))
        since = 0
    found = (*ended.items(), *unended.items())
    parts = (part for session_id, steps in found for part in timeline.segments(steps, asks[session_id]))
    totals.update(timeline.totals(parts, since))
    return {kind: totals[kind] for kind in COUNTED}


def timings(sessions: dict[str, Session], since: int, now: int) -> defaultdict[str, list[Timing]]:
    query = f"{_STEPS} (ended = 0 OR ended > %s) AND session_id IN"
    rows = (row for ids in chunks(sessions) for row in rows_of(f"{query} ({marks(ids)})", since, *ids))
    return _timed(rows, [session for session in sessions.values() if session.running], now)


def _timed(rows: Iterable[tuple[Any, ...]], running: Collection[Session], now: int) -> defaultdict[str, list[Timing]]:
    found: defaultdict[str, list[Timing]] = defaultdict(list)
    runs = {session.id: session.started for session in running}
    for session_id, started, dispatched, streamed, ended, retry_due, awaits, cut_off, retries in rows:
        if not ended:
            under_way = session_id in runs and dispatched >= runs[session_id]
            ended = now if under_way else cut_off or max(streamed, dispatched)
        moments = started, ended if retry_due else dispatched, streamed, ended
        found[session_id].append(timeline.timing(*moments, awaits, json.loads(retries) if retries else ()))
    for session in running:  # a step is not reported until its model begins to answer
        if session.now and session.now["doing"] == "model" and all(step.ended < now for step in found[session.id]):
            found[session.id].append(Timing(session.now["since"], session.now["since"], now, now, ""))
    return found


def waits(root_id: str, now: int, *, blocked: bool = True) -> defaultdict[str, list[Span]]:
    """Return when each session had an ask open and, with `blocked`, when another's ask blocked it."""
    found: defaultdict[str, list[Span]] = defaultdict(list)
    asks = Ask.objects.filter(root_id=root_id)
    for session_id, opened, closed in asks.values_list("session_id", "opened", "closed"):
        found[session_id].append((opened, closed or now))
    for path, blocks, opened, closed in (
        asks.filter(blocks__gt=0).values_list("path", "blocks", "opened", "closed") if blocked else ()
    ):
        for session_id, _ in path[-1 - blocks : -1]:
            found[session_id].append((opened, closed or now))
    return found
