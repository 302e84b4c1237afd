"""The preferences, policies and budgets in force."""

import datetime as dt
import functools
from collections.abc import Collection, Iterable
from typing import Any
from zoneinfo import ZoneInfo

import tzlocal
from django.db.models import Q
from pydantic import ValidationError

from sessions_app import clock
from sessions_app.fleet import catalog, timeline
from sessions_app.fleet.budgets import Meter, Used, meters
from sessions_app.fleet.gating import DAILY_METER
from sessions_app.fleet.money import QUARTER, Tally
from sessions_app.fleet.periods import last_time, next_time
from sessions_app.fleet.preferences import Caps, Policy, Preferences, inherited
from sessions_app.fleet.prices import model_of
from sessions_app.fleet.refusal import Shape
from sessions_app.models import Budget, Model, Session, Setting, TreePolicy
from sessions_app.models.tables import table
from sessions_app.opencode.gate.rules import FLEET
from sessions_app.queries import prices, sessions, spend
from sessions_app.queries.servers import followed_gates
from sessions_app.queries.timeline import timings, waits

_WORK = ("model", "tools", "retries")


def preferences() -> Preferences:
    return settings_as(Preferences)


def settings_as(shape: type[Shape]) -> Shape:
    """Return the stored settings. A part that this release does not know, such as a tool's name, is left out."""
    stored = {row.id: row.value for row in table(Setting).where("TRUE") if row.id in shape.model_fields}
    while True:
        try:
            return shape.model_validate(stored)
        except ValidationError as error:
            name, *part = error.errors()[0]["loc"]
            value = stored[str(name)]
            if part and isinstance(value, list | dict):
                del value[part[0]]  # type: ignore[arg-type]
            else:
                del stored[str(name)]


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


def own_policy(session_id: str) -> dict[str, Any]:
    """Return the parts that are set on this session itself."""
    return TreePolicy.objects.filter(id=session_id).values_list("parts", flat=True).first() or {}


def model_names() -> set[str]:
    return set(Model.objects.values_list("id", flat=True))


def fallbacks() -> dict[str, list[str]]:
    """Return each list of models to fail over to, by the session that has it. The fleet's is under FLEET."""
    own = TreePolicy.objects.filter(parts__has_key="fallback").order_by("id").values_list("id", "parts")
    lists = {session_id: parts["fallback"] for session_id, parts in own}
    if fleet := preferences().policy.fallback:
        lists[FLEET] = fleet
    spelt = functools.cache(functools.partial(catalog.spelt_as, known=model_names() if lists else ()))
    return {owner: [spelt(name) for name in names] for owner, names in lists.items()}


def fallback_in(lists: dict[str, list[str]], lineage: list[str]) -> list[str]:
    return next((lists[above] for above in (*reversed(lineage), FLEET) if above in lists), [])


def budgets(session_ids: Collection[str]) -> dict[str, Budget]:
    return {budget.id: budget for budget in table(Budget).having("id", session_ids) if budget.caps}


def budgets_with_defaults(tops: Collection[Session], chosen: Preferences) -> list[Budget]:
    """Return the budgets on these sessions. A root born since the default was set has that one until it is stored."""
    stored = {budget.id: budget for budget in table(Budget).having("id", [top.id for top in tops])}
    if chosen.default_budget and (new := [top for top in tops if not top.parent_id and top.id not in stored]):
        since, caps = default_since(), chosen.default_budget.model_dump(exclude_none=True)
        stored |= {root.id: Budget(root.id, caps) for root in new if root.created >= since}
    return [budget for budget in stored.values() if budget.caps]


def default_since() -> int:
    return Setting.objects.get(id="default_budget").changed


def caps_of(top: Session) -> Caps:
    return next((budget.limits for budget in budgets_with_defaults([top], preferences())), Caps())


def tops_to_watch() -> list[Session]:
    """Return the working or held sessions that have a budget, and the new roots that are due the default one."""
    capped = "id IN (SELECT id FROM sessions_app_budget)"
    tops = table(Session).where(f"{capped} AND NOT deleted AND (tree_working > 0 OR held)")
    if preferences().default_budget:
        since = default_since()
        new = f"parent_id IS NULL AND tree_updated >= %s AND created >= %s AND NOT {capped}"
        tops += table(Session).where(new, max(since, clock.now() - clock.DAY), since)
    return tops


def meters_over(session: Session, now: int) -> list[Meter]:
    """Return the meters of every budget that a session is under, the daily one included."""
    chosen, line = preferences(), {row.id: row for row in sessions.among(session.lineage)}
    own = (meters_now(line[budget.id], budget.limits) for budget in budgets_with_defaults(line.values(), chosen))
    return [*(meter for found in own for meter in found), *daily_meters(chosen, now)]


def tree_used(top: Session, worked: int) -> Used:
    unpriced = top.tree_unpriced_models
    estimated = prices.of_models(unpriced, prices.given(for_caps=True)).cost if unpriced else 0
    return Used(top.tree_cost + estimated, top.tree_tokens, worked, top.tree_launched - 1, estimated)


def tree_meters(top: Session, caps: Caps, worked: int) -> list[Meter]:
    return meters(
        caps, tree_used(top, worked), top.gate["kind"] if top.gate and top.gate.get("meter") == top.id else ""
    )


def meters_now(top: Session, caps: Caps) -> list[Meter]:
    """Return how these caps would stand, whatever the gate makes of the present ones."""
    return meters(caps, tree_used(top, worked(top) if caps.minutes else 0))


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


def day_of(chosen: Preferences, now: int) -> tuple[int, int]:
    """Return the time that the daily budget covers. In night mode that is the night."""
    if night := chosen.night:
        # Only the command that ends the night lifts its cap, so the cap outlasts a fleetdeck that is down at that time.
        return night.began, night.ends - night.ends % QUARTER + clock.DAY
    starts = dt.time.fromisoformat(chosen.day_starts)
    return last_time(starts, now, zone(chosen)), next_time(starts, now, zone(chosen))


def worked_today(chosen: Preferences, now: int) -> int:
    """Return the sum of each tree's time at work."""
    since = day_of(chosen, now)[0]
    roots = Session.objects.filter(Q(tree_updated__gte=since) | Q(tree_working__gt=0), parent_id=None)
    return sum(worked(root, since) for root in roots)


def daily_meters(chosen: Preferences, now: int, worked: int | None = None) -> list[Meter]:
    caps = chosen.daily_budget
    if not caps:
        return []
    day = day_of(chosen, now)
    born = (
        Session.objects.filter(created__gte=day[0], parent_id__isnull=False).count()
        if caps.subagents is not None
        else 0
    )
    if worked is None:
        worked = worked_today(chosen, now) if caps.minutes else 0
    return meters(caps, day_used(chosen, spend.total(day, {}))._replace(minutes=worked, subagents=born))


def day_used(chosen: Preferences, spent: Tally) -> Used:
    estimated = spent.estimated if chosen.caps_count_estimates else 0
    return Used(spent.cost + estimated, spent.usage.tokens, estimated=estimated)


def full_today() -> set[str]:
    """Return the kinds of daily cap at which requests wait at a gate. An empty one is a cap that fleetdeck closed."""
    waits = (wait for gate in followed_gates() for wait in gate.waiting.values())
    return {wait["kind"] for wait in waits if wait["meter"].startswith(DAILY_METER)}


def is_unpriced(top: Session) -> bool:
    """Whether a dollar cap would miss some of this tree's work."""
    counted = prices.given(for_caps=True)
    if top.tree_unpriced and (not counted or (top.tree_unpriced_models or {}).keys() - counted.keys()):
        return True
    return bool(uncapped_models([top.model]))


def uncapped_models(names: Iterable[str]) -> list[str]:
    """Return those of the models whose work no dollar cap would count."""
    free = Model.objects.filter(id__in=[name.partition("#")[0] for name in names], priced=False).order_by("id")
    counted = prices.given(for_caps=True)
    return [name for name in free.values_list("id", flat=True) if model_of(name) not in counted]
