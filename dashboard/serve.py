"""Runs Daphne in this process."""

import ctypes
import errno
import gc
import platform
import socket
import sys
from collections.abc import Callable
from typing import Any

from dashboard.folders import Problem

M_ARENA_MAX = -8
TRIM_SECONDS = 5
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
SOCKET_MESSAGE_BYTES = 64 * 2**20  # Daphne applies it to pushes too, and a region can be thousands of rows


def listen(host: str, port: int) -> socket.socket:
    """Before anything else is set up, so that a busy port is reported at once."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Problem(f"port {port} is in use. Stop what listens there, or choose another with --port.") from None
        cause = (error.strerror or "").partition(" (while")[0]
        raise Problem(f"cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from None
    listener.setblocking(False)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it; a push must not wait
    return listener


def url_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(listener: socket.socket, ready: Callable[[], None]) -> None:
    """Returns after SIGINT or SIGTERM."""
    if _GLIBC:  # Else each thread may get a heap of its own, which keeps its largest size for good.
        _GLIBC.mallopt(M_ARENA_MAX, 1)
    gc.disable()  # until all is imported, which saves a sixth of a start
    from autobahn.websocket.compress import PerMessageDeflateOffer, PerMessageDeflateOfferAccept
    from daphne.server import Server, twisted_loop
    from twisted.internet import reactor as untyped_reactor
    from twisted.internet.defer import Deferred
    from twisted.internet.task import LoopingCall

    from dashboard import runtime
    from dashboard.asgi import application
    from dashboard.bodies import limit_bodies
    from dashboard.warm_up import warm_up

    reactor: Any = untyped_reactor

    def compressed(offers: list[Any]) -> Any:
        offer = next((offer for offer in offers if isinstance(offer, PerMessageDeflateOffer)), None)
        if offer is None:
            return None
        bits = min(offer.request_max_window_bits or 13, 13)  # with `mem_level`, 40 kB for each tab instead of 256
        return PerMessageDeflateOfferAccept(offer, window_bits=bits, mem_level=4)

    def started() -> None:
        server.ws_factory.setProtocolOptions(perMessageCompressionAccept=compressed)
        limit_bodies(server.http_factory)
        reactor.adoptStreamPort(listener.fileno(), listener.family, server.http_factory)
        reactor.addSystemEventTrigger(
            "before", "shutdown", lambda: Deferred.fromFuture(twisted_loop.create_task(runtime.wind_down()))
        )
        twisted_loop.call_soon(runtime.start)
        if _GLIBC:  # It would keep what a burst of work has freed.
            LoopingCall(_GLIBC.malloc_trim, 0).start(TRIM_SECONDS)
        ready()

    warm_up()
    # An ask passes through three threads, and each would otherwise wait up to 5 ms for its turn.
    sys.setswitchinterval(0.001)
    gc.collect()  # a first start leaves much behind, and what is frozen is never freed
    gc.freeze()  # so that a full collection, which stops everything, has little to look at
    gc.set_threshold(10_000)  # at the usual 700, a large page is held up by hundreds of collections
    gc.enable()
    server = Server(
        application,
        endpoints=["adopted"],
        verbosity=0,
        websocket_timeout=-1,
        websocket_max_message_size=SOCKET_MESSAGE_BYTES,
        websocket_max_frame_size=SOCKET_MESSAGE_BYTES,
        ready_callable=started,
    )
    server.endpoints = []  # it insists on one, but the socket is open already
    server.run()
