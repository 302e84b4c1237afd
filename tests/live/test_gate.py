"""The gate by itself, on a real OpenCode with no fleetdeck. The scripted model's log is the judge."""

import contextlib
import functools
import json
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sessions_app import clock
from sessions_app.demo.model import Reply, shell
from sessions_app.opencode.gate.client import source
from sessions_app.opencode.gate.report import GateState, Pause
from sessions_app.opencode.gate.rules import FLEET, Cap, Day, Hold, NewTrees
from tests.support.gate import DEAR, DEAR_STEP, Driver, fan, spent
from tests.support.lab import ASKING, Lab, calling, child
from tests.support.waiting import becomes, until

BY_A_PERSON = Pause(by="owner")
SMALL, SPARK = {"providerID": "lab", "id": "small"}, {"providerID": "pool", "id": "spark"}
ANTHROPIC = [
    {"type": "message_start", "message": {"id": "m", "model": "claude-other", "usage": {"input_tokens": 9}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": '{"model":"quoted"}'}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}},
    {"type": "message_stop"},
]
GEMINI = [
    {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 3},
        "modelVersion": "gemini-other",
    }
]


class OtherFormats(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in ANTHROPIC if "/messages" in self.path else GEMINI:
            name = f"event: {event['type']}\n" if "type" in event else ""
            frame = f"{name}data: {json.dumps(event)}\n\n".encode()
            for start in range(0, len(frame), 7):  # so that fields are cut in two
                self.wfile.write(frame[start : start + 7])

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def _gated(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        others = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), OtherFormats))
        threading.Thread(target=others.serve_forever, daemon=True).start()
        stack.callback(others.shutdown)

        @functools.cache
        def start(binary):
            lab = stack.enter_context(contextlib.closing(Lab(tmp_path_factory.mktemp("gated"), binary=binary)))
            settings = {"baseURL": f"http://127.0.0.1:{others.server_port}/v1", "apiKey": "none"}
            for name in ("anthropic", "google"):
                models = {"asked": {"limit": {"context": 200_000, "output": 8000}}}
                provider = {"package": f"@opencode/ai/providers/{name}", "settings": settings, "models": models}
                lab.config["providers"][f"like-{name}"] = provider
            lab.watches_files = True
            lab.start()
            return Driver(lab).installed()

        yield start


@pytest.fixture
def gate(_gated, opencode):
    gate = _gated(opencode)
    yield gate
    problem = gate.report().problem
    gate.lab.reset()
    gate.give("deck", None, {})
    gate.pause(["/"], None)
    assert problem == ""


def at_its_cap(gate, count):
    becomes(lambda: (list(gate.waiting().values()), gate.report().flying), (["capped"] * count, set()), 30)


@pytest.mark.both
def test_a_pause_lets_tools_finish_and_each_result_still_reaches_its_parent(gate):
    lab, launching = gate.lab, gate.lab.gate()
    root = lab.run(
        {
            "Ship": [calling(child("Pack"), shell("echo built"), gate=launching)],
            "Pack": [Reply("It is packed.")],
        }
    )
    until(lambda: lab.requests(root))
    assert gate.pause([f"/{root}/"], BY_A_PERSON).flying == {root}
    launching.set()
    born_meanwhile = lab.id_of("Pack")
    becomes(gate.waiting, {born_meanwhile: "paused"})
    assert len(lab.model.requests) == 1

    gate.pause([f"/{root}/{born_meanwhile}/"], None)
    becomes(gate.waiting, {root: "paused"})
    gate.pause(["/"], None)
    lab.finishes(root)
    assert "It is packed." in lab.heard(root) and "built" in lab.heard(root)
    assert gate.report().pauses == {}


@pytest.mark.both
def test_a_held_sessions_wake_sends_nothing_until_a_person_writes_to_it(gate):
    lab = gate.lab
    held = lab.create("Held")
    gate.rule(holds={held: Hold(id="stop", lifters=("person",))})
    lab.wake(held)
    lab.prompt(held, "From a schedule", metadata={"schedule": "sch_1"})
    becomes(lambda: lab.info(held).get("outcome"), "interrupted")
    becomes(gate.waiting, {})
    assert lab.requests(held) == []
    lab.prompt(held, "Go on")
    lab.finishes(held)
    assert "Go on" in lab.heard(held)


@pytest.mark.parametrize("width", [1, 30])
@pytest.mark.both
def test_a_tree_ends_within_a_step_of_its_cap_and_goes_on_when_it_is_raised(gate, width):
    lab = gate.lab
    gate.rule(new_trees=NewTrees(since=clock.now(), cap=Cap(usd=200_000)))
    root = lab.run(fan(width))
    at_its_cap(gate, width)
    assert 0.2 - DEAR_STEP < spent(lab, root) <= 0.2
    gate.rule(caps={root: Cap(usd=400_000)})
    at_its_cap(gate, width)
    assert 0.4 - DEAR_STEP < spent(lab, root) <= 0.4


@pytest.mark.both
def test_steps_that_are_not_billed_yet_count_against_the_day_in_every_directory(gate):
    lab, now, launching = gate.lab, clock.now(), gate.lab.gate()
    # Both roots ask before there is a cap, or one tree could use it up before the other has launched anything.
    scripts = {
        "Fan": [calling(*[child("Sleeper")] * 6, gate=launching)],
        "Sleeper": [calling(shell("sleep 600"), **DEAR)],
    }
    roots = [lab.run(scripts, project=project) for project in ("shop", "site")]
    until(lambda: all(map(lab.requests, roots)))
    gate.rule(day=Day(since=now - clock.DAY, until=now, cap=Cap(usd=1), later=Cap(usd=200_000)))
    launching.set()

    def capped():
        return sum(why == "capped" for one, why in gate.waiting().items() if one not in roots)

    becomes(lambda: len(lab.shell_processes()) + capped(), 12)
    assert abs(spent(lab, *roots) - 0.2) < DEAR_STEP


@pytest.mark.both
def test_the_launch_that_is_one_too_many_is_refused(gate):
    lab = gate.lab
    gate.rule(new_trees=NewTrees(since=clock.now(), cap=Cap(subagents=3)))
    root = lab.run(fan(5, [Reply("Worked.")]))
    lab.finishes(root)
    assert len(lab.sessions()) == 4
    assert lab.heard(root).count("allows 3 subagents") == 2
    assert gate.report().refused[root].session == root


@pytest.mark.both
def test_a_providers_requests_queue_and_the_trees_take_turns(gate):
    lab, first = gate.lab, gate.lab.gate()
    gate.rule(parallel={"pool": 1})
    slow = [Reply("Worked.", gate=first)]
    lab.run(fan(5, slow, "Wide", model="pool/spark"))
    becomes(lambda: list(gate.waiting().values()), ["queued"] * 4)
    narrow = lab.run({"Narrow": slow}, model="pool/spark")
    becomes(lambda: len(gate.waiting()), 5)
    assert [request.model for request in lab.model.requests].count("spark") == 1
    first.set()
    lab.finishes(narrow)
    assert [request.session_id for request in lab.model.requests if request.model == "spark"].index(narrow) == 1


@pytest.mark.both
def test_a_walled_model_is_left_at_once_skipped_by_others_and_returned_to(gate):
    lab, walled, cooled = gate.lab, threading.Event(), gate.lab.gate()

    def script(request):
        if request.turn == 1 and not walled.is_set():
            walled.set()
            return Reply(status=429, retry_after=3)
        steps = [calling(shell("true"), input_tokens=50_000), calling(shell("true"), gate=cooled), Reply("Done.")]
        return steps[request.turn]

    gate.rule(fallback={FLEET: [{"providerID": "lab", "id": "unknown"}, SMALL, SPARK]})
    large = lab.run({"Large": script})
    until(lambda: len(lab.requests(large)) == 3)
    other, switched = [lab.run({"Other": [calling(shell("true"), gate=cooled)]}) for _ in range(2)]
    until(lambda: lab.requests(other) and lab.requests(switched))
    lab.call("POST", f"/api/session/{switched}/model", {"model": SPARK})
    until(lambda: gate.report().walls["lab/big"] < clock.now())
    cooled.set()
    for session_id in (large, other, switched):
        lab.finishes(session_id)
    models = [[request.model for request in lab.requests(session_id)] for session_id in (large, other, switched)]
    assert models == [["big", "big", "spark", "big"], ["small", "big"], ["small", "spark"]]


@pytest.mark.both
def test_it_reads_the_model_that_served_in_each_format_and_the_rate_limits(gate):
    lab, since = gate.lab, clock.now()
    limits = {"x-ratelimit-remaining-requests": "7"}
    roots = [
        lab.run({"Chat": [Reply("Hello", served="gpt-other", headers=limits | {"set-cookie": "secret"})]}),
        lab.run({"Same": [Reply("Hello")]}),
        lab.launch("Anthropic", "Hello", model="like-anthropic/asked"),
        lab.launch("Gemini", "Hello", model="like-google/asked"),
    ]
    for root in roots:
        lab.finishes(root)
    expected = {roots[0]: "gpt-other", roots[2]: "claude-other", roots[3]: "gemini-other"}
    becomes(lambda: {note.session: note.served for note in gate.report(since).notes}, expected)
    assert gate.report().headroom["lab/big"].headers == limits


@pytest.mark.both
def test_an_update_keeps_what_waits_and_a_removal_releases_it(gate):
    lab = gate.lab
    asking = lab.run({"Ask": [ASKING]})
    asks = until(lambda: lab.truth()[1])
    gate.pause(["/"], BY_A_PERSON)
    root = lab.run({"Work": [Reply("Worked.")]})
    becomes(gate.waiting, {root: "paused"})

    Path(gate.file()).write_text(source().text.replace(source().version, "older"))
    becomes(lambda: gate.state(""), GateState.OUTDATED)
    gate.installed()
    assert (gate.waiting(), lab.requests(root), lab.truth()[1]) == ({root: "paused"}, [], asks)

    gate.remove()
    lab.finishes(root)
    assert (gate.state(), Path(gate.file()).exists(), asking in lab.active()) == (GateState.MISSING, False, True)
    gate.installed()


def test_its_rules_outlast_a_restart_and_corrupt_ones_let_requests_through(new_lab):
    lab = new_lab()
    lab.start()
    gate = Driver(lab)
    gate.install()
    assert gate.state() == GateState.RESTART_NEEDED  # its file watcher is off
    held = lab.create("Held")
    lab.stop()
    lab.start()
    gate.rule(holds={held: Hold(id="stop")})
    paused = lab.create("Paused")
    gate.pause([f"/{paused}/"], BY_A_PERSON)

    lab.stop()
    lab.start()
    lab.wake(held)
    becomes(lambda: lab.info(held).get("outcome"), "interrupted")
    lab.prompt(paused, "Work")
    becomes(gate.waiting, {paused: "paused"})
    assert lab.model.requests == []

    lab.stop()
    with contextlib.closing(sqlite3.connect(lab.home / ".local/share/opencode/opencode.db")) as store, store:
        broken = {"deck": {"holds": {}, "caps": {}, "fallback": {}, "parallel": {}, "day": {}}}
        for part, stored in {"rules": json.dumps(broken), "pauses": "{not json"}.items():
            changed = store.execute(
                "UPDATE kv SET value = ? WHERE key LIKE ?", (json.dumps(stored), f"plugin:%:{part}")
            )
            assert changed.rowcount == 1
    lab.start()
    lab.finishes(lab.run({"Work": [calling(child("Help"))]}))
    assert "TypeError" in gate.report().problem
