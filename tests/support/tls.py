"""A real nginx that ends TLS, set up as the manual says."""

import contextlib
import os
import re
import shutil
import socket
import subprocess

import trustme

from sessions_app.demo.sandbox import free_port
from tests.support.deck import ROOT
from tests.support.waiting import until


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def nginx(folder, upstream):
    """In front of this loopback port. Yields its own URL."""
    program, port = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"), free_port()
    assert program, "nginx is not installed."
    issued = trustme.CA().issue_cert("localhost")
    issued.cert_chain_pems[0].write_to_path(folder / "fleet.example.com.pem")
    issued.private_key_pem.write_to_path(folder / "fleet.example.com.key")
    server = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/teams.md").read_text(), re.DOTALL)[1]
    for written, here in {"443": f"127.0.0.1:{port}", "8470": str(upstream), "/etc/ssl": str(folder)}.items():
        server = re.sub(rf"(?<=[ :]){written}(?=[ ;/])", here, server)
    spools = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {spools} {server} }}"
    (folder / "nginx.conf").write_text(config)
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(lambda: _listens(port))
            yield f"https://localhost:{port}"
        finally:
            process.terminate()
