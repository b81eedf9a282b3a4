"""Folds stored records again. That happens in place, so the answers stay whole meanwhile."""

from collections.abc import Callable, Sequence

import msgspec

from mapping.filter.checks import MAX_TIME
from storage.causes.breakdown import TOPICS, Breakdown
from storage.engines.protocol import EACH_REALM, Transaction
from storage.engines.schema import LEDGER_TABLES
from storage.ledger.counts import HISTOGRAMS, Spread, rounded
from storage.ledger.evidence import Address
from storage.ledger.measures import MEASURES
from storage.records import reading as records
from storage.records.writing import add_dirty_batches
from storage.updating.breakdowns import ALL_DIMENSIONS, HOUR_WIDTH
from storage.updating.changes import LedgerChange
from storage.updating.rollups import DAY_WIDTH, MINUTE, SESSION_WIDTHS, WIDTHS
from storage.updating.units import UnitLoader


def start_rebuild(tx: Transaction, realm: str, *, from_nothing: bool = False) -> None:
    """Any updater goes on with a rebuild, so it survives an interruption."""
    tx.run(
        "UPDATE realms SET epoch = epoch + 1, rebuild_time = ?, rebuild_digest = ?,"
        " rebuild_left = (SELECT COUNT(*) FROM records WHERE realm = ?) WHERE realm = ?",
        [*records.BEFORE_ALL, realm, realm],
    )
    for table in LEDGER_TABLES if from_nothing else ():
        tx.run(f"DELETE FROM {table} WHERE realm = ?", [realm])


def left_of_rebuilds(tx: Transaction, realms: Sequence[str]) -> dict[str, int]:
    """Return, for each realm whose rebuild is running, how many records it has still to read."""
    running = "SELECT rebuild_left FROM realms WHERE realm = ? AND rebuild_time IS NOT NULL"
    return {realm: max(left, 1) for realm, left in tx.rows_of_each(realms, running, [EACH_REALM])}


def can_rebuild_in_place(tx: Transaction, realm: str) -> bool:
    """That finds the old rows by their links and moves the rollups by new minus old, so both must be sound."""
    for table, owner in (("facts", "units"), ("segments", "units"), ("units", "links")):
        if tx.rows(
            f"SELECT unit FROM {table} WHERE realm = ? EXCEPT SELECT unit FROM {owner} WHERE realm = ?", [realm] * 2
        ):
            return False
    select = f"SELECT {', '.join(f'COALESCE(SUM({measure}), 0)' for measure in MEASURES)} FROM {{}} WHERE realm = ?"
    facts = tx.rows(select.format("facts"), [realm])
    return (
        _breakdowns_are_sound(tx, realm)
        and _spreads_are_sound(tx, realm)
        and all(
            tx.rows(f"{select.format(table)} AND width = ?", [realm, width]) == facts
            for table, widths in (("sums", WIDTHS), ("session_sums", SESSION_WIDTHS))
            for width in widths
        )
    )


def _spreads_are_sound(tx: Transaction, realm: str) -> bool:
    for name in HISTOGRAMS:
        of_facts = Spread()
        values = f"SELECT {name}, COUNT(*) FROM facts WHERE realm = ? AND {name} IS NOT NULL GROUP BY 1"
        of_facts.add((rounded(value), count) for value, count in tx.rows(values, [realm]))
        for table in ("sums", "session_sums"):
            select = f"SELECT string_agg({name}, ',') FROM {table} WHERE realm = ? GROUP BY width"
            for (packed,) in tx.rows(select, [realm]):
                of_sums = Spread()
                try:
                    of_sums.add_packed(packed)
                except ValueError:
                    return False
                if of_sums != of_facts:
                    return False
    return True


def _breakdowns_are_sound(tx: Transaction, realm: str) -> bool:
    def added_up(rest_of_select: str, *parameters: int) -> list[bytes]:
        totals = [Breakdown() for _ in TOPICS]
        for row in tx.rows(f"SELECT {', '.join(TOPICS)} FROM {rest_of_select}", [realm, *parameters]):
            for total, packed in zip(totals, row, strict=True):
                total.add_packed(packed)
        return [total.packed() for total in totals]

    segments = added_up("segments WHERE realm = ?")
    return all(
        added_up(f"breakdowns WHERE realm = ? AND width = ? AND dimensions {sign} ?", width, ALL_DIMENSIONS) == segments
        for width, sign in ((HOUR_WIDTH, "="), (DAY_WIDTH, "="), (DAY_WIDTH, "<>"))
    )


class RebuildPage:
    def __init__(self, realm: str, room: int) -> None:
        self._realm, self._room = realm, room
        self._reached: Address | tuple[None, None] = (None, None)

    def load(self, tx: Transaction, loader: UnitLoader) -> bool:
        [(time, digest)] = tx.rows("SELECT rebuild_time, rebuild_digest FROM realms WHERE realm = ?", [self._realm])
        if time is None:
            return False
        page = records.scan(tx, self._realm, (time, digest), MAX_TIME + 1, self._room)
        loader.add_arrivals(page)
        loader.leave_damaged_units_alone()
        if len(page) == self._room:
            self._reached = page[-1].address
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
    chosen, ids = tx.integers(("id",), affected)
    wanted = f"realm = ? AND dimensions IN {chosen} AND input_known > {'0' if by_operator else 'cost_reported'}"
    [(first, last)] = tx.rows(
        f"SELECT MIN(start), MAX(start) FROM sums WHERE {wanted} AND width = ?", [realm, *ids, DAY_WIDTH]
    )
    if first is not None:
        rows = tx.rows(
            "SELECT substr(members, 1, 16) FROM units WHERE realm = ? AND unit IN"
            f" (SELECT unit FROM facts WHERE {wanted} AND start >= ? AND start <= ?)",
            [realm, realm, *ids, first, min(last + DAY_WIDTH * MINUTE, MAX_TIME)],
        )
        add_dirty_batches(tx, realm, records.unpack_addresses(b"".join(member for (member,) in rows)), again=True)
