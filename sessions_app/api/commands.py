"""Each call waits until its command has settled. Send an `Idempotency-Key` header to make a retry safe."""

from typing import Any

from pydantic import Field

from sessions_app.api.base import Body, key_of, router
from sessions_app.api.shapes import CommandOut, command_out
from sessions_app.control import answer, resume, runner, shells, steer, stop, switch, wrap_up
from sessions_app.control.refusal import Refusal
from sessions_app.models import Command
from sessions_app.queries.activity import receipts
from sessions_app.tasks import reading
from sessions_app.web.access import Request

MOST_SESSIONS = 10_000


async def reported(command: Command) -> Any:
    command = await runner.done(command)
    return command_out(command, (await reading(receipts, [command])).get(command.id))


class AnswerIn(Body):
    answer: dict[str, Any] | None = Field(None, description="For a form: its values, by field key")
    decision: str | None = Field(None, description="For a permission: once, always or reject. For a form: dismiss")
    message: str = Field("", description="What the agent is told with a reject or a dismiss")


@router.post("/asks/{ask_id}/answer", response=CommandOut)
async def answer_ask(request: Request, ask_id: str, body: AnswerIn) -> Any:
    ask = await answer.find(ask_id)
    if body.answer is not None and body.decision is None:
        return await reported(await answer.answer(request.actor, ask, body.answer, key=key_of(request)))
    if body.decision is not None and body.answer is None:
        return await reported(await answer.decide(request.actor, ask, body.decision, body.message, key=key_of(request)))
    raise Refusal("Send either an answer or a decision.", 422)


class StopIn(Body):
    reason: str | None = None
    keep_shells: bool = False
    hold_seconds: float | None = Field(None, description="When the hold expires. By default it does not")


class StopManyIn(StopIn):
    sessions: list[str] = Field([], max_length=MOST_SESSIONS)
    all: bool = False


@router.post("/sessions/{session_id}/stop", response=CommandOut)
async def stop_session(request: Request, session_id: str, body: StopIn = StopIn()) -> Any:  # noqa: B008
    return await stop_many(request, StopManyIn(sessions=[session_id], **body.model_dump()))


@router.post("/stop", response=CommandOut)
async def stop_many(request: Request, body: StopManyIn) -> Any:
    """Stop a selection, or with `all` everything that is working."""
    if body.all == bool(body.sessions):
        raise Refusal("Send either `sessions` or `all`.", 422)
    ids = await stop.all_working() if body.all else body.sessions
    options = body.model_dump(include={"keep_shells", "hold_seconds"})
    return await reported(await stop.stop(request.actor, ids, body.reason or "", **options, key=key_of(request)))


class WrapUpIn(Body):
    text: str = ""
    grace_seconds: float = wrap_up.GRACE_SECONDS


@router.post("/sessions/{session_id}/wrap-up", response=CommandOut)
async def wrap_up_tree(request: Request, session_id: str, body: WrapUpIn = WrapUpIn()) -> Any:  # noqa: B008
    """Answers at once; follow it at `/activity/{id}`."""
    command = await wrap_up.wrap_up(request.actor, session_id, body.text, grace=body.grace_seconds, key=key_of(request))
    return command_out(command)


@router.delete("/sessions/{session_id}/wrap-up", response=CommandOut)
async def cancel_wrap_up(request: Request, session_id: str) -> Any:
    return await reported(await wrap_up.cancel(request.actor, session_id, key=key_of(request)))


class TextIn(Body):
    text: str = ""


class ContinueIn(TextIn):
    via_parent: bool = Field(False, description="Have its parent continue it, so that the result goes up the tree")


class SteerIn(ContinueIn):
    interrupt: bool = False


@router.post("/sessions/{session_id}/continue", response=CommandOut)
async def continue_session(request: Request, session_id: str, body: ContinueIn = ContinueIn()) -> Any:  # noqa: B008
    return await reported(await resume.resume(request.actor, session_id, **body.model_dump(), key=key_of(request)))


@router.post("/activity/{slug:stop_id}/continue", response=CommandOut)
async def continue_all(request: Request, stop_id: str, body: TextIn = TextIn()) -> Any:  # noqa: B008
    """Undo a whole Stop."""
    return await reported(await resume.resume_all(request.actor, stop_id, body.text, key=key_of(request)))


@router.post("/sessions/{session_id}/release", response=CommandOut)
async def release(request: Request, session_id: str) -> Any:
    return await reported(await resume.release(request.actor, session_id, key=key_of(request)))


@router.post("/sessions/{session_id}/steer", response=CommandOut)
async def steer_session(request: Request, session_id: str, body: SteerIn) -> Any:
    actor, key = request.actor, key_of(request)
    if body.interrupt:
        return await reported(await steer.redirect(actor, session_id, body.text, via_parent=body.via_parent, key=key))
    if body.via_parent:
        raise Refusal("`via_parent` goes with `interrupt`: a plain steer leaves the parent's call as it is.", 422)
    return await reported(await steer.steer(actor, session_id, body.text, key=key))


@router.delete("/sessions/{session_id}/inbox/{slug:item_id}", response=CommandOut)
async def withdraw(request: Request, session_id: str, item_id: str) -> Any:
    return await reported(await steer.withdraw(request.actor, session_id, item_id, key=key_of(request)))


@router.post("/sessions/{session_id}/inbox/{slug:item_id}/run", response=CommandOut)
async def run_now(request: Request, session_id: str, item_id: str) -> Any:
    return await reported(await steer.run_now(request.actor, session_id, item_id, key=key_of(request)))


class ModelIn(Body):
    model: str = Field(description="provider/id#variant")
    subtree: bool = False


class ModelManyIn(ModelIn):
    sessions: list[str] = Field([], max_length=MOST_SESSIONS)
    source: str = Field("", alias="from", description="Instead of `sessions`: everything now on this model")


@router.post("/sessions/{session_id}/model", response=CommandOut)
async def switch_model(request: Request, session_id: str, body: ModelIn) -> Any:
    return await switch_many(request, ModelManyIn(sessions=[session_id], **body.model_dump()))


@router.post("/model", response=CommandOut)
async def switch_many(request: Request, body: ModelManyIn) -> Any:
    if bool(body.source) == bool(body.sessions):
        raise Refusal("Send either `sessions` or `from`.", 422)
    ids = await switch.now_on(body.source) if body.source else body.sessions
    return await reported(await switch.switch(request.actor, ids, body.model, below=body.subtree, key=key_of(request)))


@router.post("/sessions/{session_id}/background", response=CommandOut)
async def move_to_background(request: Request, session_id: str) -> Any:
    return await reported(await shells.background(request.actor, session_id, key=key_of(request)))


@router.delete("/sessions/{session_id}/shells/{slug:shell_id}", response=CommandOut)
async def kill_shell(request: Request, session_id: str, shell_id: str) -> Any:
    return await reported(await shells.kill_shell(request.actor, session_id, shell_id, key=key_of(request)))
