import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.pipeline import Pipeline
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_FOREIGN_PREFIXES = ("CLAUDE", "ANTHROPIC", "OTEL_", "LOOPTALLY_", "XDG_")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test may see the developer's own Claude Code folder, variables or store."""
    folder = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(_FOREIGN_PREFIXES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(folder / ".claude"))
    return folder


@pytest.fixture
def start_server(tmp_path_factory):
    """Start servers with the given arguments of `serve`. They end with the test."""
    with ExitStack() as running:
        yield lambda *arguments, **options: running.enter_context(
            Server(tmp_path_factory.mktemp("server"), *arguments, **options)
        )


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def pipeline(tmp_path_factory):
    with Pipeline(tmp_path_factory.mktemp("store") / "store.db") as opened:
        yield opened
