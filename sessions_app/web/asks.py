"""The queue of asks, and the reading of a card's form."""

from collections import defaultdict
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.views.decorators.http import require_safe

from sessions_app import clock
from sessions_app.accounts.access import Request
from sessions_app.commands.answer_form import Spec
from sessions_app.fleet.refusal import Refusal
from sessions_app.models import Ask
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.opencode.secrets import masked
from sessions_app.process import engine
from sessions_app.queries import allowances
from sessions_app.queries import asks as queries
from sessions_app.queries.params import Params, number, picked, session_in
from sessions_app.queries.servers import followed
from sessions_app.tasks import reading
from sessions_app.web import permissions
from sessions_app.web.ask_fields import fields_of
from sessions_app.web.code import written_out
from sessions_app.web.fragments import Fragments, Kept
from sessions_app.web.pages import page
from sessions_app.web.regions import region
from sessions_app.web.rendering import macros, plain_text, problem

CARDS = 50
SETTLING = 2 * clock.SECOND
STEPS_SEARCHED = 20
CARDS_KEPT = 300
_cards = Kept(CARDS_KEPT)


@require_safe
def inbox_page(request: HttpRequest) -> HttpResponse:
    return page(request, "inbox", params=picked(request.GET, "cards", "server"), servers=followed())


@require_safe
def ask_text(request: Request, ask_id: str) -> HttpResponse:
    """Serve the whole text of an ask that is too long for its card, or that has secrets to reveal."""
    ask = _ask(ask_id)
    text = permissions.whole_text(ask.permission) if ask.kind == "permission" else "\n\n".join(_texts(ask.detail))
    return plain_text(request, written_out(text))


@require_safe
async def said_before(request: Request, ask_id: str) -> HttpResponse:
    """Serve all that the agent last said before it asked. Only the end of that is stored."""
    ask = await reading(_ask, ask_id)
    try:
        latest = await engine.servers.client(ask.server).latest(ask.session_id, STEPS_SEARCHED, "assistant")
    except OpenCodeError as error:
        return await reading(problem, request, 503, "That cannot be read now", str(error))
    return plain_text(request, next((message.said for message in latest if message.said), ask.said))


def _ask(ask_id: str) -> Ask:
    if (ask := Ask.objects.filter(id=ask_id).first()) is None:
        raise Http404("There is no such ask.")
    return ask


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in ("key", "type", "value", "when", "format")]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) and value else []


@region("asks", pace=0, every=3)
def asks(params: Params) -> Fragments:
    below = session_in(params) if "session" in params else None
    server = number(params, "server", 0)
    queue = [ask for ask in queries.queue(below, closed_within=clock.MINUTE) if server in (0, ask.server)]
    # An allowance is about to settle these. One that it has not settled in a moment needs a person after all.
    covered = allowances.covering([ask for ask in queue if not ask.closed and clock.now() - ask.opened < SETTLING])
    groups = allowances.identical(ask for ask in queue if ask.id not in covered)
    waiting = [group[0].id for group in groups if not group[0].closed]
    room = number(params, "cards", CARDS, 5000)
    shown = set(waiting[:room])
    stalled = queries.stalled()
    # A decision reaches asks that this page may not show.
    everywhere = [ask for ask in queue if not ask.closed and ask.kind == "permission"]
    if below and everywhere:
        everywhere = allowances.open_permissions()
    nearby: defaultdict[tuple[str, int, str], list[Ask]] = defaultdict(list)
    for ask in everywhere:
        nearby[ask.kind, ask.server, ask.directory].append(ask)
    draw, fragments = macros("asks"), {}
    for group in groups:
        ask = group[0]
        if ask.closed:
            fragments[f"ask-{ask.id}"] = draw.closed(ask, queries.closing(ask))
        elif ask.id in shown:
            others = nearby[ask.kind, ask.server, ask.directory] if ask.kind == "permission" else []
            fragments[f"ask-{ask.id}"] = _card(group, others, stalled=ask.id in stalled)
    if len(waiting) > room:
        fragments["asks-more"] = draw.more("asks", len(waiting) - room, room * 4)
    return fragments


def _card(group: list[Ask], others: list[Ask], *, stalled: bool) -> str:
    """Any change to any ask draws the queue again, so a card is kept for as long as what it shows stays the same."""
    ask = group[0]
    asked = [(one.id, one.detail.get("described")) for one in (*group, *others)]
    inputs = (asked, [one.path for one in group], ask.said, ask.blocks, stalled)

    def draw() -> str:
        view = permissions.view_of(group, others) if ask.kind == "permission" else fields_of(ask)
        card: str = macros("asks").card(group, view, stalled, _blocked_by(ask), _hides_secret(ask))
        return card

    return _cards.drawn(ask.id, inputs, draw)


def _hides_secret(ask: Ask) -> bool:
    """Say whether a form's card masks anything. A permission's blocks say so themselves."""
    shown = "\n".join(text[:2000] for text in _texts(ask.detail)) if ask.kind == "form" else ""
    return masked(shown) != shown


def _blocked_by(ask: Ask) -> list[str]:
    return [title for _, title in ask.path[-1 - ask.blocks : -1]]


def answer_in(post: QueryDict, ask: Ask) -> dict[str, Any]:
    answer = {}
    for index, spec in enumerate(ask.detail.get("fields", ())):
        posted = [str(value) for value in post.getlist(f"f{index}")]
        typed = str(post.get(f"f{index}-other", ""))
        if spec.get("options") is None:
            # A default that was left as the card showed it gets its secrets back.
            default = str(spec.get("default", ""))
            given = [default if value == masked(default) else value for value in posted]
        else:
            given = [_option(spec, value) for value in posted]
            if typed.strip() and (spec["type"] == "multiselect" or not given):
                given.append(typed)
        if given:
            answer[spec["key"]] = given if spec["type"] == "multiselect" else given[0]
    return answer


def _option(spec: Spec, posted: str) -> str:
    """An option is posted as its index, since its value can be any text at all."""
    values = {str(index): option["value"] for index, option in enumerate(spec["options"])}
    if posted not in values:
        raise Refusal("That is not one of the options. Reload the page.", 422)
    return str(values[posted])
