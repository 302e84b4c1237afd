"""A real OpenCode, with what tests need to drive it and to ask it for the truth."""

import contextlib
import threading

import httpx
import psutil

from sessions_app.demo.model import Reply, ScriptedModel, question, shell, subagent
from sessions_app.demo.sandbox import Sandbox
from tests.support.packages import NEWEST_CORE
from tests.support.waiting import until

COLOURS = {"Red": "Matches the logo", "Blue": "Best contrast"}
STREAMING = Reply("word " * 6000, pace=0.1)
SLEEPING = Reply("", [shell("sleep 600")])
ASKING = Reply("The guide allows two colours.", [question("Which colour?", COLOURS)])


def child(title, **options):
    """A call that launches the script of this name."""
    return subagent(title, title, **options)


def calling(*calls, **options):
    return Reply("", calls, **options)


class Lab(Sandbox):
    def __init__(self, home, **options):
        super().__init__(home, ScriptedModel(), **options)
        self._gates = []
        self.is_newest = self.binary == NEWEST_CORE  # where every child runs in the background
        self.schedules = f"/api/experimental/{'automation' if self.is_newest else 'schedule'}"

    def close(self):
        self._open_gates()
        self.stop()
        self.model.close()

    def gate(self):
        self._gates.append(threading.Event())
        return self._gates[-1]

    def _open_gates(self):
        while self._gates:
            self._gates.pop().set()

    def run(self, scripts, **where):
        """Launch the first of these scripts, each named by its session's title."""
        self.model.scripts.update(scripts)
        title = next(iter(scripts))
        return self.launch(title, title, **where)

    def blocked_chain(self):
        """A grandchild whose question blocks its parent and the root."""
        root = self.run(
            {
                "Ship": [calling(child("Checkout"))],
                "Checkout": [calling(child("Palette", model="lab/small"))],
                "Palette": [ASKING],
            }
        )
        return root, self.id_of("Checkout"), self.id_of("Palette")

    def sessions(self):
        return self.call("GET", "/api/session", limit=5000)

    def id_of(self, title):
        return until(lambda: [info["id"] for info in self.sessions() if info.get("title") == title])[0]

    def info(self, session_id):
        return self.call("GET", f"/api/session/{session_id}")

    def active(self):
        return set(self.call("GET", "/api/session/active"))

    def inbox(self, session_id):
        return self.call("GET", f"/api/session/{session_id}/inbox")

    def prompt(self, session_id, text, **more):
        return self.call("POST", f"/api/session/{session_id}/prompt", {"text": text, **more})

    def wake(self, session_id):
        """As a child's or a shell's notice does."""
        self.call("POST", f"/api/session/{session_id}/synthetic", {"text": "<notice>"})

    def schedule(self, session_id, *, after=None, every=None, made_by=None):
        """Wake a session once or again and again. On the newest core, `made_by` is its creator: a session, or ""."""
        if not self.is_newest:
            body = {"sessionID": session_id, "when": {"in": after} if after else {"every": every}, "prompt": "Tick"}
            return self.call("POST", self.schedules, body)["id"]
        creator = session_id if made_by is None else made_by
        body = {"sessionID": creator} if creator else {"directory": str(self.project("shop"))}
        body["trigger"] = {"type": "at", "at": f"in {after}"} if after else {"type": "every", "every": every}
        body["action"] = {"type": "prompt", "prompt": "Tick", "to": {"session": session_id}}
        return self.call("POST", self.schedules, body | {"name": "Ticker"})["id"]

    def schedule_status(self, schedule_id):
        return self.call("GET", f"{self.schedules}/{schedule_id}")["status"]

    def form(self, session_id, *fields, title="A form"):
        where = {"location[directory]": str(self.project("shop"))}
        return self.call("POST", f"/api/session/{session_id}/form", {"title": title, "fields": fields}, **where)["id"]

    def form_state(self, session_id, form_id):
        where = {"location[directory]": str(self.project("shop"))}
        return self.call("GET", f"/api/session/{session_id}/form/{form_id}", **where)["state"]

    def requests(self, *session_ids):
        return self.model.requests_of(*session_ids)

    def heard(self, session_id):
        """All that its model has been told, as of its latest request."""
        requests = self.requests(session_id)
        return requests[-1].heard if requests else ""

    def finishes(self, session_id):
        until(lambda: self.info(session_id).get("outcome") == "succeeded" and session_id not in self.active())

    def wait_for_tools(self):
        """OpenCode offers an MCP server's tools only some time after it calls that server connected."""

        def offered():
            self.finishes(probe := self.launch("Probe", "Probe"))
            self.call("DELETE", f"/api/session/{probe}")
            return "fleetdeck_model_current" in self.requests(probe)[0].tools

        until(offered, 30)

    def shell_processes(self):
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name() == "sleep" and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def truth(self):
        """What fleetdeck has to agree with: each session's cost and rough state, and the open asks."""
        asks = {}
        for place in self.call("GET", "/api/debug/location"):
            for path in ("/api/form", "/api/permission/request"):
                asks |= {
                    ask["id"]: ask["sessionID"]
                    for ask in self.call("GET", path, **{"location[directory]": place["directory"]})
                }
        active, infos = self.active(), self.sessions()

        def state(info):
            if info["id"] in active:
                return "asking" if info["id"] in asks.values() else "running"
            cut_off = info["time"].get("busy", 0) > info["time"].get("idle", 0)
            return "cut_off" if cut_off else {"succeeded": "done"}.get(info.get("outcome"), info.get("outcome", "idle"))

        states = {info["id"]: (state(info), round(info["cost"], 6)) for info in infos}
        # OpenCode goes on listing the forms of a deleted session.
        return states, {ask for ask, asker in asks.items() if asker in states or not asker.startswith("ses_")}

    def reset(self):
        """Leave nothing running, asking or stored."""
        self.model.scripts.clear()
        for automation in self.call("GET", self.schedules) if self.is_newest else ():  # these outlive their sessions
            self.call("DELETE", f"{self.schedules}/{automation['id']}")
        for info in self.sessions():
            if "parentID" not in info:
                with contextlib.suppress(httpx.HTTPStatusError):
                    self.call("DELETE", f"/api/session/{info['id']}")
        for place in self.call("GET", "/api/debug/location"):
            where = {"location[directory]": place["directory"]}
            for running in self.call("GET", "/api/shell", **where):
                self.call("DELETE", f"/api/shell/{running['id']}", **where)
        self._open_gates()
        self.model.requests.clear()
