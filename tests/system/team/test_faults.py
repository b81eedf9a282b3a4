"""Acknowledged means stored, and counted once, while receivers and the database come and go."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from storage.store import Store
from tests.support import otlp
from tests.support.load import CALLS_A_TURN, Load, turn
from tests.support.postgres import PASSWORD, query
from tests.support.records import chat, deliver
from tests.support.server import PROTOBUF, Server, eventually


def test_under_load_a_receiver_is_killed_and_the_database_crashes(postgres, receivers):
    killed, survivor = receivers
    with Load(receivers).running() as load:
        load.advance()
        killed.kill()
        load.advance()
        with postgres.stopped(crash=True):
            load.advance()
        load.advance()
        killed.start()
        load.advance()
        postgres.restart()
        load.advance()
    assert set(load.failures) == {None}
    for receiver in receivers:
        load.assert_counted_once(receiver)
    assert PASSWORD not in survivor.log.read_text()


@pytest.mark.parametrize("outage", ["stopped", "hung"])
def test_with_no_spool_and_no_database_answers_are_retryable(postgres, postgres_url, start_server, outage):
    receiver = start_server("--spool-size", 0, db=postgres_url)
    assert receiver.request("POST", "/v1/traces", turn(1), PROTOBUF).status == 200
    with ThreadPoolExecutor(6) as pool, getattr(postgres, outage)():
        export = pool.submit(receiver.request, "POST", "/v1/traces", turn(2), PROTOBUF)
        over_grpc = pool.submit(receiver.send_grpc, "traces", turn(2), timeout=1)
        paths = {"/healthz": 200, "/readyz": 503, "/api/v1/usage": 503, "/metrics": 200}
        assert list(pool.map(lambda path: receiver.request("GET", path).status, paths)) == list(paths.values())
        assert (export.result().status, export.result().headers["retry-after"]) == (503, "1")
        assert over_grpc.exception().code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
    # With no export to prompt it, as behind a load balancer that has taken it out.
    eventually(lambda: receiver.request("GET", "/readyz").status == 200)
    assert receiver.request("POST", "/v1/traces", turn(2), PROTOBUF).status == 200
    assert receiver.totals()["requests"] == 2 * CALLS_A_TURN


def test_many_receivers_start_at_once_on_an_empty_database(postgres_url, tmp_path):
    servers = [Server(tmp_path / str(number), db=postgres_url) for number in range(3)]
    with ExitStack() as running, ThreadPoolExecutor(len(servers)) as pool:
        for server in servers:
            running.push(server)
        list(pool.map(Server.start, servers))
        for number, server in enumerate(servers, 1):
            assert server.request("POST", "/v1/traces", turn(number), PROTOBUF).status == 200
        assert {server.totals()["requests"] for server in servers} == {len(servers) * CALLS_A_TURN}
        assert list(pool.map(Server.stop, servers)) == [0] * len(servers)


def test_exports_are_stored_while_two_processes_remove_old_records(postgres_url, start_server):
    old, left = 200, set()
    receiver = start_server(db=postgres_url)
    load = Load([receiver])

    def between_steps():
        left.add(query(postgres_url, f"SELECT COUNT(*) FROM records WHERE time < {otlp.START}")[0][0])
        load.advance(5)
        return False

    with Store(postgres_url) as one, Store(postgres_url) as other:
        deliver(one, [chat(number, session=f"old-{number}") for number in range(10**6, 10**6 + old)])
        with load.running(), ThreadPoolExecutor(2) as pool:
            erased = list(pool.map(lambda store: store.prune(otlp.START, stopping=between_steps), (one, other)))
    assert sum(each.records for each in erased) == old
    assert len(left - {0, old}) > 3
    assert not load.failures
    load.assert_counted_once(receiver)
