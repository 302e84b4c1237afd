"""A session's page: its tree, its transcript and its facts."""

from collections.abc import Iterator
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.views.decorators.http import require_safe

from sessions_app.accounts.access import Request
from sessions_app.commands.steer import Redirect, Steer
from sessions_app.fleet.controls import Control
from sessions_app.fleet.results import Status
from sessions_app.fleet.wording import counted
from sessions_app.mirror.servers import address_of
from sessions_app.models import Cause, Hold, InboxItem, Record, Role, Session, Shell
from sessions_app.opencode.app import session_in_app
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.opencode.text import clip, one_line
from sessions_app.queries import activity, detection, prices, reviews, rules, sessions
from sessions_app.queries import steps as step_queries
from sessions_app.queries.controls import offered
from sessions_app.queries.params import Params, link, picked, session_in
from sessions_app.queries.projects import Projects
from sessions_app.queries.servers import followed
from sessions_app.web import inspector, timeline  # noqa: F401 (they register the page's other regions)
from sessions_app.web.buttons import in_composer, in_toolbar, interruptions
from sessions_app.web.changes import changes_of, files
from sessions_app.web.doing import doing, shown_state
from sessions_app.web.fleet import TREE_PARAMS
from sessions_app.web.fragments import Fragments
from sessions_app.web.pages import page
from sessions_app.web.regions import region
from sessions_app.web.rendering import macros
from sessions_app.web.transcript import NOTICES

TABS = ("transcript", "steps", "timeline", "changes", "activity")
RECEIPTS = 3
_TONES = {"delivered": "good", "unconfirmed": "warn"}


@require_safe
def session_page(request: Request, session_id: str) -> HttpResponse:
    session = session_in({"session": session_id})
    tab = request.GET.get("tab", "steps" if request.GET.keys() & {"step", "upto"} else TABS[0]).strip().casefold()
    if tab not in TABS:
        raise BadRequest(f"The tabs are {', '.join(TABS)}.")
    context: dict[str, Any] = {"tree": picked(request.GET, *TREE_PARAMS)}
    context["params"] = picked(request.GET, "upto", "page", "hours")
    if position := step_queries.number_of(session.id, request.GET.get("step", "")):
        context["params"]["upto"] = str(position)
    if tab == "changes":
        boot = "load" in request.GET and request.role.covers(Role.OPERATOR)
        found = context["changes"] = async_to_sync(changes_of)(session, boot=boot)
        context["own"] = files(session, found.own, kept=False)
        context["others"] = files(session, found.others, kept=False, room=0)
    # Unless it is asked for by name, the transcript comes by the socket, so that the page never waits on OpenCode.
    context["tab_named"] = "tab" in request.GET
    here = f"/sessions/{session.id}"
    context["tabs"] = {name: link(here, context["tree"], tab=name) for name in TABS}
    context["addressee"] = f"“{one_line(session.title, 32)}”" if session.title.strip() else "it"
    return page(request, "session", session=session, tab=tab, **context)


@region("session:{session}", "places", pace=0.1)
def heading(params: Params) -> Fragments:
    session = session_in(params)
    titles = sessions.titles({*session.lineage[:-1], session.blocked_by})
    ancestors = [(above, titles.get(above, above)) for above in session.lineage[:-1]]
    due = (activity.wrapping_up().get(session.id), detection.next_tries().get(session.id))
    line = doing(session, rules.preferences().fleet_cap, titles.get(session.blocked_by, ""), None, *due)
    project, state = Projects().of(session), shown_state(session)
    return {"heading-shown": macros("session").heading(session, state, project, ancestors, line)}


@region("session:{session}", "places", "servers", "rules", pace=0.1)
def facts(params: Params) -> Fragments:
    session = session_in(params)
    launch, checkout = step_queries.launching_call(session), Projects().checkout_of(session)
    spent = prices.in_words(session), prices.in_words(session, with_subagents=True)
    return {"facts-shown": macros("session").facts(session, launch, checkout, _in_app(session), *spent)}


def _in_app(session: Session) -> str:
    server = next((one for one in followed() if one.id == session.server), None)
    try:
        return session_in_app(address_of(server).url, session.id) if server and not session.deleted else ""
    except OpenCodeError:  # The local service is not running, so it has no address.
        return ""


@region("session:{session}", "review:{session}", pace=0.1)
def buttons(params: Params) -> Fragments:
    session = session_in(params)
    controls = offered([session])[session.id]
    # The id changes with what is offered, so that a button that takes another's place counts as having moved.
    key = f"buttons-{session.tree_working > 0:d}{bool(session.hold):d}{Control.CANCEL_WRAP_UP in controls:d}"
    key += f"{Control.PAUSE in controls:d}{Control.RESUME in controls:d}"
    return {key: macros("session").toolbar(key, session, in_toolbar(session, controls))} if controls else {}


@region("session:{session}", "review:{session}", pace=0.1)
def composer(params: Params) -> Fragments:
    """Draw the buttons below the message field. Each set has its own id, so that a swap counts as a move."""
    session = session_in(params)
    draw, controls = macros("session"), offered([session])[session.id]
    if Control.STEER in controls:
        note, warnings = f"It reads a steer {activity.when_read(session)}.", list(_costs_of_interrupting(session))
        others = interruptions(controls, warned=bool(warnings))
        return {
            "composer-steer": draw.composer("composer-steer", session, in_composer(controls), note, others, warnings)
        }
    if Control.CONTINUE in controls:
        staged = session.revert is not None
        key, shown = f"composer-{'commit' if staged else 'continue'}", in_composer(controls, commits=staged)
        return {key: draw.composer(key, session, shown, _what_continue_does(session, controls))}
    if Control.RAISE_BUDGET in controls and session.hold:
        tops = Hold.objects.filter(stop_id=session.hold["stop_id"], top=True).values_list("session_id", flat=True)
        top = None if session.hold["cause"] == Cause.DAILY_BUDGET else tops.first()
        return {"composer-capped": draw.capped(top, rules.preferences().fleet_cap)}
    return {"composer-discarded": draw.discarded()} if reviews.discarded([session]) else {}


def _what_continue_does(session: Session, controls: list[Control]) -> str:
    if session.parent_id and not session.reports:
        note = "From here, its result will not reach its parent."
    elif Control.CONTINUE_VIA_PARENT in controls:
        note = "From here, its parent stays held, and reads the result once it is continued."
    else:
        note = f"This starts a new run{', and lifts the hold' if session.hold else ''}. Instructions are optional."
    commits = "" if session.revert is None else "This commits the staged revert, which deletes its messages for good. "
    return commits + note


def _costs_of_interrupting(session: Session) -> Iterator[str]:
    if session.now and session.now["doing"] == "subagents":
        yield f"Interrupting it cancels the {counted(session.now['count'], 'subagent')} that it is waiting on."
    if session.parent_id and not session.reports:
        yield (
            "It ends its parent's call, so its result would not reach the parent. "
            "A parent that is busy reads a request only at its next step."
        )


@region("session:{session}", pace=0.1)
def waiting(params: Params) -> Fragments:
    """The session's inbox, the receipts of the latest steers, and its background shells."""
    session = session_in(params)
    draw = macros("session")
    items = activity.waiting(session.id)
    senders = sessions.titles({item.sender for item in items if item.source in ("messaging", "session")})
    fragments = {f"item-{item.id}": _item(item, session, senders) for item in items}
    sent = Record.objects.filter(root_id=session.root_id, session_id=session.id, kind__in=(Steer.kind, Redirect.kind))
    latest = list(sent.exclude(status=Status.FAILED).order_by("-created")[:RECEIPTS])
    receipts = activity.receipts(latest)
    for command in latest:
        receipt = receipts[command.id]
        fragments.setdefault(f"item-{command.item_id}", draw.receipt(command, receipt, _TONES.get(receipt.status, "")))
    for shell in Shell.objects.filter(session_id=session.id, background=True).order_by("started"):
        fragments[f"shell-{shell.id}"] = draw.shell(shell)
    return fragments


def _item(item: InboxItem, session: Session, titles: dict[str, str]) -> Any:
    if item.source == "fleetdeck" and item.kind == "user":
        return macros("session").item(item, session, item.sender, "sent" if session.running else "queued")
    message = f"A message from {clip(titles.get(item.sender, item.sender), 80)}"
    sender = (NOTICES | {"messaging": message, "session": message}).get(item.source)
    return macros("session").item(item, session, sender or item.sender or "Written in OpenCode", "")
