"""Search, from events to hits, on the real index. The team's tests run this file on PostgreSQL too."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessions_app.fleet import terms
from sessions_app.mirror.indexing import index_some
from sessions_app.mirror.retention import prune_some
from sessions_app.mirror.store import store
from sessions_app.models import Excerpt, Record, SearchEntry, Server, Session
from sessions_app.models.search import ids_with
from sessions_app.queries import activity, rows, search
from sessions_app.queries.sessions import Filter
from tests.support.events import born, call, event, facts_of, of_step, step_started, tokens

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def tell(db):
    server = Server.objects.create(url="http://one.invalid", status="live").id

    def tell(*events, index=True):
        store(server, facts_of(events))
        while index and index_some(1, 100):
            pass

    return tell


def prompt(session_id, at, text):
    item = {"type": "user", "payload": {"text": text}}
    return event("session.inbox.enqueued", at, sessionID=session_id, inboxID=f"msg_{session_id}_{at}", item=item)


def step(session_id, at, tool="read", arguments=None, said="", result="", **ending):
    where = (session_id, f"msg_step_{session_id}_{at}", at)
    called = call(*where, tool, arguments or {}, result)
    called[-1]["data"] |= ending
    return [
        step_started(*where),
        of_step("text.ended", *where, text=said),
        *called,
        of_step("step.ended", *where, tokens=tokens(1)),
    ]


def found(q, limit=100, skip=0, **filters):
    return [row.id for row in Filter(q, **filters).newest_first(skip, limit)]


def candidates(word):
    return ids_with([terms.of_word(word)], [], 2**62, 10)[0]


def why(q):
    matches = search.reasons(q, Filter(q).newest_first(0, 10))
    return [(match.kind, match.parts) for one in matches.values() for match in one]


@pytest.fixture
def worked(tell):
    tell(
        born("ses_Work7Q", 1000, directory="/code/billing", title="Élan für Straße"),
        prompt("ses_Work7Q", 1001, '请修复登录页面, in the Café AND say "done" * 3 -> NEAR(x) 100%'),
        *step("ses_Work7Q", 1002, "write", {"path": "src/invoices.py", "content": "unsought"}, said="Passing remark"),
        *step("ses_Work7Q", 1004, "read", {"path": "only_read.py"}),
        *step("ses_Work7Q", 1006, "edit", {"path": "refused.py", "oldString": "a"}, error={"message": "No match"}),
        *step("ses_Work7Q", 1008, "shell", {"command": "make --dry-run"}, result="healthy output"),
        *step(
            "ses_Work7Q",
            1010,
            "shell",
            {"command": "pytest"},
            result="ModuleNotFoundError: 'łódź'",
            metadata={"exit": 1},
        ),
        *step("ses_Work7Q", 1012, said="Shipped the Résumé."),
        event("session.execution.failed", 1014, sessionID="ses_Work7Q", error={"message": "Quota exhausted"}),
        born("ses_other", 2000, title="Other"),
    )


def test_each_kind_of_text_is_found_and_says_why(worked):
    kinds = {
        "title": ["ELAN", "élan", "E\u0301LAN", "strasse", "raß", "fü"],
        "id": ["ses_work7q", "k7", "7q"],
        "project": ["illin"],
        "prompt": ["cafe", "登录", "复登录页", "面", '"done"', '"', "*", "->", "AND", "NEAR(x)", "100%"],
        "file": ["src/invoices.py", "voice", "c/inv", ".py"],
        "command": ["--dry-run", "make --dry", "pytest"],
        "error": ["modulenotfounderror:", "NotFound", "'lodz'", "quota exh", "no match"],
        "reply": ["resume", "SHIPPED the"],
    }
    for kind, queries in kinds.items():
        for q in queries:
            assert (found(q), [kind for kind, _ in why(q)]) == (["ses_Work7Q"], [kind]), q
    for q in (
        "unsought",
        "only_read",
        "refused.py",
        "healthy",
        "remark",
        "caf*",
        "cafe OR other",
        "-cafe",
        "登页",
        "c_fe",
        "\\",
    ):
        assert found(q) == [], q
    assert why("RESUME strasse") == [("title", ["Élan für ", "Straße", ""]), ("reply", ["Shipped the ", "Résumé", "."])]


@settings(max_examples=300)
@given(st.text(max_size=40) | st.text("aAbß_-/.1é登İ ", max_size=40), st.data())
def test_the_terms_never_hide_a_part_of_a_name_or_the_start_of_a_word(text, data):
    for word in terms.plain(text).split():
        start, stop = sorted(data.draw(st.lists(st.integers(0, len(word)), min_size=2, max_size=2, unique=True)))
        assert any(way <= set(terms.of_texts([text], [])) for way in terms.of_word(word[start:stop]))
        assert any(way <= set(terms.of_texts([], [text])) for way in terms.of_word(word[:stop]))
        assert all(terms.of_word(word[start:stop]))


def test_no_secret_is_indexed_even_where_a_text_is_cut(tell):
    cut = f"{'word ' * 397}{TOKEN} {'more ' * 3000}{TOKEN} {'last ' * 397}"
    tell(
        born("ses_a", 1000, title=f"Use {TOKEN}"),
        prompt("ses_a", 1001, cut),
        *step("ses_a", 1002, "shell", {"command": "DB_PASSWORD=hunter2x deploy"}, TOKEN, TOKEN, metadata={"exit": 1}),
    )
    assert found("DB_PASSWORD deploy word last") == ["ses_a"]
    assert found("ghp_") == found("hunter") == found(TOKEN[-6:]) == []
    assert candidates("hunter2x") == []


def test_a_long_session_keeps_its_first_prompt_and_its_newest_texts(tell):
    tell(born("ses_a", 1000))
    for number in range(30):
        at, filler = 2000 + 10 * number, "filler " * 100
        tell(
            prompt("ses_a", at, f"asked{number}x {filler}"),
            *step("ses_a", at, "shell", {"command": f"ran{number}x {filler}"}),
        )
    assert found("asked0x asked29x asked20x ran29x ran22x") == ["ses_a"]
    assert found("asked1x") == found("ran21x") == []
    assert candidates("ran21x") == []
    assert not Excerpt.objects.exists()


def test_names_are_found_before_they_are_indexed_and_follow_changes(tell):
    tell(born("ses_a", 1000, title="First name"), born("ses_b", 3000, title="Last name"))
    tell(
        born("ses_c", 2000, title="Middle name"),
        event("session.renamed", 4000, sessionID="ses_a", title="New name"),
        index=False,
    )
    assert (found("ame"), found("new")) == (["ses_b", "ses_c", "ses_a"], ["ses_a"])
    tell()
    assert (found("ame"), found("new"), found("first")) == (["ses_b", "ses_c", "ses_a"], ["ses_a"], [])


def test_a_deleted_session_leaves_the_index(tell, worked):
    tell(prompt("ses_Work7Q", 3000, "late"), event("session.deleted", 3001, sessionID="ses_Work7Q"), index=False)
    assert found("cafe") == found("elan") == []
    tell()
    assert [entry.session_id for entry in SearchEntry.objects.all()] == ["ses_other"]
    assert (candidates("cafe"), Excerpt.objects.count()) == ([], 0)


def test_the_retention_takes_old_texts_and_leaves_names(tell, worked):
    tell(prompt("ses_other", 2001, "never answered"), prompt("ses_Work7Q", 9000, "recent"))
    assert [prune_some(5000), prune_some(5000)] == [True, False]
    tell(prompt("ses_other", 2001, "never answered"))  # as when its history is read again
    assert found("cafe") == found("invoices") == found("resume") == found("answered") == []
    assert found("elan recent") == ["ses_Work7Q"]


def test_what_an_earlier_release_stored_is_indexed_without_opencode(tell):
    tell(
        born("ses_a", 1000),
        *step("ses_a", 1002, "write", {"path": "src/app.py", "content": ""}),
        *step("ses_a", 1004, "shell", {"command": "make lint"}, "All good", "Syntax error", metadata={"exit": 2}),
        index=False,
    )
    Excerpt.objects.all().delete()
    Session.objects.update(texts_read=False)
    tell()
    assert [kind for kind, _ in why("app.py lint syntax good")] == ["reply", "file", "command", "error"]


def test_filters_and_pages_agree_with_a_plain_scan(tell):
    """One tree is large enough to fill several look-ups, and many sessions share a millisecond."""
    parents = {f"ses_{n:03}": None if n < 60 else "ses_050" if n > 90 else f"ses_{n - 60:03}" for n in range(700)}
    told = [
        born(one, 1000 + n // 3 * 100, parent, f"/p{n % 2}", title="t")
        for n, (one, parent) in enumerate(parents.items())
    ]
    wanted = [one for n, one in enumerate(parents) if n % 7]
    told += [prompt(one, 50_000, "needle") for one in wanted]
    told += [event("session.execution.failed", 60_000, sessionID=one) for one in list(parents)[::5]]
    tell(*told, event("session.execution.started", 70_000, sessionID="ses_001"))

    pages = [found("needle", 100, skip) for skip in range(0, 700, 100)]
    assert sorted(itertools.chain(*pages)) == wanted
    assert pages[0][:3] == ["ses_699", "ses_698", "ses_697"]
    assert found("needle", 400, state="failed", project="p1") == [one for one in wanted[::-1] if int(one[4:]) % 10 == 5]
    assert found("needle", state="running") == found("needle", state="working") == ["ses_001"]
    assert found("needle", project="nowhere") == found("needle", server=999) == []
    assert [row.id for row in Filter("needle").newest_first(0, 10, parent_id="ses_002")] == ["ses_062"]

    first, second = (rows.fleet(Filter("needle"), page, set(), 300) for page in (1, 2))
    shown = {line.session.id: line.dimmed for line in first.lines + second.lines if isinstance(line, rows.Row)}
    assert (first.more, second.more, list(shown)[:2]) == (True, False, ["ses_001", "ses_061"])
    assert [line.roots[0].id for line in first.lines if isinstance(line, rows.Group)] == ["ses_001", "ses_050"]
    assert {one for one in shown if not parents[one]} == {parents[one] or one for one in wanted}
    assert {one for one, dimmed in shown.items() if dimmed} == shown.keys() - set(wanted)
    assert [line.parent.id for line in first.lines if isinstance(line, rows.Fold)] == ["ses_050"]

    # Before they are indexed, the same sessions are found by their names.
    Session.objects.update(indexed=False)
    SearchEntry.objects.all().delete()
    assert found("ses_", 1000) == list(parents)[::-1]
    assert len(list(search.hits(Filter("ses_"), a_tree=1))) == 60


@pytest.mark.django_db
def test_activity_is_paged_alike_whether_its_words_are_common_or_only_in_old_commands():
    count = activity.RECENT + 100
    words = [f"common{' old' * (n < 60)}{' seldom' * (n % 500 == 0)}" for n in range(count)]
    made = (Record(id=f"{n:05}", server=1, created=n // 2, search=text) for n, text in enumerate(words))
    Record.objects.bulk_create(made)
    for word, skip in itertools.product(("common", "old", "seldom", "none"), (0, 8, activity.RECENT - 3)):
        expected = [f"{n:05}" for n in reversed(range(count)) if word in words[n]][skip:][:5]
        assert [one.id for one in activity.ActivityFilter(q=word).newest_first(skip, 5)] == expected
