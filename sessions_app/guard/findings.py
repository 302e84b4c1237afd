"""Keeps the findings equal to what the detectors see, and raises one alert for each."""

import hashlib
from collections.abc import Sequence

from django.db import transaction

from sessions_app import clock
from sessions_app.guard.alerts import alert_for
from sessions_app.guard.symptoms import Symptom
from sessions_app.models import Alert, Finding, Session, Step
from sessions_app.models.tables import rows_of, table

# A cause that comes back this soon is the same finding: it stays ignored if it was, and alerts nobody again.
SAME_WITHIN = 10 * clock.MINUTE
_COPIED = ("kind", "server", "session_id", "headline", "evidence")


def changes(symptoms: Sequence[Symptom], now: int, *, unsure: set[str]) -> tuple[list[Finding], list[Alert]]:
    """`unsure` are the kinds that could not be looked for this time, and so stay as they are."""
    stored = table(Finding).where("cleared = 0 OR cleared > %s", now - SAME_WITHIN)
    known = {(finding.kind, finding.key): finding for finding in sorted(stored, key=lambda finding: finding.raised)}
    was = {finding.id: table(Finding).values(finding) for finding in stored}
    named = {one for symptom in symptoms for one in (symptom.session_id, *symptom.meters)}
    sessions = {row.id: row for row in table(Session).having("id", named - {""})}

    current: dict[str, Finding] = {}
    alerts = []
    for symptom in symptoms:
        finding = known.get((symptom.kind, symptom.key)) or _raise(symptom, sessions.get(symptom.session_id), now)
        for name in _COPIED:
            setattr(finding, name, getattr(symptom, name))
        if session := sessions.get(symptom.session_id):
            finding.server = session.server
        if finding.cleared:
            finding.cleared, finding.since = 0, symptom.since
        finding.cost, finding.unpriced = symptom.spent or _spent(finding, symptom, sessions)
        if finding.id not in was and finding.id not in current:
            alerts.append(alert_for(finding))
        current[finding.id] = finding
    for finding in stored:
        if not finding.cleared and finding.id not in current and finding.kind not in unsure:
            finding.cleared = now
            current[finding.id] = finding
    return [finding for finding in current.values() if was.get(finding.id) != table(Finding).values(finding)], alerts


def _raise(symptom: Symptom, session: Session | None, now: int) -> Finding:
    line = {row.id: str(row) for row in table(Session).having("id", session.lineage)} if session else {}
    path = [[session_id, line.get(session_id, session_id)] for session_id in session.lineage] if session else []
    identity = hashlib.sha256(f"{symptom.kind} {symptom.key} {now}".encode()).hexdigest()[:20]
    return Finding(id=identity, key=symptom.key, path=path, since=symptom.since, raised=now)


def _spent(finding: Finding, symptom: Symptom, sessions: dict[str, Session]) -> tuple[int, int]:
    if symptom.kind == "unreachable":
        billed = f"SELECT SUM(cost) FROM {Step._meta.db_table} WHERE ended BETWEEN %s AND %s AND server = %s"
        window = (symptom.since, symptom.evidence.get("to", symptom.since))
        return int(rows_of(billed, *window, symptom.server)[0][0] or 0), 0
    totals = {one: [sessions[one].tree_cost, sessions[one].tree_unpriced] for one in symptom.meters if one in sessions}
    for session_id in totals.keys() - finding.baseline.keys():
        since = _billed_since(sessions[session_id], symptom.since)
        finding.baseline = finding.baseline | {session_id: [totals[session_id][0] - since, totals[session_id][1]]}
    cost, unpriced = (
        sum(total[part] - finding.baseline[one][part] for one, total in totals.items()) for part in (0, 1)
    )
    return max(cost, 0), max(unpriced, 0)


def _billed_since(top: Session, since: int) -> int:
    members = Session.objects.filter(root_id=top.root_id, path__contains=f"/{top.id}/", updated__gte=since).values("id")
    return sum(Step.objects.filter(session_id__in=members, ended__gte=since).values_list("cost", flat=True))


@transaction.atomic
def save(findings: list[Finding], alerts: list[Alert]) -> set[str]:
    """Returns the topics that changed."""
    # A person may have ignored one since it was read.
    ignored = set(Finding.objects.filter(id__in=[f.id for f in findings], ignored=True).values_list("id", flat=True))
    for finding in findings:
        finding.ignored = finding.id in ignored
    table(Finding).save(findings)
    Alert.objects.bulk_create(alerts, ignore_conflicts=True)
    topics = {"findings", "fleet", *(f"tree:{finding.path[0][0]}" for finding in findings if finding.path)}
    return (
        topics | ({"alerts"} if alerts else set()) | ({"asks"} if any(f.kind == "stalled" for f in findings) else set())
    )
