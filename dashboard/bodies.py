"""Daphne takes in a whole request body before the application sees any of it, so it needs a limit of its own."""

from typing import Any

from daphne.http_protocol import WebRequest

# Above Django's limit, so that a body that is only somewhat too large still gets Django's full explanation.
MOST_BYTES = 16 * 2**20


class _LimitedRequest(WebRequest):  # type: ignore[misc]
    received = 0

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)
        self._check(length or 0)

    def handleContentChunk(self, data: bytes) -> None:
        self.received += len(data)
        self._check(self.received)
        super().handleContentChunk(data)

    def _check(self, size: int) -> None:
        if size > MOST_BYTES and not self.transport.disconnecting:
            self.transport.write(b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            self.transport.loseConnection()


def limit_bodies(factory: Any) -> None:
    build = factory.buildProtocol

    def build_limited(address: Any) -> Any:
        protocol = build(address)
        protocol.requestFactory = _LimitedRequest
        return protocol

    factory.buildProtocol = build_limited
