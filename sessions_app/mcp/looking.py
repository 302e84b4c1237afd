"""The tools that only look. Whatever another agent wrote is quoted, so that it cannot pose as anything else."""

import asyncio
from collections import defaultdict

from pydantic import Field

from sessions_app import clock
from sessions_app.commands.notices import question_text, quoted
from sessions_app.engine import on_demand
from sessions_app.findings.kinds import evidence_of, open_findings
from sessions_app.fleet.refusal import Refusal
from sessions_app.fleet.steps import attempts_of, failovers, open_calls
from sessions_app.fleet.wording import amount, counted, duration
from sessions_app.mcp.toolbox import Arguments, descendant, tool
from sessions_app.models import Ask, Session
from sessions_app.opencode.text import clip, tail
from sessions_app.process import engine
from sessions_app.queries import asks, prices, rules, sessions, steps
from sessions_app.tasks import reading

RECENT_STEPS = 8


def _summary(session: Session) -> str:
    state = session.state
    if session.blocked_by and state == "blocked":
        state = f"blocked by {session.blocked_by}"
    elif session.hold:
        state = f"{state} (held by {session.hold['actor_kind']})"
    outcome = f", last run {session.outcome}" if session.outcome and not session.running else ""
    counts = {kind.replace("_", " "): count for kind, count in session.usage._asdict().items() if kind != "cost"}
    kinds = ", ".join(f"{kind} {amount(count)}" for kind, count in counts.items() if count)
    used = f"{prices.in_words(session)}; tokens: {kinds or 'none'}"
    where = f"agent {quoted(session.agent, 60)}; in {quoted(session.directory, 200)}"
    return f"{session.id} {quoted(str(session), 80)}: {state}{outcome}; {session.serving}; {used}; {where}"


class ListArguments(Arguments):
    depth: int | None = Field(
        None, ge=1, description="How many levels to go down; 1 is your own children. Default: all"
    )
    state: str = Field("", description="Only these: working, running, asking, blocked, retrying, held, done, failed…")
    limit: int = Field(50, ge=1, le=500)


@tool
async def subagent_list(caller: Session, given: ListArguments) -> str:
    """List your subagents and theirs, running ones first, with state, leaf, cost, tokens, agent, directory and asks."""
    try:
        state = sessions.clean_state("" if given.state.strip().casefold() == "all" else given.state)
    except ValueError as error:
        raise Refusal(str(error)) from None
    return await reading(_listing, caller, state, given)


def _listing(caller: Session, state: str, given: ListArguments) -> str:
    found, total = sessions.descendants(caller, state, given.depth, given.limit)
    notes: defaultdict[str, list[str]] = defaultdict(list)
    for ask in asks.queue(caller):
        notes[ask.session_id].append(f'waits on a {ask.kind}: {quoted(ask.question, 120)} (askID "{ask.id}")')
    for finding in open_findings(caller):
        for session_id in evidence_of(finding).sessions_hit() or [finding.session_id]:
            notes[session_id].append(f"finding {finding.kind}: {quoted(finding.headline, 120)}")
    lines = ["; ".join([_summary(one), f"depth {one.depth - caller.depth}", *notes[one.id]]) for one in found]
    whole = (
        f"That is all {total}."
        if total == len(found)
        else f"Cut short: {len(found)} of {total}. Narrow it by depth or state."
    )
    if not lines:
        return "No descendant matches." if caller.children else "You have no subagents."
    return "\n".join([*lines, whole])


class InspectArguments(Arguments):
    session_id: str
    max_chars: int = Field(4000, ge=200, le=50_000)


@tool
async def subagent_inspect(caller: Session, given: InspectArguments) -> str:
    """See what a descendant is doing: running tools with their output so far, recent tools, last error, latest text,
    open asks, and the summary of its last compaction."""
    session = await descendant(caller, given.session_id)
    underway, compactions = await asyncio.gather(
        on_demand.underway(engine.servers, session),
        engine.servers.client(session.server).latest(session.id, 3, "compaction"),
    )
    recent, waiting = await reading(lambda: (steps.newest_first(session.id, limit=RECENT_STEPS), asks.queue(session)))
    now, share = clock.now(), max(given.max_chars // 5, 40)
    lines = [_summary(session), *(_ask(ask) for ask in waiting[:5])]
    for call in open_calls(underway.step.calls)[:5] if underway.step and session.running else ():
        taken = duration(now - call.get("started", now))
        lines.append(f"Running {call.get('name')} for {taken}: {quoted(call.get('input', ''))}")
    lines += [
        f"Output so far of {quoted(shell.command, 60)}: {quoted(tail(out, share))}" for shell, out in underway.shells
    ]
    if session.last_error:
        lines.append(f"Last error: {quoted(session.last_error[1], share)}")
    if said := underway.draft.text if underway.draft and underway.draft.text else session.said:
        lines.append(f"Latest text: {quoted(tail(said, share))}")
    if done := [call for _, step in reversed(recent) for call in step.calls if "ended" in call][-RECENT_STEPS:]:
        calls = (
            f"{c.get('name')} {quoted(c.get('input', ''), share // 8)}{' (failed)' if 'error' in c else ''}"
            for c in done
        )
        lines.append(f"Recent tools: {', '.join(calls)}")
    if summary := next((message.summary for message in compactions if message.status == "completed"), ""):
        lines.append(f"Last compaction's summary: {quoted(summary, share)}")
    return clip("\n".join(lines), given.max_chars)


def _ask(ask: Ask) -> str:
    if ask.detail.get("question"):
        return f"Open question in {ask.session_id}, which subagent_answer can answer: {question_text(ask)}"
    return f"Open {ask.kind} in {ask.session_id}, which only a person can answer: {quoted(ask.question, 300)}"


@tool
async def model_current(caller: Session, given: Arguments) -> str:
    """Your model, the leaves and failovers of your latest steps, your spend, and what is left of your budget."""
    await engine.gates.catch_up(caller.server)  # the step that is calling has only just been served
    return await reading(_own_state, caller)


def _own_state(caller: Session) -> str:
    lines = [f"Model: {caller.model or 'the default'}{' (from your next step)' if caller.switched else ''}"]
    for number, step in reversed(steps.newest_first(caller.id, limit=5)):
        failed = [f"{tried['leaf']} {tried['status'] or tried['outcome']}" for tried in attempts_of(step)[:-1]]
        before = (
            f" after {'failing over from' if failovers(step) else 'retrying'} {', '.join(failed)}" if failed else ""
        )
        served = f" (served by {quoted(step.served, 200)})" if step.served else ""
        lines.append(f"Step {number}: {step.leaf}{served}{before}")
    below = f"; with {counted(caller.tree_size - 1, 'subagent')}: {prices.in_words(caller, with_subagents=True)}"
    lines.append(f"Spent: {prices.in_words(caller)}{below if caller.children else ''}")
    lines.append(f"Context: {amount(caller.context)} tokens")
    budgets = [
        f"Budget of {'your tree' if top_id == caller.id else f'the tree of {top_id}'}: {meter.left}"
        for top_id, budget in rules.budgets(caller.lineage).items()
        for meter in rules.meters_now(sessions.get(top_id) or caller, budget.limits)
    ]
    chosen = rules.preferences()
    budgets += [
        f"The fleet, under {chosen.fleet_cap}: {meter.left}" for meter in rules.daily_meters(chosen, engine.now())
    ]
    return "\n".join([*lines, *(budgets or ["No budget applies to you."])])
