"""Changing the settings."""

import json
from typing import Any

from django.db import transaction

from sessions_app.commands import budget, policy
from sessions_app.engine import Engine
from sessions_app.engine.command import Aim, Command, Job
from sessions_app.findings.settings import Settings, read_settings
from sessions_app.fleet.budgets import described, used_up
from sessions_app.fleet.catalog import spelt_as
from sessions_app.fleet.gating import DAILY_METER
from sessions_app.fleet.periods import zone_named
from sessions_app.fleet.preferences import Caps
from sessions_app.fleet.refusal import Refusal, validated
from sessions_app.hub import hub
from sessions_app.models import Actor, Role, Setting
from sessions_app.opencode.gate.report import GateState
from sessions_app.queries import prices, rules
from sessions_app.queries.servers import followed
from sessions_app.tasks import reading, writing


class ChangeSettings(Command):
    """Change some of the settings. What is left out stays, also within a budget, the policy or the thresholds."""

    kind = "settings"
    label = "Settings"
    needs = Role.ADMIN

    changes: Settings
    resume: bool = False  # continue what the daily budget holds
    warn: bool = False  # refuse a daily cap that would stop every tree at once

    def _applied(self) -> tuple[Settings, dict[str, str]]:
        """Return the settings as they would be, and each one that would change, in words."""
        before = read_settings().model_dump()
        given = self.changes.model_dump(exclude_unset=True)
        merged = {
            name: (before[name] or {}) | value if isinstance(value, dict) else value for name, value in given.items()
        }
        if "prices" in given:
            known = prices.models_seen() | before["prices"].keys()
            merged["prices"] = before["prices"] | {
                spelt_as(name, known): price for name, price in given["prices"].items()
            }
        for name in merged.keys() & {"parallel", "prices"}:
            merged[name] = {key: value for key, value in merged[name].items() if value}
        after = validated(Settings, before | merged | ({"zone": _zone(given["zone"])} if "zone" in given else {}))
        differing = {name: value for name, value in after.model_dump().items() if value != before[name]}
        return after, {name: _described(getattr(after, name), value, before[name]) for name, value in differing.items()}

    async def check(self, engine: Engine, actor: Actor) -> Aim:
        after, changed = await reading(self._applied)
        if "night" in changed:
            raise Refusal("Night mode is started and ended by calls of its own.", 422)
        if "daily_budget" in self.changes.model_fields_set and (self.resume or self.warn):
            meters = await reading(rules.daily_meters, after, engine.now())
            budget.check_room(meters, "every tree", warn=self.warn, resume=self.resume)
        return Aim(text="; ".join(f"{name.replace('_', ' ')}: {words}" for name, words in changed.items()))

    async def run(self, engine: Engine, job: Job) -> str:
        if not job.record.report.get("saved"):
            after, changed = await reading(self._applied)
            if await reading(rules.full_today):
                job.record.report["paused"] = True
            async with engine.capping:
                await writing(_save, after.model_dump(include=set(changed)), engine.now())
                hub.publish("rules")
            job.record.report["changed"] = list(changed)
            job.saved()
        if "policy" in job.record.report["changed"]:
            await policy.put_in_force(engine, job, [])
        await policy.warn_of_tools(engine, job, self.changes.policy)
        if any(self.changes.parallel.values()):
            await _warn_of_limits(job, [provider for provider, most in self.changes.parallel.items() if most])
        if "prices" in job.record.report["changed"]:
            for unknown in await reading(lambda: sorted(prices.given().keys() - prices.models_seen())[:1]):
                job.warn(f"No model “{unknown}” has been seen, so its price estimates nothing yet.")
        await policy.warn_of_fallbacks(job, self.changes.policy)
        said = ""
        if not self.changes.model_fields_set.isdisjoint({"daily_budget", "zone", "day_starts"}):
            meters = await reading(rules.daily_meters, await reading(rules.preferences), engine.now())
            if meter := used_up(meters):
                how = "paused" if all(map(engine.gates.keeps_caps, engine.servers.known)) else "stopped"
                return f"Saved. {meter} is used already, so every tree is {how}."
            said = await budget.lift(engine, job, budget.DAILY_BUDGET, resume=self.resume)
            if not said and job.record.report.get("paused"):
                said = await budget.after_raise(engine, job, engine.servers.followers, DAILY_METER)
        return said or ("Saved." if job.record.report["changed"] else "Nothing was changed.")


async def _warn_of_limits(job: Job, providers: list[str]) -> None:
    known = {name.partition("/")[0].casefold() for name in await reading(rules.model_names)}
    if ungated := [str(server) for server in await reading(followed) if server.gate == GateState.MISSING]:
        job.warn(f"A limit on parallel requests needs the gate, which is not installed on {', '.join(ungated)}.")
    elif known and (unknown := [provider for provider in providers if provider not in known]):
        job.warn(f"No provider “{unknown[0]}” has been seen. There are: {', '.join(sorted(known))}.")


@transaction.atomic
def _save(values: dict[str, Any], now: int) -> None:
    for name, value in values.items():
        Setting(name, value, now).save()


def _zone(typed: str) -> str:
    try:
        return zone_named(typed).key if typed.strip() else ""
    except ValueError as error:
        raise Refusal(str(error), 422) from None


def _described(setting: object, new: Any, old: Any) -> str:
    if isinstance(setting, Caps):
        return described(setting)
    if isinstance(setting, dict):
        return ", ".join(f"{name} {value}" for name, value in setting.items()) or "none"
    if isinstance(new, dict):
        return policy.described({part: value for part, value in new.items() if value != (old or {}).get(part)})
    return json.dumps(new)
