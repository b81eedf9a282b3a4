"""The part of migration 3 that SQL cannot do: version 0.1.0 stored ids as they came, and some hold names."""

import msgspec
from msgspec.structs import replace

from mapping.filter.checks import opaque_id
from mapping.filter.ids import with_todays_ids
from mapping.model import keys
from mapping.model.record import FIRST_PROFILE, Batch, Point
from storage.delivery import Delivery
from storage.engines.protocol import Database, Transaction
from storage.ledger.evidence import Address
from storage.records import reading as records
from storage.records.packing import pack
from storage.records.realms import advance_epoch, every_realm
from storage.records.writing import ADDING_COPIES, RECORD_COLUMNS, PackedDeliveries

# The migration's script leaves this row.
_PENDING = "FROM store_tallies WHERE kind = 'pending' AND name = 'old_ids'"


def rewrite_old_ids(database: Database) -> None:
    """Run before anything is folded. After an interruption, the next opening of the store starts again."""
    with database.reading(()) as tx:
        if not tx.rows(f"SELECT 1 {_PENDING}"):
            return
    has_old_records = False
    for realm in every_realm(database):
        with database.writing([realm]) as tx:
            # This locks the realm against another process that opens the store at the same time.
            advance_epoch(tx, realm)
            if any(shape.profile == FIRST_PROFILE for shape in records.every_shape(tx, realm).values()):
                has_old_records = True
                _follow_addresses(tx, realm, _rewrite_records(tx, realm))
                _rewrite_series(tx, realm)
                # A file's state holds ids too, and this version reads every transcript from its start anyway.
                tx.run("UPDATE files SET session = '', state = ? WHERE realm = ?", [b"", realm])
    if has_old_records:
        database.scrub(while_serving=False)
    with database.writing(()) as tx:
        tx.run(f"DELETE {_PENDING}")


def _rewrite_records(tx: Transaction, realm: str) -> dict[Address, Address]:
    """Return the new address of each record that changed. The keys stay the same, and so does the shape."""
    moved = {}
    for stored in records.every_stored(tx, realm):
        old = stored.record
        if old.profile == FIRST_PROFILE and (values := with_todays_ids(old.type, old.attributes)) != old.attributes:
            new = pack(replace(old, attributes=values))
            tx.run("DELETE FROM records WHERE realm = ? AND time = ? AND digest = ?", [realm, *stored.address])
            row = (realm, new.time, new.digest, new.shape_id, stored.copies, new.body)
            tx.insert("records", RECORD_COLUMNS, [row], ADDING_COPIES)
            moved[stored.address] = (new.time, new.digest)
    return moved


def _follow_addresses(tx: Transaction, realm: str, moved: dict[Address, Address]) -> None:
    """Spans that were not forwarded yet are listed by address."""
    for table, key in (("marks", "id"), ("arrivals", "epoch")):
        for row, old in tx.rows(f"SELECT {key}, refs FROM {table} WHERE realm = ?", [realm]):
            new = records.pack_addresses(moved.get(address, address) for address in records.unpack_addresses(old))
            if new != old:
                tx.run(f"UPDATE {table} SET refs = ? WHERE realm = ? AND {key} = ?", [new, realm, row])


def _rewrite_series(tx: Transaction, realm: str) -> None:
    select = "SELECT id, session, name, temporality, attributes FROM series WHERE realm = ?"
    for id, old_session, name, temporality, text in tx.rows(select, [realm]):
        if (session := opaque_id(old_session)) and session != old_session:
            attributes = tuple((msgspec.json.decode(text) | {keys.SESSION: session}).items())
            taken = "DELETE FROM points WHERE realm = ? AND series = ? RETURNING start, time, value"
            points = [Point(name, attributes, temporality, *row) for row in tx.rows(taken, [realm, id])]
            tx.run("DELETE FROM series WHERE realm = ? AND id = ?", [realm, id])
            PackedDeliveries([Delivery(realm, Batch(points=points))]).write(tx)
