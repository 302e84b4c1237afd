"""Finds work that is getting nowhere: stalled and repeated asks, silence, and retries that go on."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from sessions_app import clock
from sessions_app.fleet import questions
from sessions_app.fleet.trees import lineage
from sessions_app.fleet.wording import counted
from sessions_app.guard.symptoms import Look, Symptom, Working, code, unticked
from sessions_app.mirror.drafts import drafts
from sessions_app.mirror.servers import client_of, followers
from sessions_app.models import Ask, Command, Session, Shell, Step
from sessions_app.models.tables import table
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.opencode.text import one_line
from sessions_app.tasks import reading

EARLIER_ASKS = 200


def stalled_asks(look: Look) -> Iterator[Symptom]:
    for ask in look.asks:
        if look.older_than(ask.opened, look.limits.stalled_seconds):
            blocks = [title for _, title in ask.path[-1 - ask.blocks : -1]]
            evidence = {"ask_id": ask.id, "blocks": blocks}
            headline = one_line(unticked(ask.question), 200)
            yield Symptom("stalled", ask.id, headline, ask.opened, ask.session_id, ask.server, evidence, (0, 0))


class Reasks:
    def __init__(self) -> None:
        self._judged: dict[str, Symptom | None] = {}

    def __call__(self, look: Look) -> Iterator[Symptom]:
        asked = [ask for ask in look.asks if ask.detail.get("question") and ask.session_id]
        self._judged = {ask.id: self._judged[ask.id] if ask.id in self._judged else _reask(ask) for ask in asked}
        return filter(None, self._judged.values())


def _reask(ask: Ask) -> Symptom | None:
    # Closed before this one's own step could have begun: two siblings that ask the same at once repeat nothing.
    condition = "root_id = %s AND closed > 0 AND kind = 'form' AND opened < %s ORDER BY opened DESC LIMIT %s"
    gist = questions.gist(ask.detail)
    same = [
        a
        for a in table(Ask).where(condition, ask.root_id, ask.opened, EARLIER_ASKS)
        if questions.gist(a.detail) == gist
    ]
    same = [
        earlier for earlier in same if earlier.outcome == Ask.VANISHED or earlier.closed <= ask.opened + clock.SECOND
    ]
    if not same or not _came_to_nothing(same[0]):
        return None
    # One that a person gave, and that did not get through, counts too.
    given = Command.objects.filter(root_id=ask.root_id, kind="answer", created__gte=same[-1].opened).order_by(
        "-created"
    )
    tried = {
        command.arguments["ask_id"]: command.arguments["answer"] for command in given if command.arguments["answer"]
    }
    answer = next(filter(None, (earlier.answer or tried.get(earlier.id) for earlier in same)), None)
    fate = "its answer was lost" if same[0].answer else "it went unanswered"
    headline = f"Asked again after {fate}: {one_line(unticked(ask.question), 160)}"
    evidence = {"ask_id": ask.id, "times": len(same) + 1, "answer": answer}
    return Symptom(
        "reask", ask.id, headline, same[-1].opened, ask.session_id, evidence=evidence, meters=[ask.session_id]
    )


def _came_to_nothing(ask: Ask) -> bool:
    if ask.outcome != "answered":
        return True
    asker = Session.objects.filter(id=ask.session_id).first()
    read = Step.objects.filter(session_id=ask.session_id, started__gt=ask.opened, ended__gt=0, error="")
    if asker is None or read.exists():
        return False
    if asker.finished >= ask.closed:
        return asker.outcome != "succeeded"
    return asker.state == "cut_off" or asker.started > ask.closed  # the run that it answered never ended


class Silences:
    def __init__(self) -> None:
        self._outputs: dict[
            str, tuple[int, int, int]
        ] = {}  # by session: when looked at, what was seen, when it changed

    async def listen_to_shells(self, look: Look) -> None:
        """A shell sends no event when it prints, so one that has run for long is looked at now and then."""
        interval = look.limits.quiet_tool_seconds / 4
        long = {
            s.id: s
            for s in look.running
            if s.now and s.now.get("tool") == "shell" and look.older_than(s.now["since"], interval)
        }
        self._outputs = {session_id: seen for session_id, seen in self._outputs.items() if session_id in long}
        due = [one for one in long if look.older_than(self._outputs.get(one, (0, 0, 0))[0], interval)]
        printed: defaultdict[str, str] = defaultdict(str)
        for shell in await reading(table(Shell).having, "session_id", due, "NOT background") if due else ():
            with contextlib.suppress(OpenCodeError):
                output = await client_of(shell.server).shell_progress(shell.id, shell.directory)
                printed[shell.session_id] += str(output or "")
        for session_id in due:
            _, before, changed = self._outputs.get(session_id, (0, hash(""), 0))
            seen = hash(printed[session_id])
            self._outputs[session_id] = (look.now, seen, changed if seen == before else look.now)

    def __call__(self, look: Look) -> Iterator[Symptom]:
        for session in look.running:
            now = session.now or {}
            if now.get("doing") == "tool":
                heard = max(now["since"], session.updated, self._outputs.get(session.id, (0, 0, 0))[2])
                if look.older_than(heard, look.limits.quiet_tool_seconds):
                    what = code(now["input"] if now["tool"] == "shell" else f"{now['tool']} {now['input']}")
                    yield _silent(session, f"{what} is still running, and has printed nothing new", heard, now["tool"])
            elif now.get("doing") in ("model", "text", "reasoning", "compaction"):
                draft, follower = drafts.get(session.id), followers.get(session.server)
                # What it wrote while fleetdeck was not listening is not known.
                heard = max(
                    now["since"], session.updated, draft.heard if draft else 0, follower.live_since if follower else 0
                )
                if look.older_than(heard, look.limits.silent_seconds):
                    yield _silent(session, "Its model has sent nothing", heard, "")


def _silent(session: Working, headline: str, heard: int, tool: str) -> Symptom:
    return Symptom("silent", f"{session.id}:{tool}", headline, heard, session.id, evidence={"tool": tool}, spent=(0, 0))


def rate_limits(look: Look) -> Iterator[Symptom]:
    on_step = {session.step_id: session for session in look.running}
    hit: defaultdict[str, list[Step]] = defaultdict(list)
    for step in table(Step).where("ended = 0 AND retry_due > 0") if on_step else ():
        long_wait = step.retry_due - step.started >= look.limits.silent_seconds * 1000
        if step.id in on_step and (long_wait or len(step.attempts) >= look.limits.failed_attempts):
            hit[step.attempts[-1]["leaf"]].append(step)
    for leaf, steps in hit.items():
        last = max((step.attempts[-1] for step in steps), key=lambda attempt: attempt["started"])
        how = "is rate limiting" if last["status"] == 429 else "keeps failing for"
        sessions = sorted(step.session_id for step in steps)
        evidence = {
            "leaf": leaf,
            "status": last["status"],
            "message": one_line(last["message"], 200),
            "sessions": sessions,
            "moved": all(on_step[step.id].switched for step in steps),
        }
        evidence["lineages"] = sorted({above for step in steps for above in lineage(on_step[step.id].path)})
        headline = f"{code(leaf)} {how} {counted(len(steps), 'session')}"
        yield Symptom(
            "rate_limited", leaf, headline, min(step.started for step in steps), evidence=evidence, meters=sessions
        )
