"""Keeps erased data from coming back, even as a copy in a forked session's transcript.

A tombstone is the hash of a forgotten session, turn, line or request. A realm's horizon is the cut-off of its last
prune: imports may bring nothing older.
"""

import time
from collections.abc import Iterable

from mapping.filter.checks import is_global_id
from mapping.model import keys, record
from mapping.model.record import Drop, Erasure
from storage.delivery import NO_REALM, Delivery
from storage.engines.protocol import IGNORE, Transaction, select_by_keys
from storage.ledger.evidence import TRANSCRIPT, StoredRecord, stored_record
from storage.ledger.links import CALL_TYPES, SAME_MOMENT, counts_of, text_link


def session_key(session: str | None) -> int:
    return text_link(f"session {session or ''}")


def turn_key(turn_id: str) -> int:
    """The key equals the `history_key` of the prompt that opens the turn."""
    return text_link(f"{record.PROMPT_SUBMITTED} {turn_id}")


def history_key(member: StoredRecord) -> int | None:
    return text_link(f"{member.record.type} {member.fields.record_id}") if member.source == TRANSCRIPT else None


def request_keys(member: StoredRecord) -> set[int]:
    """Return what a live request has in common with its line in a transcript, under whatever session."""
    fields = member.fields
    if member.record.type not in CALL_TYPES:
        return set()
    counts = (*counts_of(fields), fields.output)
    if fields.request_id and is_global_id(fields.request_id):
        return {text_link(f"request {fields.request_id} {counts_of(fields)}")}
    moments = {(member.time + shift) // (2 * SAME_MOMENT) for shift in (-SAME_MOMENT // 2, SAME_MOMENT // 2)}
    return {text_link(f"request at {moment} {counts}") for moment in moments} if fields.output else set()


def add_erasure(tx: Transaction, realm: str, erasure: Erasure) -> None:
    """The erasure of NO_REALM is the one that every new realm starts with."""
    # A horizon in the future came from a wrong clock, and gives way.
    outdated, limits = "(horizon < ? OR horizon > ?)", [erasure.horizon, time.time_ns()]
    if realm == NO_REALM:
        tx.insert("store_tombstones", ("id",), [(key,) for key in sorted(erasure.tombstones)], IGNORE)
        if erasure.horizon:
            tx.run(f"DELETE FROM store_horizon WHERE {outdated}", limits)
            tx.insert("store_horizon", ("horizon",), [(erasure.horizon,)], IGNORE)
    else:
        tx.insert("tombstones", ("realm", "id"), [(realm, key) for key in sorted(erasure.tombstones)], IGNORE)
        if erasure.horizon:
            tx.run(f"UPDATE realms SET horizon = ? WHERE realm = ? AND {outdated}", [erasure.horizon, realm, *limits])


def erasure_of(tx: Transaction, realm: str) -> Erasure:
    if realm == NO_REALM:
        tombstones, horizons = tx.rows("SELECT id FROM store_tombstones"), tx.rows("SELECT horizon FROM store_horizon")
    else:
        tombstones = tx.rows("SELECT id FROM tombstones WHERE realm = ?", [realm])
        horizons = tx.rows("SELECT horizon FROM realms WHERE realm = ?", [realm])
    return Erasure(sorted(key for (key,) in tombstones), max((horizon for (horizon,) in horizons), default=0))


def tombstones_among(tx: Transaction, realm: str, wanted: Iterable[int]) -> set[int]:
    return {key for (key,) in select_by_keys(tx, "tombstones", realm, ("id",), set(zip(wanted)), "id")}


def leave_out_erased(tx: Transaction, realm: str, deliveries: Iterable[Delivery]) -> bool:
    """Take what the realm's tombstones or horizon forbid out of its deliveries. Return whether there was any.

    In the transaction that writes the deliveries, nothing can slip past a running erasure.
    """
    any_tombstone = "EXISTS (SELECT 1 FROM tombstones WHERE realm = ?)"
    rows = tx.rows(f"SELECT horizon FROM realms WHERE realm = ? AND (horizon <> 0 OR {any_tombstone})", [realm, realm])
    if not rows:
        return False
    # Only a wrong clock can have put the horizon in the future.
    horizon = rows[0][0] if rows[0][0] <= time.time_ns() else 0
    changes = [_leave_out(tx, delivery, horizon) for delivery in deliveries if delivery.realm == realm]
    return any(changes)


def _leave_out(tx: Transaction, delivery: Delivery, horizon: int) -> bool:
    realm, batch, files = delivery.realm, delivery.batch, delivery.files
    members = [stored_record(item, 0) for item in batch.records]
    own_keys = {member: _tombstone_keys(member) for member in members}
    of_points = [session_key(dict(point.attributes).get(keys.SESSION)) for point in batch.points]
    of_files = [session_key(file.session) for file in files]
    tombstones = tombstones_among(tx, realm, set(of_points).union(of_files, *own_keys.values()))
    # One forgotten line shows that its whole turn is a copy, including lines that have no tombstone.
    turns = {
        turn_key(member.fields.turn_id)
        for member in members
        if member.fields.turn_id and not tombstones.isdisjoint(own_keys[member] - {session_key(member.fields.session)})
    }
    add_erasure(tx, realm, Erasure(turns - tombstones))
    tombstones |= turns

    oldest = horizon if delivery.is_import else 0
    kept = [member for member in members if member.time >= oldest and tombstones.isdisjoint(own_keys[member])]
    batch.records = [member.record for member in kept]
    points = zip(batch.points, of_points, strict=True)
    batch.points = [point for point, key in points if point.time >= oldest and key not in tombstones]
    dropped = len(members) - len(kept) + len(of_points) - len(batch.points)
    batch.dropped[Drop.ERASED] += dropped

    # What is remembered of a transcript holds ids. With its stamp kept, an unchanged file is not read again.
    emptied = {member.fields.session for member in members} - {member.fields.session for member in kept}
    delivery.files = []
    for file, key in zip(files, of_files, strict=True):
        is_erased = key in tombstones or file.session in emptied or file.last < horizon
        delivery.files.append(file._replace(session="", state=b"") if is_erased else file)
    return dropped > 0 or delivery.files != files


def _tombstone_keys(member: StoredRecord) -> set[int]:
    found = {session_key(member.fields.session)}
    if own := history_key(member):
        found.update([own], request_keys(member), [turn_key(member.fields.turn_id)] if member.fields.turn_id else [])
    return found
