"""Reads back what was stored: records by address or in order of time, points, and the progress of files."""

import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import repeat, starmap

import msgspec

from mapping.filter.checks import MAX_TIME
from mapping.model.record import Point, SafeRecord
from storage.delivery import FileStamp
from storage.engines.protocol import EACH_REALM, Row, Transaction, select_by_keys
from storage.errors import DamageError
from storage.hashing import hash64
from storage.ledger.evidence import Address, StoredRecord, stored_record
from storage.records.packing import Shape, decode_shape, digest_of, unpack

# A record's address is its time and the digest of its content.
BEFORE_ALL: Address = (-1, 0)
_ADDRESS = struct.Struct("<qq")
_COLUMNS = "time, digest, shape, copies, hidden, body"
ADDRESS_COLUMNS = ("time", "digest")
_IN_RANGE = f"SELECT {_COLUMNS} FROM records WHERE realm = ? AND (time, digest) > (?, ?) AND time <= ?"
_OLDEST_FIRST = "ORDER BY time, digest LIMIT ?"
_SHAPES = "SELECT id, body FROM shapes WHERE realm = ?"
_ROWS_A_PAGE = 10_000
_RECORDS_A_PAGE = 2000
_MAX_FRESH = 8000
_MAX_SHAPES = 10_000
# A shape's id is the hash of its content, so one cache serves every realm and store.
_shapes: dict[int, Shape] = {}


def pack_addresses(addresses: Iterable[Address]) -> bytes:
    return b"".join(starmap(_ADDRESS.pack, addresses))


def unpack_addresses(packed: bytes) -> list[Address]:
    return list(_ADDRESS.iter_unpack(packed))


def load(tx: Transaction, realm: str, addresses: Collection[Address]) -> list[StoredRecord]:
    """Addresses of records that were erased in the meantime are passed over."""
    return _decoded(tx, realm, select_by_keys(tx, "records", realm, ADDRESS_COLUMNS, addresses, _COLUMNS))


class FreshRecords:
    """Records that this process has just written, kept until they are counted so that they need no unpacking."""

    def __init__(self) -> None:
        self._by_address: dict[Address, StoredRecord] = {}

    def add(self, written: Mapping[Address, StoredRecord]) -> None:
        if len(self._by_address) + len(written) > _MAX_FRESH:
            self._by_address.clear()
        if len(written) <= _MAX_FRESH:
            self._by_address.update(written)

    def load(self, tx: Transaction, realm: str, addresses: Sequence[Address]) -> list[StoredRecord]:
        """An address fixes a record's content, but only the store knows whether the record is there, and how often."""
        take = self._by_address.pop
        fresh = [member for address in addresses if (member := take(address, None))]
        if len(fresh) == len(addresses):
            plain = "COUNT(*) FILTER (WHERE copies = 1 AND hidden = 0)"
            if select_by_keys(tx, "records", realm, ADDRESS_COLUMNS, addresses, plain) == [(len(addresses),)]:
                return fresh
        return load(tx, realm, addresses)


def scan(tx: Transaction, realm: str, after: Address, until: int, limit: int) -> list[StoredRecord]:
    return _decoded(tx, realm, tx.rows(f"{_IN_RANGE} {_OLDEST_FIRST}", [realm, *after, until - 1, limit]))


def scan_visible(
    tx: Transaction, realms: Sequence[str], after: Address, until: int, limit: int
) -> list[tuple[str, StoredRecord]]:
    """Return the first records of all these realms together, without those that a better reading hides."""
    select = f"{_IN_RANGE} AND hidden = 0 {_OLDEST_FIRST}"
    rows = tx.rows_of_each(realms, select, [EACH_REALM, *after, until - 1, limit])
    rows.sort(key=lambda row: (row[1:3], row[0]))
    return [(realm, stored) for realm, *row in rows[:limit] for stored in _decoded(tx, realm, [tuple(row)])]


def _decoded(tx: Transaction, realm: str, rows: list[Row]) -> list[StoredRecord]:
    """Raise DamageError if a record does not match its digest."""
    shapes = {id: _shapes.get(id) or _load_shape(tx, realm, id) for id in {shape_id for _, _, shape_id, *_ in rows}}
    found = []
    for time, digest, shape_id, copies, hidden, body in rows:
        if (shape := shapes[shape_id]) is None or not isinstance(body, bytes) or digest != digest_of(shape_id, body):
            raise DamageError("a record in the store is damaged; run `looptally rebuild` to set it aside")
        found.append(stored_record(unpack(time, shape, body), digest, copies, hidden != 0))
    return found


def _load_shape(tx: Transaction, realm: str, shape_id: int) -> Shape | None:
    if shape_id not in whole_shapes(rows := tx.rows(f"{_SHAPES} AND id = ?", [realm, shape_id])):
        return None
    if len(_shapes) >= _MAX_SHAPES:
        _shapes.clear()
    [(_, body)] = rows
    _shapes[shape_id] = shape = decode_shape(body)
    return shape


def whole_shapes(rows: Iterable[Row]) -> set[int]:
    """Return the ids of the undamaged shapes among rows of an id and a body."""
    return {id for id, body in rows if isinstance(body, bytes) and hash64(body) == id}


def raw_page(tx: Transaction, realm: str, after: Address) -> list[Row]:
    """Return the time, digest, shape and body of the next records, neither checked nor decoded."""
    select = "SELECT time, digest, shape, body FROM records WHERE realm = ? AND (time, digest) > (?, ?)"
    return tx.rows(f"{select} {_OLDEST_FIRST}", [realm, *after, _ROWS_A_PAGE])


def damaged(tx: Transaction, realm: str) -> Iterator[Address]:
    shapes, after = whole_shapes(tx.rows(_SHAPES, [realm])), BEFORE_ALL
    while page := raw_page(tx, realm, after):
        for time, digest, shape_id, body in page:
            after = (time, digest)
            if shape_id not in shapes or not isinstance(body, bytes) or digest != digest_of(shape_id, body):
                yield after


def every_stored(tx: Transaction, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[StoredRecord]:
    after = (since - 1, MAX_TIME)
    while page := scan(tx, realm, after, until, _RECORDS_A_PAGE):
        yield from page
        after = page[-1].address


def every_record(tx: Transaction, realm: str, since: int, until: int) -> Iterator[SafeRecord]:
    for stored in every_stored(tx, realm, since, until):
        has_key = stored.record.identity != "unavailable"
        yield from repeat(stored.record, 1 if has_key else stored.copies)


def every_point(tx: Transaction, realm: str, since: int, until: int) -> Iterator[Point]:
    every_series = "SELECT id, name, temporality, attributes FROM series WHERE realm = ? ORDER BY id"
    points = "SELECT start, time, value FROM points WHERE realm = ? AND series = ? AND time >= ? AND time <= ?"
    for series, name, temporality, text in tx.rows(every_series, [realm]):
        attributes = tuple(msgspec.json.decode(text).items())
        for start, time, value in tx.rows(f"{points} ORDER BY time, start", [realm, series, since, until - 1]):
            yield Point(name, attributes, temporality, start, time, value)


def file_stamps(tx: Transaction, realm: str) -> dict[int, FileStamp]:
    rows = tx.rows("SELECT id, stamp, kept FROM files WHERE realm = ?", [realm])
    return {file_id: FileStamp(stamp, kept) for file_id, stamp, kept in rows}


def file_state(tx: Transaction, realm: str, file_id: int) -> bytes:
    rows = tx.rows("SELECT state FROM files WHERE realm = ? AND id = ?", [realm, file_id])
    return rows[0][0] if rows else b""
