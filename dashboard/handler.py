"""Runs each request's middleware and view on one thread, which keeps its connection to the database.

Django's own handler changes threads twice for each middleware, and connects anew for each request.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.db import connection
from django.http import HttpRequest, HttpResponseBase

KEPT_THREADS = 3


class Handler(ASGIHandler):
    def __init__(self) -> None:
        self.load_middleware(is_async=False)
        self._idle = [ThreadPoolExecutor(1, "request") for _ in range(KEPT_THREADS)]

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        if not self._idle:  # A request never waits for another. This one gets a thread that ends with it.
            return await sync_to_async(self.get_response)(request)
        thread = self._idle.pop()
        responding = asyncio.create_task(sync_to_async(self._respond, thread_sensitive=False, executor=thread)(request))
        responding.add_done_callback(lambda _: self._idle.append(thread))
        return await asyncio.shield(responding)  # The thread stays busy even if the client hangs up.

    def _respond(self, request: HttpRequest) -> HttpResponseBase:
        if connection.connection and not connection.is_usable():  # The database has restarted.
            connection.close()
        return self.get_response(request)
