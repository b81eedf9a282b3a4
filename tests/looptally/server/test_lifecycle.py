"""Starting, failing to start, and stopping."""

import os
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import psutil
import pytest

from looptally.server import listeners
from mapping.model.errors import UserError
from tests.support import otlp, wire
from tests.support.pipeline import Pipeline
from tests.support.sender import Sender
from tests.support.server import Server, eventually

# Permissions bind root too, once it has lost the right to override them.
IS_ROOT = os.name == "posix" and os.geteuid() == 0
BOUND_BY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if IS_ROOT else []


def test_the_greeting_says_where_it_listens_where_the_data_is_and_what_to_set(shared_server):
    lines = [" ".join(line.split()) for line in shared_server.log.read_text().splitlines()]
    assert {
        f"Pages, API, OTLP/HTTP {shared_server.url}",
        f"OTLP/gRPC 127.0.0.1:{shared_server.grpc_port}",
        f"Data {shared_server.db}",
        "export CLAUDE_CODE_ENABLE_TELEMETRY=1",
        "export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
        f"export OTEL_EXPORTER_OTLP_ENDPOINT={shared_server.url}",
        *(f"export OTEL_{signal}_EXPORTER=otlp" for signal in ("TRACES", "LOGS", "METRICS")),
    } <= set(lines)


def test_it_listens_on_loopback_alone(shared_server):
    sockets = psutil.Process(shared_server.process.pid).net_connections()
    listening = {(each.laddr.ip.removeprefix("::ffff:"), each.laddr.port) for each in sockets if not each.raddr}
    assert listening == {("127.0.0.1", shared_server.http_port), ("127.0.0.1", shared_server.grpc_port)}


@pytest.mark.posix
def test_the_store_is_for_its_owner_alone(shared_server):
    files = list(shared_server.folder.glob("store.db*"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600] * 3


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_port_in_use_is_named_with_its_option(shared_server, tmp_path, transport):
    second, port = Server(tmp_path), getattr(shared_server, f"{transport}_port")
    setattr(second, f"{transport}_port", port)
    line = second.refusal_to_start()
    assert line.startswith(f"looptally: port {port} is in use")
    assert line.endswith(f"--{transport}-port")


def test_a_port_that_answers_is_in_use_even_where_the_system_would_share_it(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        monkeypatch.setattr(socket, "create_server", lambda *_, **__: "bound, as on macOS and Windows")
        with pytest.raises(UserError, match="is in use"):
            listeners.bind("127.0.0.1", theirs.getsockname()[1], "--http-port")


@pytest.mark.parametrize("locked", ["folder", "file"])
@pytest.mark.posix
def test_an_unwritable_store_is_named_with_the_remedy(tmp_path, locked):
    store = tmp_path / "data" / "store.db"
    store.parent.mkdir()
    if locked == "file":
        Pipeline(store).store.close()
    (store if locked == "file" else store.parent).chmod(0o500)
    line = Server(tmp_path, db=str(store), launcher=BOUND_BY_PERMISSIONS).refusal_to_start()
    assert str(store) in line
    assert line.endswith("with --db")


def test_a_file_that_is_no_store_is_left_as_it_is(tmp_path):
    server = Server(tmp_path)
    (tmp_path / "store.db").write_text("CANARY notes\n" * 100)
    assert server.refusal_to_start().endswith("is not a looptally store; choose another file with --db")
    assert (tmp_path / "store.db").read_text() == "CANARY notes\n" * 100


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
@pytest.mark.posix
def test_a_signal_drains_what_is_under_way_and_exits_with_zero(server, number):
    sender = Sender(server)
    over_http, over_grpc = (otlp.as_protobuf("traces", otlp.traces(sender.chat(span))) for span in (2, 3))
    half_sent = wire.connect(server.http_port, wire.head(content_length=len(over_http)) + over_http[:50])
    idle = wire.connect(server.http_port)
    with half_sent, idle, closing(apsw.Connection(server.db)) as other, ThreadPoolExecutor(1) as pool:
        # The lock keeps a call waiting for its commit while the signal arrives.
        other.set_busy_timeout(30_000)
        other.execute("BEGIN IMMEDIATE")
        call = pool.submit(server.send_grpc, "traces", over_grpc)
        eventually(lambda: server.metrics()["looptally_queue_depth"])
        server.process.send_signal(number)
        eventually(lambda: is_closed(server.http_port))
        other.execute("ROLLBACK")
        half_sent.sendall(over_http[50:])
        assert (wire.reply_on(half_sent).status, call.result(), wire.rest_of(idle)) == (200, b"", b"")
    assert server.process.wait(60) == 0
    assert "Traceback" not in server.log.read_text()
    with Pipeline(server.db) as stored:
        assert stored.totals()["requests"] == 2


@pytest.mark.posix
def test_a_stalled_sender_cannot_keep_it_from_stopping_and_is_not_told_to_give_up(server):
    with wire.connect(server.http_port, wire.head(expect="100-continue", content_length=100)) as stalled:
        assert stalled.recv(100).startswith(b"HTTP/1.1 100 ")
        assert server.stop() == 0
        # A broken connection is tried again, and a 500 is not.
        assert wire.rest_of(stalled) == b""
    assert " error: " not in server.log.read_text()
