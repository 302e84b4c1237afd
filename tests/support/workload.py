"""A fleet that keeps changing, with a hold, a budget and some Activity that no fault may lose."""

from sessions_app.demo.model import Reply, shell
from tests.support.lab import ASKING, STREAMING, calling, child
from tests.support.waiting import until


class Workload:
    def __init__(self, lab, deck):
        self.lab, self.stopping = lab, lab.gate()
        self.held = lab.run({"Held": lambda request: STREAMING})
        until(lambda: lab.requests(self.held))
        deck.post(f"/sessions/{self.held}/stop", {"reason": "Kept"})
        deck.put(f"/sessions/{self.held}/budget", {"usd": 7})
        self.activity = [command["id"] for command in deck.items("/activity")]
        self.root = lab.run({"Busy": self._busy, "Helper": [calling(shell("true"))], "Asker": [ASKING]})

    def _busy(self, request):
        if self.stopping.is_set():
            return Reply("Done.")
        asker = [child("Asker", background=True)] if request.turn % 8 == 0 else []
        return calling(child("Helper"), shell(f"echo {request.turn}"), *asker, delay=0.3)

    def moves_on(self, steps=2):
        """So that something happens during the fault."""
        before = len(self.lab.requests(self.root))
        until(lambda: len(self.lab.requests(self.root)) >= before + steps, 30)

    def survived_in(self, deck):
        self.stopping.set()
        until(lambda: self.root not in self.lab.active(), 30)
        deck.agrees_with(self.lab)
        assert deck.session(self.held)["hold"]["reason"] == "Kept"
        assert deck.get(f"/sessions/{self.held}/budget")["usd"]["cap"] == 7
        assert set(self.activity) <= {command["id"] for command in deck.items("/activity")}
