"""The embedded engine. It uses apsw: the SQLite inside many Pythons can corrupt a WAL that two processes write."""

import glob
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, count
from pathlib import Path

import apsw
import msgspec

from mapping.model.errors import UserError
from storage.engines.protocol import Database, Row, Transaction, for_realm, values_list
from storage.engines.schema import LEDGER_VERSION, empty_ledger, migrations, start_on_ledger
from storage.errors import DamageError, StoreError, newer_store

_APPLICATION_ID = 0x4C4F4F50
_BUSY_SECONDS = 3.0
# apsw compiles a statement of over 16 KB anew each time, and 128 rows of the widest tables would be that long.
_ROWS_A_STATEMENT = 64
_IDLE_READERS = 4
_LOG_PAGES = 4000
# Rewriting a larger file would hold up exports for more than a second or two.
_VACUUM_WHILE_SERVING_BYTES = 128 * 2**20
_ADVICE: dict[type[Exception], str] = {
    apsw.BusyError: "is locked by another program; close that program or try again",
    apsw.FullError: "is on a full disk; free some space",
    apsw.IOError: "could not be read or written; check the disk and its free space",
    apsw.ReadOnlyError: "is not writable; fix its permissions or choose another with --db",
    apsw.CantOpenError: "cannot be opened; fix its permissions or choose another with --db",
    apsw.NotADBError: "is not a looptally store; choose another file with --db",
    apsw.CorruptError: "is damaged; restore a backup or choose another with --db",
}


class SqliteDatabase(Database):
    engine = "sqlite"

    def __init__(self, path: Path, *, only_reading: bool = False) -> None:
        self.location, self._path = str(path), path
        self._scratch = None
        if only_reading and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
            # Even a reader may have to migrate, fold or repair, so the reader gets a private copy.
            self._scratch = tempfile.TemporaryDirectory(prefix="looptally-")
            self._path = _copy_of(path, Path(self._scratch.name))
        self._write_lock = threading.Lock()
        self._readers: list[apsw.Connection] = []
        self._log_pages = 0
        _create_private(self._path)
        with self._raising_store_errors():
            self._writer = self._connect()
            self._migrate()
            self._writer.execute("PRAGMA cache_size = -12000; PRAGMA journal_size_limit = 33554432").fetchall()
            self._writer.set_wal_hook(self._note_log_size)

    @contextmanager
    def reading(self, realms: Collection[str] | None = None) -> Iterator[Transaction]:
        with self._reader() as connection, _transaction(connection, "BEGIN"):
            yield _SqliteTransaction(connection)

    @contextmanager
    def writing(self, realms: Collection[str] | None = None, *, durable: bool = True) -> Iterator[Transaction]:
        with self._locked_writer() as writer:
            writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            # SQLite does not wait when a read transaction needs to become a write, so take the lock first.
            with _transaction(writer, "BEGIN IMMEDIATE"):
                yield _SqliteTransaction(writer)
        # A sender waits for a durable commit, so the checkpoint is left to the next fold if one comes in time.
        if self._log_pages >= _LOG_PAGES * (2 if durable else 1):
            self._checkpoint()

    def distribute(self) -> int:
        raise UserError("only a PostgreSQL store can be distributed; give --db the URL of a Citus coordinator")

    def set_damaged_pages_aside(self, before_editing: Callable[[], None]) -> dict[str, int]:
        """Move the readable rows of each damaged table into a new table. The old pages stay until the next VACUUM."""
        lost: dict[str, int] = {}
        # This takes two connections, since SQLite lets no transaction write once it has met damage.
        with self._reader() as reader, self._locked_writer() as writer, _transaction(writer, "BEGIN IMMEDIATE"):
            tables = reader.execute("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
            for table in [str(name) for (name,) in tables.fetchall() if not _is_whole(reader, str(name))]:
                before_editing()
                _replace_with_empty(writer, table)
                columns = ", ".join("?" * len(writer.execute(f"PRAGMA table_info({table})").fetchall()))
                writer.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({columns})", _readable_rows(reader, table))
                lost[table] = max(0, _count(reader, table) - _count(writer, table))
        return lost

    def copy_damaged_file(self) -> None:
        """SQLite does the copying, since closing a descriptor of the store would drop this process's locks on it."""
        target = Path(f"{self._path}.damaged-{time.time_ns()}")
        try:
            _create_private(target)
            with (
                self._reader() as source,
                closing(apsw.Connection(str(target))) as copy,
                copy.backup("main", source, "main") as backup,
            ):
                backup.step()
        except StoreError:
            target.unlink(missing_ok=True)
            raise DamageError(
                f"the store {self.location} is damaged, and a repair needs room for a copy beside it; free some space"
            ) from None

    def damaged_copies(self) -> list[Path]:
        return sorted(self._path.parent.glob(f"{glob.escape(self._path.name)}.damaged-{'[0-9]' * 19}"))

    def size(self) -> int:
        size = 0
        for suffix in ("", "-wal"):
            with suppress(OSError):
                size += Path(f"{self._path}{suffix}").stat().st_size
        return size

    def backup(self, target: Path) -> None:
        _create_private(target)
        with self._reader() as source:
            source.execute("VACUUM INTO ?", (str(target),))

    def scrub(self, *, while_serving: bool) -> None:
        with self._locked_writer() as writer:
            # Moving rows between pages leaves copies that `secure_delete` does not reach.
            if not while_serving or self.size() <= _VACUUM_WHILE_SERVING_BYTES:
                writer.execute("VACUUM")
            writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def close(self) -> None:
        with self._write_lock, suppress(apsw.Error):
            while self._readers:
                self._readers.pop().close()
            self._writer.close()
        if self._scratch:
            self._scratch.cleanup()

    @contextmanager
    def _reader(self) -> Iterator[apsw.Connection]:
        with self._raising_store_errors():
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                if len(self._readers) < _IDLE_READERS:
                    self._readers.append(connection)
                else:
                    connection.close()

    def _note_log_size(self, connection: apsw.Connection, name: str, pages: int) -> int:
        """This hook takes the place of SQLite's own checkpoints, which would run under the write lock."""
        self._log_pages = pages
        return apsw.SQLITE_OK

    def _checkpoint(self) -> None:
        """Copy the write-ahead log into the file. If that fails, the commit stands and a later commit tries again."""
        self._log_pages = 0
        with suppress(StoreError), self._reader() as connection:
            connection.execute("PRAGMA wal_checkpoint").fetchall()
            # The log starts anew only once all of it is copied, so copy the rest while no process can write.
            with self._locked_writer() as writer, _transaction(writer, "BEGIN IMMEDIATE"):
                connection.execute("PRAGMA wal_checkpoint").fetchall()

    def _connect(self) -> apsw.Connection:
        connection = apsw.Connection(str(self._path), flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
        connection.set_busy_handler(_wait_for_lock)
        # On macOS, a plain sync leaves the bytes in the drive's cache.
        connection.execute(
            "PRAGMA secure_delete = ON; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON"
        ).fetchall()
        return connection

    def _migrate(self) -> None:
        connection, scripts = self._writer, migrations(self.engine)
        with _transaction(connection, "BEGIN"):
            is_empty = not connection.execute("SELECT 1 FROM sqlite_schema").fetchall()
            is_ours, version = connection.pragma("application_id") == _APPLICATION_ID, connection.pragma("user_version")
        if not is_empty and not is_ours:
            raise apsw.NotADBError
        if version > max(scripts) or (version == max(scripts) and _ledger_version(connection) > LEDGER_VERSION):
            raise newer_store(self.location)
        if connection.readonly("main"):
            raise apsw.ReadOnlyError
        _switch_to_wal(connection)
        if version < max(scripts) or _ledger_version(connection) < LEDGER_VERSION:
            with _transaction(connection, "BEGIN IMMEDIATE"):
                # Another process may have done it while this one waited for the lock.
                for number in range(connection.pragma("user_version") + 1, max(scripts) + 1):
                    connection.execute(scripts[number])
                    connection.pragma("user_version", number)
                if _ledger_version(connection) < LEDGER_VERSION:
                    connection.execute(empty_ledger(self.engine) + start_on_ledger(self.engine))
                connection.pragma("application_id", _APPLICATION_ID)

    @contextmanager
    def _locked_writer(self) -> Iterator[apsw.Connection]:
        with self._raising_store_errors():
            if not self._write_lock.acquire(timeout=_BUSY_SECONDS):
                raise apsw.BusyError
            try:
                yield self._writer
            finally:
                self._write_lock.release()

    @contextmanager
    def _raising_store_errors(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            advice = _ADVICE.get(type(error), f"failed with {type(error).__name__}")
            kind = DamageError if isinstance(error, apsw.CorruptError) else StoreError
            raise kind(f"the store {self.location} {advice}") from None


class _SqliteTransaction:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def rows_of_each(self, realms: Sequence[str], sql: str, parameters: Sequence[object]) -> list[Row]:
        """SQLite runs in this process, so a statement for each realm costs no round trip."""
        return [(realm, *row) for realm in realms for row in self.rows(sql, for_realm(realm, parameters))]

    def run(self, sql: str, parameters: Sequence[object] = ()) -> int:
        self.rows(sql, parameters)
        return self._connection.changes()

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        changed = done = 0
        while done < len(rows):
            # Every statement releases the GIL, so each takes many rows. Powers of two leave few forms to compile.
            size = min(_ROWS_A_STATEMENT, 1 << (len(rows) - done).bit_length() - 1)
            # A failure rolls back the whole transaction anyway, and OR FAIL spares SQLite a journal for each statement.
            sql = f"INSERT OR FAIL INTO {table} ({', '.join(columns)}) {values_list(size, len(columns))} {on_conflict}"
            changed += self.run(sql, list(chain.from_iterable(rows[done : done + size])))
            done += size
        return changed

    def as_table(self, columns: Sequence[str], rows: Collection[Row]) -> tuple[str, list[object]]:
        fields = ", ".join(f"value ->> {at} AS {column}" for at, column in enumerate(columns))
        return f"(SELECT {fields} FROM jsonb_each(?))", [msgspec.json.encode(list(rows)).decode()]

    def wait_for_readers_of(self, table: str) -> None:
        """There is only one writer at a time."""


def _ledger_version(connection: apsw.Connection) -> int:
    return int(connection.execute("SELECT version FROM ledger_version").get)


def _copy_of(path: Path, folder: Path) -> Path:
    try:
        for source in filter(Path.exists, (path, Path(f"{path}-wal"))):
            shutil.copyfile(source, folder / source.name)
    except OSError as error:
        raise StoreError(
            f"the store {path} is read-only and could not be copied for reading: {error.strerror}"
        ) from None
    return folder / path.name


@contextmanager
def _transaction(connection: apsw.Connection, begin: str) -> Iterator[None]:
    connection.execute(begin)
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def _wait_for_lock(tries: int) -> bool:
    # SQLite's own back-off grows to 100 ms, which would miss the short pauses that an import leaves for a server.
    time.sleep(0.001)
    return tries < _BUSY_SECONDS * 900


def _switch_to_wal(connection: apsw.Connection) -> None:
    # When two processes create one store, SQLite fails this at once instead of calling the busy handler.
    for tries in count(step=10):
        try:
            connection.pragma("journal_mode", "WAL")
            return
        except apsw.BusyError:
            if not _wait_for_lock(tries):
                raise


def _create_private(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Exclusive, because closing a descriptor of an open store would drop this process's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError as error:
        raise StoreError(f"cannot create {path} ({error.strerror}); choose a writable place with --db") from None


def _is_whole(connection: apsw.Connection, table: str) -> bool:
    with suppress(apsw.CorruptError):
        return connection.execute(f"PRAGMA integrity_check({table})").fetchall() == [("ok",)]
    return False


def _replace_with_empty(writer: apsw.Connection, table: str) -> None:
    """DROP TABLE would have to walk the damaged pages, so the table is struck from the catalog instead."""
    own = "FROM sqlite_schema WHERE tbl_name = ?"
    definitions = writer.execute(f"SELECT sql {own} AND sql IS NOT NULL ORDER BY type DESC", [table]).fetchall()
    writer.execute(f"PRAGMA writable_schema = ON; DELETE {own}; PRAGMA writable_schema = RESET", [table])
    for (sql,) in definitions:
        writer.execute(str(sql))


def _readable_rows(reader: apsw.Connection, table: str) -> Iterator[Row]:
    """A row may come twice. Reading from both ends gets past one damaged page, and rowids get past any number."""
    has_rowids = not reader.execute("SELECT wr FROM pragma_table_list WHERE name = ?", [table]).get
    key = [name for (name,) in reader.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table])]
    for direction in ("ASC", "DESC"):
        order = ", ".join(f"{column} {direction}" for column in (["rowid"] if has_rowids else key))
        with suppress(apsw.CorruptError, UnicodeDecodeError):
            yield from reader.execute(f"SELECT * FROM {table} ORDER BY {order}")
            return
    if has_rowids and key:
        with suppress(apsw.CorruptError):
            for (rowid,) in reader.execute(f"SELECT rowid FROM {table} ORDER BY {', '.join(key)}"):
                with suppress(apsw.CorruptError, UnicodeDecodeError):
                    yield from reader.execute(f"SELECT * FROM {table} WHERE rowid = ?", [rowid])


def _count(connection: apsw.Connection, table: str) -> int:
    """SQLite counts by the smallest index, which is usually still whole."""
    with suppress(apsw.CorruptError):
        return int(connection.execute(f"SELECT COUNT(*) FROM {table}").get)
    return 0
