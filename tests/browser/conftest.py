import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, signed_in

expect.set_options(timeout=15_000)


# Not for the session: Playwright leaves an event loop running, under which Django refuses to use the database.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """Opens a signed-in tab, and waits for its socket. A script error or a broken CSP fails the test."""
    contexts, errors = [], []

    def note(message):
        # The browser itself logs a refused request and a lost socket.
        if not message.text.startswith(("Failed to load resource", "WebSocket connection", "htmx: ")):
            errors.append(message.text)

    def open_tab(deck, path="/", **options):
        contexts.append(signed_in(browser, deck, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", note)
        page.goto(path)
        expect(page.locator("html")).to_have_attribute("data-link", "up")
        return page

    yield open_tab
    for context in contexts:
        context.close()
    assert errors == []
