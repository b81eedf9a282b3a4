"""A store that cannot be written: a retryable answer, a clear message, and recovery by itself."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from threading import Event

import apsw
import grpc
import pytest

from mapping.filter.names import Keep
from receiver.commits import CommitQueue
from receiver.otlp.ingest import Export, to_delivery
from storage.errors import StoreError, WorkerAwayError
from tests.support import wire
from tests.support.server import PROTOBUF, eventually
from tests.system.faults import turns


def export(server, *numbers):
    return server.request("POST", "/v1/traces", turns.whole(*numbers), PROTOBUF)


def readiness(server):
    return server.request("GET", "/readyz").status


def log_lines(server):
    return [line.split(" ", 2)[2] for line in server.log.read_text().splitlines() if line[:1].isdigit()]


def test_a_full_disk(start_server, tmp_path):
    # A small file system that only the server sees. From outside, the way to it is through the process.
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"']
    server = start_server(db=str(tmp_path / "store.db"), launcher=[*mount, tmp_path])
    filler = Path(f"/proc/{server.process.pid}/root{tmp_path}/filler")
    assert export(server, 1).status == 200
    turns.assert_counted_once(server, [1])
    with suppress(OSError):
        filler.write_bytes(bytes(2**23))

    taken = [1]
    for number in count(2):
        if (reply := export(server, number)).status != 200:
            break
        taken.append(number)
    assert (reply.status, reply.headers["retry-after"], readiness(server)) == (503, "1", 503)
    assert wire.grpc_failure(server, "traces", turns.whole(number), timeout=0.5).code() in (
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.DEADLINE_EXCEEDED,
    )
    for path in ("/healthz", "/api/v1/usage", "/api/v1/status", "/"):
        assert server.request("GET", path).status == 200
    assert server.metrics()["looptally_store_writable"] == 0

    filler.unlink()
    # With no export to prompt it, as behind a load balancer that has taken it out.
    eventually(lambda: readiness(server) == 200)
    assert export(server, number).status == 200
    turns.assert_counted_once(server, [*taken, number])
    assert server.get("status")["refusals"]["store_unavailable"] == 2
    assert [line for line in log_lines(server) if "totals are behind" not in line] == [
        f"error: the store {server.db} is on a full disk; free some space; senders are told to retry",
        "info: the store is writable again",
    ]
    assert server.stop() == 0


def test_a_locked_store(server):
    assert export(server, 1).status == 200
    turns.assert_counted_once(server, [1])
    with closing(apsw.Connection(server.db)) as other, ThreadPoolExecutor(1) as pool:
        other.set_busy_timeout(30_000)
        other.execute("BEGIN EXCLUSIVE")
        over_grpc = pool.submit(server.send_grpc, "traces", turns.whole(3), timeout=60)
        reply = export(server, 2)
        assert (reply.status, reply.headers["retry-after"], readiness(server)) == (503, "1", 503)
        turns.assert_counted_once(server, [1])
        assert server.request("GET", "/api/v1/status").status == 200
        # The client never resends over gRPC, so its call is held until the store is back.
        assert not over_grpc.done()
        other.execute("ROLLBACK")
        assert over_grpc.result() == b""
    assert (export(server, 2).status, readiness(server)) == (200, 200)
    turns.assert_counted_once(server, [1, 2, 3])
    assert log_lines(server)[0].startswith(f"error: the store {server.db} is locked by another program")
    assert log_lines(server)[-1] == "info: the store is writable again"


def test_an_export_that_cannot_be_written_does_not_fail_those_committed_with_it(pipeline):
    all_queued = Event()

    def delivery(number):
        all_queued.wait(60)
        made = to_delivery(Export("default", "traces", turns.whole(number)), Keep())
        if number == 2:
            made.batch.records.append("a fault in the filter")
        return made

    with closing(CommitQueue(pipeline.store.write, lambda *_: None)) as writer:
        before, bad, after = [writer.submit(lambda number=number: delivery(number)) for number in (1, 2, 3)]
        all_queued.set()
        assert before.result().records and after.result().records
        with pytest.raises(AttributeError):
            bad.result()
        assert writer.failures.reason is None
    assert pipeline.totals()["requests"] == 2 * turns.CALLS


def test_a_small_export_is_stored_while_a_large_one_is_still_decoded(pipeline):
    small_is_stored = Event()

    def delivery(number):
        return to_delivery(Export("default", "traces", turns.whole(number)), Keep())

    with closing(CommitQueue(pipeline.store.write, lambda *_: None)) as writer:
        large = writer.submit(lambda: small_is_stored.wait(60) and delivery(1), is_large=True)
        assert writer.submit(lambda: delivery(2)).result(30).records
        assert not large.done()
        small_is_stored.set()
    assert pipeline.totals()["requests"] == 2 * turns.CALLS


def test_a_worker_that_is_away_fails_only_its_own_realms():
    all_queued, written, nodes = Event(), [], {"red": 1, "blue": 2, "green": 1}

    def write(deliveries):
        if "blue" in (realms := [delivery.realm for delivery in deliveries]):
            raise WorkerAwayError("away")
        written.append(realms)

    def delivery(realm):
        all_queued.wait(60)
        return to_delivery(Export(realm, "traces", turns.whole(1)), Keep())

    with closing(CommitQueue(write, lambda *_: None, nodes.get)) as writer:
        red, blue, green = [writer.submit(lambda realm=realm: delivery(realm)) for realm in nodes]
        all_queued.set()
        assert red.result().records and green.result().records
        assert isinstance(blue.exception(), StoreError)
        assert (written, writer.failures.reason) == ([["red", "green"]], None)
