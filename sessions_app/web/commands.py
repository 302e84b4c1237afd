"""Every button that changes something posts here, as `do=<verb>:<what it applies to>`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from django.http import HttpResponse, QueryDict
from django.views.decorators.http import require_POST

from sessions_app.control import answer, resume, runner, shells, steer, stop, switch
from sessions_app.control.actors import Actor
from sessions_app.control.refusal import Refusal
from sessions_app.fleet import amounts
from sessions_app.models import Command
from sessions_app.tasks import reading
from sessions_app.web.access import Request
from sessions_app.web.asks import answer_in
from sessions_app.web.regions import live
from sessions_app.web.rendering import macros

_WATCHED = ("stop", "wrap_up")  # these take a while, so their progress is pushed
_SHOWN_IN_PLACE = ("answer", "steer", "withdraw")


@dataclass
class Click:
    actor: Actor
    target: str
    post: QueryDict
    key: str

    def field(self, name: str) -> str:
        return str(self.post.get(name, ""))

    @property
    def text(self) -> str:
        return self.field("text")

    @property
    def session(self) -> str:
        return self.field("session")

    @property
    def sessions(self) -> list[str]:
        """The button's own, or else the selection."""
        return [self.target] if self.target else [str(value) for value in self.post.getlist("selected")]

    def seconds(self, name: str) -> float | None:
        try:
            return amounts.seconds(self.field(name)) if self.field(name).strip() else None
        except ValueError as error:
            raise Refusal(str(error), 422) from None


def _stop(click: Click, *, keep_shells: bool = False) -> Awaitable[Command]:
    reason, seconds = click.field("reason"), click.seconds("hold")
    return stop.stop(click.actor, click.sessions, reason, keep_shells=keep_shells, hold_seconds=seconds, key=click.key)


def _wrap_up(click: Click) -> Awaitable[Command]:
    grace = click.seconds("grace") or stop.GRACE_SECONDS
    return stop.wrap_up(click.actor, click.target, click.field("reason"), grace=grace, key=click.key)


async def _stop_all(click: Click) -> Command:
    ids, keep_shells = await stop.all_working(), bool(click.field("keep"))
    return await stop.stop(click.actor, ids, click.field("reason"), keep_shells=keep_shells, key=click.key)


async def _switch(click: Click) -> Command:
    model = click.field("model") or click.field("typed")
    ids = await switch.now_on(click.field("from")) if click.field("from") else click.sessions
    return await switch.switch(click.actor, ids, model, below=bool(click.field("subtree")), key=click.key)


async def _answer(click: Click) -> Command:
    ask = await answer.find(click.target)
    return await answer.answer(click.actor, ask, answer_in(click.post, ask), key=click.key)


def _decide(decision: str) -> Callable[[Click], Awaitable[Command]]:
    async def decide(click: Click) -> Command:
        return await answer.decide(click.actor, await answer.find(click.target), decision, click.text, key=click.key)

    return decide


VERBS: dict[str, Callable[[Click], Awaitable[Command]]] = {
    "stop": _stop,
    "stop_keeping_shells": lambda c: _stop(c, keep_shells=True),
    "stop_all": _stop_all,
    "wrap_up": _wrap_up,
    "continue": lambda c: resume.resume(c.actor, c.target, c.text, key=c.key),
    "continue_via_parent": lambda c: resume.resume(c.actor, c.target, c.text, via_parent=True, key=c.key),
    "continue_all": lambda c: resume.resume_all(c.actor, c.target, key=c.key),
    "release": lambda c: resume.release(c.actor, c.target, key=c.key),
    "steer": lambda c: steer.steer(c.actor, c.target, c.text, key=c.key),
    "redirect": lambda c: steer.redirect(c.actor, c.target, c.text, key=c.key),
    "redirect_via_parent": lambda c: steer.redirect(c.actor, c.target, c.text, via_parent=True, key=c.key),
    "withdraw": lambda c: steer.withdraw(c.actor, c.session, c.target, key=c.key),
    "run_now": lambda c: steer.run_now(c.actor, c.session, c.target, key=c.key),
    "switch": _switch,
    "background": lambda c: shells.background(c.actor, c.target, key=c.key),
    "kill_shell": lambda c: shells.kill_shell(c.actor, c.session, c.target, key=c.key),
    "answer": _answer,
    **{decision: _decide(decision) for decision in ("dismiss", "once", "always", "reject")},
}


@require_POST
async def command(request: Request) -> HttpResponse:
    verb, _, target = request.POST.get("do", "").partition(":")
    draw = macros("commands")
    try:
        if verb not in VERBS:
            raise Refusal("That is not a command. Reload the page.", 400)
        given = await VERBS[verb](
            Click(request.actor, target, request.POST, request.headers.get("Idempotency-Key", ""))
        )
        if given.kind not in _WATCHED:
            given = await runner.done(given)
    except Refusal as refusal:
        return HttpResponse(draw.refusal(str(refusal)), status=refusal.status)
    if given.status == Command.Status.UNCONFIRMED:
        return HttpResponse(draw.refusal(f"{given.outcome} Sending it again is safe."), status=504)
    if given.kind in _SHOWN_IN_PLACE:
        return HttpResponse()
    return HttpResponse(draw.notice(await reading(live, "notice", id=given.id)))
