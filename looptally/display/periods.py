"""The names of hours, days, weeks and months, and what a range leaves of them."""

from datetime import datetime
from zoneinfo import ZoneInfo

from storage.reports.parameters import Range
from storage.reports.time_ranges import periods_over

SECOND = 10**9


def _local(key: str, unit: str) -> datetime:
    return datetime.fromisoformat(f"{key}-01" if unit == "month" else key)


def start_of(key: str, unit: str, zone: ZoneInfo) -> int:
    """No record is from before 1970, though its period may begin then."""
    start = _local(key, unit)
    return max(int(start.replace(tzinfo=start.tzinfo or zone).timestamp()) * SECOND, 0)


def period_name(key: str, unit: str, asked: Range) -> str:
    start = _local(key, unit)
    day = f"{start.day} {start:%b %Y}"
    names = {"hour": f"{start:%a} {day} {start:%H:%M}", "day": f"{start:%a} {day}", "week": f"Week of {day}"}
    return names.get(unit, f"{start:%b %Y}") + qualifier(key, unit, asked)


def short_period_name(key: str, unit: str) -> str:
    start = _local(key, unit)
    if unit == "month":
        return f"{start:%b %Y}"
    return f"{start:%H:%M}" if unit == "hour" and start.hour else f"{start.day} {start:%b}"


def qualifier(key: str, unit: str, asked: Range) -> str:
    """What has to follow a period's name: which of two equal hours it is, and where the range cuts it."""
    start = start_of(key, unit, asked.zone)
    local = datetime.fromtimestamp(start // SECOND, asked.zone)
    is_repeated = unit == "hour" and local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    cuts = ", ".join(cuts_of(key, unit, asked))
    return (f" {local:%Z}" if is_repeated else "") + (f" ({cuts})" if cuts else "")


def cuts_of(key: str, unit: str, asked: Range) -> list[str]:
    start = start_of(key, unit, asked.zone)
    end = next(periods_over([(start, start + 1)], [unit], asked.zone)).end
    ends = (("from", asked.start), ("before", asked.end))
    return [f"{word} {_within(moment, unit, asked.zone)}" for word, moment in ends if start < moment < end]


def _within(moment: int, unit: str, zone: ZoneInfo) -> str:
    local = datetime.fromtimestamp(moment // SECOND, zone)
    return f"{local:%H:%M}" if unit in ("hour", "day") else f"{local.day} {local:%b %H:%M}".removesuffix(" 00:00")
