"""Budgets, policies and alerts, on the pages."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from sessions_app.fleet.gating import DAILY_METER
from sessions_app.models import Alert, Cause, Hold
from sessions_app.queries import decisions, rules, sessions
from sessions_app.queries.params import Params, picked, session_in
from sessions_app.web.fragments import Fragments
from sessions_app.web.regions import region
from sessions_app.web.rendering import macros

DECISIONS_SHOWN = 20
MOST_TIMED = 300  # sessions of a tree


@region("session:{session}", "rules")
def limits(params: Params) -> Fragments:
    """The budgets and the policy that a session is under."""
    session = session_in(params)
    budgets = rules.budgets(session.lineage)
    tops = [top for top in (sessions.get(top_id) for top_id in reversed(session.lineage) if top_id in budgets) if top]
    metered = [(top, rules.tree_meters(top, budgets[top.id].limits, budgets[top.id].worked)) for top in tops]
    cannot_bind = any(
        budgets[top.id].caps.keys() & {"usd", "tokens"} == {"usd"} and rules.is_unpriced(top) for top in tops
    )
    return {"limits-shown": macros("limits").in_force(session, metered, cannot_bind, rules.policy_of(session))}


@region("commands", pace=0.5)
def decided(params: Params) -> Fragments:
    session = session_in(params)
    if not (latest := decisions.in_tree(session, DECISIONS_SHOWN)):
        return {}
    return {"decided-shown": macros("limits").decided(session, latest, decisions.count_in_tree(session))}


@require_safe
def budget_dialog(request: HttpRequest) -> HttpResponse:
    session = session_in(picked(request.GET, "session"))
    budget = rules.budgets([session.id]).get(session.id)
    causes = Hold.objects.filter(session_id=session.id, top=True).values_list("cause", flat=True)
    held = {"own" if cause == Cause.TREE_BUDGET else "daily" for cause in causes if Cause(cause).is_budget}
    if meter := (session.gate or {}).get("meter", ""):
        held |= {"daily"} if meter.startswith(DAILY_METER) else {"own"} if meter == session.id else set()
    # Time at work takes reading every step of the tree, so a very large one goes without that figure.
    used = rules.tree_used(session, rules.worked(session) if session.tree_launched <= MOST_TIMED else -1)
    return HttpResponse(
        macros("limits").budget(session, budget and budget.limits, used, rules.is_unpriced(session), held)
    )


@require_safe
def policy_dialog(request: HttpRequest) -> HttpResponse:
    session = session_in(picked(request.GET, "session"))
    above = rules.Policies(rules.preferences().policy, [session.lineage]).of(session.lineage[:-1])
    return HttpResponse(macros("limits").policy(session, rules.own_policy(session.id), above))


@region("alerts", pace=0.1, on_load=False)
def alerts(params: Params) -> Fragments:
    """Draw the latest alerts into a hidden region, from which the browser turns new ones into notifications."""
    latest = Alert.objects.order_by("-id")[:20]
    return {f"alert-{alert.id}": macros("findings").alert(alert) for alert in reversed(latest)}
