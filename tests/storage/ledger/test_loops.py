"""docs/counting.md, "Turns"."""

import pytest

from tests.support.otlp import USAGE, chat, event, interaction, ms_ago, span, tool
from tests.support.transcripts import TranscriptFile, response, user


def request_event(sequence, ms, prompt, **values):
    return event("api_request", sequence, ms, **USAGE | {"request_id": f"req_{sequence}", "prompt.id": prompt} | values)


def requests_of_loops(pipeline):
    return [loop["totals"]["requests"] for loop in reversed(pipeline.items("loops"))]


def test_a_span_belongs_to_its_nearest_interaction(pipeline):
    inner = span("interaction", 4, 3, (200, 800))
    pipeline.spans(interaction(), chat(2), tool(3), inner, chat(5, (300, 400), 4), chat(6, (400, 500), 4))
    assert requests_of_loops(pipeline) == [1, 2]


def test_a_span_with_a_broken_chain_goes_to_the_interaction_that_holds_it(pipeline):
    pipeline.spans(interaction(1, (0, 1000)), interaction(2, (2000, 3000)), chat(3, (2100, 2200), parent=99))
    assert [loop["totals"]["requests"] for loop in pipeline.items("loops")] == [1, 0]


@pytest.mark.parametrize(
    ("minutes_ago", "stop_reason", "state"),
    [(5, "tool_use", "running"), (5, "end_turn", "ended"), (45, "tool_use", "unknown")],
)
def test_the_state_of_a_loop_without_a_root_is_inferred(pipeline, minutes_ago, stop_reason, state):
    end = ms_ago(minutes_ago * 60_000)
    pipeline.spans(chat(2, (end - 100, end), stop_reason=stop_reason))
    assert pipeline.items("loops")[0]["state"] == state


@pytest.mark.parametrize("elsewhere", [{"ms": (5000, 5100)}, {"trace": "cd" * 16}, {"session": "other"}], ids=str)
def test_a_broken_chain_that_no_interaction_holds_makes_a_loop_with_no_interval(pipeline, elsewhere):
    pipeline.spans(interaction(), chat(**{"ms": (100, 200), "parent": 99} | elsewhere))
    provisional, rooted = pipeline.items("loops")
    assert (rooted["totals"]["requests"], provisional["totals"]["requests"]) == (0, 1)
    assert (provisional["duration_ms"], provisional["totals"]["gaps"]) == (None, {"root_missing": 1})


def test_without_spans_each_prompt_id_is_a_loop(pipeline):
    pipeline.events(request_event(1, 100, "p1"), request_event(2, 200, "p2"), request_event(3, 300, "p1"))
    assert requests_of_loops(pipeline) == [2, 1]


def test_a_shared_call_binds_a_prompt_id_to_its_loop_even_outside_the_interval(pipeline):
    pipeline.spans(interaction(), chat(2))
    pipeline.events(request_event(2, 100, "p1"), request_event(3, 9000, "p1"))
    assert requests_of_loops(pipeline) == [2]


@pytest.mark.parametrize(("second_root", "requests"), [((2000, 3000), [1, 0]), ((100, 3000), [0, 0, 1])])
def test_else_the_one_interaction_that_holds_it_does(pipeline, second_root, requests):
    pipeline.spans(interaction(), interaction(2, second_root, trace="cd" * 16))
    pipeline.events(event("user_prompt", 0, 500, **{"prompt.id": "p1"}), request_event(1, 600, "p1"))
    assert requests_of_loops(pipeline) == requests


def test_a_transcript_line_belongs_to_the_turn_of_its_parent(pipeline, claude, imported):
    file = TranscriptFile(claude).add(user("first"), response(1), user("second"), response(2))
    file.add(response(3, parentUuid=file.lines[1]["uuid"]))
    imported()
    assert requests_of_loops(pipeline) == [2, 1]


def test_a_call_in_no_loop_still_counts(pipeline):
    pipeline.events(request_event(1, 100, None))
    assert (pipeline.items("loops"), pipeline.totals()["requests"]) == ([], 1)


def test_a_loop_without_a_root_runs_no_longer_than_until_the_next_turn(pipeline):
    start = ms_ago(300_000)
    pipeline.spans(chat(2, (start, start + 100), stop_reason="tool_use"))
    assert pipeline.items("loops")[0]["state"] == "running"
    pipeline.spans(interaction(1, (start + 1000, start + 2000), trace="cd" * 16))
    assert [loop["state"] for loop in pipeline.items("loops")] == ["ended", "unknown"]
