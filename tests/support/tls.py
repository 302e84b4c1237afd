"""A proxy that ends TLS, as a team's own would."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading

import trustme


@contextlib.contextmanager
def tls_proxy(port):
    """In front of this loopback port. Yields its own URL."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("localhost").configure_cert(context)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", port)) as inner,
            ):
                while True:
                    for end in select.select([outer, inner], [], [])[0]:
                        if not (data := end.recv(2**16)):
                            return
                        (inner if end is outer else outer).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://localhost:{server.server_address[1]}"
        finally:
            server.shutdown()
