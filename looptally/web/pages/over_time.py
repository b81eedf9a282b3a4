"""The places along a chart's calendar: one for each period with figures, and one for each quiet period between."""

import time
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from looptally.display.periods import SECOND, start_of
from storage.reports.parameters import Range
from storage.reports.time_ranges import Period, periods_over

_MOST_PERIODS = 400


def periods_to_draw(asked: Range, unit: str, keys: list[str]) -> list[Period]:
    """Quiet periods are left out if there would be too many to draw, and then the oldest."""
    if not keys:
        return []
    starts = [max(asked.start, start_of(key, unit, asked.zone)) for key in keys]
    last = max(starts[-1] + 1, min(time.time_ns(), asked.end)) if asked.since else starts[-1] + 1
    whole = list(islice(periods_over([(asked.start or starts[0], last)], [unit], asked.zone), _MOST_PERIODS + 1))
    if len(whole) <= _MOST_PERIODS:
        return whole
    return list(periods_over([(start, start + 1) for start in starts[-_MOST_PERIODS:]], [unit], asked.zone))


def range_of(period: Period, asked: Range) -> dict[str, str]:
    """As parameters of an address."""
    since, until = max(period.start, asked.start), min(period.end, asked.end)
    return {"since": _as_parameter(since, asked.zone), "until": _as_parameter(until, asked.zone)}


def _as_parameter(moment: int, zone: ZoneInfo) -> str:
    local = datetime.fromtimestamp(moment // SECOND, zone)
    return local.isoformat() if local.hour or local.minute or local.second else local.date().isoformat()
