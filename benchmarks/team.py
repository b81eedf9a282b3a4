"""Two receivers on one PostgreSQL, ledger included: `python -m benchmarks.team`."""

import argparse
import os
import queue
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import cpu_seconds, megabytes
from benchmarks.workload import Export, exports
from tests.support.postgres import Postgres, query
from tests.support.server import PROTOBUF, Server

TARGET_SPANS_A_SECOND = 3000


class Case(NamedTuple):
    name: str
    records: int
    batch: int
    signals: tuple[str, ...]
    senders: int
    exports_a_second: float | None = None  # None is as fast as the receivers answer


CASES = (
    Case("full", 150_000, 512, ("traces",), 4),
    # A working client sends every five seconds, so real exports are small.
    Case("small", 60_000, 8, ("traces", "logs"), 64),
    Case("paced-20", 4_000, 8, ("traces", "logs"), 8, 20),
    Case("paced-200", 36_000, 8, ("traces", "logs"), 64, 200),
)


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
    load = list(exports(case.records, batch=case.batch, signals=case.signals, days=1))
    spans = sum(export.records for export in load if export.signal == "traces")
    stored = sum(export.stored for export in load)
    url = postgres.create_database()
    with ExitStack() as running:
        receivers = [running.enter_context(Server(folder / f"{case.name}-{n}", db=url)) for n in range(2)]
        pids, database_pid = [receiver.process.pid for receiver in receivers], postgres.processes()[0].pid
        receiver_cpu, database_cpu = -sum(map(cpu_seconds, pids)), -cpu_seconds(database_pid)
        started = time.perf_counter()
        replies = send_all(receivers, load, case)
        acknowledged = time.perf_counter() - started
        counted = receivers[0].totals()["requests"]
        seconds = time.perf_counter() - started
        receiver_cpu += sum(map(cpu_seconds, pids))
        database_cpu += cpu_seconds(database_pid)
        memory = max(map(megabytes, receivers))
    assert counted == sum(export.requests for export in load), "the ledger does not equal what was sent"
    sizes = "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    [(size,)] = query(url, sizes)
    postgres.drop_database(url)
    cpu, percentiles = receiver_cpu + database_cpu, statistics.quantiles(replies, n=100)
    print(
        f"{case.name}: {len(load):,} exports of {case.batch} from {case.senders} senders,"
        f" {spans:,} spans in {stored:,} records\n"
        f"  acknowledged in {acknowledged:.1f} s, in the ledger after {seconds:.1f} s:"
        f" {spans / seconds:,.0f} spans, {stored / seconds:,.0f} records"
        f" and {len(load) / seconds:,.0f} exports a second\n"
        f"  CPU: receivers {receiver_cpu:.1f} s, PostgreSQL {database_cpu:.1f} s: {cpu / seconds:.2f} cores,"
        f" {spans / cpu:,.0f} spans and {stored / cpu:,.0f} records a CPU second\n"
        f"  replies: median {percentiles[49] * 1000:.0f} ms, 99th percentile {percentiles[98] * 1000:.0f} ms;"
        f" {memory:.0f} MB a receiver; {size / stored:,.0f} bytes a record",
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
