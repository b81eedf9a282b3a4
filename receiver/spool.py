"""Keeps filtered exports on the receiver's disk while PostgreSQL does not take them, and replays them afterwards.

A row is deleted only after the store has committed it. So a row may be replayed twice, as may an export whose commit
had an unknown outcome. `Delivery.may_repeat` makes that harmless, and lets several processes share one spool.
"""

import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import apsw
import msgspec

from mapping.canonical import batch_to_json
from mapping.filter.names import Keep
from mapping.model.durations import SECOND
from mapping.model.record import Batch, Drop
from mapping.reimport import read_batch
from receiver.background import BackgroundThread, FailureLog
from storage.delivery import Delivery
from storage.errors import DataRejectedError, StoreError, WorkerAwayError
from storage.store import BaseStore, StoreWriter

# Deleted rows leave no bytes behind, and the file shrinks. AUTOINCREMENT keeps a deleted row's id from being reused.
_SETUP = """
PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS exports (
    id INTEGER PRIMARY KEY AUTOINCREMENT, realm TEXT, size INTEGER, details BLOB, body BLOB
);
CREATE INDEX IF NOT EXISTS exports_by_realm ON exports (realm, id, size);
"""
_BUSY_MILLISECONDS = 3000
_RECORDS_A_REPLAY = 1000
_PAUSE_SECONDS = 1.0
# An export holds the events of the seconds before it.
_EXPORT_PERIOD = 10 * SECOND


class _Details(msgspec.Struct):
    """The parts of a delivery that the export format has no place for."""

    signal: str | None
    lost_since: int | None
    refusals: dict[str, int]
    dropped: dict[Drop, int]
    versions: set[str]
    content_switches: set[str]


class _KeepAll(Keep):
    """The names in a spool have already passed the `--keep` of the receiver that took them."""

    def allows(self, key: str) -> bool:
        return True


def spool_file(data_folder: Path, store: BaseStore) -> Path:
    """Each database has a spool of its own, so that no export ends up in another store."""
    address = store.location.partition("://")[2].rpartition("@")[2]
    return data_folder / f"spool-{sha256(address.encode()).hexdigest()[:16]}.db"


class Spool:
    """The file: a SQLite database with a row for each export. Thread-safe. Every method may raise StoreError."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        with self._using():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._connection = apsw.Connection(str(path))
            self._connection.set_busy_timeout(_BUSY_MILLISECONDS)
            self._connection.execute(_SETUP).fetchall()

    def close(self) -> None:
        self._connection.close()

    def records(self) -> dict[str, int]:
        """Return how many records and counter points wait, by realm."""
        with self._using():
            return dict(self._connection.execute("SELECT realm, SUM(size) FROM exports GROUP BY realm"))

    def file_size(self) -> int:
        with self._using():
            return self._path.stat().st_size

    def add(self, deliveries: Sequence[Delivery]) -> None:
        """Return once the deliveries are durable."""
        rows = [_to_row(delivery) for delivery in deliveries]
        with self._using(), self._connection:
            self._connection.executemany("INSERT INTO exports VALUES (NULL, ?, ?, ?, ?)", rows)

    def replay(self, realm: str, store: StoreWriter) -> Iterator[int]:
        """Move the realm's exports to the store, and yield the number of records of each transaction.

        A damaged or rejected export stays. Its error is raised last, so that the export holds up no other.
        """
        after, room, rejection = 0, _RECORDS_A_REPLAY, None
        while rows := self._oldest(realm, after, room):
            try:
                store.write([_from_row(realm, details, body) for _, _, details, body in rows])
            except DataRejectedError as error:
                if len(rows) == 1:
                    after, rejection = rows[0][0], error
                room = 1
                continue
            with self._using():
                self._connection.executemany("DELETE FROM exports WHERE id = ?", [row[:1] for row in rows])
            room = min(2 * room, _RECORDS_A_REPLAY)
            yield sum(size for _, size, _, _ in rows)
        if rejection:
            raise rejection

    def _oldest(self, realm: str, after: int, room: int) -> list[Any]:
        rows: list[Any] = []
        select = "SELECT id, size, details, body FROM exports WHERE realm = ? AND id > ? ORDER BY id"
        with self._using(), closing(self._connection.execute(select, [realm, after])) as cursor:
            while room > 0 and (row := cursor.fetchone()):
                rows.append(row)
                room -= 1 + row[1]
        return rows

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (apsw.Error, OSError) as error:
            raise StoreError(f"the spool {self._path} cannot be used ({type(error).__name__})") from None


def _to_row(delivery: Delivery) -> tuple[str, int, bytes, bytes]:
    batch = delivery.batch
    details = _Details(
        delivery.signal, delivery.lost_since, delivery.refusals, batch.dropped, batch.versions, batch.content_switches
    )
    body = zlib.compress(batch_to_json(batch), level=1)
    return delivery.realm, len(batch.records) + len(batch.points), msgspec.json.encode(details), body


def _from_row(realm: str, encoded_details: bytes, body: bytes) -> Delivery:
    """The records take an import's way in, so they are checked again, and what was erased meanwhile stays out."""
    try:
        details = msgspec.json.decode(encoded_details, type=_Details)
        documents = msgspec.json.decode(zlib.decompress(body))
    except (msgspec.DecodeError, zlib.error, TypeError, UnicodeError):
        raise DataRejectedError("an export in the spool is damaged") from None
    batch = read_batch(documents, _KeepAll())
    batch.dropped.update(details.dropped)
    batch.versions, batch.content_switches = details.versions, details.content_switches
    refusals = Counter(details.refusals)
    return Delivery(
        realm, batch, details.signal, refusals, is_import=True, may_repeat=True, lost_since=details.lost_since
    )


class SpoolingWriter(BackgroundThread):
    """Writes to the store, or else to the spool, which a thread empties whenever the store answers.

    After one failure, exports go straight to the spool until that thread gets through, since a hung server would keep
    each of them waiting for seconds.
    """

    def __init__(self, store: StoreWriter, spool: Spool, max_bytes: int, on_commit: Callable[[int], None]) -> None:
        self._store, self.spool, self._max_bytes, self._on_commit = store, spool, max_bytes, on_commit
        self.is_away = False
        self._marked_realms: set[str] = set()
        self.failures = FailureLog("%s; exports wait in the spool", "the spool is empty again")
        super().__init__("spool")

    def node_of(self, realm: str) -> int:
        try:
            return 0 if self.is_away else self._store.node_of(realm)
        except StoreError as error:
            self.note_failure(error)
            return 0

    def notice(self, records: int) -> None:
        if not self.is_away:
            self._on_commit(records)

    def write(self, deliveries: Sequence[Delivery]) -> None:
        """Return once the deliveries are durable in either place. Raises StoreError."""
        if not self.is_away:
            try:
                self._store.write(deliveries)
                return
            except StoreError as error:
                self.note_failure(error)
        if self.spool.file_size() < self._max_bytes:
            self.spool.add(deliveries)
            return
        # The mark goes into the spool, past its limit, so that a kill cannot hide the loss.
        unmarked = {each.realm for each in deliveries if each.signal and not each.is_import} - self._marked_realms
        self.spool.add([Delivery(realm, Batch(), lost_since=time.time_ns() - _EXPORT_PERIOD) for realm in unmarked])
        self._marked_realms |= unmarked
        raise (StoreError if self.is_away else WorkerAwayError)(f"{self.failures.reason}, and the spool is full")

    def note_failure(self, error: Exception) -> None:
        self.failures.failed(error)
        # An absent worker's realms and rejected rows are refused at once, and the store still takes the rest.
        if isinstance(error, StoreError) and not isinstance(error, WorkerAwayError | DataRejectedError):
            self.is_away = True

    def _run(self) -> None:
        while not self._closing.wait(_PAUSE_SECONDS):
            try:
                if self.is_away:
                    self._store.write([])
                    self.is_away = False
                emptied = [self._replay(realm) for realm in self.spool.records()]
                if all(emptied) and not self.is_away:
                    self.failures.worked()
            except Exception as error:
                self.note_failure(error)

    def _replay(self, realm: str) -> bool:
        """Return whether the realm has nothing left. A realm that fails holds up no other."""
        try:
            for records in self.spool.replay(realm, self._store):
                self._marked_realms.discard(realm)
                self._on_commit(records)
                if self._closing.is_set() or self.is_away:
                    return False
        except Exception as error:
            self.failures.failed(error)
            return False
        return True
