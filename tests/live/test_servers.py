import contextlib

import pytest

from tests.support.faults import FaultyProxy
from tests.support.lab import ASKING, SLEEPING, STREAMING
from tests.support.waiting import becomes, until


def test_servers_are_added_tested_renamed_and_removed_and_a_dead_one_delays_no_other(lab, new_lab, new_deck):
    other = new_lab()
    other.start()
    with contextlib.closing(FaultyProxy(other)) as proxy:
        deck = new_deck(lab).start()
        added = deck.post("/servers", {"url": f" 127.0.0.1:{proxy.server_port}/", "password": "wrong"})["id"]
        becomes(lambda: [server["status"] for server in deck.servers()], ["live", "wrong_password"])
        assert "refused the password" in deck.refusal(f"/servers/{added}/test")[1]
        deck.call("PATCH", f"/servers/{added}", {"name": "Build box", "password": other.password})
        assert deck.post(f"/servers/{added}/test")["detail"].startswith("OpenCode 2.2.5 answers")
        assert "followed already" in deck.refusal("/servers", {"url": proxy.url})[1]
        deck.stop()
        deck.start()

        here, there = lab.run({"Here": [ASKING]}), other.run({"There": [ASKING]})
        ask = deck.ask_of(there)
        assert [session["id"] for session in deck.items("/sessions", server=added)] == [there]
        assert (
            deck.ask_of(here)["id"] in deck.page("/inbox").text,
            deck.ask_of(here)["id"] in deck.page(f"/inbox?server={added}").text,
        ) == (True, False)
        deck.post(f"/asks/{ask['id']}/answer", {"answer": {"q0": "Red"}})
        deck.reaches(there, "done")
        assert (deck.get("/costs")["total"], deck.get("/costs", server=1)["total"]) == (0.009, 0)
        assert other.password not in deck.page("/settings").text + str(deck.servers()) + deck.log

        arrived, _ = proxy.pause(".")
        proxy.stream.inject({"type": "session.forked", "created": 1, "data": {"sessionID": "ses_to_ask_about"}})
        assert arrived.wait(10)
        deck.post(f"/asks/{deck.ask_of(here)['id']}/answer", {"answer": {"q0": "Red"}})
        deck.reaches(here, "done")
        assert deck.servers()[1]["status"] == "live"  # all that was over before the other's request had even timed out

        deck.call("DELETE", f"/servers/{added}")
        assert "comes from --server" in deck.refusal("/servers/1", method="DELETE")[1]
        assert (len(deck.servers()), deck.get("/costs")["total"]) == (1, 0.018)
        becomes(
            lambda: deck.refusal(f"/sessions/{there}/continue")[1],
            "fleetdeck no longer follows the server that ran this session.",
        )


def test_two_servers_in_one_home_share_a_session_that_counts_once_and_is_commanded_where_it_runs(new_lab, new_deck):
    one, two = new_lab(), new_lab()
    one.start()
    two.start()
    finished = one.run({"Finished": []})
    one.finishes(finished)
    running = two.run({"Running": [SLEEPING]})
    until(lambda: two.shell_processes())
    assert {info["id"] for info in one.sessions()} == {finished, running}

    urls = [f"--server=http://opencode:{lab.password}@127.0.0.1:{lab.port}" for lab in (one, two)]
    deck = new_deck(arguments=urls).start().impatient(cut_off_seconds=0.1)
    assert [(session["id"], session["state"]) for session in deck.items("/sessions")] == [
        (running, "running"),
        (finished, "done"),
    ]
    assert deck.get("/costs")["total"] == pytest.approx(0.0045)

    two.model.scripts["Finished"] = lambda request: STREAMING
    two.prompt(finished, "Now on the other")
    deck.reaches(finished, "running")
    assert deck.post("/stop", {"all": True})["results"] == {running: "stopped", finished: "stopped"}
    assert (two.active(), deck.stored("SELECT kind FROM sessions_app_finding")) == (set(), [])
    assert one.password not in deck.page("/settings").text
