"""A total with a known hole says so."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from mapping.model.record import Batch
from receiver.commits import CommitQueue
from storage.delivery import DEFAULT_REALM, Delivery
from storage.errors import StoreError
from tests.support import otlp
from tests.support.captures import Capture
from tests.support.pipeline import Pipeline

DAY = 24 * 3600 * 1000


@pytest.fixture
def pipeline(location):
    with Pipeline(location) as opened:
        yield opened


def turn(number, ms, session="lossy", model="claude-opus-5"):
    """Two events, with the numbers from `number` on."""
    own = {"session": session, "prompt.id": f"p-{session}-{ms}"}
    request = {"request_id": f"req_{session}_{ms}", "model": model, "cost_usd": 1} | otlp.USAGE
    return [
        otlp.event("user_prompt", number, ms, **own),
        otlp.event("api_request", number + 1, ms + 5, **own, **request),
    ]


def lost(totals):
    assert totals["bound"] == ("lower" if totals["gaps"] else "observed")
    return totals["gaps"].get("events_lost", 0)


def lost_by(pipeline, name):
    return {group["key"][name]: lost(group["totals"]) for group in pipeline.get("usage", group_by=name)["groups"]}


@pytest.fixture
def lossy(pipeline):
    """The events 2 to 5 of one session were lost between the first day and the second."""
    whole = turn(0, 0, "whole", "claude-haiku-4-5")
    pipeline.events(*turn(0, 0), *turn(6, DAY), *turn(8, 2 * DAY), *whole)
    return pipeline


def test_a_hole_marks_what_it_may_belong_to_and_nothing_else(lossy):
    days = lost_by(lossy, "day")
    assert list(days.values()) == [4, 4, 0]
    assert lost_by(lossy, "session") == {"lossy": 4, "whole": 0}
    assert lost_by(lossy, "model") == {"claude-opus-5": 4, "claude-haiku-4-5": 0}
    assert lost(lossy.totals(group_by="day")) == lost(lossy.totals(model="claude-opus-5")) == 4
    assert lost(lossy.totals(since=list(days)[2])) == lost(lossy.totals(model="claude-haiku-4-5")) == 0
    sessions = {item["id"]: (lost(item["totals"]), item["lost_events"]) for item in lossy.items("sessions")}
    assert sessions == {"lossy": (4, 4), "whole": (0, 0)}


@pytest.mark.parametrize("route", ["usage", "causes", "activity", "statusline"])
def test_every_total_has_the_gap(lossy, route):
    assert lost(lossy.get(route, since="2000-01-01")["totals"]) == 4


def test_only_the_loop_that_may_have_lost_its_end_has_the_gap(lossy):
    loops = lossy.items("loops", session="lossy")
    assert [lost(loop["totals"]) for loop in loops] == [0, 0, 4]
    assert [loop["id"] for loop in lossy.items("loops", gap="events_lost")] == [loops[2]["id"]]
    assert lost(lossy.loop(loops[2]["id"])["totals"]) == 4


def test_late_events_close_the_hole(lossy):
    for number, left in ((4, 2), (2, 0)):
        lossy.events(*turn(number, number * 1000))
        assert lost(lossy.totals()) == lossy.get("status")["lost_events"] == left


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("resumed", "missing"), [((0, 2, 4, 6), 0), ((0, 6), 4)])
def test_the_numbers_of_an_earlier_process_fill_no_hole(pipeline, step, resumed, missing):
    turns = [turn(number, at * 1000) for at, number in enumerate((0, 2, 4, 6, 8, *resumed))]
    for events in turns[::step]:
        pipeline.events(*events)
        pipeline.totals()
    assert lost(pipeline.totals()) == missing


def test_a_recorded_outage_leaves_a_lower_bound(pipeline):
    pipeline.replay(Capture("2.1.358-shortoutage-grpc"))
    assert lost(pipeline.totals()) > 0


@pytest.mark.parametrize(("seconds", "is_upload", "outages"), [(5, False, 0), (70, False, 1), (70, True, 0)])
def test_an_outage_that_outlasts_the_senders_marks_its_time_for_good(pipeline, seconds, is_upload, outages):
    pipeline.events(*turn(0, -400 * DAY, "before"), *turn(0, -200 * DAY, "during"))
    now = int(otlp.at(-200 * DAY))

    def write(deliveries):
        if now == int(otlp.at(-200 * DAY)):
            raise StoreError("the store is away")
        pipeline.store.write(deliveries)

    with closing(CommitQueue(write, lambda _: None, clock=lambda: now)) as queue:
        assert queue.submit(lambda: Delivery(DEFAULT_REALM, Batch(), is_import=is_upload)).exception()
        now += seconds * 10**9
        queue.submit(lambda: Delivery(DEFAULT_REALM, Batch())).result()
    pipeline.rebuild(from_nothing=True)
    assert list(lost_by(pipeline, "day").values()) == [0, outages]
    assert lost_by(pipeline, "model") == {"claude-opus-5": outages}
    assert [lost(loop["totals"]) for loop in pipeline.items("loops")] == [outages, 0]


def test_flushing_waits_for_the_refusals_of_a_commit_under_way():
    began, may_end, stored = threading.Event(), threading.Event(), []

    def write(deliveries):
        began.set()
        may_end.wait(30)
        stored.extend(each.refusals for each in deliveries if each.refusals)

    with closing(CommitQueue(write, lambda _: None)) as queue, ThreadPoolExecutor() as pool:
        queue.count_refusal(DEFAULT_REALM, "no_token")
        queue.submit(lambda: Delivery(DEFAULT_REALM, Batch()))
        assert began.wait(30)
        flushing = pool.submit(queue.flush_refusals)
        returned_early = wait([flushing], timeout=0.2).done
        may_end.set()
    assert not returned_early
    assert stored == [{"no_token": 1}]


@pytest.mark.parametrize("has_file", [True, False])
def test_a_subagent_whose_transcript_is_absent_is_a_gap(pipeline, tmp_path, has_file):
    capture = Capture("2.1.358-subagent-protobuf")
    ignored = shutil.ignore_patterns(*([] if has_file else ["subagents"]))
    shutil.copytree(capture.folder / "projects", tmp_path / "copy" / "projects", ignore=ignored)
    pipeline.import_history(tmp_path / "copy")
    launched = len(list(capture.folder.rglob("agent-*.jsonl")))
    assert launched > 0
    assert pipeline.totals()["gaps"].get("subagent_missing", 0) == (0 if has_file else launched)
    pipeline.replay(capture)
    assert "subagent_missing" not in pipeline.totals()["gaps"]
