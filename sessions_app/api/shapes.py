"""What the API answers with. Money is in dollars, and times are epoch milliseconds."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from sessions_app.api.base import dollars
from sessions_app.engine.command import Command
from sessions_app.fleet.budgets import UNITS, Meter
from sessions_app.fleet.controls import Control
from sessions_app.fleet.prices import Estimate, Prices
from sessions_app.fleet.steps import Call, attempts_of, mark_of
from sessions_app.models import Ask, Record, Server, Session, Step
from sessions_app.opencode.facts import Usage
from sessions_app.queries import activity, prices


class Used(BaseModel):
    cost: float
    tokens: int = Field(description="All kinds but cache reads")
    tokens_by_kind: dict[str, int]
    unpriced_tokens: int = Field(description="Tokens for which no cost was reported, and so are not in `cost`")
    estimated_cost: float = Field(description="Of `estimated_tokens`, at the prices in Settings. Never part of `cost`")
    estimated_tokens: int = Field(description="Those of `unpriced_tokens` whose model has a price in Settings")


def used(usage: Usage, unpriced: int, estimate: Estimate) -> dict[str, Any]:
    kinds = {kind: count for kind, count in usage._asdict().items() if kind != "cost"}
    return {
        "cost": dollars(usage.cost),
        "tokens": usage.tokens,
        "tokens_by_kind": kinds,
        "unpriced_tokens": unpriced,
        "estimated_cost": dollars(estimate.cost),
        "estimated_tokens": estimate.tokens,
    }


class SessionOut(Used):
    id: str
    parent_id: str | None
    root_id: str
    server: int
    title: str
    agent: str
    directory: str
    project_id: str = Field(description="The same in all the worktrees of a repository")
    state: str
    working: bool = Field(description="It runs, asks, or has a shell in the background")
    now: dict[str, Any] | None
    blocked_by: str | None
    hold: dict[str, Any] | None
    gate: dict[str, Any] | None = Field(
        description="Why it is paused or queued; `pausing` while a request is in flight"
    )
    controls: list[Control] = Field(description="What the pages offer to do to it now")
    model: str | None
    switch_pending: bool
    revert_staged: bool = Field(description="Continue commits it")
    leaf: str | None
    tree_working: int = Field(description="How many are working, of it and all below it")
    tree_cost: float
    tree_tokens: int
    tree_unpriced_tokens: int
    tree_estimated_cost: float
    tree_estimated_tokens: int
    error: str | None
    next_try: int | None = Field(description="When the policy `failures: resume` next tries it")
    deleted: bool
    created: int
    updated: int


class MatchOut(BaseModel):
    kind: str = Field(description="title, id, agent, project, model, prompt, reply, file, command or error")
    text: str = Field(description="The words, with what stands around them")


class FoundOut(SessionOut):
    matches: list[MatchOut] = Field(description="Why it matched `q`")


def session_out(row: Session, controls: list[Control], next_tries: Mapping[str, int], given: Prices) -> dict[str, Any]:
    same = ("id", "parent_id", "root_id", "server", "title", "agent", "directory", "state", "working", "now", "hold")
    return {
        **{name: getattr(row, name) for name in (*same, "gate", "tree_tokens", "deleted", "created", "updated")},
        "tree_working": row.tree_working,
        "project_id": row.project_id or row.directory,
        **{name: getattr(row, name) or None for name in ("blocked_by", "model", "leaf", "error")},
        **used(row.usage, row.unpriced, prices.of_models(row.unpriced_models, given)),
        "controls": controls,
        "next_try": next_tries.get(row.id),
        "switch_pending": bool(row.switched),
        "revert_staged": row.revert is not None,
        **tree_spend(row, given),
    }


def tree_spend(row: Session, given: Prices) -> dict[str, Any]:
    below = prices.of_models(row.tree_unpriced_models, given)
    return {
        "tree_cost": dollars(row.tree_cost),
        "tree_unpriced_tokens": row.tree_unpriced,
        "tree_estimated_cost": dollars(below.cost),
        "tree_estimated_tokens": below.tokens,
    }


class AttemptOut(BaseModel):
    leaf: str
    outcome: str
    status: int | None
    message: str
    started: int
    wait: int | None = None
    inferred: bool = Field(False, description="Matched to its step by time, from the fork's attempts API")


class StepOut(Used):
    id: str
    session_id: str
    kind: str
    model: str | None = Field(description="What the session was set to, if fleetdeck saw it")
    leaf: str
    served: str | None = Field(description="The model that the provider's reply named, if it is not the leaf's")
    mark: str | None
    started: int
    ended: int | None
    tools: list[dict[str, Any]]
    attempts: list[AttemptOut]


def calls_out(calls: Sequence[Call]) -> list[dict[str, Any]]:
    """Leave out what is kept only to find loops and edits."""
    hidden = ("asks_like", "gets_like", "result", "edits")
    return [{k: v for k, v in call.items() if k not in hidden} for call in calls]


def step_out(step: Step, given: Prices) -> dict[str, Any]:
    return {
        **{name: getattr(step, name) for name in ("id", "session_id", "kind", "leaf", "started")},
        **used(step.usage, step.usage.unpriced, prices.of_step(step, given)),
        "model": step.model or None,
        "served": step.served or None,
        "mark": mark_of(step) or None,
        "ended": step.ended or None,
        "tools": calls_out(step.calls),
        "attempts": attempts_of(step),
    }


class AskOut(BaseModel):
    id: str
    session_id: str | None
    kind: str = Field(description="form or permission")
    question: str
    opened: int
    path: list[str] = Field(description="Session ids, from the root to the asker")
    blocks: list[str]
    said: str
    dangers: list[str] = Field(description="Short reasons. An empty list says only that none is known")
    detail: dict[str, Any] = Field(description="A form's fields, or a permission's action, resources, save and call")


def ask_out(ask: Ask) -> dict[str, Any]:
    path = [session_id for session_id, _ in ask.path]
    same = {name: getattr(ask, name) for name in ("id", "kind", "question", "opened", "said", "dangers", "detail")}
    return same | {"session_id": ask.session_id or None, "path": path, "blocks": path[-1 - ask.blocks : -1]}


class CommandOut(BaseModel):
    id: str
    kind: str
    actor: str
    actor_kind: str
    session_id: str | None
    text: str
    created: int
    status: str = Field(description="running, done, partial, failed or unconfirmed; for a message, its receipt")
    step: int | None = Field(description="The step that read its message")
    outcome: str
    results: dict[str, str]
    report: dict[str, Any]


def commands_out(records: Sequence[Record]) -> list[dict[str, Any]]:
    receipts = activity.receipts([record for record in records if Command.of_kind(record.kind).has_receipt])
    return [_command_out(record, receipts.get(record.id)) for record in records]


def _command_out(record: Record, receipt: activity.Receipt | None) -> dict[str, Any]:
    same = ("id", "kind", "actor", "actor_kind", "text", "created", "outcome", "results", "report")
    return {name: getattr(record, name) for name in same} | {
        "session_id": record.session_id or None,
        "status": receipt.status if receipt else record.status,
        "step": receipt.step if receipt else None,
    }


def meters_out(meters: list[Meter]) -> dict[str, Any]:
    return {
        m.kind: {"cap": m.cap / UNITS[m.kind], "used": m.used / UNITS[m.kind], "reached": m.reached}
        | ({"estimated": dollars(m.estimated)} if m.estimated else {})
        for m in meters
    }


def server_out(server: Server) -> dict[str, Any]:
    same = (
        "id",
        "url",
        "status",
        "problem",
        "heard",
        "version",
        "skipped",
        "skew",
        "gate",
        "attempts_from",
        "attempts_problem",
    )
    return {"name": str(server), **{name: getattr(server, name) for name in same}}
