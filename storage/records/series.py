"""A series is the points of one counter that have the same attributes."""

from typing import Any, Final, NamedTuple

import msgspec

from mapping.filter.names import is_name
from mapping.model import keys
from mapping.model.record import Point
from storage.hashing import hash64

DAY: Final = 86_400 * 10**9
_HAS_MORE_NAMES = "length(excluded.attributes) > length(series.attributes)"
_IS_LATER = "excluded.last_day > series.last_day"
MERGING: Final = (
    "ON CONFLICT (realm, id) DO UPDATE SET"
    f" attributes = CASE WHEN {_HAS_MORE_NAMES} THEN excluded.attributes ELSE series.attributes END,"
    f" last_day = CASE WHEN {_IS_LATER} THEN excluded.last_day ELSE series.last_day END"
    f" WHERE {_HAS_MORE_NAMES} OR {_IS_LATER}"
)


class Series(NamedTuple):
    """A row of `series`, after its realm."""

    id: int
    name: str
    session: str
    temporality: str
    attributes: str
    last_day: int

    @classmethod
    def of(cls, point: Point) -> "Series":
        return cls.having(point.name, point.temporality, dict(point.attributes), point.time // DAY)

    @classmethod
    def having(cls, name: str, temporality: str, attributes: dict[str, Any], last_day: int) -> "Series":
        """Within a session, kept names are no part of the id, so a point that comes with and without them is one."""
        session = attributes.get(keys.SESSION, "")
        text = telling = msgspec.json.encode(attributes).decode()
        if session and any(map(is_name, attributes)):
            telling = msgspec.json.encode({key: each for key, each in attributes.items() if not is_name(key)}).decode()
        id = hash64(f"{name} {temporality} {telling}".encode())
        return cls(id, name, session, temporality, text, last_day)

    def merged(self, other: "Series") -> "Series":
        attributes = max(self.attributes, other.attributes, key=len)
        return self._replace(attributes=attributes, last_day=max(self.last_day, other.last_day))
