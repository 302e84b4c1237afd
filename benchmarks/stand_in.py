"""A stand-in for OpenCode that sends whatever events it is given, for loads that a real one cannot make on two cores."""

import contextlib
import itertools
import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sessions_app import clock
from sessions_app.demo.proxy import frame
from tests.support import events

STEP_COST = 0.01
_numbers = itertools.count()


class StandIn(ThreadingHTTPServer):
    """One tree of running sessions, each with up to `fan_out` children."""

    daemon_threads = True
    password = "stand-in"

    def __init__(self, size, fan_out=10):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ids = [f"ses_{next(_numbers):026}" for _ in range(size)]
        self.root, self.steps, self.streams, self.outbox = self.ids[0], 0, 0, queue.Queue()
        at = clock.now()
        self.sessions = {
            session_id: {
                "id": session_id,
                "parentID": self.ids[(index - 1) // fan_out] if index else None,
                "title": f"Worker {index}",
                "agent": "worker",
                "model": events.model("lab/big"),
                "location": {"directory": "/p"},
                "time": {"created": at - size + index, "updated": at, "busy": at},
            }
            for index, session_id in enumerate(self.ids)
        }
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.outbox.put(None)
        self.shutdown()
        self.server_close()

    def answer(self, path):
        match path.partition("?")[0].split("/")[2:]:
            case ["info"]:
                return {"version": "2.2.5"}
            case ["debug", "location"]:
                return []
            case ["session"]:
                return {"data": list(self.sessions.values())[:199]}
            case ["session", "active"]:
                return {"data": self.ids}
            case ["session", session_id]:
                return {"data": self.sessions[session_id]}
            case ["session", _, "message" | "inbox"]:
                return {"data": []}

    def send(self, sent):
        self.outbox.put(b"".join(map(frame, sent)))

    def step(self, chunks):
        """The events of the next session's next step: eight, and its chunks of text."""
        session_id, step_id, at = self.ids[self.steps % len(self.ids)], f"msg_{next(_numbers):026}", clock.now()
        step, info = (session_id, step_id, at), self.sessions[session_id]
        turn = self.steps // len(self.ids) + 1
        self.steps += 1
        total = {"cost": STEP_COST * turn, "tokens": events.tokens(1000 * turn)}
        info |= total
        return [
            events.step_started(*step),
            *[events.of_step("text.delta", *step, delta="word ")] * chunks,
            events.of_step("text.ended", *step, text="word " * chunks),
            *events.call(*step, "shell", {"command": f"echo {step_id}"}, step_id),
            events.of_step("step.streamed", *step),
            events.of_step("step.ended", *step, finish="tool-calls", cost=STEP_COST, tokens=events.tokens(1000)),
            events.event("session.usage.updated", at, sessionID=session_id, **total),
        ]

    def ask(self, text):
        form = {"id": f"frm_{next(_numbers):026}", "sessionID": self.ids[-1], "title": text}
        fields = [{"key": "q0", "type": "string", "title": text}]
        self.send([events.event("form.created", clock.now(), form=form | {"fields": fields})])
        return form["id"]

    def close_ask(self, form_id):
        self.send([events.event("form.cancelled", clock.now(), id=form_id, sessionID=self.ids[-1])])


@contextlib.contextmanager
def working(servers, steps_a_second, chunks):
    """Each server takes steps at this rate, whether or not its reader keeps up."""
    over, began, before = threading.Event(), time.monotonic(), [server.steps for server in servers]

    def work():
        while not over.wait(0.01):
            for server, already in zip(servers, before, strict=True):
                while server.steps - already < (time.monotonic() - began) * steps_a_second:
                    server.send(server.step(chunks))

    worker = threading.Thread(target=work)
    worker.start()
    try:
        yield
    finally:
        over.set()
        worker.join()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self.path == "/api/event":
            self._stream()
            return
        answer = self.server.answer(self.path)
        body = json.dumps(answer).encode()
        self.send_response(404 if answer is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self):
        self.server.streams += 1
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        sent = frame(events.event("server.connected", clock.now()))
        while sent is not None:
            self.wfile.write(sent)
            try:
                sent = self.server.outbox.get(timeout=10)
            except queue.Empty:
                sent = frame(None)

    def log_message(self, *arguments):
        """Stay quiet."""
