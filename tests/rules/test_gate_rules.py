import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sessions_app.accounts.access import token_in
from sessions_app.engine.gates import bring_tools
from sessions_app.fleet import catalog, headroom
from sessions_app.fleet.gating import Held, hold_rules, pause_over
from sessions_app.fleet.preferences import Policy
from sessions_app.fleet.served import is_same_model
from sessions_app.fleet.trees import lineage
from sessions_app.models import Gate
from sessions_app.opencode import wire
from sessions_app.opencode.gate.report import Report

AT = 1_800_000_000_000
PATHS = ["/a/", "/a/b/", "/a/b/c/", "/a/b/c/d/", "/a/e/", "/f/"]


@given(st.lists(st.tuples(st.sampled_from(PATHS), st.sampled_from([*PATHS, "/none/"])), max_size=4))
def test_the_nearest_entry_holds_just_what_the_stops_hold(stops):
    holds = [
        Held(path, f"stop{number}", 0, (), [lineage(freed)[-1]] if lineage(freed)[:-1] == lineage(path) else [])
        for number, (top, freed) in enumerate(stops)
        for path in PATHS
        if path.startswith(top) and not (path.startswith(freed) and freed.startswith(top))
    ]
    rules = hold_rules(holds)
    for path in PATHS:
        nearest = next((rules[above] for above in reversed(lineage(path)) if above in rules), None)
        assert (nearest.id if nearest else "") == "+".join(hold.stop_id for hold in holds if hold.path == path)


def test_two_holds_last_as_the_longer_and_yield_only_to_one_who_may_lift_both():
    both = [Held("/a/", "one", 5, ("person", "parent"), []), Held("/a/", "two", 9, ("person",), [])]
    assert (hold_rules(both)["a"].until, hold_rules(both)["a"].lifters) == (9, ("person",))
    assert hold_rules([*both, Held("/a/", "three", 0, (), [])])["a"].until == 0


def test_the_nearest_pause_decides():
    pauses = {"/": "fleet", "/a/": None, "/a/b/c/": "own"}
    assert [pause_over(pauses, path) for path in PATHS] == [None, None, "own", "own", None, "fleet"]


@pytest.mark.parametrize(
    ("asked", "named", "same"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("big", "big-20260101", True),
        ("claude-3-5-sonnet-latest", "claude-3-5-sonnet-20241022", True),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514", True),
        ("anthropic/claude-sonnet-4.5", "claude-sonnet-4-5-20250929", True),
        ("us.anthropic.claude-opus-4-20250514-v1:0", "claude-opus-4@20250514", True),
        ("gemini-2.0-flash", "models/gemini-2.0-flash-001", True),
        ("GPT-4", "gpt-4-0613", True),
        ("deepseek/deepseek-r1:free", "deepseek/deepseek-r1", True),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", False),
        ("claude-sonnet-4", "claude-sonnet-4-5-20250929", False),
        ("gpt-4.1", "gpt-5.1", False),
        ("llama3:70b", "llama3:8b", False),
        ("openrouter/auto", "openai/gpt-5", False),
    ],
)
def test_a_dated_name_is_the_same_model(asked, named, same):
    assert is_same_model(asked, named) == same


@pytest.mark.parametrize(
    ("prefix", "headers", "name", "used", "resets"),
    [
        ("x-ratelimit", {"limit-tokens": "100", "remaining-tokens": "15", "reset-tokens": "6m0.5s"}, "tokens", 0.85, 360_500),
        ("x-ratelimit", {"limit": "10", "remaining": "10", "reset": str(AT + 9)}, "requests", 0, 9),
        ("anthropic-ratelimit", {"input-tokens-limit": "4", "input-tokens-remaining": "1", "input-tokens-reset": "2027-01-15T08:00:07Z"}, "input tokens", 0.75, 7000),
        ("anthropic-ratelimit", {"unified-5h-utilization": "0.9", "unified-5h-reset": str(AT // 1000 + 2)}, "unified 5h", 0.9, 2000),
    ],
)  # fmt: skip
def test_each_providers_headers_give_a_window(prefix, headers, name, used, resets):
    (window,) = headroom.from_headers("p/m", {f"{prefix}-{header}": value for header, value in headers.items()}, AT)
    assert (window["name"], window["used"], window["resets"] - AT) == (name, used, resets)


@given(st.dictionaries(st.sampled_from(["limit", "remaining", "reset", "utilization"]), st.text() | st.sampled_from(["0", "-1", "nan", "inf", "9" * 290, "7"])))  # fmt: skip
def test_odd_headers_give_a_share_or_nothing(headers):
    windows = headroom.from_headers("p/m", {f"x-ratelimit-{name}": value for name, value in headers.items()}, AT)
    assert all(0 <= window["used"] <= 1 for window in windows)


def test_a_plans_windows_and_budgets_are_headroom():
    go = {"weekly": {"percent": 85, "limited": False, "resetsAt": AT + 1}}
    limits = wire.UsageLimits.model_validate({"go": go, "budgets": [{"limit": 20, "spent": 5, "resetsAt": AT}]})
    windows = [(window["name"], window["used"], window["left"]) for window in headroom.from_plan(limits, AT)]
    assert windows == [("weekly", 0.85, ""), ("$20.00 budget", 0.25, "$15.00 left")]


def test_a_fallback_is_read_as_people_type_it():
    typed = Policy(fallback=" LAB/Big#High,  spark nowhere/x").fallback
    spelt = [catalog.spelt_as(name, {"lab/big", "pool/spark"}) for name in typed]
    assert (spelt, Policy(fallback="None").fallback) == (["lab/big#high", "pool/spark", "nowhere/x"], [])


@pytest.mark.django_db(transaction=True)
def test_of_two_that_bring_the_tools_at_once_one_hands_over_a_token_and_it_is_good():
    row, given = Gate.objects.create(id=1, written="loaded"), []

    async def enable(servers):
        given.append(servers["fleetdeck"]["headers"]["Authorization"])

    async def both():
        gate = SimpleNamespace(enable=enable, client=SimpleNamespace(address=SimpleNamespace(url="http://there")))
        await asyncio.gather(*(bring_tools(gate, row, Report()) for _ in range(2)))

    asyncio.run(both())
    assert [token_in(header).role for header in given] == ["agent"]
