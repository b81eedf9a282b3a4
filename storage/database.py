"""What the store needs from an engine. All SQL outside the engines and their migrations runs on both."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol

from mapping.errors import UserError

Row = tuple[Any, ...]


class StoreError(UserError):
    """The store cannot be used just now. Nothing of the failed transaction was kept, so trying again is safe."""


class Transaction(Protocol):
    """Statements use `?` for parameters."""

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...

    def run(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Return the number of rows changed."""

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        """Insert in the given order and return the number of rows changed. No two rows may have one key."""

    def integers(self, columns: Sequence[str], rows: Sequence[Sequence[int]]) -> tuple[str, list[object]]:
        """Return a subquery that yields these rows, and its parameters."""


class Database(Protocol):
    """Thread-safe. Every method raises StoreError, and nothing else, when the engine fails."""

    engine: str
    location: str  # safe to print

    @property
    def generation(self) -> int:
        """Changes whenever the store may have been replaced unnoticed, say by a restored one."""

    def reading(self) -> AbstractContextManager[Transaction]:
        """See one snapshot throughout."""

    def writing(self, *, durable: bool = True) -> AbstractContextManager[Transaction]:
        """Commit all or nothing. Unless `durable`, a power cut may undo the commit, as a whole."""

    def folding(self, realm: str) -> AbstractContextManager[bool]:
        """Yield False if another process is known to be folding the realm. It only saves work: epochs decide."""

    def size(self) -> int: ...

    def backup(self, target: Path) -> None: ...

    def scrub(self, *, while_serving: bool) -> None:
        """Remove what deleted rows left behind. `while_serving`, never hold up writers for long."""

    def close(self) -> None: ...


def migrations(engine: str) -> Iterator[tuple[int, str]]:
    """Yield each version of the format, from 1, with the SQL that leads to it."""
    folder = files("storage") / "migrations" / engine
    for script in sorted(folder.iterdir(), key=lambda script: script.name):
        yield int(script.name.partition("_")[0]), script.read_text(encoding="utf-8")


def newer_store(location: str) -> StoreError:
    return StoreError(
        f"the store {location} was written by a newer looptally and was left untouched; upgrade looptally"
    )


def is_url(location: str) -> bool:
    return "://" in location


def open_database(location: str) -> Database:
    if not is_url(location):
        from storage.sqlite import SqliteDatabase

        return SqliteDatabase(Path(location).expanduser())
    if not location.startswith(("postgresql://", "postgres://")):
        raise UserError("--db takes a file path or a URL that starts with postgresql://")
    try:
        from storage.postgres import PostgresDatabase
    except ImportError:
        raise UserError(
            "a PostgreSQL store needs psycopg; install looptally with its extra: pip install '.[postgres]'"
        ) from None
    return PostgresDatabase(location)
