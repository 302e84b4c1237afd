"""Which sessions a page of trees shows, and which it folds away."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q

from sessions_app.fleet.states import ENDED_EARLY
from sessions_app.fleet.trees import walk
from sessions_app.models import Session
from sessions_app.models.tables import Table, marks, table
from sessions_app.queries import search, sessions
from sessions_app.queries.projects import Project, Projects
from sessions_app.queries.sessions import Filter

TREES_A_PAGE = 40
ROWS = 300
MOST_ROWS = 20_000
FEWEST_ROWS_A_TREE = 8
MANY_MATCHES = 20_000
SMALL_TREE = 60  # on its own page, a tree up to this size folds nothing
_UNSHOWN = """account said search last_error unpriced_models context input output reasoning cache_read cache_write
    stale filled pruned texts_read forked archived seen_running step_id outcome started updated"""
_shown_parts = Table(Session, _UNSHOWN.split())


class Row(NamedTuple):
    session: Session
    folded: int  # how many children it hides, if it shows none
    opened: bool
    dimmed: bool  # it is there only as the ancestor of a match


class Fold(NamedTuple):
    """The children that a session hides, after those that it shows."""

    parent: Session
    hidden: int
    cost: int
    unpriced: int
    cut: bool  # some are hidden for want of room, not because they have finished


class Group(NamedTuple):
    """The heading over the trees of one project."""

    project: Project
    roots: list[Session]


@dataclass
class Rows:
    lines: list[Row | Fold | Group]
    projects: Projects
    more: bool = False  # there is a next page
    reasons: dict[str, list[search.Match]] = field(default_factory=dict)  # why each row matched the words


def fleet(wanted: Filter, page: int, opened: Set[str], room: int) -> Rows:
    searched = bool(search.words_in(wanted.q))
    roots, more = _searched_roots(wanted, page) if searched else _roots(wanted, page)
    big = sum(
        root.tree_size > 1 and bool(wanted or root.tree_working or root.tree_held or root.id in opened)
        for root in roots
    )
    each = max(room // max(big, 1), FEWEST_ROWS_A_TREE)
    found = (
        _searched(wanted, roots, each)
        if searched
        else {root.id: _filtered(root, wanted, each) for root in roots if wanted}
    )
    shown = Rows([], Projects(), more)
    for group in _grouped(roots, shown.projects):
        shown.lines.append(group)
        for root in group.roots:
            shown.lines += _matching(root, found[root.id], each) if wanted else _unfolded(root, opened, each)
    hits = [line.session for line in shown.lines if isinstance(line, Row) and not line.dimmed]
    shown.reasons = search.reasons(wanted.q, hits)
    return shown


def _grouped(roots: list[Session], projects: Projects) -> list[Group]:
    """Projects with work come first, by name, so that they keep their places. The others keep the roots' order."""
    groups: dict[str, Group] = {}
    for root in roots:
        project = projects.of(root)
        groups.setdefault(project.id, Group(project, [])).roots.append(root)
    working = [group for group in groups.values() if any(root.tree_working for root in group.roots)]
    resting = [group for group in groups.values() if group not in working]
    return sorted(working, key=lambda group: group.project.name.casefold()) + resting


def tree(session: Session, opened: Set[str], room: int) -> Rows:
    """The whole tree that a session is in, with the way down to it unfolded."""
    root = sessions.get(session.root_id) or session
    if root.tree_size <= SMALL_TREE:
        members = table(Session).where("root_id = %s AND NOT deleted", root.id)
        return Rows(list(_lines(root, members, set())), Projects())
    line = table(Session).having("id", session.lineage)
    return Rows(list(_unfolded(root, {*opened, session.id}, room, line)), Projects())


def ended_early_in_folds(found: Rows) -> Counter[str]:
    """Return, by parent, how many of the children that its fold hides failed, were interrupted or were cut off."""
    roots = {line.parent.root_id for line in found.lines if isinstance(line, Fold) and not line.cut}
    shown = {line.session.id for line in found.lines if isinstance(line, Row)}
    early = Session.objects.filter(state__in=ENDED_EARLY, root_id__in=roots, deleted=False)
    return Counter(parent for one, parent in early.values_list("id", "parent_id") if parent and one not in shown)


def _roots(wanted: Filter, page: int) -> tuple[list[Session], bool]:
    """Working trees first, then finished ones by their last activity."""
    working = sessions.working_roots()
    finished = Session.objects.filter(parent_id=None, tree_working=0, deleted=False)
    if wanted:
        matched = wanted.matches().values("root_id")
        among = set(matched.filter(root_id__in=[root.id for root in working]).values_list("root_id", flat=True))
        working = [root for root in working if root.id in among]
        # Listing the matches takes long if they are many, and trying each tree in turn takes long if they are few.
        in_tree = search.meeting(wanted.conditions).filter(root_id=OuterRef("id"))
        finished = finished.filter(Exists(in_tree) if matched[MANY_MATCHES:].exists() else Q(id__in=matched))
    else:
        finished = finished.filter(archived=False)
    start, end = (page - 1) * TREES_A_PAGE, page * TREES_A_PAGE + 1
    roots = working[start:end]
    if end > len(working):
        roots += finished.order_by("-tree_updated")[max(start - len(working), 0) : end - len(working)]
    return roots[:TREES_A_PAGE], len(roots) > TREES_A_PAGE


def _searched_roots(wanted: Filter, page: int) -> tuple[list[Session], bool]:
    """Working trees first, then finished ones by their newest match."""
    working = [root.id for root in sessions.working_roots()]
    busy = {hit.root_id for hit in search.hits(wanted, working, a_tree=1)}
    others = (hit.root_id for hit in search.hits(wanted, a_tree=1) if hit.root_id not in busy)
    every = itertools.chain([root_id for root_id in working if root_id in busy], others)
    ids = list(itertools.islice(every, (page - 1) * TREES_A_PAGE, page * TREES_A_PAGE + 1))
    roots = {root.id: root for root in sessions.among(ids) if not root.deleted}
    return [roots[root_id] for root_id in ids[:TREES_A_PAGE] if root_id in roots], len(ids) > TREES_A_PAGE


def _searched(wanted: Filter, roots: list[Session], room: int) -> dict[str, list[Session]]:
    """Return each tree's matches, with one too many if there is no room for all. A root that matches is never cut."""
    big = [root.id for root in roots if root.children]
    hits = [*search.hits(wanted, big, parent_id=None), *search.hits(wanted, big, a_tree=room + 1)]
    rows = {row.id: row for row in sessions.among({hit.id for hit in hits})}
    found = defaultdict(list, {root.id: [root] for root in roots if not root.children})
    for session_id in dict.fromkeys(hit.id for hit in hits):
        found[rows[session_id].root_id].append(rows[session_id])
    return found


def _filtered(root: Session, wanted: Filter, room: int) -> list[Session]:
    return list(wanted.matches().filter(root_id=root.id).order_by("created")[: room + 1]) if root.children else [root]


def _unfolded(root: Session, opened: Set[str], room: int, also: list[Session] | None = None) -> Iterator[Row | Fold]:
    members = []
    if root.children and (root.tree_working or root.tree_held or root.id in opened):
        parents = [*opened, ""]
        shown = f"tree_working > 0 OR tree_held > 0 OR parent_id IN ({marks(parents)})"
        condition = f"root_id = %s AND id != root_id AND NOT deleted AND ({shown}) ORDER BY created LIMIT %s"
        members = _shown_parts.where(condition, root.id, *parents, room + 1)
    by_id = {member.id: member for member in [*members[:room], *(also or ())]}
    return _lines(root, list(by_id.values()), opened, cut=len(members) > room)


def _matching(root: Session, found: list[Session], room: int) -> Iterator[Row | Fold]:
    matches = {match.id for match in found[:room]}
    above = {session_id for match in found[:room] for session_id in match.lineage} - matches - {root.id}
    for visit in walk([root], [*found[:room], *table(Session).having("id", above)]):
        if not visit.leaving:
            yield Row(visit.node, 0, False, visit.node.id not in matches)
    if len(found) > room:
        yield Fold(root, 0, 0, 0, cut=True)


def _lines(root: Session, members: list[Session], opened: Set[str], *, cut: bool = False) -> Iterator[Row | Fold]:
    for node, children, leaving in walk([root], members):
        hidden = node.children - len(children)
        unfinished = node.tree_working - node.working - sum(child.tree_working for child in children)
        unfinished += node.tree_held - node.held - sum(child.tree_held for child in children)
        no_room = cut and bool(unfinished or node.id in opened)
        if not leaving:
            yield Row(node, 0 if children or no_room else hidden, node.id in opened and node.children > 0, False)
        elif hidden > 0 and (children or no_room):
            cost = node.tree_cost - node.cost - sum(child.tree_cost for child in children)
            unpriced = node.tree_unpriced - node.unpriced - sum(child.tree_unpriced for child in children)
            yield Fold(node, hidden, cost, unpriced, no_room)
