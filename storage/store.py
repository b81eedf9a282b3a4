"""The store as the rest of the program sees it."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Self, TypeVar

import msgspec

from mapping.filter.checks import MAX_TIME
from mapping.model.errors import UserError
from mapping.model.record import Erasure, Point, Record
from storage.delivery import Delivery
from storage.engines.protocol import EACH_REALM, Database, Transaction
from storage.errors import DamageError, StoreError, WorkerAwayError
from storage.prices.lists import PriceList, table_for
from storage.prices.pricing import replace_price_list, stored_price_list
from storage.records import ingest_counts
from storage.records import reading as records
from storage.records.ingest_counts import IngestCount, add_ingest_counts, ingest_counts_of
from storage.records.outbox import Outbox, SpanBatch
from storage.records.realms import add_realms, every_realm, reachable_realms
from storage.records.tombstones import erasure_of, remember, session_key, tombstones_among
from storage.records.writing import DeliveryWriter, PackedDeliveries
from storage.reports.report import A, ForwardStatus, Q, ReadContext, Report, ServerInfo
from storage.reports.status import DamageCount, UnpricedCount, damage, left_to_rebuild, unpriced_models
from storage.updating.erasure import Erased, Eraser, KeptName
from storage.updating.old_ids import rewrite_old_ids
from storage.updating.realms import move_realm, moved_realms
from storage.updating.rebuilding import can_rebuild_in_place, mark_for_repricing, start_rebuild
from storage.updating.repair import repair
from storage.updating.updater import BULK_RECORDS_A_STEP, RECORDS_A_STEP, LedgerUpdater

__all__ = ["BULK_RECORDS_A_STEP", "RECORDS_A_STEP", "Erased", "KeptName", "SpanBatch", "Store", "store_exists"]

T = TypeVar("T")
_EXPORT_PAGE = 2000


class Store:
    """Thread-safe, and safe beside other processes on the same store. Any method may raise StoreError."""

    def __init__(self, location: str, *, create: bool = True, only_reading: bool = False) -> None:
        """With `only_reading`, a store that cannot be written will do; then no change is kept."""
        if not create and not store_exists(location):
            raise UserError(f"there is no store at {location} yet; run `looptally setup` or `looptally import` first")
        self.database = open_database(location, only_reading=only_reading)
        fresh = records.FreshRecords()
        self._deliveries = DeliveryWriter(self.database, fresh)
        self._updater = LedgerUpdater(self.database, fresh)
        self.location = self.database.location  # safe to print
        self.location_for_writers = None if only_reading else location  # it may hold a password
        self._repairing = threading.Lock()
        self._is_beyond_repair = False
        self._retry_after_repair(partial(rewrite_old_ids, self.database))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def ask(
        self,
        report: Report[Q, A],
        query: Q,
        realms: Sequence[str],
        pending: int,
        *,
        sees_all: bool,
        forwarding: Callable[[], ForwardStatus] | None,
    ) -> A:
        server = ServerInfo(
            self.database.engine, self._size_if_known if sees_all else None, forwarding if sees_all else None
        )
        # A repair or another process may have started a rebuild since `pending` was counted.
        return self._read(
            lambda tx: report.run(ReadContext(tx, realms, pending or left_to_rebuild(tx, realms), server), query),
            realms,
        )

    def size(self) -> int:
        return self.database.size()

    def _size_if_known(self) -> int | None:
        try:
            return self.size()
        except WorkerAwayError:
            return None

    def distribute(self) -> int:
        """Spread an empty store over a cluster's workers, and return their number."""
        return self.database.distribute()

    def outbox(self, reader: str) -> Outbox:
        return Outbox(self.database, reader)

    def revisions(self, realms: Sequence[str] | None = None) -> dict[str, int]:
        """Return, for each realm, a number that grows whenever its ledger changes."""
        chosen, epoch = self.realms() if realms is None else realms, "SELECT epoch FROM realms WHERE realm = ?"
        return dict(self._read(lambda tx: tx.rows_of_each(chosen, epoch, [EACH_REALM]), chosen))

    @property
    def largest_unit(self) -> int:
        """How many records the largest unit of the last step had. Folding it again costs that much."""
        return self._updater.largest_unit

    def backlog(self, realms: Sequence[str] | None = None) -> int:
        return sum(backlog.records for backlog in self._updater.backlog(realms).values())

    def longest_queue(self) -> int:
        return self._updater.longest_queue()

    def last_telemetry(self) -> int:
        return max((each.last for each in self._tallies() if _is_telemetry(each)), default=0)

    def _tallies(self) -> list[IngestCount]:
        return self._read_reachable(ingest_counts_of)

    def prepare_import(self, delivery: Delivery, *, fold_ahead: bool) -> PackedDeliveries:
        """Do the work that needs no lock. With `fold_ahead`, that is most of the work of the next `catch_up` too."""
        delivery.is_import = True
        packed = PackedDeliveries([delivery])
        if fold_ahead:
            self._retry_after_repair(partial(self._updater.fold_ahead, delivery.realm, packed.records.values()))
        return packed

    def write_import(self, packed: PackedDeliveries) -> int:
        """Write all but what was pruned or forgotten, and return how many records the store did not have."""
        realm = packed.deliveries[0].realm
        known = self._read(lambda tx: records.load(tx, realm, packed.live_addresses()), [realm])
        new_history = self._retry_after_repair(partial(self._deliveries.write, packed))
        return new_history + len(packed.live_addresses() - {each.address for each in known})

    def _read(self, query: Callable[[Transaction], T], realms: Sequence[str] | None = None) -> T:
        """Run a query on one snapshot. If it names its realms, it needs no other worker of a cluster than theirs."""

        def run() -> T:
            with self.database.reading(realms) as tx:
                return query(tx)

        return self._retry_after_repair(run)

    def _read_reachable(self, query: Callable[[Transaction, Sequence[str]], T]) -> T:
        """Run a query on every realm but those on a worker that turns out to be away."""
        realms = self.reachable_realms()
        try:
            return self._read(lambda tx: query(tx, realms), realms)
        except WorkerAwayError:
            if self.reachable_realms() == realms:
                raise
        return self._read_reachable(query)

    def write(self, deliveries: Sequence[Delivery]) -> int:
        """Write all but what was erased. Return, once it is durable, how many of the transcript records were new."""
        return self._retry_after_repair(partial(self._deliveries.write, PackedDeliveries(deliveries)))

    def catch_up(
        self,
        realms: Sequence[str] | None = None,
        seconds: float | None = None,
        records_a_step: int = RECORDS_A_STEP,
        on_progress: Callable[[int], object] = lambda left: None,
    ) -> int:
        """Count what was acknowledged before this call. Return how many such records are left when the time is up."""
        return self._retry_after_repair(lambda: self._updater.catch_up(realms, seconds, records_a_step, on_progress))

    def pending_after(self, seconds: float, realms: Sequence[str]) -> int:
        """For a reader, a store that cannot be written is no error: the answer is just behind."""
        try:
            return self.catch_up(realms, seconds)
        except StoreError:
            return self.backlog(realms)

    def left_to_rebuild(self) -> int:
        return sum(backlog.rebuilding for backlog in self._retry_after_repair(self._updater.backlog).values())

    def damage(self) -> list[DamageCount]:
        return self._read_reachable(damage)

    def unpriced_models(self, realms: Sequence[str]) -> list[UnpricedCount]:
        return self._read(partial(unpriced_models, realms=realms), realms)

    def repair(self) -> bool:
        """Read the whole store, and set aside what is damaged. Return whether anything was."""
        with self._repairing:
            self._deliveries.forget_what_is_stored()
            return repair(self.database)

    def _retry_after_repair(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except DamageError:
            # A repair reads the whole store, so one that did not help is not tried at every request.
            if self._is_beyond_repair:
                raise
        try:
            self.repair()
            return action()
        except DamageError:
            self._is_beyond_repair = True
            raise

    def realms(self) -> list[str]:
        return self._retry_after_repair(partial(every_realm, self.database))

    def reachable_realms(self) -> list[str]:
        """Leave out those on a worker of a cluster that is known not to answer."""
        return self._retry_after_repair(partial(reachable_realms, self.database))

    def node_of(self, realm: str) -> int:
        """Realms with the same number lie on one server, and so can be written or not together."""
        return self.database.node_of(realm)

    def live_realms(self) -> dict[str, int]:
        """Return the realms that telemetry was sent to or that a receiver waits for, with their last arrival or 0."""
        live = [each for each in self._tallies() if each.kind == "expected" or _is_telemetry(each)]
        return {each.realm: each.last for each in sorted(live, key=lambda tally: tally.last)}

    def expects_telemetry(self, realm: str) -> bool:
        return any((each.realm, each.kind) == (realm, "expected") for each in self._tallies())

    def expect_telemetry(self, realm: str) -> None:
        with self.database.writing([realm]) as tx:
            add_realms(tx, [realm])
            add_ingest_counts(tx, Counter([(realm, "expected", "")]), 0)

    def sessions_by_realm(self, sessions: Collection[str]) -> dict[str, set[str]]:
        """Return which of these sessions each realm has."""
        query = "SELECT session FROM session_activity WHERE realm = ? AND session = ? LIMIT 1"
        if sessions:
            self.catch_up()
        found: dict[str, set[str]] = {}
        for realm, session in self._read_reachable(
            lambda tx, realms: [row for id in sessions for row in tx.rows_of_each(realms, query, [EACH_REALM, id])]
        ):
            found.setdefault(realm, set()).add(session)
        return found

    def move_realm(self, source: str, target: str) -> None:
        """A session that was forgotten in either realm is forgotten in both."""
        for realm, other in ((source, target), (target, source)):
            buried = set(self.erasure_of(other).tombstones)
            sessions = self.sessions_starting("", [realm]) if buried else []
            if [self.forget(session, [realm]) for session in sessions if session_key(session) in buried]:
                self.scrub(while_serving=True)
        with self.database.writing() as tx:
            move_realm(tx, source, target)

    def moved_realms(self) -> dict[str, str]:
        return self._read_reachable(moved_realms)

    def file_stamps(self, realm: str) -> dict[int, int]:
        return dict(self._read(lambda tx: tx.rows("SELECT id, stamp FROM files WHERE realm = ?", [realm]), [realm]))

    def file_state(self, realm: str, file_id: int) -> bytes:
        rows = self._read(
            lambda tx: tx.rows("SELECT state FROM files WHERE realm = ? AND id = ?", [realm, file_id]), [realm]
        )
        return rows[0][0] if rows else b""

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
                # A fold that began with the old list must not commit.
                tx.run("UPDATE realms SET epoch = epoch + 1 WHERE realm = ?", [realm])
                mark_for_repricing(tx, realm, has_new_price, by_operator=True)

    def start_rebuild(self, price_list: PriceList | None = None) -> None:
        """The next `catch_up` does the work, with today's prices."""
        if price_list is not None:
            with self.database.writing() as tx:
                replace_price_list(tx, price_list)
        for realm in self.realms():
            is_sound = self._read(partial(can_rebuild_in_place, realm=realm))
            with self.database.writing() as tx:
                start_rebuild(tx, realm, from_nothing=not is_sound)
                tx.run("DELETE FROM prices WHERE realm = ?", [realm])

    def prune(
        self,
        before: int,
        realms: Sequence[str] = (),
        *,
        dry_run: bool = False,
        stopping: Callable[[], bool] = lambda: False,
    ) -> Erased:
        """Delete the rows. Their bytes stay in the files until `scrub`."""
        eraser = Eraser(self.database, self._updater, whole_store=not realms, dry_run=dry_run, stopping=stopping)
        for realm in self._among(realms):
            self._retry_after_repair(partial(eraser.prune, realm, before))
        return eraser.erased

    def forget(self, session_or_name: str | KeptName, realms: Sequence[str] = (), *, dry_run: bool = False) -> Erased:
        """Delete the rows. Their bytes stay in the files until `scrub`."""
        eraser = Eraser(self.database, self._updater, whole_store=not realms, dry_run=dry_run)
        for realm in self._among(realms):
            self._retry_after_repair(partial(eraser.forget, realm, session_or_name))
        return eraser.erased

    def backup(self, target: Path) -> None:
        def copy() -> None:
            target.write_bytes(b"")
            self.database.backup(target)

        self._retry_after_repair(copy)

    def scrub(self, *, while_serving: bool) -> None:
        """Remove what erased records left behind: their names in the ledger, and their bytes in the files."""
        for realm in self.realms():
            self._updater.drop_unused_dimensions(realm)
        self._retry_after_repair(lambda: self.database.scrub(while_serving=while_serving))

    def damaged_copies(self) -> list[Path]:
        """Return the copies of the file that repairs have made."""
        return self.database.damaged_copies()

    def erasure_of(self, realm: str) -> Erasure:
        """NO_REALM stands for the realms that do not exist yet."""
        return self._read(partial(erasure_of, realm=realm))

    def remember_erasure(self, realm: str, erasure: Erasure) -> None:
        """Keep records out from now on, and delete none."""
        with self.database.writing() as tx:
            add_realms(tx, [realm])
            remember(tx, realm, erasure)

    def last_known_time(self, clock_time: int, *, counting_writes: bool) -> int | None:
        """Return the latest time, up to the clock's, that the store has evidence of. None if it is still unused.

        A write is dated by this machine's clock, so it counts only if asked for, or if nothing was ever erased by age.
        """

        def evidence(tx: Transaction, realms: Sequence[str]) -> int:
            believed = None if counting_writes else ingest_counts.trusted_time(tx)
            return max(
                believed or ingest_counts.last_write(tx, realms) or 0,
                ingest_counts.newest_record(tx, realms, clock_time),
            )

        return min(self._read_reachable(evidence), clock_time) or None

    def advance_trusted_time(self, now: int) -> None:
        with self.database.writing(()) as tx:
            ingest_counts.set_trusted_time(tx, now)

    def was_forgotten(self, session: str, realms: Sequence[str] = ()) -> bool:
        chosen = self._among(realms)
        return self._read(
            lambda tx: any(tombstones_among(tx, realm, [session_key(session)]) for realm in chosen), chosen
        )

    def sessions_starting(self, start: str, realms: Sequence[str] = ()) -> list[str]:
        """Return the ids of the sessions with records or counters that start so."""
        chosen = self._among(realms)
        self.catch_up(chosen)
        with self.database.reading(chosen) as tx:
            rows = [
                row
                for realm in chosen
                for table in ("sessions", "series")
                for row in tx.rows(
                    f"SELECT DISTINCT session FROM {table} WHERE realm = ? AND substr(session, 1, {len(start)}) = ?",
                    [realm, start],
                )
            ]
        return sorted({session for (session,) in rows})

    def every_record(self, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[Record]:
        """Yield one snapshot in order of time: a keyed record once, a keyless one as often as it came."""
        with self.database.reading([realm]) as tx:
            after = (since - 1, MAX_TIME)
            while page := records.scan(tx, realm, after, until, _EXPORT_PAGE):
                for stored in page:
                    yield from [stored.record] * (stored.copies if stored.record.identity == "unavailable" else 1)
                after = page[-1].address

    def every_point(self, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[Point]:
        with self.database.reading([realm]) as tx:
            for series, name, temporality, text in tx.rows(
                "SELECT id, name, temporality, attributes FROM series WHERE realm = ? ORDER BY id", [realm]
            ):
                attributes = tuple(msgspec.json.decode(text).items())
                for start, time, value in tx.rows(
                    "SELECT start, time, value FROM points WHERE realm = ? AND series = ? AND time >= ? AND time <= ?"
                    " ORDER BY time, start",
                    [realm, series, since, until - 1],
                ):
                    yield Point(name, attributes, temporality, start, time, value)

    def _among(self, chosen: Sequence[str]) -> list[str]:
        return [realm for realm in self.realms() if not chosen or realm in chosen]


def _is_telemetry(tally: IngestCount) -> bool:
    return tally.kind == "signal" and tally.name != "history"


def store_exists(location: str) -> bool:
    return is_url(location) or Path(location).expanduser().exists()


def is_url(location: str) -> bool:
    return "://" in location


def open_database(location: str, *, only_reading: bool = False) -> Database:
    if not is_url(location):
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
