"""docs/jobs.md: finding a job by its trace, and knowing when all of its work has arrived."""

import pytest

from tests.support.captures import BASIC, CAPTURES, Capture
from tests.support.otlp import TRACE, USAGE, chat, counter, event, interaction, ms_ago, span, tool
from tests.support.pipeline import Pipeline
from tests.support.transcripts import TranscriptFile, response, result, tool_use, user

GIVEN_TRACE, GIVEN_PARENT = "0123456789abcdef0123456789abcdef", "0123456789abcdef"
OTHER_TRACE = "cd" * 16
# Killed in mid-turn, with events lost, or with subagents of a client that never reports their end.
LEFT_INCOMPLETE = (
    *("2.1.358-sigkill", "2.1.358-sighup", "2.1.358-latesink", "2.1.358-shortoutage-grpc"),
    *("2.1.100-background", "2.1.100-subagent", "2.1.100-contentoff"),
)


def work(loop):
    return [loop["totals"][name] for name in ("requests", "tokens", "tools")]


def only_loop(pipeline, *fields):
    (loop,) = pipeline.items("loops")
    return tuple(loop[field] for field in fields)


def completed_loops_never_grow(pipeline, exports):
    promised = {}
    for export in exports:
        pipeline.send_recorded(export)
        promised = {loop["id"]: work(loop) for loop in pipeline.items("loops", complete=True)} | promised
    return {id: work(pipeline.loop(id)) for id in promised} == promised


@pytest.mark.parametrize("first", [None, "traces", "logs"], ids=lambda signal: f"{signal or 'none'}-first")
@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_a_loop_that_is_complete_after_any_prefix_of_a_capture_never_grows(tmp_path, capture, first):
    exports = sorted(capture.exports(), key=lambda export: export.signal != first)
    with Pipeline(tmp_path / "store.db") as pipeline:
        assert completed_loops_never_grow(pipeline, exports)
        incomplete = pipeline.items("loops", complete=False, worked=True)
        assert len(incomplete) == capture.name.startswith(LEFT_INCOMPLETE)


@pytest.mark.parametrize("first", [None, "metrics"], ids=lambda signal: f"{signal or 'none'}-first")
@pytest.mark.parametrize("scenario", ["deferred", "intervals", "nested", "resume", "slowstream"])
def test_nor_does_a_complete_loop_grow_without_spans(pipeline, scenario, first):
    exports = [export for export in Capture(f"2.1.358-{scenario}-protobuf").exports() if export.signal != "traces"]
    assert completed_loops_never_grow(pipeline, sorted(exports, key=lambda export: export.signal != first))
    assert pipeline.items("loops", complete=True)


@pytest.mark.parametrize("name", ["2.1.100-basic-grpc", "2.1.267-slowstream-protobuf", "2.1.358-burst-protobuf"])
def test_nor_when_the_last_spans_come_before_all_else(pipeline, name):
    assert completed_loops_never_grow(pipeline, Capture(name).exports()[::-1])
    assert pipeline.items("loops", complete=True)


def test_a_loop_has_the_ids_of_its_traceparent(pipeline):
    pipeline.replay(Capture("2.1.358-traceparent-protobuf"))
    assert only_loop(pipeline, "trace_id", "parent_span_id") == (GIVEN_TRACE, GIVEN_PARENT)


def test_an_unsampled_job_has_its_trace_and_ends_without_spans(pipeline):
    pipeline.replay(Capture("2.1.358-unsampled-protobuf"))
    fields = ("trace_id", "parent_span_id", "sources", "state", "complete")
    assert only_loop(pipeline, *fields) == (GIVEN_TRACE, None, ["event"], "ended", True)


@pytest.mark.parametrize("route", ["loops", "usage", "causes", "advice", "tools", "sessions"])
def test_a_trace_selects_what_a_store_of_that_job_alone_holds(pipeline, tmp_path, route):
    job = Capture("2.1.358-traceparent-protobuf")
    pipeline.replay(job)
    pipeline.replay(BASIC)
    with Pipeline(tmp_path / "alone.db") as alone:
        alone.replay(job)
        assert pipeline.get(route, trace_id=GIVEN_TRACE) == alone.get(route)


def test_a_trace_selects_one_turn_of_a_session(pipeline):
    pipeline.spans(interaction(), chat(2))
    pipeline.spans(interaction(5, (2000, 3000), trace=OTHER_TRACE))
    pipeline.spans(*(chat(number, (2100, 2200), 5, trace=OTHER_TRACE) for number in (6, 7)))
    traces = [[TRACE], [OTHER_TRACE], [TRACE, OTHER_TRACE], [GIVEN_TRACE]]
    assert [pipeline.totals(trace_id=ids)["requests"] for ids in traces] == [1, 2, 3, 0]
    assert len(pipeline.items("loops", trace_id=TRACE, by_step=True)) == 1


@pytest.mark.parametrize(
    ("root_end", "tool_end", "success", "outcome"),
    [
        pytest.param(1000, 900, True, "stopped", id="max-turns"),
        pytest.param(1000, 1050, False, "interrupted", id="escape"),
        pytest.param(1000, 1050, True, "stopped", id="max-budget-while-the-tool-ran"),
        pytest.param(9000, 900, True, None, id="request-under-way"),
    ],
)
def test_a_turn_that_ends_with_a_tool_wanted(pipeline, root_end, tool_end, success, outcome):
    ran = span("tool.execution", 4, 3, (200, tool_end), success=success)
    pipeline.spans(interaction(1, (0, root_end)), chat(2, stop_reason="tool_use"), tool(3, (200, tool_end)), ran)
    assert only_loop(pipeline, "outcome", "complete") == (outcome, bool(outcome))


@pytest.mark.parametrize("has_begun", [True, False], ids=["max-budget", "deferred"])
def test_a_tool_that_never_began_may_still_run_in_a_later_process(pipeline, has_begun):
    turn = {"prompt.id": "p1", "request_id": "req_2"}
    began = event("tool_decision", 2, 101, tool_name="Bash", tool_use_id="toolu_3", decision="accept", **turn)
    pipeline.spans(interaction(1, (0, 150)), chat(2, stop_reason="tool_use"))
    pipeline.events(
        event("user_prompt", 0, **turn), event("api_request", 1, 100, **turn, **USAGE), *[began] * has_begun
    )
    assert only_loop(pipeline, "outcome", "complete") == ("stopped", has_begun)


def test_a_transcript_tells_a_stopped_turn_and_an_open_one(pipeline, claude, imported):
    file = TranscriptFile(claude).add(user("go"), response(1, tool_use(1), stop="tool_use"), result(1))
    imported()
    assert only_loop(pipeline, "outcome", "complete") == (None, False)
    file.add({"type": "attachment", "attachment": {"type": "max_turns_reached"}})
    imported()
    assert only_loop(pipeline, "outcome", "complete") == ("stopped", True)


def test_without_events_a_subagent_ends_with_its_final_response(pipeline):
    launch = (tool(3, (100, 200), tool_name="Agent"), span("tool.execution", 4, 3, (100, 200), success=True))
    pipeline.spans(interaction(), *launch, chat(5, (300, 400), stop_reason="end_turn"))
    pipeline.spans(chat(6, (300, 5000), 4, agent_id="a00000000000000b1", stop_reason="tool_use"))
    assert only_loop(pipeline, "state", "complete") == ("ended", False)
    pipeline.spans(chat(7, (6000, 7000), 4, agent_id="a00000000000000b1", stop_reason="end_turn"))
    assert only_loop(pipeline, "state", "complete") == ("ended", True)


@pytest.mark.parametrize(
    ("source", "counted_ms", "has_ended"),
    [("sdk", 300, True), ("sdk", None, False), ("sdk", -500, False), ("repl_main_thread", 300, False)],
    ids=["counted", "not-counted", "an-earlier-turn", "at-the-terminal"],
)
def test_without_spans_only_a_headless_clients_active_time_ends_a_turn(pipeline, source, counted_ms, has_ended):
    start, turn = ms_ago(60_000), {"prompt.id": "p1"}
    request = event("api_request", 1, start + 200, query_source=source, request_id="req_1", **turn, **USAGE)
    pipeline.events(event("user_prompt", 0, start, **turn), request)
    if counted_ms:
        pipeline.counters(counter("active_time.total", 1.0, (start + counted_ms, start + 400), type="cli"))
    assert only_loop(pipeline, "state", "complete") == ("ended" if has_ended else "running", has_ended)


@pytest.mark.parametrize("temporality", [1, 2], ids=["delta", "cumulative"])
def test_without_spans_the_counters_may_overtake_the_last_events(pipeline, temporality):
    turn = {"prompt.id": "p1", "query_source": "sdk"}
    first, last = (event("api_request", n, n * 100, request_id=f"req_{n}", **turn, **USAGE) for n in (1, 2))
    output = USAGE["output_tokens"]
    points = [(output, (100, 150)), (output, (200, 400)) if temporality == 1 else (2 * output, (100, 400))]
    pipeline.events(event("user_prompt", 0, **turn), first)
    pipeline.counters(
        counter("active_time.total", 1.0, (300, 400), type="cli"),
        *(counter("token.usage", *point, temporality=temporality, type="output") for point in points),
    )
    assert only_loop(pipeline, "state", "complete") == ("ended", False)
    pipeline.events(last)
    assert only_loop(pipeline, "state", "complete") == ("ended", True)


def test_state_and_complete_filter_across_pages(pipeline):
    now = ms_ago(60_000)
    for number in range(1, 10):
        start, trace = now + number * 1000, f"{number:032x}"
        job = {"trace": trace, "session": f"s{number}"}
        answer = chat(number + 1, (start, start + 100), stop_reason="end_turn" if number % 3 else "tool_use", **job)
        pipeline.spans(answer, *([interaction(1, (start, start + 200), **job)] if number % 3 else []))

    def found(**filters):
        return [int(loop["trace_id"]) for loop in pipeline.items("loops", limit=2, **filters)]

    assert found(state="running") == found(complete=False) == [9, 6, 3]
    assert found(state="ended") == found(complete=True) == [8, 7, 5, 4, 2, 1]
    assert found(state="unknown") == []


def test_postgresql_finds_and_ends_a_job_without_spans(postgres_url):
    with Pipeline(postgres_url) as pipeline:
        pipeline.replay(Capture("2.1.358-unsampled-protobuf"))
        pipeline.replay(BASIC)
        assert len(pipeline.items("loops", trace_id=GIVEN_TRACE, complete=True, state="ended")) == 1
        assert pipeline.totals(trace_id=GIVEN_TRACE)["requests"] == 2
