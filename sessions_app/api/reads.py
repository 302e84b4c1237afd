from collections.abc import Callable, Collection
from typing import Any

from django.http import Http404, HttpRequest

from sessions_app.api.base import OPERATOR, VIEWER, Limit, Offset, Page, dollars, listed, paged, router
from sessions_app.api.shapes import (
    AskOut,
    CommandOut,
    FoundOut,
    SessionOut,
    StepOut,
    ask_out,
    commands_out,
    server_out,
    session_out,
    step_out,
    tree_spend,
)
from sessions_app.commands.switch import offered_to
from sessions_app.models import Record, Session, Shell
from sessions_app.process import engine
from sessions_app.queries import activity, asks, detection, prices, reviews, search, sessions, steps, summary
from sessions_app.queries.controls import offered
from sessions_app.queries.outcome import outcome_of
from sessions_app.queries.params import filter_in, picked, session_in, zone_in
from sessions_app.queries.servers import followed


@router.get("/sessions", auth=VIEWER, response=Page[FoundOut])
def list_sessions(
    request: HttpRequest,
    q: str = "",
    state: str = "",
    project: str = "",
    server: int = 0,
    root: str = "",
    parent: str = "",
    limit: Limit = 100,
    offset: Offset = 0,
) -> Any:
    """Newest first."""
    params = picked(request.GET, "q", "state", "project", "server", "root", "parent")
    related = {f"{name}_id": params[name] for name in ("root", "parent") if name in params}
    wanted = filter_in(params)
    found = wanted.newest_first(offset, limit + 1, **related)
    described, why = _shown(found), search.reasons(wanted.q, found)

    def shown(row: Session) -> dict[str, Any]:
        matches = [{"kind": match.kind, "text": match.text} for match in why.get(row.id, ())]
        return described(row) | {"matches": matches}

    return paged(request, found, offset, limit, shown)


def _shown(rows: Collection[Session]) -> Callable[[Session], dict[str, Any]]:
    """Return `session_out` with all that the sessions of one reply share."""
    controls, next_tries, given = offered(rows), detection.next_tries(), prices.given()
    return lambda row: session_out(row, controls[row.id], next_tries, given)


@router.get("/sessions/{session_id}", auth=VIEWER, response=SessionOut)
def get_session(request: HttpRequest, session_id: str) -> Any:
    session = session_in({"session": session_id})
    return _shown([session])(session)


@router.get("/trees", auth=VIEWER, response=Page[SessionOut])
def list_trees(request: HttpRequest, limit: Limit = 1000, offset: Offset = 0) -> Any:
    """The roots of the trees in which anything is working, newest first."""
    roots = sessions.working_roots()[offset:]
    return paged(request, roots, offset, limit, _shown(roots[:limit]))


@router.get("/sessions/{session_id}/outcome", auth=VIEWER)
def get_outcome(request: HttpRequest, session_id: str) -> Any:
    """Whether the session and all below it are `quiet`, its check included, and how it ended."""
    session = session_in({"session": session_id})
    shown = {"state": session.state, "said": session.said} | tree_spend(session, prices.given())
    outcome = outcome_of(session, engine.now())
    outcome.quiet &= not reviews.awaits_check(session)
    return vars(outcome) | shown | {"verdict": reviews.verdicts([session.id]).get(session.id) or None}


@router.get("/sessions/{session_id}/steps", auth=VIEWER, response=Page[StepOut])
def list_steps(request: HttpRequest, session_id: str, limit: Limit = 200, offset: Offset = 0) -> Any:
    """Oldest first."""
    found = steps.oldest_first(session_in({"session": session_id}).id, offset, limit + 1)
    given = prices.given()
    return paged(request, found, offset, limit, lambda numbered: step_out(numbered.step, given))


@router.get("/sessions/{session_id}/inbox", auth=VIEWER)
def list_inbox(request: HttpRequest, session_id: str) -> Any:
    """What waits to be read by the session, whoever sent it."""
    shown = ("id", "kind", "source", "sender", "text", "delivery", "queued")
    items = activity.waiting(session_in({"session": session_id}).id)
    return listed([{name: getattr(item, name) for name in shown} for item in items])


@router.get("/sessions/{session_id}/shells", auth=VIEWER)
def list_shells(request: HttpRequest, session_id: str) -> Any:
    """Those that run in the background."""
    shells = Shell.objects.filter(session_id=session_in({"session": session_id}).id, background=True)
    return listed(list(shells.order_by("started").values("id", "command", "started")))


@router.get("/sessions/{session_id}/models", auth=OPERATOR)
async def list_models(request: HttpRequest, session_id: str) -> Any:
    """What the session can be switched to. This boots its directory in OpenCode, so it takes an operator."""
    items = []
    for choice in await offered_to(engine, await engine.sessions.get(session_id)):
        price = choice.price()
        prices = price and price.model_dump(exclude={"tier"})
        items.append({"model": choice.name, "context": choice.model.limit.context, "per_million_tokens": prices})
    return listed(items)


@router.get("/asks", auth=VIEWER, response=Page[AskOut])
def list_asks(request: HttpRequest, session: str = "", limit: Limit = 200, offset: Offset = 0) -> Any:
    """The open ones, longest wait first. With `session`: its own, and those below it."""
    found = asks.queue(session_in({"session": session}) if session else None)
    return paged(request, found[offset:], offset, limit, ask_out)


@router.get("/activity", auth=VIEWER, response=Page[CommandOut])
def list_activity(
    request: HttpRequest,
    q: str = "",
    kind: str = "",
    status: str = "",
    actor: str = "",
    session: str = "",
    limit: Limit = 100,
    offset: Offset = 0,
) -> Any:
    """Every command, newest first."""
    about = session_in({"session": session}) if session else None
    wanted = activity.ActivityFilter(**picked(request.GET, "q", "kind", "status", "actor"), session=about)
    return paged(request, commands_out(wanted.newest_first(offset, limit + 1)), offset, limit, dict)


@router.get("/activity/{slug:command_id}", auth=VIEWER, response=CommandOut)
def get_command(request: HttpRequest, command_id: str) -> Any:
    record = Record.objects.filter(id=command_id).first()
    if record is None:
        raise Http404("There is no such command.")
    return commands_out([record])[0]


@router.get("/summary", auth=VIEWER)
def get_summary(request: HttpRequest, zone: str = "UTC") -> Any:
    """The fleet at a glance, and the state of each server. `zone` says when today began."""
    found = summary.summary(zone_in({"zone": zone}))
    return {
        **{name: getattr(found, name) for name in ("needs_you", "running", "held", "unknown")},
        "today": dollars(found.today.cost),
        "today_unpriced_tokens": found.today.unpriced,
        "today_estimated_cost": dollars(found.today.estimated),
        "today_estimated_tokens": found.today.estimated_tokens,
        "burn_per_hour": dollars(found.burn),
        "servers": [server_out(server) for server in followed()],
    }
