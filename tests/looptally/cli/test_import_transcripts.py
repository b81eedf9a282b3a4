"""`looptally import` and `looptally serve --history`."""

import os
import shutil

import pytest

from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.commands import looptally, on_terminal
from tests.support.pipeline import Pipeline
from tests.support.server import eventually
from tests.support.transcripts import TranscriptFile, response, user

pytestmark = pytest.mark.slow


def stored_requests(db):
    with Pipeline(db) as pipeline:
        return pipeline.totals()["requests"]


def test_import_reads_the_clients_folder_and_sums_up(claude, tmp_path):
    shutil.copytree(BASIC.folder, claude)
    db = tmp_path / "store.db"
    first = looptally("import", "--db", db).out
    # 8 messages, 7 tool results, a prompt, the client's total, and the session's start and end
    assert "Imported 20 new records of 1 session, from 1 of 1 transcript." in first
    assert "No price" not in first
    assert "Nothing new in 1 transcript." in looptally("import", "--db", db).out
    assert stored_requests(db) == 8


def test_without_the_variable_it_reads_the_home_folder(claude, tmp_path, monkeypatch):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    TranscriptFile(claude).add(user(), response(1))
    looptally("import", "--db", tmp_path / "store.db")
    assert stored_requests(tmp_path / "store.db") == 1


def test_a_range_with_nothing_in_it_is_said_plainly(tmp_path):
    done = looptally("import", "--db", tmp_path / "store.db", "--claude-dir", BASIC.folder, "--until", "2020-01-01")
    assert "Nothing to import in that range" in done.out


def test_finding_nothing_is_said_plainly_and_not_shown_as_zero(claude, tmp_path):
    (claude / "projects" / "-code-shop" / otlp.SESSION).mkdir(parents=True)
    out = looptally("import", "--db", tmp_path / "store.db").out
    assert out.startswith("No transcripts were found")
    assert " 0 " not in out
    assert not (tmp_path / "store.db").exists()


def test_a_wrong_folder_is_an_error(tmp_path):
    done = looptally("import", "--db", tmp_path / "store.db", "--claude-dir", tmp_path / "typo", code=1)
    assert "--claude-dir" in done.err


@pytest.mark.posix
def test_a_terminal_gets_a_progress_bar(tmp_path):
    code, shown = on_terminal("import", "--db", tmp_path / "store.db", "--claude-dir", BASIC.folder)
    assert (code, "Importing" in shown, "Imported 20" in shown) == (0, True, True)


@pytest.mark.posix
@pytest.mark.parametrize("closed", ["file", "folder"])
def test_a_server_says_so_until_it_can_read_every_transcript(start_server, claude, closed):
    file = TranscriptFile(claude).add(user(), response(1)).path
    path = file if closed == "file" else file.parent
    path.chmod(0)
    # Root reads everything, unless it gives that up.
    launcher = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    server = start_server("--history", "--claude-dir", claude, launcher=launcher)

    def is_failing():
        return "transcripts_failing" in [each["reason"] for each in server.get("status")["diagnoses"]]

    eventually(is_failing)
    path.chmod(0o700)
    eventually(lambda: server.totals()["requests"] == 1 and not is_failing())


@pytest.mark.posix
def test_a_server_that_follows_history_heals_an_outage(start_server, claude):
    capture = Capture("2.1.358-latesink-protobuf")
    server = start_server("--history", "--claude-dir", claude)
    server.replay(capture)
    assert server.totals()["tokens"] == capture.expected("live")["tokens"]

    shutil.copytree(capture.folder, claude)
    file = TranscriptFile(claude).add(user())
    eventually(lambda: server.totals()["tokens"] == capture.expected("both")["tokens"])
    assert server.get("status")["calls"] == {"live_only": 0, "history_only": 1, "both": 1}

    file.write(b'{"CANARY\n').add(response(1))
    eventually(lambda: server.totals()["requests"] == 3)
    assert server.stop() == 0
    assert f"no transcripts are in {claude} yet" in server.log.read_text()
    assert f"line 2 of session {otlp.SESSION}: damaged" in server.log.read_text()
    assert b"CANARY" not in server.written()
