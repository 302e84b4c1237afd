"""Keeps libraries from importing parts that fleetdeck never uses. Together they take about 30 MB.

Import this before those libraries.
"""

import sys
from types import ModuleType
from typing import Any

# Whatever imports one of these expects the ImportError that it then gets.
_OPTIONAL = [
    "OpenSSL",  # Twisted's TLS. A proxy does that for fleetdeck.
    "cbor2",  # Autobahn's WAMP
    "_nvx_utf8validator",  # Autobahn's accelerator for what a socket receives, which here is a few bytes
    "_nvx_xormasker",
    "httpx._main",  # httpx's command line
    "uvicorn",  # The MCP SDK's streams would ask it whether it is shutting down.
]
# These must be there to be imported, and nothing in them is called.
_NEVER_CALLED = [
    "autobahn.twisted.wamp",  # This and the next each bring the cryptography package.
    "mcp.server.request_state",  # Only the SDK's high-level server uses it.
    "requests",  # detect-secrets can try a secret on its vendor. Apprise runs in a process of its own.
]


class _Empty(ModuleType):
    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


_unused: dict[str, Any] = dict.fromkeys(_OPTIONAL) | {name: _Empty(name) for name in _NEVER_CALLED}
sys.modules.update(_unused | sys.modules)
