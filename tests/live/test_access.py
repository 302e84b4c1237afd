import contextlib
import json
import stat
from socket import create_connection

import psutil
import pytest
from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.uri import parse_uri

from tests.support.deck import cookie_header
from tests.support.lab import SLEEPING


def test_it_listens_on_loopback_only_and_keeps_its_folder_private(deck):
    listening = [c.laddr.ip for c in psutil.Process(deck.process.pid).net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    private = [deck.data, deck.data / "secret", *deck.data.glob("*.sqlite3*")]
    assert [path.name for path in private if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_secrets_are_stored_only_as_hashes(deck, lab):
    secrets = [deck.token("viewer"), deck.output("link").rpartition("/")[2], lab.password]
    stored = b"".join(path.read_bytes() for path in deck.data.glob("*.sqlite3*"))
    assert [secret for secret in secrets if secret.encode() in stored] == []


def test_pages_carry_a_strict_policy_and_refuse_a_foreign_host(deck):
    policy = deck.page("/inbox/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    refused = deck.http.get("/", headers={"Host": "rebound.example", "Cookie": cookie_header(deck.cookies())})
    assert refused.status_code == 400
    assert "To reach it as “rebound.example”, start it with that URL as --public-url." in refused.json()["detail"]


def test_a_command_needs_the_csrf_token_and_its_own_origin(deck, lab):
    session = lab.run({"Sleeper": [SLEEPING]})
    deck.reaches(session, "running")
    token = next(value for name, value in deck.cookies().items() if "csrf" in name)

    def post(**headers):
        headers["Cookie"] = cookie_header(deck.cookies())
        return deck.http.post("/commands", data={"do": f"stop:{session}"}, headers=headers).status_code

    assert post(Origin=deck.url) == 403
    assert post(Origin=f"http://127.0.0.1:{deck.port + 1}", **{"X-CSRFToken": token}) == 403
    assert deck.items("/activity", session=session) == []
    assert post(Origin=deck.url, **{"X-CSRFToken": token}) == 200


def test_a_socket_needs_the_cookie_and_an_origin_with_the_same_port(deck):
    for origin, cookies in (
        (deck.url, {}),
        (f"http://127.0.0.1:{deck.port + 1}", deck.cookies()),
        (None, deck.cookies()),
    ):
        with pytest.raises(InvalidStatus):
            deck.socket(cookies=cookies, origin=origin).__enter__()
    with deck.socket("count") as socket:
        assert "now" in json.loads(socket.recv(5))
        assert json.loads(socket.recv(5))["pushes"][0]["order"] == ["needs-count"]
        socket.send(json.dumps({"show": ["no-such-region"]}))
        with pytest.raises(ConnectionClosed):
            socket.recv(5)


def test_the_api_takes_a_token_and_not_the_cookie(deck, lab):
    assert deck.page("/api/v1/sessions").status_code == 401
    assert deck.http.get("/", headers={"Authorization": f"Bearer {deck.token()}"}).status_code == 401
    assert deck.get("/sessions/", role="viewer") == {"items": [], "next": None}
    assert deck.refusal(f"/sessions/{lab.create('Idle')}/stop", role="viewer")[0] == 403
    assert deck.refusal("/sessions", method="GET", role="agent")[0] == 403
    assert "/api/v1/sessions/{session_id}/stop" in deck.get("/openapi.json")["paths"]


def test_a_refusal_names_its_cause(deck, lab):
    session = lab.create("Idle")
    headers = {"Authorization": f"Bearer {deck.token()}"}

    def detail(content):
        response = deck.http.post(f"/api/v1/sessions/{session}/stop", content=content, headers=headers)
        return response.status_code, response.json()["detail"]

    assert detail("{oops") == (400, "The body is not valid JSON.")
    assert detail('{"raeson": "x"}') == (422, "raeson: Extra inputs are not permitted.")
    assert detail("x" * 5_000_000)[0] == 413
    assert "The states are" in deck.refusal("/sessions", method="GET", state="sleepy")[1]
    assert deck.refusal("/sessions", method="GET", limit=0)[0] == 422
    assert deck.refusal("/nowhere", method="GET")[0] == 404
    assert deck.post(f"/sessions/{session}/stop")["results"] == {session: "already_idle"}


def test_a_push_to_a_socket_that_is_closing_logs_nothing(deck):
    slow = ClientProtocol(parse_uri(f"ws://127.0.0.1:{deck.port}/ws"), origin=deck.url)
    request = slow.connect()
    request.headers["Cookie"] = cookie_header(deck.cookies())
    slow.send_request(request)
    with create_connection(("127.0.0.1", deck.port), timeout=15) as connection:
        connection.sendall(b"".join(slow.data_to_send()))
        while not slow.events_received():
            slow.receive_data(connection.recv(4096))
        slow.send_text(b'{"show": ["trees"]}')
        slow.send_text(b"This makes the server begin to close.")
        connection.sendall(b"".join(slow.data_to_send()))
        with contextlib.suppress(ConnectionResetError):  # It never answers the close, so the server gives up.
            while received := connection.recv(4096):
                slow.receive_data(received)
    assert (slow.close_rcvd.code, deck.log) == (4400, "")
