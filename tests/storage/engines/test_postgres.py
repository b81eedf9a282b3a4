"""What the PostgreSQL engine promises beyond the storage suite that both engines pass."""

import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import apsw
import psycopg
import pytest

from mapping.model.errors import UserError
from storage.engines.schema import empty_ledger, migrations, start_on_ledger
from storage.errors import StoreError
from storage.store import Store
from tests.support.commands import looptally
from tests.support.postgres import PASSWORD, query
from tests.support.records import chat, deliver, output_tokens
from tests.support.server import eventually


def open_database(url):
    return Store(url).database


@pytest.fixture
def database(postgres_url):
    with closing(open_database(postgres_url)) as database:
        yield database


def rows(database, sql, *parameters):
    with database.reading() as tx:
        return tx.rows(sql, parameters)


def add_realms(database, *names):
    with database.writing() as tx:
        tx.insert("realms", ("realm",), [(name,) for name in names])


def test_both_engines_have_the_same_columns_and_indexes(database, postgres_url):
    sqlite = apsw.Connection(":memory:")
    for script in [*migrations("sqlite").values(), empty_ledger("sqlite"), start_on_ledger("sqlite")]:
        sqlite.execute(script)
    columns = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type <> 'index'"
    expected = {*sqlite.execute(f"{columns} AND t.name NOT LIKE 'sqlite%'"), ("migrations", "version")}
    columns = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'looptally'"
    assert set(query(postgres_url, columns)) == expected
    indexes = set(sqlite.execute("SELECT name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL"))
    assert indexes <= set(query(postgres_url, "SELECT indexname FROM pg_indexes"))


def test_every_key_starts_with_the_realm(database, postgres_url):
    indexes = query(postgres_url, "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'looptally'")
    assert {table for table, sql in indexes if not re.search(r"btree \(realm\b", sql)} == {
        "migrations",
        "price_list",
        "realm_names",
        "store_horizon",
        "store_tallies",
        "store_tombstones",
    }


def test_text_survives_and_sorts_by_bytes(database):
    names = ["b", "B", "a-b", "ab", "é", "", "NULL", 'q"\\{,}', "line\nbreak", "?", "%s", "$1"]
    add_realms(database, *names)
    assert rows(database, "SELECT realm FROM realms ORDER BY realm") == [(name,) for name in sorted(names)]
    assert rows(database, "SELECT realm FROM realms WHERE realm = '?' OR realm = ?", "b\0") == [("?",)]


def test_a_reader_sees_one_snapshot(database):
    with database.reading() as tx:
        assert tx.rows("SELECT COUNT(*) FROM realms") == [(0,)]
        add_realms(database, "a")
        assert tx.rows("SELECT COUNT(*) FROM realms") == [(0,)]
    assert rows(database, "SELECT COUNT(*) FROM realms") == [(1,)]


def test_a_failed_write_keeps_nothing_and_quotes_nothing(database):
    add_realms(database, "CANARY-row")
    with pytest.raises(StoreError) as failure:
        add_realms(database, "new", "CANARY-row")
    assert "CANARY" not in str(failure.value)
    assert rows(database, "SELECT realm FROM realms") == [("CANARY-row",)]


def test_one_process_at_a_time_folds_a_realm(database, postgres_url):
    with closing(open_database(postgres_url)) as other:
        with database.folding("a") as first, other.folding("a") as second, other.folding("b") as elsewhere:
            assert (first, second, elsewhere) == (True, False, True)
        with other.folding("a") as afterwards:
            assert afterwards


def test_a_mark_that_commits_after_a_later_one_is_folded(postgres_url):
    with Store(postgres_url) as store:
        deliver(store, [chat(1, output=10)])
        [(mark,)] = query(postgres_url, "DELETE FROM marks RETURNING refs")
        with store.database.writing() as slow:
            slow.insert("marks", ("realm", "size", "refs"), [("default", 1, mark)])
            deliver(store, [chat(2, output=5)])
            assert output_tokens(store) == 5
        assert output_tokens(store) == 15


def test_many_can_create_one_store_at_once(postgres_url):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: open_database(postgres_url).close(), range(12)))
    assert query(postgres_url, "SELECT version FROM migrations") == [(number,) for number in migrations("postgres")]


def test_a_newer_store_is_refused_untouched(database, postgres_url):
    query(postgres_url, "INSERT INTO migrations VALUES (999)")
    next_transaction = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"
    before = query(postgres_url, next_transaction)
    with pytest.raises(StoreError, match="newer looptally"):
        open_database(postgres_url)
    assert query(postgres_url, next_transaction) == before


def test_it_needs_only_a_schema_of_its_own(postgres_url):
    query(postgres_url, "CREATE TABLE public.records (theirs TEXT); CREATE USER modest PASSWORD 'modest'")
    url = postgres_url.replace(f"looptally:{PASSWORD}", "modest:modest")
    with pytest.raises(StoreError, match="denies this user"):
        Store(url)
    query(postgres_url, "CREATE SCHEMA looptally AUTHORIZATION modest")
    with Store(url) as store:
        deliver(store, [chat(1, output=10)])
        assert output_tokens(store) == 10


def test_busy_readers_are_bounded_and_leave_room_for_writers(database, postgres_url):
    with ExitStack() as readers:
        with pytest.raises(StoreError, match="busy"):
            for _ in range(50):
                readers.enter_context(database.reading())
        add_realms(database, "a")
        [(connections,)] = query(postgres_url, "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_catalog")
    assert connections <= 12


def test_a_restart_between_calls_goes_unnoticed(postgres, database):
    add_realms(database, "a")
    postgres.restart(crash=True)
    add_realms(database, "b")
    assert rows(database, "SELECT COUNT(*) FROM realms") == [(2,)]


@pytest.mark.parametrize("outage", ["stopped", "hung"])
def test_every_call_fails_while_the_server_is_away_and_works_afterwards(postgres, database, outage):
    def fold():
        with database.folding("a"):
            pass

    calls = [fold, database.size, lambda: add_realms(database, "a"), lambda: database.scrub(while_serving=False)]
    with ThreadPoolExecutor(5) as pool:
        running = pool.submit(rows, database, "SELECT pg_sleep(60)")
        eventually(lambda: query(postgres.url(), "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        with getattr(postgres, outage)():
            for call in [running, *map(pool.submit, calls)]:
                assert isinstance(call.exception(timeout=20), StoreError)
    for call in calls:
        call()
    assert rows(database, "SELECT realm FROM realms") == [("a",)]


def test_a_silent_first_server_of_the_url_is_passed_over(postgres_url):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = postgres_url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        with closing(open_database(url)) as database:
            assert rows(database, "SELECT COUNT(*) FROM realms") == [(0,)]


def test_a_slow_statement_on_a_healthy_server_is_left_alone(database):
    assert rows(database, "SELECT 1 FROM pg_sleep(2)") == [(1,)]


def test_a_store_replaced_behind_an_idle_receiver_gets_whole_records(postgres, postgres_url):
    with Store(postgres_url) as store:
        deliver(store, [chat(1, output=10)])
        postgres.drop_database(postgres_url)
        query(postgres.url(), f"CREATE DATABASE {postgres_url.rpartition('/')[2]}")
        Store(postgres_url).close()
        deliver(store, [chat(2, output=5)])
        assert query(postgres_url, "SELECT COUNT(*) FROM records r JOIN shapes s ON s.id = r.shape") == [(1,)]
        assert output_tokens(store) == 5


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("postgresql://looptally:CANARY-wrong@{server}/postgres", "user name or password"),
        ("postgresql://{server}/postgres?user=looptally&password=CANARY-wrong", "user name or password"),
        (f"postgres://looptally:{PASSWORD}@{{server}}/absent", "create the database"),
        (f"postgresql://looptally:{PASSWORD}@{{server}}/postgres?sslmode=require", "TLS"),
        ("postgresql://looptally:x@CANARY@{server}/postgres", "percent-encode"),
        ("postgresql://looptally:1/CANARY@{server}/postgres", "percent-encode"),
        ("postgresql://looptally:CANARY%zz@{server}/postgres", "percent-encode"),
        ("mysql://looptally:CANARY@{server}/postgres", "starts with postgresql://"),
    ],
)
def test_a_wrong_url_names_the_cause_and_not_the_password(postgres, url, advice):
    with pytest.raises(UserError, match=advice) as failure:
        open_database(url.format(server=f"127.0.0.1:{postgres.port}"))
    assert "CANARY" not in str(failure.value)


def test_without_psycopg_the_extra_is_named(postgres_url, monkeypatch):
    monkeypatch.delitem(sys.modules, "storage.engines.postgres.engine", raising=False)
    monkeypatch.setitem(sys.modules, psycopg.__name__, None)
    with pytest.raises(UserError, match=r"\[postgres\]"):
        open_database(postgres_url)


def test_backup_points_to_pg_dump(database, tmp_path):
    with pytest.raises(UserError, match="pg_dump"):
        database.backup(tmp_path / "copy")


def test_only_citus_can_be_distributed_over(postgres_url, db):
    Store(str(db)).close()
    assert "URL of a Citus coordinator" in looptally("distribute", "--db", db, code=1).err
    refusal = looptally("distribute", "--db", postgres_url, code=1).err
    assert "CREATE EXTENSION citus" in refusal
    assert PASSWORD not in refusal
