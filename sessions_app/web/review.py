"""Review: the finished trees, worst first, and what became of each."""

from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_safe

from sessions_app.accounts.access import Request
from sessions_app.engine.changes import worktree_patch
from sessions_app.fleet.refusal import Refusal
from sessions_app.fleet.verdicts import CheckRun
from sessions_app.models import Worktree
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.process import engine
from sessions_app.queries import decisions, reviews, sessions
from sessions_app.queries.params import Params, link, number, picked, session_in
from sessions_app.queries.projects import Projects
from sessions_app.tasks import reading
from sessions_app.web.changes import files
from sessions_app.web.fragments import Fragments
from sessions_app.web.pages import page
from sessions_app.web.regions import region
from sessions_app.web.rendering import macros, problem, terminal

TREES_A_PAGE = 50
DECISIONS_SHOWN = 50


def _offset(params: Params) -> int:
    return (max(number(params, "page", 1), 1) - 1) * TREES_A_PAGE


@require_safe
def review_page(request: HttpRequest, session_id: str = "") -> HttpResponse:
    params = picked(request.GET, "page")
    if session_id:
        shown = session_in({"session": session_id}).root_id
    else:
        shown = next((entry.root.id for entry in reviews.open_reviews(1, _offset(params))), "")
    before = sessions.get(picked(request.GET, "after").get("after", ""))
    return page(request, "review", shown=shown, chosen=bool(session_id), params=params, before=before)


@region("reviews", "places", pace=0.1)
def review_list(params: Params) -> Fragments:
    draw, offset, projects = macros("review"), _offset(params), Projects()
    entries, counts = reviews.open_reviews(TREES_A_PAGE + 1, offset), reviews.counts()
    fragments = {
        "reviews-head": draw.head([(verdict, counts[verdict]) for verdict in reviews.ORDER if counts[verdict]])
    }
    for entry in entries[:TREES_A_PAGE]:
        href = link(f"/review/{entry.root.id}", page=params.get("page"))
        current = entry.root.id == params.get("shown")
        fragments[f"review-{entry.root.id}"] = draw.entry(entry, projects.of(entry.root).name, href, current)
    if offset or len(entries) > TREES_A_PAGE:
        fragments["reviews-pager"] = draw.pager(offset // TREES_A_PAGE + 1, len(entries) > TREES_A_PAGE)
    return fragments


@region("review:{session}", pace=0.1)
def review(params: Params) -> Fragments:
    draw, root, projects = macros("review"), session_in(params), Projects()
    if (found := reviews.listed(root.id)) is None:
        return {"review-none": draw.unlisted(root, reviews.why_unlisted(root))}
    worktree = Worktree.objects.filter(id=root.id).first()
    # Its id changes with the work, so that a click meant for the earlier review is not taken for this one.
    key = f"review-top-{found.ended}"
    own, others = files(root, found.own, kept=True), files(root, found.others, kept=True, room=0)
    fragments = {
        key: draw.top(key, root, found, projects.of(root), projects.checkout_of(root), worktree),
        "review-verdict": draw.verdict(root, found, reviews.check_of(root), bool(worktree and worktree.discarded)),
        "review-reply": draw.reply(found.reply),
    }
    if decided := decisions.in_tree(root, DECISIONS_SHOWN):
        fragments["review-decided"] = draw.decided(root, decided[::-1], decisions.count_in_tree(root))
    return fragments | {"review-files": draw.changed(root, found, own, others)}


@region("review:{session}", pace=0.1)
def verdict(params: Params) -> Fragments:
    """A root's verdict and its check, on its own page."""
    root = session_in(params)
    found = reviews.verdicts([root.id]).get(root.id)
    gone = bool(reviews.discarded([root]))
    return {"verdict-shown": macros("review").in_brief(root, found, reviews.check_of(root), gone)}


@require_safe
def check_dialog(request: HttpRequest) -> HttpResponse:
    root = session_in(picked(request.GET, "session"))
    default, project = reviews.project_check(root.project_id), Projects().of(root)
    return HttpResponse(macros("review").check_dialog(root, reviews.check_of(root), project, default))


@require_safe
def continue_dialog(request: HttpRequest) -> HttpResponse:
    root = session_in(picked(request.GET, "session"))
    found = reviews.listed(root.id)
    run = found and found.latest
    failed = run and run.status in ("failed", "timed_out")
    return HttpResponse(macros("review").continue_dialog(root, _sent_back(run) if run and failed else ""))


def _sent_back(run: CheckRun) -> str:
    said = f"The check `{run.command}` {run.outcome}."  # with the whole command, so that the agent can run it
    return f"{said} Find the cause and fix it. Its output ends:\n\n{terminal(run.output)}"


@require_safe
def discard_dialog(request: HttpRequest) -> HttpResponse:
    root = session_in(picked(request.GET, "session"))
    if (worktree := reviews.worktree_of(root.id)) is None:
        return HttpResponse(macros("dialogs").failure("Discard", "That tree has no worktree that fleetdeck made."))
    return HttpResponse(macros("review").discard_dialog(root, worktree))


@require_safe
async def download_patch(request: Request, session_id: str) -> HttpResponse:
    root = await reading(session_in, {"session": session_id})
    try:
        patch = await worktree_patch(engine.servers, root, request.role)
    except (Refusal, OpenCodeError) as error:
        return problem(request, error.status if isinstance(error, Refusal) else 503, "There is no patch", str(error))
    disposition = content_disposition_header(True, f"{slugify(root.title)[:60] or root.id}.patch")
    return HttpResponse(patch, content_type="text/x-diff", headers={"Content-Disposition": disposition})
