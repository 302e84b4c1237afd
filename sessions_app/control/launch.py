"""Starting a root, with its budget and its policy in force before its first step."""

from collections.abc import Mapping
from typing import Any

from sessions_app.control import budgets, runner, shaping
from sessions_app.control.actors import Actor
from sessions_app.control.refusal import Refusal, clean_text, validated
from sessions_app.fleet import catalog
from sessions_app.fleet.budgets import tightest
from sessions_app.fleet.preferences import Policy
from sessions_app.mirror.servers import client_of
from sessions_app.models import Budget, Command, Session, TreePolicy
from sessions_app.models.tables import table
from sessions_app.opencode import wire
from sessions_app.opencode.errors import Refused
from sessions_app.opencode.text import one_line, storable
from sessions_app.queries import rules
from sessions_app.tasks import reading, writing

PROMPT_CHARS = 100_000


def clean_directory(typed: str) -> str:
    directory = storable(typed).strip().strip("\"'")
    if not (directory.startswith(("/", "\\\\")) or directory[1:3] in (":\\", ":/")) or len(directory) > 4096:
        raise Refusal("Give the directory's full path on the server's machine, like /home/you/project.", 422)
    return str(directory.rstrip("/") or "/")


async def offered_in(server: int, directory: str) -> tuple[list[wire.Agent], list[catalog.Choice]]:
    """Boots the directory."""
    client = client_of(server)
    try:
        return await client.agents(directory), catalog.choices(await client.models(directory))
    except Refused as refusal:
        if refusal.status != 404:
            raise
        raise Refusal(f"OpenCode has no directory {directory}.", 422) from None


async def launch(
    actor: Actor,
    server: int,
    directory: str,
    prompt: str,
    *,
    title: str = "",
    agent: str = "",
    model: str = "",
    budget: Mapping[str, Any] | None = None,
    policy: Mapping[str, Any] | None = None,
    key: str = "",
) -> Command:
    """Without an agent, a model or a title, OpenCode chooses."""
    prompt = clean_text(prompt, "a prompt", required=True, most=PROMPT_CHARS)
    chosen = await reading(rules.preferences)
    if (meter := tightest(await reading(rules.daily_meters, chosen))) and meter.reached:
        raise Refusal(f"The daily budget is used up: {meter}. Raise it in Settings first.")
    arguments: dict[str, Any] = {
        "directory": clean_directory(directory),
        "named": one_line(storable(title), 300),
        "agent": one_line(storable(agent), 300),
        "model": one_line(storable(model), 300),
        "caps": budgets.caps_from(budget or {}, chosen.default_budget).model_dump(exclude_none=True),
        "policy": validated(Policy, policy or {}).model_dump(exclude_none=True),
    }
    unborn = Session(id="", root_id="", server=server, title=arguments["named"] or one_line(prompt, 80))
    return await runner.submit(runner.draft("launch", actor, unborn, prompt, key, **arguments))


@runner.carries_out("launch")
async def _launch(command: Command) -> str:
    given, client = command.arguments, client_of(command.server)
    agents, models = await offered_in(command.server, given["directory"])
    agent = next((offered.id for offered in agents if offered.id.casefold() == given["agent"].casefold()), None)
    if given["agent"] and not agent:
        raise Refusal(f"There is no agent “{given['agent']}”. There are: {', '.join(a.id for a in agents)}.", 422)
    try:
        model = catalog.resolve(given["model"], models) if given["model"] else None
    except catalog.UnknownModel as error:
        raise Refusal(str(error), 422) from None

    session_id = f"ses_fd{command.id}"  # the same at each try, so that a retry launches once
    await writing(table(TreePolicy).save, [TreePolicy(session_id, given["policy"])] if given["policy"] else [])
    await writing(table(Budget).save, [Budget(session_id, given["caps"])])
    if await client.session(session_id) is None:
        await client.create(
            session_id, given["directory"], given["named"] or None, agent, model.reference if model else None
        )
    session = await runner.session(session_id)
    command.session_id = command.root_id = session_id
    await budgets.save(Budget(session_id, given["caps"]), session)
    if problem := await shaping.shape([session]):
        raise Refusal(f"It was not started, since its policy could not be put in force. {problem}", 503)
    if "usd" in given["caps"] and "tokens" not in given["caps"] and model and not model.price():
        command.report = {"warning": budgets.CANNOT_BIND}
    await client.tell(session_id, command.item_id, command.text, actor=command.actor, notice=False, wake=True)
    return "Launched."
