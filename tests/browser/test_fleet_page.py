import re

from playwright.sync_api import expect

from sessions_app.demo.model import Reply
from sessions_app.demo.sandbox import git, make_repository
from sessions_app.web.consumer import UNAPPLIED_PUSHES
from tests.support import history
from tests.support.browser import button, card, row
from tests.support.lab import ASKING, SLEEPING, calling, child
from tests.support.waiting import becomes, until


def titles(page):
    return page.locator("[data-session] .name > a:first-of-type")


def test_working_trees_come_first_and_finished_ones_fold(lab, deck, tab):
    working = lab.run(
        {
            "Working": [calling(child("Quick")), calling(child("Broken")), calling(child("Slow"))],
            "Broken": [Reply("Bad key", status=401)],
            "Slow": [SLEEPING],
        }
    )
    lab.id_of("Slow")
    finished = lab.run({"Finished": [calling(child("Part"))]})
    deck.reaches(finished, "done")
    page = tab(deck)
    expect(titles(page)).to_have_text(["Working", "Slow", "Finished"])
    expect(row(page, lab.id_of("Slow")).locator(".now")).to_have_text(re.compile(r"sleep 600\s+· \d+s"))
    expect(row(page, working)).to_contain_text("Waiting for 1 subagent")
    expect(page.locator(".summary")).to_contain_text(re.compile(r"Working 1\s*Waiting 1\s*Paused 0"))
    assert [one["id"] for one in deck.items("/sessions?state=waiting")] == [working]
    clock = row(page, working).locator("fd-time")
    expect(clock).not_to_have_text(clock.inner_text())

    page.route(re.compile(r"/\?open="), lambda route: None, times=1)  # the second click comes before the first's reply
    page.get_by_role("link", name="1 finished, 1 ended early").click()
    row(page, finished).get_by_label("Show 1 subagent").click()
    expect(titles(page)).to_have_text(["Working", "Quick", "Broken", "Slow", "Finished", "Part"])
    page.reload()
    expect(titles(page)).to_have_count(6)


def test_search_and_filters_live_in_the_url_and_stay_live(lab, deck, tab):
    *_, asker = lab.blocked_chain()
    lab.create("Élan vital", project="api")
    ask_id = deck.ask_of(asker)["id"]
    page = tab(deck)
    card(page, ask_id).get_by_label("Your own answer").fill("A draft")

    page.get_by_label("Search sessions").fill("  éLAN ")
    expect(titles(page)).to_have_text(["Élan vital"])
    lab.create("Another élan")
    expect(titles(page)).to_have_text(["Another élan", "Élan vital"])
    page.get_by_label("Project", exact=True).select_option("api")
    expect(titles(page)).to_have_text(["Élan vital"])
    expect(card(page, ask_id).get_by_label("Your own answer")).to_have_value("A draft")
    expect(titles(tab(deck, page.url))).to_have_text(["Élan vital"])

    expect(titles(tab(deck, "/?state=Asking"))).to_have_text(["Ship", "Checkout", "Palette"])
    expect(tab(deck, "/?q=%25").get_by_text("No session matches")).to_be_visible()


def test_a_search_shows_why_each_session_matched(lab, deck, tab):
    page = tab(deck, "/?q=facade+<b>")
    session = lab.launch("The façade", "Make it <b>bold</b> & <img src=x>")
    expect(titles(page).locator("mark")).to_have_text(["façade"])
    expect(page.locator(f"#why-{session}")).to_have_text("Prompt Make it <b>bold</b> & <img src=x>")
    expect(page.locator(f"#why-{session} mark")).to_have_text(["<b>"])

    page.keyboard.press("Control+k")
    page.keyboard.type("bold")
    expect(page.get_by_role("option", name="The façade")).to_contain_text("Prompt: Make it <b>bold")


def test_trees_are_grouped_by_project_and_follow_a_move_while_the_filter_stays_live(lab, deck, tab):
    for folder in ("work/pay", "home/pay"):
        (lab.project(folder) / "README").write_text(folder)  # a repository is known by its first commit
        make_repository(lab.project(folder))
    git(lab.project("work/pay"), "worktree", "add", "-b", "decimal", str(lab.project("elsewhere")))
    title = "Move the invoices to Decimal and keep old totals as they are"
    main, worktree = lab.create(title, project="work/pay"), lab.run({"Branched": [SLEEPING]}, project="elsewhere")
    page = tab(deck)
    headings, choice = page.locator("[data-project] a"), page.get_by_label("Project", exact=True)
    expect(headings).to_have_text(["pay"])
    expect(row(page, worktree).locator(".checkout")).to_have_text("decimal")
    assert len(title) == 60
    assert row(page, main).get_by_text(title).evaluate("link => link.scrollWidth <= link.clientWidth")

    choice.select_option("pay")
    other = lab.create("Namesake", project="home/pay")
    expect(choice.locator("option")).to_have_text(["All projects", "home/pay", "work/pay"])
    expect(choice.locator(":checked")).to_have_text("work/pay")
    expect(titles(page)).to_have_text(["Branched", title])
    ids = [deck.session(one)["project_id"] for one in (main, worktree, other)]
    assert ids[0] == ids[1] == lab.info(main)["projectID"] != ids[2]
    for typed, found in {"PAY": 2, "elsewhere": 1, "work/pay": 2, ids[0]: 2, f"{lab.project('home/pay')}/": 1}.items():
        assert len(deck.items(f"/sessions?project={typed}")) == found, typed

    page.context.set_offline(True)
    expect(row(page, worktree)).to_have_attribute("data-state", "unknown")
    expect(page.locator("main")).not_to_contain_text("sleep 600")
    choice.select_option("home/pay")
    expect(page.locator("#notices")).to_contain_text("did not answer")
    lab.call("POST", f"/api/session/{main}/move", {"directory": str(lab.project("home/pay"))})
    page.context.set_offline(False)
    expect(headings).to_have_text(["home/pay"])
    expect(titles(page)).to_have_count(2)
    expect(page.get_by_role("link", name="Working 1")).to_be_visible()


def test_finished_trees_are_paged(lab, deck, tab):
    made = [lab.create(f"Tree {number}") for number in range(45)]
    deck.reaches(made[-1], "idle")
    page = tab(deck)
    expect(titles(page)).to_have_count(40)
    page.get_by_role("link", name="Older").click()
    expect(titles(page)).to_have_text([f"Tree {number}" for number in range(4, -1, -1)])


def test_an_unpriced_model_shows_tokens_and_never_zero_dollars(lab, deck, tab):
    root = lab.run({"Priced": [calling(child("Free", model="lab/plan"))]})
    deck.reaches(root, "done")
    page = tab(deck, f"/sessions/{lab.id_of('Free')}")
    expect(page.locator(".facts")).to_contain_text("1.1k tokens, no cost reported")
    expect(row(page, root).locator(".sum")).to_have_text("$0.0090 + 1.1k tok")
    assert not re.search(r"\$0\.00(?!\d)", page.locator("main").inner_text())


def test_a_push_leaves_typed_text_focus_and_the_row_under_the_pointer_alone(lab, deck, tab):
    gate = lab.gate()
    asker = lab.run({"Asker": [ASKING]})
    ask_id = deck.ask_of(asker)["id"]
    pointed = lab.run({"Pointed": [SLEEPING]})
    above = lab.run({"Above": [Reply("Done.", gate=gate)]})
    page = tab(deck)
    expect(titles(page)).to_have_text(["Above", "Pointed", "Asker"])
    card(page, ask_id).get_by_label("Your own answer").press_sequentially("Half a thou")
    row(page, pointed).hover()
    place = row(page, pointed).bounding_box()

    gate.set()
    expect(titles(page)).to_have_text(["Pointed", "Asker", "Above"])
    assert row(page, pointed).bounding_box() == place
    for number in range(3):
        lab.run({f"New {number}": [SLEEPING]})
    lab.call("PATCH", f"/api/session/{asker}", {"title": "Renamed"})
    expect(titles(page)).to_have_count(6)
    expect(card(page, ask_id)).to_contain_text("Renamed")
    assert row(page, pointed).bounding_box() == place
    page.keyboard.type("ght")
    expect(card(page, ask_id).get_by_label("Your own answer")).to_have_value("Half a thought")
    assert deck.states(above) == ["done"]


def test_the_socket_sends_only_what_has_changed_since_the_page_was_served(lab, deck, tab):
    still, renamed = lab.create("Holds still"), lab.create("Old title")
    becomes(lambda: deck.states(still, renamed), ["idle", "idle"])
    page, received = tab(deck, "/inbox"), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda text: received.append(text)))

    def rename_first(route):
        lab.call("PATCH", f"/api/session/{renamed}", {"title": "New title"})
        becomes(lambda: deck.session(renamed)["title"], "New title")
        route.continue_()

    page.route("**/fleetdeck.*.js", rename_first)
    assert "Old title" in page.goto("/").text()
    expect(titles(page)).to_have_text(["New title", "Holds still"])
    assert ("New title" in "".join(received), "Holds still" in "".join(received)) == (True, False)


def test_a_late_push_does_not_leave_a_list_that_was_just_fetched_behind(lab, deck, tab):
    session = lab.create("Draft 0")
    deck.reaches(session, "idle")
    page, late, sockets = tab(deck, "/inbox"), [], []

    def delay_pushes(socket):
        sockets.append((socket, server := socket.connect_to_server()))
        server.on_message(late.append)

    def rename(title):
        lab.call("PATCH", f"/api/session/{session}", {"title": title})
        becomes(lambda: deck.session(session)["title"], title)

    def pushes():
        page.evaluate("0")  # Playwright hands messages over only while it is being called
        return sum('"pushes"' in push for push in late)

    page.route_web_socket("**/ws", delay_pushes)
    page.goto("/?q=draft")
    while (before := pushes()) < UNAPPLIED_PUSHES:  # until the server holds back, as it does for a tab that is behind
        rename(f"Draft {before + 1}")
        until(lambda before=before: pushes() > before)
    rename("Final draft")
    page.get_by_label("Search sessions").press("Enter")
    expect(titles(page)).to_have_text(["Final draft"])
    ((socket, server),) = sockets
    server.on_message(socket.send)
    for push in late:
        socket.send(push)
    lab.create("Last draft")
    expect(titles(page)).to_have_text(["Last draft", "Final draft"])


def test_rows_far_out_of_sight_follow_a_large_push_and_stay_selected(lab, new_deck, tab):
    root = history.imported(lab, "Root", at=1_780_000_000_000)
    made = [history.imported(lab, f"Part {n}", parent=root, at=1_780_000_000_001 + n) for n in range(160)]
    deck = new_deck(lab).start()
    becomes(lambda: len(deck.items("/sessions")), 161)
    page = tab(deck, f"/?open={root}")
    row(page, made[-1]).get_by_label("Select").check()
    row(page, root).click(position={"x": 400, "y": 10})
    page.context.set_offline(True)
    expect(page.get_by_text("Offline")).to_be_visible()
    for session in made[-2:]:
        lab.call("PATCH", f"/api/session/{session}", {"title": "Renamed"})
    becomes(lambda: deck.session(made[-1])["title"], "Renamed")
    page.context.set_offline(False)
    expect(titles(page)).to_have_text(["Root", *(f"Part {n}" for n in range(158)), "Renamed", "Renamed"])
    expect(row(page, made[-1]).get_by_label("Select")).to_be_checked()


def test_a_click_does_not_land_on_a_row_that_has_just_slid_into_place(lab, deck, tab):
    first = lab.run({"First": [SLEEPING]})
    page = tab(deck, has_touch=True)
    box = button(row(page, first), "Stop").bounding_box()
    watch = """([x, y]) => document.addEventListener("fleetdeck:pushed", () => {
        const under = document.elementFromPoint(x, y);
        if (under.closest("[data-session]").textContent.includes("Second")) window.hit ??= under.tagName;
    })"""
    page.evaluate(watch, [box["x"] + 5, box["y"] + 5])
    lab.run({"Second": [SLEEPING]})
    assert until(lambda: page.evaluate("window.hit")) == "DIV"


def test_the_page_says_what_to_do_with_no_server_and_connects_when_one_appears(new_lab, new_deck, tab):
    lab = new_lab()
    deck = new_deck(XDG_STATE_HOME=str(lab.home / ".local/state")).start(live=False)
    page = tab(deck)
    expect(page.locator(".light")).to_contain_text("No OpenCode")
    expect(page.get_by_role("alert")).to_contain_text("No OpenCode service is running here. Start OpenCode")
    ticked = page.locator(".checklist [data-done=true]")
    expect(page.locator(".checklist")).to_contain_text("0 of 4 done")

    lab.start(service=True)
    session = lab.run({"Sleeper": [SLEEPING]})
    expect(row(page, session)).to_have_attribute("data-state", "running")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    deck.put("/settings", {"daily_budget": {"usd": 60}})
    expect(ticked).to_have_text(["OpenCode found", "A budget set"])
    expect(page.locator(".summary")).to_contain_text("of $60.00")

    page.goto(f"/sessions/{session}")
    expect(page.get_by_role("log")).to_contain_text("running")
    lab.stop()
    expect(row(page, session)).to_have_attribute("data-state", "unknown")
    expect(page.get_by_role("log").locator("summary .tag")).to_have_text("unknown")
    expect(page.get_by_role("alert")).to_contain_text("What you see is from")


def test_the_page_says_when_fleetdeck_is_gone_and_never_replays_a_click(lab, new_deck, tab):
    deck = new_deck(lab).start()
    session = lab.run({"Sleeper": [SLEEPING]})
    page = tab(deck, f"/sessions/{until(lambda: deck.session(session).get('now') and session)}")
    page.get_by_label("Message to this session").fill("Typed while offline")
    deck.kill()
    expect(page.get_by_text("Offline")).to_be_visible()
    expect(page.get_by_text("Live", exact=True)).to_be_hidden()
    button(page, "Steer").click()
    expect(page.locator(".composer")).to_contain_text("fleetdeck did not answer")

    asker = lab.form(session, {"key": "a", "type": "string"})
    deck.start()
    expect(card(page, asker)).to_be_visible()
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    expect(page.get_by_label("Message to this session")).to_have_value("Typed while offline")
    assert deck.items("/activity") == lab.inbox(session) == []


def test_a_wrong_password_is_named_and_never_shown(lab, new_deck, tab):
    deck = new_deck(lab, OPENCODE_PASSWORD="not-the-one").start(live=False)
    page = tab(deck)
    expect(page.get_by_role("alert")).to_contain_text("refused the password. Set OPENCODE_PASSWORD")
    assert "not-the-one" not in page.content() + deck.log


def test_a_tabs_title_follows_a_rename(lab, deck, tab):
    deck.reaches(session := lab.create("Before"), "idle")
    page = tab(deck, f"/sessions/{session}")
    lab.call("PATCH", f"/api/session/{session}", {"title": "After"})
    expect(page).to_have_title("After · fleetdeck")
