"""Every page and API read, with a large past stored.

python -m benchmarks.scale [SESSIONS | postgresql:SESSIONS ...]

FLEETDECK_SEEDS=FOLDER keeps the seeded SQLite files for the next run.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psycopg

from benchmarks.seed import LANGUAGE
from benchmarks.support import core_share, megabytes, milliseconds, opencode, painted, running, scratch, show
from tests.support import history
from tests.support.browser import chromium, signed_in
from tests.support.deck import Deck
from tests.support.services import Postgres, Redis
from tests.support.waiting import until

BIG = f"ses_{0:026}"  # the root of the largest tree, and the longest session
# Words from the commonest to the rarest, parts of names, a path, an error, punctuation, Chinese, and with filters.
SEARCHES = f"""
    e the the+tests flaky+parser {LANGUAGE[200]} {LANGUAGE[-1]} nothing-matches the+nothing-matches zq arse {4321:020}
    src/cache.py ModuleNotFoundError:+No+module+named+'cache' * 登录 CAFE the&state=failed the&project=project-11"""
PAGES = f"""
    {" ".join(f"/?q={typed}" for typed in SEARCHES.split())} /?q=the&page=5
    / /?page=100 /?state=done /?project=project-2 /?open={BIG} /inbox
    /activity /activity?q=nothing-matches /activity?kind=launch
    /sessions/{BIG} /sessions/{BIG}?upto=60 /sessions/{BIG}?tab=timeline /sessions/{BIG}?tab=activity
    /costs /costs?range=30d /costs?range=all /costs?range=all&project=project-1 /costs?range=all&leaf=lab/big
    /costs?range=all&agent=build /costs?range=all&tree={BIG} /costs/steps?range=all /costs/steps?range=all&agent=rare
    /costs?from=yesterday+22:07&to=7:08 /models?from=yesterday+22:07&to=7:08 /sessions/{BIG}?tab=timeline&hours=12
    /models /models?range=all /settings /launch /review /review?page=20 /review/{BIG} /find?q=flaky /dialogs/stop-all
    /dialogs/night /dialogs/budget?session={BIG} /dialogs/policy?session={BIG} /dialogs/check?session={BIG}"""
CALLS = f"""
    {" ".join(f"/sessions?q={typed}" for typed in SEARCHES.split())} /sessions?q=the&root={BIG}
    /summary /sessions /sessions?root={BIG} /sessions/{BIG}
    /sessions/{BIG}/steps /asks /findings /costs /costs?range=7d /costs/steps /models /sessions/{BIG}/timeline
    /away?since=1 /sessions/{BIG}/budget /activity /reviews /reviews/{BIG} /trees /sessions/{BIG}/outcome
    /sessions/{BIG}/policy /sessions/{BIG}/decisions /sessions/{BIG}/now /allowances /headroom /settings /servers"""


def seed(folder, sessions, environment, checkout):
    command = [sys.executable, "-m", "benchmarks.seed", folder, sessions]
    subprocess.run(command, env=os.environ | environment, cwd=checkout, check=True)


@contextlib.contextmanager
def seeded(folder, size, checkout=None):
    """Yields the variables that lead fleetdeck to that past."""
    engine, _, sessions = size.rpartition(":")
    if engine:
        with contextlib.closing(Postgres()) as postgres, contextlib.closing(Redis()) as redis:
            environment = {"FLEETDECK_DATABASE_URL": postgres.new_database("past"), "FLEETDECK_REDIS_URL": redis.url}
            seed(folder / "data", sessions, environment, checkout)
            with psycopg.connect(environment["FLEETDECK_DATABASE_URL"], autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")  # as it would have by itself, over half a year
            yield environment
        return
    seeds = Path((not checkout and os.environ.get("FLEETDECK_SEEDS")) or folder) / f"seed-{sessions}"
    if not seeds.exists():
        seed(seeds, sessions, {}, checkout)
    shutil.copytree(seeds, folder / "data")
    os.sync()  # or the copy would still be being written during the reads
    yield {}


def first_byte(deck, path):
    began, headers = time.perf_counter(), {"Authorization": f"Bearer {deck.token()}"}
    with deck.http.stream("GET", f"/api/v1{path}", headers=headers) as response:
        next(response.raise_for_status().iter_raw())
        return (time.perf_counter() - began) * 1000


def measure(lab, size):
    with scratch() as folder, seeded(folder, size) as variables, running(Deck(folder, lab, **variables)) as deck:
        deck.cookies()["fleetdeck_zone"] = "America/New_York"
        reads = {f"`{path}`": lambda path=path: deck.page(path).raise_for_status() for path in PAGES.split()}
        reads |= {f"`/api/v1{path}`": lambda path=path: deck.get(path) for path in CALLS.split()}
        figures = {name.replace(BIG, "BIG"): milliseconds(read, 5) for name, read in reads.items()}
        figures["`/metrics`"] = milliseconds(deck.metrics, 5)
        figures["Memory afterwards, MB"] = megabytes(deck)
        figures["Idle, % of a core"] = core_share(deck, 30)
        figures["`/costs.csv?range=all`"] = milliseconds(
            lambda: deck.page("/costs.csv?range=all").raise_for_status(), 3
        )
        figures["…to its first byte"] = first_byte(deck, "/costs.csv?range=all")
        deck.stop()
        figures["From the command to listening"] = milliseconds(lambda: deck.start(live=False))
    return figures


def transcript(lab):
    paragraph = (
        "Message {number}. " + "Here is a sentence with `code`, a [link](https://example.com) and **emphasis**. " * 6
    )
    session = history.transcript_of(lab, 5000, text=paragraph)
    with scratch() as folder, running(Deck(folder, lab)) as deck, chromium() as browser:
        until(lambda: deck.get("/costs")["steps"] == 5000, 120)
        page = signed_in(browser, deck).new_page()
        time.sleep(1)
        page.goto(f"/sessions/{session}?tab=transcript")
        page.get_by_role("log").get_by_text("Message 4999.").wait_for()
        print(f"A transcript of 5,000 messages, opened for the first time in a new browser: {painted(page):.0f} ms\n")


def main(sizes):
    with opencode() as lab:
        columns = [measure(lab, size) for size in sizes]
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        show(["Median, ms", *(f"{size} sessions" for size in sizes)], rows)
        transcript(lab)


if __name__ == "__main__":
    main(sys.argv[1:] or ["5000", "50000"])
