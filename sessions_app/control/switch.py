"""Switch model."""

import asyncio
from collections import Counter
from collections.abc import Collection

from sessions_app.control import runner
from sessions_app.control.actors import AGENT, Actor
from sessions_app.control.refusal import Refusal
from sessions_app.fleet import catalog
from sessions_app.fleet.wording import amount, counted, money
from sessions_app.mirror.servers import client_of, flush
from sessions_app.models import Command, Session
from sessions_app.opencode.errors import OpenCodeError, Refused
from sessions_app.opencode.text import storable
from sessions_app.queries import rules
from sessions_app.queries.sessions import on_model, subtree
from sessions_app.tasks import reading

NAME_CHARS = 300


async def offered_to(session: Session) -> list[catalog.Choice]:
    return catalog.choices(await client_of(session.server).models(session.directory))


async def switch(
    actor: Actor, session_ids: Collection[str], model: str, *, below: bool = False, key: str = ""
) -> Command:
    model = storable(model).strip()
    if not 0 < len(model) <= NAME_CHARS:
        raise Refusal("Choose a model first, like provider/model#variant.", 422)
    chosen = await runner.sessions(session_ids)
    if not chosen:
        raise Refusal("Choose at least one session.", 422)
    if below:
        chosen += [member for row in chosen for member in await reading(subtree, row.id)]
    targets = {row.id: row for row in chosen}
    command = runner.draft("switch", actor, chosen[0], model, key, sessions=list(targets))
    return await runner.submit(runner.widen(command, list(targets.values())))


async def now_on(model: str) -> list[str]:
    """Everything that is set to one model, or is being served by one leaf."""
    await flush()
    if found := await reading(on_model, storable(model)):
        return [row.id for row in found]
    raise Refusal(f"Nothing is working or held on “{model.strip()[:NAME_CHARS]}”.")


@runner.carries_out("switch")
async def _switch(command: Command) -> str:
    sessions = await runner.sessions(command.arguments["sessions"])
    places = {(session.server, session.directory): session for session in sessions if not session.deleted}
    catalogs = {place: asyncio.ensure_future(offered_to(session)) for place, session in places.items()}
    allowed = (await reading(rules.preferences)).dearer_models if command.actor_kind == AGENT else None
    problems: list[Exception] = []
    warnings: list[str] = []
    losses: list[int | None] = []

    async def switch_one(session: Session) -> str:
        if session.deleted:
            return "deleted"
        try:
            offered = await catalogs[session.server, session.directory]
            new = catalog.resolve(command.text, offered)
            command.report = command.report | {"model": new.name}
            if new.name == session.model:
                return "unchanged"
            present = session.model or session.leaf
            if allowed is not None and new not in (open_to := catalog.within_reach(present, offered, allowed)):
                others = ", ".join([choice.name for choice in open_to if not choice.variant][:10]) or "none"
                how = "is dearer than" if new.price() else "may be dearer than"
                why = f"{new.name} {how} {present}, and no person has allowed it"
                problems.append(Refusal(f"{why}. You may choose: {others}.", 403))
                return "too_dear"
            await client_of(session.server).set_model(session.id, new.reference)
        except catalog.UnknownModel as error:
            problems.append(Refusal(str(error), 422))
            return "unknown_model"
        except OpenCodeError as error:
            problems.append(error)
            return "deleted" if isinstance(error, Refused) and error.status == 404 else "failed"
        losses.append(catalog.cache_loss(session.context, catalog.find(session.model, offered), new))
        if not new.fits(session.context):
            sizes = f"{amount(session.context)} tokens, and the model takes {amount(new.model.limit.context)}"
            warnings.append(f"The context of “{session}” does not fit: it has {sizes}.")
        return "switched"

    results = await asyncio.gather(*map(switch_one, sessions))
    command.results = {session.id: result for session, result in zip(sessions, results, strict=True)}
    counts = Counter(results)
    if not counts["switched"] + counts["unchanged"]:
        raise problems[0] if problems else Refusal("That session was deleted.", 410)
    name = command.report["model"]
    said = [f"{counted(counts['switched'], 'session')} switched to {name}." if losses else f"Already on {name}."]
    if lost := sum(filter(None, losses)):
        said.append(f"Losing the prompt cache costs about {money(lost)}.")
    if problems:
        said.append(f"{counted(len(problems), 'session')} not switched: {problems[0]}")
    if warnings:
        more = f" Nor do {len(warnings) - 1} more." if len(warnings) > 1 else ""
        command.report = command.report | {"warning": warnings[0] + more}
    return " ".join(said)
