"""Reads stored records back, by address or in order of time."""

import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import starmap

from mapping.packing import Shape, decode_shape, unpack
from mapping.record import Record
from storage.database import Row, Transaction
from storage.ledger.evidence import Ref, Seen

BEFORE_ALL: Ref = (-1, 0)
_REF = struct.Struct("<qq")
_COLUMNS = "r.time, r.digest, r.shape, r.copies, r.hidden, r.body"
_BY_ADDRESS = "w CROSS JOIN records r WHERE r.realm = ? AND r.time = w.time AND r.digest = w.digest"
_MAX_FRESH = 8000
_MAX_SHAPES = 10_000
# A shape's id is the hash of its content, so one cache serves every realm and store.
_shapes: dict[int, Shape] = {}


def pack_refs(refs: Iterable[Ref]) -> bytes:
    return b"".join(starmap(_REF.pack, refs))


def unpack_refs(packed: bytes) -> list[Ref]:
    return list(_REF.iter_unpack(packed))


def load(tx: Transaction, realm: str, refs: Collection[Ref]) -> list[Seen]:
    """Addresses of records that were erased in the meantime are passed over."""
    if not refs:
        return []
    wanted, parameters = tx.integers(("time", "digest"), list(refs))
    return _decoded(tx, realm, tx.rows(f"SELECT {_COLUMNS} FROM {wanted} {_BY_ADDRESS}", [*parameters, realm]))


class FreshRecords:
    """Records that this process has just written, kept until they are folded so that they need no unpacking."""

    def __init__(self) -> None:
        self._by_ref: dict[Ref, Record] = {}

    def add(self, written: Mapping[Ref, Record]) -> None:
        if len(self._by_ref) + len(written) > _MAX_FRESH:
            self._by_ref.clear()
        if len(written) <= _MAX_FRESH:
            self._by_ref.update(written)

    def load(self, tx: Transaction, realm: str, refs: Sequence[Ref]) -> list[Seen]:
        """An address fixes a record's content, but only the store knows whether it is there, and how often."""
        take = self._by_ref.pop
        fresh = [Seen(record, ref[1], ref) for ref in refs if (record := take(ref, None))]
        if len(fresh) == len(refs):
            wanted, parameters = tx.integers(("time", "digest"), refs)
            plain = f"SELECT COUNT(*) FROM {wanted} {_BY_ADDRESS} AND r.copies = 1 AND r.hidden = 0"
            if tx.rows(plain, [*parameters, realm])[0][0] == len(refs):
                return fresh
        return load(tx, realm, refs)


def scan(tx: Transaction, realm: str, after: Ref, until: int, limit: int, *, visible_only: bool = False) -> list[Seen]:
    rows = tx.rows(
        f"SELECT {_COLUMNS} FROM records r WHERE r.realm = ? AND (r.time, r.digest) > (?, ?) AND r.time <= ?"
        f"{' AND r.hidden = 0' if visible_only else ''} ORDER BY r.time, r.digest LIMIT ?",
        [realm, *after, until - 1, limit],
    )
    return _decoded(tx, realm, rows)


def _decoded(tx: Transaction, realm: str, rows: list[Row]) -> list[Seen]:
    shapes = {shape_id: _shapes.get(shape_id) or _load_shape(tx, realm, shape_id) for shape_id in {r[2] for r in rows}}
    return [
        Seen(unpack(time, shapes[shape_id], body), digest, (time, digest), copies, hidden != 0)
        for time, digest, shape_id, copies, hidden, body in rows
    ]


def _load_shape(tx: Transaction, realm: str, shape_id: int) -> Shape:
    [(body,)] = tx.rows("SELECT body FROM shapes WHERE realm = ? AND id = ?", [realm, shape_id])
    if len(_shapes) >= _MAX_SHAPES:
        _shapes.clear()
    _shapes[shape_id] = shape = decode_shape(body)
    return shape
