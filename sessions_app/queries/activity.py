"""Commands as they went, and the receipts of what they sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Q, QuerySet

from sessions_app.models import Command, Hold, InboxItem, Session
from sessions_app.models.tables import table
from sessions_app.queries import steps

KINDS = {
    "stop": "Stop",
    "wrap_up": "Wrap up",
    "cancel_wrap_up": "Cancel wrap-up",
    "continue": "Continue",
    "continue_all": "Continue all",
    "continue_selected": "Continue selected",
    "release": "Release",
    "lift": "Hold lifted",
    "steer": "Steer",
    "redirect": "Interrupt and send",
    "withdraw": "Withdraw",
    "run_now": "Run now",
    "switch": "Switch model",
    "answer": "Answer",
    "background": "Move to background",
    "kill_shell": "Kill shell",
    "launch": "Launch",
    "budget": "Budget",
    "policy": "Policy",
    "escalate": "Pass up to",
    "message": "Message",
    "ignore": "Ignore",
    "settings": "Settings",
}
SENDING = ("steer", "redirect", "continue")


@dataclass(frozen=True)
class ActivityFilter:
    q: str = ""
    kind: str = ""
    status: str = ""
    actor: str = ""  # a name, or a kind of actor
    session: Session | None = None  # what reached it or anything below it, or that it did

    def matches(self) -> QuerySet[Command]:
        found = Command.objects.filter(
            **{name: getattr(self, name) for name in ("kind", "status") if getattr(self, name)}
        )
        if self.actor:
            found = found.filter(Q(actor__iexact=self.actor) | Q(actor_kind=self.actor))
        for word in self.q.split()[:10]:
            found = found.filter(Q(*((f"{name}__icontains", word) for name in _SEARCHED), _connector=Q.OR))
        if session := self.session:
            below = Session.objects.filter(root_id=session.root_id, path__contains=f"/{session.id}/").values("id")
            reached = Q(session_id__in=below) | Q(results__has_key=session.id) | Q(actor_session=session.id)
            found = found.filter(reached, root_id__in=[session.root_id, Command.MANY_TREES])
        return found.order_by("-created", "-id")


_SEARCHED = ("title", "text", "outcome", "actor", "session_id")


class Receipt(NamedTuple):
    status: str  # sent, delivered, queued, unconfirmed, withdrawn or failed
    step: int | None = None  # the one that read it


def receipts(commands: Sequence[Command]) -> dict[str, Receipt]:
    """For those of the commands that sent a message."""
    sending = [command for command in commands if command.kind in SENDING]
    items = {item.id: item for item in table(InboxItem).having("id", [command.item_id for command in sending])}
    running = {row.id for row in table(Session).having("id", {item.session_id for item in items.values()}, "running")}
    return {command.id: _receipt(command, items.get(command.item_id), running) for command in sending}


def _receipt(command: Command, item: InboxItem | None, running: set[str]) -> Receipt:
    if item is None:
        return Receipt(command.status if command.status in ("failed", "unconfirmed") else "sent")
    if item.status == InboxItem.DELIVERED:
        return Receipt("delivered", steps.number_after(item.session_id, item.left) if item.left else None)
    if item.status == InboxItem.WAITING:
        return Receipt("sent" if item.session_id in running else "queued")
    return Receipt("withdrawn" if item.status == InboxItem.WITHDRAWN else "unconfirmed")


def waiting(session_id: str) -> list[InboxItem]:
    return table(InboxItem).where("status = 'waiting' AND session_id = %s ORDER BY queued", session_id)


def still_holding(commands: Sequence[Command]) -> set[str]:
    stops = [command.id for command in commands if command.kind == "stop"]
    return set(Hold.objects.filter(stop_id__in=stops, top=True).values_list("stop_id", flat=True)) if stops else set()


def wrapping_up() -> dict[str, int]:
    """When each tree that has been asked to wrap up is due to be stopped."""
    asked = table(Command).where("status = 'running' AND kind = 'wrap_up'")
    return {command.session_id: command.created + round(command.arguments["grace"] * 1000) for command in asked}


def when_read(session: Session) -> str:
    """When a steer sent now would be read. Tool names are in backticks."""
    now = session.now or {}
    if session.state == "asking":
        return "after its question is answered" if now.get("tool") == "question" else "after its ask is settled"
    if session.state == "blocked":
        return "after the ask below it is settled and its subagent ends"
    return {
        "tool": f"when `{now.get('tool')}` ends",
        "subagents": "when its subagent ends" if now.get("count") == 1 else "when its subagents end",
        "retry": "once its model answers",
        "compaction": "after its compaction",
    }.get(now.get("doing", ""), "at its next step")
