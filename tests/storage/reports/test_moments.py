from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from storage.reports.parameters import Range
from storage.reports.time_ranges import moment, period_keys

BERLIN = ZoneInfo("Europe/Berlin")
# Still Tuesday in UTC, and three days after the clocks went forward.
WEDNESDAY = datetime.fromisoformat("2026-04-01T00:30+02:00")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Today", "2026-04-01T00:00+02:00"),
        ("YESTERDAY", "2026-03-31T00:00+02:00"),
        ("7D", "2026-03-24T23:30+01:00"),
        ("last-7-days", "2026-03-26T00:00+01:00"),
        (" Last 7 days ", "2026-03-26T00:00+01:00"),
        ("week", "2026-03-30T00:00+02:00"),
        ("last week", "2026-03-23T00:00+01:00"),
        ("month", "2026-04-01T00:00+02:00"),
        ("last-month", "2026-03-01T00:00+01:00"),
        ("year", "2026-01-01T00:00+01:00"),
        ("wednesday", "2026-04-01T00:00+02:00"),
        ("Thu", "2026-03-26T00:00+01:00"),
        ("2025-11", "2025-11-01T00:00+01:00"),
        ("2026-03-02 14:00", "2026-03-02T14:00+01:00"),
        ("2026-03-02t14:00z", "2026-03-02T14:00+00:00"),
    ],
)
def test_a_word_stands_for_its_first_instant_in_the_zone(text, expected):
    assert (
        moment(text, BERLIN, int(WEDNESDAY.timestamp()) * 10**9)
        == int(datetime.fromisoformat(expected).timestamp()) * 10**9
    )


@pytest.mark.parametrize("text", ["soon", "2026-13", "last-0-days", "7", "last-99999999-days", ""])
def test_anything_else_is_refused_with_the_ways_that_work(text):
    with pytest.raises(ValueError, match="must be a date, a month"):
        moment(text, BERLIN, int(WEDNESDAY.timestamp()) * 10**9)


def test_all_is_no_limit_at_either_end():
    whole = Range(since="All", until="all")
    assert (whole.start, whole.end) == (0, 2**63)


def test_an_hour_in_which_the_clocks_went_back_keeps_its_key_to_the_end():
    """On the Chatham Islands, 03:45 became 02:45 at 14:00 UTC."""
    moments = [datetime.fromisoformat(f"2026-04-04T{time}Z") for time in ("13:20", "14:20", "15:05")]
    assert [period_keys(each.astimezone(ZoneInfo("Pacific/Chatham")))["hour"] for each in moments] == [
        "2026-04-05T03:00:00+13:45",
        "2026-04-05T03:00:00+12:45",
        "2026-04-05T03:00:00+12:45",
    ]
