"""Activity: every command, with who gave it and how it went."""

from collections.abc import Sequence
from typing import NamedTuple

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from sessions_app.commands.resume import ContinueAll
from sessions_app.commands.stop import Stop
from sessions_app.engine.command import Command
from sessions_app.fleet.results import Result, Status
from sessions_app.models import Cause, Record
from sessions_app.queries import activity as queries
from sessions_app.queries import sessions
from sessions_app.queries.params import Params, link, number, picked, session_in
from sessions_app.web.fragments import Fragments
from sessions_app.web.pages import page
from sessions_app.web.regions import region
from sessions_app.web.rendering import macros

COMMANDS_A_PAGE = 40
RESULTS_SHOWN = 20
FILTERS = ("q", "kind", "status", "actor")
_ACTORS = {"": "All actors", "person": "People", "agent": "Agents", "policy": "Policies", "budget": "Budgets"}
_STATUSES = {
    "": "All outcomes",
    "running": "Under way",
    "done": "Done",
    "partial": "Partly done",
    "failed": "Failed",
    "unconfirmed": "Unconfirmed",
}
_USUAL = {"done": 1, "continued": 1, "stopped": 1, "switched": 1, "already_idle": 2, "unchanged": 2}


@require_safe
def activity_page(request: HttpRequest) -> HttpResponse:
    params = picked(request.GET, *FILTERS, "id", "page")
    kinds = {kind: Command.label_of(kind) for kind in sorted(Command.by_kind, key=Command.label_of)}
    menus = {"kind": {"": "All commands", **kinds}, "actor": _ACTORS, "status": _STATUSES}
    return page(request, "activity", params=params, menus=menus)


@region("commands", "receipts")
def activity(params: Params) -> Fragments:
    session = session_in(params) if "session" in params else None
    wanted = queries.ActivityFilter(**picked(params, *FILTERS, "id"), session=session)
    page_number = number(params, "page", 1)
    found = wanted.newest_first((page_number - 1) * COMMANDS_A_PAGE, COMMANDS_A_PAGE + 1)
    fragments = _entries(found[:COMMANDS_A_PAGE], None if "id" in params else RESULTS_SHOWN)
    path, kept = (
        (f"/sessions/{session.id}", {"tab": "activity"}) if session else ("/activity", picked(params, *FILTERS))
    )
    newer = link(path, kept, page=page_number - 1) if page_number > 1 else ""
    older = link(path, kept, page=page_number + 1) if len(found) > COMMANDS_A_PAGE else ""
    filtered = bool(picked(params, *FILTERS, "id", "page"))
    fragments["activity-end"] = macros("commands").end(newer, older, not found, filtered)
    return fragments


class Remedy(NamedTuple):
    """The button that an entry offers."""

    label: str
    verb: str


def _entries(records: Sequence[Record], most: int | None) -> Fragments:
    receipts = queries.receipts([record for record in records if Command.of_kind(record.kind).has_receipt])
    # What did not go as meant comes first, so that it is never among those cut off.
    results = {
        record.id: sorted(record.results.items(), key=lambda result: _USUAL.get(result[1], 0))[:most]
        for record in records
    }
    titles = sessions.titles({session_id for shown in results.values() for session_id, _ in shown})
    draw, remedies = macros("commands").entry, _remedies(records)
    return {
        f"command-{c.id}": draw(
            c, Command.label_of(c.kind), results[c.id], titles, receipts.get(c.id), remedies.get(c.id)
        )
        for c in records
    }


def _remedies(records: Sequence[Record]) -> dict[str, Remedy]:
    ended = [record for record in records if record.status != Status.RUNNING]
    # The holds of a budget are lifted by raising it.
    holding = queries.still_holding([record for record in ended if not Cause(record.cause).is_budget])
    unreached = [record for record in ended if Result.UNREACHABLE in record.results.values() and not record.unsettled]
    retries = {
        record.id: Remedy("Try again", "retry")
        for record in unreached
        if record.cause == Cause.PERSON and record.kind != Stop.kind and "retried" not in record.report
    }
    return retries | dict.fromkeys(holding, Remedy(ContinueAll.label, ContinueAll.kind))


@region("command:{id}", pace=0.05)
def notice(params: Params) -> Fragments:
    """Draw one command's progress, for whoever has just given it."""
    found = list(Record.objects.filter(id=params.get("id", "")))
    draw, remedies = macros("commands").progress, _remedies(found)
    return {f"notice-{c.id}": draw(c, Command.label_of(c.kind), remedies.get(c.id)) for c in found}
