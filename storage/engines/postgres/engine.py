"""The shared engine. Any number of processes may use one database; all tables are in the schema `looptally`."""

import math
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import psycopg

from mapping.model.errors import UserError
from storage.engines.postgres import citus
from storage.engines.postgres.citus import Workers
from storage.engines.postgres.pool import Use, WatchedConnection, WatchedPools, parse_url, store_error
from storage.engines.postgres.statements import Statements
from storage.engines.protocol import Database, Transaction
from storage.engines.schema import LEDGER_VERSION, empty_ledger, migrations, start_on_ledger
from storage.errors import newer_store
from storage.hashing import hash64

_SIZE_SECONDS = 60.0
_MIGRATION_LOCK = hash64(b"looptally migration")
# Each transaction repeats its settings, in case of a connection pooler. The workers of a cluster get these too.
# Plans ignore the parameters. Otherwise a realm that the statistics have not seen yet would count as empty, and be
# scanned whole for every key that is looked up.
_SETTINGS = (
    "SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL random_page_cost = 1.1; SET LOCAL jit = off;"
    " SET LOCAL lock_timeout = '3s'"
)
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# The idle limits free the locks of a receiver that froze or lost its network.
_CHANGE = f"{_BEGIN}; SET LOCAL search_path = looptally; SET LOCAL idle_in_transaction_session_timeout = '10s'"
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL search_path = looptally"
_HOLD_LOCK = f"{_BEGIN}; SET LOCAL idle_in_transaction_session_timeout = '60s'"
_TABLES = "FROM pg_class c WHERE c.relnamespace = to_regnamespace('looptally') AND c.relkind = 'r'"


class PostgresDatabase(Database):
    """It opens the store at its first use. It repairs no pages and copies no files: those are the administrator's."""

    engine = "postgres"

    def __init__(self, url: str) -> None:
        options, self.location = parse_url(url)
        self._pools = WatchedPools(options)
        self._workers: Workers | None = None
        self._size, self._sized_at = 0, -math.inf
        self._types: dict[str, dict[str, str]] = {}  # empty until the store has been opened
        self._starting_watch = threading.Lock()

    def reading(self, realms: Collection[str] | None = None) -> AbstractContextManager[Transaction]:
        return self._statements("read", _READ, _SETTINGS, realms)

    def writing(
        self, realms: Collection[str] | None = None, *, durable: bool = True
    ) -> AbstractContextManager[Transaction]:
        settings = f"{_SETTINGS}; SET LOCAL synchronous_commit = {'on' if durable else 'off'}"
        return self._statements("write", _CHANGE, settings, realms)

    def node_of(self, realm: str) -> int:
        return self._workers.node_of(realm) if self._workers else 0

    def reaches(self, realm: str) -> bool:
        return not self._workers or self._workers.reaches(realm)

    def distribute(self) -> int:
        with self._transaction("write", _CHANGE) as connection:
            connection.run(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})", seconds=math.inf)
            workers = citus.distribute_new_store(connection, self._types, self.location)
        self._watch_workers()
        return workers

    @contextmanager
    def folding(self, realm: str) -> Iterator[bool]:
        key = hash64(f"looptally folding {realm}".encode())
        # No COMMIT: what was done under the lock stands, even if the lock was lost meanwhile.
        with self._connection("lock", _HOLD_LOCK) as connection:
            # With no parameter, no snapshot outlives the statement and holds back vacuuming.
            yield connection.value(f"SELECT pg_try_advisory_xact_lock({key})")

    def size(self) -> int:
        if not self._workers:
            return self._sum_of_tables("pg_total_relation_size(c.oid)")
        # Asking every shard takes longer than all the rest of a status.
        if time.monotonic() - self._sized_at > _SIZE_SECONDS:
            self._size, self._sized_at = self._sum_of_tables(citus.TABLE_SIZE), time.monotonic()
        return self._size

    def backup(self, target: Path) -> None:
        raise UserError("back up a PostgreSQL store with its own tool: pg_dump --schema looptally --format custom")

    def scrub(self, *, while_serving: bool) -> None:
        """Never VACUUM FULL, which would lock out other receivers. While serving, autovacuum does the work."""
        if not while_serving:
            tables = ", ".join(f"looptally.{table}" for table in self._types)
            with self._connection("write", "SELECT 1") as connection:
                # The statistics hold samples of the values too.
                connection.run(f"VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false) {tables}", seconds=math.inf)

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        self._pools.close()

    def _sum_of_tables(self, size: str) -> int:
        with self.reading() as tx:
            return int(tx.rows(f"SELECT COALESCE(SUM({size}), 0) {_TABLES}")[0][0])

    def _open(self) -> None:
        # Most commands only read, and so need no connection but this one.
        with self._transaction("read", _CHANGE) as connection:
            self._migrate(connection)
            types = _column_types(connection)
            if citus.is_distributed(connection):
                self._watch_workers()
        self._types = types

    def _watch_workers(self) -> None:
        with self._starting_watch:
            self._workers = self._workers or Workers(partial(self._transaction, "probe"), self.location)

    def _migrate(self, connection: WatchedConnection) -> None:
        scripts = migrations(self.engine)
        if _version(connection) < max(scripts) or _ledger_version(connection) < LEDGER_VERSION:
            connection.run(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})", seconds=math.inf)
        # Another process may have done it while this one waited for the lock.
        version = _version(connection)
        if version > max(scripts) or (version == max(scripts) and _ledger_version(connection) > LEDGER_VERSION):
            raise newer_store(self.location)
        is_distributed = citus.is_distributed(connection)
        connection.run(citus.ONE_SHARD_AT_A_TIME if is_distributed else citus.STAY_ON_COORDINATOR)
        # Not IF NOT EXISTS, which needs the right to create schemas even when an administrator has made this one.
        if not connection.value("SELECT 1 FROM pg_namespace WHERE nspname = 'looptally'"):
            connection.run("CREATE SCHEMA looptally")
        for number in range(version + 1, max(scripts) + 1):
            connection.run(scripts[number], seconds=math.inf)
            connection.run("INSERT INTO migrations (version) VALUES ($1)", [number])
        if _ledger_version(connection) < LEDGER_VERSION:
            grants = citus.grants_behind_views(connection) if is_distributed else []
            connection.run(empty_ledger(self.engine), seconds=math.inf)
            if is_distributed:
                citus.distribute(connection, _column_types(connection))
            for sql in [*grants, start_on_ledger(self.engine)]:
                connection.run(sql, seconds=math.inf)

    @contextmanager
    def _statements(self, use: Use, begin: str, settings: str, realms: Collection[str] | None) -> Iterator[Transaction]:
        if not self._types:
            self._open()
        if not self._workers:
            with self._transaction(use, f"{begin}; {settings}") as connection:
                yield Statements(connection, self._types, is_distributed=False)
            return
        nodes, begin = self._workers.nodes_for(realms), f"{begin}; {citus.PASS_SETTINGS_ON}"
        with self._connection(use, begin) as connection, self._workers.watching(connection, nodes):
            # The settings go in a call of their own, since Citus sends its workers the whole text of the call.
            connection.run(settings)
            connection.run(citus.STOP_PASSING_ON)
            yield Statements(connection, self._types, is_distributed=True)
            connection.run("COMMIT")

    @contextmanager
    def _transaction(self, use: Use, begin: str) -> Iterator[WatchedConnection]:
        with self._connection(use, begin) as connection:
            yield connection
            connection.run("COMMIT")

    @contextmanager
    def _connection(self, use: Use, opening: str) -> Iterator[WatchedConnection]:
        try:
            with self._pools.connection(use, opening) as connection:
                yield connection
        except psycopg.Error as error:
            raise store_error(self.location, error) from None


def _version(connection: WatchedConnection) -> int:
    # Read from the catalog's tables, since the catalog's cache may not show yet what another process has just made.
    if not connection.value(f"SELECT 1 {_TABLES} AND c.relname = 'migrations'"):
        return 0
    return int(connection.value("SELECT COALESCE(MAX(version), 0) FROM looptally.migrations"))


def _ledger_version(connection: WatchedConnection) -> int:
    return int(connection.value("SELECT version FROM looptally.ledger_version"))


def _column_types(connection: WatchedConnection) -> dict[str, dict[str, str]]:
    types: dict[str, dict[str, str]] = {}
    for table, column, type in connection.run(
        "SELECT t.relname, a.attname, format_type(a.atttypid, NULL) FROM pg_attribute a"
        f" JOIN (SELECT c.oid, c.relname {_TABLES}) t ON t.oid = a.attrelid WHERE a.attnum > 0"
    ):
        types.setdefault(table, {})[column] = type
    return types
