import json
import shutil
import signal
import socket
import stat
import time

import pytest

from tests.support import history
from tests.support.deck import RELEASES, restored
from tests.support.lab import ASKING
from tests.support.waiting import becomes, until
from tests.support.workload import Workload


@pytest.mark.parametrize("dump", RELEASES, ids=lambda dump: dump.stem)
def test_a_database_of_each_release_opens_whole(new_deck, dump):
    deck = restored(new_deck(), dump).start(live=False)

    def holds(expected, found):
        if isinstance(expected, dict):
            return all(key in found and holds(value, found[key]) for key, value in expected.items())
        return (
            len(expected) == len(found) and all(map(holds, expected, found))
            if isinstance(expected, list)
            else expected == found
        )

    assert [
        path
        for path, expected in json.loads(dump.with_suffix(".json").read_text()).items()
        if not holds(expected, deck.get(path))
    ] == []


def test_an_upgrade_backs_up_before_it_migrates(new_deck):
    deck = restored(new_deck(), RELEASES[0])
    deck.script(
        "DROP TABLE django_session; DELETE FROM django_migrations WHERE app = 'sessions'"
    )  # one migration short
    deck.script("UPDATE sessions_app_command SET arguments = '{}'")  # an odd row must not keep the rest from opening
    assert "It was backed up to" in deck.run("token").stderr
    assert deck.stored("SELECT count(*) FROM django_session") == [(0,)]
    (kept,) = deck.data.glob("before-upgrade-*")
    assert (b'CREATE TABLE "django_session"' in kept.read_bytes(), b"Palette" in kept.read_bytes()) == (False, True)


def test_a_database_from_a_newer_release_is_refused_untouched(new_deck):
    deck = restored(new_deck(), RELEASES[0])
    deck.script(
        "PRAGMA journal_mode=WAL; INSERT INTO django_migrations (app, name, applied) VALUES ('sessions_app', '9999_later', '2030-01-01')"
    )
    before = (deck.data / "fleetdeck.sqlite3").read_bytes()
    assert "from a newer release" in deck.run("--port", "0").stderr
    assert (deck.data / "fleetdeck.sqlite3").read_bytes() == before


def test_a_backup_taken_while_it_runs_is_whole_and_sigterm_is_a_clean_exit(lab, new_deck):
    deck = new_deck(lab).start()
    work = Workload(lab, deck)
    copy = new_deck(lab)
    deck.output("backup", str(copy.folder / "kept"))
    assert "exists already" in deck.run("backup", str(copy.folder / "kept")).stderr
    assert stat.S_IMODE((copy.folder / "kept").stat().st_mode) == 0o600
    with deck.socket("trees"):
        deck.stop(signal.SIGTERM)
    assert (deck.process.returncode, deck.log) == (0, "")

    copy.data.mkdir()
    shutil.move(copy.folder / "kept", copy.data / "fleetdeck.sqlite3")
    work.survived_in(copy.start())


def test_nothing_is_pruned_until_a_retention_is_set_and_totals_outlive_it(lab, new_deck):
    long_ago = round(time.time() * 1000) - 40 * 86_400_000
    old, recent = history.imported(lab, "Old", history.steps(3, long_ago), at=long_ago), history.transcript_of(lab, 2)
    deck = new_deck(lab).start()

    def steps():
        return [len(deck.items(f"/sessions/{session}/steps")) for session in (old, recent)]

    becomes(steps, [3, 2])
    before = deck.get("/costs")["by"]
    deck.put("/settings", {"retention_days": 30})
    becomes(steps, [0, 2])
    assert deck.get("/costs")["by"] == before

    deck.stop()
    lab.prompt(old, "Its history is read again, and must not be booked again")
    lab.finishes(old)
    deck.start()
    becomes(steps, [1, 2])
    deck.agrees_with(lab)


def test_doctor_passes_a_sound_setup_and_says_how_to_mend_the_rest(lab, new_deck):
    well = new_deck(lab).run("doctor", "--server", lab.url)
    assert well.returncode == 0
    assert [line.split()[1] for line in well.stdout.splitlines() if line.startswith(" ")] == [
        "discovery",
        "password",
        "version",
        "stream",
        "gate",
        "ledger",
        "disk",
        "alerts",
    ]
    assert "was run on 2.1.2, 2.2.5 and the core 0.0.0-dev-1649" in well.stdout
    for deck, arguments, mend in (
        (new_deck(), [], "Start OpenCode"),
        (new_deck(), ["--server", lab.url], "Set OPENCODE_PASSWORD"),
        (
            new_deck(lab),
            ["--server", lab.url, "--ledger", "nowhere.db", "--notify", "pigeon://x"],
            "Give its place with --ledger",
        ),
    ):
        ill = deck.run("doctor", *arguments)
        assert (ill.returncode, mend in ill.stdout) == (1, True), ill.stdout + ill.stderr


def test_doctor_without_the_password_does_not_blame_a_fleetdeck_that_is_connected(lab, new_deck):
    deck = new_deck(lab).start()
    deck.environment["OPENCODE_PASSWORD"] = ""
    assert "The running fleetdeck is connected" in deck.output("doctor")


def test_health_and_metrics(lab, deck):
    deck.ask_of(lab.run({"Asker": [ASKING]}))
    assert deck.http.get("/healthz").json() == {"status": "ok"}
    metrics = deck.metrics("viewer")
    assert all(
        line in metrics
        for line in (
            'fleetdeck_sessions{state="asking"} 1.0',
            'fleetdeck_asks{kind="form"} 1.0',
            "process_resident_memory_bytes",
        )
    )


def test_a_huge_body_is_refused_before_it_is_sent(deck):
    with socket.create_connection(("127.0.0.1", deck.port), timeout=5) as connection:
        connection.sendall(b"POST /commands HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5000000000\r\n\r\n")
        assert until(lambda: connection.recv(100)).startswith(b"HTTP/1.1 413")
