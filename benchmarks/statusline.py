"""How long `looptally statusline` takes by the clock, from its start to its exit, with a receiver in each state.

Also what a response costs the receiver while the status line is on, in a short turn and in a long one.
"""

import json
import os
import socket
import statistics
import subprocess
import sysconfig
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks.measure import cpu_seconds, large_store, post_all, report, serving
from benchmarks.workload import running_turn
from tests.looptally.statusline.inputs import everything
from tests.support.server import free_ports

RUNS, PAUSE_SECONDS = 50, 0.05
PROGRAM = Path(sysconfig.get_path("scripts"), "looptally")


def measure(name: str, port: int) -> list[bytes]:
    """Each run is a session's first, so it passes the limits on and remembers no figure. Return the lines."""
    document, times, lines = everything(), [], []
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.defpath, "HOME": home, "LOOPTALLY_HTTP_PORT": str(port)}
        before = sum(os.times()[2:4])
        for _ in range(RUNS):
            data = json.dumps(document | {"session_id": str(uuid.uuid4())}).encode()
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            lines.append(subprocess.run([PROGRAM, "statusline"], input=data, env=env, capture_output=True).stdout)
            times.append((time.perf_counter() - start) * 1000)
        cpu = (sum(os.times()[2:4]) - before) * 1000 / RUNS
    assert all(b"context 84.2k" in line for line in lines)
    report(f"{name}, median", statistics.median(times), "ms", most=100)
    report(f"{name}, 95th percentile", statistics.quantiles(times, n=20)[-1], "ms", most=100)
    report(f"{name}, CPU", cpu, "ms")
    return lines


def cpu_ms_a_response(requests: int, responses: int = 12) -> float:
    """A minute of a running turn, at the client's own pace."""
    earlier, load = running_turn(requests, responses)
    with serving() as server:
        post_all(server, earlier)
        [loop] = server.get("loops?worked=true")["items"]
        before = cpu_seconds(server.process.pid)
        for flush in zip(load[::2], load[1::2], strict=True):
            post_all(server, flush)
            assert server.request("GET", f"/api/v1/statusline?session={loop['session_id']}").status == 200
            time.sleep(5)
        return (cpu_seconds(server.process.pid) - before) * 1000 / responses


def main() -> None:
    with large_store(__doc__, 100_000, days=30) as server:
        lines = measure("receiver running", server.http_port)
        report("answered in time", sum(b"today " in line for line in lines) / RUNS * 100, "%")
    measure("receiver down", free_ports(1)[0])
    with socket.create_server(("127.0.0.1", 0), backlog=2 * RUNS) as silent:
        measure("receiver hung", silent.getsockname()[1])
    for requests in (100, 1000):
        report(f"a response in a turn of {requests:,} requests, the receiver's CPU", cpu_ms_a_response(requests), "ms")


if __name__ == "__main__":
    main()
