import pytest

from tests.support.postgres import postgres, postgres_url

__all__ = ["postgres", "postgres_url"]


@pytest.fixture
def receivers(start_server, postgres_url):
    return [start_server(db=postgres_url), start_server(db=postgres_url)]
