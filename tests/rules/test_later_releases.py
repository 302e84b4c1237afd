"""From 2.3 every subagent runs in the background, and every run of a child wakes its parent."""

import pytest

from sessions_app.mirror.store import store
from sessions_app.models import InboxItem, Server, Session
from tests.support import events

AT = 1_800_000_000_000


def run(session_id, at, *middle):
    started, ended = (
        events.event(f"session.execution.{kind}", at + late, sessionID=session_id)
        for kind, late in (("started", 0), ("succeeded", 9))
    )
    return [started, *middle, ended]


def report(at, item_id):
    payload = {
        "text": "<subagent>\nDone.\n</subagent>",
        "description": "Child",
        "metadata": {"source": "subagent", "childID": "ses_child"},
    }
    queued = events.event(
        "session.inbox.enqueued",
        at,
        sessionID="ses_root",
        inboxID=item_id,
        item={"type": "synthetic", "payload": payload},
    )
    return [
        queued,
        *run(
            "ses_root", at + 1, events.event("session.inbox.delivered", at + 2, sessionID="ses_root", inboxID=item_id)
        ),
    ]


@pytest.mark.django_db
def test_a_replayed_stream_in_the_order_of_2_3():
    server = Server.objects.create(url="", status="live").id

    def after(*sent):
        for fact in events.facts_of(sent):
            store(server, [fact])
        return [(row.state, row.tree_working) for row in Session.objects.order_by("created")]

    def of_call(kind, at, **data):
        return events.of_step(kind, "ses_root", "msg_1", at, id="call_1", **data)

    launch = [
        events.step_started("ses_root", "msg_1", AT + 1),
        events.of_step("step.first-token", "ses_root", "msg_1", AT + 1),
        *events.call(
            "ses_root", "msg_1", AT + 2, "subagent", {"description": "Child"}
        ),  # it has no `background` any more
        events.born("ses_child", AT + 3, "ses_root"),
        of_call("tool.progress", AT + 3, metadata={"sessionID": "ses_child"}),
        events.event("experimental.job.updated", AT + 3),
        of_call("tool.success", AT + 4, metadata={"sessionID": "ses_child", "status": "running"}),
        events.event("session.execution.started", AT + 4, sessionID="ses_child"),
        events.of_step("step.ended", "ses_root", "msg_1", AT + 5, cost=0.5, tokens=events.tokens(10)),
    ]
    form = {"id": "frm_1", "sessionID": "ses_child", "title": "?", "fields": [{"key": "a", "type": "string"}]}
    *running, ended = run("ses_root", AT, *launch)
    assert after(events.born("ses_root", AT), *running, events.event("form.created", AT + 6, form=form)) == [
        ("running", 2),
        ("asking", 1),
    ]
    assert after(ended) == [("done", 1), ("asking", 1)]

    answered = events.event("form.replied", AT + 20, id="frm_1", sessionID="ses_child", answer={"a": "x"})
    child_ends = events.event("session.execution.succeeded", AT + 21, sessionID="ses_child")
    assert after(answered, child_ends, *report(AT + 22, "msg_r1")[:2]) == [("running", 1), ("done", 0)]
    # A person prompts the child, and that run's end wakes the parent too.
    assert after(*report(AT + 22, "msg_r1")[2:], *run("ses_child", AT + 50), *report(AT + 60, "msg_r2")) == [
        ("done", 0),
        ("done", 0),
    ]
    assert not InboxItem.objects.exists()
