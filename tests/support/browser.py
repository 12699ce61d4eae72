"""Headless Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import require_executable

TIMEOUT_MS = 120_000


@contextmanager
def launch_browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_executable("chromium"))


@contextmanager
def open_url(browser, url, **context_options):
    """Yield the page at `url`. The test fails on a script error or a request to any URL outside `url`."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **context_options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.route(
            lambda request_url: not request_url.removeprefix("blob:").startswith(url),
            lambda route: (errors.append(route.request.url), route.abort()),
        )
        page.goto(url)
        yield page
    assert not errors


def get_scroll_width(page):
    return page.evaluate("document.documentElement.scrollWidth")
