"""An outage of PostgreSQL loses nothing: exports wait in the receiver's spool."""

import os
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from looptally.config import data_folder
from mapping.filter.names import Keep
from mapping.model import keys
from receiver.otlp.ingest import Export, to_delivery
from receiver.spool import Spool, SpoolingWriter, spool_file
from storage.errors import StoreError
from tests.support.captures import BASIC, CAPTURES, Capture
from tests.support.commands import looptally
from tests.support.load import CALLS_A_TURN, Load, turn
from tests.support.pipeline import Pipeline
from tests.support.postgres import PASSWORD, query
from tests.support.server import PROTOBUF, Server, eventually

# Set it to 60 for an outage of a full minute.
OUTAGE_SECONDS = float(os.environ.get("TESTED_OUTAGE_SECONDS", "0"))
KINDS_OF_CAPTURE = ("basic-protobuf", "interactive-protobuf", "subagent-protobuf", "contenton-protobuf")


def export(receiver, number):
    return receiver.request("POST", "/v1/traces", turn(number), PROTOBUF).status


def delivery(number):
    return to_delivery(Export("default", "traces", turn(number)), Keep())


def test_under_load_the_database_stops_and_the_receiver_is_killed_meanwhile(postgres, postgres_url, start_server):
    receiver = start_server("--retain", "5200w", db=postgres_url)
    with Load([receiver], pause_seconds=0.02).running() as load:
        load.advance()
        with postgres.stopped(crash=True):
            load.advance()
            time.sleep(OUTAGE_SECONDS / 2)
            receiver.kill()
            receiver.start()
            load.advance()
            time.sleep(OUTAGE_SECONDS / 2)
            assert receiver.request("GET", "/readyz").status == 200
            metrics = receiver.metrics()
            assert metrics["looptally_spool_records"] >= 70 * (1 + CALLS_A_TURN)
            assert metrics["looptally_store_writable"] == 0
            assert "wait in the spool" in looptally("status", "--url", receiver.url, code=1).err
            assert b"wait in the spool" in receiver.request("GET", "/status", headers={"accept": "text/html"}).body
        load.advance()
    assert set(load.failures) == {None}
    load.assert_counted_once(receiver)
    print(len(load.acknowledged), "exports;", {name: metrics[name] for name in metrics if "spool" in name})
    assert "events_lost" not in receiver.totals()["gaps"]
    assert "spooling" not in [each["reason"] for each in receiver.get("status")["diagnoses"]]
    assert PASSWORD.encode() not in receiver.written()


def test_a_hung_database_holds_up_no_export_for_good(postgres, postgres_url, start_server):
    receiver = start_server(db=postgres_url)
    assert export(receiver, 1) == 200
    with postgres.hung():
        assert [export(receiver, number) for number in range(2, 40)] == [200] * 38
        assert receiver.request("GET", "/readyz").status == 200
    receiver.wait_for_empty_spool()
    assert receiver.totals()["requests"] == 39 * CALLS_A_TURN


def test_grpc_exports_are_spooled_too_since_the_client_never_resends_them(postgres, postgres_url, start_server):
    capture, receiver = Capture("2.1.358-basic-grpc"), start_server(db=postgres_url)
    with postgres.stopped():
        receiver.replay(capture)
        receiver.kill()
    receiver.start()
    receiver.wait_for_empty_spool()
    assert receiver.totals()["tokens"] == capture.expected("live")["tokens"]
    assert [loop["complete"] for loop in receiver.items("loops")] == [True]


def test_a_full_spool_refuses_and_the_mark_outlives_a_kill(postgres, postgres_url, start_server):
    receiver = start_server("--spool-size", 1, db=postgres_url)
    [path] = receiver.folder.rglob("spool-*.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE padding AS SELECT zeroblob(1000000)")

    with postgres.stopped():
        taken = next(number for number in range(500) if export(receiver, 1 + number) == 503)
        assert receiver.request("GET", "/readyz").status == 503
        assert 2**20 <= receiver.metrics()["looptally_spool_bytes"] < 1.2 * 2**20
        receiver.kill()
    receiver.start()
    receiver.wait_for_empty_spool()
    totals = receiver.totals()
    assert (totals["requests"], totals["gaps"]["events_lost"]) == (CALLS_A_TURN * taken, 1)
    assert receiver.metrics()["looptally_spool_bytes"] < 2**20


def test_an_export_that_is_always_rejected_holds_up_no_other_and_is_pending(postgres_url, start_server):
    with Pipeline(postgres_url) as team, closing(Spool(spool_file(data_folder(), team.store))) as spool:
        odd = delivery(2)
        odd.batch.versions = {"9.9.9"}
        query(postgres_url, "ALTER TABLE looptally.tallies ADD CONSTRAINT picky CHECK (name <> '9.9.9')")
        spool.add([delivery(1), odd, delivery(3), delivery(4)])
        size = len(odd.batch.records)

        assert "stays in" in looptally("forget", "--session", "turn-4", "--db", postgres_url, "--yes").err
        assert (team.totals()["requests"], spool.records()) == (2 * CALLS_A_TURN, {"default": size})

        receiver = start_server(db=postgres_url, env={"XDG_DATA_HOME": str(data_folder().parent)})
        spool.add([delivery(5)])
        eventually(lambda: spool.records() == {"default": size})
        for route, pending in (("usage", size), ("changes", size), ("usage?realm=other", 0)):
            assert receiver.request("GET", f"/api/v1/{route}").json()["pending"] == pending

        query(postgres_url, "ALTER TABLE looptally.tallies DROP CONSTRAINT picky")
        assert receiver.totals()["requests"] == 4 * CALLS_A_TURN


@pytest.mark.parametrize("capture", [each for each in CAPTURES if each.name.endswith(KINDS_OF_CAPTURE)], ids=str)
def test_what_leaves_the_spool_is_what_went_in(capture, tmp_path):
    """A record that changed on the way would conflict with its copy from a commit of unknown outcome."""
    keep, replayed = Keep.parse(["project,agent,skill,mcp,model"], []), []
    sent = [to_delivery(Export("default", each.signal, each.body), keep) for each in capture.exports()]
    with closing(Spool(tmp_path / "spool.db")) as spool:
        spool.add(sent)
        list(spool.replay("default", SimpleNamespace(write=replayed.extend)))
    assert [each.batch for each in replayed] == [each.batch for each in sent]


@pytest.mark.parametrize("damage", ["body = x'00ff'", "body = NULL", "details = x'7b'"])
def test_a_damaged_export_stays_and_holds_up_no_other(tmp_path, damage):
    sent, replayed = [delivery(number) for number in (1, 2, 3)], []
    with closing(Spool(tmp_path / "spool.db")) as spool:
        spool.add(sent)
        with closing(sqlite3.connect(tmp_path / "spool.db")) as connection, connection:
            connection.execute(f"UPDATE exports SET {damage} WHERE id = 2")
        with pytest.raises(StoreError, match="is damaged"):
            list(spool.replay("default", SimpleNamespace(write=replayed.extend)))
        assert spool.records() == {"default": len(sent[1].batch.records)}
    assert [each.batch for each in replayed] == [sent[0].batch, sent[2].batch]


def test_a_first_start_and_a_wrong_password_still_fail(postgres, postgres_url, start_server, tmp_path):
    with postgres.stopped():
        assert "cannot be reached" in Server(tmp_path, db=postgres_url).refusal_to_start()
    receiver = start_server(db=postgres_url)
    receiver.kill()
    receiver.db = postgres_url.replace(PASSWORD, "wrong")
    assert "refused the user name or password" in receiver.refusal_to_start()


def test_with_no_writable_data_folder_it_serves_and_warns(postgres_url, start_server, tmp_path):
    (tmp_path / "a-file").touch()
    receiver = start_server(db=postgres_url, env={"XDG_DATA_HOME": str(tmp_path / "a-file")})
    assert export(receiver, 1) == 200
    assert "an outage of the database will lose exports" in receiver.log.read_text()


def test_a_commit_of_unknown_outcome_and_a_second_replay_change_nothing(postgres_url, db, tmp_path):
    """The capture has spans, events with and without a key, and counter points."""

    class ReplyIsLost:
        def __init__(self, store):
            self.store, self.failures_left = store, 0

        def write(self, deliveries):
            self.store.write(deliveries)
            if deliveries and self.failures_left:
                self.failures_left -= 1
                raise StoreError("the connection broke during the commit")

    def deliveries():
        return [to_delivery(Export("default", each.signal, each.body), Keep()) for each in BASIC.exports()]

    with Pipeline(postgres_url) as team, Pipeline(db) as plain, closing(Spool(tmp_path / "spool.db")) as spool:
        plain.store.write(deliveries())
        store = ReplyIsLost(team.store)
        store.failures_left = 2
        with closing(SpoolingWriter(store, spool, 2**30, lambda records: None)) as writer:
            writer.write(deliveries())
            eventually(lambda: not spool.records())
        assert not store.failures_left
        assert team.totals()["tokens"] == BASIC.expected("live")["tokens"]
        assert team.get("identity")["unavailable_identity_records"]
        assert team.get("counters")["items"]
        for route in ("identity", "counters", "usage"):
            assert team.get(route) == plain.get(route)


@pytest.mark.parametrize(
    ("command", "left"),
    [
        (("forget", "--session", "turn-1"), 1),
        (("forget", "--label", "team.id=a"), 1),
        (("prune", "--older-than", "1h"), 0),
    ],
)
def test_erasure_reaches_this_machines_spool(postgres_url, command, left):
    labelled = delivery(1)
    for record in labelled.batch.records:
        record.attributes[keys.LABEL_PREFIX + "team.id"] = "a"
    with Pipeline(postgres_url) as team:
        path = spool_file(data_folder(), team.store)
        with closing(Spool(path)) as spool:
            spool.add([labelled, delivery(2)])
            with closing(sqlite3.connect(path)) as connection:
                [(body,), _] = connection.execute("SELECT body FROM exports").fetchall()
            assert body in path.read_bytes()
            assert "Removed" in looptally(*command, "--db", postgres_url, "--yes").out
            assert not any(body[-40:] in each.read_bytes() for each in path.parent.iterdir())
            # Another receiver's spool may hold the same records.
            spool.add([labelled])
            list(spool.replay("default", team.store))
        assert team.totals()["requests"] == left * CALLS_A_TURN
