"""The system's Chromium, kept from talking to anything but loopback."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")  # Failing that, Playwright's own.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        with contextlib.closing(browser):
            yield browser
