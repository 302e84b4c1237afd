"""Events in OpenCode's own shapes, for load, and for orders that a real server cannot be made to send."""

import json

from sessions_app.opencode.events import read_event


def event(kind, at, /, **data):
    return {"id": f"evt_{at}", "type": kind, "created": at, "location": {"directory": "/p"}, "data": data}


def facts_of(events):
    return [fact for sent in events for fact in read_event(json.dumps(sent))]


def model(name):
    provider, _, rest = name.partition("/")
    return {"providerID": provider, "id": rest}


def tokens(count):
    return {"input": count, "output": count // 10, "reasoning": 0, "cache": {"read": count * 2, "write": 0}}


def born(session_id, at, parent=None, directory="/p", **more):
    described = {
        "title": session_id,
        "agent": "worker",
        "model": model("lab/big"),
        "location": {"directory": directory},
    }
    return event(
        "session.created", at, sessionID=session_id, **(described | ({"parentID": parent} if parent else {}) | more)
    )


def of_step(kind, session_id, step_id, at, /, **data):
    return event(f"session.{kind}", at, sessionID=session_id, assistantMessageID=step_id, **data)


def step_started(session_id, step_id, at, leaf="lab/big"):
    return of_step("step.started", session_id, step_id, at, model=model(leaf), agent="worker", started=at)


def call(session_id, step_id, at, name, arguments, result=None, call_id="call_1"):
    """It is left running if it has no `result`."""
    sent = [
        of_step("tool.input.started", session_id, step_id, at, id=call_id, name=name),
        of_step("tool.called", session_id, step_id, at, id=call_id, input=arguments),
    ]
    content = [{"type": "text", "text": result}]
    return (
        sent
        if result is None
        else [*sent, of_step("tool.success", session_id, step_id, at + 1, id=call_id, content=content)]
    )
