"""`looptally limits`."""

import csv
import time

import pytest

from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.plans import HOUR, project, reading, turn


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    db = tmp_path / "store.db"
    monkeypatch.setenv("LOOPTALLY_DB", str(db))
    monkeypatch.setenv("LOOPTALLY_TZ", "UTC")
    with Pipeline(db, keep="project") as opened:
        yield opened


def words(*arguments):
    return " ".join(looptally("limits", *arguments).out.split())


def test_windows_say_how_much_how_fast_and_by_what(pipeline):
    now = time.time()
    pipeline.events(*turn(now - HOUR, 3), resource=project("web"))
    pipeline.events(*turn(now - 600, 9), resource=project("api"))
    pipeline.counters(
        reading("five_hour", 60.9, now - 2 * HOUR, now - 60), reading("seven_day", 10, now - 48 * HOUR, now - 60)
    )

    five_hours, week = words().split("Weekly limit: ")

    assert five_hours.startswith("Five-hour limit: 60% used")
    for fact in (", in 3h 00m", "30% an hour. At this pace it runs out", "1h 43m before the reset", "api $9.00 75%"):
        assert fact in five_hours
    assert "5% a day. At this pace it lasts, and ends at 35%." in week
    assert "five-hour blocks" not in week
    rows = list(csv.DictReader(looptally("limits", "--format", "csv").out.splitlines()))
    assert [(row["kind"], row["used_percent"], row["cost_usd"]) for row in rows] == [
        ("five_hour", "60.9", "12"),
        ("seven_day", "10.0", "12"),
        ("block", "", "12"),
    ]


def test_with_no_window_it_shows_blocks_and_hits_and_claims_no_percentage(pipeline):
    half_past_nine = 1_741_080_600  # on Tuesday 4 March 2025
    pipeline.events(*turn(half_past_nine, 12, 429), *turn(half_past_nine + HOUR, 5))

    shown = words()

    assert "Tue 4 Mar 2025 09:00 to 14:00 3 ≥$17.00" in shown
    assert "hit at 09:30" in shown
    assert "Tue 4 Mar 2025 09:30 Unnamed limit $12.00 1" in shown
    hits, _, led_to_it = shown.partition("What led to the latest hit")
    assert "%" not in hits
    for fact in ("$12.00 from Tue 4 Mar 2025 09:00", "Starting context", "Costliest turns"):
        assert fact in led_to_it
    assert "10:00 to 15:00" in words("--tz", "Europe/Berlin")


def test_an_empty_store_says_where_percentages_come_from(pipeline):
    assert "No requests yet." in words()
    assert "`looptally statusline`" in words()
