import contextlib

import pytest
from hypothesis import settings

from sessions_app.demo.fork import ForkProxy
from tests.support.deck import Deck
from tests.support.faults import FaultyProxy
from tests.support.lab import Lab
from tests.support.waiting import becomes
from tests.support.webhook import Webhook

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def _shared_lab(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("opencode"))) as lab:
        lab.start()
        yield lab


@pytest.fixture
def lab(_shared_lab):
    """A real OpenCode that the tests share, emptied after each."""
    yield _shared_lab
    _shared_lab.reset()


@pytest.fixture(scope="session")
def _shared_deck(_shared_lab, tmp_path_factory):
    deck = Deck(tmp_path_factory.mktemp("deck"), _shared_lab)
    try:
        yield deck.start()
    finally:
        deck.stop()


@pytest.fixture
def deck(_shared_deck, lab):
    """A fleetdeck that follows `lab`, and that the tests share."""
    becomes(lambda: [_shared_deck.items(path) for path in ("/sessions", "/asks", "/findings")], [[], [], []])
    logged = len(_shared_deck.log)
    yield _shared_deck
    assert _shared_deck.log[logged:] == ""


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
def new_lab(tmp_path):
    """Makes an OpenCode that is not started yet, for a test that breaks or restarts it."""
    with contextlib.ExitStack() as stack:
        yield lambda name="home", **options: stack.enter_context(contextlib.closing(Lab(tmp_path / name, **options)))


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
