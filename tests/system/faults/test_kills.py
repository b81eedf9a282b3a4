"""Acknowledged means stored, whenever the process dies."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from itertools import count
from threading import Event

import grpc

from storage.store import Store
from tests.support.pipeline import Pipeline
from tests.support.server import PROTOBUF, Server, eventually
from tests.support.snapshot import ledger_of
from tests.system.faults import turns

KILLS_UNDER_LOAD, KILLS_WHILE_STARTING = 100, 10


class Load:
    """Senders over both transports, and a reader that keeps the ledger folding."""

    def __init__(self, server):
        self.acknowledged, self.unanswered = set(), set()
        self._server, self._numbers, self._done = server, count(1), Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(self._send, post) for post in (self._over_http, self._over_http, self._over_grpc)]
            jobs.append(pool.submit(self._read))
            try:
                yield
            finally:
                self._done.set()
            for job in jobs:
                job.result()

    def _over_http(self, body):
        with suppress(OSError, HTTPException):
            assert self._server.request("POST", "/v1/traces", body, PROTOBUF).status == 200
            return True

    def _over_grpc(self, body):
        with suppress(grpc.RpcError):
            return self._server.send_grpc("traces", body) == b""

    def _send(self, post):
        while not self._done.is_set():
            number = next(self._numbers)
            # The root comes last, as from the client, so that each loop is folded twice.
            for name in ("calls", "root"):
                while not (taken := post(turns.part(number, name))):
                    self._wait_for_server()
                    # Half are sent again and must not count twice. The rest must be there whole or not at all.
                    if number % 2 or self._done.is_set():
                        break
                (self.acknowledged if taken else self.unanswered).add((number, name))

    def _wait_for_server(self):
        while not self._done.wait(0.02):
            with suppress(OSError, HTTPException):
                return self._server.request("GET", "/healthz")
        return None

    def _read(self):
        while not self._done.wait(0.01):
            with suppress(OSError, HTTPException):
                assert self._server.request("GET", "/api/v1/loops?limit=1").status == 200


@contextmanager
def lives_of(server, root):
    """Yield a context manager that starts the server, and kills it at its end."""
    command = [sys.executable, "-m", "tests.system.faults.forker", *server.serve_arguments()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        server.log.open("w") as log,
        subprocess.Popen(command, env=server.env, cwd=root, stderr=log, **pipes) as forker,
    ):

        @contextmanager
        def life():
            print(file=forker.stdin, flush=True)
            child = int(forker.stdout.readline())
            try:
                yield
            finally:
                os.kill(child, signal.SIGKILL)
                assert int(forker.stdout.readline()) == -signal.SIGKILL

        yield life


def test_sigkill_at_a_hundred_random_moments(tmp_path, pytestconfig):
    server, rng = Server(tmp_path), random.Random(7)
    load = Load(server)
    with lives_of(server, pytestconfig.rootpath) as life, load.running():
        for step in range(KILLS_WHILE_STARTING):
            with life():
                eventually((tmp_path / "store.db").exists, pause=0.001)
                time.sleep(rng.uniform(0, 0.01 * step))
        kills = 0
        # Chance decides whether a kill meets an export under way, so they go on until enough have.
        while kills < KILLS_UNDER_LOAD or len(load.unanswered) < KILLS_UNDER_LOAD // 4:
            kills += 1
            assert kills <= 10 * KILLS_UNDER_LOAD
            goal = len(load.acknowledged) + rng.randint(1, 12)
            with life():
                eventually(lambda goal=goal: len(load.acknowledged) >= goal, 60, pause=0.002)
                time.sleep(rng.uniform(0, 0.03))
    assert "error" not in server.log.read_text()

    with Pipeline(server.db) as survivor:
        with survivor.store.database.reading() as tx:
            assert tx.rows("PRAGMA integrity_check") == [("ok",)]
        ledger = ledger_of(survivor)
        stored = Counter(
            (
                turns.number_of(span["attributes"]["gen_ai.conversation.id"]),
                "calls" if span["parent_span_id"] else "root",
            )
            for span in ledger["records"]
        )
        assert load.acknowledged <= stored.keys() <= load.acknowledged | load.unanswered
        assert all(records == turns.RECORDS[name] for (_, name), records in stored.items())
        assert survivor.totals()["requests"] == turns.CALLS * sum(name == "calls" for _, name in stored)
        survivor.rebuild()
        assert ledger_of(survivor) == ledger


def test_a_delivery_is_synced_to_disk_also_after_a_fold_that_is_not(tmp_path):
    # A killed process leaves its writes with the kernel, so the test above cannot show this.
    with Store(str(tmp_path / "store.db")) as store:
        with store.database.writing(durable=False):
            pass
        with store.database.writing() as tx:
            assert (tx.rows("PRAGMA synchronous"), tx.rows("PRAGMA journal_mode")) == ([(2,)], [("wal",)])
