"""Commands as they went, and the receipts of what they sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from sessions_app.fleet.results import Result, Status
from sessions_app.models import Cause, Hold, InboxItem, Record, Session
from sessions_app.models.commands import folded
from sessions_app.models.tables import table
from sessions_app.queries import steps

RECENT = 5000  # commands, among which a search looks first


@dataclass(frozen=True)
class ActivityFilter:
    q: str = ""
    id: str = ""
    kind: str = ""
    status: str = ""
    actor: str = ""  # a name, or a kind of actor
    session: Session | None = None  # what reached it or anything below it, or that it did

    def matches(self) -> QuerySet[Record]:
        found = Record.objects.filter(
            **{name: getattr(self, name) for name in ("id", "kind", "status") if getattr(self, name)}
        )
        if self.actor:
            causes = [cause for cause in Cause if cause.kind == self.actor.casefold()]
            found = found.filter(Q(actor__iexact=self.actor) | Q(cause__in=causes))
        for word in folded(self.q).split()[:10]:
            found = found.filter(search__contains=word)
        if session := self.session:
            below = Exists(Session.objects.filter(id=OuterRef("session_id"), path__contains=f"/{session.id}/"))
            reached = Q(below) | Q(results__has_key=session.id) | Q(actor_session=session.id)
            if not session.parent_id:  # which spares a look-up for each command
                reached = Q(root_id=session.id) | reached
            found = found.filter(reached, root_id__in=[session.root_id, Record.MANY_TREES])
        return found

    def newest_first(self, skip: int, limit: int) -> list[Record]:
        found = self.matches().order_by("-created", "-id")
        if self.q and (recent := Record.objects.order_by("-created").values_list("created")[RECENT:].first()):
            if len(page := list(found.filter(created__gt=recent[0])[skip:][:limit])) == limit:
                return page
            # The words are rare, and sweeping the table takes half as long as walking all of its index by age.
            found = found.order_by((F("created") + 0).desc(), "-id")
        return list(found[skip:][:limit])


_WAKING = (Result.CONTINUED, Result.PARENT_ASKED)


class Receipt(NamedTuple):
    status: str  # sent, delivered, parent_asked, queued, unconfirmed, withdrawn or failed
    step: int | None = None  # the one that read it


def receipts(sent: Sequence[Record]) -> dict[str, Receipt]:
    """Return the receipt of each of these commands, which have all sent a message."""
    items = {item.id: item for item in table(InboxItem).having("id", [record.item_id for record in sent])}
    named = {*(item.session_id for item in items.values()), *(record.session_id for record in sent)}
    sessions = {row.id: row for row in table(Session).having("id", named)}
    return {record.id: _receipt(record, items.get(record.item_id), sessions) for record in sent}


def _receipt(record: Record, item: InboxItem | None, sessions: dict[str, Session]) -> Receipt:
    if item is None:
        return Receipt(record.status if record.status in (Status.FAILED, Status.UNCONFIRMED) else "sent")
    if item.status == InboxItem.DELIVERED and item.session_id != record.session_id:
        # An ancestor has read it. It has reached the session itself only if its parent has called on it since.
        return Receipt("delivered" if steps.called_since(sessions[record.session_id], item.left) else "parent_asked")
    if item.status == InboxItem.DELIVERED:
        return Receipt("delivered", steps.number_after(item.session_id, item.left) if item.left else None)
    if item.status == InboxItem.WAITING:
        reader = sessions[item.session_id]
        starting = record.results.get(record.session_id) in _WAKING and reader.finished < item.queued
        return Receipt("sent" if reader.running or starting else "queued")
    return Receipt("withdrawn")


def waiting(session_id: str) -> list[InboxItem]:
    return table(InboxItem).where("status = 'waiting' AND session_id = %s ORDER BY queued", session_id)


def still_holding(commands: Sequence[Record]) -> set[str]:
    stops = [command.id for command in commands if command.kind == "stop"]
    return set(Hold.objects.filter(stop_id__in=stops, top=True).values_list("stop_id", flat=True)) if stops else set()


def wrapping_up() -> dict[str, int]:
    """When each tree that has been asked to wrap up is due to be stopped."""
    asked = table(Record).where("status = 'running' AND kind = 'wrap_up'")
    return {one.session_id: one.created + round(one.arguments["grace_seconds"] * 1000) for one in asked}


def when_read(session: Session) -> str:
    """When a steer sent now would be read. Tool names are in backticks."""
    now = session.now or {}
    if session.asked:
        return "after its question is answered" if now.get("tool") == "question" else "after its ask is settled"
    if session.blocked_by:
        return "after its subagent has had its answer and ended"
    return {
        "tool": f"when `{now.get('tool')}` ends",
        "subagents": "when its subagent ends" if now.get("count") == 1 else "when its subagents end",
        "gate": "one step late, since its next request is built already",
        "retry": "once its model answers",
        "compaction": "after its compaction",
    }.get(now.get("doing", ""), "at its next step")
