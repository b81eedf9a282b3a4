import pytest

from tests.support.captures import BASIC, CAPTURES
from tests.support.pipeline import Pipeline


@pytest.fixture(autouse=True)
def plain_surroundings(home, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("LOOPTALLY_TZ", "UTC")


@pytest.fixture
def db(pipeline, monkeypatch):
    """The commands read the store that `pipeline` fills."""
    monkeypatch.setenv("LOOPTALLY_DB", pipeline.store.location)


def _filled(folder, captures, keep=""):
    with Pipeline(folder / "store.db", keep) as pipeline:
        for capture in captures:
            pipeline.replay(capture)
            pipeline.import_history(capture.folder)
        pipeline.store.catch_up()
    return folder / "store.db"


@pytest.fixture(scope="session")
def basic_db(tmp_path_factory):
    return _filled(tmp_path_factory.mktemp("basic"), [BASIC])


@pytest.fixture(scope="session")
def full_db(tmp_path_factory):
    return _filled(tmp_path_factory.mktemp("full"), CAPTURES, "project,workspace,agent,skill,mcp")
