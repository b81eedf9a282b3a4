import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.server import Server

PATIENCE_MS = 30_000


# Playwright keeps an event loop running in the main thread, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    # The headless shell opens a page for a third of the whole browser's CPU.
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert chromium, "these tests need chromium on the PATH; `make test` installs it"
    expect.set_options(timeout=PATIENCE_MS)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("browser"))}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, env=env)


@pytest.fixture
def open_page(browser):
    """Open a server's page. The test fails if the browser reports an error, or asks another host for anything."""
    faults, contexts = [], []

    def open_page(server, path="/", *, expected_errors=(), **options):
        def note_message(message):
            if message.type in ("error", "warning") and not any(text in message.text for text in expected_errors):
                faults.append(message.text)

        contexts.append(browser.new_context(base_url=server.url, **{"timezone_id": "UTC"} | options))
        page = contexts[-1].new_page()
        page.on("console", note_message)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append("a dialog opened"), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(f"{server.url}/") or faults.append(request.url))
        page.goto(path)
        return page

    yield open_page
    found = list(faults)
    for context in contexts:
        context.close()
    assert found == []


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--keep", "project") as server:
        yield server
