"""Start-up time, and memory and CPU of a server that is idle or under load."""

import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import cpu_seconds, megabytes, post_all, report, serving
from benchmarks.workload import exports
from tests.support.server import COMMAND

IDLE_SECONDS, SENDERS = 30, 4


def help_seconds() -> float:
    with tempfile.TemporaryDirectory() as home:
        start = time.perf_counter()
        subprocess.run([*COMMAND, "--help"], env={"PATH": os.defpath, "HOME": home}, capture_output=True, check=True)
        return time.perf_counter() - start


def ready_seconds() -> float:
    start = time.perf_counter()
    with serving() as server:
        assert server.request("GET", "/readyz").status == 200
        return time.perf_counter() - start


def main() -> None:
    report("--help", statistics.median(help_seconds() for _ in range(9)), "s", most=0.3)
    report("ready, on a new store", statistics.median(ready_seconds() for _ in range(5)), "s", most=1.5)
    load = list(exports(200_000))
    with serving() as server, ThreadPoolExecutor(SENDERS) as pool:
        before = cpu_seconds(server.process.pid)
        time.sleep(IDLE_SECONDS)
        report("idle CPU", (cpu_seconds(server.process.pid) - before) / IDLE_SECONDS * 100, "% of a core", most=0.5)
        report("idle memory", megabytes(server), "MB", most=95)
        sending = [pool.submit(post_all, server, load[sender::SENDERS]) for sender in range(SENDERS)]
        peak = 0.0
        while not all(sender.done() for sender in sending):
            peak = max(peak, megabytes(server))
            time.sleep(0.05)
        assert server.totals()["requests"] == sum(export.requests for export in load)
        report(f"peak memory, {SENDERS} senders at full speed", max(peak, megabytes(server)), "MB", most=150)


if __name__ == "__main__":
    main()
