"""Setting a tree's policy."""

import contextlib
from collections.abc import Mapping
from typing import Any

from sessions_app.commands import session_rules
from sessions_app.commands.fields import SessionCommand
from sessions_app.engine import Engine
from sessions_app.engine.command import Aim, Job
from sessions_app.fleet import catalog
from sessions_app.fleet.preferences import Policy
from sessions_app.fleet.refusal import Refusal
from sessions_app.hub import hub
from sessions_app.models import Actor, Token, TreePolicy
from sessions_app.opencode.config import NAME
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.queries import rules
from sessions_app.queries.servers import followed
from sessions_app.tasks import reading, writing

DIRECTORIES_ASKED = 3  # the tools are usually set up for all of them at once


class SetPolicy(SessionCommand):
    """Set the policy of a session and all below it. A part that is left out stays, and null inherits it again."""

    kind = "policy"
    label = "Policy"
    counts = True

    policy: Policy

    async def check(self, engine: Engine, actor: Actor) -> Aim:
        return Aim([await engine.sessions.get(self.session_id)], described(self.policy.model_dump(exclude_unset=True)))

    async def run(self, engine: Engine, job: Job) -> str:
        own = await reading(rules.own_policy, self.session_id)
        merged = own | self.policy.model_dump(exclude_unset=True)
        parts = {name: value for name, value in merged.items() if value is not None}
        await writing(TreePolicy(self.session_id, parts).save)
        hub.publish("rules", f"session:{self.session_id}")
        await put_in_force(engine, job, [self.session_id])
        await warn_of_tools(engine, job, self.policy)
        await warn_of_fallbacks(job, self.policy)
        return "Policy set."


def described(parts: Mapping[str, Any]) -> str:
    parts = {name: " ".join(value) or "none" if isinstance(value, list) else value for name, value in parts.items()}
    worded = (f"{name.replace('_', ' ')} {'inherited' if value is None else value}" for name, value in parts.items())
    return ", ".join(worded)


async def put_in_force(engine: Engine, job: Job, top_ids: list[str]) -> None:
    if problem := await session_rules.apply_to_trees(engine, top_ids, job):
        job.warn(f"Some sessions do not have it yet, and get it when they can be reached. {problem}")


async def warn_of_fallbacks(job: Job, chosen: Policy) -> None:
    """It is no refusal, since a directory that is not loaded may have models of its own."""
    known = await reading(rules.model_names) if chosen.fallback else set()
    for name in chosen.fallback or ():
        if known and catalog.spelt_as(name, known).partition("#")[0] not in known:
            job.warn(f"No model “{name}” has been seen, so it is skipped wherever it is not offered.")


async def warn_of_tools(engine: Engine, job: Job, chosen: Policy) -> None:
    if chosen.asks_parents and (why := await why_parents_cannot_answer(engine)):
        job.warn(why)


async def why_parents_cannot_answer(engine: Engine) -> str:
    """Return nothing if agents have `subagent_answer`, as far as can be told."""
    if "subagent_answer" in (await reading(rules.preferences)).tools_off:
        return "Parents cannot answer questions: subagent_answer is turned off. Turn it on in Settings."
    connected = []
    for server in await reading(followed):
        with contextlib.suppress(Refusal, OpenCodeError):
            client = engine.servers.client(server.id)
            for directory in (await client.directories())[:DIRECTORIES_ASKED]:
                connected.append(NAME in await client.mcp_servers(directory, "connected"))
    if any(connected) or (not connected and await reading(Token.any_for_agents)):
        return ""
    return "Parents cannot answer questions: agents do not have fleetdeck's tools. Installing the gate brings them."
