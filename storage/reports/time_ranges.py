"""Reads the ways in which people name a moment, and cuts a range into hours, days, weeks or months."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import SECOND
from mapping.model.errors import UserError

PERIODS: Final = ("hour", "day", "week", "month")
ALL_TIME: Final = "all"
# Whole days, so that the first one of a chart or a table is not cut short.
RECENT: Final = "last-7-days"
WAYS: Final = (
    "a date, a month such as 2026-11, an RFC 3339 time, an age such as 12h or 7d, a weekday,"
    " today, yesterday, week, month, year, last-week, last-month, last-7-days or all"
)
_AGO = re.compile(r"(\d{1,6})([mhdw])", re.ASCII)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LAST_DAYS = re.compile(r"last-([1-9]\d{0,4})-days", re.ASCII)
_MONTH = re.compile(r"\d{4}-\d{2}", re.ASCII)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_BEYOND_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})", re.ASCII)
# Python reads any long run of digits as a time with a fraction.
_LONGEST_TIME = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def normalised(text: str) -> str:
    """Letter case does not count, and words may be parted by spaces."""
    return re.sub(r"(?<=[a-z])\s+|\s+(?=[a-z])", "-", text.strip().lower())


def moment(text: str, zone: ZoneInfo, now_ns: int) -> int:
    """Return Unix nanoseconds. A day, week, month or year stands for its first instant.

    A date or a time with no offset is in the zone.
    """
    text, now = normalised(text), _EPOCH + timedelta(microseconds=now_ns // 1000)
    try:
        if ago := _AGO.fullmatch(text):
            found = now - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        elif day := _day_named(text, now.astimezone(zone).date()):
            found = datetime.combine(day, time())
        elif len(text) <= _LONGEST_TIME:
            found = datetime.fromisoformat(text.upper())
        else:
            raise ValueError
        microseconds = (found.replace(tzinfo=found.tzinfo or zone) - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, OverflowError):
        raise ValueError(f"must be {WAYS}") from None
    finer = _BEYOND_MICROSECONDS.search(text)
    return min(max(microseconds * 1000 + (int(finer[1].ljust(3, "0")) if finer else 0), 0), MAX_TIME + 1)


def _day_named(text: str, today: date) -> date | None:
    if _MONTH.fullmatch(text):
        return date.fromisoformat(f"{text}-01")
    if days := _LAST_DAYS.fullmatch(text):
        return today - timedelta(days=int(days[1]) - 1)
    for number, weekday in enumerate(_WEEKDAYS):
        if text in (weekday, weekday[:3]):
            return today - timedelta(days=(today.weekday() - number) % 7)
    monday, first = today - timedelta(days=today.weekday()), today.replace(day=1)
    return {
        "today": today,
        "yesterday": today - timedelta(days=1),
        "week": monday,
        "last-week": monday - timedelta(weeks=1),
        "month": first,
        "last-month": (first - timedelta(days=1)).replace(day=1),
        "year": first.replace(month=1),
        "last-year": date(today.year - 1, 1, 1),
    }.get(text)


def age_in_seconds(text: str, option: str) -> int:
    """Read the age of records to erase. Minutes are refused: someone who meant months by `m` would lose all."""
    age = _AGO.fullmatch(text)
    if age is None or age[2] == "m" or not int(age[1]):
        raise UserError(f"{option} takes an age in weeks, days or hours, such as 12w, 90d or 12h")
    return int(timedelta(**{_UNITS[age[2]]: int(age[1])}).total_seconds())


_QUARTER_HOUR_SECONDS = 900


class Period(NamedTuple):
    start: int
    end: int
    keys: dict[str, str]


def period_keys(local: datetime) -> dict[str, str]:
    """A week is named by its Monday. An hour carries its offset, since autumn repeats one."""
    day, hour = local.date(), local.replace(minute=0, second=0, microsecond=0)
    if local.timestamp() - hour.timestamp() >= 3600:
        hour = hour.replace(fold=1)  # the clocks went back within the hour, so its start came twice
    return {
        "hour": hour.isoformat(),
        "day": day.isoformat(),
        "week": (day - timedelta(days=day.weekday())).isoformat(),
        "month": day.isoformat()[:7],
    }


def periods_over(ranges: Iterable[tuple[int, int]], units: Sequence[str], zone: ZoneInfo) -> Iterator[Period]:
    """Cover the sorted ranges with periods that do not overlap. A period has one key in each of the units."""
    # Weeks and months overlap, so several units are cut into days, or into hours.
    finest = "hour" if "hour" in units else "day"
    unit = units[0] if len(units) == 1 else finest
    reached = 0
    for start, end in ranges:
        reached = max(reached, start)
        while reached < end:
            local = datetime.fromtimestamp(reached // SECOND, zone)
            closes = max(_end_of(unit, local), reached // SECOND + 1) * SECOND
            yield Period(reached, closes, period_keys(local))
            reached = closes


def _end_of(unit: str, local: datetime) -> int:
    if unit == "hour":
        return _end_of_hour(local)
    day = local.date()
    if unit == "month":
        following = date(day.year + day.month // 12, day.month % 12 + 1, 1)
    else:
        following = day + timedelta(days=7 - day.weekday() if unit == "week" else 1)
    return int(datetime.combine(following, time(), local.tzinfo).timestamp())


def _end_of_hour(local: datetime) -> int:
    """An hour ends early if the clocks change within the hour, as they do on the Chatham Islands."""
    now = int(local.timestamp())
    end = now + 3600 - local.minute * 60 - local.second
    for quarter in reversed(range(end - _QUARTER_HOUR_SECONDS, now, -_QUARTER_HOUR_SECONDS)):
        if datetime.fromtimestamp(quarter, local.tzinfo).utcoffset() != local.utcoffset():
            return quarter
    return end
