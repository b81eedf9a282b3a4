import re
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import get_args

import pytest

from looptally.demo.feed import Feed
from looptally.demo.sessions import with_subagents
from looptally.reports.advice.evidence import Kind
from tests.support.pipeline import Pipeline
from tests.support.server import COMMAND, Server, eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("demo"), time.time()
    with Pipeline(folder / "store.db") as pipeline:
        feed = Feed(pipeline.store, folder / "claude", now)
        yield pipeline, feed, feed.send_past(), now


def test_the_ledger_equals_what_was_generated(demo):
    pipeline, _, sessions, _ = demo
    assert {session.sources for session in sessions} == {"live", "events", "history", "both"}
    for session in sessions:
        requests = [request for turn in session.turns for request in with_subagents(turn.requests)]
        usage = pipeline.get("usage", session=session.id)
        totals = usage["totals"]
        assert (usage["loops"], totals["requests"]) == (len(session.turns), len(requests))
        assert totals["tokens"]["output"] == sum(request.tokens.output for request in requests if request.tokens)
        assert totals["tools"]["total"] == sum(len(request.tools) for request in requests)
        if session.sources != "history":
            assert Decimal(totals["cost"]["usd"]) == sum(Decimal(str(request.cost or 0)) for request in requests)


def test_two_weeks_hold_something_for_every_page(demo):
    pipeline, *_ = demo
    assert len(pipeline.get("usage", group_by="day")["groups"]) >= 10
    assert all(pipeline.get("activity")[name] for name in ("active_ms", "lines_added", "commits", "edits_accepted"))
    status = pipeline.get("status")
    assert (status["conflicting_keys"], status["lost_events"]) == (1, 1)
    assert status["duplicate_records"] > 0
    assert set(status["drops"]) == {"unlisted_attribute"}
    assert any(loop["after_ms"] and loop["totals"]["tools"]["denied"] for loop in pipeline.items("loops"))


@pytest.mark.parametrize("days_later", [0, 3])
def test_on_any_weekday_the_last_week_has_each_kind_of_finding(tmp_path, days_later):
    now = datetime(2026, 3, 2 + days_later, 15, tzinfo=UTC)
    with Pipeline(tmp_path / "store.db") as pipeline:
        Feed(pipeline.store, tmp_path / "claude", now.timestamp()).send_past()
        findings = pipeline.get("advice", since=(now - timedelta(days=7)).isoformat())["findings"]
    assert {finding["kind"] for finding in findings} == set(get_args(Kind))


def test_a_turn_is_under_way_and_ends_as_time_passes(demo):
    pipeline, feed, _, now = demo
    [latest] = pipeline.get("loops", limit=1)["items"]
    assert latest["duration_ms"] is None
    feed.send_until(now + 600)
    assert pipeline.loop(latest["id"])["duration_ms"] > 40_000


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_the_command_serves_a_labelled_demo_and_leaves_nothing(tmp_path, ending):
    client = Server(tmp_path)
    env = client.env | {"LOOPTALLY_DB": str(tmp_path / "own.db")}
    with subprocess.Popen([*COMMAND, "demo"], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            greeting = next(line for line in process.stdout if "http://" in line)
            client.http_port = int(re.search(r"127\.0\.0\.1:(\d+)", greeting)[1])
            page = eventually(lambda: client.request("GET", "/loops")).body.decode()
            assert "Demo: generated data" in page
            assert "The checkout test is flaky" in page
            assert len(list(tmp_path.iterdir())) == 1
            process.send_signal(ending)
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert list(tmp_path.iterdir()) == []
