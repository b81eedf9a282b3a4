"""The SQL views, read as another program would: with the standard library's SQLite, or as the read-only role."""

import json
import re
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest

from storage.engines.schema import LEDGER_VERSION
from tests.support import otlp
from tests.support.captures import BASIC
from tests.support.paths import ROOT
from tests.support.pipeline import Pipeline
from tests.support.postgres import query
from tests.support.sql_reader import reader_url

VIEWS = ("v1_calls", "v1_tool_calls", "v1_loops")


def rows(location, sql):
    if isinstance(location, str):
        with psycopg.connect(reader_url(location), row_factory=psycopg.rows.dict_row) as connection:
            return connection.execute(sql).fetchall()
    with closing(sqlite3.connect(f"file:{location}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(sql)]


def plain(row):
    """SQLite has no types for times, decimals or JSON."""
    if isinstance(row["time"], str):
        row |= {"time": datetime.fromisoformat(f"{row['time']}Z"), "labels": json.loads(row["labels"])}
    if isinstance(row.get("cost_usd"), float):
        row["cost_usd"] = Decimal(str(row["cost_usd"]))
    return {name: value for name, value in row.items() if value is not None}


def test_one_turn_in_plain_columns(location):
    with Pipeline(location, "project", "team.id") as pipeline:
        pipeline.spans(
            otlp.interaction(1, (0, 4000)),
            otlp.chat(2, (0, 500), cost_usd=0.25, ttft_ms=123, query_source_safe="sdk"),
            otlp.tool(3, (500, 800)),
            otlp.span("tool.execution", 4, 3, (600, 800), success=False),
            resource={"team.id": "web", "vcs.repository.name": "shop"},
        )
        [loop] = pipeline.items("loops")

    def at(ms):
        return {"time": datetime.fromtimestamp(int(otlp.at(ms)) / 1e9, UTC), "time_ns": int(otlp.at(ms))}

    shared = {"realm": "default", "session_id": otlp.SESSION, "loop_id": loop["id"], "model": "claude-opus-5"}
    shared |= {"client_version": "2.1.280", "surface": "sdk", "project": "shop", "labels": {"team.id": "web"}}
    tokens = {"input": 1000, "uncached_input": 300, "cache_read": 600, "cache_write": 100, "output": 200}
    call = {f"{kind}_tokens": count for kind, count in tokens.items()} | {"outcome": "success", "query_source": "sdk"}
    call |= {"cost_usd": Decimal("0.25"), "cost_basis": "vendor_reported", "duration_ms": 500, "first_token_ms": 123}
    turn = {"outcome": "unknown", "cost_usd": Decimal("0.25"), "duration_ms": 4000, "permission_wait_ms": 0}
    assert [list(map(plain, rows(location, f"SELECT * FROM {view}"))) for view in VIEWS] == [
        [shared | at(500) | call],
        [shared | at(800) | {"outcome": "failure", "tool": "Bash", "execution_ms": 200}],
        [shared | at(0) | turn],
    ]


def test_what_is_not_known_is_null(location):
    with Pipeline(location) as pipeline:
        pipeline.events(otlp.event("api_error", 0, session=None, status_code=500))
        pipeline.store.catch_up()
    [call] = map(plain, rows(location, "SELECT * FROM v1_calls"))
    assert call.keys() == {"realm", "time", "time_ns", "client_version", "labels", "outcome"}
    assert (call["outcome"], call["labels"]) == ("failure", {})


def test_a_recording_adds_up_to_what_the_api_served_in_each_realm(location):
    with Pipeline(location) as pipeline:
        for realm in ("red", "blue"):
            pipeline.replay(BASIC, realm=realm)
        pipeline.store.catch_up()
    calls = "SELECT COUNT(*) AS n, SUM(output_tokens) AS output, SUM(cost_usd) AS usd FROM v1_calls GROUP BY realm"
    tools = "SELECT outcome, COUNT(*) AS n FROM v1_tool_calls WHERE realm = 'red' GROUP BY outcome"
    assert [(row["n"], row["output"], round(float(row["usd"]), 9)) for row in rows(location, calls)] == [
        (8, 1684, 0.050236)
    ] * 2
    assert {row["outcome"]: row["n"] for row in rows(location, tools)} == {"success": 4, "failure": 2, "denied": 1}


def test_the_manual_lists_every_column_and_its_queries_run(location):
    with Pipeline(location, label="team.id") as pipeline:
        pipeline.replay(BASIC)
        pipeline.store.catch_up()
    manual = (ROOT / "docs/sql.md").read_text()
    listed = {
        heading: set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", text, re.MULTILINE))))
        for heading, text in re.findall(r"^### (.*)\n((?:(?!#).*\n)*)", manual, re.MULTILINE)
    }
    for view in VIEWS:
        assert rows(location, f"SELECT * FROM {view}")[0].keys() == listed["In every view"] | listed[f"`{view}`"]
    examples = re.findall(r"```sql\n(SELECT.*?)```", manual, re.DOTALL)
    assert examples
    assert all(rows(location, example) for example in examples)


@pytest.mark.parametrize(
    "statement",
    ["SELECT * FROM records", "SELECT * FROM facts", "DELETE FROM facts", "DROP VIEW v1_calls"],
)
def test_the_role_reads_the_views_and_nothing_else(postgres_url, statement):
    Pipeline(postgres_url).store.close()
    with psycopg.connect(reader_url(postgres_url)) as connection, pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute(statement)


def test_grants_and_an_operators_own_view_outlive_a_new_ledger(postgres_url):
    with Pipeline(postgres_url) as pipeline:
        pipeline.spans(otlp.chat())
    url, own = reader_url(postgres_url), f"public.own_{uuid.uuid4().hex}"
    query(postgres_url, f"CREATE VIEW {own} AS SELECT * FROM v1_calls")
    query(postgres_url, f"UPDATE ledger_version SET version = {LEDGER_VERSION - 1}")
    with Pipeline(postgres_url) as pipeline:
        assert query(url, "SELECT COUNT(*) FROM v1_calls") == [(0,)]
        pipeline.store.catch_up()
    assert query(url, "SELECT output_tokens FROM v1_calls") == [(200,)]
    assert query(postgres_url, f"SELECT output_tokens FROM {own}") == [(200,)]
