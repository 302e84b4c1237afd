"""Runs each request's middleware and view on one thread, which keeps its connection to the database.

Django's own handler changes threads twice for each middleware, and connects anew for each request.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.db import connection, connections
from django.http import HttpRequest, HttpResponseBase

from sessions_app.tasks import spawn

KEPT_THREADS = 3


class Handler(ASGIHandler):
    def __init__(self) -> None:
        self.load_middleware(is_async=False)
        self._idle: list[ThreadPoolExecutor] = []

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        thread = self._idle.pop() if self._idle else ThreadPoolExecutor(1, "request")  # so that none waits for another
        # A shutdown cancels what was spawned. Else a view that waits on the event loop would keep the process alive.
        responding = spawn(sync_to_async(self._respond, thread_sensitive=False, executor=thread)(request))
        responding.add_done_callback(lambda _: self._put_back(thread))
        return await asyncio.shield(responding)  # The thread stays busy even if the client hangs up.

    def _respond(self, request: HttpRequest) -> HttpResponseBase:
        if connection.connection and not connection.is_usable():  # The database has restarted.
            connection.close()
        return self.get_response(request)

    def _put_back(self, thread: ThreadPoolExecutor) -> None:
        if len(self._idle) < KEPT_THREADS:
            self._idle.append(thread)
        else:
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)
