"""Times as the viewer reads them, in the viewer's zone."""

from datetime import datetime
from zoneinfo import ZoneInfo


class Clock:
    def __init__(self, zone: ZoneInfo) -> None:
        self._zone, self._today = zone, datetime.now(zone).date()

    def local(self, rfc3339: str) -> datetime:
        return datetime.fromisoformat(rfc3339).astimezone(self._zone)

    def day(self, rfc3339: str) -> str:
        day = self.local(rfc3339).date()
        named = {0: "Today", 1: "Yesterday"}.get((self._today - day).days)
        return named or f"{day:%a} {day.day} {day:%b}" + ("" if day.year == self._today.year else f" {day.year}")

    def minute(self, rfc3339: str) -> str:
        return f"{self.day(rfc3339)} {self.local(rfc3339):%H:%M}"

    def second(self, rfc3339: str) -> str:
        return f"{self.day(rfc3339)} {self.local(rfc3339):%H:%M:%S}"
