"""Notes each model's context size, from the directories that are loaded anyway."""

import asyncio
import contextlib

from sessions_app.fleet.catalog import choices
from sessions_app.hub import hub
from sessions_app.models import Model
from sessions_app.models.tables import table
from sessions_app.opencode.client import Client
from sessions_app.opencode.errors import Refused
from sessions_app.tasks import writing


async def follow_catalogs(client: Client, changed: asyncio.Event) -> None:
    while True:
        changed.clear()
        for directory in await client.directories():
            with contextlib.suppress(Refused):
                offered = [choice for choice in choices(await client.models(directory)) if not choice.variant]
                rows = [Model(choice.name, choice.model.limit.context, bool(choice.price())) for choice in offered]
                await writing(table(Model).save, rows)
        hub.publish("models")
        await changed.wait()
        await asyncio.sleep(0.5)  # directories tend to load together
