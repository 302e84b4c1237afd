"""The `fleetdeck` command."""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from dashboard import folders, serve, storage
from dashboard.folders import Problem
from sessions_app.opencode.discovery import clean_url

DEFAULT_PORT = 8470
ROLES = ("viewer", "operator", "admin", "agent")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fleetdeck: {message}. See `fleetdeck --help`.\n")


def _parser() -> argparse.ArgumentParser:
    # A flag counts before or after the subcommand, so none may have a default that overwrites the other.
    anywhere = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    anywhere.add_argument("--data-dir", metavar="DIR", help=f"where it keeps its database ({folders.data_dir()})")
    listening = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    listening.add_argument("--host", help="the address to listen on (127.0.0.1)")
    listening.add_argument("--port", help=f"the port to listen on ({DEFAULT_PORT})")
    following = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    following.add_argument(
        "--server",
        action="append",
        metavar="URL",
        help="an OpenCode server to follow, with OPENCODE_PASSWORD as its password (the local service)",
    )
    following.add_argument("--ledger", metavar="FILE", help="the fork's database, for the first server's attempts")

    parser = _Parser(
        prog="fleetdeck",
        description="The control room for OpenCode agent fleets. With no command, it serves the pages.",
        epilog="Every flag has a variable: --data-dir is FLEETDECK_DATA_DIR, and so on.",
        parents=[listening, anywhere, following],
    )
    parser.add_argument("--version", action="version", version=f"fleetdeck {version('fleetdeck')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    commands.add_parser("demo", parents=[listening, anywhere], help="run on a sandboxed OpenCode with a scripted fleet")
    commands.add_parser("link", parents=[listening, anywhere], help="print a new one-time sign-in link")
    token = commands.add_parser("token", parents=[anywhere], help="print a new API token")
    token.add_argument("--role", default=argparse.SUPPRESS, help=f"{', '.join(ROLES)} (operator)")
    token.add_argument("--name", default=argparse.SUPPRESS, help="what Activity calls its commands' actor")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    given = vars(_parser().parse_args(arguments))
    command = given.pop("command")
    if command == "demo":  # it must not meet the user's own data, whatever their environment says
        for name in [name for name in os.environ if name.startswith("FLEETDECK_")]:
            if name not in ("FLEETDECK_HOST", "FLEETDECK_PORT", "FLEETDECK_CACHE_DIR"):
                del os.environ[name]
    try:
        if "server" in given:
            given["server"] = _cleaned(given["server"])
        for name, value in given.items():
            os.environ[f"FLEETDECK_{name.upper()}"] = " ".join(value) if isinstance(value, list) else value
        {None: _serve, "demo": _demo, "link": _link, "token": _token}[command]()
    except Problem as problem:
        sys.exit(f"fleetdeck: {problem}")
    except KeyboardInterrupt:
        sys.exit(130)


def _option(name: str, default: str = "") -> str:
    return os.environ.get(f"FLEETDECK_{name}", "").strip() or default


def _cleaned(urls: Sequence[str]) -> list[str]:
    try:
        return [clean_url(url) for url in urls]
    except ValueError as error:
        raise Problem(f"--server: {error}.") from None


def _port() -> int:
    port = _option("PORT", str(DEFAULT_PORT))
    if not port.isdecimal() or int(port) > 65535:
        raise Problem(f"--port: {port!r} is not a number from 0 to 65535.")
    return int(port)


def _serve(fleet: contextlib.AbstractContextManager[object] | None = None) -> None:
    _cleaned(_option("SERVER").replace(",", " ").split())
    port = _port()
    with storage.claimed(folders.data_dir()), serve.listen(_option("HOST", "127.0.0.1"), port) as listener:
        url = serve.url_of(*listener.getsockname()[:2])
        storage.note_url(url)
        with fleet or contextlib.nullcontext():
            storage.open_database()
            link = _sign_in_link(url)
            serve.serve(listener, lambda: print(f"fleetdeck is listening. Sign in once with:\n{link}", flush=True))


def _demo() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # as for Ctrl-C: leave no process behind
        signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    with tempfile.TemporaryDirectory(prefix="fleetdeck-demo-", ignore_cleanup_errors=True) as scratch:
        folder = Path(os.environ.setdefault("FLEETDECK_DATA_DIR", f"{scratch}/data"))
        storage.mark_as_demo(folder.expanduser())
        _serve(_demo_fleet(Path(scratch, "home")))


@contextlib.contextmanager
def _demo_fleet(home: Path) -> Iterator[None]:
    from sessions_app.demo.fleet import demo_fleet
    from sessions_app.demo.install import OpenCodeMissing

    try:
        with demo_fleet(home) as environment:
            os.environ.update(environment)
            print(f"The demo's own OpenCode is running. Its data folder is {folders.data_dir()}", file=sys.stderr)
            yield
    except OpenCodeMissing as error:
        raise Problem(str(error)) from None


def _sign_in_link(url: str) -> str:
    from sessions_app.web.access import owner, sign_in_path

    return url + sign_in_path(owner())


def _link() -> None:
    storage.open_database()
    noted = "" if _option("HOST") or _option("PORT") else storage.noted_url()
    print(_sign_in_link(noted or serve.url_of(_option("HOST", "127.0.0.1"), _port())))


def _token() -> None:
    role = _option("ROLE", "operator").casefold()
    if role not in ROLES:
        raise Problem(f"--role: {role!r} is not one of {', '.join(ROLES)}.")
    storage.open_database()
    from sessions_app.models import Token

    print(Token.issue(role=role, name=_option("NAME", f"{role} token")[:100])[1])
