"""Replaces the stored ledger of some units with a newly folded one."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Final

import msgspec

from mapping import record
from mapping.packing import hash64
from storage.database import Row, Transaction
from storage.deliveries import IGNORE
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import Ref, Seen
from storage.ledger.fold import Ledger
from storage.ledger.links import text_link
from storage.ledger.measures import AT
from storage.ledger.presence import presences
from storage.ledger.reach import reach_of
from storage.records import pack_refs
from storage.rollups import FACT_COLUMNS, RollupChange, adding
from storage.units import Unit, posts_of

# Tables whose rows belong to one unit and are replaced with it.
_UNIT_TABLES: Final = {
    "units": ("realm", "unit", "first", "census", "members"),
    "loops": (
        *("realm", "unit", "n", "scope", "reach_start", "reach_end", "state", "strays"),
        *("id", "first_seen", "cost", "duration", "tags", "summary"),
    ),
    "presence": ("realm", "unit", "n", "session", "process", "first", "last", "runs"),
    "conflicts": ("realm", "unit", "n", "time", "digest", "refs"),
}
LEDGER_TABLES: Final = (
    *_UNIT_TABLES,
    *("links", "census", "facts", "sums", "session_sums", "tool_bins", "dimension_bins", "dimensions", "prices"),
)
_encode = msgspec.msgpack.Encoder().encode
_decode_census = msgspec.msgpack.Decoder(dict[str, int]).decode


def loop_id(realm: str, link: int) -> int:
    """The same turn sent to two realms gets two ids. Applied to an id, this gives the link back."""
    return link ^ text_link(realm)


class LedgerChange:
    """All rows are made while reading, so that the write transaction is short."""

    def __init__(self, tx: Transaction, realm: str, next_unit: int, units: Sequence[Unit]) -> None:
        self.next_unit, self._realm = next_unit, realm
        self.new_spans: list[Ref] = []
        self.prices: Mapping[str, str] = {}
        self._replaced = [(stored.id,) for unit in units for stored in unit.stored]
        self._rows: dict[str, list[Row]] = {table: [] for table in _UNIT_TABLES}
        self._facts: list[Row] = []
        self._dimensions: dict[int, str] = {}
        self._posted: list[Row] = []
        self._unposted: list[tuple[int, int]] = []
        self._erased: list[Ref] = []
        self._hidden: tuple[list[Ref], list[Ref]] = ([], [])
        self._census: Counter[str] = Counter()
        for unit in units:
            self._add(unit)
        self._posted.sort(key=itemgetter(1))
        old_facts = self._old_facts(tx)
        # A growing loop keeps most of its facts, and those need no writing.
        self._removed = list(old_facts.difference(self._facts)) if old_facts else []
        self._facts = [fact for fact in self._facts if fact not in old_facts] if old_facts else self._facts
        self._rollups = RollupChange(realm, self._facts, self._removed)

    def _add(self, unit: Unit) -> None:
        assert unit.ledger is not None
        members, evidence = unit.folded, unit.ledger.evidence
        # A growing transcript ends anew at every reading; the earlier ends say nothing more.
        stale = {seen.ref for seen in evidence.outranked if seen.record.type == record.SESSION_ENDED}
        self._erased += unit.erased | stale
        members = {ref: seen for ref, seen in members.items() if ref not in stale} if stale else members
        unit_id = self._relink(unit, members)
        known = {seen.ref for stored in unit.stored for seen in stored.members}
        self.new_spans += [ref for ref, seen in members.items() if seen.record.end and ref not in known]
        hidden = {seen.ref for seen in members.values() if seen.hidden}
        outranked = {seen.ref for seen in evidence.outranked} - stale
        self._hidden[False].extend(hidden - outranked)
        self._hidden[True].extend(outranked - hidden)
        for stored in unit.stored:
            self._census.subtract(_decode_census(stored.census))
        if members:
            self._census.update(evidence.census)
            self._rows["units"].append(
                (self._realm, unit_id, min(members)[0], _encode(evidence.census), pack_refs(members))
            )
            self._add_ledger(unit_id, unit.ledger)

    def _relink(self, unit: Unit, members: dict[Ref, Seen]) -> int:
        """The largest stored unit lends its id, so that only the links of the others have to move."""
        keeper = max(unit.stored, key=lambda stored: len(stored.members), default=None)
        unit_id = keeper.id if keeper else self.next_unit
        self.next_unit += keeper is None
        posts = unit.posts
        for stored in unit.stored:
            if stored is not keeper or unit.erased:
                self._unposted += [(link, stored.id) for link in posts_of(stored.members)]
                posts = posts | posts_of(seen for seen in stored.members if seen.ref in members)
        self._posted += zip(repeat(self._realm), posts, repeat(unit_id))
        return unit_id

    def _add_ledger(self, unit_id: int, ledger: Ledger) -> None:
        realm, rows = self._realm, self._rows
        for n, fact in enumerate(ledger.facts):
            dimensions_id, body = _interned(fact.dimensions)
            self._dimensions[dimensions_id] = body
            where = (realm, unit_id, n, fact.time, fact.session, dimensions_id)
            self._facts.append((*where, fact.tool, fact.outcome, fact.execution_ms, fact.wait_ms, *fact.measures))
        for n, loop in enumerate(ledger.loops):
            summary = loop.summary
            priced = summary.measures[AT["cost_reported"]] or summary.measures[AT["cost_estimated"]]
            cost = summary.measures[AT["cost"]] if priced else -1
            duration = summary.interval[1] - summary.interval[0] if summary.interval else -1
            sorting = (loop_id(realm, summary.link), summary.first_seen, cost, duration)
            rows["loops"].append(
                (realm, unit_id, n, *reach_of(loop), *sorting, "".join(sorted(loop.tags)), _encode(summary))
            )
        for n, (*presence, runs) in enumerate(presences(ledger.evidence.observations)):
            rows["presence"].append((realm, unit_id, n, *presence, _encode(runs) if runs else None))
        for n, variants in enumerate(ledger.evidence.conflicts):
            rows["conflicts"].append((realm, unit_id, n, *variants[0].ref, pack_refs(seen.ref for seen in variants)))

    def _old_facts(self, tx: Transaction) -> set[Row]:
        if not self._replaced:
            return set()
        units, parameters = tx.integers(("unit",), self._replaced)
        sql = f"SELECT {', '.join(FACT_COLUMNS)} FROM facts WHERE realm = ? AND unit IN {units}"
        return set(tx.rows(sql, [self._realm, *parameters]))

    def apply(self, tx: Transaction, epoch: int) -> None:
        realm = self._realm
        for table, columns in _UNIT_TABLES.items():
            self._on_rows(tx, f"DELETE FROM {table}", ("unit",), self._replaced)
            tx.insert(table, columns, self._rows[table])
        self._on_rows(tx, "DELETE FROM links", ("link", "unit"), self._unposted)
        tx.insert("links", ("realm", "link", "unit"), self._posted, IGNORE)
        self._on_rows(tx, "DELETE FROM facts", ("unit", "n"), [fact[1:3] for fact in self._removed])
        tx.insert("facts", FACT_COLUMNS, self._facts)
        tx.insert("dimensions", ("realm", "id", "body"), [(realm, *row) for row in self._dimensions.items()], IGNORE)
        self._rollups.apply(tx)
        census = [(realm, name, count) for name, count in self._census.items() if count]
        tx.insert("census", ("realm", "name", "count"), census, adding("census", ("realm", "name"), ("count",)))
        tx.insert("prices", ("realm", "model", "sheet"), [(realm, *row) for row in self.prices.items()], IGNORE)
        self._on_rows(tx, "DELETE FROM records", ("time", "digest"), sorted(self._erased))
        for hidden, refs in enumerate(self._hidden):
            self._on_rows(tx, f"UPDATE records SET hidden = {hidden}", ("time", "digest"), sorted(refs))
        if spans := self.new_spans:
            row = (realm, epoch, max(spans)[0], time.time_ns(), len(spans), pack_refs(spans))
            tx.insert("arrivals", ("realm", "epoch", "last", "folded_at", "size", "refs"), [row])

    def _on_rows(self, tx: Transaction, statement: str, key: Sequence[str], rows: Sequence[Sequence[int]]) -> None:
        if rows:
            chosen, parameters = tx.integers(key, rows)
            tx.run(f"{statement} WHERE realm = ? AND ({', '.join(key)}) IN {chosen}", [self._realm, *parameters])


@lru_cache(maxsize=4096)
def _interned(dimensions: Dimensions) -> tuple[int, str]:
    body = msgspec.json.encode(dict(dimensions), order="sorted")
    return hash64(body), body.decode()
