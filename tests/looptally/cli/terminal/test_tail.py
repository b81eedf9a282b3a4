import json
import signal
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from looptally.cli.terminal.tail import Endings
from looptally.readers.reader import LocalReader
from storage.reports.parameters import LoopsQuery
from tests.support import otlp
from tests.support import titled_transcripts as transcripts
from tests.support.server import COMMAND, eventually

pytestmark = pytest.mark.slow


def ago(seconds, lasting=1):
    start = (time.time_ns() - otlp.START) // 10**6 - seconds * 1000
    return start, start + lasting * 1000


def turn(number, seconds_ago=60, **values):
    """Return its root and its request."""
    trace, ms = f"{number:032x}", ago(seconds_ago)
    usual = {"request_id": f"req_{number}", "cost_usd": float(number)}
    return otlp.interaction(1, ms, trace=trace), otlp.chat(2, ms, trace=trace, **usual | values)


def costs(loops):
    return [loop["totals"]["cost"]["usd"] for loop in loops]


class Watch:
    def __init__(self, pipeline):
        self.now, self._store = 0, pipeline.store
        self._endings = Endings(LocalReader(pipeline.store), LoopsQuery(), lambda: self.now)

    def start(self, count):
        self._store.catch_up()
        return costs(self._endings.start(count))

    def look(self, after=0):
        self.now += after
        self._store.catch_up()
        return costs(self._endings.look())


@pytest.fixture
def watch(pipeline):
    return Watch(pipeline)


def test_it_starts_with_the_last_few_and_then_tells_each_ending_once(pipeline, watch):
    root, request = turn(4, 1000)
    pipeline.spans(*turn(1, 400_000), *turn(2, 300_000), *turn(3, 20_000), request)

    assert watch.start(2) == ["2", "3"]
    assert watch.look(after=60) == []

    pipeline.spans(*turn(5), root)
    assert watch.look() == ["4", "5"]
    pipeline.spans(*turn(5))
    assert watch.look(after=60) == watch.look(after=60) == []


def test_it_waits_for_the_clients_own_cost_but_not_for_ever(pipeline, watch):
    watch.start(0)
    pipeline.spans(*turn(1, cost_usd=None), *turn(2, cost_usd=None, model="claude-sonnet-4-6"))
    assert watch.look() == []

    event = otlp.event("api_request", 0, ago(59)[0], request_id="req_1", cost_usd=7.0, **otlp.USAGE)
    pipeline.events(event)
    assert watch.look(after=1) == ["7"]
    assert watch.look(after=10) == ["0.004455"]


def test_a_turn_that_gets_its_root_late_is_not_told_again(pipeline, watch, tmp_path):
    watch.start(0)
    path = transcripts.write_session(tmp_path, otlp.SESSION, [transcripts.typed("hi"), transcripts.answer()])
    a_minute_ago = (datetime.now(UTC) - timedelta(minutes=1)).isoformat()
    lines = [json.loads(line) | {"timestamp": a_minute_ago} for line in path.read_text("utf-8").splitlines()]
    path.write_text("".join(json.dumps(line | {"requestId": "req_1"}) + "\n" for line in lines))
    pipeline.import_history(tmp_path)
    (before,) = pipeline.items("loops")
    assert len(watch.look() + watch.look(after=10)) == 1

    pipeline.spans(*turn(1))

    (after,) = pipeline.items("loops")
    assert after["id"] != before["id"]
    assert watch.look() + watch.look(after=10) == []


def test_a_turn_that_fell_silent_is_told_and_so_is_its_true_end(pipeline, watch):
    watch.start(0)
    root, request = turn(1, 3600)
    pipeline.spans(request)
    assert watch.look() + watch.look(after=10) + watch.look(after=10) == ["1"]

    pipeline.spans(root)

    assert watch.look() + watch.look(after=10) == ["1"]


def test_a_ledger_that_is_made_anew_tells_nothing_twice(pipeline, watch):
    pipeline.spans(*turn(1))
    assert watch.start(1) == ["1"]
    pipeline.rebuild(from_nothing=True)
    pipeline.spans(*turn(2))
    assert watch.look() + watch.look(after=10) == ["2"]


def test_what_was_told_is_remembered_for_a_day_and_not_for_ever(pipeline, watch):
    """Only the watch's clock moves, so the turn stays in the feed's window, and shows when it has been forgotten."""
    pipeline.spans(*turn(1))
    assert watch.start(1) == ["1"]
    for told_again in ([], ["1"]):
        watch.look(after=25 * 3600)
        pipeline.rebuild(from_nothing=True)
        assert watch.look() + watch.look(after=10) == told_again


@contextmanager
def tailing(folder, *options):
    out, err = folder / "out", folder / "err"
    with out.open("w") as stdout, err.open("w") as stderr:
        process = subprocess.Popen([*COMMAND, "tail", *options], stdout=stdout, stderr=stderr)
    try:
        eventually(lambda: "Following" in err.read_text())
        yield out.read_text, err.read_text
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    finally:
        process.kill()
        process.wait()


@pytest.mark.posix
def test_it_follows_a_server_through_a_restart(server, tmp_path):
    with tailing(tmp_path, "--url", server.url, "--format", "json") as (out, err):
        server.send("traces", otlp.traces(*turn(1)))
        eventually(out)
        server.kill()
        eventually(lambda: "still trying" in err())
        server.start()
        server.send("traces", otlp.traces(*turn(2)))
        eventually(lambda: out().count("\n") == 2)

    assert costs(map(json.loads, out().splitlines())) == ["1", "2"]
    assert "Traceback" not in err()


@pytest.mark.posix
@pytest.mark.parametrize(("output", "heading_lines", "cost"), [("table", 3, "$2.00"), ("csv", 1, ",2,vendor")])
def test_rows_from_a_store_follow_one_heading(output, heading_lines, cost, pipeline, tmp_path):
    pipeline.spans(*turn(1, model="claude-sonnet-4-6"))
    options = ("--db", pipeline.store.location, "--format", output, "--model", "claude-opus-5")

    with tailing(tmp_path, *options) as (out, _):
        pipeline.spans(*turn(2))
        pipeline.store.catch_up()
        eventually(lambda: cost in out())

    assert out().count("\n") == heading_lines + 1


@pytest.mark.posix
def test_a_row_that_needs_another_column_gets_new_headings(pipeline, tmp_path):
    with tailing(tmp_path, "--db", pipeline.store.location) as (out, _):
        for number, values in enumerate(({}, {}, {"success": False}), 1):
            pipeline.spans(*turn(number, **values))
            pipeline.store.catch_up()
            eventually(lambda cost=f"${number}.00": cost in out())

    assert [line.split()[-1] for line in out().splitlines() if line.startswith("ID")] == ["Cost", "Notes"]
    assert out().rstrip().endswith("1 failed")
