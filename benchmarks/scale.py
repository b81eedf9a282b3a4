"""Answers, ingest and disk use on a store of millions of records."""

import statistics
import time
from pathlib import Path

from benchmarks.measure import cpu_to_ingest, large_store, median_ms, post_all, report, serving
from benchmarks.workload import exports
from tests.support.server import Server

SAMPLE_RECORDS, ROUNDS = 50_000, 3
DAYS = 90


def answers(server: Server) -> None:
    dearest, newest = (server.get(f"loops?limit=1000&sort={order}")["items"] for order in ("cost", "time"))
    for name, routes, target in (
        ("loop list", ["loops"] * 21, 20),
        ("loop list by cost", ["loops?sort=cost"] * 21, 20),
        ("a page of changes", ["changes"] * 21, 20),
        ("one loop", [f"loops/{loop['id']}" for loop in newest[::20]], 20),
        ("the dearest loop", [f"loops/{dearest[0]['id']}"] * 9, None),
        ("usage by day and model", ["usage?group_by=day,model"] * 9, 100),
        ("the same in Asia/Kathmandu", ["usage?group_by=day,model&tz=Asia/Kathmandu"] * 9, 100),
        ("causes", ["causes"] * 9, 300),
        ("causes of the last 30 days, to the second", ["causes?since=30d"] * 9, 300),
        ("advice", ["advice"] * 9, 100),
        ("tool percentiles", ["tools"] * 9, 500),
        ("session list", ["sessions"] * 9, 100),
        ("status", ["status"] * 9, 100),
    ):
        report(name, median_ms(server, [f"/api/v1/{route}" for route in routes]), "ms", most=target)


def comparisons(server: Server, remark: str = "") -> None:
    for sides in ("since=30d", "at=45d", "by=client_version&a=2.1.267&b=2.1.358"):
        report(f"compare?{sides}{remark}", median_ms(server, [f"/api/v1/compare?{sides}"] * 5), "ms", most=1000)


def comparisons_of_many_sessions(records: int) -> None:
    with serving() as server:
        post_all(server, exports(records, days=DAYS, turns_a_session=1))
        server.totals()
        comparisons(server, ", with one turn a session")


def growth(full: Server) -> None:
    ratios = []
    for _ in range(ROUNDS):
        load = list(exports(SAMPLE_RECORDS, seed=time.time_ns(), days=0.1))
        with serving() as empty:
            ratios.append(cpu_to_ingest(empty, load) / cpu_to_ingest(full, load))
    report("ingest beside an empty store", statistics.median(ratios), least=0.8)


def more_sessions(full: Server) -> None:
    """Beside a store with a tenth of the sessions, each as long."""
    with serving() as small:
        post_all(small, exports(full.get("identity")["received_records"] // 10, days=DAYS / 10))
        small.totals()
        for route in ("sessions", "status"):
            paths = [f"/api/v1/{route}"] * 21
            ratio = statistics.median(median_ms(full, paths) / median_ms(small, paths) for _ in range(ROUNDS))
            report(f"{route} at ten times the sessions", ratio, "times as long")


def feed(full: Server) -> None:
    """A full page, and the question that a waiting follower repeats, beside a store of 50,000 records."""

    def page_ms(server: Server, cursor: str) -> float:
        return median_ms(server, [f"/api/v1/changes?cursor={cursor}"] * 21)

    with serving() as small:
        post_all(small, exports(SAMPLE_RECORDS, days=DAYS))
        for name, route in (("a page of changes", "changes"), ("no change", "changes?since=9999-01-01")):
            of_full, of_small = (server.get(route)["cursor"] for server in (full, small))
            ratio = statistics.median(page_ms(full, of_full) / page_ms(small, of_small) for _ in range(ROUNDS))
            report(f"{name} beside a small store", ratio, "times as long", most=1.5)


def main() -> None:
    with large_store(__doc__, records=5_000_000, days=DAYS) as server:
        answers(server)
        comparisons(server)
        more_sessions(server)
        feed(server)
        growth(server)
        records = server.get("identity")["received_records"]
        server.stop()
        report("disk, with indexes and ledger", Path(server.db).stat().st_size / records, "bytes a record", most=600)
    comparisons_of_many_sessions(records)


if __name__ == "__main__":
    main()
