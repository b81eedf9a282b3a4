import json

import pytest

from storage.store import Store
from tests.support import otlp
from tests.support.captures import BASIC
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.stores import answers, totals


def test_a_backup_beside_a_server_holds_all_that_was_acknowledged(server, tmp_path):
    server.replay(BASIC)

    looptally("backup", "--db", server.db, tmp_path / "copy.db")
    server.send("traces", otlp.traces(otlp.chat()))

    assert totals(tmp_path / "copy.db")["tokens"] == BASIC.expected("live")["tokens"]
    assert server.totals()["requests"] == BASIC.expected("live")["requests"] + 1


def test_a_postgres_backup_names_its_own_tool_and_leaves_no_file(postgres_url, tmp_path):
    assert "pg_dump" in looptally("backup", "--db", postgres_url, tmp_path / "copy.db", code=1).err
    assert not (tmp_path / "copy.db").exists()


def test_a_rebuild_mends_a_damaged_ledger(any_db):
    with Pipeline(any_db) as pipeline:
        pipeline.replay(BASIC)
        pipeline.import_history(BASIC.folder)
        whole = answers(any_db)
        with pipeline.store.database.writing() as tx:
            tx.run("UPDATE sums SET cost = cost * 2")
            tx.run("DELETE FROM loops")

    said = looptally("rebuild", "--db", any_db)

    assert "1 turn, 8 requests, cost $0.050 ($0.100 before)" in said.out
    assert answers(any_db) == whole


def test_import_and_rebuild_both_apply_a_new_price_file(db, tmp_path):
    def prices(dollars):
        rates = dict.fromkeys(("input", "output", "cache_read", "cache_write_5m"), dollars)
        (tmp_path / "prices.json").write_text(json.dumps({"claude-opus-5": rates}))
        return "--db", db, "--prices", tmp_path / "prices.json"

    request = json.dumps(otlp.traces(otlp.chat()))  # 1,200 tokens
    looptally("import", *prices(10), "-", stdin=request)

    looptally("import", *prices(20), "-", stdin=request)
    assert totals(db)["cost"] == {"usd": "0.024", "basis": "estimated"}
    looptally("rebuild", *prices(30))
    assert totals(db)["cost"] == {"usd": "0.036", "basis": "estimated"}


@pytest.mark.posix
def test_a_backup_has_its_name_only_once_it_is_whole(db, tmp_path, monkeypatch):
    looptally("import", "--db", db, "--claude-dir", BASIC.folder)
    copy, backup, existed = tmp_path / "copy.db", Store.backup, []
    monkeypatch.setattr(Store, "backup", lambda store, draft: (backup(store, draft), existed.append(copy.exists())))

    looptally("backup", "--db", db, copy)

    assert (existed, totals(copy)["requests"], copy.stat().st_mode & 0o777) == ([False], 8, 0o600)
