"""What the benchmarks share: a server's CPU time and memory, a sender, and figures beside their targets."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.workload import Export, exports
from tests.support.server import PROTOBUF, Server


@contextmanager
def serving(*arguments: str, db: Path | None = None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), *arguments, db=db and str(db)) as server:
        yield server


@contextmanager
def large_store(description: str | None, records: int, days: float) -> Iterator[Server]:
    """Serve a filled store, as the command line asks. Filling takes minutes, so `--db` keeps it for the next run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--records", type=int, default=records)
    parser.add_argument("--db", type=Path, help="keep the store here, and fill it only if it is new")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db = (options.db or Path(folder, "store.db")).resolve()
        is_new = not db.exists()
        with serving(db=db) as server:
            if is_new:
                post_all(server, exports(options.records, days=days))
            report("records", server.get("identity")["received_records"])
            yield server


def cpu_seconds(pid: int) -> float:
    """Of the whole tree. Children that have ended count under their parent."""
    root = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in [root, *root.children(recursive=True)])


def megabytes(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def post_all(server: Server, load: Iterable[Export], headers: dict[str, str] = PROTOBUF) -> None:
    with closing(server.connection()) as connection:
        for export in load:
            connection.request("POST", f"/v1/{export.signal}", export.body, headers)
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            reply.read()


@contextmanager
def cpu_until_counted(server: Server, requests: int) -> Iterator[list[float]]:
    """Afterwards the list holds the server's CPU seconds until usage showed this many more model requests."""
    before, seconds = server.totals()["requests"], [-cpu_seconds(server.process.pid)]
    yield seconds
    assert server.totals()["requests"] == before + requests, "the ledger does not equal what was sent"
    seconds[0] += cpu_seconds(server.process.pid)


def cpu_to_ingest(server: Server, load: list[Export], headers: dict[str, str] = PROTOBUF) -> float:
    with cpu_until_counted(server, sum(export.requests for export in load)) as seconds:
        post_all(server, load, headers)
    return seconds[0]


def median_ms(server: Server, paths: Iterable[str]) -> float:
    times = []
    with closing(server.connection()) as connection:
        for path in paths:
            start = time.perf_counter()
            connection.request("GET", path)
            reply = connection.getresponse()
            reply.read()
            times.append(time.perf_counter() - start)
            assert reply.status == 200, path
    return statistics.median(times) * 1000


def report(name: str, value: float, unit: str = "", *, least: float | None = None, most: float | None = None) -> None:
    figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    missed = (least is not None and value < least) or (most is not None and value > most)
    target = f"at least {least:,}" if least is not None else f"at most {most:,}" if most is not None else None
    remark = f"  ({'MISSED: ' if missed else ''}{target})" if target else ""
    print(f"{name}: {figure} {unit}".rstrip() + remark, flush=True)
