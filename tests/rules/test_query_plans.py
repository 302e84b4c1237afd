"""SQLite is given no statistics, so its plans on a small database are those on a large one."""

import re

import pytest
from django.apps import apps
from django.db import connection

from benchmarks.scale import BIG, CALLS, PAGES
from sessions_app.accounts import people
from sessions_app.mirror.store import store
from sessions_app.models import Review, Server, Token
from tests.support import events

AT = 1_700_000_000_000
GROWING = r"sessions_app_(session|step|command|ask|spend|review|searchentry)\b"
WHOLE = re.compile(rf"SCAN {GROWING}( USING( COVERING)? INDEX (?P<index>\w+))?")
PARTIAL = {index.name for model in apps.get_models() for index in model._meta.indexes if index.condition}
# These walk an index from its end, and stop at a page. Activity's search stops there only if it finds that many.
BY_AGE = {"/api/v1/sessions": "session_created", "/activity": "command_created", "/api/v1/activity": "command_created"}


@pytest.mark.django_db
def test_no_read_goes_through_all_of_a_table_that_grows(client):
    run = [events.event(f"session.execution.{what}", AT + 1, sessionID=BIG) for what in ("started", "succeeded")]
    store(Server.objects.create(url="").id, events.facts_of([events.born(BIG, AT, title="the flaky parser"), *run]))
    Review(BIG, listed=True, verdict="passed").save()
    client.force_login(people.owner())
    headers = {"Authorization": f"Bearer {Token.issue(role='admin', name='Reader')[1]}"}
    slow, asked = [], []

    def note(execute, *query):
        asked.append(query[:2])
        return execute(*query)

    for path in [*PAGES.split(), *(f"/api/v1{call}" for call in CALLS.split() if not call.endswith("/now"))]:
        with connection.execute_wrapper(note):
            assert client.get(path, headers=headers).status_code == 200, path
        while asked:
            query, params = asked.pop()
            for *_, step in connection.cursor().execute(f"EXPLAIN QUERY PLAN {query}", params).fetchall():
                allowed = PARTIAL | {BY_AGE.get(re.sub(r"(?<=/activity)\?.*", "", path), "")}
                if (scan := WHOLE.match(step)) and scan["index"] not in allowed:
                    slow.append(f"{path}: {step}")
                elif "command_status (status=?)" in step and "done" in params:
                    slow.append(f"{path}: every command that is done")
                elif "autoindex_spend" in step:
                    slow.append(f"{path}: the sums are not stored in the order of their key")
                elif "spend USING PRIMARY KEY" in step and "root_id IN" in query:
                    slow.append(f"{path}: the sums of every tree")
    assert not slow, "\n".join(slow)
