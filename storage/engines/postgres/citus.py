"""Citus spreads the tables over several PostgreSQL servers, its workers. All rows of a realm lie on one worker."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Final

import psycopg

from mapping.model.errors import UserError
from storage.delivery import NO_REALM
from storage.engines.postgres.pool import PROBE_AFTER_SECONDS, WATCH_SECONDS, WatchedConnection
from storage.engines.postgres.statements import ColumnTypes
from storage.errors import StoreError, WorkerAwayError

# With one connection to each worker, a reader has one snapshot of it.
PASS_SETTINGS_ON: Final = (
    "SET LOCAL citus.max_adaptive_executor_pool_size = 1; SET LOCAL citus.propagate_set_commands = 'local'"
)
# The coordinator must plan with the parameters, since they choose the worker.
STOP_PASSING_ON: Final = (
    "SET LOCAL citus.propagate_set_commands = 'none'; SET LOCAL plan_cache_mode = force_custom_plan"
)
# Only in this mode can one transaction change both the schema and rows.
ONE_SHARD_AT_A_TIME: Final = "SET LOCAL citus.multi_shard_modify_mode = 'sequential'"
# Citus would copy an empty view to the workers, and then refuse to put it over tables that they lack.
STAY_ON_COORDINATOR: Final = "SET LOCAL citus.enable_ddl_propagation = off"
TABLE_SIZE: Final = (
    "CASE WHEN c.oid IN (SELECT logicalrelid FROM pg_dist_partition)"
    " THEN citus_total_relation_size(c.oid) ELSE pg_total_relation_size(c.oid) END"
)
_COORDINATOR = 0
_WORKERS = f"FROM pg_dist_node WHERE isactive AND noderole = 'primary' AND groupid <> {_COORDINATOR}"


def _is_installed(connection: WatchedConnection) -> bool:
    return bool(connection.value("SELECT 1 FROM pg_extension WHERE extname = 'citus'"))


def is_distributed(connection: WatchedConnection) -> bool:
    return _is_installed(connection) and "realms" in _distributed_tables(connection)


def distribute_new_store(connection: WatchedConnection, tables: ColumnTypes, location: str) -> int:
    """Distribute the store unless that has been done, and return the number of workers."""
    if not _is_installed(connection):
        raise UserError(f"the database {location} has no Citus; run CREATE EXTENSION citus in it, on every node")
    workers: int = connection.value(f"SELECT COUNT(*) {_WORKERS}")
    if not workers:
        raise UserError(f"the cluster {location} has no workers; add them with citus_add_node")
    if not is_distributed(connection):
        connection.run(f"{ONE_SHARD_AT_A_TIME}; LOCK TABLE realm_names")
        if connection.value("SELECT 1 FROM realm_names LIMIT 1"):
            raise UserError(
                f"the store {location} is not empty; distribute a new one, and fill it with `export` and `import`"
            )
        distribute(connection, tables)
        connection.run("SELECT create_distributed_function('instr(text, text)')", seconds=math.inf)
    return workers


def distribute(connection: WatchedConnection, tables: ColumnTypes) -> None:
    """Only for empty tables: Citus would leave the old rows on the coordinator, where erasure does not reach."""
    waiting = {table for table, columns in tables.items() if "realm" in columns} - _distributed_tables(connection)
    for table in sorted(waiting, key=lambda table: (table != "realms", table)):
        sql = "SELECT create_distributed_table($1, 'realm', colocate_with => $2)"
        connection.run(sql, [table, "none" if table == "realms" else "realms"], seconds=math.inf)
        if not connection.value("SELECT 1 FROM pg_index WHERE indrelid = $1::regclass AND indisprimary", [table]):
            # Citus moves shards by logical replication, which then has to find a row by all its columns.
            connection.run(f"ALTER TABLE {table} REPLICA IDENTITY FULL", seconds=math.inf)


def grants_behind_views(connection: WatchedConnection) -> list[str]:
    """Return SQL that renews the grants on the views' tables. Workers know no views, so readers need these grants."""
    rows = connection.run(
        "SELECT format('GRANT SELECT ON %I TO %I', c.relname, r.rolname) FROM pg_class c, aclexplode(c.relacl) a,"
        " pg_roles r WHERE c.oid IN ('facts'::regclass, 'dimensions'::regclass) AND r.oid = a.grantee"
        " AND a.privilege_type = 'SELECT'"
    )
    return [sql for (sql,) in rows]


def _distributed_tables(connection: WatchedConnection) -> set[str]:
    joined = "pg_dist_partition p JOIN pg_class c ON c.oid = p.logicalrelid"
    own = "c.relnamespace = to_regnamespace('looptally') AND p.partmethod = 'h'"
    return {table for (table,) in connection.run(f"SELECT c.relname FROM {joined} WHERE {own}")}


# A probe only connects. A statement would hang on a frozen worker, and so would the request to cancel it.
_BEGIN_PROBING = (
    "BEGIN; SET LOCAL citus.node_connection_timeout = '2s'; SET LOCAL citus.max_cached_connection_lifetime = 0"
)
_SHARDS_MOVE_SECONDS = 30.0

log = logging.getLogger("looptally")


class Workers:
    """Knows which workers do not answer, so that their realms fail at once and hold up no other realm.

    Only the coordinator is asked, since a receiver may have no route to the workers. A node is the number of a group
    in Citus: a worker together with its standbys.
    """

    def __init__(self, ask: Callable[[str], AbstractContextManager[WatchedConnection]], location: str) -> None:
        """`ask` opens a transaction on the coordinator with the given statements."""
        self._ask, self._location = ask, location
        self._nodes: dict[str, tuple[int, float]] = {}  # by realm, each with when it was looked up
        self._away: dict[int, str] = {}  # by node, its address
        self._busy: dict[WatchedConnection, set[int] | None] = {}
        self._noting, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._watch, name="citus-watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def node_of(self, realm: str) -> int:
        if realm == NO_REALM:
            return _COORDINATOR
        known = self._nodes.get(realm)
        if known is None or time.monotonic() - known[1] > _SHARDS_MOVE_SECONDS:
            shard = "get_shard_id_for_distribution_column('looptally.realms', $1::text)"
            placement = f"SELECT groupid FROM pg_dist_placement WHERE shardid = (SELECT {shard})"
            with self._ask("BEGIN") as connection:
                known = self._nodes[realm] = (connection.value(placement, [realm]), time.monotonic())
        return known[0]

    def reaches(self, realm: str) -> bool:
        return not self._away or self.node_of(realm) not in self._away

    def nodes_for(self, realms: Collection[str] | None) -> set[int] | None:
        """Return the workers of these realms, or None for all. Raises WorkerAwayError if one is known to be away."""
        nodes = None if realms is None else set(map(self.node_of, realms))
        self._refuse_if_away(nodes)
        return nodes

    @contextmanager
    def watching(self, connection: WatchedConnection, nodes: set[int] | None) -> Iterator[None]:
        """Cut the connection and raise WorkerAwayError if one of the workers that it needs does not answer."""
        self._busy[connection] = nodes
        try:
            yield
        except psycopg.OperationalError:
            self._refuse_if_away(nodes)
            self._probe()
            self._refuse_if_away(nodes)
            raise
        finally:
            del self._busy[connection]

    def _refuse_if_away(self, nodes: set[int] | None) -> None:
        for node, address in self._away.copy().items():
            if nodes is None or node in nodes:
                raise WorkerAwayError(
                    f"the worker {address} of the store {self._location} does not answer;"
                    " try again, or name only realms on other workers"
                ) from None

    def _watch(self) -> None:
        while not self._closed.wait(WATCH_SECONDS):
            if self._away or any(connection.has_waited(PROBE_AFTER_SECONDS) for connection in self._busy.copy()):
                # The pools' watchdog looks after the coordinator.
                with suppress(StoreError):
                    self._probe()
                self._closed.wait(PROBE_AFTER_SECONDS)

    def _probe(self) -> None:
        with self._ask(_BEGIN_PROBING) as connection:
            listed = connection.run(f"SELECT groupid, nodename, nodeport {_WORKERS}").fetchall()
            for node in self._away.keys() - {node for node, _, _ in listed}:
                self._note(node, "", answers=True)
            for node, host, port in listed:
                answers = connection.value("SELECT citus_check_connection_to_node($1, $2)", [host, port])
                self._note(node, f"{host}:{port}", answers=answers)

    def _note(self, node: int, address: str, *, answers: bool) -> None:
        with self._noting:
            if answers and (known := self._away.pop(node, None)):
                log.info("the worker %s answers again", known)
            elif not answers and node not in self._away:
                log.error("the worker %s does not answer, so its realms cannot be used", address)
                self._away[node] = address
                self._nodes.clear()
        for connection, nodes in self._busy.copy().items():
            if not answers and connection.has_waited(0) and (nodes is None or node in nodes):
                connection.cut()
