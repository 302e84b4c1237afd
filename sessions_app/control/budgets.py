"""Setting caps, and lifting the holds that they placed."""

from collections.abc import Mapping
from typing import Any

from sessions_app.control import runner
from sessions_app.control.actors import BUDGET, Actor
from sessions_app.control.holds import holds
from sessions_app.control.refusal import Refusal, validated
from sessions_app.control.resume import set_going
from sessions_app.fleet import amounts
from sessions_app.fleet.budgets import UNITS, Meter, described, used_up
from sessions_app.fleet.preferences import Caps
from sessions_app.hub import hub
from sessions_app.models import Budget, Command, Hold, Session
from sessions_app.models.tables import table
from sessions_app.queries import rules
from sessions_app.tasks import reading, writing

TREE_BUDGET, DAILY_BUDGET = Actor("its budget", BUDGET), Actor("the daily budget", BUDGET)
CANNOT_BIND = "A dollar cap cannot bind a model that reports no cost. Cap its tokens too."


class WouldStop(Refusal):
    """The cap is below what is used already, and the person has not been told yet."""


def caps_from(given: Mapping[str, Any], before: Caps) -> Caps:
    """Those that are given change, and None removes one. Text is read as people type it."""
    try:
        read = {
            kind: amounts.cap(kind, cap) if isinstance(cap, str) and kind in UNITS else cap
            for kind, cap in given.items()
        }
    except ValueError as error:
        raise Refusal(str(error), 422) from None
    return validated(Caps, before.model_dump() | read)


def check_room(after: list[Meter], what: str, *, warned: bool, resume: bool) -> None:
    meter = used_up(after)
    if meter and resume:
        raise Refusal(f"That is not enough to go on: {meter} is used already.", 422)
    if meter and not warned:
        raise WouldStop(f"{meter} is used already, so this cap will stop {what} at once.")


async def set_budget(
    actor: Actor, session_id: str, given: Mapping[str, Any], *, warned: bool = True, resume: bool = False, key: str = ""
) -> Command:
    """With `resume`, this is "Raise and continue"."""
    session = await runner.session(session_id)
    before = (await reading(rules.budgets, [session.id])).get(session.id)
    caps = caps_from(given, before.limits if before else Caps())
    check_room(await reading(rules.meters_now, session, caps), "the tree", warned=warned, resume=resume)
    arguments = {"caps": caps.model_dump(exclude_none=True), "resume": resume}
    return await runner.submit(runner.draft("budget", actor, session, described(caps), key, **arguments))


@runner.carries_out("budget")
async def _set_budget(command: Command) -> str:
    session = await runner.session(command.session_id)
    budget = Budget(session.id, command.arguments["caps"])
    after = await reading(rules.meters_now, session, budget.limits)
    budget.worked = next((meter.used for meter in after if meter.kind == "minutes"), 0)
    await save(budget, session)
    if "usd" in budget.caps and "tokens" not in budget.caps and await reading(rules.is_unpriced, session):
        command.report = {"warning": CANNOT_BIND}
    if meter := used_up(after):
        return f"{meter} is used already, so the tree is stopped."
    mine = [hold for hold in holds.on(session.id) if hold.top and hold.actor == TREE_BUDGET.name]
    return await lift(command, mine) or ("Budget set." if budget.caps else "Budget removed.")


async def save(budget: Budget, session: Session) -> None:
    await writing(table(Budget).save, [budget])
    hub.publish("rules", "fleet", f"tree:{session.root_id}", f"session:{session.id}")


async def lift(command: Command, tops: list[Hold]) -> str:
    """Lift the Stops of a budget that has room again. Returns what came of it, if there were any."""
    tops = [top for top in tops if top.actor_kind == BUDGET]
    lifted = [
        hold for stop_id in {top.stop_id for top in tops} for hold in holds.drop(list(holds.of(stop_id).values()))
    ]
    await holds.undo(lifted)
    if not lifted or not command.arguments["resume"]:
        return "The hold is lifted. Nothing was started." if lifted else ""
    # Another hold on a tree stands: raising a cap does not undo a person's Stop.
    free = [top for top in tops if not holds.on(top.session_id)]
    had_ended = await runner.sessions([top.session_id for top in free if not top.cut_short])
    ended_well = {session.id for session in had_ended if session.outcome == "succeeded"}
    said = await set_going(command, [top.session_id for top in free if top.session_id not in ended_well], lifted)
    said = said or ("Its work had ended, so nothing was started." if free else "")
    return f"Raised. {said}{'' if len(free) == len(tops) else ' What something else holds stays held.'}"
