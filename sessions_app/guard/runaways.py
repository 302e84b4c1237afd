"""Finds work that has run away: loops, and trees that grow out of hand."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from sessions_app import clock
from sessions_app.fleet.loops import TRAIL_STEPS, Footprint, Loop, find_loop, footprint
from sessions_app.guard.symptoms import Look, Symptom, Working, code
from sessions_app.models.tables import rows_of
from sessions_app.opencode.facts import Fact, ItemQueued, Usage

LAUNCH_WINDOW = 5 * clock.MINUTE
TRAIL_KEPT = 30 * clock.MINUTE  # after its session last worked
_FINISHED_STEPS = """
    SELECT id, started, streamed, ended, kind, calls, cost, input, output, reasoning, cache_read, cache_write
    FROM sessions_app_step WHERE session_id = %s AND started >= %s AND ended > 0 ORDER BY started DESC LIMIT %s"""


class _Trail:
    """The finished steps since a session was last prompted. A loop may end its turn each time round, and be woken."""

    def __init__(self, run: int) -> None:
        self.began = self.run = run
        self.prompted = self.seen = 0
        self.steps: deque[Footprint] = deque(maxlen=TRAIL_STEPS)
        self.last: tuple[int, str] = (run, "")
        self.read_at: object = None
        self.loop: Loop | None = None


class Loops:
    def __init__(self) -> None:
        self._trails: dict[str, _Trail] = {}

    def hear(self, fact: Fact) -> None:
        if isinstance(fact, ItemQueued) and fact.kind == "user" and (trail := self._trails.get(fact.session_id)):
            trail.prompted = fact.queued

    def __call__(self, look: Look) -> Iterator[Symptom]:
        self._trails = {one: trail for one, trail in self._trails.items() if look.now - trail.seen < TRAIL_KEPT}
        for session in look.working:  # an ask in the middle of a loop does not end it
            if session.state in ("held", "unknown"):
                self._trails.pop(session.id, None)
                continue
            trail = self._trails.get(session.id)
            if trail is None or trail.run < trail.prompted <= session.started:
                trail = self._trails[session.id] = _Trail(session.started)
            trail.run, trail.seen = session.started, look.now
            state = (session.step_id, session.now and session.now["doing"] == "model", look.limits)
            if trail.read_at != state:
                trail.read_at = state
                self._extend(trail, session.id)
                limits = look.limits
                trail.loop = find_loop(list(trail.steps), limits.loop_repeats, limits.poll_seconds, limits.compactions)
            if trail.loop:
                yield _looping(session, trail.began, trail.loop)

    def _extend(self, trail: _Trail, session_id: str) -> None:
        rows = rows_of(_FINISHED_STEPS, session_id, trail.last[0], TRAIL_STEPS)
        for step_id, started, streamed, ended, kind, calls, *used in reversed(rows):
            if step_id != trail.last[1]:
                usage = Usage(*used)
                step = footprint(started, streamed or ended, usage.cost, usage.unpriced, kind, json.loads(calls))
                trail.steps.append(step)
                trail.last = (started, step_id)


def _looping(session: Working, began: int, loop: Loop) -> Symptom:
    calls = [step.said for step in loop.cycle if step.said]
    result = "failure" if any(step.failed for step in loop.cycle) else "result"
    if not loop.cycle:
        headline = f"Compacted {loop.repeats} times with no work between"
    elif len(calls) == 1:
        headline = f"Ran {code(calls[0])} {loop.repeats} times with the same {result}"
    else:
        headline = f"Went round the same {len(loop.cycle)} steps {loop.repeats} times with the same results"
    spent = (sum(step.cost for step in loop.steps), sum(step.unpriced for step in loop.steps))
    evidence = {"repeats": loop.repeats, "calls": calls, "last": loop.steps[-1].started}
    key = f"{session.id}:{began}"
    return Symptom("loop", key, headline, loop.steps[0].started, session.id, evidence=evidence, spent=spent)


def fan_outs(look: Look) -> Iterator[Symptom]:
    live = [session for session in look.working if session.state not in ("held", "unknown")]
    widths, limits = Counter(session.root_id for session in live), look.limits
    depths: dict[str, int] = {}
    for session in live:
        depths[session.root_id] = max(depths.get(session.root_id, 0), session.path.count("/") - 2)
    recent = "SELECT root_id, created FROM sessions_app_session WHERE created > %s AND id != root_id ORDER BY created"
    launches: defaultdict[str, list[int]] = defaultdict(list)
    for root, created in rows_of(recent, look.now - LAUNCH_WINDOW) if live else ():
        launches[root].append(created)
    for root, width in widths.items():
        born, since = len(launches[root]), min(launches[root], default=look.now)
        excesses = [
            (born > limits.fan_launches, f"launched {born:,} subagents in five minutes"),
            (width > limits.fan_width, f"has {width:,} sessions working at once"),
            (depths[root] > limits.fan_depth, f"is {depths[root]} levels deep"),
        ]
        if said := [words for too_much, words in excesses if too_much]:
            evidence = {"launched": born, "working": width, "depth": depths[root]}
            yield Symptom(
                "fan_out", root, f"This tree {' and '.join(said)}", since, root, evidence=evidence, meters=[root]
            )
