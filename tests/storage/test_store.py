"""The promises of the store, on both engines."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from looptally.reports.registry import USAGE
from mapping.model.record import Batch
from storage.delivery import Delivery
from storage.errors import StoreError
from storage.records.realms import add_realms
from storage.reports.parameters import UsageQuery
from storage.updating.rebuilding import RebuildPage
from storage.updating.updater import LedgerUpdater
from tests.support import otlp
from tests.support.pipeline import Pipeline
from tests.support.records import chat, deliver, output_tokens
from tests.support.snapshot import ledger_of


@pytest.fixture
def pipeline(location):
    with Pipeline(location) as opened:
        yield opened


def counts(pipeline, **given):
    identity = pipeline.get("identity", kind="span", **given)
    return [identity[f"{name}_records"] for name in ("received", "consistent", "duplicate", "conflicting")]


def turn(number):
    """One loop with one call, in a trace and a minute of its own."""
    start, trace = number * 60_000, f"{number + 1:032x}"
    call = otlp.chat(2, (start, start + 100), trace=trace, request_id=f"req_{number}")
    return [call, otlp.interaction(1, (start, start + 200), trace=trace)]


@pytest.mark.parametrize("folded_between", [False, True])
def test_a_resend_counts_once(pipeline, folded_between):
    pipeline.spans(otlp.chat(), otlp.chat())
    if folded_between:
        pipeline.totals()
    pipeline.spans(otlp.chat())

    assert counts(pipeline) == [3, 1, 2, 0]
    assert pipeline.totals()["tokens"]["output"] == otlp.USAGE["output_tokens"]


def test_a_copy_that_another_process_wrote_is_counted(pipeline, location):
    pipeline.spans(otlp.chat())
    with Pipeline(location) as other:
        other.spans(otlp.chat())

    assert counts(pipeline) == [2, 1, 1, 0]


def test_a_late_variant_takes_its_call_out_of_the_totals(pipeline):
    pipeline.spans(otlp.interaction(), otlp.chat(2), otlp.chat(3))
    assert pipeline.totals()["requests"] == 2

    pipeline.spans(otlp.chat(3, output_tokens=1))

    totals = pipeline.totals()
    assert (totals["requests"], totals["gaps"]["conflict"]) == (1, 1)
    assert counts(pipeline) == [4, 2, 0, 2]
    assert pipeline.record_counts()["chat claude-opus-5"] == 3


def test_realms_neither_join_nor_conflict(pipeline):
    pipeline.spans(otlp.interaction(), otlp.chat(), realm="one")
    pipeline.spans(otlp.interaction(), otlp.chat(output_tokens=1), realm="two")

    assert counts(pipeline) == [4, 4, 0, 0]
    assert [pipeline.totals(realm=realm)["tokens"]["output"] for realm in ("one", "two")] == [200, 1]
    assert len({loop["id"] for loop in pipeline.items("loops")}) == 2


def test_what_one_process_left_unfolded_the_next_folds(location):
    with Pipeline(location) as first:
        first.spans(*turn(0))
    with Pipeline(location) as second:
        assert second.totals()["requests"] == 1


def test_an_interrupted_rebuild_is_finished_by_the_next_process(location):
    with Pipeline(location) as first:
        first.spans(*(span for number in range(600) for span in turn(number)))
        first.totals()
        first.store.start_rebuild()
        assert LedgerUpdater(first.store.database).step("default", RebuildPage("default", 500))
        assert first.store.left_to_rebuild() == 600 * len(turn(0)) - 500
        # It happens in place, so the totals are whole throughout.
        assert first.store.ask(USAGE, UsageQuery(), ["default"], 0, sees_all=True)["totals"]["requests"] == 600
    with Pipeline(location) as second:
        second.spans(*turn(0), *turn(600))
        assert second.totals()["requests"] == 601


def test_processes_that_write_and_fold_at_once_count_nothing_twice(pipeline, location):
    together = threading.Barrier(3)

    def work(share):
        with Pipeline(location) as own:
            together.wait()
            for number in range(20):
                own.spans(*turn(number)[share % 2 :: 2])
                own.store.catch_up()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))

    assert pipeline.totals()["requests"] == 20
    assert counts(pipeline) == [60, 40, 20, 0]
    raced = ledger_of(pipeline)
    pipeline.rebuild()
    assert ledger_of(pipeline) == raced


def test_a_failed_transaction_keeps_nothing(pipeline):
    with pytest.raises(StoreError), pipeline.store.database.writing() as tx:
        add_realms(tx, ["kept"])
        tx.run("SELECT * FROM no_such_table")

    assert pipeline.store.realms() == []


def test_a_write_that_is_tried_again_still_leaves_out_what_was_forgotten(pipeline):
    store = pipeline.store
    deliver(store, [chat(1, session="gone")])
    store.forget("gone")
    batch = Batch([chat(2, session="gone", output=5), chat(3, output=7)])
    delivery = Delivery("default", batch)

    assert [store.write_import(delivery) for _ in range(2)] == [1, 0]
    assert output_tokens(store) == 7
