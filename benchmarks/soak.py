"""Memory over a long run of a light fleet on a real OpenCode, with tabs coming and going.

python -m benchmarks.soak [MINUTES]
"""

import contextlib
import json
import sys
import time

from benchmarks.support import fleet, megabytes, show
from sessions_app.demo.model import Reply, shell
from tests.support.lab import ASKING, calling, child

SECONDS_A_TREE = 5
SCRIPTS = {
    "Job": [calling(child("Writer"), child("Asker"))],
    "Writer": [calling(shell("true")), Reply("word " * 20, pace=0.1)],
    "Asker": [ASKING],
}


def drain(socket):
    with contextlib.suppress(TimeoutError):
        while True:
            socket.send(json.dumps({"got": json.loads(socket.recv(0.05)).get("n")}))


def answer_all(deck):
    for ask in deck.items("/asks"):
        deck.post(f"/asks/{ask['id']}/answer", {"answer": {"q0": "Blue"}})


def one_tree(lab, deck, fleet_tab):
    """Launched, opened in a tab of its own, answered, and left."""
    ends = time.monotonic() + SECONDS_A_TREE
    root = lab.run(SCRIPTS)
    time.sleep(0.5)
    deck.page(f"/sessions/{root}")
    with deck.socket("asks", f"now?session={root}") as session_tab:
        while time.monotonic() < ends:
            time.sleep(1)
            drain(fleet_tab)
            drain(session_tab)
            answer_all(deck)
    lab.model.requests.clear()


def main(minutes=20):
    rows, trees = [], 0
    with fleet() as (lab, deck), deck.socket("trees", "asks", "count") as fleet_tab:
        began = time.monotonic()
        for tenth in range(11):
            while not trees or time.monotonic() - began < tenth * minutes * 6:
                one_tree(lab, deck, fleet_tab)
                trees += 1
            rows.append([tenth * minutes / 10, trees * 3, f"{megabytes(deck):.1f}"])
        show(["Minute", "Sessions", "Memory, MB"], rows)
        answer_all(deck)
        deck.agrees_with(lab)
        print("Sessions, states, asks and money agree with OpenCode's.")
        print(f"Lines logged: {len(deck.log.splitlines())}", deck.log[-2000:], sep="\n")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
