import json

import pytest

from looptally.statusline import command
from tests.support.server import free_ports


@pytest.fixture(autouse=True)
def closed_port(home, monkeypatch):
    """A receiver on the usual port would be the developer's own."""
    monkeypatch.setenv("LOOPTALLY_HTTP_PORT", str(free_ports(1)[0]))
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("NO_COLOR", "1")


@pytest.fixture
def draw():
    """Return the parts of the line. It waits for a receiver as long as a busy machine may need."""
    return lambda document, timeout=30: command.draw(json.dumps(document).encode(), timeout).split(" · ")
