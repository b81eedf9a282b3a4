import pytest

from tests.support.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture
def db(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture(params=["sqlite", "postgres"])
def any_db(request, db):
    return db if request.param == "sqlite" else request.getfixturevalue("postgres_url")
