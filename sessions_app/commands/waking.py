"""Lifting holds and starting runs: the work behind Continue, Release, and Raise and continue."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Sequence

from django.db import Error as DatabaseError

from sessions_app.commands import notices
from sessions_app.commands.sending import notify, send
from sessions_app.engine import Engine
from sessions_app.engine.command import Job
from sessions_app.fleet.budgets import used_up
from sessions_app.fleet.refusal import Refusal
from sessions_app.fleet.results import Result
from sessions_app.fleet.trees import parent_in
from sessions_app.fleet.wording import counted
from sessions_app.models import Cause, Hold, Owed, Session
from sessions_app.opencode.client import gone_is_fine
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.queries import reviews, rules
from sessions_app.queries.activity import when_read
from sessions_app.tasks import reading, writing


def of_its_result(session: Session, said: str) -> str:
    """Add a warning to what is said of a run that its parent did not start."""
    return f"{said} Its result will not reach its parent." if session.parent_id and not session.reports else said


async def check_caps(engine: Engine, session: Session) -> None:
    """Refuse to start a session that a budget would stop again at once."""
    if meter := used_up(await reading(rules.meters_over, session, engine.now())):
        by_budget = session.hold and Cause(session.hold["cause"]).is_budget
        held = f"It is held by {session.hold['actor']}" if session.hold and by_budget else "Its budget is used up"
        raise Refusal(f"{held}: {meter} is used. Raise or remove the cap to continue it.")


@contextlib.asynccontextmanager
async def lifting(
    engine: Engine, job: Job, tops: Collection[Hold], sparing: Collection[str] = ()
) -> AsyncIterator[list[Hold]]:
    """Lift these holds and those below them for what is done inside, and put them back unless that succeeds.

    The trees of the sessions in `sparing` stay held.
    """
    # A budget's hold may be younger than the command: whether it can go depends only on its cap.
    given = job.record.created
    if later := next((hold for hold in tops if hold.placed > given and not Cause(hold.cause).is_budget), None):
        raise Refusal(f"It has been stopped since, by {later.actor}.")
    lifted = engine.holds.lift(tops, sparing)
    try:
        yield lifted
    except BaseException:
        engine.holds.place(lifted)
        raise
    if stuck := await engine.holds.undo(lifted):
        job.warn(f"{counted(stuck, 'schedule')} could not be resumed.")


async def release(engine: Engine, job: Job, tops: Collection[Hold]) -> int:
    """Lift these holds and start nothing. Returns how many sessions they held."""
    for top in tops:
        if any(hold.schedules and hold.path.startswith(top.path) for hold in engine.holds.of(top.stop_id).values()):
            engine.servers.client(top.server)  # else its schedules would stay paused, with no hold to remember them
    async with lifting(engine, job, tops) as lifted:
        return len({hold.session_id for hold in lifted})


async def wake(
    engine: Engine, job: Job, session: Session, item_id: str, text: str, restarting: Collection[str] = ()
) -> None:
    """Lift a session's holds, and start a run. `restarting` are the sessions below it that are woken next."""
    await _start(engine, job, [session], item_id, text, restarting)


async def ask_ancestor(
    engine: Engine, job: Job, session: Session, item_id: str, instructions: str, restarting: Collection[str] = ()
) -> str:
    """Have a session continued from above, so that its result goes up the tree. Returns what to tell the person.

    The one asked is the nearest ancestor whose own result still has somewhere to go: one that is running, or the root.
    """
    line = await engine.sessions.find(session.lineage)
    start = max((index for index, above in enumerate(line[:-1]) if above.running and not above.hold), default=0)
    asked, *chain = line[start:]
    own_stops = {hold.stop_id for hold in engine.holds.on(session.id) if _is_undone(job, hold)}
    for above in line[start:-1]:
        if other := next((hold for hold in engine.holds.on(above.id) if hold.stop_id not in own_stops), None):
            raise Refusal(f"“{above}” is held by another Stop, given by {other.actor}. Continue or release that first.")
    text = notices.continue_child([member.id for member in chain], instructions or notices.CARRY_ON)
    await _start(engine, job, line[start:], item_id, text, restarting)
    job.record.report["reader"] = asked.id
    return f"“{asked}” was asked to continue it, and reads that {when_read(asked) if asked.running else 'now'}."


def _is_undone(job: Job, hold: Hold) -> bool:
    """Continue all undoes one Stop. Any other command undoes whichever hold its session."""
    return bool(job.record.arguments.get("stop_id", hold.stop_id) == hold.stop_id)


async def _start(
    engine: Engine, job: Job, line: Sequence[Session], item_id: str, text: str, restarting: Collection[str]
) -> None:
    """Lift the holds of a line of sessions, and wake the first of them."""
    reader = line[0]
    engine.servers.client(reader.server)  # so that no hold is lifted, even for a moment, while it is out of reach
    await check_caps(engine, line[-1])
    if await reading(reviews.discarded, [reader]):
        raise Refusal("Its worktree was discarded, so it has nowhere to work. Launch a new tree.")
    # Any prompt commits a staged revert, which deletes messages. Only a person's Continue on that session may do so.
    chosen = job.record.cause == Cause.PERSON and job.record.kind == "continue" and len(line) == 1
    if not chosen and (reverted := next((member for member in line if member.revert is not None), None)):
        raise Refusal(f"“{reverted}” has a staged revert, which this would commit. Continue that session by itself.")
    tops = [hold for member in line for hold in engine.holds.on(member.id)]
    async with lifting(engine, job, tops, restarting) as lifted:
        # Where results go up by themselves, a subagent above one that is woken needs no picking up either.
        woken = await engine.sessions.find(restarting) if restarting else []
        reporting = {above for one in woken if one.reports for above in one.lineage[:-1]}
        stopped: defaultdict[str, list[str]] = defaultdict(list)
        for hold in lifted:
            if hold.quiet or any(hold.session_id == member.id for member in line):
                continue
            if hold.session_id in reporting:
                with gone_is_fine():
                    notice = notices.restarted(hold.session_id)
                    await notify(engine, job, reader.server, parent_in(hold.path), hold.session_id, notice)
            else:
                stopped[parent_in(hold.path)].append(hold.session_id)

        async def tell_of_children(parent: str) -> None:
            with gone_is_fine():
                notice = notices.stopped_children(list(dict.fromkeys(stopped[parent])))
                await notify(engine, job, reader.server, parent, "children", notice)

        await asyncio.gather(*map(tell_of_children, stopped))
        if not await send(engine, job, reader, item_id, text, wake=True) and lifted:
            # An earlier go arrived after all. Its holds had been put back, so they may have interrupted its run.
            seen = await engine.servers.client(reader.server).session(reader.id)
            if seen and seen.outcome == "interrupted" and seen.finished >= seen.started:
                await send(engine, job, reader, f"{item_id}_again", notices.CARRY_ON, wake=True)


async def pass_result_up(job: Job, session: Session, since: int, passed_on: int = 0) -> None:
    """Where OpenCode gives a parent no result of a run that the parent did not start, the guard will."""
    try:
        if not session.reports:
            await writing(Owed(session.id, since, passed_on).save)
    except DatabaseError:
        job.warn(f"Nothing is being saved, so the result of “{session}” will not reach its parent.")


async def owe_result(engine: Engine, job: Job, session: Session) -> None:
    """Before fleetdeck restarts a subagent, see that its result will go up through each ancestor in turn."""
    if session.reports:
        return
    for member in await engine.sessions.find(session.lineage[1:]):
        if member.id == session.id or not await reading(Owed.objects.filter(id=member.id).exists):
            await pass_result_up(job, member, engine.now(), passed_on=int(member.running))
        if member.id != session.id and member.running:
            with contextlib.suppress(OpenCodeError):
                notice = notices.still_working(member.id)
                await notify(engine, job, member.server, str(member.parent_id), "owing", notice)


async def set_going(engine: Engine, job: Job, text: str = "") -> str:
    """Continue each of a command's targets from the top, with what was running in the background below it."""
    record = job.record
    if not job.again:
        await _add_background_work(engine, job)
    sessions = await engine.sessions.find(job.pending)
    trees: defaultdict[str, list[Session]] = defaultdict(list)
    for session in sorted(sessions, key=lambda session: session.depth):
        trees[session.root_id].append(session)
    asked: list[str] = []

    async def start(session: Session, members: list[Session]) -> Result:
        item_id = f"{record.item_id}_{session.id}"
        below = {one.id for one in members if one is not session and one.path.startswith(session.path)}
        standing = [hold for hold in engine.holds.on(session.id) if _is_undone(job, hold)]
        if session.deleted:
            return Result.DELETED
        if "stop_id" in record.arguments and standing and not standing[0].cut_short:  # the Stop found it idle
            await release(engine, job, standing)
            return Result.RELEASED
        in_background = session.id in record.report.get("background", ())
        if not session.parent_id:
            await wake(engine, job, session, item_id, text or notices.CARRY_ON, below)
        elif not in_background and not (session.reports and not engine.holds.on(session.parent_id)):
            asked.append(await ask_ancestor(engine, job, session, item_id, text, below))
            return Result.PARENT_ASKED
        else:
            since = engine.now()
            await wake(engine, job, session, item_id, text if text and not in_background else notices.CARRY_ON, below)
            await pass_result_up(job, session, since)
            with contextlib.suppress(OpenCodeError):
                await notify(engine, job, session.server, session.parent_id, session.id, notices.restarted(session.id))
        return Result.CONTINUED

    async def start_tree(members: list[Session]) -> None:
        for session in members:
            above = [record.results[one] for one in session.lineage[:-1] if one in record.results]
            if held_up := next((result for result in above if result not in _WENT_ON), None):
                job.note(session.id, Result(held_up))
                continue
            with job.attempt(session.id):
                job.note(session.id, await start(session, members))
            engine.journal.save_record(record)

    await asyncio.gather(*map(start_tree, trees.values()))
    return _summary(job, asked)


_WENT_ON = (Result.CONTINUED, Result.PARENT_ASKED, Result.RELEASED)


async def _add_background_work(engine: Engine, job: Job) -> None:
    """No parent is waiting on these sessions, so waking the top of their tree would leave them stopped."""
    stops = {hold.stop_id for top_id in job.pending for hold in engine.holds.on(top_id) if _is_undone(job, hold)}
    tops = set(job.pending)
    ids = [
        hold.session_id
        for stop_id in stops
        for hold in engine.holds.of(stop_id).values()
        if hold.background
        and hold.session_id not in tops
        and not tops.isdisjoint(hold.path.split("/"))
        and all(other.stop_id in stops for other in engine.holds.on(hold.session_id))
    ]
    if found := [
        session for session in await engine.sessions.find(ids) if session.outcome != "succeeded" or session.running
    ]:
        job.record.targets |= {session.id: str(session) for session in found}
        job.record.report["background"] = [session.id for session in found]
        job.pending += job.record.report["background"]


def _summary(job: Job, asked: list[str]) -> str:
    results = job.record.results
    restarted = sum(results[one] == Result.CONTINUED for one in job.record.report.get("background", ()))
    counts, said = Counter(results.values()), []
    if trees := counts[Result.CONTINUED] - restarted:
        said.append(f"{counted(trees, 'tree')} continued.")
    if (parents := counts[Result.PARENT_ASKED]) == len(asked) == 1:
        said += asked
    elif parents:
        said.append(f"The parents of {counted(parents, 'subagent')} were asked to continue them.")
    if restarted:
        said.append(f"{counted(restarted, 'background subagent')} set going again.")
    if idle := counts[Result.RELEASED]:
        said.append(f"{counted(idle, 'tree')} had not been working, so nothing was started there.")
    return " ".join(said)
