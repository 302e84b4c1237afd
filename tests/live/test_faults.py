"""Each fault ends with fleetdeck equal to OpenCode, and with no hold, budget or Activity row lost."""

import contextlib
import itertools
import json
import random
import resource
import time
from socket import create_connection

import psutil
import pytest

from sessions_app.demo.model import Reply, shell
from sessions_app.demo.sandbox import free_port
from sessions_app.opencode.connection import ANSWER_SECONDS
from tests.support import packages
from tests.support.deck import ROOT, pushed
from tests.support.faults import hang_up, status
from tests.support.lab import ASKING, SLEEPING, STREAMING, calling, child
from tests.support.waiting import becomes, until
from tests.support.workload import Workload


def test_fleetdeck_killed_at_random_moments(lab, new_deck):
    deck, chance = new_deck(lab).start(), random.Random(1)
    work = Workload(lab, deck)
    for _ in range(5):
        time.sleep(chance.uniform(0, 0.8))  # not a wait: this is what makes the moment random
        deck.kill()
        deck.start(live=False)
    work.survived_in(deck)


def test_opencode_killed_and_its_service_restarted_on_a_new_port_with_a_new_password(new_lab, new_deck):
    lab = new_lab()
    lab.start(service=True)
    deck = new_deck(HOME=str(lab.home)).start()
    work, password = Workload(lab, deck), lab.password
    work.moves_on()
    lab.stop()
    for saved in lab.home.rglob("service*.json"):
        saved.unlink()
    lab.port, lab.password = free_port(), "another"
    lab.start(service=True)
    assert lab.password != password
    work.moves_on()  # the service resumes what was cut off
    work.survived_in(deck)


def test_a_stream_cut_mid_event_or_dropped_and_failures_in_the_snapshot(lab, proxy, proxied):
    work = Workload(lab, proxied)
    proxy.stream.cut(b'data: {"type": "session.usage.upd')
    until(lambda: len(proxy.streams) == 2)
    proxied.wait_until_live()

    proxy.stream.silent = True  # as for a slow reader: some events are never sent, and then it is dropped
    work.moves_on()
    faults = itertools.cycle([status(500), hang_up])
    for path in ("/api/session/active", "/api/form", r"/api/session\?", "/message"):
        once = iter([next(faults)])
        proxy.rules[f"GET .*{path}"] = lambda request, once=once: next(once, lambda _: None)(request)
    arrived, _ = proxy.pause("GET /api/shell")
    proxy.stream.cut()
    assert arrived.wait(15)
    del proxy.rules["GET /api/shell"]  # those that are waiting time out
    work.survived_in(proxied)


def test_a_stream_that_dies_without_closing(lab, proxy, proxied):
    work = Workload(lab, proxied)
    proxy.stream.silent = True
    work.moves_on(9)
    work.survived_in(proxied)
    assert len(proxy.streams) == 2


def test_with_the_disk_full_stop_still_reaches_opencode_and_the_page_says_so(lab, new_deck):
    deck = new_deck(lab).start()
    work, runaway = Workload(lab, deck), lab.run({"Runaway": lambda request: STREAMING})
    deck.reaches(runaway, "running")
    process = psutil.Process(deck.process.pid)
    with deck.socket("banners") as socket:
        process.rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        pushed(socket, "Nothing is being saved")
        assert deck.http.get("/healthz").status_code == 503
        stopped = deck.post(f"/sessions/{runaway}/stop", {"reason": "While full"})
        assert stopped["results"] == {runaway: "stopped"}
        lab.wake(runaway)
        until(lambda: len(lab.call("GET", f"/api/session/{runaway}/message", type="idle")) == 2)

        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        pushed(socket, '"order": []')
    work.survived_in(deck)
    assert deck.get(f"/activity/{stopped['id']}")["status"] == "done"
    assert deck.session(runaway)["hold"]["reason"] == "While full"


def test_a_socket_that_never_reads_is_sent_a_bounded_amount_and_then_only_the_newest(lab, deck):
    session = lab.create("Title 0")
    with deck.socket("trees") as stuck, deck.socket("trees") as reading:
        for number in range(1, 13):
            lab.call("PATCH", f"/api/session/{session}", {"title": f"Title {number}"})
            pushed(reading, f"Title {number}<")
        piled_up = []
        with contextlib.suppress(TimeoutError):
            while True:
                piled_up.append(json.loads(stuck.recv(0)))
        assert [message["n"] for message in piled_up if "n" in message] == list(range(1, 9))
        stuck.send(json.dumps({"got": 8}))
        assert "Title 12<" in stuck.recv(5)


def test_opencode_2_1_2(new_lab, new_deck):
    lab = new_lab(binary=packages.older_opencode())
    lab.start()
    deck = new_deck(lab).start()
    assert deck.servers()[0]["version"] == "2.1.2"
    work = Workload(lab, deck)
    chain = lab.blocked_chain()
    becomes(lambda: deck.states(*chain), ["blocked", "blocked", "asking"])
    deck.kill()
    work.moves_on()
    deck.start()
    assert deck.states(*chain) == ["blocked", "blocked", "asking"]
    deck.post(f"/sessions/{chain[-1]}/steer", {"text": "Hello"})
    deck.post(f"/sessions/{chain[-1]}/model", {"model": "lab/big"})
    deck.post(f"/asks/{deck.ask_of(chain[-1])['id']}/answer", {"answer": {"q0": "Blue"}})
    work.survived_in(deck)
    assert (lab.requests(chain[-1])[-1].model, "Hello" in lab.heard(chain[-1])) == ("big", True)
    assert deck.servers()[0]["skipped"] == 0


@pytest.mark.parametrize("minutes", [-7, 7])
def test_clocks_that_are_minutes_apart(lab, new_deck, tmp_path, minutes):
    shift = f"import time\n_s, _ns = time.time, time.time_ns\ntime.time = lambda: _s() + {minutes * 60}\ntime.time_ns = lambda: _ns() + {minutes * 60 * 10**9}"
    (tmp_path / "sitecustomize.py").write_text(shift)
    deck = new_deck(lab, PYTHONPATH=f"{tmp_path}:{ROOT}").start()
    work = Workload(lab, deck)
    ask = deck.ask_of(lab.id_of("Asker"))
    assert abs(time.time() * 1000 + minutes * 60_000 - ask["opened"]) < 15_000
    written = lab.run({"Written": [SLEEPING]})
    until(lambda: lab.shell_processes())
    deck.post(f"/sessions/{written}/stop")
    lab.prompt(written, "A person's word lifts it, whatever the clocks say")
    deck.reaches(written, "done")
    work.survived_in(deck)
    assert (deck.get("/summary")["burn_per_hour"] > 0, deck.findings()) == (True, [])


def test_every_subagent_in_the_background_as_from_2_3(lab, deck):
    """2.3 cannot be installed, but with these scripts 2.2.5 sends the same order of events."""
    scripts = {
        "Root": [calling(child("Middle", background=True))],
        "Middle": [calling(child("Asker", background=True)), Reply("Waiting."), Reply("Woken.", delay=0.2)],
        "Asker": [ASKING, calling(shell("sleep 600"))],
    }
    root = lab.run(scripts)
    middle, asker = lab.id_of("Middle"), lab.id_of("Asker")
    becomes(lambda: deck.states(root, middle, asker), ["done", "done", "asking"])
    assert deck.ask_of(asker)["blocks"] == []
    assert deck.post(f"/sessions/{root}/stop")["results"] == {
        root: "already_idle",
        middle: "already_idle",
        asker: "stopped",
    }
    becomes(lambda: (deck.states(root, middle, asker), lab.active()), (["held"] * 3, set()))


def sent(deck, call):
    """The connection of a call whose answer nobody reads."""
    connection = create_connection(("127.0.0.1", deck.port))
    connection.sendall(f"{call} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {deck.token()}\r\n\r\n".encode())
    return connection


def test_reads_that_hang_or_are_abandoned_hold_up_no_other_request(lab, proxy, proxied):
    proxied.reaches(session := lab.create("Read by many"), "idle")
    arrived, release = proxy.pause("GET .*/message")
    with contextlib.ExitStack() as readers:
        for _ in range(20):
            readers.enter_context(sent(proxied, f"GET /api/v1/sessions/{session}/transcript"))
        assert arrived.wait(15)
        assert proxied.http.get("/healthz", timeout=ANSWER_SECONDS / 2).is_success
    assert proxied.http.get("/healthz", timeout=ANSWER_SECONDS / 2).is_success
    release.set()
    assert proxied.items(f"/sessions/{session}/transcript") == []
    assert proxied.log == ""


def test_a_request_that_waits_for_its_command_does_not_hold_up_the_exit(lab, proxy, proxied):
    proxied.reaches(session := lab.run({"Writer": [STREAMING]}), "running")
    arrived, _ = proxy.pause("POST .*/interrupt")
    with sent(proxied, f"POST /api/v1/sessions/{session}/stop"):
        assert arrived.wait(15)
        proxied.stop()
    assert (proxied.process.returncode, proxied.log) == (0, "")
