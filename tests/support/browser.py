import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@contextlib.contextmanager
def chromium():
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "Chromium is not on PATH. Install it, or set CHROMIUM."
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=path, args=QUIET)) as browser,
    ):
        yield browser


def signed_in(browser, deck, cookies=None, **options):
    context = browser.new_context(base_url=deck.url, **({"viewport": {"width": 1440, "height": 900}} | options))
    context.add_cookies(
        [{"name": name, "value": value, "url": deck.url} for name, value in (cookies or deck.cookies()).items()]
    )
    return context


def row(page, session_id):
    return page.locator(f'[data-session="{session_id}"]')


def card(page, ask_id):
    """It keeps its id when it closes, and loses its `data-ask`."""
    return page.locator(f"#ask-{ask_id}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
