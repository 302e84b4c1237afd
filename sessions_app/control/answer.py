"""Settling asks: Answer, Dismiss, Allow once, Always allow and Reject."""

from collections.abc import Mapping
from typing import Any

from sessions_app.control import notices, runner
from sessions_app.control.actors import PERSON, Actor
from sessions_app.control.answer_form import AnswerForm, label_of
from sessions_app.control.refusal import Refusal, clean_text
from sessions_app.mirror.servers import flush, follower_of
from sessions_app.models import Ask, Command, Session
from sessions_app.opencode import facts
from sessions_app.opencode.errors import Refused
from sessions_app.opencode.text import clip, one_line, storable
from sessions_app.queries.asks import answer_text, closing
from sessions_app.tasks import reading

_DECISIONS = {
    **dict.fromkeys(["once", "allow once"], "once"),
    **dict.fromkeys(["always", "always allow"], "always"),
    **dict.fromkeys(["reject", "deny"], "reject"),
    "dismiss": "dismissed",
}
_OUTCOMES = {
    "answered": "Answered.",
    "dismissed": "Dismissed.",
    "once": "Allowed once.",
    "always": "Allowed from now on.",
    "reject": "Rejected.",
}


async def find(ask_id: str) -> Ask:
    stored = Ask.objects.filter(id=storable(ask_id))
    await flush({ask.server} if (ask := await reading(stored.first)) else None)
    ask = await reading(stored.first)
    if ask is None:
        raise Refusal(f"There is no ask “{one_line(ask_id, 60)}”.", 404)
    return ask


async def answer(actor: Actor, ask: Ask, given: Mapping[str, Any], *, key: str = "") -> Command:
    if ask.kind != "form":
        raise Refusal("That is a permission. Send a decision: once, always or reject.", 422)
    form = AnswerForm(ask.detail, given)
    if not form.is_valid() and not ask.closed:
        raise Refusal(" ".join(form.problems()), 422)
    return await _submit(actor, ask, "answered", clip(answer_text(form.answer), 8000), key, form.answer)


async def decide(actor: Actor, ask: Ask, decision: str, message: str = "", *, key: str = "") -> Command:
    outcome = _DECISIONS.get(" ".join(decision.replace("_", " ").casefold().split()), "")
    if ask.kind == "form" and outcome not in ("dismissed", "reject"):
        raise Refusal("That is a form. Send an answer, or the decision dismiss.", 422)
    if not outcome:
        raise Refusal("The decision must be once, always or reject.", 422)
    if ask.kind == "permission" and actor.kind != PERSON:
        raise Refusal("Only a person can answer a permission.", 403)
    message = clean_text(message, "a message")
    # Without a message OpenCode ends the agent's run, and leaves it looking cut off.
    if ask.kind == "form":
        return await _submit(actor, ask, "dismissed", message or notices.DISMISSED, key)
    if outcome in ("dismissed", "reject"):
        return await _submit(actor, ask, "reject", message or notices.REJECTED, key)
    return await _submit(actor, ask, outcome, "", key)


async def _submit(actor: Actor, ask: Ask, outcome: str, text: str, key: str, answer: Any = None) -> Command:
    asker = await reading(Session.objects.filter(id=ask.session_id).first)
    target = asker or Session(id="", root_id="", title=one_line(ask.question, 100))
    target.server = ask.server
    arguments = {"ask_id": ask.id, "question": one_line(ask.question, 200), "outcome": outcome, "answer": answer}
    command = runner.draft("answer", actor, target, text, key, **arguments)
    if ask.closed and not await runner.earlier(command):
        raise Refusal(f"Too late, so nothing was sent. {closing(ask)}")
    return await runner.submit(command)


@runner.carries_out("answer", repeatable=False)
async def _answer(command: Command) -> str:
    ask = await find(command.arguments["ask_id"])
    follower = follower_of(ask.server)
    outcome, given = command.arguments["outcome"], command.arguments["answer"]
    try:
        if outcome == "answered":
            await follower.client.reply_to_form(ask.session_id, ask.id, ask.directory, given)
        elif outcome == "dismissed":
            await follower.client.dismiss_form(ask.session_id, ask.id, ask.directory, command.text)
        else:
            await follower.client.decide(ask.session_id, ask.id, outcome, command.text or None)
    except Refused as error:
        if error.status in (404, 409):
            await follower.put([facts.AskClosed(ask.session_id, ask.id, Ask.VANISHED)])
            raise Refusal(f"Too late, so it was not taken. {closing(await find(ask.id))}") from error
        if error.status == 400:
            raise Refusal(_in_the_forms_words(ask, error.reason), 422) from error
        raise
    await follower.put([facts.AskClosed(ask.session_id, ask.id, outcome, given, command.actor)])
    return _OUTCOMES[outcome]


def _in_the_forms_words(ask: Ask, reason: str) -> str:
    """OpenCode names a field by its key, which a person never sees."""
    problem, _, key = reason.rpartition(": ")
    for spec in ask.detail.get("fields", ()):
        if spec["key"] == key:
            pattern = f" {one_line(spec['pattern'], 200)}" if problem.endswith("pattern") else ""
            return f"{label_of(spec)}: {problem}{pattern}."
    return f"OpenCode refused the answer: {reason}"
