import csv
import json
import os
import shutil
import subprocess

import psutil
import pytest

from storage.store import Store
from tests.support.client_commands import write_json
from tests.support.titled_transcripts import ai_title, answer, typed, write_session

ONE, TWO = "aaaa1111-0000-4000-8000-000000000001", "aaaa2222-0000-4000-8000-000000000002"
BASH = shutil.which("bash")


def test_the_listing_has_stored_totals_beside_text_that_is_never_stored(looptally, claude, tmp_path):
    write_session(claude, ONE, [typed("CANARY prompt"), answer(200), answer(50), ai_title("CANARY title")])
    db = tmp_path / "store" / "tally.db"
    assert looptally("import", "--db", db).code == 0
    write_session(claude, TWO, [typed("not imported")], day=1)
    record = {"pid": os.getpid(), "sessionId": TWO, "startedAt": psutil.Process().create_time() * 1000}
    write_json(claude / "sessions" / "1.json", record)

    newer, older = json.loads(looptally("sessions", "--db", db, "--format", "json").out)["items"]
    assert (newer["id"], newer["state"], newer["totals"]) == (TWO, "running", None)
    totals = older.pop("totals")
    assert (totals["requests"], totals["tokens"]["input"], totals["tokens"]["output"]) == (2, 2000, 250)
    assert older == {
        "id": ONE,
        "title": "CANARY title",
        "directory": "/code/shop",
        "started": "2025-03-01T12:00:00.000Z",
        "last_activity": "2025-03-01T12:00:02.000Z",
        "state": "ended",
        "recent_prompts": ["CANARY prompt"],
    }
    rows = csv.DictReader(looptally("sessions", "--db", db, "--format", "csv").out.splitlines())
    assert [(row["id"], row["output_tokens"]) for row in rows] == [(TWO, ""), (ONE, "250")]
    assert "~$" in looptally("sessions", "--db", db).out
    stored = b"".join(path.read_bytes() for path in db.parent.iterdir())
    assert ONE.encode() in stored
    assert b"CANARY" not in stored


def test_an_interrupted_rebuild_is_finished_before_the_totals_are_read(looptally, claude, tmp_path):
    write_session(claude, ONE, [typed("hello"), answer(200), answer(50)])
    looptally("import", "--db", db := tmp_path / "tally.db")
    with Store(str(db)) as store:
        store.start_rebuild()

    result = looptally("sessions", "--db", db, "--format", "json")
    assert "rebuilding the ledger first" in result.err
    assert json.loads(result.out)["items"][0]["totals"]["tokens"]["output"] == 250


def test_without_a_store_the_totals_are_dashes_and_none_is_made(looptally, claude, home):
    write_session(claude, ONE, [typed("fix the [bold]cart"), ai_title("Cart")], directory=home / "shop")
    _, _, first, *rest = looptally("sessions").out.splitlines()
    assert first.split()[0] == "aaaa1111"
    assert first.split()[-4:] == ["ended", "\N{EN DASH}", "\N{EN DASH}", "Cart"]
    assert [line.strip() for line in rest] == ["~/shop", "> fix the [bold]cart"]
    assert list(home.iterdir()) == [claude]


def test_a_store_that_cannot_be_opened_costs_only_the_totals(looptally, claude, tmp_path):
    write_session(claude, ONE, [typed("hello")])
    (tmp_path / "bad.db").write_text("not a database" * 100)
    result = looptally("sessions", "--db", tmp_path / "bad.db")
    assert (result.code, "hello" in result.out, "no totals" in result.err) == (0, True, True)


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_control_characters_never_reach_the_terminal(looptally, claude, form):
    text = "start\x1b]0;title\x07\x1b[2J\x9b\u202e"
    write_session(claude, ONE, [typed(text), ai_title(text)], directory=f"/code/{text}")
    out = looptally("sessions", "--format", form).out
    assert out.count("start") >= 3
    assert out.replace("\n", "").isprintable()


def test_a_prompt_is_no_formula_in_csv(looptally, claude):
    write_session(claude, ONE, [typed('=SUM(1,"2")')])
    (row,) = csv.DictReader(looptally("sessions", "--format", "csv").out.splitlines())
    assert row["title"] == row["last_prompt"] == '\'=SUM(1,"2")'


def test_finding_nothing_is_said_plainly(looptally):
    result = looptally("sessions")
    assert (result.code, result.out) == (0, "")
    assert "No sessions found" in result.err
    assert json.loads(looptally("sessions", "--format", "json").out) == {"items": []}


def test_a_table_shows_twenty_and_says_so_while_json_has_all(looptally, claude):
    for day in range(21):
        write_session(claude, f"long-common-start-{day:02}", [typed("hello")], day=day)
    table = looptally("sessions")
    assert table.out.count("> hello") == 20
    assert "long-common-start-20" in table.out
    assert "--limit" in table.err
    assert len(json.loads(looptally("sessions", "--format", "json").out)["items"]) == 21


@pytest.mark.parametrize("printed", [False, True], ids=["started", "printed"])
def test_resume_starts_the_client_where_the_session_began(own_process, tmp_path, printed):
    directory, other_folder = tmp_path / "it's $(exit 9); \\ `here`", tmp_path / "other folder"
    directory.mkdir()
    write_session(other_folder, ONE, [typed("a"), typed("b", cwd="/elsewhere")], directory=directory)
    write_session(other_folder, TWO, [typed("a")])
    command = [*own_process, "resume", "aaaa1", "--claude-dir", other_folder]
    if printed:
        command = [BASH, "--norc", "-c", subprocess.check_output([*command, "--print"], text=True)]
    seen = json.loads(subprocess.check_output(command))
    assert (seen["arguments"], seen["cwd"]) == (["--resume", ONE], str(directory))
    assert seen["env"]["CLAUDE_CONFIG_DIR"] == str(other_folder)


def test_the_printed_command_is_plain_where_it_can_be(looptally, claude):
    write_session(claude, ONE, [typed("a")])
    assert looptally("resume", ONE, "--print").out == f"cd /code/shop && claude --resume {ONE}\n"


@pytest.mark.parametrize("ending", [".orphaned-1790000000000-a1b2c3.jsonl", ".jsonl.superseded-1790000000000"])
def test_a_transcript_that_was_set_aside_is_no_second_session(looptally, claude, ending):
    old = write_session(claude, ONE, [typed("set aside")], day=1)
    old.rename(old.with_name(ONE + ending))
    write_session(claude, ONE, [typed("current")])
    (session,) = json.loads(looptally("sessions", "--format", "json").out)["items"]
    assert (session["id"], session["title"]) == (ONE, "current")
    assert looptally("resume", "aaaa", "--print").out == f"cd /code/shop && claude --resume {ONE}\n"


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["aaaa"], "2 session ids start with 'aaaa'"),
        (["bbbb"], "no session id"),
        ([""], "no session id"),
        (["aaaa1"], "cannot enter"),
        (["aaaa2", "--print"], "unprintable"),
    ],
)
def test_what_cannot_be_resumed_gets_one_line(own_process, claude, tmp_path, arguments, fault):
    write_session(claude, ONE, [typed("a")], directory=tmp_path / "deleted")
    write_session(claude, TWO, [typed("a")], directory="/code/\x1b[2J")
    done = subprocess.run([*own_process, "resume", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert fault in done.stderr
