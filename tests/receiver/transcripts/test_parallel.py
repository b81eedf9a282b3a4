"""A large import: the newest files first, and several processes at once."""

import multiprocessing
import os
import subprocess
import sys

import pytest

from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.importer import ImportOptions, to_be_read
from receiver.transcripts.parallel import import_together
from storage.store import Store
from tests.support.namespaces import isolated
from tests.support.pipeline import Pipeline
from tests.support.server import COMMAND
from tests.support.snapshot import ledger_of
from tests.support.transcripts import TranscriptFile, response, result, tool_use, user

pytestmark = pytest.mark.slow

ORDER = ImportOptions("default", Keep())
DAY = 86_400_000
SESSIONS, TURNS = 8, 10
IMPORT = """
import pathlib, sys
from receiver.transcripts import discovery
from receiver.transcripts import parallel
from mapping.filter.names import Keep
with parallel.Store("relative.db") as store:
    found = discovery.find_transcripts(pathlib.Path(sys.argv[1])).transcripts
    options = parallel.ImportOptions("default", Keep())
    print(parallel.import_together(store, options, found, int, processes=2).files_read)
"""


def session(number):
    return f"00000000-0000-4000-8000-{number:012}"


def write_sessions(claude):
    """Each has a fork, which another process may read at the same time."""
    for number in range(SESSIONS):
        file = TranscriptFile(claude, session(number), ms=number * DAY)
        for turn in range(number * TURNS, (number + 1) * TURNS):
            file.add(user(), response(f"{turn}a", tool_use(turn), stop="tool_use"), result(turn), response(f"{turn}b"))
        copy = file.path.read_text().replace(session(number), session(number + 100))
        file.path.with_name(f"{session(number + 100)}.jsonl").write_text(copy)
    return find_transcripts(claude).transcripts


def wait_until_others_read(shown):
    """The tests' files are so small that this process would be done before another had started."""

    def advance(size):
        if not shown:
            for worker in multiprocessing.active_children():
                worker.join(1.5)
        shown.append(size)

    return advance


def test_the_newest_file_comes_first_though_a_copy_gave_all_one_date(pipeline, claude):
    for number, day in enumerate([3, 9, 1]):
        file = TranscriptFile(claude, session(number)).add(user()).at(day * DAY).add(response(number))
        os.utime(file.path, (2_000_000_000, 2_000_000_000))
    found = to_be_read(pipeline.store, ORDER, find_transcripts(claude).transcripts)
    assert [each.session for each in found] == [session(1), session(0), session(2)]


def test_three_processes_give_the_ledger_of_one(pipeline, claude, any_db):
    transcripts, shown = write_sessions(claude), []
    with Pipeline(any_db) as together:
        report = import_together(together.store, ORDER, transcripts, wait_until_others_read(shown), processes=3)
        assert (report.files_read, len(report.sessions)) == (2 * SESSIONS, 2 * SESSIONS)
        assert sum(shown) == sum(each.size for each in transcripts)
        assert together.totals()["requests"] == SESSIONS * TURNS * 2
        pipeline.import_history(claude)
        assert ledger_of(together) == ledger_of(pipeline)
        assert to_be_read(together.store, ORDER, transcripts) == []


def in_two_processes(folder, claude, *launcher):
    """A new Python does it, since the process that cleans up locks starts only once."""
    write_sessions(claude)
    command = [*launcher, sys.executable, "-E", "-P", "-c", IMPORT, claude]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == (f"{2 * SESSIONS}\n", "")
    with Pipeline(folder / "relative.db") as pipeline:
        assert pipeline.totals()["requests"] == SESSIONS * TURNS * 2


def plant_modules(folder):
    for name in ("signal", "struct", "typing", "click", "storage", "multiprocessing"):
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
def test_one_process_reads_all_where_no_lock_can_be_shared(claude, tmp_path):
    in_two_processes(tmp_path, claude, *isolated("sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && exec "$@"', "-"))


def test_a_killed_process_is_reported_and_the_next_import_reads_the_rest(pipeline, claude):
    transcripts = write_sessions(claude)

    def kill_the_others(size):
        for worker in multiprocessing.active_children():
            worker.kill()
            worker.join()

    with pytest.raises(UserError, match="import again to read the rest"):
        import_together(pipeline.store, ORDER, transcripts, kill_the_others, processes=2)
    pipeline.import_history(claude)
    assert pipeline.totals()["requests"] == SESSIONS * TURNS * 2


def test_a_store_that_another_process_cannot_open_is_named(claude, db):
    with Store(str(db)) as store, pytest.raises(UserError, match="is not a looptally store"):
        store.location_for_writers = str(db.with_name("notes.txt"))
        db.with_name("notes.txt").write_text("not a store, but long enough to be looked at " * 20)
        import_together(store, ORDER, write_sessions(claude), lambda size: None, processes=2)
