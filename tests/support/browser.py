"""Chromium, driven by Playwright, that can reach nothing but loopback."""

import shutil
from contextlib import contextmanager

import pytest

from .processes import PATIENCE_S

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 375, "height": 740}

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        pytest.skip("there is no Chromium on PATH; .ci/install-test-browser installs it")
    api.expect.set_options(timeout=PATIENCE_S * 1000)
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


@contextmanager
def visit(browser, url, viewport=DESKTOP, **settings):
    """Leaving it checks that no script failed, nothing was blocked and no other host was asked."""
    problems, asked = [], []
    with browser.new_context(viewport=viewport, **settings) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
    assert not problems
    assert all(address.startswith((url, "data:")) for address in asked)
