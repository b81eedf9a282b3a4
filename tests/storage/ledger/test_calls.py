"""docs/counting.md, "Requests", and the gaps that a call can have."""

import pytest

from tests.support.otlp import USAGE, chat, counter, event, interaction
from tests.support.transcripts import TranscriptFile, response, user

PROCESS = {"agent_harness.source.instance.id": "process"}
NO_INPUT = {"input_tokens": 0, "cache_read_tokens": 0, "cache_creation_tokens": 0}


def request_event(sequence=0, ms=100, **values):
    usual = {"model": "claude-opus-5", "request_id": "req_2", "prompt.id": "p1"}
    return event("api_request", sequence, ms, **usual | USAGE | values)


def only_call(pipeline):
    (loop,) = pipeline.items("loops")
    (call,) = pipeline.loop(loop["id"])["calls"]
    return call


@pytest.mark.parametrize(("id", "requests"), [("req_2", 1), ("7c9e6679-7425-40de-944b-e07fc1f90ae7", 1), ("two", 2)])
def test_only_anthropics_ids_and_uuids_join_across_sessions(pipeline, id, requests):
    pipeline.spans(chat(request_id=id))
    pipeline.events(request_event(request_id=id, session="other"))
    assert pipeline.totals()["requests"] == requests


def test_two_spans_are_two_calls_whatever_their_ids(pipeline):
    pipeline.spans(interaction(), chat(2, request_id="req_2"), chat(3, request_id="req_2"))
    assert pipeline.totals()["requests"] == 2


def test_two_events_with_one_id_and_different_usage_are_two_calls(pipeline):
    pipeline.events(request_event(1), request_event(2, 101, input_tokens=7))
    assert pipeline.totals()["tokens"]["uncached_input"] == 307


def test_equal_events_are_one_observation_though_each_copy_is_kept(pipeline):
    for _ in range(3):
        pipeline.events(request_event(request_id=None))
    assert (pipeline.totals()["requests"], pipeline.get("identity", kind="event")["received_records"]) == (1, 3)


@pytest.mark.parametrize(
    ("counts", "ms_apart", "differing", "requests"),
    [
        ({}, 600_000, {}, 1),
        ({}, 600_001, {}, 2),
        ({}, 0, {"cache_read_tokens": 601}, 2),
        ({}, 0, {"output_tokens": 201}, 2),
        ({}, 0, {"session": "other"}, 2),
        (NO_INPUT, 2000, {}, 1),
        (NO_INPUT, 2001, {}, 2),
    ],
)
def test_with_no_shared_id_equal_counts_close_in_time_join(pipeline, counts, ms_apart, differing, requests):
    pipeline.spans(chat(ms=(0, 100), request_id=None, **counts))
    pipeline.events(request_event(ms=100 + ms_apart, **counts | differing))
    assert pipeline.totals()["requests"] == requests


def test_the_closest_join_first(pipeline):
    pipeline.spans(interaction(), chat(2, (0, 100), request_id=None), chat(3, (800, 900), request_id=None))
    pipeline.events(request_event(ms=700))
    (loop,) = pipeline.items("loops")
    assert [call["sources"] for call in pipeline.loop(loop["id"])["calls"]] == [["span"], ["span", "event"]]


def test_each_field_comes_from_the_best_source_that_has_it(pipeline, claude, imported):
    TranscriptFile(claude).add(user(), response(2, usage={"output_tokens": 30}))
    assert imported()["tokens"]["output"] == 30
    pipeline.events(request_event(output_tokens=20, cost_usd=0.5))
    assert pipeline.totals()["tokens"]["output"] == 20
    pipeline.spans(interaction(), chat(output_tokens=10))
    totals = pipeline.totals()
    assert (totals["tokens"]["output"], totals["cost"]["usd"]) == (10, "0.5")


def test_metrics_never_enter(pipeline):
    pipeline.spans(chat(cost_usd=0.5))
    pipeline.counters(counter("token.usage", 9000, type="output"), counter("cost.usage", 7.0))
    totals = pipeline.totals()
    assert (totals["tokens"]["output"], totals["cost"]["usd"]) == (200, "0.5")


@pytest.mark.parametrize(
    ("span_succeeded", "event_says", "outcome"),
    [(True, None, "success"), (True, "failed", "failure"), (False, None, "failure"), (False, "cancelled", "cancelled")],
)
def test_cancelled_beats_failed_which_beats_success(pipeline, span_succeeded, event_says, outcome):
    pipeline.spans(interaction(), chat(success=span_succeeded))
    pipeline.events(request_event(request_status=event_says))
    totals = pipeline.totals()
    assert (only_call(pipeline)["outcome"], totals["failed_requests"]) == (outcome, int(outcome == "failure"))
    assert totals["gaps"] == ({} if outcome == "success" else {"usage_partial": 1})


@pytest.mark.parametrize(("has_span", "requests"), [(True, 1), (False, 0)])
def test_a_conflicting_event_loses_the_call_only_if_nothing_else_remains(pipeline, has_span, requests):
    pipeline.spans(interaction(), *[chat()] * has_span)
    pipeline.events(request_event(output_tokens=1), request_event(output_tokens=2), resource=PROCESS)
    totals = pipeline.totals()
    assert (totals["requests"], totals["gaps"]) == (requests, {"conflict": 1})
    assert totals["tokens"]["output"] == (200 if has_span else None)


def test_a_conflicting_span_loses_the_call_although_its_event_is_sound(pipeline):
    pipeline.spans(interaction(), chat(output_tokens=1), chat(output_tokens=2))
    pipeline.events(request_event())
    totals = pipeline.totals()
    assert (totals["requests"], totals["gaps"], totals["bound"]) == (0, {"conflict": 1}, "lower")
