"""What the store needs from an engine. All SQL outside the engines and their migrations runs on both."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Final, Protocol

Row = tuple[Any, ...]
IGNORE: Final = "ON CONFLICT DO NOTHING"
# A parameter of `rows_of_each`. No realm has this name.
EACH_REALM: Final = "<each realm>"


class Transaction(Protocol):
    """Statements use `?` for parameters. They name the realm of each table, so that a cluster can route them."""

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...

    def rows_of_each(self, realms: Sequence[str], sql: str, parameters: Sequence[object]) -> list[Row]:
        """Run a SELECT for each of these stored realms, as one query. Each row gets its realm in front.

        Write the statement for one realm, and pass EACH_REALM for it. The rows come in any order.
        """

    def run(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Return the number of rows changed."""

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        """Insert in the given order and return the number of rows changed. No two rows may have one key."""

    def as_table(self, columns: Sequence[str], rows: Collection[Row]) -> tuple[str, list[object]]:
        """Return a subquery that yields these rows, and its parameters. `select_by_keys` covers the usual case.

        A column holds integers or text. With no rows, every column is taken for integers.
        """

    def wait_for_readers_of(self, table: str) -> None:
        """Wait for every write transaction that has read the table, and block later ones until this one ends."""


class Database(Protocol):
    """Thread-safe. Every method raises StoreError, and nothing else, when the engine fails.

    A transaction may name the realms that it touches, and otherwise counts as touching all. In a cluster, it raises
    WorkerAwayError if the worker of one of its realms does not answer. A method with a body is optional.
    """

    engine: str
    location: str  # safe to print

    def reading(self, realms: Collection[str] | None = None) -> AbstractContextManager[Transaction]:
        """See one snapshot of each realm throughout."""

    def writing(
        self, realms: Collection[str] | None = None, *, durable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """Commit all or nothing. Unless `durable`, a power cut may undo the commit, as a whole."""

    def node_of(self, realm: str) -> int:
        """Realms with the same number lie on one server, so their writes succeed or fail together."""
        return 0

    def reaches(self, realm: str) -> bool:
        """Return False while the realm's worker is known not to answer."""
        return True

    def distribute(self) -> int:
        """Spread an empty store over a cluster's workers, and return their number. Raises UserError if it cannot."""

    def folding(self, realm: str) -> AbstractContextManager[bool]:
        """Yield False if another process is known to be updating the realm's ledger. This lock only saves work."""
        return nullcontext(True)

    def set_damaged_pages_aside(self, before_editing: Callable[[], None]) -> dict[str, int]:
        """Return the tables that were damaged, each with the number of rows that are known to be lost."""
        return {}

    def copy_damaged_file(self) -> None:
        """Copy the store page by page, damage included. Raises DamageError if that fails."""
        return

    def damaged_copies(self) -> list[Path]:
        return []

    def size(self) -> int: ...

    def backup(self, target: Path) -> None: ...

    def scrub(self, *, while_serving: bool) -> None:
        """Remove what deleted rows left behind. `while_serving`, never hold up writers for long."""

    def close(self) -> None: ...


def values_list(rows: int, width: int) -> str:
    """Return the placeholders for rows of values: `VALUES (?,?),(?,?)`."""
    return "VALUES " + ",".join([f"({','.join('?' * width)})"] * rows)


def for_realm(realm: str, parameters: Sequence[object]) -> list[object]:
    return [realm if value is EACH_REALM else value for value in parameters]


def select_by_keys(
    tx: Transaction, table: str, realm: str, key: Sequence[str], keys: Collection[Row], columns: str
) -> list[Row]:
    """Return `columns` of the realm's rows whose columns `key` equal one of `keys`. List each key once."""
    if not keys:
        return []
    wanted, parameters = tx.as_table([f"wanted_{column}" for column in key], keys)
    matches = " AND ".join(f"{column} = wanted_{column}" for column in key)
    # CROSS JOIN makes SQLite look each key up, whatever its statistics say.
    return tx.rows(
        f"SELECT {columns} FROM {wanted} w CROSS JOIN {table} WHERE realm = ? AND {matches}", [*parameters, realm]
    )


def delete_by_keys(tx: Transaction, table: str, realm: str, key: Sequence[str], keys: Collection[Row]) -> None:
    """Delete the realm's rows whose columns `key` equal one of `keys`."""
    if keys:
        wanted, parameters = tx.as_table(key, keys)
        tx.run(f"DELETE FROM {table} WHERE realm = ? AND ({', '.join(key)}) IN {wanted}", [realm, *parameters])


def upsert(
    tx: Transaction,
    table: str,
    key: Sequence[str],
    rows: Sequence[Row],
    summed: Sequence[str] = (),
    replaced: Sequence[str] = (),
) -> None:
    """Insert rows of the columns `key`, `summed` and `replaced`, in that order. A stored key's row is updated."""
    assignments = [f"{column} = {table}.{column} + excluded.{column}" for column in summed]
    assignments += [f"{column} = excluded.{column}" for column in replaced]
    on_conflict = f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {', '.join(assignments)}"
    tx.insert(table, (*key, *summed, *replaced), rows, on_conflict)


def unindexed(column: str) -> str:
    """Return an integer column in a form that no index serves, so that the planner takes another condition's index."""
    return f"{column} + 0"
