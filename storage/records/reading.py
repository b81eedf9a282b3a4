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
_RECORDS_A_PAGE = 2000


def pack_addresses(addresses: Iterable[Address]) -> bytes:
    return b"".join(starmap(_ADDRESS.pack, addresses))


def unpack_addresses(packed: bytes) -> list[Address]:
    return list(_ADDRESS.iter_unpack(packed))


def load(
    tx: Transaction, realm: str, addresses: Collection[Address], known: Mapping[Address, StoredRecord] = {}
) -> list[StoredRecord]:
    """Erased records are passed over. A `known` record is returned itself, if the store has it just so."""
    found, unknown = [], []
    for row in select_by_keys(tx, "records", realm, ADDRESS_COLUMNS, addresses, _COLUMNS):
        time, digest, _, copies, hidden, _ = row
        if (member := known.get((time, digest))) and (member.copies, member.hidden) == (copies, hidden):
            found.append(member)
        else:
            unknown.append(row)
    return found + _decoded(tx, [realm], unknown)


def raw_page(
    tx: Transaction, realm: str, after: Address, until: int = MAX_TIME + 1, limit: int = _RECORDS_A_PAGE
) -> list[Row]:
    """Return the rows of the next records, neither checked nor decoded. A row has the address first, the body last."""
    return tx.rows(f"{_IN_RANGE} {_OLDEST_FIRST}", [realm, *after, until - 1, limit])


def scan_visible(
    tx: Transaction, realms: Sequence[str], after: Address, until: int, limit: int
) -> list[tuple[str, StoredRecord]]:
    """Return the first records of all these realms together, without those that a better reading hides."""
    select = f"{_IN_RANGE} AND hidden = 0 {_OLDEST_FIRST}"
    rows = tx.rows_of_each(realms, select, [EACH_REALM, *after, until - 1, limit])
    first = sorted(rows, key=lambda row: (row[1:3], row[0]))[:limit]
    return list(zip([row[0] for row in first], _decoded(tx, realms, [row[1:] for row in first]), strict=True))


def _decoded(tx: Transaction, realms: Sequence[str], rows: list[Row]) -> list[StoredRecord]:
    shapes, found = _whole_shapes(tx, realms, {(row[2],) for row in rows}), []
    for time, digest, shape_id, copies, hidden, body in rows:
        if shape_id not in shapes or not _matches(digest, shape_id, body):
            raise DamageError("a record in the store is damaged; run `looptally rebuild` to set it aside")
        found.append(stored_record(unpack(time, shapes[shape_id], body), digest, copies, hidden != 0))
    return found


def _whole_shapes(tx: Transaction, realms: Sequence[str], ids: Collection[Row]) -> dict[int, Shape]:
    """Leave out the damaged shapes. A shape's id is the hash of its content, and so the same in every realm."""
    if not ids:
        return {}
    wanted, parameters = tx.as_table(("id",), ids)
    select = f"SELECT id, body FROM shapes WHERE realm = ? AND id IN {wanted}"
    rows = tx.rows_of_each(realms, select, [EACH_REALM, *parameters])
    return {id: decode_shape(body) for _, id, body in rows if isinstance(body, bytes) and hash64(body) == id}


def _matches(digest: int, shape_id: int, body: object) -> bool:
    return isinstance(body, bytes) and digest == digest_of(shape_id, body)


def damaged(tx: Transaction, realm: str) -> Iterator[Address]:
    shapes, after = every_shape(tx, realm), BEFORE_ALL
    while page := raw_page(tx, realm, after):
        for time, digest, shape_id, _, _, body in page:
            after = (time, digest)
            if shape_id not in shapes or not _matches(digest, shape_id, body):
                yield after


def every_shape(tx: Transaction, realm: str) -> dict[int, Shape]:
    return _whole_shapes(tx, [realm], tx.rows("SELECT id FROM shapes WHERE realm = ?", [realm]))


def every_stored(tx: Transaction, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[StoredRecord]:
    after = (since - 1, MAX_TIME)
    while page := raw_page(tx, realm, after, until):
        yield from _decoded(tx, [realm], page)
        after = page[-1][:2]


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
