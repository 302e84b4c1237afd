"""Reading findings, budgets, policies and allowances."""

from typing import Annotated, Any

from django.http import HttpRequest
from pydantic import BaseModel, Field

from sessions_app.api.base import VIEWER, Limit, Offset, Page, dollars, listed, paged, router
from sessions_app.api.shapes import meters_out
from sessions_app.engine import allowances
from sessions_app.findings.kinds import evidence_of, open_findings
from sessions_app.fleet.preferences import Policy
from sessions_app.models import Finding
from sessions_app.process import engine
from sessions_app.queries import decisions, findings, rules
from sessions_app.queries.params import session_in
from sessions_app.tasks import reading


class FindingOut(BaseModel):
    id: str
    kind: str
    session_id: str | None = Field(description="For a finding about a leaf, the first session that it hits")
    headline: str
    evidence: dict[str, Any]
    since: int
    cost: float = Field(description="Since it began")
    ignored: bool


def _finding_out(finding: Finding) -> dict[str, Any]:
    same = {name: getattr(finding, name) for name in ("id", "kind", "headline", "since", "ignored")}
    session_id = finding.session_id or next(iter(evidence_of(finding).sessions_hit()), None)
    evidence = finding.evidence if isinstance(finding.evidence, dict) else {}
    return same | {"session_id": session_id, "evidence": evidence, "cost": dollars(finding.cost)}


@router.get("/findings", auth=VIEWER, response=Page[FindingOut])
def list_findings(
    request: HttpRequest, session: str = "", ignored: bool = False, limit: Limit = 200, offset: Offset = 0
) -> Any:
    """The open ones, oldest first; with `ignored`, those too."""
    found = open_findings(session_in({"session": session}) if session else None, ignored=ignored)
    return paged(request, found[offset:], offset, limit, _finding_out)


@router.get("/sessions/{session_id}/budget", auth=VIEWER)
def get_budget(request: HttpRequest, session_id: str) -> Any:
    session = session_in({"session": session_id})
    budget = rules.budgets([session.id]).get(session.id)
    return meters_out(rules.meters_now(session, budget.limits) if budget else [])


@router.get("/sessions/{session_id}/policy", auth=VIEWER)
def get_tree_policy(request: HttpRequest, session_id: str) -> Any:
    """What is in force, and under `own` the parts that are set on this session itself."""
    session = session_in({"session": session_id})
    return rules.policy_of(session).model_dump() | {"own": rules.own_policy(session.id)}


@router.get("/sessions/{session_id}/decisions", auth=VIEWER)
def list_decisions(request: HttpRequest, session_id: str, limit: Limit = 200, offset: Offset = 0) -> Any:
    """The asks of a session and all below it that a rule or an agent settled, newest first."""
    found = decisions.in_tree(session_in({"session": session_id}), limit + 1, offset)
    return paged(request, found, offset, limit, decisions.Decision._asdict)


@router.get("/policy", auth=VIEWER, response=Policy)
def get_policy(request: HttpRequest) -> Any:
    return rules.Policies(rules.preferences().policy, []).of([])


@router.get("/away", auth=VIEWER)
def get_away(request: HttpRequest, since: Annotated[int, Field(ge=0, lt=10**14)]) -> Any:
    """What finished, failed, waited and was spent since a moment."""
    found = findings.while_away(since)
    return {
        "finished": found.finished,
        "failed": found.failed,
        "asks": found.asks,
        "still_waiting": found.still_waiting,
        "longest_wait_ms": found.longest_wait,
        "cost": dollars(found.spent.cost),
        "unpriced_tokens": found.spent.unpriced,
        "estimated_cost": dollars(found.spent.estimated),
    }


class AllowanceOut(BaseModel):
    id: str
    scope: str = Field(description="tree or project")
    action: str
    pattern: str
    where: str = Field(description="The root's title, or the project's folder")
    session_id: str | None = Field(description="The root, for a tree's")
    server: int
    actor: str | None
    created: int


@router.get("/allowances", auth=VIEWER, response=Page[AllowanceOut])
async def list_allowances(request: HttpRequest, session: str = "") -> Any:
    """With `session`: those that apply to it. A server that is out of reach is left out, but for its trees'."""
    found = await allowances.listing(
        engine.servers, await reading(session_in, {"session": session}) if session else None
    )
    return listed(one._asdict() for one in found.allowed)
