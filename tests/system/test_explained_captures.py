"""Causes and times of the real client's recordings, against the scripted API's ledger and the client's own spans."""

from datetime import datetime
from decimal import Decimal

import pytest

from tests.recorder.scenarios.causes import HOOK_SECONDS
from tests.support.captures import CAPTURES, Capture
from tests.support.conversations import paid, paid_in_all
from tests.support.pipeline import Pipeline

CAUSES = Capture("2.1.358-causes-protobuf")
# The client was hung up on, so its transcript stops early; a deferred turn is two processes, with a pause between.
_UNKNOWABLE = ("sighup", "deferred")


@pytest.fixture(params=["live", "history", "both"])
def explained(request, pipeline):
    if request.param != "history":
        pipeline.replay(CAUSES)
    if request.param != "live":
        pipeline.import_history(CAUSES.folder)
    loops = [pipeline.loop(loop["id"]) for loop in reversed(pipeline.items("loops", kind="prompt"))]
    return pipeline, dict(zip(("start", "large", "carried", "switched", "compacted"), loops, strict=True))


def served(script):
    return [request["usage"] for request in CAUSES.truth()["requests"] if request["script"] == script]


def test_a_model_switch_is_the_only_rebuild(explained):
    _, loops = explained
    (before,) = served("carried")
    rebuilds = [(name, call["cache_rebuild"]) for name, loop in loops.items() for call in loop["calls"]]
    assert [(name, each["reason"], each["tokens"]) for name, each in rebuilds if each] == [
        ("switched", "model", before["cache_read"] + before["cache_creation"])
    ]


def test_a_large_result_is_named_with_its_size(explained):
    pipeline, loops = explained
    costliest = loops["large"]["costliest_results"][0]
    largest = max(use["result_tokens"] for use in CAUSES.truth()["tool_uses"])
    assert (costliest["name"], costliest["tokens"]) == ("Read", largest)
    assert Decimal(costliest["usd"]) > Decimal("0.99") * paid(pipeline.get("causes"))["tool_results Read"]


def test_a_compaction_leaves_a_summary_and_is_paid_for_apart(explained):
    pipeline, _ = explained
    first, after = served("start")[0], served("compacted")[0]
    session = pipeline.items("sessions")[0]["id"]
    (point,) = [each for each in pipeline.get("context", session=session)["points"] if each["compacted"]]
    size = after["cache_read"] + after["cache_creation"]
    assert point["tokens"] == {"start": first["cache_creation"], "summary": size - first["cache_creation"]}
    assert "side_requests compact" in paid(pipeline.get("causes"))


def test_a_slow_hook_has_its_own_time_and_finding(explained, request):
    pipeline, loops = explained
    assert loops["carried"]["time"]["parts"]["hooks"] == pytest.approx(HOOK_SECONDS * 1000, abs=100)
    (finding,) = pipeline.get("advice")["findings"]
    # Five turns ended, and Bash ran three times. A transcript has no line for a silent hook after a tool.
    runs = 5 if request.node.callspec.params["explained"] == "history" else 5 + 3
    assert (finding["kind"], finding["ms"]) == ("slow_hook", pytest.approx(runs * HOOK_SECONDS * 1000, abs=300))


def loops_by_request(pipeline):
    loops = [pipeline.loop(loop["id"]) for loop in pipeline.items("loops")]
    return {call["request_id"]: loop for loop in loops for call in loop["calls"] if call["request_id"]}


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def first_line(loop):
    """A turn that no prompt opened begins with the line before its first response."""
    call = loop["calls"][0]
    return min(seconds(loop["first_seen"]), seconds(call["time"]) - (call["duration_ms"] or 0) / 1000)


@pytest.mark.parametrize("capture", [each for each in CAPTURES if "burst" not in each.name], ids=str)
def test_causes_add_up_and_a_transcript_alone_gives_the_spans_times(capture, pipeline, tmp_path):
    pipeline.replay(capture)
    with Pipeline(tmp_path / "history.db") as history:
        history.import_history(capture.folder)
        estimated, measured = loops_by_request(history), loops_by_request(pipeline)
        for store in (pipeline, history):
            assert paid_in_all(store.get("causes")) == Decimal(store.totals()["cost"]["usd"] or 0)
    for request, loop in estimated.items():
        assert loop["time"]["basis"] == "transcript"
        truth = measured.get(request)
        if truth and truth["duration_ms"] and not any(name in capture.name for name in _UNKNOWABLE):
            start_up = max(0, first_line(loop) - seconds(truth["start_time"])) * 1000
            assert loop["time"]["total_ms"] == pytest.approx(truth["duration_ms"] - start_up, rel=0.1, abs=1000)
            if (wait := loop["time"]["parts"]["permission_wait"]) is not None:
                assert wait == pytest.approx(truth["time_ms"]["permission_wait"], rel=0.1, abs=1000)
