"""The first import and a report after it, beside ccusage: `python -m benchmarks.history [--claude-dir DIR]`.

Whole commands are timed, in turns, on files in the page cache. It needs Linux or macOS, and npm for ccusage.
"""

import argparse
import json
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import psutil

from benchmarks.measure import report
from benchmarks.transcripts import write_transcripts
from looptally.reports import registry as reports
from mapping.model.errors import UserError
from storage.reports.parameters import UsageQuery
from storage.store import Store
from tests.support.peers import Ccusage
from tests.support.server import COMMAND

RUNS = 5
_POLL_SECONDS = 0.05


class Machine:
    """A home folder that is set up as `looptally setup` does it, so that reports look for new transcripts first."""

    def __init__(self, home: Path, claude_folder: Path) -> None:
        self.db, settings = home / "store.db", home / "config.toml"
        settings.write_text(f"db = {json.dumps(str(self.db))}\nimport-first = [{json.dumps(str(claude_folder))}]\n")
        self._env = {"HOME": home, "CLAUDE_CONFIG_DIR": claude_folder, "LOOPTALLY_CONFIG": settings, "TZ": "UTC"}
        self.seconds: defaultdict[str, list[float]] = defaultdict(list)
        self.cpu_seconds: defaultdict[str, list[float]] = defaultdict(list)

    def timed(self, name: str, command: list[str | Path]) -> str:
        cpu, started = _cpu_of_children(), time.perf_counter()
        output = subprocess.run(command, env=self._env, stdout=subprocess.PIPE, text=True, check=True).stdout
        self.seconds[name].append(time.perf_counter() - started)
        self.cpu_seconds[name].append(_cpu_of_children() - cpu)
        return output

    def start_import(self) -> psutil.Popen:
        return psutil.Popen([*COMMAND, "import"], env=self._env, stdout=subprocess.DEVNULL)

    def empty_the_store(self) -> None:
        for path in self.db.parent.glob("store.db*"):
            path.unlink()

    def requests_since(self, day: str) -> int:
        """Only what is counted already: this helps with no fold."""
        with suppress(UserError), Store(str(self.db), create=False) as store:
            query = UsageQuery(since=day)
            answer = store.ask(reports.USAGE, query, store.realms(), 0, sees_all=True)
            return answer["totals"]["requests"]
        return 0


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def seconds_until_counted(machine: Machine, day: str, requests: int) -> float:
    machine.empty_the_store()
    started = time.perf_counter()
    with machine.start_import() as importing:
        while machine.requests_since(day) < requests:
            assert importing.poll() in (None, 0)
            time.sleep(_POLL_SECONDS)
        seconds = time.perf_counter() - started
        importing.send_signal(signal.SIGINT)
    return seconds


def peak_megabytes(machine: Machine) -> float:
    machine.empty_the_store()
    peak = 0
    with machine.start_import() as importing:
        while importing.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [importing, *importing.children()]))
            time.sleep(_POLL_SECONDS)
    return peak / 1e6


def compare(machine: Machine) -> None:
    ccusage = Ccusage()
    if not ccusage.is_installed:
        ccusage.install()
    for _ in range(RUNS):
        machine.empty_the_store()
        theirs = json.loads(machine.timed("ccusage", ccusage.daily_report()))["totals"]["outputTokens"]
        machine.timed("first import", [*COMMAND, "import"])
        usage = json.loads(machine.timed("usage", [*COMMAND, "usage", "--group-by", "day,model", "--format", "json"]))
    totals = usage["totals"]
    print(f"{totals['requests']:,} requests; {totals['tokens']['output']:,} output tokens, and {theirs:,} by {ccusage}")
    seconds = {name: statistics.median(runs) for name, runs in machine.seconds.items()}
    for name, cpu in machine.cpu_seconds.items():
        report(name, seconds[name], f"s, with {statistics.median(cpu):.2f} CPU s")
    report("the first import takes", seconds["first import"] / seconds["ccusage"], "times as long as ccusage")
    report("usage is", seconds["ccusage"] / seconds["usage"], "times as fast as ccusage")
    last_day = date.fromisoformat(max(group["key"]["day"] for group in usage["groups"]))
    week_before = str(last_day - timedelta(days=7))
    recent = machine.requests_since(week_before)
    waits = [seconds_until_counted(machine, week_before, recent) for _ in range(RUNS)]
    report(f"until the last eight days ({recent:,} requests) are counted", statistics.median(waits), "s")
    report("peak memory of all its processes", peak_megabytes(machine), "MB")
    report("the store", machine.db.stat().st_size / 1e6, "MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claude-dir", type=Path, help="real transcripts, which are only read")
    parser.add_argument("--megabytes", type=int, default=500, help="else this much is generated")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        machine = Machine(home, options.claude_dir.resolve() if options.claude_dir else home / ".claude")
        written = None if options.claude_dir else write_transcripts(home / ".claude", options.megabytes * 10**6)
        compare(machine)
        assert written is None or machine.requests_since("all") == written.requests


if __name__ == "__main__":
    main()
