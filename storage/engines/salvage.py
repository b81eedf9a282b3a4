"""Moves the readable rows of a damaged SQLite table into a new one. The old pages stay until the next VACUUM."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import apsw

from storage.engines.protocol import Row


def salvage(reader: apsw.Connection, writer: apsw.Connection, before_editing: Callable[[], None]) -> dict[str, int]:
    """Two connections, since SQLite lets no transaction write once it has met damage."""
    lost: dict[str, int] = {}
    writer.execute("BEGIN IMMEDIATE")
    try:
        tables = reader.execute("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        for table in [str(name) for (name,) in tables.fetchall() if not _is_whole(reader, str(name))]:
            before_editing()
            _replace_with_empty(writer, table)
            columns = ", ".join("?" * len(writer.execute(f"PRAGMA table_info({table})").fetchall()))
            writer.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({columns})", _readable_rows(reader, table))
            lost[table] = max(0, _count(reader, table) - _count(writer, table))
        writer.execute("COMMIT")
    finally:
        if writer.in_transaction:
            writer.execute("ROLLBACK")
    return lost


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
