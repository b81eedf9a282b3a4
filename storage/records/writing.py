"""Writes what the filter let through.

A writer only stores records, counts their copies, and lists them in a dirty batch (the table `marks`), from which the
ledger is updated later. No writer judges conflicts, so any number of writers can share a store.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mapping.claude_code import plan_limits
from mapping.claude_code.vocabulary import ACTIVE_TIME
from mapping.model.durations import MINUTE, SECOND
from mapping.model.record import API_ERROR, ASSISTANT_RESPONSE, INTERACTION, SUBAGENT_COMPLETED, Point
from storage.delivery import NO_REALM, Delivery, FileProgress
from storage.engines.protocol import IGNORE, Database, Row, Transaction, select_by_keys, upsert
from storage.ledger.evidence import Address, StoredRecord, stored_record
from storage.ledger.intervals import grouped
from storage.ledger.links import text_link
from storage.records.ingest_counts import OUTAGE, add_ingest_counts
from storage.records.packing import MERGING_SERIES, SeriesRow, pack
from storage.records.reading import ADDRESS_COLUMNS, pack_addresses
from storage.records.realms import add_realms, epochs_of
from storage.records.tombstones import leave_out_erased

# A turn is counted (folded) whole each time, so the records of a running turn may wait this long for its end.
LONGEST_DELAY = MINUTE
# The client sends spans and log events apart, each every five seconds, so a turn's last events may follow its end.
_DELAY_AFTER_END = 6 * SECOND
NO_SESSION = 0
# In a dirty batch, an address with this digest is the time at which a counter says that a turn ended.
COUNTED_END = 0
_RECORDS_A_BATCH = 1024
_UNITS_A_BATCH = 32
RECORD_COLUMNS = ("realm", "time", "digest", "shape", "copies", "body")
ADDING_COPIES = "ON CONFLICT (realm, time, digest) DO UPDATE SET copies = records.copies + excluded.copies"
_KEEPING_LARGER_VALUE = (
    "ON CONFLICT (realm, series, time, start) DO UPDATE SET value = excluded.value WHERE excluded.value > points.value"
)


class DirtyBatch(NamedTuple):
    addresses: Sequence[Address]
    scope: int = NO_SESSION  # the hash of the records' session
    due: int = 0  # when to fold the records even if nobody asks


class PackedDeliveries:
    """Deliveries as rows. Every table is written in key order, so that concurrent writers cannot deadlock."""

    def __init__(self, deliveries: Sequence[Delivery]) -> None:
        self.deliveries = deliveries
        self._pack()

    def _pack(self) -> None:
        self.records: dict[Address, StoredRecord] = {}
        self._shapes: dict[tuple[str, int], bytes] = {}
        self._live: defaultdict[str, dict[Address, Row]] = defaultdict(dict)
        self._repeatable: defaultdict[str, dict[Address, Row]] = defaultdict(dict)
        self._series: dict[tuple[str, int], SeriesRow] = {}
        self._points: dict[tuple[str, int, int, int], float] = {}
        self._counted_ends: defaultdict[tuple[str, str], list[Address]] = defaultdict(list)  # by realm and session
        self._ingest_counts: Counter[tuple[str, str, str]] = Counter()
        self._files: dict[tuple[str, int], Row] = {}
        for delivery in self.deliveries:
            self._add_records(delivery)
            self._add_points(delivery.realm, delivery.batch.points)
            self._add_ingest_counts(delivery)
            self._files.update({(delivery.realm, file.id): (delivery.realm, *file) for file in delivery.files})

    def _add_records(self, delivery: Delivery) -> None:
        realm = delivery.realm
        live, repeatable = self._live[realm], self._repeatable[realm]
        observed = repeatable if delivery.may_repeat else live
        for record in delivery.batch.records:
            packed = pack(record)
            member = stored_record(record, packed.digest)
            self.records[address := member.address] = member
            self._shapes[realm, packed.shape_id] = packed.shape
            if record.identity == "history_record":
                repeatable[address] = (realm, packed.time, packed.digest, packed.shape_id, 1, packed.body)
            else:
                copies = observed[address][4] + 1 if address in observed else 1
                observed[address] = (realm, packed.time, packed.digest, packed.shape_id, copies, packed.body)

    def _add_points(self, realm: str, points: Iterable[Point]) -> None:
        for point in points:
            series = SeriesRow.of(point)
            if (known := self._series.setdefault((realm, series.id), series)) != series:
                self._series[realm, series.id] = known.merged(series)
            key = (realm, series.id, point.time, point.start)
            self._points[key] = max(point.value, self._points.get(key, 0.0))
            if point.name == ACTIVE_TIME and ("type", "cli") in point.attributes:
                self._counted_ends[realm, series.session].append((point.start, COUNTED_END))

    def _add_ingest_counts(self, delivery: Delivery) -> None:
        realm, batch, counts = delivery.realm, delivery.batch, self._ingest_counts
        # The status line's reports do not show that the client's telemetry arrives.
        from_client = len(batch.records) + sum(point.name != plan_limits.METRIC for point in batch.points)
        if delivery.signal and from_client:
            counts[realm, "signal", delivery.signal] += from_client
        counts.update({(realm, "drop", reason.value): count for reason, count in batch.dropped.items() if count})
        counts.update({(realm, "refusal", reason): count for reason, count in delivery.refusals.items()})
        if delivery.lost_since:
            counts[realm, OUTAGE, str(delivery.lost_since)] += 1
        counts.update((realm, "version", version) for version in batch.versions)
        counts.update((realm, "switch", switch) for switch in batch.content_switches)

    def commit(self, database: Database) -> int:
        """Write all but what was erased, durably. Return how many records were new. Live exports count as none."""
        realms = sorted({delivery.realm for delivery in self.deliveries} - {NO_REALM})
        with database.writing(realms) as tx:
            add_realms(tx, realms - epochs_of(tx, realms).keys())
            for realm in realms:
                if leave_out_erased(tx, realm, self.deliveries):
                    self._pack()
            return self.write(tx)

    def write(self, tx: Transaction) -> int:
        shapes = [(*key, body) for key, body in sorted(self._shapes.items())]
        tx.insert("shapes", ("realm", "id", "body"), shapes, IGNORE)
        added = sum(self._write_records(tx, realm) for realm in sorted(self._live))
        series = [(realm, *row) for (realm, _), row in sorted(self._series.items())]
        tx.insert("series", ("realm", *SeriesRow._fields), series, MERGING_SERIES)
        points = [(*key, value) for key, value in sorted(self._points.items())]
        tx.insert("points", ("realm", "series", "time", "start", "value"), points, _KEEPING_LARGER_VALUE)
        for (realm, session), ends in self._counted_ends.items():
            add_dirty_batches(tx, realm, [DirtyBatch(ends, text_link(session), time.time_ns() + _DELAY_AFTER_END)])
        upsert(tx, "files", ("realm", "id"), sorted(self._files.values()), replaced=FileProgress._fields[1:])
        add_ingest_counts(tx, self._ingest_counts, time.time_ns())
        return added

    def _write_records(self, tx: Transaction, realm: str) -> int:
        live, repeatable = self._live[realm], self._repeatable[realm]
        new_live = 0
        if any(delivery.is_import for delivery in self.deliveries):
            new_live = len(live) - len(select_by_keys(tx, "records", realm, ADDRESS_COLUMNS, live, "digest"))
        tx.insert("records", RECORD_COLUMNS, [live[address] for address in sorted(live)], ADDING_COPIES)
        # A transcript is read again and again, so its copies mean nothing.
        added = tx.insert("records", RECORD_COLUMNS, [repeatable[address] for address in sorted(repeatable)], IGNORE)
        add_dirty_batches(tx, realm, self._dirty_batches([*live, *(repeatable if added else ())]))
        return added + new_live

    def _dirty_batches(self, addresses: Iterable[Address]) -> Iterator[DirtyBatch]:
        for session, own in grouped(addresses, lambda address: self.records[address].fields.session).items():
            has_end = _may_end_a_turn([self.records[address] for address in own])
            due = time.time_ns() + (_DELAY_AFTER_END if has_end else LONGEST_DELAY)
            yield DirtyBatch(own, text_link(session) if session else NO_SESSION, due)


def _may_end_a_turn(arrived: list[StoredRecord]) -> bool:
    """No event marks a turn's end, so an answer or error that nothing followed stands for the end.

    A transcript's end of a turn does not count, since every reading of a running turn gives one.
    """
    latest = max(each.time for each in arrived)
    return any(
        each.record.type in (INTERACTION, SUBAGENT_COMPLETED)
        or each.fields.hook_event == "Stop"
        or (each.record.type in (ASSISTANT_RESPONSE, API_ERROR) and each.time == latest)
        for each in arrived
    )


def add_dirty_batches(tx: Transaction, realm: str, batches: Iterable[DirtyBatch], *, again: bool = False) -> None:
    """Ask for these records to be counted. With `again`, each record stands for a whole turn's old records."""
    most, rows = _UNITS_A_BATCH if again else _RECORDS_A_BATCH, []
    for addresses, scope, due in batches:
        parts = [addresses[at : at + most] for at in range(0, len(addresses), most)]
        rows += [(realm, len(part), pack_addresses(part), int(again), scope, due) for part in parts]
    tx.insert("marks", ("realm", "size", "refs", "again", "scope", "due"), rows)
