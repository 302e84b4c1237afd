"""A night with nobody there: rate limits, a restart of each side, a loop, questions and permissions."""

import threading

import pytest

from sessions_app.demo.model import Reply, question, shell
from tests.support.lab import ASKING, calling, child
from tests.support.packages import NEWEST_CORE
from tests.support.waiting import becomes, until

WALL = Reply("Usage limit reached. Try again in 1s", status=429, retry_after=0)  # OpenCode does not retry this one
RECOMMENDING = calling(question("Which port?", {"80": "", "8080 (Recommended)": ""}))


def delegates(title):
    """Launch a subagent, and end with what it reported."""

    def script(request):
        if not request.turn:
            return calling(child(title))
        return Reply(f"Got: {title} result" if f"{title} result" in request.heard else "Waiting.")

    return script


def until_told(words, then, before):
    return lambda request: then if words in request.heard else before


@pytest.mark.both
def test_every_tree_ends_or_is_at_its_cap_with_no_ask_open_and_every_decision_on_record(
    new_lab, new_deck, webhook, opencode
):
    lab = new_lab()
    lab.watches_files = True
    lab.start()
    deck = new_deck(lab).start().impatient(resume_seconds=1, cut_off_seconds=3)
    deck.post("/alert-targets", {"url": webhook.url})
    if opencode == NEWEST_CORE:  # so that one night has the gate, and one does without
        deck.post(f"/servers/{deck.servers()[0]['id']}/gate")
    deck.post("/night", {"ends": "8h", "caps": {"usd": "$5"}, "policy": {"after_seconds": 1}})

    lifted = threading.Event()

    def walled(reply):
        return lambda request: reply if lifted.is_set() else WALL

    again = calling(shell("echo same"), delay=0.1)
    trees = [
        {"Limited": walled(Reply("Done."))},
        {"Over limited": delegates("Limited child"), "Limited child": walled(Reply("Limited child result"))},
        {"Loops": until_told("Change course", Reply("I am stuck."), again)},
        {"Over asker": delegates("Asker"), "Asker": [RECOMMENDING, Reply("Asker result")]},
        {"Asks a person": [ASKING]},
        {"Over deployer": delegates("Deployer"), "Deployer": [calling(shell("echo deploy")), Reply("Deployer result")]},
    ]
    roots = {next(iter(scripts)): lab.run(scripts) for scripts in trees}
    lab.model.scripts["Spender"] = lambda request: calling(shell(f"echo {request.turn} > {request.turn}"), delay=0.1)
    launch = {"directory": str(lab.project("shop")), "prompt": "Spender", "budget": {"usd": 0.03}}
    spender = deck.post("/sessions", launch)["session_id"]

    until(lambda: deck.session(roots["Limited"]).get("next_try"))
    until(lambda: "next try" in deck.page("/").text)
    until(lambda: len(deck.items("/activity", kind="revive")) >= 2, 30)
    deck.kill()
    lifted.set()
    deck.start()

    def said(title):
        return str(lab.call("GET", f"/api/session/{roots[title]}/message", limit=1, type="assistant"))

    def all_ended():
        becomes(lambda: (deck.states(*roots.values()), deck.items("/asks")), (["done"] * len(roots), []), 60)

    for title in ("Limited child", "Asker", "Deployer"):
        over = f"Over {title.split()[0].lower()}"
        until(lambda over=over, title=title: f"Got: {title} result" in said(over), 60)
    all_ended()

    cut = until_told("ended by a restart", Reply("Cut result"), Reply("Never.", gate=lab.gate()))
    roots["Over cut"] = lab.run({"Over cut": delegates("Cut"), "Cut": cut})
    until(lambda: lab.requests(lab.id_of("Cut")) and deck.states(lab.id_of("Cut")) == ["running"])
    lab.stop()
    lab.start()
    until(lambda: "Got: Cut result" in said("Over cut"), 60)
    all_ended()

    deck.reaches(spender, "paused" if opencode == NEWEST_CORE else "held")
    if opencode == NEWEST_CORE:  # without the gate, it may have spent while fleetdeck was down
        assert len(lab.requests(spender)) <= 8
    assert "I am stuck." in said("Loops")
    decided = {
        title: [(one["question"], one["choice"], one["by"]) for one in deck.items(f"/sessions/{root}/decisions")]
        for title, root in roots.items()
    }
    assert {title: found for title, found in decided.items() if found} == {
        "Over asker": [("Which port?", "8080 (Recommended)", "questions: parent_then_default")],
        "Asks a person": [("Which colour?", "Dismissed", "questions: parent_then_default")],
        "Over deployer": [("shell: echo deploy", "Rejected", "permissions: reject")],
    }
    assert deck.stored("SELECT COUNT(*) FROM sessions_app_ask") == [(3,)]
    becomes(lambda: {finding["kind"] for finding in deck.findings()} - {"unreachable"}, {"over_budget"})

    def alerted():
        return {alert["kind"] for message in webhook.got for alert in message["alerts"]}

    until(lambda: "over_budget" in alerted())
    assert not alerted() & {"stalled", "failed", "cut_off"}
