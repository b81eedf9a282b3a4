"""The tables of a store. The evidence is migrated by numbered scripts; the ledger is dropped and derived again."""

import re
from importlib.resources import files
from string import Template
from typing import Final

from storage.engines.views import attach_views, detach_views
from storage.ledger.counts import HISTOGRAMS
from storage.ledger.measures import MEASURES

# Raise it with any change to `ledger.sql`, to the views, to the links, or to what a fold makes of the same records.
LEDGER_VERSION: Final = 3
_FOLDER = files("storage.engines") / "migrations"
_LEDGER = Template((_FOLDER / "ledger.sql").read_text(encoding="utf-8"))
LEDGER_TABLES: Final = tuple(re.findall(r"CREATE TABLE (\w+)", _LEDGER.template))
_DIALECTS = {
    "sqlite": {"text": "TEXT", "int": "INTEGER", "blob": "BLOB", "by_key": "WITHOUT ROWID", "hot": "WITHOUT ROWID"},
    "postgres": {
        "text": 'TEXT COLLATE "C"',
        "int": "BIGINT",
        "blob": "BYTEA",
        "by_key": "",
        "hot": "WITH (fillfactor = 70)",
    },
}


def migrations(engine: str) -> dict[int, str]:
    """Return each version of the format, from 1, with the SQL that leads to it."""
    scripts = sorted((_FOLDER / engine).iterdir(), key=lambda script: script.name)
    return {int(script.name.partition("_")[0]): script.read_text(encoding="utf-8") for script in scripts}


def new_ledger(engine: str) -> str:
    """Return the SQL that replaces the ledger with an empty one of this version, and starts every realm's rebuild."""
    return f"{empty_ledger(engine)}\n{start_on_ledger(engine)}"


def empty_ledger(engine: str) -> str:
    dialect = _DIALECTS[engine]
    measures = ", ".join(f"{measure} {dialect['int']}" for measure in MEASURES)
    spreads = ", ".join(f"{spread} {dialect['text']}" for spread in HISTOGRAMS)
    return "\n".join(
        [
            *detach_views(engine),
            *(f"DROP TABLE IF EXISTS {table};" for table in LEDGER_TABLES),
            _LEDGER.substitute(dialect, measures=measures, spreads=spreads),
            (_FOLDER / "sqlite_statistics.sql").read_text(encoding="utf-8") if engine == "sqlite" else "",
        ]
    )


def start_on_ledger(engine: str) -> str:
    return "\n".join(
        [
            *attach_views(engine),
            f"UPDATE ledger_version SET version = {LEDGER_VERSION};",
            "UPDATE realms SET epoch = epoch + 1, rebuild_time = -1, rebuild_digest = 0,"
            " rebuild_left = (SELECT COUNT(*) FROM records r WHERE r.realm = realms.realm);",
        ]
    )
