"""A follower of the feed ends with exactly the store's loops."""

import random
import time

import apsw
import pytest

from looptally.readers.reader import LocalReader
from mapping.model.durations import DAY, MINUTE, SECOND
from storage.reports.changes import CHANGES
from storage.reports.parameters import ChangesQuery, CursorExpiredError
from tests.support import otlp
from tests.support.captures import Capture
from tests.support.follower import Follower, by_id
from tests.support.pipeline import Pipeline
from tests.support.postgres import query
from tests.support.server import eventually


@pytest.fixture
def store(location):
    with Pipeline(location) as opened:
        yield opened


def turn(number, **values):
    own = {"trace": f"{number:032x}", "session": f"session-{number}"}
    ms = (number * 10_000, number * 10_000 + 1000)
    return otlp.interaction(1, ms, **own), otlp.chat(2, ms, request_id=f"req_{number}", **own | values)


def turns(numbers):
    return [span for number in numbers for span in turn(number)]


def assert_exact(follower, pipeline):
    assert follower.follow(pipeline.get) == by_id(pipeline.items("loops"))


def now_ms():
    return (time.time_ns() - otlp.START) // 10**6


@pytest.mark.parametrize("name", ["background", "interactive", "resume"])
def test_the_copy_is_exact_after_every_export_in_any_order(store, name):
    capture, follower, removed = Capture(f"2.1.358-{name}-protobuf"), Follower(), []
    store.import_history(capture.folder)
    assert_exact(follower, store)
    for export in random.Random(name).sample(capture.exports(), len(capture.exports())):
        store.send_protobuf(export.signal, export.body)
        assert_exact(follower, store)
        removed += follower.removed
    assert removed, "no loops were merged"


def test_erasure_removes_loops_and_a_rebuild_changes_none(store):
    follower = Follower()
    store.spans(*turns(range(1, 8)))
    ids = {loop["session_id"]: id for id, loop in follower.follow(store.get).items()}
    assert len(follower.changed) == 7

    store.store.forget("session-5")
    store.store.prune(int(otlp.at(35_000)))
    assert_exact(follower, store)
    assert (follower.changed, sorted(follower.removed)) == ([], sorted(ids[f"session-{n}"] for n in (1, 2, 3, 5)))

    store.rebuild()
    assert_exact(follower, store)
    assert (follower.changed, follower.removed) == ([], [])

    newcomer = Follower()
    assert_exact(newcomer, store)
    assert newcomer.removed == []


def test_changes_between_two_pages_are_not_missed(store):
    store.spans(*turns(range(1, 6)))
    first = store.get("changes", limit=2)
    follower = Follower(cursor=first["cursor"])
    follower.loops = by_id(first["items"])
    erased, grown = (int(loop["session_id"].removeprefix("session-")) for loop in first["items"])
    store.store.forget(f"session-{erased}")
    store.spans(late_request(grown))
    assert_exact(follower, store)


def late_request(number):
    ms = (number * 10_000, number * 10_000 + 500)
    return otlp.chat(3, ms, trace=f"{number:032x}", session=f"session-{number}", request_id="req_late")


def test_a_hole_that_another_turn_closes_changes_the_loop(store):
    def event(name, number, prompt):
        return otlp.event(name, number, number * 1000, **{"prompt.id": prompt})

    follower = Follower()
    store.events(event("user_prompt", 0, "p1"), event("tool_decision", 2, "p1"))
    [before] = follower.follow(store.get).values()
    assert before["totals"]["gaps"]["events_lost"] == 1
    store.events(event("user_prompt", 1, "p2"))
    assert "events_lost" not in follower.follow(store.get)[before["id"]]["totals"]["gaps"]


def test_a_turn_without_a_root_stops_when_its_session_moves_on(store):
    follower = Follower()
    store.spans(otlp.chat(ms=(now_ms() - 61_000, now_ms() - 60_000)))
    [running] = follower.follow(store.get).values()
    assert running["state"] == "running"
    store.spans(otlp.interaction(ms=(now_ms() - 30_000, now_ms() - 20_000), trace="cd" * 16))
    assert follower.follow(store.get)[running["id"]]["state"] != "running"


def test_turns_without_a_root_come_again_when_they_have_been_quiet(store):
    end = now_ms()
    store.spans(*(otlp.chat(n, (end - 1, end), trace=f"{n:032x}", session=f"s{n}") for n in (2, 3, 4)))
    follower, counts = Follower(), []
    for quiet in (0, 9 * SECOND, 11 * SECOND, 29 * MINUTE, 31 * MINUTE, DAY):
        follower.given["now"] = int(otlp.at(end)) + quiet
        follower.follow(store.get)
        counts.append(len(follower.changed))
    assert counts == [3, 0, 3, 0, 3, 0]


def test_a_counter_that_comes_late_completes_each_job_in_the_feed(store):
    follower, sessions = Follower(complete=True), ("s1", "s2")
    for session in sessions:
        job = {"session": session, "prompt.id": f"p-{session}"}
        request = otlp.event("api_request", 1, 200, query_source="sdk", request_id=f"req_{session}", **job)
        store.events(otlp.event("user_prompt", 0, **job), request)
    assert follower.follow(store.get) == {}
    store.counters(*(otlp.counter("active_time.total", 1.0, (300, 400), session=each, type="cli") for each in sessions))
    assert len(follower.follow(store.get)) == 2


def test_filters_apply(store):
    follower = Follower(model="claude-sonnet-4-6")
    store.spans(*turns([1, 2, 3]), *turn(4, model="claude-sonnet-4-6"))
    assert [loop["session_id"] for loop in follower.follow(store.get).values()] == ["session-4"]
    store.spans(*turn(5))
    follower.follow(store.get)
    assert follower.changed == []


def test_an_empty_page_means_that_no_later_loop_is_complete(store):
    store.spans(*(turn(number)[1] for number in range(1, 7)))
    store.store.catch_up()
    store.spans(*turn(7, stop_reason="end_turn"))
    assert [loop["session_id"] for loop in Follower(complete=True).follow(store.get).values()] == ["session-7"]


def test_realms_stay_apart_and_any_number_can_be_followed(store):
    realms, everyone, red = ["red", "7", "a.b", *(f"team-{n}" for n in range(20))], Follower(5), Follower(realm="red")
    for realm in realms:
        store.spans(*turns([1, 2]), realm=realm)
        if realm == "7":
            assert_exact(everyone, store)
    assert_exact(everyone, store)
    assert len(everyone.changed) == 2 * (len(realms) - 2)
    assert [loop["realm"] for loop in red.follow(store.get).values()] == ["red", "red"]

    store.store.forget("session-1", ["7", "a.b"])
    store.spans(*turn(3), realm="a.b")
    assert_exact(everyone, store)
    assert (len(everyone.changed), len(everyone.removed)) == (1, 2)
    red.follow(store.get)
    assert (red.changed, red.removed) == ([], [])
    with pytest.raises(CursorExpiredError):
        LocalReader(store.store, readable=["red"]).ask(CHANGES, ChangesQuery(cursor=everyone.given["cursor"]))


@pytest.mark.parametrize("action", ["from nothing", "move"])
def test_a_ledger_that_is_made_anew_expires_cursors(store, action):
    follower = Follower()
    store.spans(*turn(1))
    follower.follow(store.get)
    store.store.move_realm("default", "red") if action == "move" else store.rebuild(from_nothing=True)
    with pytest.raises(CursorExpiredError):
        follower.follow(store.get)
    assert len(Follower().follow(store.get)) == 1


def test_a_prune_expires_only_cursors_that_missed_a_removal_over_a_week_ago(store, monkeypatch):
    behind, current, now = Follower(), Follower(), time.time_ns()
    store.spans(*turns([1, 2, 3, 4]))
    behind.follow(store.get)
    store.store.forget("session-1")
    current.follow(store.get)

    monkeypatch.setattr(time, "time_ns", lambda: now + 6 * DAY)
    store.store.prune(0)
    assert len(store.get("changes", cursor=behind.given["cursor"])["removed"]) == 1

    monkeypatch.setattr(time, "time_ns", lambda: now + 8 * DAY)
    store.store.prune(0)
    with pytest.raises(CursorExpiredError):
        behind.follow(store.get)
    assert_exact(current, store)
    assert_exact(Follower(limit=1), store)


def test_a_page_reads_no_more_of_a_larger_store(tmp_path):
    def steps_for_pages(count):
        with Pipeline(tmp_path / f"{count}.db") as pipeline:
            pipeline.spans(*(span for number in range(1, count) for span in turn(number)[number % 2 :]))
            pipeline.store.catch_up()
            pipeline.store.prune(int(otlp.at(count * 1000)))
            return [sqlite_steps(pipeline, limit=5, cursor=cursor) for cursor in cursors_of(pipeline)]

    for small, large in zip(steps_for_pages(30), steps_for_pages(600), strict=True):
        assert 0 < large < small * 1.5


def cursors_of(pipeline):
    """Of a new follower, of one in the middle of the store, and of one that has everything."""
    half = len(pipeline.items("loops")) // 2
    return [None, *(pipeline.get("changes", limit=limit)["cursor"] for limit in (half, 1000))]


def sqlite_steps(pipeline, **given):
    """Count the instructions of SQLite's virtual machine, which grow with the rows that are read."""
    steps = []

    def watch(connection):
        connection.set_progress_handler(lambda: bool(steps.append(1)), 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(apsw, "connection_hooks", [watch])
        with Pipeline(pipeline.store.location) as watched:
            watched.get("changes", **given)
            steps.clear()
            watched.get("changes", **given)
    return len(steps)


def test_postgres_reads_no_more_loops_than_a_page_needs(postgres_url):
    def rows_read():
        """A connection reports its figures as it closes."""
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        eventually(lambda: not query(postgres_url, others))
        read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'loops'"
        return query(postgres_url, read)[0][0]

    with Pipeline(postgres_url) as pipeline:
        for realm in ("red", "green"):
            pipeline.spans(*(turn(number)[0] for number in range(1, 1000)), realm=realm)
        positions = cursors_of(pipeline)
    query(postgres_url, "ANALYZE")
    before = rows_read()
    with Pipeline(postgres_url) as pipeline:
        for cursor in positions:
            assert len(pipeline.get("changes", limit=5, cursor=cursor)["items"]) == 5
    assert 15 <= rows_read() - before <= 60
