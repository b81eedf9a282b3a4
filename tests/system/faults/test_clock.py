"""A clock that jumps, on the receiver or on a sender."""

import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

from looptally.server import upkeep
from tests.support import otlp
from tests.support.server import PROTOBUF, eventually
from tests.support.transcripts import TranscriptFile, response, user
from tests.system.faults import turns

YEAR = 365 * 86_400


def test_the_receivers_clock_jumps_back_and_forth(start_server, tmp_path):
    offset = tmp_path / "offset"
    offset.write_text("0")
    server = start_server(
        env={"PYTHONPATH": str(Path(__file__).with_name("jumping_clock")), "CLOCK_OFFSET_FILE": str(offset)}
    )
    for step, seconds in enumerate([30 * YEAR, YEAR - int(time.time()), -3600, 0], 1):
        (tmp_path / "next").write_text(str(seconds))
        (tmp_path / "next").replace(offset)
        assert server.request("POST", "/v1/traces", turns.whole(2 * step - 1), PROTOBUF).status == 200
        server.send_grpc("traces", turns.whole(2 * step))
        turns.assert_counted_once(server, range(1, 2 * step + 1))
        assert {server.request("GET", path).status for path in ("/", "/loops", "/status", "/readyz")} == {200}
        arrived = datetime.fromisoformat(server.get("status")["signals"]["traces"]["last_arrival"])
        assert abs((arrived - datetime.now(UTC)).total_seconds() - seconds) < 1800
    assert server.stop() == 0
    assert "error" not in server.log.read_text()


def test_a_jump_ahead_does_not_make_retention_remove_everything(pipeline, monkeypatch):
    now_ms = (time.time_ns() - otlp.START) // 10**6
    pipeline.spans(otlp.chat(2, (now_ms, now_ms + 100), parent=0), otlp.chat(3, session="old", trace="cd" * 16))
    monkeypatch.setattr(pipeline.store, "prune", prune := Mock(wraps=pipeline.store.prune))
    with closing(upkeep.Retention(pipeline.store, 86_400, pause_seconds=0.01)):
        eventually(lambda: prune.call_count)
        ahead = time.time_ns() + 30 * YEAR * 10**9
        monkeypatch.setattr(time, "time_ns", lambda: ahead)
        passes = prune.call_count
        eventually(lambda: prune.call_count > passes + 2)
    assert [span["span_id"] for span in pipeline.items("records")] == [f"{2:016x}"]


def test_a_senders_clock_jumps_within_a_turn(pipeline):
    hour, century = 3_600_000, 100 * YEAR * 1000
    calls = [otlp.chat(2, (-hour, 100 - hour)), otlp.chat(3, (100, century)), otlp.chat(4, (500, 400))]
    pipeline.spans(otlp.interaction(), *calls)
    (loop,) = pipeline.items("loops")
    assert loop["time_ms"] == {"permission_wait": 0, "model": 900, "tool": 0, "other": 100}
    assert pipeline.record("agent_harness.")["attributes"]["agent_harness.unavailable"]["end_time"] == "invalid"


def retained_after_one_round(pipeline, monkeypatch, *, clock_days, asleep_days=0):
    """Start with the clock that far ahead, or move it so far while the server sleeps."""
    now_ms, day = (time.time_ns() - otlp.START) // 10**6, 86_400 * 10**9
    pipeline.spans(otlp.chat(2, (now_ms, now_ms + 100), parent=0))
    real, boot, asleep = time.time_ns, upkeep.uptime_with_sleep, [0]
    monkeypatch.setattr(pipeline.store, "prune", prune := Mock(wraps=pipeline.store.prune))
    with monkeypatch.context() as shifted:
        shifted.setattr(time, "time_ns", lambda: real() + clock_days * day + asleep[0])
        with closing(upkeep.Retention(pipeline.store, 7 * 86_400, 0.01, uptime=lambda: boot() + asleep[0])):
            asleep[0], passes = asleep_days * day, prune.call_count
            eventually(lambda: prune.call_count > passes + 2)
    return pipeline.totals()["requests"]


def test_a_start_with_a_wrong_clock_removes_nothing_and_bars_no_import(pipeline, monkeypatch, home):
    assert retained_after_one_round(pipeline, monkeypatch, clock_days=365) == 1
    TranscriptFile(home, "later", ms=(time.time_ns() - otlp.START) // 10**6).add(user(), response(1))
    pipeline.import_history(home)
    assert pipeline.totals()["requests"] == 2


def test_time_that_a_laptop_slept_counts(pipeline, monkeypatch):
    assert retained_after_one_round(pipeline, monkeypatch, clock_days=0, asleep_days=10) == 0
