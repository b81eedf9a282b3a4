import pytest

from tests.forwarding.viewer import Viewer
from tests.support.postgres import postgres, postgres_url

__all__ = ["postgres", "postgres_url"]


@pytest.fixture
def viewer():
    with Viewer() as viewer:
        yield viewer
