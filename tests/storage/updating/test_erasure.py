import itertools
import json
import os
import shutil
import time
from datetime import date, timedelta

import pytest

from looptally import config
from storage.updating import units
from storage.updating.erasure import Eraser
from storage.updating.rebuilding import start_rebuild
from storage.updating.updater import LedgerUpdater
from tests.support import otlp
from tests.support.captures import BASIC, CAPTURES, Capture
from tests.support.commands import looptally, on_terminal
from tests.support.pipeline import Pipeline
from tests.support.server import eventually
from tests.support.sessions import Session
from tests.support.stores import EVERY_NAME, answers, stored_bytes, totals

pytestmark = pytest.mark.slow

DAY = 86_400_000
OLD, NEW = "0d0d0d0d-1111-4111-8111-111111111111", "fefefefe-2222-4222-8222-222222222222"
ERASING_THE_OLD = [("prune", "--older-than", "30d"), ("forget", "--session", OLD[:8])]
SEVERAL_SESSIONS = [capture for capture in CAPTURES if len(list(capture.folder.glob("projects/*/*.jsonl"))) > 1]


def days_ago(days):
    """In milliseconds after `otlp.START`."""
    return (time.time_ns() - otlp.START) // 10**6 - int(days * DAY)


def turn(session, days, lasting_days=0):
    start, own = days_ago(days), {"session": session, "trace": session.replace("-", "")}
    end, resource = start + int(lasting_days * DAY) + 1000, {"vcs.repository.name": f"project-{session[:4]}"}
    chat = otlp.chat(2, (start, start + 100), request_id=f"req_{session[:8]}", **own)
    return {
        "traces": otlp.traces(otlp.interaction(1, (start, end), **own), chat, resource=resource),
        "logs": otlp.logs(otlp.event("user_prompt", 0, start + 1, session=session), resource=resource),
        "metrics": otlp.metrics(otlp.counter("commit.count", 1.0, (start, end), session=session)),
    }


def send_both(send):
    for session, days in ((OLD, 40), (NEW, 1)):
        for signal, document in turn(session, days).items():
            send(signal, document)


def fill(db):
    with Pipeline(db, "project") as pipeline:
        send_both(pipeline.send)


def traces_of(session):
    return [
        session.encode(),
        session[:8].encode(),
        bytes.fromhex(session.replace("-", "")),
        f"project-{session[:4]}".encode(),
    ]


@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
def test_the_bytes_leave_every_file_while_a_server_runs(command, start_server):
    server = start_server("--keep", "project")
    send_both(server.send)
    assert server.totals()["requests"] == 2
    assert all(trace in server.written() for trace in traces_of(OLD))

    done = server.run(*command, "--yes")

    assert "Removed 1 turn (3 records, 1 counter point)" in done.stdout, done.stderr
    assert [trace for trace in traces_of(OLD) if trace in server.written()] == []
    assert all(trace in server.written() for trace in traces_of(NEW))
    server.send("traces", otlp.traces(otlp.chat(ms=(days_ago(0), days_ago(0) + 1))))
    assert server.totals()["requests"] == 2


@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
def test_what_is_gone_does_not_come_back_from_a_file(command, any_db):
    fill(any_db)
    text = looptally("export", "--db", any_db).out
    looptally(*command, "--db", any_db, "--yes")
    left = answers(any_db)

    said = looptally("import", "--db", any_db, "--keep", "project", "-", stdin=text)

    assert "Left out 4 records" in said.out
    assert OLD not in looptally("export", "--db", any_db).out
    assert [loop["session_id"] for loop in left["loops"]] == [NEW]
    looptally("rebuild", "--db", any_db)
    assert answers(any_db)["usage"] == left["usage"]


@pytest.mark.posix
@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
def test_nothing_goes_without_consent(command, db):
    fill(db)
    whole = answers(db)

    assert "Would remove 1 turn (3 records, 1 counter point)" in looptally(*command, "--db", db, "--dry-run", "-y").out
    assert "no terminal to ask on; add --yes" in looptally(*command, "--db", db, stdin="y\n", code=1).err
    code, shown = on_terminal(*command, "--db", db, typed="\n")
    assert (code, "Nothing was removed" in shown) == (1, True)
    assert answers(db) == whole
    assert "Left out" not in looptally("import", "--db", db, "-", stdin=json.dumps(turn(OLD, 40)["metrics"])).out

    assert on_terminal(*command, "--db", db, typed="y\n")[0] == 0
    assert totals(db)["requests"] == 1


@pytest.mark.parametrize("capture", SEVERAL_SESSIONS, ids=str)
def test_a_forgotten_session_leaves_no_trace_even_in_a_fork(capture, tmp_path):
    with Pipeline(tmp_path / "whole.db", EVERY_NAME) as pipeline:
        pipeline.replay(capture)
        pipeline.import_history(capture.folder)
        sessions = [session["id"] for session in pipeline.items("sessions")]
    assert len(sessions) > 1
    # Under another path, every transcript is read again.
    moved = shutil.copytree(capture.folder, tmp_path / "moved")

    for session in sessions:
        db = shutil.copy(tmp_path / "whole.db", tmp_path / f"{session[:8]}.db")
        looptally("forget", "--db", db, "--session", session, "--yes")
        assert session.encode() not in stored_bytes(db)
        left = answers(db)
        assert left["records"]

        looptally("import", "--db", db, "--claude-dir", moved, "--keep", EVERY_NAME)
        looptally("rebuild", "--db", db)
        assert answers(db) == left
        assert session.encode() not in stored_bytes(db)


def test_forgetting_a_fork_leaves_the_original_as_it_was(any_db, tmp_path):
    folder = shutil.copytree(BASIC.folder, tmp_path / "claude")
    (original,) = folder.glob("projects/*/*.jsonl")
    looptally("import", "--db", any_db, "--claude-dir", folder)
    alone = answers(any_db)
    copies = [
        json.loads(line) | {"sessionId": NEW, "forkedFrom": {"a": 1}}
        for line in original.read_text("utf-8").splitlines()
    ]
    original.with_stem(NEW).write_text("".join(json.dumps(line) + "\n" for line in copies))
    looptally("import", "--db", any_db, "--claude-dir", folder)
    assert NEW in looptally("export", "--db", any_db).out

    looptally("forget", "--db", any_db, "--session", NEW, "--yes")

    assert NEW not in looptally("export", "--db", any_db).out
    assert answers(any_db) == alone


def test_pruned_transcripts_do_not_come_back(db, tmp_path):
    folder = shutil.copytree(Capture("2.1.358-subagent-protobuf").folder, tmp_path / "claude")
    for path in folder.glob("projects/**/*.jsonl"):
        path.write_text(path.read_text("utf-8").replace('"timestamp":"2026-', '"timestamp":"2016-'), "utf-8")
    session = next(folder.glob("projects/*/*.jsonl")).stem.encode()
    looptally("import", "--db", db, "--claude-dir", folder)
    assert session in stored_bytes(db)

    looptally("prune", "--db", db, "--older-than", "1w", "--yes")
    assert session not in stored_bytes(db)
    for path in folder.glob("projects/**/*.jsonl"):
        os.utime(path)

    assert "pruned or forgotten" in looptally("import", "--db", db, "--claude-dir", folder).out
    assert answers(db)["records"] == []
    assert session not in stored_bytes(db)


def test_a_loop_that_went_on_past_the_cut_stays_whole_and_other_realms_stay(db):
    with Pipeline(db) as pipeline:
        pipeline.send("traces", turn(NEW, 30.5, lasting_days=1)["traces"], "red")
        for realm in ("red", "blue"):
            pipeline.send("traces", turn(OLD, 40)["traces"], realm)

    looptally("prune", "--db", db, "--older-than", "30d", "--realm", "red", "--yes")

    loops = [(loop["realm"], loop["session_id"], loop["totals"]["requests"]) for loop in answers(db)["loops"]]
    assert loops == [("red", NEW, 1), ("blue", OLD, 1)]


@pytest.mark.parametrize("command", ["prune --yes --older-than", "serve --retain"])
def test_an_age_that_could_be_months_or_minutes_removes_nothing(command, db):
    fill(db)

    assert "weeks, days or hours" in looptally(*command.split(), "6m", "--db", db, code=1).err
    assert totals(db)["requests"] == 2


def test_only_one_session_is_ever_meant(db):
    with Pipeline(db) as pipeline:
        for number, session in enumerate([OLD, OLD[:-1] + "2", "session-10"], 2):
            pipeline.spans(otlp.chat(number, parent=0, session=session))

    for given, answer in ((OLD[:8], "2 sessions start"), ("session-1", "no session"), ("", "takes a session id")):
        assert answer in looptally("forget", "--db", db, "--session", given, "--yes", code=1).err
    assert totals(db)["requests"] == 3


def test_bytes_that_a_reader_holds_are_reported_and_go_on_the_next_run(db):
    fill(db)
    command = ("forget", "--db", db, "--session", OLD, "--yes")

    with Pipeline(db) as other:
        with other.store.database.reading() as tx:
            tx.rows("SELECT 1 FROM records")
            assert "are left until you repeat this" in looptally(*command, code=1).err
        assert "holds nothing" in looptally(*command).out
        assert OLD.encode() not in stored_bytes(db)


def test_a_server_retains_only_what_is_recent(db, start_server, tmp_path):
    fill(db)

    server = start_server("--retain", "30d", db=str(db))

    eventually(lambda: not any(trace in stored_bytes(db) for trace in traces_of(OLD)))
    assert [loop["session_id"] for loop in server.items("loops")] == [NEW]
    assert "removed 3 records and 1 counter points" in server.log.read_text()


def test_a_new_server_never_imports_what_it_would_not_retain(start_server, tmp_path):
    folder = shutil.copytree(BASIC.folder, tmp_path / "claude")
    (path,) = folder.glob("projects/*/*.jsonl")
    path.write_text(path.read_text("utf-8").replace('"timestamp":"2026-', '"timestamp":"2016-'), "utf-8")

    server = start_server("--retain", "30d", "--history", "--claude-dir", folder)

    eventually(lambda: server.get("status")["drops"].get("erased"))
    assert server.items("records") == []


@pytest.mark.parametrize("gateway", [{}, {"request_id": lambda number: None}], ids=["ids", "no ids"])
@pytest.mark.parametrize("source", ["spans", "events"])
def test_a_session_known_only_live_comes_back_neither_by_a_fork_nor_by_a_resend(any_db, home, source, gateway):
    session = Session(home / ".claude", **gateway).turn().turn()
    copies = [json.dumps(line | {"sessionId": NEW}) + "\n" for line in session.file.lines]
    session.file.path.with_stem(NEW).write_text("".join(copies))
    with Pipeline(any_db) as pipeline:
        getattr(pipeline, source)(*getattr(session, source))
        pipeline.store.forget(session.id)

        pipeline.import_history(home / ".claude")
        pipeline.spans(*session.spans)

        assert {record["name"] for record in pipeline.items("records")} == {"ai.session.started", "ai.session.ended"}


@pytest.mark.parametrize("erase", ["forget", "prune"])
def test_a_rebuild_that_starts_meanwhile_hides_nothing_from_an_erasure(any_db, home, erase):
    session = Session(home / ".claude")
    for _ in range(40):
        session.turn(0)
    with Pipeline(any_db) as pipeline, Pipeline(any_db) as other:
        pipeline.import_history(home / ".claude")
        database, steps = pipeline.store.database, itertools.count()

        class InterruptedUpdater(LedgerUpdater):
            def step(self, *arguments):
                if next(steps) == 1:
                    with other.store.database.writing() as tx:
                        start_rebuild(tx, "default", from_nothing=True)
                return super().step(*arguments)

        eraser = Eraser(database, InterruptedUpdater(database), whole_store=True, dry_run=False)
        getattr(eraser, erase)("default", session.id if erase == "forget" else time.time_ns())

        assert list(pipeline.store.every_record("default")) == []


def test_a_clock_that_is_far_ahead_prunes_nothing_unless_the_date_is_given(db, monkeypatch):
    fill(db)
    ahead = time.time_ns() + 365 * DAY * 10**6
    with monkeypatch.context() as wrong:
        wrong.setattr(time, "time_ns", lambda: ahead)
        assert "give the date" in looptally("prune", "--db", db, "--older-than", "30d", "--yes", code=1).err
    assert totals(db)["requests"] == 2

    looptally("prune", "--db", db, "--older-than", date.today() - timedelta(days=30), "--yes")
    assert totals(db)["requests"] == 1


@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
@pytest.mark.parametrize(("only", "left"), [((), [NEW]), (("--realm", "default"), [NEW, OLD])], ids=["all", "one"])
def test_a_later_realm_inherits_only_what_was_erased_in_the_whole_store(command, only, left, any_db):
    fill(any_db)
    text = looptally("export", "--db", any_db).out
    looptally(*command, *only, "--db", any_db, "--yes")

    looptally("import", "--db", any_db, "--realm", "later", "-", stdin=text)

    assert [loop["session_id"] for loop in answers(any_db)["loops"] if loop["realm"] == "later"] == left


@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
@pytest.mark.parametrize("realm", ["default", "later"])
def test_a_new_store_made_from_an_export_knows_what_was_erased(command, realm, any_db, tmp_path):
    fill(first := tmp_path / "first.db")
    whole = looptally("export", "--db", first).out
    looptally(*command, "--db", first, "--yes")

    looptally("import", "--db", any_db, "-", stdin=looptally("export", "--db", first).out)
    looptally("import", "--db", any_db, "--realm", realm, "-", stdin=whole)

    assert {loop["session_id"] for loop in answers(any_db)["loops"]} == {NEW}


def test_a_loop_that_went_on_past_the_cut_reaches_a_new_store_whole(db, tmp_path):
    with Pipeline(db) as pipeline:
        pipeline.send("traces", turn(NEW, 30.5, lasting_days=1)["traces"])
        pipeline.store.prune(time.time_ns() - 30 * DAY * 10**6)

    looptally("import", "--db", tmp_path / "new.db", "-", stdin=looptally("export", "--db", db).out)

    assert totals(tmp_path / "new.db")["requests"] == 1


@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
def test_another_stores_erasure_deletes_nothing_and_bars_no_other_history(command, db, tmp_path):
    fill(db)
    looptally("import", "--db", team := tmp_path / "team.db", "-", stdin=looptally("export", "--db", db).out)
    looptally(*command, "--db", db, "--yes")

    looptally("import", "--db", team, "-", stdin=looptally("export", "--db", db).out)
    looptally("import", "--db", team, "-", stdin=json.dumps(turn(NEW.replace("fe", "ab"), 50)["traces"]))

    assert totals(team)["requests"] == 3


@pytest.mark.parametrize("bad", [{"tombstones": "ab"}, {"tombstones": ["CANARY"]}, {"pruned_before": "CANARY"}])
def test_a_bad_erasure_line_is_refused(db, bad):
    said = looptally("import", "--db", db, "-", stdin=json.dumps({"record_kind": "erasure", **bad}), code=1)
    assert "line 1: a record of an unknown kind, or with an invalid" in said.err


@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
def test_a_turn_that_cannot_be_counted_can_be_erased(command, db, monkeypatch):
    monkeypatch.setattr(units, "fold", lambda members, price: 1 / 0)
    fill(db)

    looptally(*command, "--db", db, "--yes")

    assert [trace for trace in traces_of(OLD) if trace in stored_bytes(db)] == []
    assert NEW.encode() in stored_bytes(db)


@pytest.mark.parametrize("command", ERASING_THE_OLD, ids=lambda command: command[0])
def test_no_variable_or_setting_gives_consent(command, db, monkeypatch):
    fill(db)
    config.settings_file().parent.mkdir(parents=True)
    config.settings_file().write_text("yes = true")
    monkeypatch.setenv("LOOPTALLY_YES", "true")

    assert "add --yes" in looptally(*command, "--db", db, code=1).err
    assert totals(db)["requests"] == 2


@pytest.mark.parametrize(("zone", "older"), [("Pacific/Kiritimati", 0), ("America/Los_Angeles", 1)])
def test_prune_removes_just_what_an_export_until_the_same_date_holds(db, zone, older):
    config.settings_file().parent.mkdir(parents=True)
    config.settings_file().write_text(f"db = '{db}'\ntz = '{zone}'")
    with Pipeline(db) as pipeline:
        pipeline.spans(otlp.chat())  # 2026-05-28 20:26 UTC, which is the 29th in Kiritimati

    exported = looptally("export", "--until", "2026-05-29").out.splitlines()
    said = looptally("prune", "--older-than", "2026-05-29", "--yes").out

    assert (len(exported), totals(db)["requests"]) == (older, 1 - older)
    assert f"2026-05-29 00:00 ({zone})" in said
