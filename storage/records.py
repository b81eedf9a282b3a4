"""Reads stored records back, by address or in order of time."""

import struct
from collections.abc import Collection, Iterable
from itertools import starmap

from mapping.packing import Shape, decode_shape, unpack
from storage.database import Row, Transaction
from storage.ledger.evidence import Ref, Seen

BEFORE_ALL: Ref = (-1, 0)
_REF = struct.Struct("<qq")
_COLUMNS = "r.time, r.digest, r.shape, r.copies, r.hidden, r.body"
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
    rows = tx.rows(
        f"SELECT {_COLUMNS} FROM {wanted} w CROSS JOIN records r"
        " WHERE r.realm = ? AND r.time = w.time AND r.digest = w.digest",
        [*parameters, realm],
    )
    return _decoded(tx, realm, rows)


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
