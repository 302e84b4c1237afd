"""Draws the rows of trees, for the fleet page and for a session's page. This is the hot path."""

import functools
from collections.abc import Callable, Set
from typing import NamedTuple

from markupsafe import Markup, escape

from sessions_app.fleet.budgets import Meter, tightest
from sessions_app.fleet.controls import Control
from sessions_app.fleet.served import short_name
from sessions_app.fleet.wording import counted
from sessions_app.models import Gate, Session
from sessions_app.opencode.text import clip
from sessions_app.queries import activity, asks, detection, reviews, rows, rules, search, sessions
from sessions_app.queries.controls import offered
from sessions_app.web.buttons import Button, on_row
from sessions_app.web.doing import Doing, doing, shown_state
from sessions_app.web.findings import row_flags
from sessions_app.web.fragments import Fragments, Kept, element_id
from sessions_app.web.rendering import DEEPEST_INDENT, indent, macros

LEAVES_IN_LEGEND = 30
ROWS_KEPT = 4000
_ANY_SESSION = "\0"  # It stands for a row's id. No stored text has it.
_MARKS = {
    "retried": "retried",
    "failover": "failed over",
    "failed": "failed",
    "switch": "model switched",
    "compaction": "compaction",
}
_rows = Kept(ROWS_KEPT)


class Toggle(NamedTuple):
    """The link that shows or hides a row's children."""

    href: str
    text: str
    label: str


class RowView(NamedTuple):
    """All that a row shows."""

    id: str
    state: str
    classes: str
    current: bool  # The page is this session's own.
    depth: int  # This is 0 unless the row is deeper than its indent can show.
    title: str
    checkout: str  # This is a root's branch or worktree, or where a child is if that is elsewhere.
    toggle: Toggle | None
    doing: Doing
    verdict: Markup | str
    glyph: Markup
    strip: tuple[Markup, ...]
    swatch: Markup
    serving: str
    serving_hint: str
    switched: bool
    own_spend: tuple[int, int] | None  # This is the cost and the unpriced tokens, if the row has children.
    tree_spend: tuple[int, int]
    meter: Meter | None
    offers: str  # When this changes, the browser ignores clicks on the row for a moment.
    buttons: Markup  # They have _ANY_SESSION for the id.


def _marked(match: search.Match) -> Markup:
    parts = (f"<mark>{escape(part)}</mark>" if index % 2 else escape(part) for index, part in enumerate(match.parts))
    return Markup("".join(parts))


def _drawn(view: RowView) -> str:
    """Any change in a tree draws all its rows again, so a row is kept for as long as what it shows stays the same."""

    def draw() -> str:
        return str(macros("rows").row(view)).replace(_ANY_SESSION, escape(view.id))

    return _rows.drawn(view.id, hash(view), draw)


def draw_rows(
    found: rows.Rows, opened: Set[str], room: int, current: str | None, href: Callable[..., str]
) -> Fragments:
    """`href` returns the page's URL with the given parameters changed."""
    draw = macros("rows")
    shown = [line.session for line in found.lines if isinstance(line, rows.Row)]
    askers = asks.askers_below_roots()
    titles = sessions.titles({one for row in shown for one in (row.blocked_by, askers.get(row.id)) if one})
    budgets = rules.budgets([session.id for session in shown])
    flags, gated = row_flags(), set(Gate.objects.filter(binds=True).values_list("id", flat=True))
    wrapping_up, next_tries = activity.wrapping_up(), detection.next_tries()
    fleet_cap, controls = rules.preferences().fleet_cap, offered(shown)
    verdicts = reviews.verdicts([row.id for row in shown if not row.parent_id and not row.tree_working])
    # Thousands of rows share a few glyphs, swatches and buttons, so each is drawn once.
    parts = macros("parts")
    shared = (parts.glyph, parts.swatch, parts.verdict_tag, draw.step_swatch)
    glyph, swatch, tag, step_swatch = map(functools.cache, shared)

    @functools.cache
    def buttons(*in_row: Button) -> Markup:
        return Markup("".join([parts.button(control, _ANY_SESSION) for control in in_row]))

    def toggled(session_id: str) -> str:
        return href(open=",".join(sorted(opened ^ {session_id})))

    by_id = {session.id: session for session in shown}

    def checkout(session: Session) -> str:
        parent, projects = by_id.get(session.parent_id or ""), found.projects
        if parent and parent.directory == session.directory:
            return ""
        apart = parent and projects.of(parent).id != projects.of(session).id
        return projects.of(session).name if apart else projects.checkout_of(session)

    def view(line: rows.Row, marked_title: str) -> RowView:
        session, toggle = line.session, None
        if line.folded:
            toggle = Toggle(toggled(session.id), f"+{line.folded}", f"Show {counted(line.folded, 'subagent')}")
        elif line.opened and session.id != current:
            toggle = Toggle(toggled(session.id), "fold", "Fold")
        budget, depth, leaf = budgets.get(session.id), session.depth, session.last_served or session.model
        meter = tightest(rules.tree_meters(session, budget.limits, budget.worked)) if budget else None
        asker = titles.get(askers.get(session.id, ""), "")
        asking = bool(asker or session.asked)
        quiet = not session.tree_working and not session.held
        in_row = on_row(session, controls[session.id], asked_below=bool(asker), gated=session.server in gated)
        return RowView(
            id=session.id,
            state=session.state,
            classes=f"row {indent(depth)}{' dimmed' if line.dimmed else ''}{' quiet' if quiet else ''}",
            current=session.id == current,
            depth=depth if depth > DEEPEST_INDENT else 0,
            title=marked_title or clip(str(session), 160),
            checkout=clip(checkout(session), 40),
            toggle=toggle,
            doing=doing(
                session,
                fleet_cap,
                titles.get(session.blocked_by, ""),
                flags.get(session.id),
                wrapping_up.get(session.id),
                next_tries.get(session.id),
                asker,
            ),
            verdict=tag(verdicts[session.id]) if session.id in verdicts else "",
            glyph=glyph(shown_state(session)),
            strip=tuple([step_swatch(served, mark) for _, _, served, mark in session.strip]),
            swatch=swatch(session.leaf),
            serving=short_name(session.serving),
            serving_hint=f"{leaf}, switching to {session.model}" if session.switched else leaf,
            switched=bool(session.switched),
            own_spend=(session.cost, session.unpriced) if session.children else None,
            tree_spend=(session.tree_cost, session.tree_unpriced),
            meter=meter,
            offers=f"{session.held:d}{session.tree_working > 0:d}{asking:d}{Control.RESUME in controls[session.id]:d}",
            buttons=buttons(*in_row),
        )

    fragments, ended_early = {}, rows.ended_early_in_folds(found)
    for line in found.lines:
        if isinstance(line, rows.Row):
            session, matches = line.session, found.reasons.get(line.session.id, [])
            # A title is in sight already, so its words are marked where it stands.
            title = next((match for match in matches if (match.kind, match.text) == ("title", session.title)), None)
            fragments[f"row-{session.id}"] = _drawn(view(line, _marked(title) if title else ""))
            if others := [(match.kind, _marked(match)) for match in matches if match is not title]:
                fragments[f"why-{session.id}"] = draw.why(session.id, indent(session.depth), others)
        elif isinstance(line, rows.Group):
            key = f"project-{element_id(line.project.id)}"
            spent = sum(root.tree_cost for root in line.roots), sum(root.tree_unpriced for root in line.roots)
            fragments[key] = draw.project(key, line.project, len(line.roots), *spent)
        elif line.cut:
            label = f"Show {line.hidden:,} more" if line.hidden else "Show more"
            fragments[f"fold-{line.parent.id}"] = draw.fold(line, label, href(rows=room * 8))
        else:
            early = ended_early[line.parent.id]
            counts = {"finished": line.hidden - early, "ended early": early}
            label = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count > 0)
            fragments[f"fold-{line.parent.id}"] = draw.fold(line, label, toggled(line.parent.id))
    if served := {(leaf, mark) for session in shown for _, _, leaf, mark in session.strip}:
        leaves, marks = (set(column) for column in zip(*served, strict=True))
        explained = {mark: words for mark, words in _MARKS.items() if mark in marks}
        fragments["trees-legend"] = draw.legend(sorted(leaves)[:LEAVES_IN_LEGEND], explained)
    return fragments
