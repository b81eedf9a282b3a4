"""Replaces the stored ledger of some units with a newly folded one."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Final

import msgspec

from storage.causes.cutting import Cut
from storage.causes.threads import SegmentRow
from storage.engines.protocol import IGNORE, Row, Transaction
from storage.hashing import hash64
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import SPAN, Address, StoredRecord, address_of
from storage.ledger.fold import Ledger
from storage.ledger.links import loop_id
from storage.ledger.measures import AT, request_counts
from storage.ledger.time_extents import extent_of
from storage.records.reading import pack_addresses
from storage.updating.rollups import FACT_COLUMNS, FactRow, RollupChange, adding
from storage.updating.sessions import ActivityRow, SessionChange, presences
from storage.updating.threads import ThreadChange
from storage.updating.units import StoredUnit, Unit, UnitLoader

# Tables whose rows belong to one unit and are replaced with it.
_UNIT_TABLES: Final = {
    "units": ("realm", "unit", "first", "identities", "members"),
    "loops": (
        *("realm", "unit", "n", "scope", "extent_start", "extent_end", "state", "orphan_key"),
        *("id", "first_seen", "cost", "duration", "wait", "tags", "summary"),
    ),
    "session_activity": ActivityRow._fields,
    "conflicts": ("realm", "unit", "n", "time", "digest", "refs"),
}
_encode = msgspec.msgpack.Encoder().encode
_decode_census = msgspec.msgpack.Decoder(dict[str, int]).decode


class LedgerChange:
    """All rows are made while reading, so that the write transaction is short."""

    def __init__(self, tx: Transaction, realm: str, next_unit: int, loader: UnitLoader, units: Sequence[Unit]) -> None:
        self.next_unit, self._realm, self._loader = next_unit, realm, loader
        self.new_spans: list[Address] = []
        self._replaced = [(id,) for id in loader.replaced]
        self._rows: dict[str, list[Row]] = {table: [] for table in _UNIT_TABLES}
        self._facts: list[FactRow] = []
        self._stretches: list[SegmentRow] = []
        self._dimensions: dict[int, str] = {}
        self._links: set[tuple[int, int]] = set()
        self._erased = list(map(address_of, loader.erased))
        self._newly_hidden: list[Address] = []
        self._newly_shown: list[Address] = []
        self._census: Counter[str] = Counter()
        self._former_unit = {member: stored for stored in loader.replaced.values() for member in stored.members}
        self._lent_ids: set[int] = set()
        for unit in units:
            self._add(unit)
        old_links: set[tuple[int, int]] = set()
        for stored in loader.replaced.values():
            self._census.subtract(_decode_census(stored.identities))
            old_links.update(self._links_of(stored.members, stored.id))
        self._removed_links, self._links = old_links - self._links, self._links - old_links
        old_facts = self._old_facts(tx)
        # A growing loop keeps most of its facts, and those need no writing.
        self._removed = list(old_facts.difference(self._facts)) if old_facts else []
        self._facts = [fact for fact in self._facts if fact not in old_facts] if old_facts else self._facts
        self._rollups = RollupChange(tx, realm, self._facts, self._removed)
        self._threads = ThreadChange(tx, realm, loader.replaced, self._stretches)
        self._sessions = SessionChange(
            tx, realm, self._replaced, list(map(ActivityRow._make, self._rows["session_activity"]))
        )

    def _add(self, unit: Unit) -> None:
        assert unit.folded is not None
        members, evidence = unit.members, unit.folded.ledger.evidence
        if needless := set(evidence.redundant):
            self._erased += map(address_of, needless)
            members = [member for member in members if member not in needless]
        unit_id = self._id_for(members)
        self._links.update(self._links_of(members, unit_id))
        self.new_spans += [each.address for each in members if each.source == SPAN and each not in self._former_unit]
        hidden, outranked = {member for member in members if member.hidden}, set(evidence.outranked)
        self._newly_hidden += map(address_of, outranked - hidden)
        self._newly_shown += map(address_of, hidden - outranked)
        census = {**evidence.counts, **request_counts(unit.folded.ledger.facts)}
        self._census.update(census)
        addresses = list(map(address_of, members))
        first, _ = min(addresses)
        self._rows["units"].append((self._realm, unit_id, first, _encode(census), pack_addresses(addresses)))
        self._add_ledger(unit_id, *unit.folded)

    def _id_for(self, members: list[StoredRecord]) -> int:
        """The stored unit that had most of the records lends its id, so that few links and facts have to move."""
        former: Counter[StoredUnit | None] = Counter(map(self._former_unit.get, members) if self._former_unit else ())
        for stored, _ in former.most_common():
            if stored and stored.id not in self._lent_ids:
                self._lent_ids.add(stored.id)
                return stored.id
        self.next_unit += 1
        return self.next_unit - 1

    def _links_of(self, members: Iterable[StoredRecord], unit_id: int) -> Iterable[tuple[int, int]]:
        stored: set[int] = set()
        for links in map(self._loader.links.__getitem__, members):
            stored.update(links.shared, links.offered)
        return zip(stored, repeat(unit_id))

    def _add_ledger(self, unit_id: int, ledger: Ledger, cuts: list[Cut]) -> None:
        realm, rows = self._realm, self._rows
        for n, fact in enumerate(ledger.facts):
            where = (unit_id, n, fact.time, fact.session, self._intern(fact.dimensions))
            own = (fact.tool, fact.outcome, fact.execution_ms, fact.wait_ms, self._id(fact.loop))
            for_medians = (fact.turn_cost, fact.turn_ms, fact.first_token_ms)
            self._facts.append(FactRow(*where, *own, *for_medians, tuple(fact.measures)))
        for n, cut in enumerate(sorted(cuts, key=attrgetter("start"))):
            place = (cut.place.session, self._intern(cut.place.dimensions), self._id(cut.loop))
            self._stretches.append(SegmentRow(unit_id, n, cut.thread, cut.start, *place, cut.key, _encode(cut.segment)))
        for n, loop in enumerate(ledger.loops):
            summary = loop.summary
            priced = summary.measures[AT["cost_reported"]] or summary.measures[AT["cost_estimated"]]
            cost = summary.measures[AT["cost"]] if priced else -1
            turn = summary.time
            times = (
                turn.total if turn else -1,
                -1 if not turn or turn.permission_wait is None else turn.permission_wait,
            )
            sorting = (loop_id(realm, summary.link), summary.first_seen, cost, *times)
            rows["loops"].append(
                (realm, unit_id, n, *extent_of(loop), *sorting, "".join(sorted(loop.tags)), _encode(summary))
            )
        for n, presence in enumerate(presences(ledger.evidence.observations)):
            rows["session_activity"].append(ActivityRow.of(realm, unit_id, n, presence))
        for n, variants in enumerate(ledger.evidence.conflicts):
            rows["conflicts"].append(
                (realm, unit_id, n, *variants[0].address, pack_addresses(map(address_of, variants)))
            )

    def _id(self, loop_link: int | None) -> int | None:
        return None if loop_link is None else loop_id(self._realm, loop_link)

    def _intern(self, dimensions: Dimensions) -> int:
        id, body = _interned(dimensions)
        self._dimensions[id] = body
        return id

    def _old_facts(self, tx: Transaction) -> set[FactRow]:
        if not self._replaced:
            return set()
        units, parameters = tx.integers(("unit",), self._replaced)
        sql = f"SELECT {', '.join(FACT_COLUMNS)} FROM facts WHERE realm = ? AND unit IN {units}"
        return set(map(FactRow.of, tx.rows(sql, [self._realm, *parameters])))

    def apply(self, tx: Transaction, epoch: int) -> None:
        realm = self._realm
        for table, columns in _UNIT_TABLES.items():
            self._on_rows(tx, f"DELETE FROM {table}", ("unit",), self._replaced)
            tx.insert(table, columns, self._rows[table])
        self._on_rows(tx, "DELETE FROM links", ("link", "unit"), list(self._removed_links))
        tx.insert("links", ("realm", "link", "unit"), [(realm, *link) for link in sorted(self._links)], IGNORE)
        self._on_rows(tx, "DELETE FROM facts", ("unit", "n"), [(fact.unit, fact.n) for fact in self._removed])
        tx.insert("facts", ("realm", *FACT_COLUMNS), [(realm, *fact.columns()) for fact in self._facts])
        tx.insert("dimensions", ("realm", "id", "body"), [(realm, *row) for row in self._dimensions.items()], IGNORE)
        self._rollups.apply(tx)
        self._threads.apply(tx)
        self._sessions.apply(tx)
        census = [(realm, name, count) for name, count in self._census.items() if count]
        tx.insert(
            "ledger_counts", ("realm", "name", "count"), census, adding("ledger_counts", ("realm", "name"), ("count",))
        )
        if any(count < 0 for _, _, count in census):
            # A row may hold a model's name, which must not outlive its records.
            tx.run("DELETE FROM ledger_counts WHERE realm = ? AND count = 0", [realm])
        self._on_rows(tx, "DELETE FROM records", ("time", "digest"), sorted(self._erased))
        self._on_rows(tx, "UPDATE records SET hidden = 1", ("time", "digest"), sorted(self._newly_hidden))
        self._on_rows(tx, "UPDATE records SET hidden = 0", ("time", "digest"), sorted(self._newly_shown))
        if spans := self.new_spans:
            row = (realm, epoch, max(spans)[0], time.time_ns(), len(spans), pack_addresses(spans))
            tx.insert("arrivals", ("realm", "epoch", "last", "folded_at", "size", "refs"), [row])

    def _on_rows(self, tx: Transaction, statement: str, key: Sequence[str], rows: Sequence[Sequence[int]]) -> None:
        if rows:
            chosen, parameters = tx.integers(key, rows)
            tx.run(f"{statement} WHERE realm = ? AND ({', '.join(key)}) IN {chosen}", [self._realm, *parameters])


@lru_cache(maxsize=4096)
def _interned(dimensions: Dimensions) -> tuple[int, str]:
    body = msgspec.json.encode(dict(dimensions), order="sorted")
    return hash64(body), body.decode()
