"""Whatever happens to the events, the kept sums equal what OpenCode reports."""

import contextlib
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from zoneinfo import ZoneInfo

import pytest
from django.db import connection

from sessions_app.fleet.money import OUTSIDE, QUARTER, UNDATED
from sessions_app.fleet.periods import Period
from sessions_app.mirror.store import store
from sessions_app.models import Server, Session, Step
from sessions_app.models.tables import rows_of
from sessions_app.opencode import facts, translate, wire
from sessions_app.queries import costs, spend
from tests.support import events

START = 1_800_000_000_000 - 1_800_000_000_000 % 86_400_000
EVERYTHING = (UNDATED, START + 40 * 86_400_000)
PRICES = {"lab/big": 3.3e-6, "lab/small": 0.7e-6, "lab/plan": 0}


class World:
    """A made-up OpenCode: the events that it sends, and the snapshot that it would give."""

    def __init__(self, chance):
        self.chance, self.now, self.sent, self.infos, self.messages = chance, START, [], {}, {}
        for number in range(120):
            self.now += chance.choice([5, 60_000, 1_000_000, 30_000_000])
            if not self.infos or chance.random() < 0.15:
                self._birth(f"ses_{number}")
            else:
                self._work(chance.choice(list(self.infos)), f"msg_{number}")

    def _birth(self, session_id):
        parent = self.chance.choice([None, *self.infos])
        self.sent.append(events.born(session_id, self.now, parent, self.chance.choice(["/a", "/b"])))
        times = {"created": self.now, "updated": self.now}
        self.infos[session_id] = self.sent[-1]["data"] | {"id": session_id, "time": times, "cost": 0, "used": 0}
        self.messages[session_id] = []

    def _work(self, session_id, step_id):
        info, leaf, used = self.infos[session_id], self.chance.choice(list(PRICES)), self.chance.randrange(1, 999) * 10
        billed = {"cost": used * PRICES[leaf], "tokens": events.tokens(used)}
        if self.chance.random() < 0.85:  # else a title, which is no step
            if self.chance.random() < 0.2:
                retry = {"attempt": 2, "at": self.now - 1, "error": {"status": 429, "message": "Slow down"}}
                self.sent.append(events.step_started(session_id, step_id, self.now - 3, "lab/small"))
                self.sent.append(events.of_step("retry.scheduled", session_id, step_id, self.now - 2, **retry))
            self.sent.append(events.step_started(session_id, step_id, self.now, leaf))
            times = {"created": self.now, "completed": self.now + self.chance.choice([1, 2_000_000])}
            self.now = times["completed"]
            self.sent.append(events.of_step("step.ended", session_id, step_id, self.now, **billed))
            message = {
                "id": step_id,
                "type": "assistant",
                "model": events.model(leaf),
                "agent": "worker",
                "time": times,
            }
            self.messages[session_id].append(message | billed)
        info["used"] += used
        info |= {"cost": info["cost"] + billed["cost"], "tokens": events.tokens(info["used"])}
        info["time"]["updated"] = self.now
        totals = {"cost": info["cost"], "tokens": info["tokens"]}
        self.sent.append(events.event("session.usage.updated", self.now, sessionID=session_id, **totals))

    def listing(self):
        return [translate.session(wire.Session.model_validate(info)) for info in self.infos.values()]

    def history(self, session_id):
        read = (wire.Message.model_validate(message) for message in self.messages[session_id])
        return [
            *(fact for message in read for fact in translate.message(session_id, message)),
            facts.StepsFilled(session_id, 0),
        ]

    def below(self, session_id):
        children = [key for key, info in self.infos.items() if info.get("parentID") == session_id]
        return [session_id, *(member for child in children for member in self.below(child))]


def mangled(sent, chance):
    """Dropped, duplicated, and replayed from further back."""
    for index, event in enumerate(sent):
        luck = chance.random()
        # Two losses are mended elsewhere: the feed fetches an unknown session, and a reconnect rereads a retrying one.
        if luck > 0.1 or event["type"] in ("session.created", "session.retry.scheduled"):
            yield event
        if luck > 0.9:
            yield event
        if luck > 0.97:
            yield from sent[max(index - chance.randrange(30), 0) : index + 1]


def assert_the_books_balance():
    sessions = list(Session.objects.all())
    total, breakdowns = costs.breakdowns(costs.Scope(Period(*EVERYTHING, ZoneInfo("UTC")), {}), 2)
    assert (total.cost, total.usage.tokens) == (sum(s.cost for s in sessions), sum(s.usage.tokens for s in sessions))
    assert all(costs.added(line.tally for line in lines) == total for lines in breakdowns.values())
    for session in sessions:
        assert session.tree_cost == sum(other.cost for other in sessions if other.path.startswith(session.path))


@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(25))
def test_every_total_is_right_under_duplicated_dropped_and_replayed_events(seed):
    chance = random.Random(seed)
    world, server = World(chance), Server.objects.create(url="").id
    told = events.facts_of(mangled(world.sent, chance))
    while told:
        size = chance.choice([1, 3, 40])
        store(server, told[:size])
        told = told[size:]
        if chance.random() < 0.1:
            assert_the_books_balance()

    # What the follower does next: list the sessions, and read the steps of those that say they are missing some.
    store(server, world.listing())
    for session_id in Session.objects.filter(stale=True).values_list("id", flat=True):
        store(server, world.history(session_id))
    store(server, events.facts_of(world.sent[: chance.randrange(len(world.sent))]))
    deleted = chance.choice(list(world.infos))
    store(server, [facts.SessionDeleted(session_id) for session_id in world.below(deleted)])

    assert_the_books_balance()
    reported = {session_id: round(info["cost"] * 1e6) for session_id, info in world.infos.items()}
    assert dict(Session.objects.values_list("id", "cost")) == reported
    messages = [message for listed in world.messages.values() for message in listed]
    by_leaf = Counter()
    for message in messages:
        by_leaf[f"lab/{message['model']['id']}"] += round(message["cost"] * 1e6)
    by_leaf[OUTSIDE] = sum(reported.values()) - by_leaf.total()
    assert Counter({leaf: tally.cost for _, leaf, tally in spend.sums([EVERYTHING], ["leaf"], {})}) == by_leaf

    for _ in range(10):  # any range, whichever grains it is read from
        span = tuple(sorted(START + chance.randrange(1500) * 900_000 for _ in range(2)))
        inside = [message for message in messages if span[0] <= message["time"]["completed"] < span[1]]
        within = costs.Scope(Period(*span, ZoneInfo("UTC")), {"leaf": list(PRICES)})
        assert spend.total(span, within.where).cost == sum(round(message["cost"] * 1e6) for message in inside)
        listed, before = [], None
        while page := costs.steps(within, before, 7):
            listed, before = listed + page, (page[-1].ended, page[-1].id)
        assert [step.id for step in listed] == [
            message["id"] for message in sorted(inside, key=lambda m: -m["time"]["completed"])
        ]
    assert Step.objects.count() == len(messages)


@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(5))
def test_spend_that_is_heard_of_is_dated_when_it_happens_and_stays_so(seed):
    chance = random.Random(seed)
    world, server = World(chance), Server.objects.create(url="").id
    told, by_quarter, totals = events.facts_of(world.sent), Counter(), Counter()
    for fact in told:
        if isinstance(fact, facts.UsageSeen):
            by_quarter[fact.at - fact.at % QUARTER] += fact.usage.tokens - totals[fact.session_id]
            totals[fact.session_id] = fact.usage.tokens
    while told:
        size = chance.choice([1, 3, 40])
        store(server, told[:size], (), START)
        told = told[size:]
    for session_id, info in world.infos.items():  # it is renamed, and then listed after a reconnect
        info["time"]["updated"] = world.now + 86_400_000
        store(server, [*world.listing(), *world.history(session_id)], (), world.now + 1)
    assert {start: spend.total((start, start + QUARTER), {}).usage.tokens for start in by_quarter} == by_quarter


@pytest.mark.django_db(transaction=True)
def test_two_processes_that_store_the_same_events_at_once_book_them_once():
    """As a leader does that thaws after another has taken over."""
    world, server = World(random.Random(1)), Server.objects.create(url="").id
    told, together = events.facts_of(world.sent), threading.Barrier(2, timeout=30)

    def follow(_):
        with contextlib.closing(connection):
            for start in range(0, len(told), 10):
                together.wait()
                store(server, told[start : start + 10])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(follow, range(2)))
    assert_the_books_balance()


@pytest.mark.django_db
def test_a_run_that_is_heard_of_after_its_end_does_not_start_again():
    server = Server.objects.create(url="").id
    started, ended = (
        events.event(f"session.execution.{how}", at, sessionID="ses_1")
        for how, at in (("started", START + 1), ("succeeded", START + 2))
    )
    store(server, events.facts_of([events.born("ses_1", START, None, "/a"), ended, started]))
    assert not Session.objects.get().running


@pytest.mark.django_db
def test_postgresql_compiles_no_query():
    assert connection.vendor == "sqlite" or rows_of("SHOW jit") == [("off",)]
