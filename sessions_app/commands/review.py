"""What a person does with a finished tree: check it, mark it Reviewed, or discard its worktree."""

import asyncio
import contextlib
from typing import Annotated

from django.db.models import F
from pydantic import AfterValidator, BeforeValidator, Field

from sessions_app.commands.fields import SessionCommand
from sessions_app.engine import Engine
from sessions_app.engine.command import Aim, Job
from sessions_app.fleet.paths import path_on_server
from sessions_app.fleet.refusal import Refusal, clean_text
from sessions_app.hub import hub
from sessions_app.models import Actor, Check, Review, Session, Worktree
from sessions_app.opencode import checkouts
from sessions_app.opencode.errors import Refused
from sessions_app.opencode.text import storable
from sessions_app.queries import reviews, sessions
from sessions_app.tasks import reading, writing

CHECK_CHARS = 4000
RESULT_SECONDS = 3  # a check that takes longer is not waited for
CheckLine = Annotated[
    str, BeforeValidator(storable), AfterValidator(lambda typed: clean_text(typed, "a check", most=CHECK_CHARS))
]


class _OfTree(SessionCommand):
    async def check(self, engine: Engine, actor: Actor) -> Aim:
        session = await engine.sessions.get(self.session_id)
        if session.parent_id:
            raise Refusal(f"That is a subagent. Give this to its root, {session.root_id}.", 422)
        return await self.aim(engine, session)

    async def aim(self, engine: Engine, root: Session) -> Aim:
        return Aim([root])


class SetCheck(_OfTree):
    """Say which command checks a tree each time that it goes quiet. An empty one takes the check away."""

    kind = "set_check"
    label = "Set check"

    command: CheckLine
    for_project: bool = Field(False, description="Make it the default of every tree in the same project")

    async def aim(self, engine: Engine, root: Session) -> Aim:
        return Aim([root], self.command)

    async def run(self, engine: Engine, job: Job) -> str:
        await _store(await engine.sessions.get(self.session_id), self.command, for_project=self.for_project)
        whose = "The project's" if self.for_project else "Its"
        return f"{whose} check is {'set' if self.command else 'removed'}."


async def _store(root: Session, command: str, *, for_project: bool) -> None:
    if for_project:
        await writing(Check(Check.of_project(root.project_id), command).save)
        await writing(Check.objects.filter(id=root.id).delete)
    elif command != await reading(reviews.check_of, root):
        await writing(Check(root.id, command).save)
    hub.publish(f"review:{root.id}")


class RunCheck(_OfTree):
    """Run a tree's check, or give it this one. On a tree that is working, it runs when the tree goes quiet."""

    kind = "check"
    label = "Run check"

    command: CheckLine = ""
    for_project: bool = SetCheck.model_fields["for_project"]  # type: ignore[assignment]

    async def aim(self, engine: Engine, root: Session) -> Aim:
        if not (command := self.command or await reading(reviews.check_of, root)):
            raise Refusal("That tree has no check. Give a command, such as pytest -q.", 422)
        if await reading(Worktree.objects.filter(id=root.id, discarded__gt=0).exists):
            raise Refusal("Its worktree was discarded, so there is nothing to check.")
        return Aim([root], command)

    async def run(self, engine: Engine, job: Job) -> str:
        root, command = await engine.sessions.get(self.session_id), job.record.text
        await _store(root, command, for_project=self.for_project)
        stored = Review.objects.defer("changes").filter(id=root.id)
        if root.tree_working or (review := await reading(stored.first)) is None:
            return "The check is set, and runs when the tree next goes quiet."
        if review.checking != command:
            await writing(stored.update, wanted=command, verdict="", due=True, turn=F("turn") + 1)
            hub.publish("reviews due")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RESULT_SECONDS):
                checked = await hub.until(["reviews"], lambda: reading(stored.filter(due=False).first))
                if checked.latest:
                    return checked.latest.said
        return "The check has started. Review shows its result."


class MarkReviewed(_OfTree):
    """Take a tree off Review until it has worked again. With `reviewed` false, put it back."""

    kind = "reviewed"
    label = "Reviewed"

    reviewed: bool = True
    ended: int | None = Field(None, description="The review's `ended`, so that later work is not marked unseen")

    async def aim(self, engine: Engine, root: Session) -> Aim:
        if (review := await reading(reviews.listed, root.id)) is None:
            raise Refusal(await reading(reviews.why_unlisted, root))
        if self.ended not in (None, review.ended):
            raise Refusal("That tree has worked again since. Look at it once more.")
        return Aim([root], "" if self.reviewed else "Undone")

    async def run(self, engine: Engine, job: Job) -> str:
        await _mark(self.session_id, engine.now() if self.reviewed else 0, job.record.actor)
        return "Reviewed." if self.reviewed else "It is back on Review."


async def _mark(root_id: str, moment: int, actor: str) -> None:
    await writing(Review.objects.filter(id=root_id).update, reviewed=moment, reviewed_by=actor)
    hub.publish("reviews", f"review:{root_id}")


class Discard(_OfTree):
    """Remove the worktree that was made for a tree, with all its changes, and mark the tree Reviewed."""

    kind = "discard"
    label = "Discard"

    async def aim(self, engine: Engine, root: Session) -> Aim:
        worktree = await reading(Worktree.objects.filter(id=root.id).first)
        if worktree is None:
            raise Refusal("fleetdeck made no worktree for that tree, and removes no other checkout.")
        if worktree.discarded:
            raise Refusal("Its worktree was discarded already.")
        for one in await reading(sessions.alive):
            if one.working and (
                one.root_id == root.id or path_on_server(one.directory).is_relative_to(worktree.directory)
            ):
                raise Refusal(f"“{one}” is working there. Stop it first.")
        if (review := await reading(reviews.listed, root.id)) and review.checking:
            raise Refusal("Its check is running there. Wait for that to end.")
        return Aim([root], worktree.directory)

    async def run(self, engine: Engine, job: Job) -> str:
        worktree = await reading(Worktree.objects.get, id=self.session_id)
        client = engine.servers.client(job.record.server)
        try:
            await checkouts.remove_worktree(client, worktree.project_id, worktree.directory)
        except Refused:
            if await checkouts.exists(client, worktree.directory):  # else it was removed by other means
                raise
        await writing(Worktree.objects.filter(id=worktree.id).update, discarded=engine.now())
        await _mark(worktree.id, engine.now(), job.record.actor)
        return "The worktree is removed."
