"""Reply times at 100 small exports a second, with a page open and an import running."""

import itertools
import os
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.measure import post_all, report, serving
from benchmarks.transcripts import write_transcripts
from benchmarks.workload import Export, exports
from tests.support.server import COMMAND, PROTOBUF, Server

EXPORTS_A_SECOND, SECONDS, SENDERS, RECORDS_AN_EXPORT = 100, 20, 10, 5
PAGE_SECONDS = 2


def send_paced(server: Server, load: list[Export], sender: int, start: float) -> list[float]:
    """A reply's time counts from when its export was due, so that a stall cannot hide the exports behind it."""
    times = []
    with closing(server.connection()) as connection:
        for number in range(sender, len(load), SENDERS):
            due = start + number / EXPORTS_A_SECOND
            time.sleep(max(0, due - time.perf_counter()))
            connection.request("POST", f"/v1/{load[number].signal}", load[number].body, PROTOBUF)
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            reply.read()
            times.append(time.perf_counter() - due)
    return times


def reload_page(server: Server, done: threading.Event) -> None:
    while not done.wait(PAGE_SECONDS):
        assert server.request("GET", "/loops").status == 200


def main() -> None:
    count = EXPORTS_A_SECOND * SECONDS
    load = list(itertools.islice(exports(count * RECORDS_AN_EXPORT * 2, batch=RECORDS_AN_EXPORT, days=0.01), count))
    with serving() as server, ThreadPoolExecutor(SENDERS + 1) as pool:
        post_all(server, exports(50_000, seed=1))
        server.totals()
        assert server.request("GET", "/loops").status == 200
        write_transcripts(server.folder / ".claude", 10**9)
        os.sync()  # or the store's commits would wait for the disk to take these files
        command = [*COMMAND, "import", "--db", server.db]
        with subprocess.Popen(command, env=server.env, stdout=subprocess.DEVNULL) as importing:
            done, start = threading.Event(), time.perf_counter() + 1
            page = pool.submit(reload_page, server, done)
            senders = [pool.submit(send_paced, server, load, sender, start) for sender in range(SENDERS)]
            try:
                times = [seconds for sender in senders for seconds in sender.result()]
                ran_throughout = importing.poll() is None
            finally:
                done.set()
                importing.terminate()
            page.result()
    percentiles = statistics.quantiles(times, n=100)
    report("median reply", percentiles[49] * 1000, "ms")
    report("99th percentile", percentiles[98] * 1000, "ms", most=150)
    if not ran_throughout:
        print("the import ended before the exports did")


if __name__ == "__main__":
    main()
