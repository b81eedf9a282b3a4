"""A large import: the newest files first, and a second process that reads them."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest

from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.importer import TranscriptImport
from tests.support.namespaces import isolated
from tests.support.pipeline import Pipeline
from tests.support.server import COMMAND
from tests.support.snapshot import ledger_of
from tests.support.transcripts import TranscriptFile, response, result, tool_use, user

pytestmark = pytest.mark.slow

DAY = 86_400_000
SESSIONS, TURNS = 32, 10
PADDING = 2**20


def session(number):
    return f"00000000-0000-4000-8000-{number:012}"


def write_sessions(claude):
    """Each has a fork. Lines that give no record make the whole large enough for a second process."""
    for number in range(SESSIONS):
        file = TranscriptFile(claude, session(number), ms=number * DAY)
        for turn in range(number * TURNS, (number + 1) * TURNS):
            file.add(user(), response(f"{turn}a", tool_use(turn), stop="tool_use"), result(turn), response(f"{turn}b"))
        with file.path.open("a") as opened:
            opened.write(json.dumps({"type": "progress", "data": "x" * PADDING}) + "\n")
        copy = file.path.read_text().replace(session(number), session(number + 100))
        file.path.with_name(f"{session(number + 100)}.jsonl").write_text(copy)
    return find_transcripts(claude).transcripts


def test_the_newest_file_comes_first_though_a_copy_gave_all_one_date(pipeline, claude):
    for number, day in enumerate([3, 9, 1]):
        file = TranscriptFile(claude, session(number)).add(user()).at(day * DAY).add(response(number))
        os.utime(file.path, (2_000_000_000, 2_000_000_000))
    transcripts, sessions = find_transcripts(claude).transcripts, []
    for _ in transcripts:
        report = TranscriptImport(pipeline.store, Keep()).run({"default": transcripts}, stopping=lambda: True)
        sessions += report.sessions
    assert sessions == [session(1), session(0), session(2)]


def run(store, transcripts, advance):
    return TranscriptImport(store, Keep()).run({"default": transcripts}, lambda size: nullcontext(advance))


@pytest.fixture
def readers():
    """Other tests leave servers running."""
    earlier = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - earlier


def test_two_processes_give_the_ledger_of_one(pipeline, claude, any_db, readers):
    transcripts, shown, seen = write_sessions(claude), [], set()

    def advance(size):
        shown.append(size)
        seen.update(readers())

    with Pipeline(any_db) as together:
        report = run(together.store, transcripts, advance)
        assert (len(seen), readers()) == (1, set())
        assert (report.files_read, len(report.sessions)) == (2 * SESSIONS, 2 * SESSIONS)
        assert sum(shown) == sum(each.size for each in transcripts)
        assert together.totals()["requests"] == SESSIONS * TURNS * 2
        for transcript in transcripts:
            run(pipeline.store, [transcript], int)
        assert ledger_of(together) == ledger_of(pipeline)
        assert run(together.store, transcripts, int).files_read == 0


def test_large_files_that_have_grown_need_no_second_process_and_still_fill_the_bar(pipeline, claude, readers):
    run(pipeline.store, write_sessions(claude), int)
    for transcript in find_transcripts(claude).transcripts:
        with Path(transcript.path).open("a") as opened:
            opened.write(json.dumps({"type": "progress"}) + "\n")
    transcripts, shown, seen = find_transcripts(claude).transcripts, [], []
    run(pipeline.store, transcripts, lambda size: (shown.append(size), seen.extend(readers())))
    assert (sum(shown), seen) == (sum(each.size for each in transcripts), [])


def test_the_current_folder_stays_for_other_threads(pipeline, claude, monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(os, "chdir")
        run(pipeline.store, write_sessions(claude), int)
    assert pipeline.totals()["requests"] == SESSIONS * TURNS * 2


def in_two_processes(folder, claude, *launcher):
    write_sessions(claude)
    options = ["--db", "relative.db", "--claude-dir", os.path.relpath(claude, folder)]
    command = [*launcher, sys.executable, "-E", "-P", "-m", "looptally", "import", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    with Pipeline(folder / "relative.db") as pipeline:
        assert pipeline.totals()["requests"] == SESSIONS * TURNS * 2


def plant_modules(folder):
    """What a `.pth` file of the installation loads comes before any code of ours."""
    at_start = subprocess.check_output([COMMAND[0], "-c", "import sys; print(*sys.modules)"], text=True).split()
    for name in {"signal", "struct", "typing", "click", "storage", "pickle"} - set(at_start):
        (folder / f"{name}.py").write_text("raise SystemExit('a file of the current folder ran')")


def test_no_process_loads_a_file_of_the_current_folder(claude, tmp_path):
    plant_modules(tmp_path)
    in_two_processes(tmp_path, claude)


@pytest.mark.parametrize("variables", [{}, {"PYTHONPATH": os.pathsep}])
def test_nor_does_python_m(tmp_path, variables):
    plant_modules(tmp_path)
    done = subprocess.run([*COMMAND, "--help"], cwd=tmp_path, env=os.environ | variables, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.posix
def test_no_shared_memory_is_needed(claude, tmp_path):
    in_two_processes(tmp_path, claude, *isolated("sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && exec "$@"', "-"))


@pytest.mark.posix
def test_a_current_folder_that_was_deleted_stops_nothing(pipeline, claude, tmp_path, monkeypatch):
    transcripts, gone = write_sessions(claude), tmp_path / "gone"
    gone.mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    run(pipeline.store, transcripts, int)
    assert pipeline.totals()["requests"] == SESSIONS * TURNS * 2


def test_a_killed_process_is_reported_and_the_next_import_reads_the_rest(pipeline, claude, readers):
    transcripts = write_sessions(claude)

    def kill_the_others(size):
        for reader in readers():
            reader.kill()

    with pytest.raises(UserError, match="import again to read the rest"):
        run(pipeline.store, transcripts, kill_the_others)
    pipeline.import_history(claude)
    assert pipeline.totals()["requests"] == SESSIONS * TURNS * 2
