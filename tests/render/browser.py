"""Real Chromium, with nothing to connect to."""

import contextlib
import shutil

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    found = shutil.which("chromium") or shutil.which("chromium-browser")
    assert found, "the browser tests need chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=[*_QUIET, "--disable-sync", "--no-first-run"])
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def opened(browser, path, width, height=900, **options):
    """The page, and a list of all that it tried beyond showing itself: requests, dialogs and errors."""
    with browser.new_context(viewport={"width": width, "height": height}, offline=True, **options) as context:
        tab, events = context.new_page(), []
        tab.on("request", lambda request: request.url != path.as_uri() and events.append(request.url))
        tab.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        tab.on("console", lambda message: events.append(message.text))
        tab.on("pageerror", events.append)
        tab.goto(path.as_uri())
        yield tab, events
