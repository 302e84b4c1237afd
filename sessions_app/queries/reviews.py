"""Reads Review, and what a tree's review is made from."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet

from sessions_app.fleet.paths import path_on_server
from sessions_app.fleet.verdicts import Verdict
from sessions_app.models import Check, Review, Session, Step, Worktree
from sessions_app.models.tables import table
from sessions_app.opencode import edits
from sessions_app.queries import decisions, sessions

ORDER = (Verdict.INCOMPLETE, Verdict.CHECK_FAILED, "", Verdict.UNCHECKED, Verdict.PASSED)  # "" waits for its check


class Entry(NamedTuple):
    review: Review
    root: Session
    decided: int


def _open() -> QuerySet[Review]:
    return Review.objects.filter(listed=True, reviewed=0)


def waiting() -> int:
    return _open().count()


def counts() -> Counter[str]:
    """Return how many trees wait on Review with each verdict."""
    return Counter(dict(_open().values_list("verdict").annotate(Count("verdict"))))


def open_reviews(limit: int, offset: int = 0, *, whole: bool = False) -> list[Entry]:
    """Return those that nobody has marked Reviewed: worst first, and then the latest first."""
    found: list[Review] = []
    sizes = counts()
    rows = _open() if whole else _open().only("verdict", "ended", "reasons", "file_count")
    for verdict in ORDER:
        if offset < sizes[verdict] and len(found) < limit:
            found += rows.filter(verdict=verdict).order_by("-ended", "-id")[offset : offset + limit - len(found)]
        offset = max(offset - sizes[verdict], 0)
    roots = {root.id: root for root in sessions.among([review.id for review in found])}
    decided = decisions.count_by_root(roots)
    return [Entry(review, roots[review.id], decided.get(review.id, 0)) for review in found]


def listed(root_id: str) -> Review | None:
    return Review.objects.filter(id=root_id, listed=True).first()


def why_unlisted(session: Session) -> str:
    if session.parent_id:
        return f"That is a subagent. Its tree's review is that of its root, {session.root_id}."
    if session.tree_working:
        return "That tree is working. It is reviewed when it goes quiet."
    if Review.objects.filter(id=session.id, due=True).exists():
        return "That tree has only just gone quiet, or its server is out of reach. Its review is still to come."
    return "That tree has no review, since fleetdeck has not seen it finish."


def verdicts(root_ids: Collection[str]) -> dict[str, str]:
    return dict(Review.objects.filter(id__in=root_ids, listed=True).values_list("id", "verdict"))


def worktree_of(root_id: str) -> Worktree | None:
    return Worktree.objects.filter(id=root_id, discarded=0).first()


def discarded(among: Collection[Session]) -> set[str]:
    """Return those that are in a worktree which was discarded. A session may have moved out of its tree's."""
    found = table(Worktree).having("id", {one.root_id for one in among}, "discarded > 0")
    gone = {worktree.id: worktree.directory for worktree in found}
    within = (one for one in among if one.root_id in gone)
    return {one.id for one in within if path_on_server(one.directory).is_relative_to(gone[one.root_id])}


def project_check(project_id: str) -> str:
    return next((one.command for one in Check.objects.filter(id=Check.of_project(project_id))), "")


def check_of(root: Session) -> str:
    own = Check.objects.filter(id=root.id).first()
    return own.command if own else project_check(root.project_id)


def awaits_check(root: Session) -> bool:
    return Review.objects.filter(id=root.id, due=True).exists() and bool(check_of(root))


def _calling(tools: Collection[str]) -> Q:
    return Q(*(Q(calls__icontains=f'"{tool}"') for tool in tools), _connector=Q.OR)


def editing_members(top: Session) -> list[Session]:
    """Return those of a session and all below it that may have changed a file, oldest first."""
    members = sessions.subtree(top.id)
    steps = Step.objects.filter(_calling([*edits.TOOLS, "shell"]), session_id__in=_ids_in(top.root_id))
    callers = set(steps.values_list("session_id", flat=True).distinct())
    return [one for one in members if one.id in callers or one.stale or one.pruned]


def _ids_in(root_id: str) -> QuerySet[Session, dict[str, str]]:
    return Session.objects.filter(root_id=root_id).values("id")  # type: ignore[return-value]


def edits_since(moment: int) -> list[tuple[str, str, str]]:
    """Return the root, the directory and the path, as it was given, of each edit whose step has ended since."""
    steps = Step.objects.filter(_calling(edits.TOOLS), ended__gt=moment).values_list("root_id", "directory", "calls")
    return [(root, place, path) for root, place, calls in steps for call in calls for path in edits.edited_paths(call)]
