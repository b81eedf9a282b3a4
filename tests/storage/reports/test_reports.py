"""Tools, sessions, counters, records, identity and status."""

import pytest

from storage.reports import tools as tools_query
from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.otlp import chat, counter, event, interaction, span, tool


def timed_tools(times):
    """The n-th call waits for a person ten times as long as it runs."""
    for number, ms in enumerate(times, 1):
        ids = {"trace": f"{number:032x}"}
        yield tool(3, (0, 11 * ms), tool_use_id=f"toolu_{number}", **ids)
        yield span("tool.blocked_on_user", 4, 3, (0, 10 * ms), decision="accept", source="user_temporary", **ids)
        yield span("tool.execution", 5, 3, (10 * ms, 11 * ms), success=number % 4 > 0, **ids)


def test_tool_percentiles_are_by_nearest_rank(pipeline):
    pipeline.spans(*timed_tools(range(100, 0, -1)))
    assert pipeline.items("tools") == [
        {
            "name": "Bash",
            "calls": {"total": 100, "success": 75, "failure": 25, "denied": 0, "cancelled": 0, "unknown": 0},
            "execution_ms": {"count": 100, "total": 5050, "p50": 50, "p95": 95},
            "permission_wait_ms": {"count": 100, "total": 50500, "p50": 500, "p95": 950},
            "may_include_wait": 0,
            "servers": [],
            "skills": [],
            "result_tokens": None,
            "usd": None,
        }
    ]


def test_percentiles_of_many_calls_are_within_five_percent(pipeline, monkeypatch):
    pipeline.spans(*timed_tools(n * n for n in range(1, 201)))
    (exact,) = pipeline.items("tools")
    monkeypatch.setattr(tools_query, "MOST_EXACT_CALLS", 0)
    (binned,) = pipeline.items("tools")
    assert binned["calls"] == exact["calls"]
    assert binned["execution_ms"] == pytest.approx({"count": 200, "total": 2686700, "p50": 10**4, "p95": 36100}, 0.05)
    assert binned["permission_wait_ms"] == pytest.approx(exact["permission_wait_ms"], 0.05)


def test_bins_can_be_narrowed_to_a_model(pipeline, monkeypatch):
    monkeypatch.setattr(tools_query, "MOST_EXACT_CALLS", 0)
    for number, (model, took) in enumerate((("claude-haiku-4-5", 10), ("claude-opus-4-5", 900)), 1):
        trace = f"{number:032x}"
        pipeline.spans(tool(3, (100, 100 + took), trace=trace, tool_use_id=f"toolu_{number}"))
        pipeline.spans(span("tool.execution", 4, 3, (100, 100 + took), trace=trace, success=True))
        assert pipeline.items("tools", model=model) == []
        # The request comes late, and moves the call to its model.
        pipeline.spans(otlp.interaction(trace=trace), otlp.chat(2, (0, 100), trace=trace, model=model))
        (bash,) = pipeline.items("tools", model=model)
        assert bash["execution_ms"] == {"count": 1, "total": took, "p50": took, "p95": took}
    assert pipeline.items("tools")[0]["execution_ms"]["total"] == 910


def test_a_tool_that_never_ran_and_asked_nobody_has_no_times(pipeline):
    pipeline.spans(tool(3), span("tool.blocked_on_user", 4, 3, decision="reject", source="config"))
    (bash,) = pipeline.items("tools")
    assert bash["calls"]["denied"] == 1
    assert bash["execution_ms"] == bash["permission_wait_ms"] == {"count": 0, "total": None, "p50": None, "p95": None}


@pytest.mark.parametrize(
    ("query", "calls"),
    [
        ("", [("Bash", 2), ("Edit", 1)]),
        ("session=two", [("Edit", 1)]),
        ("model=claude-haiku-4-5", [("Bash", 1)]),
        ("since=2026-02-01", [("Bash", 1), ("Edit", 1)]),
    ],
)
def test_tool_filters(turns, query, calls):
    assert [(item["name"], item["calls"]["total"]) for item in turns.items(f"tools?{query}")] == calls


@pytest.mark.parametrize(
    ("query", "costs"),
    [
        ("", [("three", "0.3"), ("two", "0.2"), ("one", "0.5")]),
        ("since=2026-02-01&until=2026-03-01", [("two", "0.2"), ("one", "0.1")]),
        ("model=claude-haiku-4-5", [("one", "0.1")]),
        ("model=claude-haiku-4-5&until=2026-02-01", []),
        ("session=two", [("two", "0.2")]),
    ],
)
def test_sessions_come_latest_first_with_their_totals_in_the_range(turns, query, costs):
    assert [(item["id"], item["totals"]["cost"]["usd"]) for item in turns.items(f"sessions?{query}")] == costs


def test_a_session_has_its_times_and_models(turns):
    (session,) = turns.items("sessions?session=one")
    assert (session["first_seen"], session["last_seen"]) == ("2026-01-31T23:40:00.000Z", "2026-02-01T18:20:01.000Z")
    assert (session["models"], session["loops"]) == (["claude-haiku-4-5", "claude-opus-5"], 2)
    assert (session["lost_events"], session["counter_tokens"]) == (None, None)


@pytest.mark.parametrize("route", ["sessions", "tools", "counters", "records", "conflicts"])
def test_small_pages_make_the_whole_list(pipeline, route):
    for realm in ("a", "b"):
        for number, name in enumerate(["Bash", "Read", "Edit", "Grep", "Glob"], 3):
            pipeline.spans(tool(number, tool_name=name, session=name), chat(number + 10), realm=realm)
            pipeline.spans(chat(number + 10, output_tokens=1), realm=realm)
            pipeline.events(*[event("compaction", 1)] * 3, realm=realm)
            pipeline.counters(counter("code_edit_tool.decision", 1, tool_name=name), realm=realm)
    whole = pipeline.items(route)
    assert len(whole) == {"sessions": 12, "tools": 5, "counters": 5, "records": 60, "conflicts": 10}[route]
    assert pipeline.items(route, limit=1) == pipeline.items(route, limit=4) == whole


def test_counters_hold_the_served_tokens_and_stay_out_of_the_ledger(pipeline):
    for signal, _, _, body in BASIC.exports() * 2:
        if signal == "metrics":
            pipeline.send_protobuf(signal, body)
    served = BASIC.truth()["totals"]
    found = {
        item["attributes"]["type"]: item["value"] for item in pipeline.items("counters", name="claude_code.token.usage")
    }
    assert found == {
        "input": served["input"],
        "output": served["output"],
        "cacheRead": served["cache_read"],
        "cacheCreation": served["cache_creation"],
    }
    assert pipeline.totals()["tokens"]["input"] is None


def test_a_cumulative_counter_gives_its_growth_and_starts_anew_with_a_process(pipeline):
    for value, window in ((7, (0, 3000)), (2, (0, 1000)), (5, (0, 2000)), (1, (5000, 6000))):
        pipeline.counters(counter("commit.count", value, window, temporality=2))
    assert [item["value"] for item in pipeline.items("counters")] == [8]
    assert [item["value"] for item in pipeline.items("counters", since="2026-05-28T20:26:42Z")] == [6]
    assert [item["value"] for item in pipeline.items("counters", until="2026-05-28T20:26:43Z")] == [5]
    assert pipeline.items("counters", session="other") == []


def test_points_that_differ_only_in_a_dropped_attribute_are_added(pipeline):
    pipeline.counters(*(counter("cost.usage", 0.25, **{"skill.name": name}) for name in ("a", "b")))
    assert [item["value"] for item in pipeline.items("counters")] == [0.5]


def test_records_come_oldest_first_within_the_range(turns):
    found = turns.items("records?since=2026-02-02T00:10:00.500Z&until=2026-03-10T12:00:00Z")
    assert [record["name"] for record in found] == ["execute_tool Edit", "agent_harness.tool.execution"]


def test_the_identity_report_adds_up(pipeline):
    assert pipeline.get("identity")["identity_state"] == "empty"
    pipeline.spans(chat(2), chat(2), chat(3), chat(4), chat(4), chat(4, output_tokens=1))
    pipeline.events(event("compaction", 0))
    assert pipeline.get("identity") == {
        "received_records": 7,
        "distinct_keys": 3,
        "consistent_records": 2,
        "duplicate_records": 1,
        "conflicting_keys": 1,
        "conflicting_records": 3,
        "unavailable_identity_records": 1,
        "deduplicated_records": None,
        "identity_state": "conflicting",
        "pending": 0,
    }
    assert pipeline.get("identity", kind="event")["identity_state"] == "unavailable"


def test_status_tells_what_arrived_and_what_was_dropped_or_refused(server):
    server.send("traces", otlp.traces(interaction(user_prompt="hello"), chat(attempt=-1), span("novel", 9)))
    server.send("logs", otlp.logs(*(event("compaction", n) for n in (0, 1, 4)), resource={"service.version": "2.1.99"}))
    assert server.request("POST", "/v1/traces", b"{", {"content-type": "application/json"}).status == 400
    status = server.get("status")
    assert {name: signal["records"] for name, signal in status["signals"].items()} == {
        "traces": 3,
        "logs": 3,
        "metrics": None,
        "history": None,
    }
    assert [entry["version"] for entry in status["client_versions"]] == ["2.1.280", "2.1.99"]
    assert [entry["name"] for entry in status["content_switches"]] == ["OTEL_LOG_USER_PROMPTS"]
    assert status["drops"] == {"invalid_value": 1, "unlisted_attribute": 1, "unlisted_record": 1}
    assert (list(status["refusals"].values()), status["lost_events"]) == ([1], 2)
    assert status["store"]["size_bytes"] > 0


@pytest.mark.parametrize(
    ("name", "switches"),
    [
        ("2.1.100-contentoff-protobuf", set()),
        ("2.1.358-contentoff-protobuf", set()),
        ("2.1.358-contentprompts-protobuf", {"USER_PROMPTS", "ASSISTANT_RESPONSES"}),
        (
            "2.1.358-contenton-protobuf",
            {"USER_PROMPTS", "ASSISTANT_RESPONSES", "TOOL_DETAILS", "TOOL_CONTENT", "RAW_API_BODIES"},
        ),
    ],
)
def test_status_names_the_content_switches_that_were_on(pipeline, name, switches):
    pipeline.replay(Capture(name))
    assert {entry["name"].removeprefix("OTEL_LOG_") for entry in pipeline.get("status")["content_switches"]} == switches


def test_events_before_the_first_are_lost_unless_the_session_starts_with_a_prompt(pipeline):
    pipeline.events(
        event("user_prompt", 20, session="cleared", **{"prompt.id": "p1"}),
        event("tool_result", 5, session="late", **{"prompt.id": "p2"}),
    )
    assert {item["id"]: item["lost_events"] for item in pipeline.items("sessions")} == {"cleared": 0, "late": 5}
