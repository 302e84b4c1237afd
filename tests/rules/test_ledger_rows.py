import pytest

from sessions_app.mirror.store import store
from sessions_app.models import Server, Step
from sessions_app.opencode import facts
from tests.support import events

NOW = 1_800_000_000_000


@pytest.mark.django_db
@pytest.mark.parametrize("named", ["msg_1", ""], ids=["file", "api"])
@pytest.mark.parametrize("order", ["row first", "step first", "together"])
def test_a_step_gets_its_ledger_rows_whichever_is_stored_first(order, named):
    server = Server.objects.create(url="").id
    step = events.facts_of(
        [events.born("ses_1", NOW, None, "/a"), events.step_started("ses_1", "msg_1", NOW, "lab/big")]
    )
    step[0].model = "opencode-route/speed"
    row = [facts.AttemptSeen("", 1, "ses_1", named, "speed", "pool/spark", "failure", NOW - 3, NOW - 1, 429, "Wait")]
    for told in {"row first": [row, step], "step first": [step, row], "together": [row + step]}[order]:
        store(server, told)
    assert [(tried["leaf"], tried["status"]) for tried in Step.objects.get().attempts] == [("pool/spark", 429)]
