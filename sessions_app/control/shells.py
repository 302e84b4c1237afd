"""Moving a blocking call to the background, and killing a shell that runs there."""

from sessions_app.control import runner
from sessions_app.control.actors import Actor
from sessions_app.control.refusal import Refusal
from sessions_app.mirror.servers import client_of
from sessions_app.models import Command, Session, Shell
from sessions_app.tasks import reading


def can_background(session: Session) -> bool:
    return bool(session.now and session.now.get("tool") in ("shell", "subagent") and not session.hold)


async def background(actor: Actor, session_id: str, *, key: str = "") -> Command:
    session = await runner.session(session_id)
    if not session.now or not can_background(session):
        raise Refusal("That session is not waiting on a shell or a subagent.")
    return await runner.submit(runner.draft("background", actor, session, session.now["input"], key))


@runner.carries_out("background", repeatable=False)
async def _background(command: Command) -> str:
    await client_of(command.server).background(command.session_id)
    return "Moved to the background. The session goes on, and is told when it ends."


async def kill_shell(actor: Actor, session_id: str, shell_id: str, *, key: str = "") -> Command:
    session = await runner.session(session_id)
    shell = await reading(Shell.objects.filter(id=shell_id, session_id=session.id).first)
    if shell is None:
        raise Refusal("That shell has ended.")
    where = {"shell_id": shell.id, "directory": shell.directory}
    return await runner.submit(runner.draft("kill_shell", actor, session, shell.command, key, **where))


@runner.carries_out("kill_shell")
async def _kill_shell(command: Command) -> str:
    await client_of(command.server).kill_shell(command.arguments["shell_id"], command.arguments["directory"])
    return "Killed."
