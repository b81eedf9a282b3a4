"""The store as the rest of the program sees it: records, and the ledger of requests and turns derived from them.

`Store` opens a store. Code that only reads, writes or does upkeep takes a `StoreReader`, a `StoreWriter` or a
`StoreUpkeep`. Every method is thread-safe, is safe beside other processes on the same store, and may raise StoreError.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from mapping.filter.checks import MAX_TIME
from mapping.model.errors import UserError
from mapping.model.record import Erasure, Point, SafeRecord
from storage.delivery import Delivery, FileStamp
from storage.engines.protocol import Database, Transaction
from storage.errors import DamageError, StoreAwayError, StoreError, WorkerAwayError
from storage.prices.lists import PriceList, table_for
from storage.prices.pricing import replace_price_list, stored_price_list, unpin_prices
from storage.records import ingest_counts, tombstones
from storage.records import reading as records
from storage.records.ingest_counts import EXPECTED, add_ingest_counts, ingest_counts_of
from storage.records.outbox import Outbox, SpanBatch
from storage.records.realms import add_realms, advance_epoch, epochs_of, every_realm, reachable_realms
from storage.records.writing import PackedDeliveries
from storage.reports.report import A, Q, ReadContext, Report
from storage.reports.status import Damage, UnpricedModel, damage, left_to_rebuild, unpriced_models
from storage.updating.erasure import Erased, Eraser, KeptName, drop_unused_dimensions, sessions_starting
from storage.updating.old_ids import rewrite_old_ids
from storage.updating.realms import move_realm, moved_realms, sessions_by_realm
from storage.updating.rebuilding import can_rebuild_in_place, mark_for_repricing, start_rebuild
from storage.updating.repair import repair
from storage.updating.updater import BULK_RECORDS_A_STEP, EVERYTHING, RECORDS_A_STEP, LedgerUpdater, Wanted

# Callers may not import the modules that define these.
__all__ = ["BULK_RECORDS_A_STEP", "RECORDS_A_STEP", "Erased", "KeptName", "SpanBatch", "Wanted"]

T = TypeVar("T")
# How much longer a reader waits for each record that is not counted yet. This is several times the usual need.
_FOLD_SECONDS_A_RECORD = 0.0005
_LONGEST_FOLD_SECONDS = 20


class BaseStore:
    """An open store: its realms, and the catching up of its ledger, which every kind of caller may ask for."""

    def __init__(
        self, location: str, *, create: bool = True, only_reading: bool = False, may_be_away: bool = False
    ) -> None:
        """With `only_reading`, a store that cannot be written is accepted, and then no change to it is kept.

        With `may_be_away`, a server that does not answer is no error yet, and the store is opened at its first use.
        """
        if not create and not store_exists(location):
            raise UserError(f"there is no store at {location} yet; run `looptally setup` or `looptally import` first")
        # Outside `storage`, only tests use the database.
        self.database = _database_at(location, only_reading=only_reading)
        self.location = self.database.location  # safe to print
        self._updater = LedgerUpdater(self.database)
        self._repairing = threading.Lock()
        self._is_beyond_repair = False
        try:
            self._retry_after_repair(partial(rewrite_old_ids, self.database))
        except BaseException as error:
            if not (may_be_away and isinstance(error, StoreAwayError)):
                self.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def realms(self) -> list[str]:
        return self._retry_after_repair(partial(every_realm, self.database))

    def reachable_realms(self) -> list[str]:
        """Leave out the realms on a worker of a cluster that is known not to answer."""
        return self._retry_after_repair(partial(reachable_realms, self.database))

    def with_reachable_realms(self, action: Callable[[list[str]], T]) -> T:
        """Run an action on the reachable realms, and again on fewer if a worker turns out not to answer."""
        realms = self.reachable_realms()
        try:
            return action(realms)
        except WorkerAwayError:
            if self.reachable_realms() == realms:
                raise
        return self.with_reachable_realms(action)

    def catch_up(
        self,
        realms: Sequence[str] | None = None,
        seconds: float | None = None,
        records_a_step: int = RECORDS_A_STEP,
        wanted: Wanted = EVERYTHING,
    ) -> int:
        """Count what was acknowledged before this call. Return how many such records are left when the time is up."""
        return self._retry_after_repair(partial(self._updater.catch_up, realms, seconds, records_a_step, wanted))

    def backlog(self, realms: Sequence[str] | None = None, wanted: Wanted = EVERYTHING) -> int:
        """Return how many records wait to be counted, for the first time or again."""
        return sum(backlog.records for backlog in self._updater.backlog(realms, wanted).values())

    def longest_queue(self) -> int:
        """Return how many new records wait in the realm that has most. A rebuild or a change of prices is not new."""
        return max((backlog.new for backlog in self._updater.backlog().values()), default=0)

    def left_to_rebuild(self) -> int:
        return sum(backlog.rebuilding for backlog in self._retry_after_repair(self._updater.backlog).values())

    @property
    def largest_unit(self) -> int:
        """The most records that the last step of `catch_up` had to count together, and so may have to count again."""
        return self._updater.largest_unit

    @property
    def is_rested(self) -> bool:
        """Whether this process has been idle enough of late to count records before they are due."""
        return time.monotonic_ns() >= self._updater.rests_until

    def repair(self) -> bool:
        """Read the whole store, and set aside what is damaged. Return whether anything was damaged."""
        with self._repairing:
            return repair(self.database)

    def _retry_after_repair(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except DamageError:
            # A repair reads the whole store, so a repair that did not help is not tried at every request.
            if self._is_beyond_repair:
                raise
        try:
            self.repair()
            return action()
        except DamageError:
            self._is_beyond_repair = True
            raise

    def _read(self, query: Callable[[Transaction], T], realms: Sequence[str] | None = None) -> T:
        """Run a query on one snapshot. In a cluster, the query needs only the workers of the realms that it names."""

        def run() -> T:
            with self.database.reading(realms) as tx:
                return query(tx)

        return self._retry_after_repair(run)

    def _read_reachable(self, query: Callable[[Transaction, Sequence[str]], T]) -> T:
        return self.with_reachable_realms(lambda realms: self._read(lambda tx: query(tx, realms), realms))


class StoreReader(BaseStore):
    """Answers questions, each from one snapshot. Reports show only the records that `catch_up` has counted."""

    def ask(self, report: Report[Q, A], query: Q, realms: Sequence[str], pending: int, *, sees_all: bool) -> A:
        """Answer a report. Facts about the whole server are only for a reader who `sees_all` realms."""
        engine, size = self.database.engine, self._size_if_known if sees_all else None
        # A repair or another process may have started a rebuild since `pending` was counted.
        return self._read(
            lambda tx: report.run(ReadContext(tx, realms, pending or left_to_rebuild(tx, realms), engine, size), query),
            realms,
        )

    def needed_by(self, report: Report[Q, A], query: Q, realms: Sequence[str]) -> Wanted:
        return Wanted(self._read(lambda tx: report.scopes(tx, realms, query), realms))

    def pending_after(self, seconds: float, realms: Sequence[str], wanted: Wanted = EVERYTHING) -> int:
        """Catch up for `seconds`, and longer for many new records. If the store cannot be written, it stays behind."""
        try:
            behind = self._retry_after_repair(partial(self._updater.backlog, realms, wanted)).values()
            new_records = sum(backlog.marked for backlog in behind)
            seconds += min(new_records * _FOLD_SECONDS_A_RECORD, _LONGEST_FOLD_SECONDS)
            return self.catch_up(realms, seconds, wanted=wanted) if behind else 0
        except StoreError:
            return self.backlog(realms, wanted)

    def revisions(self, realms: Sequence[str]) -> dict[str, int]:
        """Return, for each realm, a number that grows whenever its ledger changes."""
        return self._read(partial(epochs_of, realms=realms), realms)

    def size(self) -> int:
        return self.database.size()

    def _size_if_known(self) -> int | None:
        try:
            return self.size()
        except WorkerAwayError:
            return None

    def damage(self) -> list[Damage]:
        return self._read_reachable(damage)

    def unpriced_models(self, realms: Sequence[str]) -> list[UnpricedModel]:
        return self._read(partial(unpriced_models, realms=realms), realms)

    def outbox(self, reader: str) -> Outbox:
        return Outbox(self.database, reader)

    def every_record(self, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[SafeRecord]:
        """Yield records in order of time: a record with a key once, and one without as often as it came."""
        with self.database.reading([realm]) as tx:
            yield from records.every_record(tx, realm, since, until)

    def every_point(self, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[Point]:
        with self.database.reading([realm]) as tx:
            yield from records.every_point(tx, realm, since, until)

    def erasure_of(self, realm: str) -> Erasure:
        """Return what the realm keeps out. NO_REALM stands for the realms that do not exist yet."""
        return self._read(partial(tombstones.erasure_of, realm=realm))


class StoreWriter(BaseStore):
    """Takes records in, and knows where the earlier ones came from.

    A write commits all or nothing, returns once it is durable, and leaves out what was pruned or forgotten. A record
    that is written again is not counted again.
    """

    def write(self, deliveries: Sequence[Delivery]) -> int:
        """Return how many records were new, of those from transcripts or from an import."""
        packed = PackedDeliveries(deliveries)
        added = self._retry_after_repair(partial(packed.commit, self.database))
        self._updater.remember(packed.records)
        return added

    def node_of(self, realm: str) -> int:
        """Realms with the same number lie on one server, so their writes succeed or fail together."""
        return self.database.node_of(realm)

    def write_import(self, delivery: Delivery) -> int:
        """Return how many records of any source the store did not have."""
        delivery.is_import = True
        return self.write([delivery])

    def leave_out_erased(self, delivery: Delivery) -> None:
        with self.database.writing([delivery.realm]) as tx:
            tombstones.leave_out_erased(tx, delivery.realm, [delivery])

    def remember_erasure(self, realm: str, erasure: Erasure) -> None:
        """Keep records out from now on, and delete none."""
        with self.database.writing() as tx:
            add_realms(tx, [realm])
            tombstones.add_erasure(tx, realm, erasure)

    def file_stamps(self, realm: str) -> dict[int, FileStamp]:
        """Return the stamp of each imported file, by the file's id."""
        return self._read(lambda tx: records.file_stamps(tx, realm), [realm])

    def file_state(self, realm: str, file_id: int) -> bytes:
        """Return a file's `FileProgress.state`, which is empty for a new file."""
        return self._read(lambda tx: records.file_state(tx, realm, file_id), [realm])

    def live_realms(self) -> dict[str, int]:
        """Return the realms that telemetry was sent to or that a receiver waits for, with their last arrival or 0."""
        live = [each for each in self._read_reachable(ingest_counts_of) if each.kind == EXPECTED or each.is_telemetry]
        return {each.realm: each.last for each in sorted(live, key=lambda each: each.last)}

    def expects_telemetry(self, realm: str) -> bool:
        return any((each.realm, each.kind) == (realm, EXPECTED) for each in self._read_reachable(ingest_counts_of))

    def expect_telemetry(self, realm: str) -> None:
        """Note that a receiver waits for this realm's telemetry, so that imports choose the realm too."""
        with self.database.writing([realm]) as tx:
            add_realms(tx, [realm])
            add_ingest_counts(tx, Counter([(realm, EXPECTED, "")]), 0)

    def sessions_by_realm(self, sessions: Collection[str]) -> dict[str, set[str]]:
        """Return which of these sessions each realm has."""
        if sessions:
            self.catch_up()
        return self._read_reachable(partial(sessions_by_realm, sessions=sessions))

    def moved_realms(self) -> dict[str, str]:
        return self._read_reachable(moved_realms)


class StoreUpkeep(BaseStore):
    """Changes or copies what is already stored. A call that was interrupted can be made again.

    With no `realms`, a method works on the whole store. `prune` and `forget` delete rows, whose bytes stay in the
    files until `scrub`.
    """

    def prune(
        self,
        before: int,
        realms: Sequence[str] = (),
        *,
        dry_run: bool = False,
        stopping: Callable[[], bool] = lambda: False,
    ) -> Erased:
        eraser = Eraser(self.database, self._updater, whole_store=not realms, dry_run=dry_run, stopping=stopping)
        for realm in self._among(realms):
            self._retry_after_repair(partial(eraser.prune, realm, before))
        return eraser.erased

    def forget(self, session_or_name: str | KeptName, realms: Sequence[str] = (), *, dry_run: bool = False) -> Erased:
        eraser = Eraser(self.database, self._updater, whole_store=not realms, dry_run=dry_run)
        for realm in self._among(realms):
            self._retry_after_repair(partial(eraser.forget, realm, session_or_name))
        return eraser.erased

    def scrub(self, *, while_serving: bool) -> None:
        """Remove what erased records left behind: their names in the ledger, and their bytes in the files."""
        for realm in self.realms():
            with self.database.writing() as tx:
                drop_unused_dimensions(tx, realm)
        self._retry_after_repair(lambda: self.database.scrub(while_serving=while_serving))

    def damaged_copies(self) -> list[Path]:
        """Return the copies of the file that repairs have made, which `scrub` does not reach."""
        return self.database.damaged_copies()

    def was_forgotten(self, session: str, realms: Sequence[str] = ()) -> bool:
        chosen, keys = self._among(realms), [tombstones.session_key(session)]
        return self._read(lambda tx: any(tombstones.tombstones_among(tx, realm, keys) for realm in chosen), chosen)

    def sessions_starting(self, prefix: str, realms: Sequence[str] = ()) -> list[str]:
        """Return the ids with this prefix of all sessions that have records or counters."""
        chosen = self._among(realms)
        self.catch_up(chosen)
        return self._read(lambda tx: sessions_starting(tx, chosen, prefix), chosen)

    def last_known_time(self, clock_time: int, *, counting_writes: bool) -> int | None:
        """Return the latest time, up to the clock's, that the store has evidence of, or None for an unused store."""
        query = partial(ingest_counts.last_known_time, clock_time=clock_time, counting_writes=counting_writes)
        return self._read_reachable(query) or None

    def advance_trusted_time(self, now: int) -> None:
        """Note a time that is known to be right, as evidence for `last_known_time`."""
        with self.database.writing(()) as tx:
            ingest_counts.set_trusted_time(tx, now)

    def move_realm(self, source: str, target: str) -> None:
        """Merge one realm into another. A session that was forgotten in either realm is forgotten in both."""
        for realm, other in ((source, target), (target, source)):
            keys = set(self._read(partial(tombstones.erasure_of, realm=other)).tombstones)
            sessions = self.sessions_starting("", [realm]) if keys else []
            forgotten = [session for session in sessions if tombstones.session_key(session) in keys]
            for session in forgotten:
                self.forget(session, [realm])
            if forgotten:
                self.scrub(while_serving=True)
        with self.database.writing() as tx:
            move_realm(tx, source, target)

    def set_prices(self, price_list: PriceList) -> None:
        """The next `catch_up` prices anew every request of a model whose entry was added, changed or removed."""
        former = self._read(stored_price_list, ())
        if former == price_list:
            return

        def has_new_price(model: str) -> bool:
            return table_for(former, model) != table_for(price_list, model)

        realms = self.realms()
        with self.database.writing() as tx:
            replace_price_list(tx, price_list)
            for realm in realms:
                advance_epoch(tx, realm)
                mark_for_repricing(tx, realm, has_new_price, by_operator=True)

    def start_rebuild(self) -> None:
        """Have the next `catch_up` derive the whole ledger again, with today's prices."""
        for realm in self.realms():
            is_sound = self._read(partial(can_rebuild_in_place, realm=realm))
            with self.database.writing() as tx:
                start_rebuild(tx, realm, from_nothing=not is_sound)
                unpin_prices(tx, realm)

    def backup(self, target: Path) -> None:
        def copy() -> None:
            target.write_bytes(b"")
            self.database.backup(target)

        self._retry_after_repair(copy)

    def distribute(self) -> int:
        """Spread an empty store over a cluster's workers, and return their number."""
        return self.database.distribute()

    def _among(self, chosen: Sequence[str]) -> list[str]:
        return [realm for realm in self.realms() if not chosen or realm in chosen]


class Store(StoreReader, StoreWriter, StoreUpkeep):
    """All three interfaces, for the code that opens a store and hands it on."""


def store_exists(location: str) -> bool:
    return _is_url(location) or Path(location).expanduser().exists()


def _is_url(location: str) -> bool:
    return "://" in location


def _database_at(location: str, *, only_reading: bool) -> Database:
    """Choose the engine for a location, and load only that engine's library."""
    if not _is_url(location):
        from storage.engines.sqlite import SqliteDatabase

        return SqliteDatabase(Path(location).expanduser(), only_reading=only_reading)
    if not location.startswith(("postgresql://", "postgres://")):
        raise UserError("--db takes a file path or a URL that starts with postgresql://")
    try:
        from storage.engines.postgres.engine import PostgresDatabase
    except ImportError:
        raise UserError(
            "a PostgreSQL store needs psycopg; install looptally with its extra: pip install '.[postgres]'"
        ) from None
    return PostgresDatabase(location)
