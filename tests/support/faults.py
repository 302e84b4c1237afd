"""A proxy that breaks things on demand."""

import queue
import re
import threading

import httpx

from sessions_app.demo.proxy import HangUp, Proxy, frame


class FaultyProxy(Proxy):
    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.rules = {}  # a pattern for "METHOD path", and what to do with such a request
        self.seen = []
        self.streams = []
        self.down = False

    def answer(self, request):
        line = f"{request.method} {request.url.raw_path.decode()}"
        self.seen.append(line)
        if self.down:
            raise HangUp
        for pattern, rule in list(self.rules.items()):
            if re.search(pattern, line) and (response := rule(request)):
                return response
        return super().answer(request)

    def frames(self, events):
        stream = Stream()
        self.streams.append(stream)
        threading.Thread(target=stream.fill, args=(events,), daemon=True).start()
        while (sent := stream.queue.get()) is not None:
            yield sent

    @property
    def stream(self):
        return self.streams[-1]

    def go_down(self):
        self.down = True
        self.stream.cut()

    def close(self):
        for stream in self.streams:
            stream.cut()
        super().close()

    def pause(self, pattern):
        """Keep matching requests waiting. Returns the events `arrived` and `let_through`."""
        arrived, let_through = threading.Event(), threading.Event()

        def wait(request):
            arrived.set()
            let_through.wait(30)

        self.rules[pattern] = wait
        return arrived, let_through


class Stream:
    def __init__(self):
        self.queue = queue.Queue()
        self.silent = False

    def fill(self, events):
        try:
            for event in events:
                if not self.silent:
                    self.queue.put(frame(event))
        except httpx.HTTPError:
            pass
        if not self.silent:
            self.cut()

    def inject(self, data):
        self.queue.put(data if isinstance(data, bytes) else frame(data))

    def cut(self, last_words=b""):
        self.silent = True
        self.queue.put(last_words)
        self.queue.put(None)


def hang_up(request):
    raise HangUp


def status(code, message="Injected"):
    return lambda request: httpx.Response(code, json={"message": message})
