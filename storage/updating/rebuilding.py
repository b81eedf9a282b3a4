"""Counts stored records again. A rebuild works in place where it can, so that reports stay complete meanwhile."""

from collections.abc import Callable, Sequence

import msgspec

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import DAY
from storage.engines.protocol import EACH_REALM, Transaction
from storage.engines.schema import LEDGER_TABLES
from storage.ledger.evidence import Address
from storage.records import reading as records
from storage.records.writing import DirtyBatch, add_dirty_batches
from storage.updating.changes import LedgerChange
from storage.updating.rollups import DAY_WIDTH, rollups_are_sound
from storage.updating.units import UnitLoader


def start_rebuild(tx: Transaction, realm: str, *, from_nothing: bool = False) -> None:
    """Only note the start in the store. Any process then goes on with the rebuild, also after an interruption."""
    tx.run(
        "UPDATE realms SET epoch = epoch + 1, rebuild_time = ?, rebuild_digest = ?,"
        " rebuild_left = (SELECT COUNT(*) FROM records WHERE realm = ?) WHERE realm = ?",
        [*records.BEFORE_ALL, realm, realm],
    )
    if from_nothing:
        for table in LEDGER_TABLES:
            tx.run(f"DELETE FROM {table} WHERE realm = ?", [realm])


def left_of_rebuilds(tx: Transaction, realms: Sequence[str]) -> dict[str, int]:
    """Return, for each realm whose rebuild is running, how many records it has still to read."""
    running = "SELECT rebuild_left FROM realms WHERE realm = ? AND rebuild_time IS NOT NULL"
    return {realm: max(left, 1) for realm, left in tx.rows_of_each(realms, running, [EACH_REALM])}


def can_rebuild_in_place(tx: Transaction, realm: str) -> bool:
    """A rebuild in place finds old rows by their links and subtracts them from the rollups, so both must be sound."""
    for table, owner in (("facts", "units"), ("segments", "units"), ("units", "links")):
        if tx.rows(
            f"SELECT unit FROM {table} WHERE realm = ? EXCEPT SELECT unit FROM {owner} WHERE realm = ?", [realm] * 2
        ):
            return False
    return rollups_are_sound(tx, realm)


class RebuildPage:
    """The task of one fold step in a rebuild: the next records by address, and the units that they touch."""

    def __init__(self, realm: str, room: int) -> None:
        self._realm, self._room = realm, room
        self._reached: Address | tuple[None, None] = (None, None)

    def load(self, tx: Transaction, loader: UnitLoader) -> bool:
        [(time, digest)] = tx.rows("SELECT rebuild_time, rebuild_digest FROM realms WHERE realm = ?", [self._realm])
        if time is None:
            return False
        page = [row[:2] for row in records.raw_page(tx, self._realm, (time, digest), limit=self._room)]
        loader.spares_damaged_units = True
        loader.add_new_records(page)
        if len(page) == self._room:
            self._reached = page[-1]
        return True

    def finish(self, tx: Transaction, change: LedgerChange) -> None:
        # These spans are old, and were offered for forwarding when they first came.
        change.new_spans.clear()
        tx.run(
            "UPDATE realms SET rebuild_time = ?, rebuild_digest = ?, rebuild_left = rebuild_left - ? WHERE realm = ?",
            [*self._reached, self._room, self._realm],
        )


def mark_for_repricing(tx: Transaction, realm: str, has_new_price: Callable[[str], bool], *, by_operator: bool) -> None:
    """Have the calls of some models folded again. Only the operator's prices win over the client's and the list's."""
    listed = [] if by_operator else tx.rows("SELECT model FROM prices WHERE realm = ?", [realm])
    affected = [
        (id,)
        for id, body in tx.rows("SELECT id, body FROM dimensions WHERE realm = ?", [realm])
        if (model := msgspec.json.decode(body).get("model")) and (model,) not in listed and has_new_price(model)
    ]
    chosen, ids = tx.as_table(("id",), affected)
    wanted = f"realm = ? AND dimensions IN {chosen} AND input_known > {'0' if by_operator else 'cost_reported'}"
    [(first, last)] = tx.rows(
        f"SELECT MIN(start), MAX(start) FROM sums WHERE {wanted} AND width = ?", [realm, *ids, DAY_WIDTH]
    )
    if first is not None:
        # The first 16 bytes of `members` are one address, and one record is enough to have its unit folded again.
        rows = tx.rows(
            "SELECT substr(members, 1, 16) FROM units WHERE realm = ? AND unit IN"
            f" (SELECT unit FROM facts WHERE {wanted} AND start >= ? AND start <= ?)",
            [realm, realm, *ids, first, min(last + DAY, MAX_TIME)],
        )
        addresses = records.unpack_addresses(b"".join(member for (member,) in rows))
        add_dirty_batches(tx, realm, [DirtyBatch(addresses)], again=True)
