"""A real browser for the pages' tests."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


_running = []


@pytest.fixture(scope="module")
def browser():
    """One browser for the tests of a module, which asks for it in `pytestmark`."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    # With none on the path Playwright takes its own, or fails and says how to get it. `make test` installs one.
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        _running[:] = [launched]
        yield


@contextmanager
def browser_page(address):
    """Yields the page at a server's address. A script's error, a breach of its policy or a request elsewhere fails."""
    with _running[0].new_page() as page:
        faults, origin = [], "/".join(address.split("/")[:3])
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(address)
        yield page
        assert faults == []


def ask(page, question):
    """Asks by keyboard, and returns the finished turn."""
    count = page.locator(".turn").count()
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Message", exact=True).fill(question)
    page.keyboard.press("Enter")
    turn = page.locator(".turn").nth(count)
    expect(turn).to_have_attribute("aria-busy", "false")
    return turn
