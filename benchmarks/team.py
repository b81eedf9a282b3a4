"""Two receivers on one PostgreSQL, ledger included: `python -m benchmarks.team`."""

import argparse
import os
import queue
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psycopg

from benchmarks.measure import cpu_seconds, megabytes, post_all
from benchmarks.workload import Export, Load, exports, working_clients
from tests.support.postgres import Postgres, query
from tests.support.server import PROTOBUF, Server, eventually

TARGET_SPANS_A_SECOND = 3000
_SIZE = "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
# A working client sends its spans and its log events every five seconds.
EXPORTS_A_SECOND_OF_ONE = 2 / 5


class Case(NamedTuple):
    name: str
    load: Callable[[], Load]
    senders: int
    exports_a_second: float | None = None  # None is as fast as the receivers answer


def paced(engineers: int, seconds: int, senders: int) -> Case:
    rate = engineers * EXPORTS_A_SECOND_OF_ONE
    return Case(f"working-{engineers}", partial(working_clients, engineers, round(rate * seconds)), senders, rate)


CASES = (
    Case("full", lambda: Load([], list(exports(150_000, signals=("traces",), days=1))), 4),
    Case("flood", partial(working_clients, 1000, 20_000), 64),
    paced(engineers=100, seconds=60, senders=8),
    paced(engineers=400, seconds=60, senders=64),
)


@contextmanager
def watching_lag(url: str) -> Iterator[list[float]]:
    """The list gets, twice a second, how long the oldest export that is not counted yet has waited."""
    lags, done = [0.0], threading.Event()

    def watch() -> None:
        newest_at: list[tuple[int, float]] = []
        with psycopg.connect(url, autocommit=True) as connection:
            while not done.wait(0.5):
                [(oldest, newest)] = connection.execute("SELECT MIN(id), MAX(id) FROM looptally.marks")
                if oldest is not None:
                    newest_at.append((newest, now := time.perf_counter()))
                    lags.append(now - next(at for mark, at in newest_at if mark >= oldest))

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield lags
        finally:
            done.set()
        watching.result()


@contextmanager
def watching_screens(receiver: Server) -> Iterator[None]:
    """Every two seconds, a status line asks, and two open pages refresh themselves: the loops, and one turn."""
    paths, done = ["/loops"], threading.Event()
    for loop in receiver.get("loops?sort=cost&limit=1")["items"]:
        paths += [f"/loops/{loop['id']}", f"/api/v1/statusline?session={loop['session_id']}"]

    def watch() -> None:
        while not done.wait(2):
            for path in paths:
                assert receiver.request("GET", path, headers={"x-revision": "none"}).status == 200, path

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield
        finally:
            done.set()
        watching.result()


def send_all(receivers: list[Server], load: list[Export], case: Case) -> list[float]:
    """Return the reply times. Each sender keeps to one receiver."""
    waiting: queue.SimpleQueue[tuple[int, Export] | None] = queue.SimpleQueue()
    for job in [*enumerate(load), *[None] * case.senders]:
        waiting.put(job)
    started = time.perf_counter()

    def send(sender: int) -> list[float]:
        replies = []
        with closing(receivers[sender % len(receivers)].connection()) as connection:
            for number, export in iter(waiting.get, None):
                if case.exports_a_second:
                    time.sleep(max(0, started + number / case.exports_a_second - time.perf_counter()))
                sent = time.perf_counter()
                connection.request("POST", f"/v1/{export.signal}", export.body, PROTOBUF)
                reply = connection.getresponse()
                assert reply.status == 200, reply.read()
                reply.read()
                replies.append(time.perf_counter() - sent)
        return replies

    with ThreadPoolExecutor(case.senders) as pool:
        return [seconds for replies in pool.map(send, range(case.senders)) for seconds in replies]


def measure(case: Case, postgres: Postgres, folder: Path) -> float:
    """Print the case's figures, and return its spans a second."""
    earlier, load = case.load()
    spans = sum(export.records for export in load if export.signal == "traces")
    stored = sum(export.stored for export in load)
    url = postgres.create_database()
    with ExitStack() as running:
        receivers = [running.enter_context(Server(folder / f"{case.name}-{n}", db=url)) for n in range(2)]
        post_all(receivers[0], earlier)
        counted_earlier = receivers[0].totals()["requests"]
        [(size_earlier,)] = query(url, _SIZE)
        pids, database_pid = [receiver.process.pid for receiver in receivers], postgres.processes()[0].pid
        receiver_cpu, database_cpu = -sum(map(cpu_seconds, pids)), -cpu_seconds(database_pid)
        started = time.perf_counter()
        with watching_lag(url) as lags, watching_screens(receivers[0]):
            replies = send_all(receivers, load, case)
            acknowledged = time.perf_counter() - started
            eventually(lambda: not receivers[0].request("GET", "/api/v1/usage").json()["pending"], 600)
        counted = receivers[0].totals()["requests"] - counted_earlier
        seconds = time.perf_counter() - started
        receiver_cpu += sum(map(cpu_seconds, pids))
        database_cpu += cpu_seconds(database_pid)
        memory = max(map(megabytes, receivers))
    assert counted == sum(export.requests for export in load), "the ledger does not equal what was sent"
    [(size,)] = query(url, _SIZE)
    postgres.drop_database(url)
    cpu, percentiles = receiver_cpu + database_cpu, statistics.quantiles(replies, n=100)
    print(
        f"{case.name}: {len(load):,} exports from {case.senders} senders,"
        f" {spans:,} spans in {stored:,} records\n"
        f"  acknowledged in {acknowledged:.1f} s, in the ledger after {seconds:.1f} s:"
        f" {spans / seconds:,.0f} spans, {stored / seconds:,.0f} records"
        f" and {len(load) / seconds:,.0f} exports a second; at most {max(lags):.0f} s behind\n"
        f"  CPU: receivers {receiver_cpu:.1f} s, PostgreSQL {database_cpu:.1f} s: {cpu / seconds:.2f} cores,"
        f" {cpu / len(load) * 1000:.1f} ms an export,"
        f" {spans / cpu:,.0f} spans and {stored / cpu:,.0f} records a CPU second\n"
        f"  replies: median {percentiles[49] * 1000:.0f} ms, 99th percentile {percentiles[98] * 1000:.0f} ms;"
        f" {memory:.0f} MB a receiver; {(size - size_earlier) / stored:,.0f} bytes a record",
        flush=True,
    )
    return spans / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=[case.name for case in CASES], help="default: all")
    chosen = parser.parse_args().case
    print(f"{os.cpu_count()} cores, shared with the senders; load average at the start {os.getloadavg()[0]:.1f}")
    with Postgres(fsync=True) as postgres, tempfile.TemporaryDirectory() as folder:
        rates = {c.name: measure(c, postgres, Path(folder)) for c in CASES if not chosen or c.name in chosen}
    if rates.get("full", TARGET_SPANS_A_SECOND) < TARGET_SPANS_A_SECOND:
        print(f"full exports stay below the target of {TARGET_SPANS_A_SECOND:,} spans a second")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
