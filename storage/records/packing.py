"""The stored form of a record: a shape that many records share, and a body with the rest.

Shapes hold only closed vocabulary and key names, so erasing a record's body erases all that was particular to it.
Digests are stored, so this encoding may never change without a migration.
"""

from functools import lru_cache
from typing import Any, Final, NamedTuple

import msgspec

from mapping.filter.names import is_name
from mapping.model.durations import DAY
from mapping.model.keys import SESSION
from mapping.model.record import DEFAULT_NAMESPACE, Identity, Point, SafeRecord
from storage.hashing import hash64


class Shape(NamedTuple):
    type: str
    identity: Identity
    version: str | None
    unavailable: tuple[tuple[str, str], ...]
    status: str | None
    profile: str
    keys: tuple[str, ...]


class Packed(msgspec.Struct, gc=False):
    time: int
    digest: int  # with the time, it identifies the record's whole content
    shape_id: int
    body: bytes
    shape: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode_body = msgspec.msgpack.Decoder(tuple[bytes, bytes, bytes, int | None, str | None, list[Any]]).decode
decode_shape = msgspec.msgpack.Decoder(Shape).decode


def pack(record: SafeRecord) -> Packed:
    attributes, keys = record.attributes, tuple(record.attributes)
    shape_id, shape, sorted_keys = _encoded_shape(
        Shape(record.type, record.identity, record.version, record.unavailable, record.status, record.profile, keys)
    )
    duration = record.end - record.time if record.end else None
    namespace = None if record.namespace == DEFAULT_NAMESPACE else record.namespace
    values = [attributes[key] for key in sorted_keys]
    body = _encode((record.trace_id, record.span_id, record.parent_span_id, duration, namespace, values))
    return Packed(record.time, digest_of(shape_id, body), shape_id, body, shape)


def digest_of(shape_id: int, body: bytes) -> int:
    return hash64(shape_id.to_bytes(8, signed=True) + body)


def unpack(time: int, shape: Shape, body: bytes) -> SafeRecord:
    trace_id, span_id, parent_span_id, duration, namespace, values = _decode_body(body)
    type, identity, version, unavailable, status, profile, keys = shape
    return SafeRecord(
        type,
        identity,
        time,
        dict(zip(keys, values)),  # noqa: B905
        version,
        unavailable,
        namespace or DEFAULT_NAMESPACE,
        trace_id,
        span_id,
        parent_span_id,
        0 if duration is None else time + duration,
        status,
        profile,
    )


@lru_cache(maxsize=4096)
def _encoded_shape(unsorted: Shape) -> tuple[int, bytes, tuple[str, ...]]:
    """Return the shape's id, its stored form and its keys, which are sorted there."""
    shape = unsorted._replace(keys=tuple(sorted(unsorted.keys)))
    encoded = _encode(shape)
    return hash64(encoded), encoded, shape.keys


_HAS_MORE_NAMES = "length(excluded.attributes) > length(series.attributes)"
_IS_LATER = "excluded.last_day > series.last_day"
MERGING_SERIES: Final = (
    "ON CONFLICT (realm, id) DO UPDATE SET"
    f" attributes = CASE WHEN {_HAS_MORE_NAMES} THEN excluded.attributes ELSE series.attributes END,"
    f" last_day = CASE WHEN {_IS_LATER} THEN excluded.last_day ELSE series.last_day END"
    f" WHERE {_HAS_MORE_NAMES} OR {_IS_LATER}"
)


class SeriesRow(NamedTuple):
    """A row of `series`, without its realm. A series is the points of one counter that have the same attributes."""

    id: int
    name: str
    session: str
    temporality: str
    attributes: str
    last_day: int

    @classmethod
    def of(cls, point: Point) -> "SeriesRow":
        """Within a session, kept names are no part of the id, so a point sent with and without names counts once."""
        name, temporality, attributes = point.name, point.temporality, dict(point.attributes)
        session = attributes.get(SESSION, "")
        identifying = {key: value for key, value in attributes.items() if not (session and is_name(key))}
        id = hash64(f"{name} {temporality} ".encode() + msgspec.json.encode(identifying))
        return cls(id, name, session, temporality, msgspec.json.encode(attributes).decode(), point.time // DAY)

    def merged(self, other: "SeriesRow") -> "SeriesRow":
        attributes = max(self.attributes, other.attributes, key=len)
        return self._replace(attributes=attributes, last_day=max(self.last_day, other.last_day))
