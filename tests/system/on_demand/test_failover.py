"""Patroni replaces a primary under load, and PgBouncer stands in between: `make test-failover`."""

import shutil
import signal
import socket
import time
from contextlib import suppress

import pytest

from tests.support.load import CLIENT_TIMEOUT_SECONDS, Load
from tests.support.patroni import Patroni, Program, installed
from tests.support.postgres import PASSWORD, server_folder
from tests.support.server import eventually, free_ports


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_no_export_is_lost_and_nothing_counts_twice(start_server, fate):
    with Patroni() as cluster:
        receivers = [start_server(db=cluster.url) for _ in range(2)]
        with Load(receivers, pause_seconds=0.02).running() as load:
            load.advance(300)
            cluster.primary.send(signal.SIGSTOP)
            cluster.primary.send(fate)
            lost_at = time.monotonic()
            eventually(lambda: cluster.standby.ask("SELECT pg_is_in_recovery()") == [(False,)], 90)
            print(f"the standby was promoted after {time.monotonic() - lost_at:.0f} s")
            load.advance(300)
        assert not load.failures
        assert load.longest_wait < CLIENT_TIMEOUT_SECONDS
        for receiver in receivers:
            load.assert_counted_once(receiver)


@pytest.fixture
def pooled_url(postgres, postgres_url):
    folder, [port] = server_folder(), free_ports(1)
    (folder / "users").write_text(f'"looptally" "{PASSWORD}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 8\n"
    )

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    pooler = Program(folder, "pgbouncer", installed("pgbouncer"), "pgbouncer.ini")
    try:
        eventually(listens)
        yield postgres_url.replace(f":{postgres.port}/", f":{port}/")
    finally:
        pooler.kill()
        shutil.rmtree(folder)


def test_receivers_share_a_pooler_in_transaction_mode(postgres, pooled_url, start_server):
    receivers = [start_server(db=pooled_url) for _ in range(2)]
    with Load(receivers).running() as load:
        load.advance(300)
        assert not load.failures
        postgres.restart(crash=True)
        load.advance(100)
    for receiver in receivers:
        load.assert_counted_once(receiver)
    assert receivers[0].run("forget", "--yes", "--session", "turn-1").returncode == 0
    load.acknowledged.remove(1)
    load.assert_counted_once(receivers[1])
