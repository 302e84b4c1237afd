"""Large fleets, fast streams and many tabs.

python -m benchmarks.load [meeting | tree | rules | streams | tabs | team ...]
"""

import asyncio
import contextlib
import functools
import html
import json
import re
import sys
import time

import psutil
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedOK

from benchmarks.stand_in import STEP_COST, StandIn, working
from benchmarks.support import (
    core_share,
    megabytes,
    milliseconds,
    opencode,
    painted,
    percentile,
    running,
    scratch,
    show,
    tool,
)
from tests.support import history
from tests.support.browser import chromium, open_link, row, signed_in
from tests.support.deck import Deck, cookie_header
from tests.support.services import Postgres, Redis
from tests.support.waiting import until

SCROLL = """async () => {
  const pane = document.querySelector(".trees"), frames = [];
  for (let last = await new Promise(requestAnimationFrame); frames.length < 300; ) {
    pane.scrollTop += 100;
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return [frames, pane.scrollTop];
}"""


@contextlib.contextmanager
def stand_ins(count, size):
    with scratch() as folder, contextlib.ExitStack() as stack:
        servers = [stack.enter_context(contextlib.closing(StandIn(size))) for _ in range(count)]
        deck = stack.enter_context(running(Deck(folder, *servers)))
        until(lambda: deck.stored("SELECT COUNT(*), SUM(stale) FROM sessions_app_session") == [(count * size, 0)], 90)
        yield servers, deck
        assert not deck.log and all(server.streams == 1 for server in servers), deck.log


def meeting():
    with opencode() as lab, scratch() as folder, chromium() as browser:
        for number in range(5000):
            history.imported(lab, f"Past {number}")
        *_, asker = lab.blocked_chain()
        until(lambda: lab.call("GET", f"/api/session/{asker}/form"))
        page, began = browser.new_page(), time.perf_counter()
        with running(Deck(folder, lab), live=False) as deck:
            listening = time.perf_counter()
            open_link(page, deck.link)
            row(page, asker).wait_for()
            page.locator("[data-ask]").wait_for()
            shown = time.perf_counter()
            until(lambda: deck.stored("SELECT COUNT(*) FROM sessions_app_session") == [(5003,)], 60, longest=0.02)
            yield "First start, from the command to listening, ms", (listening - began) * 1000
            yield "5,000 sessions: from listening to the live tree and its question, ms", (shown - listening) * 1000
            yield "…to every session listed, ms", (time.perf_counter() - listening) * 1000


def tree():
    with stand_ins(1, 2000) as ([server], deck), chromium() as browser:

        def listed():
            assert "of 1999" in tool(deck, server.root, "subagent_list")

        yield "Tree of 2,000 running: memory, MB", megabytes(deck)
        deck.token("agent")
        time.sleep(3)  # as long as a person takes to put the token into OpenCode's config
        yield "`subagent_list`, the first call of any tool, ms", milliseconds(listed)
        yield "`subagent_list`, ms", milliseconds(listed, 21)
        yield "…memory afterwards, MB", megabytes(deck)
        with working([server], 100, 0):
            for name, rows in (("300 rows", 300), ("all 2,000 rows", 2000)):
                path, page = f"/sessions/{server.root}?rows={rows}", signed_in(browser, deck).new_page()
                read = functools.partial(deck.page, path)
                yield f"Its page with {name}: served for the first time, ms", milliseconds(read)
                yield "…served again, ms", milliseconds(read, 5)
                page.goto(path)
                yield "…painted, ms", painted(page)
                time.sleep(2)
                frames, scrolled = page.evaluate(SCROLL)
                assert scrolled > 5000
                yield "…a frame while scrolling, median, ms", percentile(frames, 50)
                yield "…95th percentile, ms", percentile(frames, 95)
                yield "…longest, ms", float(max(frames))
                page.context.close()


def rules():
    with stand_ins(1, 500) as ([server], deck):
        deck.put(f"/sessions/{server.root}/budget", {"usd": 10_000})
        time.sleep(1)
        yield "500 running under a budget, no events: % of a core", core_share(deck, 10)
        with working([server], 50, 0):
            before = _guard_seconds(deck)
            yield "…each taking a step every 10 s, mirroring included: % of a core", core_share(deck, 20)
            yield "…the threads of findings and budgets alone: % of a core", (_guard_seconds(deck) - before) * 100 / 20


def _guard_seconds(deck):
    findings, budgets = re.findall(r'thread_seconds\{thread="guard.*\} (.+)', deck.metrics())
    return float(findings) + float(budgets)


def _until_stored(deck, steps):
    ended = "SELECT COUNT(*) FROM sessions_app_step WHERE ended"
    return milliseconds(lambda: until(lambda: deck.stored(ended) == [(steps,)], 90, longest=0.02))


def streams(seconds=15):
    for chunks in (42, 2):
        with stand_ins(10, 30) as (servers, deck):
            process = psutil.Process(deck.process.pid)
            process.cpu_percent()
            with working(servers, 1000 / (chunks + 8), chunks):
                time.sleep(seconds)
            share, sent = process.cpu_percent(), sum(server.steps for server in servers)
            behind = _until_stored(deck, sent)
            assert round(deck.get("/costs")["total"], 2) == round(sent * STEP_COST, 2)
            yield f"Ten servers, {chunks} of {chunks + 8} events text: events a second", sent * (chunks + 8) / seconds
            yield "…from the last event to all stored, ms", behind
            yield "…% of a core", share
            yield "…memory, MB", megabytes(deck)


async def _delays(server, deck, count, questions):
    regions = [html.unescape(found) for found in re.findall(r'data-region="([^"]+)"', deck.page("/").text)]
    options = {"origin": deck.url, "additional_headers": {"Cookie": cookie_header(deck.cookies())}, "proxy": None}
    asked, delays = {}, {}

    async def read(socket):
        await socket.send(json.dumps({"show": regions}))
        async for text in socket:
            for form_id, at in asked.items():
                if f"ask-{form_id}" in text:
                    delays.setdefault((socket, form_id), (time.perf_counter() - at) * 1000)
            with contextlib.suppress(ConnectionClosedOK):
                await socket.send(json.dumps({"got": json.loads(text).get("n")}))

    sockets = [await connect(f"ws://127.0.0.1:{deck.port}/ws", **options) for _ in range(count)]
    readers = asyncio.gather(*map(read, sockets))
    await asyncio.sleep(2)
    for number in range(questions):
        began, form_id = time.perf_counter(), server.ask(f"Question {number}?")
        asked[form_id] = began
        await asyncio.sleep(0.5)
        server.close_ask(form_id)
        await asyncio.sleep(0.23)
    await asyncio.sleep(1)
    await asyncio.gather(readers, *(socket.close() for socket in sockets))
    assert len(delays) == count * questions
    return list(delays.values())


def team():
    with scratch() as folder, contextlib.ExitStack() as stack:
        postgres, redis = (stack.enter_context(contextlib.closing(service())) for service in (Postgres, Redis))
        shared = {"FLEETDECK_DATABASE_URL": postgres.new_database("team"), "FLEETDECK_REDIS_URL": redis.url}
        servers = [stack.enter_context(contextlib.closing(StandIn(30))) for _ in range(10)]
        leader, *others = [stack.enter_context(running(Deck(folder / name, *servers, **shared))) for name in "abc"]
        with working(servers, 1000 / 50, 42):
            began = time.monotonic()
            delays = asyncio.run(_delays(servers[0], others[0], 5, 40))
        taken, sent = time.monotonic() - began, sum(server.steps for server in servers)
        behind = milliseconds(lambda: until(lambda: others[1].get("/costs")["steps"] == sent, 90, longest=0.02))
        yield "Three processes, ten servers: events a second", sent * 50 / taken
        yield "…from the last event to all stored, ms", behind
        yield "…a question's event to its push by another process, median, ms", percentile(delays, 50)
        yield "…99th percentile, ms", percentile(delays, 99)
        yield "…the leader's memory, MB", megabytes(leader)
        with working(servers, 1000 / 50, 42):
            leader.kill()
            anew = milliseconds(lambda: until(lambda: all(one.streams > 1 for one in servers), longest=0.02))
        yield "…from the leader's death until another follows all ten, ms", anew


def tabs():
    with stand_ins(1, 30) as ([server], deck), working([server], 6, 42):
        delays = asyncio.run(_delays(server, deck, 200, 20))
        yield "200 tabs: a question's event to its push, median, ms", percentile(delays, 50)
        yield "…99th percentile, ms", percentile(delays, 99)
        yield "…memory, MB", megabytes(deck)


if __name__ == "__main__":
    loads = {load.__name__: load for load in (meeting, tree, rules, streams, tabs, team)}
    for name in sys.argv[1:] or loads:
        show([name, ""], list(loads[name]()))
