"""What served a step, headroom, failover and the limit on parallel requests, through fleetdeck."""

import httpx
import pytest

from sessions_app.demo.model import Call, Reply, shell
from tests.support.gate import fan
from tests.support.lab import calling
from tests.support.waiting import becomes, until


def test_the_model_that_served_is_shown_wherever_a_leaf_is_and_its_headroom_raises_a_finding(gated):
    lab, deck = gated
    limits = {"x-ratelimit-limit-tokens": "100", "x-ratelimit-remaining-tokens": "15"}
    lab.wait_for_tools()
    steps = [
        calling(shell("true"), served="big-2026-01-31"),
        calling(Call("fleetdeck_model_current", {}), served="acme/owl"),
        Reply("Done.", served="acme/owl", headers=limits),
    ]
    root = lab.run({"Ask": steps}, model="lab/big")
    deck.reaches(root, "done")
    becomes(lambda: [step["served"] for step in deck.items(f"/sessions/{root}/steps")], [None, "acme/owl", "acme/owl"])
    assert "acme/owl" in lab.heard(root)
    by_leaf = {line["name"]: line["cost"] for line in deck.get("/costs", tree=root)["by"]["leaf"]}
    assert by_leaf == {"lab/big": 0.0045, "lab/big → acme/owl": 0.009}
    assert len(deck.items("/costs/steps", tree=root, leaf="lab/big → acme/owl")) == 2
    for path in ("/", f"/sessions/{root}", "/costs", "/models"):
        assert "lab/big → acme/owl" in deck.page(path).text

    assert deck.finding("headroom")["headline"] == "`lab/big` has used 85% of its limit: tokens"
    assert "15 of 100 left" in deck.page("/models").text
    lab.run({"Refilled": [Reply("Done.", headers=limits | {"x-ratelimit-remaining-tokens": "99"})]})
    becomes(lambda: ([window["used"] for window in deck.items("/headroom")], deck.findings()), ([0.01], []))


def test_a_plans_window_is_shown_with_no_gate(lab, proxy, new_deck):
    lab.finishes(lab.run({"Work": []}))
    plan = {"go": {"weekly": {"percent": 91, "limited": False, "resetsAt": 4e12}}, "budgets": []}
    proxy.rules["usage/limits"] = lambda request: httpx.Response(200, json={"data": plan})
    assert new_deck(proxy).start().finding("headroom")["headline"] == "`OpenCode Go` has used 91% of its limit: weekly"


def fails_over(lab, deck, retry_after):
    """Return the requests of a session that meets a wall, and works on until it is back on its own model."""
    refused = []

    def script(request):
        if not refused:
            refused.append(request)
            return Reply("Overloaded", status=529, retry_after=retry_after)
        return Reply("Done.") if request.model == "big" else calling(shell(f"sleep 0.3; echo {request.turn}"))

    # "Spark" names a model only once fleetdeck has read the catalog.
    until(lambda: lab.call("GET", "/api/model", **{"location[directory]": str(lab.project("shop"))}))
    until(lambda: "pool/spark" in str(deck.stored("SELECT id FROM sessions_app_model")))
    root = lab.create("Work")
    assert "warning" not in deck.put(f"/sessions/{root}/policy", {"fallback": ["Spark"]})["report"]
    lab.model.scripts["Work"] = script
    lab.prompt(root, "Work")
    deck.reaches(root, "done", 30)
    attempts = deck.items(f"/sessions/{root}/steps")[0]["attempts"]
    assert [(attempt["leaf"], attempt["status"]) for attempt in attempts] == [("lab/big", 529), ("pool/spark", 200)]
    becomes(lambda: [one["actor"] for one in deck.items("/activity", session=root, kind="switch")], ["the fallback policy"] * 2)  # fmt: skip
    return lab.requests(root)


@pytest.mark.both
def test_the_gate_fails_over_without_waiting_and_goes_back(gated):
    refused, second, *_, last = fails_over(*gated, retry_after=4)
    assert (second.model, last.model) == ("spark", "big")
    assert second.at < refused.at + 4 <= last.at


def test_without_the_gate_the_next_retry_fails_over(lab, deck):
    _, second, *_, last = fails_over(lab, deck, retry_after=2)
    assert (second.model, last.model) == ("spark", "big")


def test_requests_past_a_providers_limit_are_queued(gated):
    (lab, deck), answering = gated, gated[0].gate()
    deck.put("/settings", {"parallel": {" Pool": 2}})
    root = lab.run(fan(5, [Reply("Worked.", gate=answering)], model="pool/spark"))
    becomes(lambda: len(deck.items("/sessions", state="queued")), 3)
    becomes(lambda: len(lab.model.requests), 3)
    deck.put("/settings", {"parallel": {"pool": None}})
    becomes(lambda: (len(lab.model.requests), deck.items("/sessions", state="queued")), (6, []))
    answering.set()
    lab.finishes(root)
    assert deck.get("/settings")["parallel"] == {}
