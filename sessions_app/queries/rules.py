"""The preferences, policies and budgets in force."""

from collections.abc import Collection, Iterable
from zoneinfo import ZoneInfo

import tzlocal
from django.db.models import Q

from sessions_app import clock
from sessions_app.fleet import timeline
from sessions_app.fleet.budgets import Meter, Used, meters
from sessions_app.fleet.periods import midnight
from sessions_app.fleet.preferences import Caps, Policy, Preferences, inherited
from sessions_app.models import Budget, Model, Session, Setting, TreePolicy
from sessions_app.models.tables import table
from sessions_app.queries import sessions, spend
from sessions_app.queries.timeline import timings, waits

_WORK = ("model", "tools", "retries")


def preferences() -> Preferences:
    stored = {row.id: row.value for row in table(Setting).where("TRUE")}
    return Preferences.model_validate(
        {name: value for name, value in stored.items() if name in Preferences.model_fields}
    )


def zone(chosen: Preferences) -> ZoneInfo:
    return ZoneInfo(chosen.zone) if chosen.zone else tzlocal.get_localzone()


class Policies:
    """The fleet's, and those of the given sessions' trees."""

    def __init__(self, fleet: Policy, lineages: Iterable[Iterable[str]]) -> None:
        self._fleet = fleet.model_dump(exclude_none=True)
        self.own = {
            row.id: row.parts for row in table(TreePolicy).having("id", {one for line in lineages for one in line})
        }

    def of(self, lineage: Iterable[str]) -> Policy:
        return inherited([self._fleet, *(self.own[above] for above in lineage if above in self.own)])


def policy_of(session: Session) -> Policy:
    return Policies(preferences().policy, [session.lineage]).of(session.lineage)


def budgets(session_ids: Collection[str]) -> dict[str, Budget]:
    return {budget.id: budget for budget in table(Budget).having("id", session_ids) if budget.caps}


def tree_used(top: Session, worked: int) -> Used:
    return Used(top.tree_cost, top.tree_tokens, worked, top.tree_launched - 1)


def tree_meters(top: Session, caps: Caps, worked: int) -> list[Meter]:
    return meters(caps, tree_used(top, worked))


def meters_now(top: Session, caps: Caps) -> list[Meter]:
    return tree_meters(top, caps, worked(top) if caps.minutes else 0)


def worked(top: Session, since: int = 0) -> int:
    """For how long anything in a tree was at work, by the clock: time in parallel counts once, and waits not at all."""
    now = clock.now()
    members = {
        member.id: member
        for member in sessions.subtree(top.id, deleted=True)
        if member.running or member.updated >= since
    }
    steps, asks = timings(members, since, now), waits(top.root_id, now)
    parts = (part for member in members for part in timeline.segments(steps[member], asks[member]))
    return sum(max(end - max(start, since), 0) for start, end in timeline.merged(p[1:] for p in parts if p[0] in _WORK))


def day_of(chosen: Preferences) -> tuple[int, int]:
    return midnight(clock.now(), zone(chosen)), midnight(clock.now(), zone(chosen), 1)


def worked_today(chosen: Preferences) -> int:
    """Each tree's time, added up."""
    since = day_of(chosen)[0]
    roots = Session.objects.filter(Q(tree_updated__gte=since) | Q(tree_working__gt=0), parent_id=None)
    return sum(worked(root, since) for root in roots)


def daily_meters(chosen: Preferences, worked: int | None = None) -> list[Meter]:
    caps = chosen.daily_budget
    if not caps:
        return []
    day = day_of(chosen)
    spent = spend.total(day, {})
    born = (
        Session.objects.filter(created__gte=day[0], parent_id__isnull=False).count()
        if caps.subagents is not None
        else 0
    )
    if worked is None:
        worked = worked_today(chosen) if caps.minutes else 0
    return meters(caps, Used(spent.cost, spent.usage.tokens, worked, born))


def is_unpriced(top: Session) -> bool:
    """Whether a dollar cap would miss some of this tree's work."""
    return bool(top.tree_unpriced) or Model.objects.filter(id=top.model.partition("#")[0], priced=False).exists()
