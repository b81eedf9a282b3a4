"""Damage is set aside and reported, and everything else still counts."""

from contextlib import closing

import apsw
import pytest

from storage.updating import units
from tests.support import otlp
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.sessions import Session
from tests.support.stores import stored_bytes, totals

pytestmark = pytest.mark.slow

TURNS = 60


@pytest.fixture
def session(home):
    session = Session(home / ".claude")
    for _ in range(TURNS):
        session.turn(1)
    return session


def zero_a_page(db, name):
    with closing(apsw.Connection(str(db))) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        pages = connection.execute("SELECT pageno FROM dbstat WHERE name = ? AND pagetype = 'leaf'", [name]).fetchall()
    with db.open("r+b") as file:
        file.seek((pages[len(pages) // 2][0] - 1) * 4096)
        file.write(bytes(4096))


def damage_in(db):
    return {
        each["what"]: each["count"] for each in looptally("status", "--db", db, "--format", "json").json()["damage"]
    }


@pytest.mark.parametrize("name", ["facts", "sums", "links", "units", "loops_by_time", "sqlite_autoindex_records_1"])
def test_a_damaged_page_of_what_is_derived_loses_nothing(db, session, name):
    looptally("import", "--db", db)
    zero_a_page(db, name)

    looptally("rebuild", "--db", db)

    assert totals(db)["tokens"]["output"] == session.output


def test_a_report_or_an_export_that_meets_damage_mends_it(db, session):
    looptally("import", "--db", db)
    zero_a_page(db, "facts")
    zero_a_page(db, "sums")

    with Pipeline(db) as pipeline:
        pipeline.spans(otlp.chat())
        assert pipeline.totals()["requests"] == session.requests + 1
    assert set(damage_in(db)) == {"facts", "sums"}


def test_a_lost_page_of_records_leaves_the_totals_and_the_other_records(db, session):
    looptally("import", "--db", db)
    whole = looptally("export", "--db", db).out.count("\n")
    zero_a_page(db, "records")

    assert "damage in records" in looptally("rebuild", "--db", db).err

    lost = damage_in(db)["records"]
    assert 0 < lost < whole / 5
    assert looptally("export", "--db", db).out.count("\n") == whole - lost
    assert totals(db)["requests"] == session.requests
    looptally("import", "--db", db)
    assert looptally("export", "--db", db).out.count("\n") == whole


def test_a_flipped_bit_costs_one_record(any_db):
    with Pipeline(any_db) as pipeline:
        pipeline.spans(otlp.interaction(), otlp.chat(2), otlp.chat(3, (200, 300)))
        loop = pipeline.items("loops")[0]["id"]
        with pipeline.store.database.writing() as tx:
            [(digest, body)] = tx.rows("SELECT digest, body FROM records ORDER BY time DESC LIMIT 1")
            tx.run("UPDATE records SET body = ? WHERE digest = ?", [body[:-1] + bytes([body[-1] ^ 1]), digest])

    assert len(looptally("show", loop, "--db", any_db, "--format", "json").json()["calls"]) == 1

    looptally("rebuild", "--db", any_db)
    assert (damage_in(any_db), totals(any_db)["requests"]) == ({"records": 1}, 2)
    assert looptally("export", "--db", any_db).out.count("\n") == 2


def test_a_fault_in_counting_one_turn_spares_the_others_until_a_rebuild(pipeline, monkeypatch, caplog):
    fold = units.fold
    with monkeypatch.context() as faulty:
        faulty.setattr(
            units, "fold", lambda members, price: 1 / 0 if members[0].fields.session == "odd" else fold(members, price)
        )
        pipeline.spans(otlp.chat(2), otlp.chat(3, session="odd", trace="cd" * 16))
        assert (pipeline.totals()["requests"], pipeline.totals()["gaps"]["uncounted"]) == (1, 1)
    assert [each["what"] for each in pipeline.get("status")["damage"]] == ["uncounted"]
    assert "could not be counted" in caplog.text

    pipeline.rebuild()
    assert (pipeline.totals()["requests"], pipeline.get("status")["damage"]) == (2, [])


@pytest.mark.posix
def test_a_repair_keeps_a_private_copy_of_the_damaged_file_until_something_is_erased(db, session):
    looptally("import", "--db", db)
    zero_a_page(db, "records")
    pages_before = db.read_bytes()[4096:]

    for _ in range(2):
        looptally("rebuild", "--db", db)

    [copy] = db.parent.glob(f"{db.name}.damaged-*")
    assert (copy.read_bytes()[4096:] == pages_before, copy.stat().st_mode & 0o777) == (True, 0o600)
    assert copy.name in looptally("forget", "--db", db, "--session", session.id, "--dry-run").out
    assert "holds nothing" in looptally("prune", "--db", db, "--older-than", "2001-01-01").out
    assert copy.exists()
    looptally("forget", "--db", db, "--session", session.id, "--yes")
    assert session.id.encode() not in stored_bytes(db)
