"""The shared SQL, as PostgreSQL takes it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count

import msgspec
import psycopg

from storage.engines.postgres.pool import WatchedConnection
from storage.engines.protocol import EACH_REALM, Row, for_realm, values_list

ColumnTypes = Mapping[str, Mapping[str, str]]  # by table and column
_STATEMENT_SECONDS = 600.0
_ROWS_A_STATEMENT = 5000
_PARAMETERS_A_STATEMENT = 10_000
_TEXT_OR_PARAMETER = re.compile(r"'[^']*'|\?")
_SAME_REALM = re.compile(r"((?:\w+\.)?realm) = (\w+\.realm)\b")


class Statements:
    """With `is_distributed`, statements take a form that Citus sends only to the workers of the realms they name."""

    def __init__(self, connection: WatchedConnection, types: ColumnTypes, *, is_distributed: bool) -> None:
        self._connection, self._types, self._is_distributed = connection, types, is_distributed

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._execute(sql, parameters).fetchall()

    def rows_of_each(self, realms: Sequence[str], sql: str, parameters: Sequence[object]) -> list[Row]:
        if len(realms) <= 1:
            return [(realm, *row) for realm in realms for row in self.rows(sql, for_realm(realm, parameters))]
        numbers = count(2)  # the list of realms is the first parameter
        places = ("chosen_realm.realm" if value is EACH_REALM else f"${next(numbers)}" for value in parameters)
        of_one = _filled_in(sql, places)
        if self._is_distributed:
            # Citus asks every shard that any one table may need, and does not follow a list through a join.
            of_one = _SAME_REALM.sub(r"\g<0> AND \1 = ANY($1::text[])", of_one)
        return self.rows(
            f"SELECT chosen_realm.realm, found.* FROM realms chosen_realm CROSS JOIN LATERAL ({of_one}) found"
            " WHERE chosen_realm.realm = ANY($1::text[])",
            [list(realms), *(value for value in parameters if value is not EACH_REALM)],
        )

    def run(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self._execute(sql, parameters).rowcount

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        step, changed = _PARAMETERS_A_STATEMENT // len(columns) if self._is_distributed else _ROWS_A_STATEMENT, 0
        for at in range(0, len(rows), step):
            part = rows[at : at + step]
            if self._is_distributed:
                # Rows from a SELECT, even one of arrays, would lock every shard.
                source, values = values_list(len(part), len(columns)), [value for row in part for value in row]
            else:
                arrays, values = _unnest([self._types[table][column] for column in columns], part)
                source = f"SELECT * FROM {arrays}"
            sql = f"INSERT INTO {table} ({', '.join(columns)}) {source} {on_conflict}"
            changed += self._connection.run(_numbered(sql), values).rowcount
        return changed

    def as_table(self, columns: Sequence[str], rows: Collection[Row]) -> tuple[str, list[object]]:
        sample = next(iter(rows), (0,) * len(columns))
        arrays, parameters = _unnest(["text" if isinstance(value, str) else "bigint" for value in sample], rows)
        return f"(SELECT * FROM {arrays} AS given ({', '.join(columns)}))", parameters

    def wait_for_readers_of(self, table: str) -> None:
        self.run(f"LOCK TABLE {table} IN ACCESS EXCLUSIVE MODE")

    def _execute(self, sql: str, parameters: Sequence[object]) -> psycopg.RawCursor[Row]:
        # PostgreSQL's text cannot hold a NUL. No stored value has one, so a search for one should just find nothing.
        values = [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in parameters]
        return self._connection.run(_numbered(sql), values, _STATEMENT_SECONDS)


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    return _filled_in(sql, (f"${number}" for number in count(1)))


def _filled_in(sql: str, places: Iterator[str]) -> str:
    """Put the next of `places` in the place of each `?` that is not inside a text."""
    return _TEXT_OR_PARAMETER.sub(lambda found: next(places) if found[0] == "?" else found[0], sql)


def _unnest(types: Sequence[str], rows: Collection[Row]) -> tuple[str, list[object]]:
    """Return a call that yields the rows, and its parameters: an array for each column."""
    arrays: list[object] = []
    for at, type in enumerate(types):
        values = [row[at] for row in rows]
        # Apart from its brackets, JSON is an array literal, and is made far faster than psycopg makes one.
        arrays.append(f"{{{msgspec.json.encode(values)[1:-1].decode()}}}" if type == "bigint" else values)
    return f"unnest({', '.join(f'?::{type}[]' for type in types)})", arrays
