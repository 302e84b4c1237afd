from dataclasses import dataclass

from django.db.models import Q, QuerySet

from sessions_app import clock
from sessions_app.fleet.money import QUARTER, Tally
from sessions_app.models import Ask, Command, Finding, Session
from sessions_app.models.tables import table
from sessions_app.queries import spend

LISTED = 8


def open_findings(below: Session | None = None, *, ignored: bool = False) -> list[Finding]:
    """Oldest first: the whole fleet's, or those that concern one session or anything below it."""
    found = table(Finding).where(f"cleared = 0 {'' if ignored else 'AND NOT ignored'} ORDER BY raised, id")
    return [finding for finding in found if not below or below.id in concerned(finding)]


def concerned(finding: Finding) -> set[str]:
    return {*(session_id for session_id, _ in finding.path), *finding.evidence.get("lineages", ())}


def apart_from_asks() -> QuerySet[Finding]:
    """A stalled ask is counted, and shown, as the ask."""
    return Finding.objects.filter(cleared=0, ignored=False).exclude(kind="stalled")


@dataclass
class Absence:
    since: int
    finished: list[Session]
    failed: list[Session]
    asks: int
    longest_wait: int
    still_waiting: int
    spent: Tally
    acted: list[Command]  # what rules and agents did
    gaps: list[Finding]

    def __bool__(self) -> bool:
        return bool(self.finished or self.failed or self.asks or any(self.spent) or self.acted or self.gaps)


def while_away(since: int) -> Absence:
    now = clock.now()
    ended = Session.objects.filter(parent_id=None, tree_working=0, deleted=False, tree_updated__gte=since)
    roots = list(ended.only("title", "state", "tree_cost", "tree_unpriced").order_by("-tree_cost"))
    asks = list(Ask.objects.filter(Q(closed=0) | Q(closed__gte=since)).values_list("opened", "closed"))
    acted = Command.objects.filter(created__gte=since).exclude(actor_kind="person").order_by("-created")
    return Absence(
        since=since,
        finished=[root for root in roots if root.state == "done"],
        failed=[root for root in roots if root.state in ("failed", "cut_off")],
        asks=len(asks),
        longest_wait=max(((closed or now) - opened for opened, closed in asks), default=0),
        still_waiting=sum(not closed for _, closed in asks),
        spent=spend.total((since - since % QUARTER, now - now % QUARTER + QUARTER), {}),
        acted=list(acted.only("kind", "actor", "title")[: LISTED + 1]),
        gaps=list(Finding.objects.filter(Q(cleared=0) | Q(cleared__gte=since), kind="unreachable", since__gte=since)),
    )
