from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel

from sessions_app import clock
from sessions_app.findings import cards
from sessions_app.findings.base import Kind, Spent, Symptom, code, count, seconds, unticked
from sessions_app.findings.cards import Card, Code, Line, Quote
from sessions_app.findings.look import Look
from sessions_app.fleet.loops import TRAIL_STEPS, Footprint, Loop, LoopLimits, Trail, chant
from sessions_app.fleet.wording import counted
from sessions_app.models import Finding
from sessions_app.opencode.facts import ItemQueued
from sessions_app.opencode.text import clip
from sessions_app.opencode.translate import steady_checksum
from sessions_app.queries.detection import Working, finished_steps, working

TRAIL_KEPT = 30 * clock.MINUTE  # after its session last worked
CALLS_SHOWN = 4
_USUAL = LoopLimits()


class RepeatedCall(BaseModel):
    call: str
    times: int
    wordings: int  # how many different inputs it had
    result: str  # how the latest ended
    failed: bool


class _Report(NamedTuple):
    at: int
    child: str
    says: int


class Looping(Kind):
    """A session does the same again and again, and learns nothing new."""

    kind = "loop"
    label = "Loop"

    repeats: int
    calls: list[str]  # the most repeated first
    last: int  # when the latest repeat began
    latest: list[int] = []  # the same for the last few
    repeated: list[RepeatedCall] = []
    compacting: bool = False
    sentence: str = ""  # set if the loop is within one reply

    class Limits(Kind.Limits):
        loop_repeats: int = count(_USUAL.loop_repeats, "A loop is the same call this many times", 2, 25)
        poll_seconds: float = seconds(_USUAL.poll_seconds, "A repeat after a wait this long is polling")
        compactions: int = count(_USUAL.compactions, "Compactions with little work between", 2, 25)

    class Detector(Kind.Detector):
        hears = (ItemQueued,)

        def __init__(self, start: Look) -> None:
            self._trails: dict[str, _Trail] = {}
            self._reports: dict[str, deque[_Report]] = {}  # those that a session's trail has not been told of yet

        def hear(self, fact: ItemQueued) -> None:
            if fact.source == "subagent":
                report = _Report(fact.queued, fact.sender, steady_checksum(fact.text))
                self._reports.setdefault(fact.session_id, deque(maxlen=TRAIL_STEPS)).append(report)
            elif fact.kind == "user" and (trail := self._trails.get(fact.session_id)):
                trail.prompted = fact.queued

        def detect(self, look: Look) -> Iterator[Symptom]:
            chosen = look.limits_of(Looping.Limits)
            limits = LoopLimits(chosen.loop_repeats, chosen.poll_seconds, chosen.compactions)
            self._trails = {one: trail for one, trail in self._trails.items() if look.now - trail.seen < TRAIL_KEPT}
            self._reports = {
                one: new for one, new in self._reports.items() if new and look.now - new[-1].at < TRAIL_KEPT
            }
            # Sessions that are asking count too, because an ask in the middle of a loop does not end it.
            # So do idle parents: one that launches the same child over and over is hardly ever seen at work.
            for session in working(idle_parents=True):
                if session.state in ("held", "unknown"):
                    self._trails.pop(session.id, None)
                    continue
                trail = self._trails.get(session.id)
                if trail is None or trail.run < trail.prompted <= session.started:
                    trail = self._trails[session.id] = _Trail(session.started, limits)
                elif trail.steps.limits != limits:
                    trail = self._trails[session.id] = _Trail(trail.began, limits)
                trail.run, trail.seen = session.started, look.now
                trail.catch_up(session, self._reports.get(session.id, deque()))
                key = f"{session.id}:{trail.began}"
                if chanting := _chanting(session, key, look):
                    yield chanting
                elif trail.loop and (trail.loop.relaunches or session.working):
                    yield _symptom(session.id, key, trail.loop)

    def card(self, finding: Finding) -> Card:
        lines = [_line(call) for call in self.repeated]
        remedies = [remedy(finding.session_id) for remedy in (cards.stop, cards.steer, cards.switch)]
        return Card(lines, remedies, billed="" if self.sentence else Card.billed)

    def flag(self, finding: Finding) -> Line:
        return [f"Looping · ×{self.repeats}"]


class _Trail:
    """The steps that a session has finished since it was last prompted.

    A trail can span several runs, because a loop may end its turn each time round and be woken by a notice.
    """

    def __init__(self, run: int, limits: LoopLimits) -> None:
        self.began = self.run = run  # when its first run began, and its latest
        self.prompted = self.seen = 0
        self.steps = Trail(limits)
        self.loop: Loop | None = None
        self._last_started, self._last_id = run, ""
        self._read_at: object = None  # the session's state when its steps were last read

    def catch_up(self, session: Working, reports: deque[_Report]) -> None:
        state = (session.step_id, session.now and session.now["doing"] == "model")
        if state == self._read_at:
            return
        for step in finished_steps(session.id, self._last_started, TRAIL_STEPS):
            if step.id != self._last_id:
                while reports and reports[0].at <= step.started:
                    _, child, says = reports.popleft()
                    self.steps.hear_report(child, says)
                times, usage = (step.started, step.streamed, step.ended), step.usage
                self.steps.add(Footprint(*times, usage.cost, usage.unpriced, step.kind == "compaction", step.calls))
                self._last_started, self._last_id = step.started, step.id
        self.loop, self._read_at = self.steps.loop(), state


def _chanting(session: Working, key: str, look: Look) -> Symptom | None:
    writing = session.now and session.now["doing"] in ("text", "reasoning")
    if not writing or not (found := chant(look.draft_ends.get(session.step_id, ""))):
        return None
    sentence, last = clip(found[0], 120), look.draft_heard[session.id]
    began = (session.now or {})["since"]
    evidence = Looping(repeats=found[1], calls=[], last=last, latest=[began], sentence=sentence)
    headline = f"One reply keeps saying “{unticked(sentence)}”"
    return Symptom(evidence, key, headline, began, session.id)


def _symptom(session_id: str, key: str, loop: Loop) -> Symptom:
    shown = loop.calls[:CALLS_SHOWN]
    evidence = Looping(
        repeats=loop.compactions or max((call.times for call in shown), default=loop.steps),
        calls=[call.call for call in shown],
        last=loop.latest[-1],
        latest=loop.latest,
        repeated=[RepeatedCall(**call._asdict()) for call in shown],
        compacting=bool(loop.compactions),
    )
    return Symptom(evidence, key, _headline(loop), loop.since, session_id, spent=Spent(loop.cost, loop.unpriced))


def _headline(loop: Loop) -> str:
    if loop.compactions:
        work = f"only {counted(loop.steps, 'step')} of work" if loop.steps else "no work"
        return f"Compacted {loop.compactions} times with {work} between"
    if len(loop.calls) != 1:
        return f"Went round the same {len(loop.calls)} calls for {loop.steps} steps, with nothing new"
    (call,) = loop.calls
    variants = "" if call.wordings == 1 else ", or nearly that,"
    return f"Ran {code(call.call)}{variants} {call.times} times with the same {'failure' if call.failed else 'result'}"


def _line(call: RepeatedCall) -> Line:
    wordings = f" in {call.wordings} wordings" if call.wordings > 1 else ""
    result = Quote(call.result) if call.result else "no output"
    return [f"{call.times}× ", Code(clip(call.call, 80)), f"{wordings} {'failed:' if call.failed else 'gave'} ", result]
