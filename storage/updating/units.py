"""Gathers records into units and counts (folds) each. A unit is records that belong together, normally one turn.

This module only reads the store. `changes` writes the result.
"""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from storage.causes.segments import PlacedSegment, cut_segments
from storage.engines.protocol import Transaction, select_by_keys
from storage.ledger.evidence import Address, Deduplicated, StoredRecord
from storage.ledger.fold import Ledger, Pricer, fold
from storage.ledger.links import Links, links_of
from storage.ledger.measures import AT, UNCOUNTED, Fact, one_fact
from storage.ledger.membership import DisjointSet
from storage.ledger.time_extents import TimeExtent, extent_of, overlapping
from storage.records import reading as records

log = logging.getLogger("looptally")


class StoredUnit(NamedTuple):
    id: int
    counts: bytes  # the unit's share of `ledger_counts`
    members: list[StoredRecord]
    is_whole: bool  # False if damage took some of the unit's records


class FoldedUnit(NamedTuple):
    members: list[StoredRecord]
    ledger: Ledger
    segments: list[PlacedSegment]


class Unit(DisjointSet):
    def __init__(self) -> None:
        self.members: list[StoredRecord] = []
        self.folded: FoldedUnit | None = None

    def merge(self, other: "Unit") -> "Unit":
        one, other = self.find(), other.find()
        if one is not other:
            one, other = (one, other) if len(one.members) >= len(other.members) else (other, one)
            one.members += other.members
            other.merged_into, one.folded = one, None
        return one


def load_units(
    tx: Transaction, realm: str, ids: Collection[int], known: Mapping[Address, StoredRecord] = {}
) -> list[StoredUnit]:
    rows = select_by_keys(tx, "units", realm, ("unit",), [(unit,) for unit in ids], "unit, counts, members")
    addresses = {unit: records.unpack_addresses(members) for unit, _, members in rows}
    wanted = set(chain.from_iterable(addresses.values()))
    loaded = {member.address: member for member in records.load(tx, realm, wanted, known)}
    units = []
    for unit, counts, _ in rows:
        members = [loaded[address] for address in addresses[unit] if address in loaded]
        units.append(StoredUnit(unit, counts, members, len(members) == len(addresses[unit])))
    return units


def fold_or_leave_uncounted(members: list[StoredRecord], price: Pricer) -> FoldedUnit:
    """One unit must stop neither the ledger nor an erasure. Its records stay, and a rebuild tries again."""
    try:
        ledger = fold(members, price)
        return FoldedUnit(members, ledger, cut_segments(ledger))
    except Exception as error:
        log.exception("%d records could not be counted: %s", len(members), type(error).__name__)
        ledger = Ledger(Deduplicated(members))
        ledger.evidence.counts[UNCOUNTED] = len(members)
        gap = one_fact()
        gap[AT["gap_uncounted"]] = 1
        ledger.facts = [Fact(member.time, member.fields.session or "", (), gap) for member in members]
        return FoldedUnit(members, ledger, [])


class UnitLoader:
    """Takes the stored units that a step touches apart, and groups their records anew with the new records.

    So a unit that was tied to another only for a while, say by a span that had not come yet, comes loose again.
    """

    def __init__(self, tx: Transaction, realm: str, price: Pricer, just_written: dict[Address, StoredRecord]) -> None:
        self._tx, self._realm, self._price = tx, realm, price
        self._just_written = just_written  # records that need no unpacking
        self.replaced: dict[int, StoredUnit] = {}
        self.erased: set[StoredRecord] = set()
        # The stored figures of a damaged unit still include its lost records, and folding it again would drop them.
        self.spares_damaged_units = False
        self.links: dict[StoredRecord, Links] = {}  # of every record that was loaded
        self._known: dict[Address, StoredRecord] = {}
        self._ungrouped: dict[Address, StoredRecord] = {}

    def add_new_records(self, addresses: Collection[Address]) -> None:
        unpacked = {address: member for address in addresses if (member := self._just_written.pop(address, None))}
        new_records = records.load(self._tx, self._realm, addresses, unpacked)
        self._add(new_records)
        sought = {link for each in new_records for link in chain(self.links[each].shared, self.links[each].sought)}
        found = select_by_keys(self._tx, "links", self._realm, ("link",), list(zip(sought)), "DISTINCT unit")
        self.add_stored([unit for (unit,) in found])

    def add_stored(self, ids: Collection[int]) -> list[StoredUnit]:
        """Return the units that were added."""
        added = []
        for stored in load_units(self._tx, self._realm, set(ids) - self.replaced.keys(), self._known):
            if stored.is_whole or not self.spares_damaged_units:
                self.replaced[stored.id] = stored
                self._add(stored.members)
                added.append(stored)
            else:
                for member in stored.members:
                    self._ungrouped.pop(member.address, None)
        return added

    def fold(self) -> list[FoldedUnit]:
        """Fold every unit, and again whenever a loop turns out to overlap a loop of another unit in time."""
        units = self._grouped()
        while True:
            units = [unit for unit in units if unit.merged_into is None]
            extents = [(extent_of(loop), unit) for unit in units for loop in self._folded(unit).ledger.loops]
            pairs = list(overlapping(extents))
            for one, other in pairs:
                one.merge(other)
            if not pairs:
                if not self.add_stored(self._overlapping_stored_units(extents)):
                    return list(map(self._folded, units))
                units += self._grouped()

    def _add(self, members: Iterable[StoredRecord]) -> None:
        for member in members:
            if member not in self.links:
                self.links[member] = links_of(member)
                self._known[member.address] = self._ungrouped[member.address] = member

    def _grouped(self) -> list[Unit]:
        units: list[Unit] = []
        owners: dict[int, Unit] = {}
        offers: dict[int, list[Unit]] = {}
        searches: dict[int, list[Unit]] = {}
        for member in self._ungrouped.values():
            if member in self.erased:
                continue
            unit, links = None, self.links[member]
            for link in links.shared:
                if (owner := owners.get(link)) and owner is not unit:
                    unit = owner.merge(unit) if unit else owner.find()
            if unit is None:
                units.append(unit := Unit())
            unit.members.append(member)
            for link in links.shared:
                owners[link] = unit
            for link in links.offered:
                offers.setdefault(link, []).append(unit)
            for link in links.sought:
                searches.setdefault(link, []).append(unit)
        for link in offers.keys() & searches.keys():
            for unit in (*offers[link], *searches[link]):
                unit.merge(offers[link][0])
        self._ungrouped = {}
        return units

    def _folded(self, unit: Unit) -> FoldedUnit:
        if unit.folded is None:
            unit.folded = fold_or_leave_uncounted(unit.members, self._price)
        return unit.folded

    def _overlapping_stored_units(self, extents: Sequence[tuple[TimeExtent, Unit]]) -> set[int]:
        columns = "l.unit, l.scope, l.extent_start, l.extent_end, l.state, l.orphan_key"
        # The index gives all loops that end after a time, so each scope is searched once, and not once for each loop.
        spanned: dict[int, tuple[int, int]] = {}
        for extent, _ in extents:
            start, end = spanned.get(extent.scope, (extent.start, extent.end))
            spanned[extent.scope] = min(start, extent.start), max(end, extent.end)
        intervals = [(scope, *interval) for scope, interval in spanned.items()]
        wanted, parameters = self._tx.as_table(("scope", "opens", "closes"), intervals)
        rows = self._tx.rows(
            f"SELECT {columns} FROM {wanted} w CROSS JOIN loops l"
            " WHERE l.realm = ? AND l.scope = w.scope AND l.extent_end >= w.opens AND l.extent_start <= w.closes",
            [*parameters, self._realm],
        )
        orphan_keys = {(extent.orphan_key,) for extent, _ in extents if extent.orphan_key is not None}
        rows += select_by_keys(self._tx, "loops l", self._realm, ("orphan_key",), orphan_keys, columns)
        stored = {(TimeExtent(*extent), id) for id, *extent in rows if id not in self.replaced}
        owned: list[tuple[TimeExtent, Unit | int]] = [*extents, *stored]
        return {owner for pair in (overlapping(owned) if stored else ()) for owner in pair if isinstance(owner, int)}
