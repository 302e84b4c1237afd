"""What the detectors read. The guard repeats these reads every second, which is why most of them are plain SQL."""

import json
from collections import defaultdict
from typing import NamedTuple

from django.db.models import Max

from sessions_app.fleet.steps import Call, Now
from sessions_app.models import Finding, Revival, Server, Session, Step
from sessions_app.models.tables import rows_of, table
from sessions_app.opencode.facts import Usage
from sessions_app.queries.servers import followed


class Working(NamedTuple):
    """Only as much of a working session as the detectors need, since there may be hundreds at every look."""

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
    working: bool


class FinishedStep(NamedTuple):
    id: str
    started: int
    streamed: int  # when the model's reply was complete
    ended: int
    kind: str
    calls: list[Call]
    usage: Usage


def followed_servers() -> dict[int, Server]:
    return {server.id: server for server in followed()}


def working(*, idle_parents: bool = False) -> list[Working]:
    """With `idle_parents`, add the sessions that have ended their turn while a subagent of theirs works on."""
    found = Session.objects.filter(tree_working__gt=0, deleted=False)
    if not idle_parents:
        found = found.filter(working=True)
    return [Working(*row) for row in found.values_list(*Working._fields)]


def findings_open_since(moment: int) -> list[Finding]:
    """Return the findings that are open or were cleared after `moment`, oldest first."""
    return sorted(table(Finding).where("cleared = 0 OR cleared > %s", moment), key=lambda finding: finding.raised)


def finished_steps(session_id: str, since: int, limit: int) -> list[FinishedStep]:
    """Return the last `limit` finished steps that a session began at or after `since`, oldest first."""
    query = """
        SELECT id, started, streamed, ended, kind, calls, cost, input, output, reasoning, cache_read, cache_write
        FROM sessions_app_step WHERE session_id = %s AND started >= %s AND ended > 0 ORDER BY started DESC LIMIT %s"""
    return [
        FinishedStep(step_id, started, streamed or ended, ended, kind, json.loads(calls), Usage(*used))
        for step_id, started, streamed, ended, kind, calls, *used in reversed(rows_of(query, session_id, since, limit))
    ]


def steps_waiting_to_retry() -> list[Step]:
    return table(Step).where("ended = 0 AND retry_due > 0")


def launches_since(moment: int) -> dict[str, list[int]]:
    """Return, by root, when each subagent that is younger than `moment` was launched."""
    query = "SELECT root_id, created FROM sessions_app_session WHERE created > %s AND id != root_id ORDER BY created"
    launches = defaultdict(list)
    for root, created in rows_of(query, moment):
        launches[root].append(created)
    return launches


def left_unfinished(since: int, children_since: int) -> list[Session]:
    """Return the sessions that were cut off or failed, among those updated after `since`.

    Failed subagents are many, so they have a limit of their own.
    """
    # A session that is unknown and not running was already cut off when its server was last heard.
    failed = "state = 'failed' AND (id = root_id OR finished > %s)"
    states = f"state = 'cut_off' OR {failed} OR state = 'unknown' AND NOT running"
    return table(Session).where(f"({states}) AND updated > %s AND NOT archived AND NOT deleted", children_since, since)


def last_alive(session: Session) -> int:
    """Return when a session's last run ended or, if a restart cut that off, when it was last known to go on."""
    steps = Step.objects.filter(session_id=session.id, started__gte=session.started)
    moments = (
        steps.aggregate(end=Max("ended", default=0), cut=Max("cut_off", default=0))
        if session.state == "cut_off"
        else {}
    )
    return max(session.started, session.finished, *moments.values())


def was_replaced(child: Session) -> bool:
    """Return whether its parent has launched another subagent with the same title since it ended."""
    later = Session.objects.filter(root_id=child.root_id, created__gt=last_alive(child))
    return bool(child.parent_id) and later.filter(parent_id=child.parent_id, title=child.title).exists()


def next_tries() -> dict[str, int]:
    """Return when each session that waits to be resumed is next tried."""
    return dict(Revival.objects.filter(status=Revival.Status.WAITING).values_list("id", "due"))


def billed_between(server: int, start: int, end: int) -> int:
    """Return the cost of a server's steps that ended in this range."""
    query = "SELECT SUM(cost) FROM sessions_app_step WHERE ended BETWEEN %s AND %s AND server = %s"
    return int(rows_of(query, start, end, server)[0][0] or 0)


def billed_since(top: Session, since: int) -> int:
    """Return the cost of the steps that have ended since then, in a session and all below it."""
    members = Session.objects.filter(root_id=top.root_id, path__contains=f"/{top.id}/", updated__gte=since).values("id")
    return sum(Step.objects.filter(session_id__in=members, ended__gte=since).values_list("cost", flat=True))


def launcher_past(cap: int, top_id: str, since: int) -> Session | None:
    """Return the parent of the first subagent past a cap: below a session, or in the whole fleet from a moment on."""
    born = Session.objects.filter(parent_id__isnull=False, created__gte=since)
    if top := Session.objects.filter(id=top_id).first():
        born = born.filter(root_id=top.root_id, path__startswith=top.path).exclude(id=top.id)
    return Session.objects.filter(
        id__in=list(born.order_by("created").values_list("parent_id", flat=True)[cap : cap + 1])
    ).first()
