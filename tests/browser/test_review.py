import re
import time
from pathlib import Path

from playwright.sync_api import expect

from sessions_app.demo.model import Reply, shell
from tests.support.browser import button, row
from tests.support.lab import ASKING, calling
from tests.support.repositories import edit, repository, write
from tests.support.waiting import until


def test_from_launch_through_a_failed_check_to_discard(lab, deck, tab):
    shop = repository(lab.project("reviewed"), {"a.py": "old = 1\n"})
    deck.reaches(sharing := lab.run({"Already there": [ASKING]}, project="reviewed"), "asking")
    steps = [
        calling(edit("a.py"), write("long.py", "x = 1\n" * 2000)),
        Reply("It **passes**."),
        calling(write("fixed")),
    ]
    lab.model.scripts["Fix it"] = steps
    page = tab(deck, "/launch")
    page.get_by_label("Directory").fill(f"{shop}/")
    page.get_by_label("Prompt").fill("Fix it")
    warning, own = page.get_by_text("working in this checkout"), page.get_by_label("a worktree of its own")
    own.uncheck()
    expect(warning).to_contain_text("Already there")
    own.check()
    expect(warning).to_be_hidden()
    page.locator("[name=check]").fill(check := "true; " * 20 + "ls fixed")
    page.locator("[name=model]").fill("lab/small")
    button(page, "Launch").click()
    expect(page).to_have_url(re.compile("/sessions/"))
    root = page.url.rpartition("/")[2]

    page.goto("/")
    row(page, root).get_by_role("link", name="Check failed").click()
    expect(row(page, root)).to_have_attribute("data-verdict", "check_failed")
    expect(page.locator("#review-reply strong")).to_have_text("passes")
    expect(page.locator('[data-file="a.py"] .patch mark')).to_have_text(["old", "new"])
    page.locator('[data-file="long.py"] summary').click()
    expect(page.locator('[data-file="long.py"] .patch .added')).to_have_count(2000)
    button(page, "Continue…").click()
    expect(page.locator("#dialog textarea")).to_have_value(re.compile("No such file"))
    button(page, "Continue").click()
    expect(row(page, root)).to_have_attribute("data-verdict", "passed")
    assert "No such file" in lab.heard(root)
    assert check in lab.heard(root)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download patch").click()
    assert "+new = 1" in download.value.path().read_text()

    worktree = Path(deck.get(f"/reviews/{root}")["worktree"])
    button(page, "Discard…").click()
    expect(page.locator("#dialog")).to_contain_text(str(worktree))
    button(page, "Discard").click()
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    until(lambda: not worktree.exists())

    deck.post(f"/sessions/{sharing}/stop")
    row(page, sharing).click()
    button(page, "Reviewed").click()
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    page.get_by_role("link", name="Already there").click()
    expect(button(page, "Put back on Review")).to_be_visible()
    assert "Its worktree was discarded" in deck.page(f"/sessions/{root}").text
    assert deck.session(root)["controls"] == []

    lab.model.scripts["Ask"] = [calling(shell("echo deploy"))]
    deck.post("/sessions", {"directory": str(shop), "prompt": "Ask", "worktree": True, "check": check})
    page.goto("/inbox")
    expect(page.get_by_text("Always allow lets").locator("b").first).to_have_text("reviewed")

    page.goto("/launch")
    page.locator("[name=model]").fill("lab/big")
    page.get_by_label("Directory").fill(str(shop))
    page.get_by_label("Prompt").focus()
    expect(page.locator("[name=check]")).to_have_value(check)
    expect(page.locator("[name=model]")).to_have_value("lab/big")


def test_a_second_click_on_reviewed_does_not_land_on_the_next_tree(lab, deck, tab):
    first, _ = (lab.launch(title, title) for title in ("First", "Second"))
    until(lambda: len(deck.items("/reviews")) == 2)
    page = tab(deck, f"/review/{first}")
    page.clock.install()
    page.clock.pause_at(time.time() + 5)  # so that the second click is soon enough, however slow the machine
    with page.expect_navigation():
        button(page, "Reviewed").click()
    expect(button(page, "Reviewed")).to_have_css("pointer-events", "none")
    page.clock.resume()
    button(page, "Reviewed").click()
    expect(page.get_by_text("Nothing to review")).to_be_visible()
