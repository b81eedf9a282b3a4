"""A store's tables and views. Numbered scripts migrate the records; the ledger is dropped and derived again."""

import re
from pathlib import Path
from string import Template
from typing import Final, NamedTuple

from storage.ledger.counts import HISTOGRAMS
from storage.ledger.dimensions import LABEL_PREFIX
from storage.ledger.measures import MEASURES, TOKENS

# Raise it with any change to `ledger.sql`, to the views, to the links, or to what a fold makes of the same records.
LEDGER_VERSION: Final = 4
_FOLDER = Path(__file__).with_name("migrations")
_LEDGER = Template((_FOLDER / "ledger.sql").read_text(encoding="utf-8"))
LEDGER_TABLES: Final = tuple(re.findall(r"CREATE TABLE (\w+)", _LEDGER.template))
# The placeholders of `ledger.sql`. `by_key` is for a table that is read by its key, and `hot` for one often updated.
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


def empty_ledger(engine: str) -> str:
    """Return the SQL that replaces the ledger's tables with empty ones. `start_on_ledger` must follow."""
    dialect = _DIALECTS[engine]
    measures = ", ".join(f"{measure} {dialect['int']}" for measure in MEASURES)
    histograms = ", ".join(f"{histogram} {dialect['text']}" for histogram in HISTOGRAMS)
    return "\n".join(
        [
            *(_detach_view(engine, view) for view in VIEWS),
            *(f"DROP TABLE IF EXISTS {table};" for table in LEDGER_TABLES),
            _LEDGER.substitute(dialect, measures=measures, histograms=histograms),
            (_FOLDER / "sqlite_statistics.sql").read_text(encoding="utf-8") if engine == "sqlite" else "",
        ]
    )


def start_on_ledger(engine: str) -> str:
    """Return the SQL that puts the views over the new tables, and starts every realm's rebuild."""
    return (
        "\n".join(_attach_view(engine, view) for view in VIEWS)
        + f"UPDATE ledger_version SET version = {LEDGER_VERSION};"
        " UPDATE realms SET epoch = epoch + 1, rebuild_time = -1, rebuild_digest = 0,"
        " rebuild_left = (SELECT COUNT(*) FROM records r WHERE r.realm = realms.realm);"
    )


class _Kind(NamedTuple):
    """A kind of column in the views: its type, and the expression by which each engine makes it from a value."""

    postgres_type: str
    postgres: str = "{}"
    sqlite: str = "{}"  # for the other program's SQLite, which may be years older than ours


_LABEL, _IS_LABEL = f"substr(key, {len(LABEL_PREFIX) + 1}), value", f"key LIKE '{LABEL_PREFIX}%'"
_TEXT, _INTEGER = _Kind("TEXT"), _Kind("BIGINT")
_DOLLARS = _Kind("NUMERIC", "{} * 0.000000001", "{} / 1e9")
_TIME = _Kind("TIMESTAMPTZ", "to_timestamp({} / 1e9)", "strftime('%Y-%m-%d %H:%M:%f', {} / 1e9, 'unixepoch')")
_HEX = _Kind("TEXT", "lpad(to_hex({}), 16, '0')", "CASE WHEN {0} IS NOT NULL THEN printf('%016x', {0}) END")
_NAME = _Kind("TEXT", "(CAST(d.body AS JSON) ->> '{}')", "json_extract(d.body, '$.{}')")
_LABELS = _Kind(
    "JSONB",
    f"(SELECT COALESCE(jsonb_object_agg({_LABEL}), jsonb_build_object())"
    f" FROM json_each_text(CAST(d.body AS JSON)) WHERE {_IS_LABEL})",
    f"(SELECT json_group_object({_LABEL}) FROM json_each(d.body) WHERE {_IS_LABEL})",
)


class ViewColumn(NamedTuple):
    name: str
    kind: _Kind
    value: str  # an SQL expression over the row `f` of `facts`


class SqlView(NamedTuple):
    name: str
    facts: str  # the condition that picks the view's rows from `facts`
    columns: tuple[ViewColumn, ...]


def _names(names: str) -> tuple[ViewColumn, ...]:
    return tuple(ViewColumn(name, _NAME, name) for name in names.split())


_COMMON = (
    ViewColumn("realm", _TEXT, "f.realm"),
    ViewColumn("time", _TIME, "f.start"),
    ViewColumn("time_ns", _INTEGER, "f.start"),
    ViewColumn("session_id", _TEXT, "NULLIF(f.session, '')"),
    ViewColumn("loop_id", _HEX, "f.loop"),
    *_names("model client_version surface project workspace branch person"),
    ViewColumn("labels", _LABELS, ""),
    ViewColumn("outcome", _TEXT, "f.outcome"),
)
_COST_BASIS = "CASE WHEN f.cost_reported = 1 THEN 'vendor_reported' WHEN f.cost_estimated = 1 THEN 'estimated' END"
# Other programs read these views, so a column is never changed, and a new column goes at the end.
VIEWS: Final = (
    SqlView(
        "v1_calls",
        "f.requests = 1",
        (
            *_COMMON,
            *_names("query_source effort speed agent skill mcp"),
            *(
                ViewColumn(f"{kind}_tokens", _INTEGER, f"CASE WHEN f.{kind}_known = 1 THEN f.{kind}_tokens END")
                for kind in TOKENS
            ),
            ViewColumn("cost_usd", _DOLLARS, "CASE WHEN f.cost_reported + f.cost_estimated = 1 THEN f.cost END"),
            ViewColumn("cost_basis", _TEXT, _COST_BASIS),
            ViewColumn("duration_ms", _INTEGER, "f.execution_ms"),
            ViewColumn("first_token_ms", _INTEGER, "f.first_token_ms"),
        ),
    ),
    SqlView(
        "v1_tool_calls",
        "f.tool IS NOT NULL",
        (
            *_COMMON,
            *_names("agent skill mcp"),
            ViewColumn("tool", _TEXT, "f.tool"),
            ViewColumn("execution_ms", _INTEGER, "f.execution_ms"),
            ViewColumn("permission_wait_ms", _INTEGER, "CASE WHEN f.wait_ms >= 0 THEN f.wait_ms END"),
        ),
    ),
    SqlView(
        "v1_loops",
        "f.loops = 1",
        (
            *_COMMON,
            ViewColumn("cost_usd", _DOLLARS, "f.turn_cost"),
            ViewColumn("duration_ms", _INTEGER, "f.turn_ms"),
            ViewColumn("permission_wait_ms", _INTEGER, "f.wait_ms"),
        ),
    ),
)


def _detach_view(engine: str, view: SqlView) -> str:
    """On PostgreSQL the view stays, empty for the moment, since the operator's grants and own views depend on it."""
    if engine == "sqlite":
        return f"DROP VIEW IF EXISTS {view.name};"
    nulls = [_postgres_column(each, f"CAST(NULL AS {each.kind.postgres_type})") for each in view.columns]
    return f"CREATE OR REPLACE VIEW {view.name} AS SELECT {', '.join(nulls)} WHERE false;"


def _attach_view(engine: str, view: SqlView) -> str:
    source = f"FROM facts f JOIN dimensions d ON d.realm = f.realm AND d.id = f.dimensions WHERE {view.facts}"
    if engine == "sqlite":
        columns = [f"{each.kind.sqlite.format(each.value)} AS {each.name}" for each in view.columns]
        return f"CREATE VIEW {view.name} AS SELECT {', '.join(columns)} {source};"
    columns = [_postgres_column(each, each.kind.postgres.format(each.value)) for each in view.columns]
    return f"CREATE OR REPLACE VIEW {view.name} AS SELECT {', '.join(columns)} {source};"


def _postgres_column(column: ViewColumn, value: str) -> str:
    collation = ' COLLATE "C"' if column.kind.postgres_type == "TEXT" else ""
    return f"{value}{collation} AS {column.name}"
