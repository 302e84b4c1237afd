"""Raises alerts, and gets each to every target that wants it: once, in order, and grouped when they come together."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator, Sequence

from django.conf import settings
from django.db import Error as DatabaseError

from sessions_app import clock
from sessions_app.control import notifier
from sessions_app.fleet.wording import counted, spend
from sessions_app.guard.symptoms import Look
from sessions_app.hub import hub
from sessions_app.models import Alert, AlertTarget, Finding, Session
from sessions_app.models.tables import table
from sessions_app.opencode.text import one_line
from sessions_app.tasks import reading, spawn, writing

logger = logging.getLogger(__name__)
GATHER_SECONDS = 1.5  # longer than a round of the guard, so that a burst that spans two goes as one
BETWEEN_SECONDS = 10
RETRY_SECONDS = (2, 5, 15, 60, 300)
LISTED = 10


def alert_for(finding: Finding) -> Alert:
    kind = "failed" if finding.evidence.get("failed") else finding.kind
    where = " › ".join(one_line(title, 60) for _, title in finding.path)
    blocks = (
        f" It blocks {counted(len(finding.evidence['blocks']), 'session')}." if finding.evidence.get("blocks") else ""
    )
    anchor = f"ask-{finding.evidence['ask_id']}" if kind == "stalled" else f"finding-{finding.id}"
    path = f"/sessions/{finding.session_id}#{anchor}" if finding.session_id else f"/inbox#{anchor}"
    title = f"{Alert.KINDS[kind]}: {where}" if where else Alert.KINDS[kind]
    return Alert(
        key=finding.id, kind=kind, title=title, body=finding.headline + blocks, path=path, created=finding.raised
    )


class Finishes:
    """Trees that have been done, and quiet all the way down, for a while."""

    def __init__(self) -> None:
        self._through = clock.now() - clock.DAY

    def __call__(self, look: Look) -> Iterator[Alert]:
        edge = look.now - round(look.limits.finished_seconds * 1000)
        quiet = "parent_id IS NULL AND tree_updated > %s AND tree_updated <= %s AND tree_working = 0 AND state = 'done'"
        roots = table(Session).where(f"{quiet} AND NOT deleted", self._through, edge)
        # After a lost connection, a tree's end is learnt later than it happened.
        if all(server.live for server in look.servers.values()):
            self._through = max(self._through, edge - clock.MINUTE)
        keys = {f"finished:{root.id}:{root.finished}": root for root in roots}
        for sent in table(Alert).having("key", keys.keys()):
            del keys[sent.key]
        for key, root in keys.items():
            if root.server in look.servers and root.finished > look.servers[root.server].first_heard > 0:
                title = f"{Alert.KINDS['finished']}: {one_line(str(root), 60)}"
                body = f"{counted(root.tree_size, 'session')}, {spend(root.tree_cost, root.tree_unpriced)}."
                yield Alert(
                    key=key, kind="finished", title=title, body=body, path=f"/sessions/{root.id}", created=look.now
                )


def message(alerts: Sequence[Alert]) -> tuple[str, str]:
    def link(alert: Alert) -> str:
        return f"{settings.PUBLIC_URL}{alert.path}"

    if len(alerts) == 1:
        return notifier.defanged(alerts[0].title), f"{notifier.defanged(alerts[0].body)}\n{link(alerts[0])}"
    lines = [f"{notifier.defanged(f'{a.title}. {one_line(a.body, 100)}')}\n{link(a)}" for a in alerts[:LISTED]]
    more = [f"And {len(alerts) - LISTED} more: {settings.PUBLIC_URL}/inbox"] if len(alerts) > LISTED else []
    return f"fleetdeck: {len(alerts)} alerts", "\n\n".join([*lines, *more])


async def deliver() -> None:
    """Each target has a task of its own, so that a dead one delays no other."""
    senders: dict[int, asyncio.Task[None]] = {}
    more = asyncio.Event()
    unsubscribe = hub.subscribe(["alerts", "targets"], more.set)
    try:
        while True:
            more.clear()
            with contextlib.suppress(DatabaseError):
                for target in await reading(
                    table(AlertTarget).where, "sent_through < (SELECT MAX(id) FROM sessions_app_alert)"
                ):
                    if target.id not in senders or senders[target.id].done():
                        senders[target.id] = spawn(_send_all(target.id))
                        senders[target.id].add_done_callback(
                            lambda _: asyncio.get_running_loop().call_later(1, more.set)
                        )
            await more.wait()
    finally:
        unsubscribe()
        for sender in senders.values():
            sender.cancel()


async def _send_all(target_id: int) -> None:
    stored = AlertTarget.objects.filter(id=target_id)
    await asyncio.sleep(GATHER_SECONDS)
    failures = 0
    while target := await reading(stored.first):
        waiting = await reading(table(Alert).where, "id > %s ORDER BY id", target.sent_through)
        wanted = [alert for alert in waiting if alert.kind in target.kinds]
        if not wanted:
            await writing(stored.update, sent_through=waiting[-1].id if waiting else target.sent_through)
            return
        # To the end even in a shutdown: sent and not noted, it would be sent again.
        sending = asyncio.ensure_future(_send(target, wanted, waiting[-1].id))
        try:
            failures = failures + 1 if await asyncio.shield(sending) else 0
        except asyncio.CancelledError:
            await asyncio.wait([sending], timeout=3)
            raise
        await asyncio.sleep(RETRY_SECONDS[min(failures, len(RETRY_SECONDS)) - 1] if failures else BETWEEN_SECONDS)


async def _send(target: AlertTarget, alerts: Sequence[Alert], through: int) -> str:
    problem = await notifier.send(target.url, *message(alerts))
    if problem and not target.problem:
        logger.warning("Alerts are not reaching %s: %s", target.shown, problem)
    await notifier.note(target, problem, **({} if problem else {"sent_through": through}))
    return problem
