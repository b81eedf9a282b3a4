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


def is_installed(connection: WatchedConnection) -> bool:
    return connection.finds("SELECT 1 FROM pg_extension WHERE extname = 'citus'")


def is_distributed(connection: WatchedConnection) -> bool:
    return is_installed(connection) and "realms" in _distributed_tables(connection)


def distribute_new_store(connection: WatchedConnection, tables: ColumnTypes, location: str) -> int:
    """Distribute the store unless that has been done, and return the number of workers."""
    if not is_installed(connection):
        raise UserError(f"the database {location} has no Citus; run CREATE EXTENSION citus in it, on every node")
    holding = "SELECT COUNT(*) FROM pg_dist_node WHERE isactive AND noderole = 'primary' AND groupid <> 0"
    [(workers,)] = connection.run(holding).fetchall()
    if not workers:
        raise UserError(f"the cluster {location} has no workers; add them with citus_add_node")
    if not is_distributed(connection):
        connection.run(f"{ONE_SHARD_AT_A_TIME}; LOCK TABLE realm_names")
        if connection.finds("SELECT 1 FROM realm_names LIMIT 1"):
            raise UserError(
                f"the store {location} is not empty; distribute a new one, and fill it with `export` and `import`"
            )
        distribute(connection, tables)
        connection.run("SELECT create_distributed_function('instr(text, text)')", seconds=math.inf)
    return int(workers)


def distribute(connection: WatchedConnection, tables: ColumnTypes) -> None:
    """Only for empty tables: Citus would leave the old rows on the coordinator, where erasure does not reach."""
    waiting = {table for table, columns in tables.items() if "realm" in columns} - _distributed_tables(connection)
    for table in sorted(waiting, key=lambda table: (table != "realms", table)):
        sql = "SELECT create_distributed_table($1, 'realm', colocate_with => $2)"
        connection.run(sql, [table, "none" if table == "realms" else "realms"], seconds=math.inf)
        if not connection.finds("SELECT 1 FROM pg_index WHERE indrelid = $1::regclass AND indisprimary", [table]):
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


_COORDINATOR = 0
_PRIMARIES = "FROM pg_dist_node WHERE isactive AND noderole = 'primary'"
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
        self._busy: dict[WatchedConnection, Collection[int] | None] = {}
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
            with self._ask("BEGIN") as connection:
                rows = connection.run(
                    f"SELECT groupid FROM pg_dist_placement WHERE shardid = (SELECT {shard})", [realm]
                )
                known = self._nodes[realm] = (rows.fetchall()[0][0], time.monotonic())
        return known[0]

    def reaches(self, realm: str) -> bool:
        return not self._away or self.node_of(realm) not in self._away

    @contextmanager
    def serving(
        self, realms: Collection[str] | None, lent: AbstractContextManager[WatchedConnection]
    ) -> Iterator[WatchedConnection]:
        """Watch a connection that needs the workers of these realms, or all. Raises WorkerAwayError."""
        nodes = None if realms is None else set(map(self.node_of, realms))
        self._refuse_if_away(nodes)
        is_cut_off = False
        try:
            with lent as connection:
                self._busy[connection] = nodes
                try:
                    yield connection
                except psycopg.Error as error:
                    is_cut_off = isinstance(error, psycopg.OperationalError)
                    raise
                finally:
                    del self._busy[connection]
        except StoreError:
            if is_cut_off:
                self._refuse_if_away(nodes)
                self._probe(nodes)
                self._refuse_if_away(nodes)
            raise

    def _refuse_if_away(self, nodes: Collection[int] | None) -> None:
        for node, address in self._away.copy().items():
            if nodes is None or node in nodes:
                raise WorkerAwayError(
                    f"the worker {address} of the store {self._location} does not answer;"
                    " try again, or name only realms on other workers"
                ) from None

    def _watch(self) -> None:
        probed = 0.0
        while not self._closed.wait(WATCH_SECONDS):
            before = time.monotonic() - PROBE_AFTER_SECONDS
            slow = [nodes for each, nodes in self._busy.copy().items() if (at := each.waiting) and at.since < before]
            if probed < before and (slow or self._away):
                # The pools' watchdog looks after the coordinator.
                with suppress(StoreError):
                    self._probe(None if None in slow else set(self._away).union(*filter(None, slow)))
                probed = time.monotonic()

    def _probe(self, nodes: Collection[int] | None) -> None:
        with self._ask(_BEGIN_PROBING) as connection:
            listed = connection.run(f"SELECT groupid, nodename, nodeport {_PRIMARIES}").fetchall()
            for node in self._away.keys() - {node for node, _, _ in listed}:
                self._note(node, "", answers=True)
            for node, host, port in listed:
                if node != _COORDINATOR and (nodes is None or node in nodes):
                    probe = connection.run("SELECT citus_check_connection_to_node($1, $2)", [host, port])
                    self._note(node, f"{host}:{port}", answers=probe.fetchall()[0][0])

    def _note(self, node: int, address: str, *, answers: bool) -> None:
        with self._noting:
            if answers and (known := self._away.pop(node, None)):
                log.info("the worker %s answers again", known)
            elif not answers and node not in self._away:
                log.error("the worker %s does not answer, so its realms cannot be used", address)
                self._away[node] = address
                self._nodes.clear()
        for connection, nodes in self._busy.copy().items():
            if not answers and connection.waiting and (nodes is None or node in nodes):
                connection.cut()
