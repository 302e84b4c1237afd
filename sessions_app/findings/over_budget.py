from collections.abc import Iterator

from sessions_app.findings.base import Kind, Symptom, unticked
from sessions_app.findings.cards import CapField, Card, Remedy
from sessions_app.findings.look import Look
from sessions_app.fleet.budgets import WARNING_SHARE, Meter, tightest
from sessions_app.fleet.gating import DAILY_METER
from sessions_app.models import Finding, Session
from sessions_app.opencode.text import one_line
from sessions_app.queries import rules, sessions
from sessions_app.queries.detection import launcher_past
from sessions_app.queries.servers import followed_gates


class OverBudget(Kind):
    """A budget is nearly used up, or has been reached. A finding with no session is about the fleet's daily budget."""

    kind = "over_budget"
    label = "Budget"
    urgent = True

    cap: str  # the tightest one
    reached: bool
    suggestions: dict[str, str]  # a higher value for each cap that needs one
    launcher: str = ""  # the session that launched, or tried to launch, the subagent that was one too many
    refused: bool = False  # the gate refused that launch, and the tree goes on

    class Detector(Kind.Detector):
        def can_tell(self, look: Look) -> bool:
            return look.budgets is not None

        def detect(self, look: Look) -> Iterator[Symptom]:
            assert look.budgets
            budgets, refusals = look.budgets, list(_refusals(look))
            yield from refusals
            told = {symptom.session_id for symptom in refusals}

            def worth_telling(among: list[Meter], top_id: str) -> Meter | None:
                return tightest(
                    meter for meter in among if meter.reached or meter.kind != "subagents" or top_id not in told
                )

            for tree in budgets.trees:
                meter = worth_telling(tree.meters, tree.session_id)
                if meter and (meter.reached or (meter.share >= WARNING_SHARE and tree.working)):
                    yield _symptom(meter, tree.meters, look.now, tree.paused, session_id=tree.session_id)
            if (meter := worth_telling(budgets.daily, "")) and (meter.reached or meter.share >= WARNING_SHARE):
                yield _symptom(meter, budgets.daily, look.now, budgets.day_paused, day=budgets.day)

    def card(self, finding: Finding) -> Card:
        waits = self.reached and not self.refused
        label = "Raise and continue" if waits else "Raise"
        if finding.session_id:
            command = f"{'raise' if waits else 'budget'}:{finding.session_id}"
            return Card(remedies=[Remedy(label, command=command, style="primary")], caps=self._fields())
        remedy = Remedy(label, command="raise_daily:" if waits else "daily:", style="primary admins")
        return Card(remedies=[remedy], caps=self._fields("admins"), billed="", posts_to="/settings/change")

    def _fields(self, style: str = "") -> list[CapField]:
        return [
            CapField(cap, higher, f"The new cap, in {'dollars' if cap == 'usd' else cap}", style)
            for cap, higher in self.suggestions.items()
        ]


def _symptom(
    meter: Meter, among: list[Meter], now: int, paused: bool, *, session_id: str = "", day: int = 0
) -> Symptom:
    what, how = _whose(session_id), "Paused" if paused else "Stopped"
    headline = f"{how} at {what}: {meter}" if meter.reached else f"At {meter.share:.0%} of {what}: {meter}"
    suggestions = {one.kind: one.suggestion for one in among if one.reached or one is meter}
    evidence = OverBudget(cap=meter.kind, reached=meter.reached, suggestions=suggestions)
    if meter.kind == "subagents" and meter.reached and (launcher := launcher_past(meter.cap, session_id, day)):
        evidence.launcher, headline = launcher.id, f"{headline}. {_named(launcher)} was launching them"
    key = f"{session_id or day}:{meter.kind}:{meter.cap}:{meter.reached}"
    return Symptom(evidence, key, headline, now, session_id, spent=[session_id] if session_id else [])


def _refusals(look: Look) -> Iterator[Symptom]:
    """A refused launch stays a finding until its cap changes, since the tree may well finish without that work."""
    assert look.budgets
    today = {meter.kind: meter.cap for meter in look.budgets.daily}
    for name, refused in {name: one for gate in followed_gates() for name, one in gate.refused.items()}.items():
        top, launcher = None if name.startswith(DAILY_METER) else sessions.get(name), sessions.get(refused["session"])
        if top and not top.deleted and rules.caps_of(top).subagents == refused["cap"]:
            meter = Meter("subagents", refused["cap"], refused["cap"])
        elif name == f"{DAILY_METER}{look.budgets.day}" and "subagents" in today:
            meter = next(meter for meter in look.budgets.daily if meter.kind == "subagents")
        else:
            continue
        if launcher and (top or meter.share >= WARNING_SHARE):
            top_id, higher = top.id if top else "", {meter.kind: meter.suggestion}
            evidence = OverBudget(cap=meter.kind, reached=True, suggestions=higher, launcher=launcher.id, refused=True)
            headline = f"{_named(launcher)} was refused a launch at {_whose(top_id)}: {meter}"
            yield Symptom(evidence, f"{name}:refused:{meter.cap}", headline, look.now, top_id)


def _whose(session_id: str) -> str:
    if session_id:
        return "its budget"
    return "the night's cap" if rules.preferences().night else "the fleet's budget for today"


def _named(session: Session) -> str:
    return f"“{unticked(one_line(str(session), 60))}”"
