"""The Costs and Models pages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.views.decorators.http import require_safe

from sessions_app import clock
from sessions_app.fleet import periods
from sessions_app.fleet.money import OUTSIDE, Tally
from sessions_app.models import Step
from sessions_app.queries import costs as queries
from sessions_app.queries import leaves, prices, sessions, spend, summary
from sessions_app.queries.costs_csv import csv_of
from sessions_app.queries.params import Params, link, number, picked, scope_in
from sessions_app.queries.projects import Projects
from sessions_app.queries.servers import followed, headroom
from sessions_app.web.chart import chart_of
from sessions_app.web.fragments import Fragments
from sessions_app.web.middleware import zone_of
from sessions_app.web.pages import page
from sessions_app.web.regions import region
from sessions_app.web.rendering import macros

LINES = 8
LEAST_UNDATED = 1000  # millionths of a dollar; less, with no tokens, is only the rounding of the steps' costs
STEPS_A_PAGE = 50
COSTS_RANGE, MODELS_RANGE = "today", "24h"
_VIEW_PARAMS = (*queries.SCOPE_PARAMS, "show", "lines")
_OUTSIDE_HINT = "Titles, and history that has not been read."


def _scope_of(request: HttpRequest, params: Params, default_range: str) -> queries.Scope:
    return scope_in({"zone": zone_of(request).key, **params}, default_range)


def _scoped_page(
    request: HttpRequest, name: str, default_range: str, taken: Sequence[str] = _VIEW_PARAMS, **context: Any
) -> HttpResponse:
    """Draw a page about a range of time. An unreadable range is refused beside the form, which keeps what was typed."""
    params, here = picked(request.GET, *taken), request.path_info
    chosen = "" if {"from", "to"} & params.keys() else params.get("range", default_range).casefold()
    refusal = edges = ""
    try:
        edges = periods.in_words(_scope_of(request, params, default_range).period)
    except BadRequest as error:
        refusal = str(error)
    names = {split: params[split] for split in queries.SPLITS if split in params}
    if "tree" in names:
        names["tree"] = sessions.titles({names["tree"]}).get(names["tree"], names["tree"])
    if "project" in names:
        names["project"] = Projects().name_of(names["project"])
    kept = _without_range(params)
    context["ranges"] = [(label, link(here, kept, range=key), key == chosen) for key, label in periods.RANGES.items()]
    context["narrowed"] = [(split, label, link(here, params | {split: ""})) for split, label in names.items()]
    context |= {
        "kept": kept,
        "edges": edges,
        "own_range": "" if chosen else edges,
        "default_range": default_range,
        "servers": followed(),
    }
    response = page(request, name, params=params, refusal=refusal, **context)
    response.status_code = 400 if refusal else 200
    return response


@require_safe
def costs_page(request: HttpRequest) -> HttpResponse:
    return _scoped_page(request, "costs", COSTS_RANGE)


@require_safe
def models_page(request: HttpRequest) -> HttpResponse:
    # A move takes every session on a leaf, so the page is never narrowed to some of them.
    return _scoped_page(request, "models", MODELS_RANGE, ("range", "from", "to", "zone", "server"))


@require_safe
def steps_page(request: HttpRequest) -> HttpResponse:
    params = picked(request.GET, *queries.SCOPE_PARAMS, "ended", "step")
    try:
        within = _scope_of(request, params, COSTS_RANGE)
    except BadRequest:
        return _scoped_page(request, "cost_steps", COSTS_RANGE)
    before = (number(params, "ended", 0, within.period.end), params.get("step", "")) if "ended" in params else None
    found = queries.steps(within, before, STEPS_A_PAGE + 1)
    given, outside = prices.given(), Tally()
    if within.where.get("leaf", [OUTSIDE]) == [OUTSIDE]:
        outside = spend.total(within.span, {**within.where, "leaf": [OUTSIDE]})
    steps, titles = found[:STEPS_A_PAGE], sessions.titles({step.session_id for step in found})
    shown: dict[str, Any] = {
        "steps": [
            (step, titles.get(step.session_id, step.session_id), _tools(step), prices.of_step(step, given))
            for step in steps
        ],
        "outside": outside,
        "total": spend.total(within.span, within.where),
    }
    kept = picked(request.GET, *_VIEW_PARAMS)
    shown["latest"] = link("/costs/steps", kept) if before else ""
    shown["older"] = (
        link("/costs/steps", kept, ended=steps[-1].ended, step=steps[-1].id) if found[STEPS_A_PAGE:] else ""
    )
    return _scoped_page(request, "cost_steps", COSTS_RANGE, **shown)


def _tools(step: Step) -> str:
    return "compaction" if step.kind == "compaction" else ", ".join(call.get("name", "tool") for call in step.calls[:4])


def _without_range(params: Params) -> dict[str, str]:
    return {name: value for name, value in params.items() if name not in ("range", "from", "to")}


class Share(NamedTuple):
    """A line of a breakdown, ready to show."""

    line: queries.Line
    href: str
    hint: str
    percentage: str  # This is empty if nothing at all was spent.


@region(every=60)
def period(params: Params) -> Fragments:
    """This is a region because a page's first load does not know the browser's time zone."""
    over = scope_in(params, COSTS_RANGE).period
    edges = periods.in_words(over, 0 if "to" in params else clock.now())
    return {"period-shown": macros("costs").period(edges, over.zone.key)}


@region("spend", "fleet", "rules", pace=2, every=60)
def costs(params: Params) -> Fragments:
    within, kept, lines = (
        scope_in(params, COSTS_RANGE),
        picked(params, *_VIEW_PARAMS),
        number(params, "lines", LINES, 500),
    )
    total, breakdowns = queries.breakdowns(within, lines)
    undated: Tally | None = queries.undated(within)
    if undated and undated.usage.tokens <= 0 and undated.cost < LEAST_UNDATED:
        undated = None
    draw = macros("costs")
    fragments = {"costs-totals": draw.totals(total, summary.burn_rate(), kept, undated, within.period.all_time)}
    if not any(total):
        all_time = "" if kept.get("range") == "all" else link("/costs", _without_range(kept), range="all")
        return fragments | {"costs-none": draw.nothing(all_time)}
    in_tokens = (
        params.get("show", "cost" if total.cost and 2 * total.unpriced <= total.usage.tokens else "tokens") == "tokens"
    )
    chart = chart_of(queries.series(within), within.period.zone, kept, in_tokens=in_tokens)
    fragments["costs-chart"] = draw.chart(chart, kept)

    def share(split: str, line: queries.Line) -> Share:
        # A line narrows the page, or leads to the steps if it is narrowed already. The line for the rest shows more.
        narrowed = link("/costs/steps" if split in kept else "/costs", kept | {split: line.key})
        href = narrowed if line.key else link("/costs", kept, lines=lines * 6)
        hint = _OUTSIDE_HINT if line.key == OUTSIDE else line.key if split == "project" else line.name
        return Share(line, href, hint, f"{max(100 * line.tally.cost / total.cost, 0):.1f}" if total.cost > 0 else "")

    for split, found in breakdowns.items():
        fragments[f"costs-{split}"] = draw.breakdown(split, [share(split, line) for line in found])
    return fragments


@region("spend", "fleet", "findings", "rules", pace=1, every=60)
def models(params: Params) -> Fragments:
    found = leaves.health(scope_in(params, MODELS_RANGE))
    draw, kept = macros("models"), {"range": MODELS_RANGE} | picked(params, *queries.SCOPE_PARAMS)
    fragments = {}
    for leaf in found:
        key, working = f"leaf-{leaf.name.encode().hex()}", sum(session.working for session in leaf.sessions)
        fragments[key] = draw.row(key, leaf, working, len(leaf.sessions) - working, kept)
    return fragments or {"models-none": draw.nothing()}


@region("headroom", "servers", pace=1, every=20)
def limits_left(params: Params) -> Fragments:
    windows = headroom(followed(), clock.now())
    return {"headroom-shown": macros("models").headroom(windows)} if windows else {}


@region("fleet", "servers", pace=1)
def gaps(params: Params) -> Fragments:
    """Say what a page's figures lack: failed `attempts`, or unread `history` if that many sessions have some."""
    draw, fragments = macros("status"), {}
    if "history" in params:
        left, sessions_in_all = queries.history_left()
        if left >= number(params, "history", 1):
            fragments["gap-history"] = draw.history(left, sessions_in_all)
    for server in followed() if "attempts" in params else ():
        if server.attempts_problem or server.attempts_from == "api":
            fragments[f"gap-attempts-{server.id}"] = draw.attempts(server)
    return fragments


@require_safe
def costs_csv(request: HttpRequest) -> StreamingHttpResponse:
    return csv_of(_scope_of(request, picked(request.GET, *queries.SCOPE_PARAMS), COSTS_RANGE))
