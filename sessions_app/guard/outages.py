"""Finds what was left lying: runs that nothing resumed, servers that nothing guards, holds that keep being tried."""

from collections import defaultdict
from collections.abc import Iterator

from sessions_app import clock
from sessions_app.control.holds import holds
from sessions_app.fleet.wording import counted, duration
from sessions_app.guard.symptoms import Look, Symptom, unticked, working
from sessions_app.models import Finding, Server, Session
from sessions_app.models.tables import table
from sessions_app.opencode.text import one_line

REMEMBERED = 7 * clock.DAY
STORM_WINDOW = 5 * clock.MINUTE
GAP_SHOWN = clock.HOUR


class CutOffs:
    def __init__(self) -> None:
        stored = table(Finding).where("cleared = 0 AND kind = 'cut_off'")
        self._first_seen = {session_id: 0 for finding in stored for session_id in finding.evidence["sessions"]}

    def __call__(self, look: Look) -> Iterator[Symptom]:
        # Unknown, and not running: it was cut off when its server was last heard.
        states = "state = 'cut_off' OR state = 'failed' AND id = root_id OR state = 'unknown' AND NOT running"
        left = f"({states}) AND updated > %s AND NOT archived AND NOT deleted"
        found = [
            session
            for session in table(Session).where(left, look.now - REMEMBERED)
            # What ended before fleetdeck first ran is history.
            if session.server in look.servers
            and (session.seen_running or _last_ran(session) > look.servers[session.server].first_heard > 0)
            and not (session.state == "failed" and look.now - session.finished > REMEMBERED)
        ]
        self._first_seen = {session.id: self._first_seen.get(session.id, look.now) for session in found}
        parents = {row.id: row for row in table(Session).having("id", {s.parent_id for s in found if s.parent_id})}
        trees: defaultdict[str, list[Session]] = defaultdict(list)
        for session in found:
            parent = parents.get(session.parent_id or "")
            went_on = parent and (parent.running or parent.finished > session.updated)
            if not went_on and look.older_than(self._first_seen[session.id], look.limits.cut_off_seconds):
                trees[session.root_id].append(session)
        for members in trees.values():
            top = min(members, key=lambda member: (member.depth, member.created))
            failed, more = (
                top.state == "failed",
                f", and {len(members) - 1} more in its tree" if len(members) > 1 else "",
            )
            reason = top.error or (top.last_error[1] if top.last_error else "no reason was reported")
            error, since = one_line(unticked(reason), 200), top.finished if failed else top.updated
            headline = f"Failed: {error}" if failed else f"A restart ended its run{more}, and nothing resumed it"
            evidence = {"failed": failed, "sessions": [member.id for member in members], "root": not top.parent_id}
            yield Symptom(
                "cut_off", f"{top.id}:{top.started}", headline, since, top.id, evidence=evidence, spent=(0, 0)
            )


def _last_ran(session: Session) -> int:
    """Not `updated`, which a new title or a permission rule moves too."""
    return max(session.started, session.finished)


class Outages:
    """While a server with work is out of reach; and for a while afterwards, from when to when."""

    def __init__(self) -> None:
        """Before any follower starts, while the database still says how things were when fleetdeck last ran."""
        self._started = clock.now()
        # By server: when it was last heard, and whether that was before fleetdeck itself went down.
        self._lost = {server.id: (server.heard, True) for server in table(Server).where("followed AND heard > 0")}
        self._had_work = {session.server for session in working()}
        stored = table(Finding).where("cleared = 0 AND kind = 'unreachable'")
        self._past = {f.key: _gap(f.server or 0, f.headline, f.evidence) for f in stored if f.evidence.get("to")}

    def __call__(self, look: Look) -> Iterator[Symptom]:
        with_work = {session.server for session in look.working}
        for server in look.servers.values():
            since, own = self._lost.get(server.id, (server.heard, False))
            mattered = server.id in with_work | self._had_work and since > 0
            long = mattered and look.older_than(since, look.limits.unreachable_seconds)
            if not server.live and server.heard > since:  # it came back, and went again, between two looks
                self._lost[server.id] = server.heard, False
            elif not server.live:
                self._lost[server.id] = since, own
                self._had_work |= with_work & {server.id}
                if long and look.older_than(self._started, look.limits.unreachable_seconds):
                    headline = f"OpenCode ({server}) is out of reach with work running, so nothing guards that work"
                    yield _gap(server.id, headline, {"from": since, "problem": server.problem})
            elif self._lost.pop(server.id, None):
                self._had_work.discard(server.id)
                if long:
                    cause = "fleetdeck was down" if own else f"OpenCode ({server}) was out of reach"
                    headline = f"{cause} for {duration(look.now - since)}, and nothing guarded the work meanwhile"
                    gap = _gap(server.id, headline, {"from": since, "to": look.now})
                    self._past[gap.key] = gap
        self._past = {key: gap for key, gap in self._past.items() if look.now - gap.evidence["to"] < GAP_SHOWN}
        yield from self._past.values()


def _gap(server: int, headline: str, evidence: dict[str, int | str]) -> Symptom:
    since = int(evidence["from"])
    return Symptom("unreachable", f"{server}:{since}", headline, since, server=server, evidence=evidence)


def wake_storms(look: Look) -> Iterator[Symptom]:
    for hold in holds.woken():
        if hold.wakes >= look.limits.wakes and look.now - hold.woken < STORM_WINDOW:
            headline = f"Held, and woken {counted(hold.wakes, 'time')}. Each wake can cost a model request"
            session_id, evidence = hold.session_id, {"wakes": hold.wakes, "woken": hold.woken}
            yield Symptom(
                "wake_storm", session_id, headline, hold.placed, session_id, evidence=evidence, meters=[session_id]
            )
