"""Imports files of records: our own export, and OTLP/JSON as the OpenTelemetry Collector writes it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import msgspec

from mapping.claude_code.telemetry import to_canonical
from mapping.filter import names
from mapping.filter.checks import MAX_TIME
from mapping.filter.names import Keep
from mapping.lenient_json import decode_document
from mapping.model.record import Batch, Drop, Erasure
from mapping.reimport import own_attributes, read_batch, read_erasure
from receiver.access import REALM
from receiver.files.documents import FileFault, documents
from receiver.import_writer import ImportWriter
from receiver.limits import MAX_RECORD_BYTES, Refusal, RefusedError
from receiver.otlp.json import JsonRequest
from storage.delivery import DEFAULT_REALM, NO_REALM, Delivery
from storage.store import StoreWriter

_FAULTS_LISTED = 20
_NAME_KEYS_LISTED = 64


class BadLine(NamedTuple):
    file: str
    line: int
    fault: FileFault


@dataclass
class FileReport:
    records_read: int = 0
    records_added: int = 0
    points_read: int = 0
    has_otlp: bool = False
    realms: set[str] = field(default_factory=set)
    names_left_out: set[str] = field(default_factory=set)  # attribute keys
    dropped: Counter[Drop] = field(default_factory=Counter)
    bad_line_count: int = 0
    bad_lines: list[BadLine] = field(default_factory=list)  # the first few


class _Outline(msgspec.Struct):
    """Tells an exported record from an OTLP request, without building either."""

    record_kind: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


_decode_outline = msgspec.json.Decoder(_Outline).decode
_decode_record = msgspec.json.Decoder(dict[str, Any]).decode


class FileImport:
    """With no `realm`, each line goes to the realm that it names. After a StoreError, what was committed stays."""

    def __init__(
        self, store: StoreWriter, realm: str | None, keep: Keep, since: int = 0, until: int = MAX_TIME + 1
    ) -> None:
        self.report = FileReport()
        self._store, self._writer = store, ImportWriter(store)
        self._is_new_store = not store.realms()
        # A file from before a realm was moved would count its records a second time in the old realm.
        self._moved = {} if realm else store.moved_realms()
        self._horizons: dict[str, int] = {}
        self._realm, self._keep, self._since, self._until = realm, keep, since, until
        self._waiting: defaultdict[str, Batch] = defaultdict(Batch)
        self._waiting_items = 0

    def read(self, name: str, file: BinaryIO, advance: Callable[[int], object] = lambda size: None) -> None:
        """`advance` is told the size of each read. Raises OSError."""
        for number, document in documents(file, advance):
            fault = document if isinstance(document, FileFault) else self._read_document(document)
            if fault:
                self.report.bad_line_count += 1
                if len(self.report.bad_lines) < _FAULTS_LISTED:
                    self.report.bad_lines.append(BadLine(name, number, fault))
        self._commit()

    def close(self) -> None:
        """Apply the files' prune horizons. That comes last, since a loop that crosses a horizon has older records."""
        for realm, horizon in self._horizons.items():
            self._store.remember_erasure(realm, Erasure(horizon=horizon))

    def _read_document(self, document: bytes) -> FileFault | None:
        outline = decode_document(_decode_outline, document)
        if outline is None:
            return FileFault.NOT_JSON
        return self._read_exported(document) if len(outline.record_kind) else self._read_request(document)

    def _read_exported(self, document: bytes) -> FileFault | None:
        exported = decode_document(_decode_record, document) if len(document) <= MAX_RECORD_BYTES else None
        if exported is None:
            return FileFault.BAD_RECORD
        is_erasure = exported.get("record_kind") == "erasure"
        realm = self._realm or exported.get("realm", DEFAULT_REALM)
        if not isinstance(realm, str) or not (REALM.fullmatch(realm) or (is_erasure and realm == NO_REALM)):
            return FileFault.BAD_REALM
        if is_erasure:
            return self._add_erasure(realm, read_erasure(exported))
        batch = read_batch([exported], self._keep)
        left_out = self.report.names_left_out
        if batch.dropped[Drop.NAME_NOT_KEPT] and len(left_out) < _NAME_KEYS_LISTED:
            left_out.update(
                key for key in own_attributes(exported) if names.is_name(key) and not self._keep.allows(key)
            )
        return self._add(realm, batch)

    def _add_erasure(self, realm: str, erasure: Erasure | None) -> FileFault | None:
        if erasure is None:
            return FileFault.BAD_RECORD
        self._store.remember_erasure(self._moved.get(realm, realm), Erasure(erasure.tombstones))
        # In a store that has other data, another store's prune would keep everyone's old history out.
        if self._is_new_store:
            self._horizons[realm] = max(erasure.horizon, self._horizons.get(realm, 0))
        return None

    def _read_request(self, document: bytes) -> FileFault | None:
        try:
            request = JsonRequest(None, document)
            batch = to_canonical(request, self._keep)
        except RefusedError as error:
            return FileFault.UNKNOWN_SHAPE if error.refusal is Refusal.NOT_JSON else FileFault.TOO_MUCH
        if not request.signals:
            return FileFault.UNKNOWN_SHAPE
        self.report.has_otlp = True
        return self._add(self._realm or DEFAULT_REALM, batch)

    def _add(self, realm: str, batch: Batch) -> FileFault | None:
        realm = self._moved.get(realm, realm)
        self.report.dropped.update(batch.dropped)
        for item in batch.records:
            if self._since <= item.time < self._until:
                self._batch_with_room(realm).records.append(item)
        for point in batch.points:
            if self._since <= point.time < self._until:
                self._batch_with_room(realm).points.append(point)
        return FileFault.BAD_RECORD if batch.rejected else None

    def _batch_with_room(self, realm: str) -> Batch:
        if self._waiting_items >= self._writer.records_a_commit:
            self._commit()
        self._waiting_items += 1
        return self._waiting[realm]

    def _commit(self) -> None:
        waiting, report = self._waiting, self.report
        self._waiting, self._waiting_items = defaultdict(Batch), 0
        for realm, batch in waiting.items():
            # No signal is named: a file says nothing about what arrives from clients now.
            report.records_added += self._writer.write(Delivery(realm, batch))
            report.records_read += len(batch.records)
            report.points_read += len(batch.points)
            report.dropped.update(batch.dropped)
            report.realms.add(realm)
