"""Replaces the derived rows of some units (sets of records that are counted together) with newly counted rows.

The derived tables are kept current in three ways. A unit's own rows are replaced. Rollups and `ledger_counts` get the
new rows added and the old ones subtracted. Rows that depend on several units are worked out again from their
neighbours: see `ThreadChange` and `SessionChange`.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Final

import msgspec

from storage.causes.segments import PlacedSegment
from storage.causes.threads import SegmentRow, ThreadChange
from storage.engines.protocol import IGNORE, Row, Transaction, delete_by_keys, select_by_keys, upsert
from storage.hashing import hash64
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import SPAN, Address, StoredRecord, address_of
from storage.ledger.fold import Ledger
from storage.ledger.links import loop_id
from storage.ledger.loops import FoldedLoop
from storage.ledger.measures import AT, request_counts
from storage.ledger.time_extents import ABANDONED_AFTER, ROOTLESS, TimeExtent, extent_of
from storage.records.reading import pack_addresses
from storage.updating.rollups import FACT_COLUMNS, FactRow, RollupChange
from storage.updating.sessions import SessionActivity, SessionChange, activity_in
from storage.updating.units import FoldedUnit, UnitLoader

# A unit's rows in these tables are replaced whole. In the others, only the changed rows are written.
_UNIT_TABLES: Final = {
    "units": ("realm", "unit", "first", "counts", "members"),
    "loops": (
        *("realm", "unit", "n", "scope", "extent_start", "extent_end", "state", "orphan_key"),
        *("id", "first_seen", "last_seen", "cost", "duration", "wait", "trace_id", "tags", "summary", "epoch"),
    ),
    "conflicts": ("realm", "unit", "n", "time", "digest", "refs"),
}
_encode = msgspec.msgpack.Encoder().encode
_decode_counts = msgspec.msgpack.Decoder(dict[tuple[str, str], int]).decode


class LedgerChange:
    """All rows are made in the reading transaction, so that the write transaction is short."""

    def __init__(
        self, tx: Transaction, realm: str, epoch: int, next_unit: int, loader: UnitLoader, units: Sequence[FoldedUnit]
    ) -> None:
        # An epoch numbers a realm's changes. It is a time, so that no epoch is used twice after a power cut undid one.
        self.epoch = max(epoch + 1, time.time_ns())
        self.next_unit, self._realm, self._loader = next_unit, realm, loader
        self.new_spans: list[Address] = []
        self._replaced = [(id,) for id in loader.replaced]
        self._rows: dict[str, list[Row]] = {table: [] for table in _UNIT_TABLES}
        self._facts: list[FactRow] = []
        self._segments: list[SegmentRow] = []
        self._activity: list[SessionActivity] = []
        self._dimensions: dict[Dimensions, tuple[int, str]] = {}  # with their id and stored form
        self._links: set[tuple[int, int]] = set()
        self._erased = list(map(address_of, loader.erased))
        self._toggled: list[Address] = []  # hidden and to be shown, or the reverse
        self._counts: Counter[tuple[str, str]] = Counter()  # by name and model
        self._former_unit = {member: stored.id for stored in loader.replaced.values() for member in stored.members}
        self._lent_ids: set[int] = set()
        old_loops = select_by_keys(tx, "loops", realm, ("unit",), self._replaced, "id, summary, epoch")
        self._epochs_by_summary = {summary: changed for _, summary, changed in old_loops}
        self._removed_loops = {id for id, _, _ in old_loops}
        self._just_begun: list[TimeExtent] = []
        for unit in units:
            self._add(unit)
        old_links: set[tuple[int, int]] = set()
        for stored in loader.replaced.values():
            self._counts.subtract(_decode_counts(stored.counts))
            old_links.update(self._links_of(stored.members, stored.id))
        self._removed_links, self._links = old_links - self._links, self._links - old_links
        stored_facts = select_by_keys(tx, "facts", realm, ("unit",), self._replaced, ", ".join(FACT_COLUMNS))
        old_facts = set(map(FactRow.of, stored_facts))
        # A growing loop keeps most of its facts, and those need no writing.
        self._removed_facts = list(old_facts.difference(self._facts))
        self._facts = [fact for fact in self._facts if fact not in old_facts]
        self.threads = ThreadChange(tx, realm, loader.replaced, self._segments)
        self._sessions = SessionChange(tx, realm, self._replaced, self._activity)
        self._rollups = RollupChange(realm)
        self._rollups.add(self._facts, self.threads.added)
        self._rollups.add(self._removed_facts, self.threads.removed, sign=-1)
        self._rollups.prepare(tx)

    def _add(self, unit: FoldedUnit) -> None:
        members, evidence = unit.members, unit.ledger.evidence
        if redundant := set(evidence.redundant):
            self._erased += map(address_of, redundant)
            members = [member for member in members if member not in redundant]
        unit_id = self._id_for(members)
        self._links.update(self._links_of(members, unit_id))
        self.new_spans += [each.address for each in members if each.source == SPAN and each not in self._former_unit]
        hidden = {member for member in members if member.hidden}
        self._toggled += map(address_of, hidden.symmetric_difference(evidence.outranked))
        counts = {(name, ""): count for name, count in evidence.counts.items()}
        counts.update(request_counts(unit.ledger.facts))
        self._counts.update(counts)
        addresses = list(map(address_of, members))
        first, _ = min(addresses)
        self._rows["units"].append((self._realm, unit_id, first, _encode(counts), pack_addresses(addresses)))
        self._add_ledger(unit_id, unit.ledger, unit.segments)

    def _id_for(self, members: list[StoredRecord]) -> int:
        """The stored unit that had most of the records lends its id, so that few links and facts have to move."""
        for id, _ in Counter(map(self._former_unit.get, members)).most_common():
            if id is not None and id not in self._lent_ids:
                self._lent_ids.add(id)
                return id
        self.next_unit += 1
        return self.next_unit - 1

    def _links_of(self, members: Iterable[StoredRecord], unit_id: int) -> Iterable[tuple[int, int]]:
        stored: set[int] = set()
        for links in map(self._loader.links.__getitem__, members):
            stored.update(links.shared, links.offered)
        return zip(stored, repeat(unit_id))

    def _add_ledger(self, unit_id: int, ledger: Ledger, segments: list[PlacedSegment]) -> None:
        realm, rows = self._realm, self._rows
        for n, fact in enumerate(ledger.facts):
            where = (unit_id, n, fact.time, fact.session, self._intern(fact.dimensions))
            own = (fact.tool, fact.outcome, fact.execution_ms, fact.wait_ms, self._id(fact.loop))
            for_medians = (fact.turn_cost, fact.turn_ms, fact.first_token_ms)
            self._facts.append(FactRow(*where, *own, *for_medians, tuple(fact.measures)))
        for n, placed in enumerate(sorted(segments, key=attrgetter("start"))):
            place = (placed.place.session, self._intern(placed.place.dimensions), self._id(placed.loop))
            self._segments.append(
                SegmentRow(unit_id, n, placed.thread, placed.start, *place, placed.key, _encode(placed.segment))
            )
        for n, loop in enumerate(ledger.loops):
            summary, tags = loop.summary, "".join(sorted(loop.tags))
            id, packed, extent = loop_id(realm, summary.link), _encode(summary), extent_of(loop)
            sorting = (id, summary.first_seen, summary.last_seen, *_cost_and_times(loop))
            epoch = self._epochs_by_summary.get(packed, self.epoch)
            rows["loops"].append((realm, unit_id, n, *extent, *sorting, summary.trace_id, tags, packed, epoch))
            if id in self._removed_loops:
                self._removed_loops.remove(id)
            elif summary.first_seen > self.epoch - ABANDONED_AFTER:
                self._just_begun.append(extent)
        self._activity += activity_in(unit_id, ledger.evidence.observations)
        for n, variants in enumerate(ledger.evidence.conflicts):
            addresses = pack_addresses(map(address_of, variants))
            rows["conflicts"].append((realm, unit_id, n, *variants[0].address, addresses))

    def _id(self, loop_link: int | None) -> int | None:
        return None if loop_link is None else loop_id(self._realm, loop_link)

    def _intern(self, dimensions: Dimensions) -> int:
        if dimensions not in self._dimensions:
            body = msgspec.json.encode(dict(dimensions), order="sorted")
            self._dimensions[dimensions] = hash64(body), body.decode()
        return self._dimensions[dimensions][0]

    def apply(self, tx: Transaction) -> None:
        realm = self._realm
        for table, columns in _UNIT_TABLES.items():
            delete_by_keys(tx, table, realm, ("unit",), self._replaced)
            tx.insert(table, columns, self._rows[table])
        delete_by_keys(tx, "links", realm, ("link", "unit"), self._removed_links)
        tx.insert("links", ("realm", "link", "unit"), [(realm, *link) for link in sorted(self._links)], IGNORE)
        delete_by_keys(tx, "facts", realm, ("unit", "n"), [(fact.unit, fact.n) for fact in self._removed_facts])
        tx.insert("facts", ("realm", *FACT_COLUMNS), [(realm, *fact.columns()) for fact in self._facts])
        tx.insert("dimensions", ("realm", "id", "body"), [(realm, *row) for row in self._dimensions.values()], IGNORE)
        self._rollups.apply(tx)
        self.threads.apply(tx)
        self._sessions.apply(tx, self.epoch)
        counts = [(realm, *key, count) for key, count in self._counts.items() if count]
        upsert(tx, "ledger_counts", ("realm", "name", "model"), counts, summed=("count",))
        if any(count < 0 for count in self._counts.values()):
            # A row may hold a model's name, which must not outlive its records.
            tx.run("DELETE FROM ledger_counts WHERE realm = ? AND count = 0", [realm])
        delete_by_keys(tx, "records", realm, ("time", "digest"), sorted(self._erased))
        if self._toggled:
            chosen, parameters = tx.as_table(("time", "digest"), sorted(self._toggled))
            toggle = "UPDATE records SET hidden = CASE hidden WHEN 0 THEN 1 ELSE 0 END"
            tx.run(f"{toggle} WHERE realm = ? AND (time, digest) IN {chosen}", [realm, *parameters])
        self._write_feeds(tx)

    def _write_feeds(self, tx: Transaction) -> None:
        """Write what the feed of changed loops reads, and the list of new spans (`arrivals`) for the forwarder."""
        realm, epoch = self._realm, self.epoch
        tx.insert("feeds", ("realm", "start"), [(realm, epoch)], IGNORE)
        tx.insert("removed_loops", ("realm", "epoch", "id"), [(realm, epoch, id) for id in self._removed_loops])
        # A loop with no root span stops running when its session moves on.
        for extent in self._just_begun:
            in_session = "realm = ? AND scope = ?"
            previous = f"SELECT MAX(extent_end) FROM loops WHERE {in_session} AND extent_end < ?"
            tx.run(
                f"UPDATE loops SET epoch = ? WHERE {in_session} AND state = ? AND extent_end = ({previous})",
                [epoch, realm, extent.scope, ROOTLESS, realm, extent.scope, extent.start],
            )
        if spans := self.new_spans:
            row = (realm, epoch, max(spans)[0], time.time_ns(), len(spans), pack_addresses(spans))
            tx.insert("arrivals", ("realm", "epoch", "last", "folded_at", "size", "refs"), [row])


def _cost_and_times(loop: FoldedLoop) -> list[int]:
    """Return the columns `cost`, `duration` and `wait`, by which loops are sorted. -1 stands for unknown."""
    measures, turn = loop.summary.measures, loop.summary.time
    cost = measures[AT["cost"]] if measures[AT["cost_reported"]] or measures[AT["cost_estimated"]] else None
    times = (turn.total, turn.permission_wait) if turn else (None, None)
    return [-1 if value is None else value for value in (cost, *times)]
