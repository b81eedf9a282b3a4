import re
import signal
import subprocess
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import get_args

import pytest

from looptally.demo.feed import SEED, Feed
from looptally.demo.story import past_sessions
from looptally.demo.telemetry import Playback
from looptally.reports.advice.evidence import Kind
from tests.support.pipeline import Pipeline
from tests.support.server import COMMAND, Server, eventually

pytestmark = pytest.mark.slow


@contextmanager
def fed(folder, now):
    with Pipeline(folder / "store.db") as pipeline, closing(Feed(pipeline.store, folder, now, pause=3600)) as feed:
        yield pipeline, feed


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    now = time.time()
    with fed(tmp_path_factory.mktemp("demo"), now) as (pipeline, feed):
        yield pipeline, feed, now


def spans_named(name, session):
    return [sent.record.attributes for sent in session.unsent if (sent.signal, sent.record.name) == ("traces", name)]


def test_the_ledger_equals_what_was_generated(demo):
    pipeline, _, now = demo
    rng = Random(SEED)
    for session in (Playback(rng, each) for each in past_sessions(rng, now)):
        requests = spans_named("llm_request", session)
        usage = pipeline.get("usage", session=session.id)
        totals = usage["totals"]
        assert (usage["loops"], totals["requests"]) == (len(spans_named("interaction", session)), len(requests))
        assert totals["tokens"]["output"] == sum(request.get("output_tokens", 0) for request in requests)
        assert totals["tools"]["total"] == len(spans_named("tool", session))
        assert Decimal(totals["cost"]["usd"]) == sum(Decimal(str(request.get("cost_usd", 0))) for request in requests)


def test_two_weeks_hold_something_for_every_page(demo):
    pipeline, *_ = demo
    assert len(pipeline.get("usage", group_by="day")["groups"]) >= 10
    assert all(pipeline.get("activity")[name] for name in ("active_ms", "lines_added", "commits", "edits_accepted"))
    status = pipeline.get("status")
    assert (status["conflicting_keys"], status["lost_events"]) == (0, 0)
    assert set(status["drops"]) == {"unlisted_attribute"}
    assert any(loop["after_ms"] and loop["totals"]["tools"]["denied"] for loop in pipeline.items("loops"))


@pytest.mark.parametrize("days_later", range(7))
def test_on_any_weekday_the_last_week_has_each_kind_of_finding(tmp_path, days_later):
    now = datetime(2026, 3, 2 + days_later, 15, tzinfo=UTC)
    with fed(tmp_path, now.timestamp()) as (pipeline, _):
        findings = pipeline.get("advice", since=(now - timedelta(days=7)).isoformat())["findings"]
    assert {finding["kind"] for finding in findings} == set(get_args(Kind))


def test_a_turn_is_under_way_and_ends_as_time_passes(demo):
    pipeline, feed, now = demo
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
