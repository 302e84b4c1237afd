"""Night mode: one cap and one policy for the night, and the earlier ones back in the morning."""

from typing import Any

from pydantic import Field

from sessions_app import clock
from sessions_app.commands import policy
from sessions_app.commands.fields import Name
from sessions_app.commands.pause import Pause
from sessions_app.commands.settings import ChangeSettings
from sessions_app.engine import Engine
from sessions_app.engine.command import Aim, Command, Job
from sessions_app.fleet import amounts
from sessions_app.fleet.budgets import described
from sessions_app.fleet.gating import DAILY_METER
from sessions_app.fleet.periods import local, next_time, time_of_day
from sessions_app.fleet.preferences import Caps, Night, Policy, Preferences
from sessions_app.fleet.refusal import Refusal, validated
from sessions_app.models import Actor, Cause, Record, Role
from sessions_app.queries import rules, sessions
from sessions_app.queries.servers import followed_gates
from sessions_app.tasks import reading

BY_ITS_TIME = Actor("night mode", Cause.POLICY)
USUAL_END, USUAL_CAP = "07:00", Caps(usd=20)
USUAL_POLICY = Policy(
    questions="parent_then_default", permissions="reject", after_seconds=60, runaway="nudge", failures="resume"
)
LONGEST = 4 * clock.DAY  # a long weekend


class StartNight(Command):
    """Put a cap and a policy in force for the whole fleet, until a time. The cap takes the daily budget's place."""

    kind = "start_night"
    label = "Night mode"
    needs = Role.ADMIN
    has_button = False

    ends: Name = Field(USUAL_END, description="A time of day in the zone of Settings, or a length such as 9h")
    caps: Caps = USUAL_CAP
    policy: Policy = Field(Policy(), description="A part that is left out has night mode's usual value")

    def subjects(self, record: Record) -> set[str]:
        return {ChangeSettings.kind}

    @property
    def parts(self) -> dict[str, Any]:
        return USUAL_POLICY.model_dump(exclude_none=True) | self.policy.model_dump(exclude_none=True)

    def _end(self, chosen: Preferences, now: int) -> int:
        if time := time_of_day(self.ends):
            return next_time(time, now, rules.zone(chosen))
        try:
            length = round(amounts.seconds(self.ends) * 1000)
        except ValueError:
            length = 0
        if not 0 < length <= LONGEST:
            raise Refusal("Say when the night ends: a time such as 07:00, or a length such as 9h, up to 96h.", 422)
        return now + length

    async def check(self, engine: Engine, actor: Actor) -> Aim:
        chosen = await reading(rules.preferences)
        if chosen.night:
            raise Refusal("Night mode is on already. End it first.")
        if not self.caps:
            raise Refusal("Give the night a cap: dollars, tokens, time at work or subagents.", 422)
        ends = local(self._end(chosen, engine.now()), rules.zone(chosen))
        return Aim(text=f"Until {ends:%a %H:%M %Z}; {described(self.caps)}; {policy.described(self.parts)}")

    async def run(self, engine: Engine, job: Job) -> str:
        chosen, now = await reading(rules.preferences), job.record.created
        if chosen.night and chosen.night.began != now:
            raise Refusal("Night mode is on already.")
        night = chosen.night or Night(
            began=now,
            ends=self._end(chosen, now),
            policy=validated(Policy, self.parts),
            policy_before=chosen.policy,
            budget_before=chosen.daily_budget,
        )
        await _change(engine, job, night.model_dump(), self.caps, self.parts)
        return f"Night mode is on until {local(night.ends, rules.zone(chosen)):%H:%M %Z}."


class EndNight(Command):
    """Put back the daily budget and the policy from before the night. A part that was changed meanwhile stays."""

    kind = "end_night"
    label = "End night mode"
    needs = Role.ADMIN

    def subjects(self, record: Record) -> set[str]:
        return {ChangeSettings.kind}

    async def check(self, engine: Engine, actor: Actor) -> Aim:
        if not (await reading(rules.preferences)).night:
            raise Refusal("Night mode is not on.")
        return Aim()

    async def run(self, engine: Engine, job: Job) -> str:
        chosen = await reading(rules.preferences)
        if not (night := chosen.night) or night.began > job.record.created:
            return "Night mode has ended."
        if job.record.cause != Cause.PERSON:
            await _keep_paused(engine, job)
        untouched = (
            name
            for name, value in night.policy.model_dump(exclude_none=True).items()
            if getattr(chosen.policy, name) == value
        )
        parts = {name: getattr(night.policy_before, name) for name in untouched}
        said = await _change(engine, job, None, night.budget_before, parts)
        return (
            f"Night mode has ended, and the earlier budget and policy are back. {said.removeprefix('Saved.')}".strip()
        )


async def _keep_paused(engine: Engine, job: Job) -> None:
    """Nobody may be there yet, so what waits at a gate for the night's cap must not go on when the cap goes."""
    waits = (item for gate in await reading(followed_gates) for item in gate.waiting.items())
    capped = await reading(sessions.among, [one for one, wait in waits if wait["meter"].startswith(DAILY_METER)])
    if roots := sorted({session.root_id for session in capped}):
        try:
            await engine.commands.do(Pause(sessions=roots, reason="It reached the night's cap."), job.record.given_by)
        except Refusal as refusal:
            job.warn(f"What waited at the night's cap could not be kept paused. {refusal}")


async def _change(engine: Engine, job: Job, night: dict[str, Any] | None, caps: Caps, parts: dict[str, Any]) -> str:
    """Save all three at once, so that no cap is ever measured against the wrong period."""
    changes = {"night": night, "daily_budget": caps.model_dump(), "policy": parts}
    return await validated(ChangeSettings, {"changes": changes}).run(engine, job)
