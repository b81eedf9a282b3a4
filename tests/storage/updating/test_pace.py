"""When records are folded: a running turn seldom, and for a question only what the question needs."""

import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from looptally.readers.reader import LocalReader
from looptally.server.upkeep import BackgroundUpdater
from mapping.model import record
from mapping.model.durations import SECOND
from storage.reports.changes import CHANGES
from storage.reports.loop_detail import LOOP
from storage.reports.loops import LOOPS
from storage.reports.parameters import ChangesQuery, LoopLookup, LoopsQuery, StatuslineQuery, UsageQuery
from storage.reports.statusline import STATUSLINE
from storage.reports.usage import USAGE
from storage.store import Store, Wanted
from storage.updating.updater import LedgerUpdater
from tests.support.otlp import event
from tests.support.records import chat, deliver, one_value
from tests.support.server import eventually


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    location = request.getfixturevalue("postgres_url") if request.param == "postgres" else str(tmp_path / "store.db")
    with Store(location) as opened:
        yield opened


def step(number, session):
    """A request of the session's one turn."""
    return replace(chat(number, session=session), trace_id=session.encode().ljust(16), parent_span_id=b"the root")


def end(session):
    return replace(step(99, session), type=record.INTERACTION, span_id=b"the root", parent_span_id=b"")


def fold_what_is_due_in(store, seconds):
    store.catch_up(wanted=Wanted(due_by=time.time_ns() + seconds * SECOND))


def test_an_ended_turn_is_due_soon_with_all_its_records_and_a_running_one_within_a_minute(store):
    deliver(store, [step(1, "ends"), step(2, "runs")])
    deliver(store, [step(3, "ends"), step(4, "runs"), step(5, "runs")])
    deliver(store, [end("ends")])
    fold_what_is_due_in(store, 6)
    assert store.backlog() == 3
    fold_what_is_due_in(store, 60)
    assert store.backlog() == 0


@pytest.mark.parametrize(("last", "left"), [("assistant_response", 0), ("api_error", 0), ("tool_decision", 2)])
def test_without_spans_a_turn_is_due_soon_after_an_answer_or_error_that_nothing_followed(pipeline, last, left):
    pipeline.events(event("assistant_response", 1, 100), event(last, 2, 200))
    fold_what_is_due_in(pipeline.store, 6)
    assert pipeline.store.backlog() == left


def test_reading_a_running_turns_transcript_does_not_make_it_due_soon(store):
    deliver(store, [replace(step(1, "runs"), type=record.TURN_ENDED)])
    fold_what_is_due_in(store, 6)
    assert store.backlog() == 1


def test_a_step_takes_a_sessions_batches_together(store, monkeypatch):
    for number in range(1, 5):
        deliver(store, [step(number, "a"), step(10 + number, "b")])
    left, take_step = [], LedgerUpdater.step

    def note_and_step(*arguments):
        left.append(store.backlog())
        return take_step(*arguments)

    monkeypatch.setattr(LedgerUpdater, "step", note_and_step)
    store.catch_up(records_a_step=3)
    assert left == [8, 4]


def test_a_question_folds_only_the_sessions_that_it_names(store):
    deliver(store, [step(1, "a"), step(2, "a"), step(3, "b")])
    answer = LocalReader(store).ask(USAGE, UsageQuery(session=["a"]))
    assert (answer["totals"]["requests"], answer["pending"], store.backlog()) == (2, 0, 1)
    answer = LocalReader(store).ask(USAGE, UsageQuery())
    assert (answer["totals"]["requests"], answer["pending"], store.backlog()) == (3, 0, 0)


@pytest.mark.parametrize(
    ("report", "query"), [(STATUSLINE, StatuslineQuery(session="a")), (CHANGES, ChangesQuery(wait=1))]
)
def test_the_status_line_and_a_follower_fold_nothing_and_are_told_what_is_pending(store, report, query):
    deliver(store, [step(1, "a"), step(2, "a")])
    assert LocalReader(store).ask(report, query)["pending"] == 2
    assert store.backlog() == 2


def test_a_list_that_refreshes_folds_nothing_and_an_open_turn_only_its_own_session(store):
    deliver(store, [step(1, "a")])
    [loop] = LocalReader(store).ask(LOOPS, LoopsQuery())["items"]
    refresh = LocalReader(store, waits_once=True, is_refresh=True)
    revision = refresh.revision()
    deliver(store, [step(2, "a"), step(3, "b")])
    assert refresh.revision() != revision
    assert (refresh.ask(LOOPS, LoopsQuery())["pending"], store.backlog()) == (0, 2)
    answer = refresh.ask(LOOP, LoopLookup(id=loop["id"]))
    assert (answer["totals"]["requests"], answer["pending"], store.backlog()) == (2, 0, 1)


def test_a_quiet_receiver_folds_a_running_turn_before_it_is_due(store):
    deliver(store, [step(1, "a")])
    with closing(BackgroundUpdater(store)):
        eventually(lambda: store.backlog() == 0)


def test_a_busy_receiver_leaves_running_turns_alone_until_too_many_records_wait(pipeline):
    store = pipeline.store
    deliver(store, [step(number, "long") for number in range(100, 6100)])
    store.catch_up()
    assert not store.is_rested
    deliver(store, [step(1, "runs"), step(2, "runs"), end("ends")])
    with store.database.writing() as tx:
        tx.run("UPDATE marks SET due = 0 WHERE size = 1")
    with closing(BackgroundUpdater(store, max_backlog=6)):
        eventually(lambda: store.backlog() < 3)
        assert one_value(store, "SELECT SUM(size) FROM marks") == 2
        deliver(store, [step(3, "runs"), step(4, "runs")])
        eventually(lambda: store.backlog() == 0)
