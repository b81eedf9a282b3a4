import pytest

from tests.receiver.sender import Sender
from tests.support.server import Server


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("receiver")) as server:
        yield server


@pytest.fixture
def sender(shared_server):
    yield Sender(shared_server)
    assert b"CANARY" not in shared_server.written()
    assert " error: " not in shared_server.log.read_text()
