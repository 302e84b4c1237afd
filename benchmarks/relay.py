"""The least that any app can take: a bare page, to which each question's text is relayed with nothing stored or drawn."""

import asyncio
import contextlib
import json
import multiprocessing

import httpx
from websockets.asyncio.server import broadcast, serve

from sessions_app.demo.sandbox import free_port

PAGE = """<!doctype html><p id="asked">{}</p>
<script>new WebSocket(`ws://${{location.host}}/ws`).onmessage = ({{ data }}) => (asked.textContent = data)</script>"""


async def _relay(url, password, port, latest, ready):
    def page(connection, request):
        if request.path == "/ws":
            return None
        response = connection.respond(200, PAGE.format(latest))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html"
        return response

    async with (
        serve(lambda socket: socket.wait_closed(), "127.0.0.1", port, process_request=page) as server,
        httpx.AsyncClient(auth=("opencode", password), timeout=None, trust_env=False) as http,
        http.stream("GET", f"{url}/api/event") as events,
    ):
        ready.set()
        async for line in events.aiter_lines():
            if '"form.created"' in line:
                latest = json.loads(line.removeprefix("data:"))["data"]["form"]["fields"][0]["description"]
                broadcast(server.connections, latest)


def _run(*arguments):
    asyncio.run(_relay(*arguments))


@contextlib.contextmanager
def relay(lab, open_question):
    """In a process of its own, as fleetdeck is. Yields the page's URL."""
    spawning, port = multiprocessing.get_context("spawn"), free_port()
    ready = spawning.Event()
    process = spawning.Process(target=_run, args=(lab.url, lab.password, port, open_question, ready))
    process.start()
    try:
        assert ready.wait(30)
        yield f"http://127.0.0.1:{port}/"
    finally:
        process.terminate()
        process.join()
