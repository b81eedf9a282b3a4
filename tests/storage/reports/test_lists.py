"""The loops behind a count, sessions by cost, tools by MCP server and the keys of labels, on both engines."""

import pytest

from storage.reports import tools as tools_report
from tests.looptally.web.pages.turns import turn_that_waits
from tests.support.otlp import chat, interaction, span, tool
from tests.support.pipeline import Pipeline

HOUR = 3_600_000
# session: cost, and its tool calls with their hour and success. Each turn starts on 28 May at 20:26.
TURNS = {
    "cheap": (1.0, [("mcp__github__search", 0, True), ("mcp__docs__read", 0, False)]),
    "dear": (3.0, [("mcp__github__search", 0, False), ("Write", 4, False)]),
    "middle": (2.0, [("Write", 0, False), ("Write", 4, True), ("mcp_tool", 0, True)]),
}


@pytest.fixture(scope="module")
def store(new_location):
    with new_location() as location, Pipeline(location, keep="mcp", label="team.id") as pipeline:
        for number, (session, (cost, calls)) in enumerate(TURNS.items(), 1):
            ids = {"trace": f"{number:032x}", "session": session}
            spans = [interaction(ms=(0, 5 * HOUR), **ids), chat(cost_usd=cost, request_id=f"req_{number}", **ids)]
            for at, (name, hour, success) in enumerate(calls):
                ms = (hour * HOUR + 200, hour * HOUR + 300)
                spans.append(tool(10 + at, ms, tool_name=name, tool_use_id=f"toolu_{number}{at}", **ids))
                spans.append(span("tool.execution", 20 + at, 10 + at, ms, success=success, **ids))
            pipeline.spans(*spans, resource={"team.id": "web"} if number == 1 else None)
        yield pipeline


@pytest.mark.parametrize(
    ("filters", "by_loop", "by_step"),
    [
        ({"since": "2026-05-29", "tool": "Write", "outcome": "failure"}, [], ["dear"]),
        ({"until": "2026-05-29", "tool": "Write", "outcome": "failure"}, ["dear", "middle"], ["middle"]),
        ({"mcp": "github", "tool": "mcp_other", "outcome": "failure"}, ["dear", "cheap"], ["dear"]),
        ({"since": "2026-05-29", "session": "middle"}, [], ["middle"]),
    ],
)
def test_by_step_one_step_must_meet_every_filter(store, filters, by_loop, by_step):
    def sessions(**more):
        return [loop["session_id"] for loop in store.items("loops", sort="cost", **filters, **more)]

    assert (sessions(), sessions(by_step=True)) == (by_loop, by_step)


def test_by_step_finds_a_turn_however_long_ago_it_began(pipeline):
    late = 30 * 24 * HOUR
    pipeline.spans(interaction(ms=(0, late + 1000)), chat(), tool(10, (late, late + 100), tool_name="Write"))
    assert len(pipeline.items("loops", since="2026-06-27", tool="Write", by_step=True)) == 1
    assert pipeline.items("loops", since="2026-06-28", tool="Write", by_step=True) == []


def test_by_step_loops_are_sorted_by_the_wait_of_the_matching_calls(pipeline):
    for number, waits in enumerate([{"Edit": 50, "Bash": 2}, {"Bash": 9}, {"Bash": 5}, {"Edit": 70}], 1):
        pipeline.spans(*turn_that_waits(number, **waits))
    loops = pipeline.items("loops", tool="Bash", waited=True, by_step=True, sort="wait", limit=1)
    assert [loop["step_wait_ms"] for loop in loops] == [9000, 5000, 2000]


def test_sessions_by_cost_come_in_pages(store):
    assert [session["id"] for session in store.items("sessions", limit=2, sort="cost")] == ["dear", "middle", "cheap"]
    assert store.items("sessions", sort="cost", since="2026-06") == []


@pytest.mark.parametrize("exact_calls", [0, 5000])
def test_mcp_servers_split_the_mcp_tools(store, monkeypatch, exact_calls):
    monkeypatch.setattr(tools_report, "MOST_EXACT_CALLS", exact_calls)
    tools = {tool["name"]: tool for tool in store.items("tools")}
    servers = [
        (each["name"], each["calls"]["total"], each["calls"]["failure"]) for each in tools["mcp_other"]["servers"]
    ]
    assert servers == [("github", 2, 1), ("docs", 1, 1), ("mcp_other", 1, 0)]
    assert (tools["mcp_other"]["calls"]["total"], tools["Write"]["servers"]) == (4, [])


def test_the_keys_of_labels_are_listed(store):
    assert (store.get("labels")["keys"], store.get("labels", realm="other")["keys"]) == (["team.id"], [])
