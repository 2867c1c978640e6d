import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.console.visitor import Visitor

# Without these, Chromium calls its maker's servers.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE = 20_000  # ms


@pytest.fixture(scope="module")  # No wider: while Playwright runs, other tests cannot start an event loop.
def chromium():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--no-first-run", "--disable-gpu"])


@pytest.fixture
def visit(chromium):
    """Open a server's page in a new browser window. No script may fail, and nothing may come from elsewhere."""
    contexts, faults = [], []

    def visit(server, path, *, width=1280, key=None, **options):
        context = chromium.new_context(base_url=server.url, viewport={"width": width, "height": 800}, **options)
        contexts.append(context)
        context.set_default_timeout(PATIENCE)
        context.on("weberror", lambda failure: faults.append(failure.error))
        context.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
        context.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page = context.new_page()
        page.goto(path)
        visitor = Visitor(page)
        if key:
            visitor.sign_in(key)
        return visitor

    yield visit
    for context in contexts:
        context.close()
    assert faults == []
