import pytest

from tests.client.commands import looptally, managed, own_process, project  # noqa: F401


@pytest.fixture
def claude(home):
    return home / ".claude"
