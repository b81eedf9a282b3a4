"""Connections to PostgreSQL that never wait long for a server that is gone or hung, and what to say when they fail."""

import logging
import math
import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, Self

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from mapping.model.errors import UserError
from storage.engines.protocol import Row
from storage.errors import DataRejectedError, StoreAwayError, StoreError

# For statements that take milliseconds on a healthy server. Others may take long, while the server answers probes.
QUICK_SECONDS = 5.0
PROBE_AFTER_SECONDS = 1.0
WATCH_SECONDS = 0.25
_BUSY_SECONDS = 3.0
Use = Literal["read", "write", "lock", "probe"]
# Each use has connections of its own, so that slow reports cannot keep exports from being stored.
_POOL_SIZES: dict[Use, int] = {"read": 6, "write": 3, "lock": 3, "probe": 3}
# The URL overrides these. Keep-alives end a connection whose peer vanished in a failover.
_DEFAULTS = {
    "application_name": "looptally",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}

# The pool's log lines quote the errors of libpq.
logging.getLogger("psycopg.pool").disabled = True


class _NumericLoader(Loader):
    """SUM over bigint is numeric here and an integer in SQLite."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


class _Endpoint(NamedTuple):
    """The names are those of libpq's options."""

    host: str
    hostaddr: str
    port: int


class WatchedConnection(psycopg.Connection[Row]):
    """A connection that another thread can cut, and that shows how long its statement has waited."""

    _waits_since = deadline = math.inf  # of the running statement, on the monotonic clock
    was_cut = False
    server: _Endpoint  # a URL may name several
    _socket: socket.socket

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        # A prepared statement would keep the plan that suited the table while it was empty.
        connection = super().connect(conninfo, **options, autocommit=True, prepare_threshold=None)
        # A duplicate, since libpq may close its own descriptor and another socket may then get that number.
        connection._socket = socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        connection.server = _Endpoint(connection.info.host, connection.info.hostaddr, connection.info.port)
        connection.adapters.register_loader("numeric", _NumericLoader)
        return connection

    def run(
        self, sql: str, values: Sequence[object] | None = None, seconds: float = QUICK_SECONDS
    ) -> psycopg.RawCursor[Row]:
        self._waits_since, self.deadline = time.monotonic(), time.monotonic() + seconds
        try:
            return psycopg.RawCursor(self).execute(sql.encode(), values)
        except psycopg.OperationalError:
            if self.was_cut:
                raise ConnectionTimeout from None
            raise
        finally:
            self._waits_since = self.deadline = math.inf

    def has_waited(self, seconds: float) -> bool:
        return time.monotonic() - self._waits_since >= seconds

    def value(self, select: str, values: Sequence[object] | None = None) -> Any:
        """Return the first column of the first row, or None."""
        row = self.run(select, values).fetchone()
        return row[0] if row else None

    def roll_back_or_close(self) -> None:
        with suppress(psycopg.Error):
            if self.info.transaction_status != TransactionStatus.IDLE:
                self.run("ROLLBACK")
        if self.was_cut or self.info.transaction_status != TransactionStatus.IDLE:
            self.close()

    def cut(self) -> None:
        self.was_cut = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        self._socket.close()


class WatchedPools:
    """One of psycopg's pools for each use, and a watchdog that cuts the connections to a hung server."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = {**_DEFAULTS, **options, "client_encoding": "utf8"}
        self._lent: set[WatchedConnection] = set()
        self._closed = threading.Event()
        self._pools = {
            use: ConnectionPool(
                connection_class=WatchedConnection,
                kwargs=self._options,
                min_size=0,
                max_size=size,
                num_workers=1,
                timeout=_BUSY_SECONDS,
                reconnect_timeout=0,  # the next caller tries again, with no back-off
                open=True,
            )
            for use, size in _POOL_SIZES.items()
        }
        threading.Thread(target=self._watch, name="postgres-watch", daemon=True).start()

    @contextmanager
    def connection(self, use: Use, opening: str) -> Iterator[WatchedConnection]:
        """Run `opening` first, which also shows whether an idle connection outlived its server.

        A transaction that the caller leaves open is rolled back.
        """
        for is_last_try in (False, True):
            connection, is_opened = self._take(use), False
            self._lent.add(connection)
            try:
                connection.run(opening)
                is_opened = True
                yield connection
                return
            except psycopg.Error as error:
                # The connection may lead to a server that has become a standby.
                connection.cut()
                if is_opened or is_last_try or isinstance(error, ConnectionTimeout):
                    raise
                for pool in self._pools.values():
                    pool.drain()
            finally:
                connection.roll_back_or_close()
                self._lent.discard(connection)
                self._pools[use].putconn(connection)

    def close(self) -> None:
        self._closed.set()
        for connection in self._lent.copy():
            connection.cut()
        for pool in self._pools.values():
            pool.close(timeout=WATCH_SECONDS)

    def _take(self, use: Use) -> WatchedConnection:
        """A pool connects in the background, and shows any failure as a time-out. A direct try raises the cause."""
        if not self._lent and not any(pool.get_stats()["pool_available"] for pool in self._pools.values()):
            psycopg.connect(**self._options).close()
        try:
            return self._pools[use].getconn()
        except PoolTimeout:
            if self._pools[use].get_stats()["pool_size"] == _POOL_SIZES[use]:
                raise
        # If this try works, connecting is only slow, as when the first server of the URL is gone.
        psycopg.connect(**self._options).close()
        return self._pools[use].getconn()

    def _watch(self) -> None:
        """A hung server's kernel still acknowledges packets, and its own timeouts hang with it."""
        probed_at = -math.inf
        while not self._closed.wait(WATCH_SECONDS):
            now, hung = time.monotonic(), set[_Endpoint]()
            slow = {each.server for each in self._lent.copy() if each.has_waited(PROBE_AFTER_SECONDS)}
            if slow and now - probed_at > PROBE_AFTER_SECONDS:
                hung, probed_at = set(filter(self._is_hung, slow)), time.monotonic()
            for each in self._lent.copy():
                if now > each.deadline or (each.server in hung and each.has_waited(PROBE_AFTER_SECONDS)):
                    each.cut()

    def _is_hung(self, server: _Endpoint) -> bool:
        """After a failover, another server of the URL would answer in its place."""
        try:
            psycopg.connect(**(self._options | server._asdict())).close()
        except psycopg.Error as error:
            # A refusal is an answer: a server that is full or shutting down still finishes its statements.
            return isinstance(error, ConnectionTimeout)
        return False


_BUSY = "is busy; try again"
_AWAY = "cannot be reached; check that PostgreSQL is running and that --db names it"
_SILENT = "does not answer; check the server and the network"
_ADVICE: dict[type[Exception], str] = {
    errors.ConnectionTimeout: _SILENT,
    PoolTimeout: _BUSY,
    errors.LockNotAvailable: _BUSY,
    errors.DeadlockDetected: _BUSY,
    errors.QueryCanceled: _BUSY,
    errors.DiskFull: "is on a full disk; free some space",
    errors.ReadOnlySqlTransaction: "is read-only; point --db at the primary server",
    errors.InsufficientPrivilege: "denies this user access; make the user the owner of the database",
    errors.DuplicateTable: "has a schema named looptally that is not a looptally store; choose another database",
}
_ABOUT_A_ROW = ("22", "23", "54", "P0")  # the SQLSTATE classes of a bad value, a constraint, a size limit and a trigger
# A refused connection comes with no error code.
_ADVICE_BY_TEXT = {
    r"authentication failed|no password supplied|role .* does not exist": "refused the user name or password",
    r"database .* does not exist": "does not exist; create the database first",
    r"pg_hba\.conf": "does not admit this host or user; check its pg_hba.conf",
    r"too many|connection slots": "has no free connection; raise its max_connections",
    r"certificate|not support SSL": "failed the TLS handshake; check sslmode and sslrootcert in the URL",
    r"invalid .* value": "has an invalid option in its URL",
}


def parse_url(url: str) -> tuple[dict[str, Any], str]:
    """Return the connection options, and a name for the store that is safe to print."""
    try:
        options: dict[str, Any] | None = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        options = None
    user, host, port, name = ((options or {}).get(key, "") for key in ("user", "host", "port", "dbname"))
    # A bare @ or / in a password puts the rest of it into these fields.
    if options is None or "@" in host + name or not re.fullmatch(r"[\d,]*", port):
        raise UserError(
            "the database URL is not valid; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
            " and percent-encode any @, / or % in the password"
        )
    return options, f"postgresql://{user}{'@' if user else ''}{host}{':' if port else ''}{port}/{name}"


def store_error(location: str, error: psycopg.Error) -> StoreError:
    advice = _advice(error)
    kind = DataRejectedError if (error.sqlstate or "").startswith(_ABOUT_A_ROW) else StoreError
    return (StoreAwayError if advice in (_AWAY, _SILENT) else kind)(f"the store {location} {advice}")


def _advice(error: psycopg.Error) -> str:
    """Say what is wrong in our own words, since the library's texts quote URLs and rows."""
    if known := _ADVICE.get(type(error)):
        return known
    if not isinstance(error, psycopg.OperationalError) or (error.sqlstate or "08")[:2] not in ("08", "57"):
        return f"failed with {type(error).__name__}"
    return next((text for pattern, text in _ADVICE_BY_TEXT.items() if re.search(pattern, str(error))), _AWAY)
