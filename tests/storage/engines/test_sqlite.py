"""What only a store in a file has to get right."""

import stat
from contextlib import closing

import apsw
import pytest

from storage.engines import sqlite
from storage.engines.schema import migrations
from storage.errors import StoreError
from storage.store import Store
from tests.support import otlp
from tests.support.pipeline import Pipeline

pytestmark = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    with Pipeline(tmp_path / "data" / "store.db") as pipeline:
        pipeline.spans(otlp.chat())
    return tmp_path / "data" / "store.db"


def add_migration(monkeypatch, script):
    known = dict(migrations("sqlite"))
    monkeypatch.setattr(sqlite, "migrations", lambda engine: known | {max(known) + 1: script})


@pytest.mark.posix
def test_only_the_owner_can_read_it(path):
    with Pipeline(path) as pipeline:
        pipeline.spans(otlp.tool())
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in (path.parent, *path.parent.iterdir())}

    assert modes == {"data": 0o700, "store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}


def counted_steps(path):
    """Return a list that grows with SQLite's own instructions, which do not depend on the machine."""
    steps = []
    for connection in apsw.connections():
        if connection and connection.filename == str(path):
            connection.set_progress_handler(lambda: bool(steps.append(1)), 10)
    return steps


def steps_for_a_late_turn(path, earlier_turns):
    """The turn comes in pieces, and all turns are of one session."""

    def turn(number):
        start, trace = number * 3600_000, f"{number + 1:032x}"
        call = otlp.chat(2, (start, start + 9), trace=trace, request_id=f"req_{number}")
        tool = otlp.tool(3, (start + 9, start + 19), trace=trace, tool_use_id=f"toolu_{number}")
        return call, tool, otlp.interaction(1, (start, start + 20), trace=trace)

    def prompt(number):
        return otlp.event("user_prompt", number, number * 3600_000, **{"prompt.id": f"prompt-{number}"})

    with Pipeline(path) as pipeline:
        pipeline.spans(*(span for number in range(earlier_turns) for span in turn(number)))
        pipeline.events(*(prompt(number) for number in range(earlier_turns)))
        pipeline.totals()
        steps = counted_steps(path)
        pipeline.events(prompt(earlier_turns))
        call, tool, root = turn(earlier_turns)
        for span in (call, tool, root, call | {"endTimeUnixNano": root["endTimeUnixNano"]}):
            pipeline.spans(span)
            pipeline.store.catch_up()
    return len(steps)


def test_a_turn_costs_the_same_however_much_is_stored(tmp_path):
    small, large = (steps_for_a_late_turn(tmp_path / f"{turns}.db", turns) for turns in (48, 960))

    assert 0 < large < small * 1.2


def steps_for_reports(path, sessions):
    """Yield the steps for each question. The sessions all lie in one hour."""
    questions = [
        ("status", {}),
        ("sessions", {"limit": 25}),
        ("sessions", {"limit": 25, "model": "claude-opus-5", "since": "2020-01-01", "until": "2100-01-01"}),
        ("sessions", {"session": "s-7"}),
    ]
    with Pipeline(path) as pipeline:
        for number in (0, 1):
            usual = {"model": "claude-opus-5"} | otlp.USAGE
            pipeline.events(
                *(
                    otlp.event("api_request", number, at, session=f"s-{at}", request_id=f"req_{at}_{number}", **usual)
                    for at in range(sessions)
                )
            )
        assert pipeline.totals()["requests"] == 2 * sessions
        steps = counted_steps(path)
        for route, given in questions:
            steps.clear()
            pipeline.get(route, **given)
            yield len(steps)


def test_status_and_the_session_list_cost_the_same_at_ten_times_the_sessions(tmp_path):
    few, many = (list(steps_for_reports(tmp_path / f"{sessions}.db", sessions)) for sessions in (30, 300))

    assert [0 < after < before * 1.2 for before, after in zip(few, many, strict=True)] == [True] * 4, (few, many)


def test_a_migration_runs_once_and_an_older_release_then_refuses_the_store_untouched(path, monkeypatch):
    with monkeypatch.context() as next_release:
        add_migration(next_release, "CREATE TABLE added (n INTEGER)")
        for _ in range(2):
            with Pipeline(path) as pipeline:
                assert pipeline.totals()["requests"] == 1
    before = path.read_bytes()

    with pytest.raises(StoreError, match="newer"):
        Store(str(path))
    assert path.read_bytes() == before


def test_a_migration_that_fails_leaves_the_store_as_it_was(path, monkeypatch):
    with monkeypatch.context() as next_release, pytest.raises(StoreError):
        add_migration(next_release, "DELETE FROM records; DROP TABLE no_such_table")
        Store(str(path))

    with Pipeline(path) as pipeline:
        assert pipeline.totals()["requests"] == 1


def test_another_programs_file_is_refused_untouched(tmp_path):
    with closing(apsw.Connection(str(tmp_path / "other.db"))) as connection:
        connection.execute("CREATE TABLE notes (text)")
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)

    for file in (tmp_path / "other.db", tmp_path / "notes.txt"):
        before = file.read_bytes()
        with pytest.raises(StoreError, match="is not a looptally store"):
            Store(str(file))
        assert file.read_bytes() == before


def test_commits_reach_the_medium_on_macos_too(path):
    with Store(str(path)) as store, store.database.writing() as tx:
        assert [tx.rows(f"PRAGMA {name}") for name in ("fullfsync", "checkpoint_fullfsync")] == [[(1,)], [(1,)]]
