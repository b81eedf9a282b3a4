"""Stored segments."""

from collections.abc import Iterable, Sequence
from typing import Final, Self

import msgspec

from storage.causes.context import Context
from storage.causes.segments import Carry, Segment
from storage.engines.protocol import Transaction

encode = msgspec.msgpack.Encoder().encode
decode_context = msgspec.msgpack.Decoder(Context).decode
decode_carry = msgspec.msgpack.Decoder(Carry).decode
_decode_stretch = msgspec.msgpack.Decoder(Segment).decode
NO_CONTEXT: Final = encode(Context())


class SegmentRow(msgspec.Struct, frozen=True, gc=False):
    """A row of `segments`, apart from its realm. From `awaits` on, it depends on the segments before."""

    unit: int
    n: int
    thread: int
    start: int
    session: str
    dimensions: int
    loop: int | None
    key: int | None
    body: bytes
    awaits: int | None = None
    carry: bytes = b""
    signs: bytes = b""
    causes: bytes = b""
    context: bytes = NO_CONTEXT

    @property
    def address(self) -> tuple[int, int]:
        return self.unit, self.n

    @property
    def position(self) -> tuple[int, bytes]:
        """In a thread. Ties break on content, so that any order of arrival gives the same."""
        return self.start, self.body

    def segment(self) -> Segment:
        return _decode_stretch(self.body)

    def unsplit(self) -> Self:
        """Return the row as the fold of its unit alone gives it."""
        return msgspec.structs.replace(self, awaits=None, carry=b"", signs=b"", causes=b"", context=NO_CONTEXT)


SEGMENT_COLUMNS: Final = SegmentRow.__struct_fields__
SELECT_SEGMENTS: Final = f"SELECT {', '.join(f's.{column}' for column in SEGMENT_COLUMNS)}"


def segment_rows(tx: Transaction, rest_of_select: str, parameters: Sequence[object]) -> list[SegmentRow]:
    """The table is called `s`."""
    return [SegmentRow(*row) for row in tx.rows(f"{SELECT_SEGMENTS} FROM {rest_of_select}", parameters)]


def segments_with(tx: Transaction, realm: str, column: str, values: Iterable[int | None]) -> list[SegmentRow]:
    if not (rows := [(value,) for value in set(values) if value is not None]):
        return []
    wanted, parameters = tx.integers(("value",), rows)
    return segment_rows(
        tx, f"{wanted} w CROSS JOIN segments s WHERE s.realm = ? AND s.{column} = w.value", [*parameters, realm]
    )
