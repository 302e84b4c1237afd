"""What Ctrl+K finds: pages, projects, sessions and commands."""

from collections.abc import Iterator
from typing import NamedTuple

from django.http import HttpResponse
from django.views.decorators.http import require_safe

from sessions_app.accounts.access import Request
from sessions_app.models import Role, Session
from sessions_app.opencode.text import clip
from sessions_app.queries import search, sessions
from sessions_app.queries.controls import offered
from sessions_app.queries.params import link, picked
from sessions_app.queries.projects import Projects
from sessions_app.web.buttons import in_toolbar
from sessions_app.web.doing import shown_state
from sessions_app.web.rendering import macros

SESSIONS_FOUND = 12
PROJECTS_FOUND = 5


class Entry(NamedTuple):
    """An entry leads to its `href`, opens its `dialog`, or posts its `command`."""

    label: str
    hint: str
    href: str = ""
    dialog: str = ""
    command: str = ""
    state: str = ""
    role: Role = Role.VIEWER


_PAGES = [
    Entry("Fleet", "Page", "/"),
    *(
        Entry(name, "Page", f"/{name.lower()}")
        for name in ("Inbox", "Review", "Costs", "Models", "Activity", "Settings")
    ),
]
_COMMANDS = [
    Entry("Launch", "A new session", "/launch", role=Role.OPERATOR),
    Entry("Pause all", "The whole fleet", command="pause_all:", role=Role.OPERATOR),
    Entry("Resume all", "The whole fleet", command="resume_all:", role=Role.OPERATOR),
    Entry("Night mode", "The whole fleet", dialog="night", role=Role.ADMIN),
    Entry("Stop all…", "The whole fleet", dialog="stop-all", role=Role.OPERATOR),
]
_SETTINGS = [
    Entry(name, "Settings", f"/settings#{name.lower()}", role=Role.ADMIN)
    for name in ("Phone", "Allowances", "Alerts", "Budgets", "Policy", "Tools", "Gate", "Servers")
]


@require_safe
def find(request: Request) -> HttpResponse:
    """`session` is the one in hand, whose own commands are offered too."""
    params, projects = picked(request.GET, "q", "session"), Projects()
    typed, in_hand = params.get("q", ""), sessions.get(params.get("session", ""))
    words = typed.casefold().split()

    def matching(entries: list[Entry]) -> list[Entry]:
        """Each word must begin a word of the label, so that no command is found by a few letters inside it."""
        allowed = (entry for entry in entries if request.role.covers(entry.role))
        return [entry for entry in allowed if all(f" {word}" in f" {entry.label.casefold()}" for word in words)]

    named = [Entry(one.name, "Project", link("/", project=one.id)) for one in projects.in_use()] if words else []
    found = sessions.Filter(typed).newest_first(0, SESSIONS_FOUND) if words else sessions.working_roots()
    why = {one: matches[0] for one, matches in search.reasons(typed, found).items() if matches}
    why = {one: match for one, match in why.items() if match.kind != "title"}
    found.sort(key=lambda session: session.id in why)  # Enter is more likely meant for a title
    places = [
        *matching(_PAGES + _SETTINGS if words else _PAGES),
        *matching(named)[:PROJECTS_FOUND],
        *(_session(session, projects, why.get(session.id)) for session in found[:SESSIONS_FOUND]),
    ]
    commands = matching([*(_commands_for(in_hand) if in_hand else ()), *_COMMANDS])
    # Enter takes the first entry. That is a command only if its first word was typed in full, or nothing else matches.
    meant = [entry for entry in commands if words[:1] == entry.label.casefold().split()[:1]]
    entries = [*meant, *places, *(entry for entry in commands if entry not in meant)]
    if words and len(found) == SESSIONS_FOUND:
        entries.append(Entry("All the sessions that match", "Fleet", link("/", q=typed)))
    return HttpResponse(macros("palette").found(entries))


def _session(session: Session, projects: Projects, why: search.Match | None) -> Entry:
    title, href = clip(str(session), 160), f"/sessions/{session.id}"
    hint = f"{why.kind.capitalize()}: {why.text}" if why else projects.of(session).name
    return Entry(title, hint, href, state=shown_state(session))


def _commands_for(session: Session) -> Iterator[Entry]:
    controls, title = offered([session])[session.id], clip(str(session), 60)
    for button in in_toolbar(session, controls):
        if not button.disabled:
            dialog, command = button.dialog and f"{button.dialog}={session.id}", f"{button.command}:{session.id}"
            yield Entry(button.label, title, dialog=dialog, command=command, role=Role.OPERATOR)
