"""The shared SQL, as PostgreSQL takes it."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count

import msgspec
import psycopg

from storage.engines.postgres.pool import WatchedConnection
from storage.engines.protocol import EACH_REALM, Row, for_realm

ColumnTypes = Mapping[str, Mapping[str, str]]  # by table and column
STATEMENT_SECONDS = 600.0
_ROWS_A_STATEMENT = 5000
_TEXT_OR_PARAMETER = re.compile(r"'[^']*'|\?")


class Statements:
    def __init__(self, connection: WatchedConnection, types: ColumnTypes) -> None:
        self._connection, self._types = connection, types

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._execute(_numbered(sql), parameters).fetchall()

    def rows_of_each(self, realms: Sequence[str], sql: str, parameters: Sequence[object]) -> list[Row]:
        if len(realms) <= 1:
            return [(realm, *row) for realm in realms for row in self.rows(sql, for_realm(realm, parameters))]
        # The list of realms is the first parameter.
        is_realm, numbers = (value is EACH_REALM for value in parameters), count(2)
        of_one = _TEXT_OR_PARAMETER.sub(
            lambda found: (
                found[0] if found[0] != "?" else "chosen_realm.realm" if next(is_realm) else f"${next(numbers)}"
            ),
            sql,
        )
        return self._execute(
            "SELECT chosen_realm.realm, found.* FROM realms chosen_realm"
            f" CROSS JOIN LATERAL ({self._within_chosen_realms(of_one)}) found"
            " WHERE chosen_realm.realm = ANY($1::text[])",
            [list(realms), *(value for value in parameters if value is not EACH_REALM)],
        ).fetchall()

    def run(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self._execute(_numbered(sql), parameters).rowcount

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        if not rows:
            return 0
        types = [self._types[table][column] for column in columns]
        arrays = ", ".join(f"${at}::{type}[]" for at, type in enumerate(types, 1))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) SELECT * FROM unnest({arrays}) {on_conflict}"
        changed = 0
        for at in range(0, len(rows), _ROWS_A_STATEMENT):
            by_column = zip(types, zip(*rows[at : at + _ROWS_A_STATEMENT], strict=True), strict=True)
            parameters = [_integer_array(values) if type == "bigint" else list(values) for type, values in by_column]
            changed += self._connection.run(sql, parameters).rowcount
        return changed

    def integers(self, columns: Sequence[str], rows: Sequence[Sequence[int]]) -> tuple[str, list[object]]:
        arrays = ", ".join(["?::bigint[]"] * len(columns))
        parameters: list[object] = [_integer_array([row[at] for row in rows]) for at in range(len(columns))]
        return f"(SELECT * FROM unnest({arrays}) AS given ({', '.join(columns)}))", parameters

    def wait_for_readers_of(self, table: str) -> None:
        self.run(f"LOCK TABLE {table} IN ACCESS EXCLUSIVE MODE")

    def _within_chosen_realms(self, sql: str) -> str:
        """Narrow a statement to the realms in `$1`. On a single server the join does that already."""
        return sql

    def _execute(self, sql: str, parameters: Sequence[object]) -> psycopg.RawCursor[Row]:
        # PostgreSQL's text cannot hold a NUL. No stored value has one, so a search for one should just find nothing.
        values = [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in parameters]
        return self._connection.run(sql, values, STATEMENT_SECONDS)


@lru_cache(maxsize=512)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return _TEXT_OR_PARAMETER.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)


def _integer_array(values: Sequence[int | None]) -> str:
    """Apart from its brackets, JSON is an array literal, and is made far faster than psycopg makes one."""
    return f"{{{msgspec.json.encode(values)[1:-1].decode()}}}"
