import contextlib
import functools

import pytest
from hypothesis import settings

from sessions_app.demo.fork import ForkProxy
from sessions_app.demo.install import opencode_binary
from tests.support.asking import Asking
from tests.support.deck import Deck
from tests.support.faults import FaultyProxy
from tests.support.lab import Lab
from tests.support.packages import NEWEST_CORE
from tests.support.waiting import becomes
from tests.support.webhook import Webhook

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
Deck.starts_prepared = True
# An OpenCode that lives for minutes gains only from optimising its hottest code, and only from the first stage of that.
_JIT = {"useFTLJIT": "0", "numberOfGCMarkers": "1"}
_JIT |= {f"thresholdForOptimize{when}": "5000" for when in ("AfterWarmUp", "AfterLongWarmUp", "Soon")}
Lab.variables = {f"BUN_JSC_{name}": value for name, value in _JIT.items()}


def pytest_addoption(parser):
    parser.addoption("--newest", action="store_true", help="Run the chosen tests on OpenCode's newest core alone.")


def pytest_generate_tests(metafunc):
    """A test runs on OpenCode 2.2.5, unless it is marked `both` or `newest`."""
    if "opencode" not in metafunc.fixturenames:
        return
    if metafunc.config.getoption("newest") or metafunc.definition.get_closest_marker("newest"):
        metafunc.parametrize("opencode", ["newest"], indirect=True)
    elif metafunc.definition.get_closest_marker("both"):
        metafunc.parametrize("opencode", ["2.2.5", "newest"], indirect=True)


@pytest.fixture
def opencode(request):
    """The binary that this test's labs run."""
    return NEWEST_CORE if getattr(request, "param", "") == "newest" else opencode_binary()


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    """Gives the running lab of a binary. It is started when a test first needs it."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(binary):
            lab = stack.enter_context(contextlib.closing(Lab(tmp_path_factory.mktemp("opencode"), binary=binary)))
            lab.start()
            return lab

        yield start


@pytest.fixture
def lab(shared_lab, opencode):
    """A real OpenCode that the tests share, emptied after each."""
    yield shared_lab(opencode)
    shared_lab(opencode).reset()


@pytest.fixture(scope="module")
def _shared_deck(shared_lab, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(lab):
            deck = Deck(tmp_path_factory.mktemp("deck"), lab)
            stack.callback(deck.stop)
            return deck.start()

        yield start


@pytest.fixture
def deck(_shared_deck, lab):
    """A fleetdeck that follows `lab`, and that a file's tests share."""
    deck = _shared_deck(lab)
    becomes(lambda: [deck.items(path) for path in ("/sessions", "/asks", "/findings")], [[], [], []])
    logged = len(deck.log)
    yield deck
    assert deck.log[logged:] == ""


@pytest.fixture(scope="session")
def _shared_gated(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(binary):
            lab = stack.enter_context(contextlib.closing(Lab(tmp_path_factory.mktemp("gated"), binary=binary)))
            lab.watches_files = True
            lab.start()
            deck = Deck(tmp_path_factory.mktemp("deck"), lab)
            stack.callback(deck.stop)
            assert deck.start().post("/servers/1/gate")["gate"] == "active"
            deck.impatient(unreachable_seconds=3600)  # the finding of an outage would outlast its test
            return lab, deck

        yield start


@pytest.fixture
def gated(_shared_gated, opencode):
    """An OpenCode with the gate and a fleetdeck that follows it, which the tests share. A test may kill the fleetdeck."""
    lab, deck = _shared_gated(opencode)
    logged = len(deck.log)
    yield lab, deck
    lab.reset()
    if deck.process.poll() is not None:
        deck.start()
    deck.post("/resume", {"all": True})
    no_caps = dict.fromkeys(("usd", "tokens", "minutes", "subagents"))
    deck.put("/settings", {"daily_budget": no_caps, "default_budget": no_caps})
    becomes(lambda: [deck.items(path) for path in ("/sessions", "/findings")], [[], []])
    assert "Traceback" not in deck.log[logged:], deck.log


@pytest.fixture
def new_deck(tmp_path):
    """Makes a fleetdeck that is not started yet, for a test that breaks or restarts it."""
    made = []

    def make(*servers, **options):
        made.append(Deck(tmp_path / f"deck{len(made)}", *servers, **options))
        return made[-1]

    yield make
    for deck in made:
        deck.stop()
    for deck in made:
        assert deck.process is None or "Traceback" not in deck.log, deck.log


@pytest.fixture
def new_lab(tmp_path, opencode):
    """Makes an OpenCode that is not started yet, for a test that breaks or restarts it."""
    with contextlib.ExitStack() as stack:

        def make(name="home", binary=opencode, **options):
            return stack.enter_context(contextlib.closing(Lab(tmp_path / name, binary=binary, **options)))

        yield make


@pytest.fixture
def proxy(lab):
    with contextlib.closing(FaultyProxy(lab)) as proxy:
        yield proxy


@pytest.fixture
def proxied(new_deck, proxy):
    """A fleetdeck that follows `lab` through `proxy`."""
    return new_deck(proxy).start()


@pytest.fixture
def fork(lab):
    """`lab` as the fork, on which every routed step meets a 429 and fails over."""
    with contextlib.closing(ForkProxy(lab)) as fork:
        fork.fails_over_one_in = 1
        yield fork
    for file in lab.home.glob("fork.db*"):
        file.unlink()


@pytest.fixture
def webhook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook


@pytest.fixture
def asking(lab):
    return Asking(lab)
