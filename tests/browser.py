"""Chromium, through Playwright. CHROMIUM names a browser that is not on the PATH."""

import os
import shutil
from contextlib import contextmanager

QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # make test does not install it

    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=list(QUIET))
        yield browser
        browser.close()
