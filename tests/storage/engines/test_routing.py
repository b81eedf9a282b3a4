"""A cluster can route a statement only if it names the realm of each table. Plain PostgreSQL's plans show that.

If a test here fails, give the table `realm = ?`. To ask several realms, use `rows_of_each`, and not a loop.
"""

import re
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

import psycopg
import pytest

from looptally.readers.reader import LocalReader
from looptally.reports.registry import REPORTS
from storage.engines.protocol import for_realm
from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.pipeline import Pipeline
from tests.support.questions import questions

REALMS = ["default", "green", "red", "violet"]
# Statements that may go to every worker, each with its reason.
UNROUTED = {
    "SELECT DISTINCT realm FROM shapes UNION": "a repair looks for realms that damage took off the list",
}


class Statement(NamedTuple):
    sql: str | None  # None for an insert
    parameters: list
    realms: set  # that it was given
    declared: set | None  # the realms that its transaction said it touches


class Recorder:
    """It stands in for a transaction."""

    def __init__(self, tx, declared, statements):
        self._tx, self._declared, self._statements = tx, declared, statements

    def __getattr__(self, name):
        return getattr(self._tx, name)

    def rows(self, sql, parameters=()):
        self._note(sql, parameters, parameters)
        return self._tx.rows(sql, parameters)

    def run(self, sql, parameters=()):
        self._note(sql, parameters, parameters)
        return self._tx.run(sql, parameters)

    def rows_of_each(self, realms, sql, parameters):
        self._note(sql, for_realm(REALMS[0], parameters), realms)
        return self._tx.rows_of_each(realms, sql, parameters)

    def insert(self, table, columns, rows, on_conflict=""):
        self._note(None, [], [row[0] for row in rows if columns[0] == "realm"])
        return self._tx.insert(table, columns, rows, on_conflict)

    def _note(self, sql, parameters, values):
        realms = {value for value in values if value in REALMS}
        self._statements.append(Statement(sql, list(parameters), realms, self._declared))


@contextmanager
def recording(pipeline):
    statements, database = [], pipeline.store.database

    def recorded(begin):
        @contextmanager
        def transaction(realms=None, **options):
            with begin(realms, **options) as tx:
                yield Recorder(tx, None if realms is None else set(realms), statements)

        return transaction

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "reading", recorded(database.reading))
        patch.setattr(database, "writing", recorded(database.writing))
        yield statements


def tables_without_their_realm(url, statements):
    """Return each statement that reads a table with a realm column and does not narrow that to given values."""
    found = {}
    with psycopg.connect(url, autocommit=True, options="-c search_path=looptally") as connection:
        sharded = "SELECT table_name FROM information_schema.columns WHERE column_name = 'realm'"
        tables = {table for (table,) in connection.execute(sharded)}
        for sql, parameters in {each.sql: each.parameters for each in statements if each.sql}.items():
            explain = f"EXPLAIN (FORMAT JSON) {sql.replace('%', '%%').replace('?', '%s')}"
            [(plans,)] = psycopg.ClientCursor(connection).execute(explain, parameters)
            if unnamed := tables.intersection(_scanned_whole(plans[0]["Plan"])):
                found[sql] = unnamed
    return found


def _scanned_whole(node):
    conditions = " ".join(node.get(kind, "") for kind in ("Index Cond", "Recheck Cond", "Filter"))
    if node["Node Type"].endswith("Scan") and not re.search(r"\brealm = (ANY \()?'", conditions):
        yield node.get("Relation Name")
    for child in node.get("Plans", ()):
        yield from _scanned_whole(child)


@pytest.fixture(scope="module")
def team(postgres):
    url = postgres.create_database()
    with Pipeline(url, keep="project") as pipeline:
        pipeline.url = url
        for realm in REALMS:
            pipeline.replay(BASIC, realm=realm)
            pipeline.spans(otlp.chat(output_tokens=1), otlp.chat(output_tokens=2), realm=realm)
        pipeline.store.catch_up()
        yield pipeline
    postgres.drop_database(url)


def assert_routed(team, statements):
    assert tables_without_their_realm(team.url, statements) == {}
    assert [each.sql for each in statements if each.declared is None or each.realms - each.declared] == []


def test_a_statement_without_its_realm_is_noticed(team):
    joined = "SELECT 1 FROM units u, links l WHERE u.realm = ? AND l.unit = u.unit"
    with recording(team) as statements, team.store.database.reading() as tx:
        tx.rows(joined, ["red"])
        tx.rows(f"{joined} AND l.realm = u.realm", ["red"])
    assert tables_without_their_realm(team.url, statements) == {joined: {"links"}}


def test_exports_imports_folds_and_forwarding_name_their_realm(team):
    capture, outbox = Capture("2.1.358-interactive-protobuf"), team.store.outbox("viewer")
    team.store.forget("a session, so that writers have tombstones to look at")
    with recording(team) as statements:
        for export in reversed(capture.exports()):
            team.send_protobuf(export.signal, export.body)
            team.store.catch_up()
        team.import_history(capture.folder)
        for realm in outbox.waiting():
            outbox.mark_done(outbox.next_batch(realm, 100))
    assert_routed(team, statements)
    assert {len(each.declared) for each in statements if each.sql is None} == {1}


@pytest.mark.parametrize("route", REPORTS)
def test_a_report_names_its_realms_and_asks_them_together(team, route):
    for question in list(questions(team, REPORTS[route])):
        with recording(team) as statements:
            LocalReader(team.store, readable=REALMS).ask(REPORTS[route], question)
        assert_routed(team, statements)
        asked_alone = defaultdict(set)
        for each in statements:
            asked_alone[each.sql] |= each.realms if len(each.realms) == 1 else set()
        assert [sql for sql, realms in asked_alone.items() if len(realms) == len(REALMS)] == []


def test_upkeep_names_its_realm_but_for_a_few_statements(postgres_url):
    with Pipeline(postgres_url) as pipeline:
        store = pipeline.store
        pipeline.replay(BASIC)
        pipeline.import_history(BASIC.folder)
        [session] = pipeline.items("sessions")
        with recording(pipeline) as statements:
            store.move_realm("default", "red")
            store.repair()
            pipeline.rebuild()
            assert list(store.every_record("red")) and list(store.every_point("red"))
            assert store.forget(session["id"]).records
            store.prune(2**62)
            store.scrub(while_serving=True)
    unrouted = tables_without_their_realm(postgres_url, statements)
    assert [next((start for start in UNROUTED if sql.startswith(start)), sql) for sql in unrouted] == list(UNROUTED)
