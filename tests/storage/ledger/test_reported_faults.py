"""Faults with live data that users of other tools reported, and what other hosts of the client send."""

import pytest

from tests.support.otlp import USAGE, chat, counter, event, interaction, span, tool

PROMPT = {"prompt.id": "p1"}


def request_event(sequence=0, ms=100, **values):
    return event("api_request", sequence, ms, **{"model": "claude-opus-5"} | USAGE | PROMPT | values)


def test_spans_with_no_parent_count_and_their_tools_come_from_events(pipeline):
    pipeline.spans(chat(parent=0))
    pipeline.events(event("tool_result", 1, tool_name="Read", tool_use_id="toolu_1", success="true"))
    totals = pipeline.totals()
    assert (totals["requests"], totals["tools"]["success"], totals["gaps"]) == (1, 1, {"root_missing": 1})
    assert pipeline.record_counts() == {"chat claude-opus-5": 1, "agent_harness.tool.result": 1}


@pytest.mark.parametrize("request_id", ["req_2", "7c9e6679-7425-40de-944b-e07fc1f90ae7", "gateway-2", None])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_span_and_an_event_of_one_request_are_one_call(pipeline, request_id, order):
    sendings = (
        lambda: pipeline.spans(interaction(), chat(request_id=request_id)),
        lambda: pipeline.events(request_event(request_id=request_id, cost_usd=0.5)),
    )
    for at in order:
        sendings[at]()
        assert pipeline.totals()["requests"] == 1
    totals = pipeline.totals()
    assert (totals["tokens"]["input"], totals["cost"]["usd"], totals["bound"]) == (1000, "0.5", "observed")


def test_a_gateway_id_joins_only_within_its_session(pipeline):
    pipeline.events(*(request_event(request_id="1", session=session) for session in ("one", "two")))
    assert pipeline.totals()["requests"] == 2


def test_equal_counts_more_than_ten_minutes_apart_are_two_calls(pipeline):
    pipeline.spans(chat(request_id=None))
    pipeline.events(request_event(ms=601_000))
    assert pipeline.totals()["requests"] == 2


def test_observations_that_may_be_one_request_make_the_bound_unknown(pipeline):
    pipeline.spans(interaction(), chat(request_id=None))
    pipeline.events(event("user_prompt", 0, **PROMPT), request_event(input_tokens=7))
    assert (pipeline.totals()["gaps"], pipeline.totals()["bound"]) == ({"unjoined": 1}, "unknown")


@pytest.mark.parametrize(("stop_reason", "gaps"), [(None, {"usage_partial": 1}), ("end_turn", {})])
def test_a_cut_stream_that_an_older_client_calls_a_success_is_a_lower_bound(pipeline, stop_reason, gaps):
    pipeline.spans(interaction(), chat(output_tokens=1, stop_reason=stop_reason))
    pipeline.events(request_event(request_id="req_2", output_tokens=1, cost_usd=0))
    assert pipeline.totals()["gaps"] == gaps


def test_counters_that_stopped_show_beside_the_sessions_totals(pipeline):
    pipeline.spans(chat())
    pipeline.counters(counter("token.usage", 30, type="input"))
    (session,) = pipeline.items("sessions")
    assert (session["totals"]["tokens"]["input"], session["counter_tokens"]) == (1000, 30)


def test_a_signal_that_never_came_is_not_seen_and_not_zero(pipeline):
    pipeline.events(request_event())
    signals = pipeline.get("status")["signals"]
    assert signals["metrics"] == {"last_arrival": None, "records": None}
    assert signals["logs"]["last_arrival"]


@pytest.mark.parametrize(("wire", "name", "total"), [(1, "delta", 5), (2, "cumulative", 3), (0, "unspecified", 3)])
def test_each_temporality_is_read_and_named(pipeline, wire, name, total):
    for value, end in ((2, 1000), (3, 2000)):
        pipeline.counters(counter("commit.count", value, (end - 1000 if wire == 1 else 0, end), temporality=wire))
    assert [(item["temporality"], item["value"]) for item in pipeline.items("counters")] == [(name, total)]


def test_a_delta_that_is_sent_again_counts_once(pipeline):
    for value, window in ((0.1, (0, 1000)), (0.2, (1000, 2000)), (0.1, (0, 1000))):
        pipeline.counters(counter("cost.usage", value, window))
    assert [item["value"] for item in pipeline.items("counters")] == [0.3]


def test_a_bedrock_arn_leaves_no_account_and_gets_an_estimate(pipeline):
    arn = "arn:aws:bedrock:us-east-2:123456789012:inference-profile/us.anthropic.claude-haiku-4-5-20251001-v1:0"
    pipeline.spans(chat(model=arn))
    assert "123456789012" not in str(pipeline.items("records"))
    # 300 at $1, 600 at $0.10, 100 at $1.25 and 200 at $5 a million, and a tenth more for the regional endpoint
    assert pipeline.totals()["cost"] == {"usd": "0.0016335", "basis": "estimated"}


def test_cache_tokens_are_added_once_and_always_shown_under_one_name(pipeline):
    bare = {"input_tokens": 100, "cache_read_tokens": 7, "cache_creation_tokens": 5}
    canonical = {"gen_ai.usage.input_tokens": 112, "gen_ai.usage.cache_creation.input_tokens": 5}
    pipeline.spans(chat(**bare, **canonical), resource={"service.version": "2.1.331"})
    attributes = pipeline.record("chat")["attributes"]
    assert {key: value for key, value in attributes.items() if key.startswith("gen_ai.usage.")} == {
        "gen_ai.usage.input_tokens": 112,
        "gen_ai.usage.cache_read.input_tokens": 7,
        "gen_ai.usage.cache_write.input_tokens": 5,
        "gen_ai.usage.output_tokens": 200,
    }


def test_a_cached_input_is_priced_as_cached(pipeline):
    usage = {"input_tokens": 5, "cache_read_tokens": 128_955, "cache_creation_tokens": 0, "output_tokens": 0}
    pipeline.spans(chat(model="claude-haiku-4-5", **usage))
    totals = pipeline.totals()
    assert (totals["tokens"]["input"], totals["tokens"]["cache_read"]) == (128_960, 128_955)
    assert totals["cost"]["usd"] == "0.0129005"


def test_a_client_that_sends_no_session_id_is_still_counted_once(pipeline):
    pipeline.spans(interaction(session=None), chat(session=None), tool(session=None))
    pipeline.events(
        request_event(request_id="req_2", session=None),
        event("tool_result", 2, tool_use_id="toolu_3", success="true", session=None, **PROMPT),
    )
    (loop,) = pipeline.items("loops")
    assert (loop["session_id"], loop["totals"]["requests"], loop["totals"]["tools"]["success"]) == (None, 1, 1)
    assert pipeline.items("sessions") == []


@pytest.mark.parametrize("tool_use_id", ["toolu_1", None])
@pytest.mark.parametrize("with_decision", [True, False])
def test_the_result_that_cowork_sends_for_a_rejected_call_is_one_denial(pipeline, tool_use_id, with_decision):
    call = {"tool_name": "Bash", "tool_use_id": tool_use_id} | PROMPT
    events = [event("tool_result", 2, 10, success="false", decision_type="reject", **call)]
    events += [event("tool_decision", 1, 5, decision="reject", **call)] * with_decision
    pipeline.events(*events, resource={"service.name": "cowork"})
    tools = pipeline.totals()["tools"]
    assert (tools["total"], tools["denied"]) == (1, 1)


def test_a_record_of_a_later_client_keeps_the_tree_whole(pipeline):
    pipeline.spans(interaction(ms=(0, 10)), span("novel", 7, 1), chat(ms=(50, 100), parent=7))
    (loop,) = pipeline.items("loops")
    assert (loop["totals"]["requests"], loop["totals"]["gaps"]) == (1, {})
