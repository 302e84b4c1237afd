"""Each page, full and empty, on a desk and a phone, light and dark."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from sessions_app.demo.model import Reply, shell
from tests.support import packages
from tests.support.browser import button, card, row
from tests.support.lab import ASKING, SLEEPING, calling
from tests.support.repositories import edit, repository, write
from tests.support.waiting import becomes, until

PAGES = ["/", "/inbox", "/review", "/costs", "/costs/steps", "/models", "/activity", "/settings", "/launch"]
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
AUDIT = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 160)} ${nodes[0].any[0]?.message ?? ""}`)"""


def faults_of(page):
    page.evaluate(packages.axe().read_text())
    too_wide = page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]
    return [f"{page.url}: {fault}" for fault in [*page.evaluate(AUDIT), *(["it scrolls sideways"] if too_wide else [])]]


@pytest.mark.parametrize("look", [{"color_scheme": "light"}, PHONE | {"color_scheme": "dark"}], ids=["desk", "phone"])
def test_no_page_has_a_violation_overflows_or_writes_to_the_console(lab, new_deck, tab, webhook, tmp_path, look):
    deck = new_deck(lab, arguments=["--notify", webhook.url]).start()
    page, logged, faults = tab(deck, **look), [], []
    page.on("console", lambda message: logged.append(message.text))

    def visit(path):
        assert len(page.goto(path).body()) < 100_000
        expect(page.locator("html")).to_have_attribute("data-link", "up")
        page.evaluate("document.querySelectorAll('main details:not(.choice)').forEach((fold) => (fold.open = true))")
        faults.extend(faults_of(page))

    def open_each(*openers):
        for opener in openers:
            button(page, opener).click()
            expect(page.get_by_role("dialog")).to_be_visible()
            faults.extend(faults_of(page))
            page.keyboard.press("Escape")

    for path in PAGES:
        visit(path)
    root, _, asker = lab.blocked_chain()
    lab.run({"Deployer " + "with a very long name " * 8: [calling(shell("echo deploy"))]})
    lab.run({"Looper": [calling(shell("exit 1"))] * 6 + [SLEEPING]})
    lab.run({"Limited": lambda request: Reply("Slow down", status=429)}, model="pool/spark")
    held = lab.run(
        {"Held": [Reply("**Bold**, a [link](https://example.com) and `code`", [shell("sleep 600")])]}, model="lab/plan"
    )
    lab.model.scripts["Checked"] = [calling(edit("a.py"), write("keys.env")), Reply("It **passes**.")]
    shop = repository(tmp_path / "shop", {"a.py": "old = 1\n", ".gitignore": "*.env\n"})
    launch = {"directory": str(shop), "prompt": "Checked", "worktree": True, "check": "ls missing"}
    checked = deck.post("/sessions", launch)["session_id"]
    until(lambda: "check_failed" in [review["verdict"] for review in deck.items("/reviews")])
    until(lambda: deck.findings("loop") and deck.ask_of(asker))
    deck.put(f"/sessions/{root}/budget", {"usd": 1})
    deck.post(f"/sessions/{root}/steer", {"text": "Mind the contrast."})
    deck.post(f"/sessions/{held}/stop", {"reason": "Enough"})
    tabs = [
        f"/sessions/{one}?tab={name}"
        for one, name in [
            (held, "transcript"),
            (held, "changes"),
            (held, "activity"),
            (root, "timeline"),
            (root, "steps"),
        ]
    ]
    for path in PAGES + tabs:
        visit(path)
    open_each("Switch model", "Budget", "Policy", "Stop all…", "Find a session, page or command")
    page.goto("/costs/steps")
    expect(page.locator("td.figure:last-child").first).to_be_in_viewport(ratio=1)
    visit(f"/review/{checked}")
    open_each("Check…", "Continue…", "Discard…")
    page.set_viewport_size({"width": 1024, "height": 768})
    page.goto("/models")
    assert page.locator("[data-leaf] .named").first.bounding_box()["width"] > 140
    assert logged == []
    for path in ("/sessions/ses_nobody", "/signin/used"):
        page.goto(path)
        faults += faults_of(page)
        page.context.clear_cookies()
    assert not faults, "\n".join(faults)


def test_a_phone_has_the_fleet_first_large_targets_asks_one_tap_away_and_can_install_it(lab, deck, tab):
    working, asker = lab.run({"Worker": [SLEEPING]}), lab.run({"Asker": [ASKING]})
    ask_id = deck.ask_of(asker)["id"]
    page = tab(deck, **PHONE)
    expect(row(page, working)).to_be_in_viewport(ratio=1)
    targets = page.locator(".top :is(a, button), .overview :is(select, button), .row .actions > *").locator(
        "visible=true"
    )
    boxes = [target.bounding_box() for target in targets.all()]
    assert min(min(box["width"], box["height"]) for box in boxes) >= 40
    stop, steer = (row(page, working).get_by_text(name).bounding_box() for name in ("Stop", "Steer"))
    assert steer["x"] - stop["x"] - stop["width"] >= 8
    manifest = page.context.new_cdp_session(page).send("Page.getAppManifest")
    assert (manifest["errors"], manifest["manifest"]["display"]) == ([], "kStandalone")
    icons = [urlsplit(icon["url"]).path for icon in manifest["manifest"]["icons"]]
    assert [deck.page(icon).headers["Content-Type"] for icon in icons] == ["image/png"] * 2

    page.add_init_script("navigator.setAppBadge = async (count) => (window.badge = count)")
    inbox = page.get_by_role("navigation", name="Pages").get_by_role("link", name="Inbox")
    assert inbox.bounding_box()["y"] > 780
    with page.expect_navigation():
        inbox.tap()
    becomes(lambda: page.evaluate("window.badge"), 1)
    card(page, ask_id).get_by_label("Blue").tap()
    button(card(page, ask_id), "Answer").tap()
    becomes(lambda: page.evaluate("window.badge"), 0)
    assert "A phone cannot reach" in deck.page("/settings").text


def test_a_browser_that_was_offline_catches_up_and_keeps_its_draft(lab, deck, tab):
    asker = lab.run({"Asker": [ASKING]})
    ask_id = deck.ask_of(asker)["id"]
    page = tab(deck)
    card(page, ask_id).get_by_label("Your own answer").fill("Teal")
    page.context.set_offline(True)
    expect(page.get_by_text("Offline")).to_be_visible()
    button(row(page, asker), "Stop").click()
    expect(page.locator("#notices")).to_contain_text("fleetdeck did not answer")
    newcomer = lab.run({"Newcomer": [SLEEPING]})
    page.context.set_offline(False)
    expect(row(page, newcomer)).to_be_visible()
    assert deck.states(asker) == ["asking"]
    page.goto(f"/sessions/{asker}")
    expect(card(page, ask_id).get_by_label("Your own answer")).to_have_value("Teal")
