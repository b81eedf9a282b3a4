"""How times are written: moments in the reader's zone, and the names of hours, days, weeks and months."""

from datetime import datetime
from zoneinfo import ZoneInfo

from mapping.model.durations import SECOND
from storage.reports.parameters import Range
from storage.reports.time_ranges import periods_over

_NEAR_DAYS = {-1: "Yesterday", 0: "Today", 1: "Tomorrow"}


class Clock:
    """Each method takes a moment in RFC 3339, as the answers have it."""

    def __init__(self, zone: ZoneInfo) -> None:
        self.zone, self.now = zone, datetime.now(zone)

    def local(self, moment: str) -> datetime:
        return datetime.fromisoformat(moment).astimezone(self.zone)

    def ms_since(self, moment: str) -> float:
        return max((self.now - self.local(moment)).total_seconds() * 1000, 0)

    def date(self, moment: str) -> str:
        local = self.local(moment)
        return f"{local.day} {local:%b}" + ("" if local.year == self.now.year else f" {local.year}")

    def day(self, moment: str) -> str:
        return self._near_day(moment) or f"{self.local(moment):%a} {self.date(moment)}"

    def time_of_day(self, moment: str) -> str:
        return f"{self.local(moment):%H:%M}"

    def minute(self, moment: str) -> str:
        return f"{self.day(moment)} {self.time_of_day(moment)}"

    def in_sentence(self, moment: str) -> str:
        return self.minute(moment).lower() if self._near_day(moment) else self.minute(moment)

    def second(self, moment: str) -> str:
        return f"{self.minute(moment)}:{self.local(moment):%S}"

    def interval(self, start: str, end: str) -> str:
        is_one_day = self.local(start).date() == self.local(end).date()
        return f"{self.minute(start)} to {self.time_of_day(end) if is_one_day else self.in_sentence(end)}"

    def _near_day(self, moment: str) -> str | None:
        return _NEAR_DAYS.get((self.local(moment).date() - self.now.date()).days)


def _local(key: str, unit: str) -> datetime:
    return datetime.fromisoformat(f"{key}-01" if unit == "month" else key)


def start_of(key: str, unit: str, zone: ZoneInfo) -> int:
    """Return when the period with this key begins. No record is from before 1970, though a week may begin then."""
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
    """Return what has to follow a period's name: which of two equal hours is meant, and where the range cuts it."""
    start = start_of(key, unit, asked.zone)
    end = next(periods_over([(start, start + 1)], [unit], asked.zone)).end
    local = asked.local(start)
    is_repeated = unit == "hour" and local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    ends = {"from": asked.start, "before": asked.end}
    cuts = ", ".join(f"{word} {_within(asked.local(at), unit)}" for word, at in ends.items() if start < at < end)
    return (f" {local:%Z}" if is_repeated else "") + (f" ({cuts})" if cuts else "")


def _within(local: datetime, unit: str) -> str:
    return f"{local:%H:%M}" if unit in ("hour", "day") else f"{local.day} {local:%b %H:%M}".removesuffix(" 00:00")
