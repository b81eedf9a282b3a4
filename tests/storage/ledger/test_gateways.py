"""Gateways repeat ids, leave them out and report no input. Every request still counts once."""

import itertools
import json

import pytest

from tests.support import otlp
from tests.support.records import one_value
from tests.support.sessions import Session
from tests.support.transcripts import TranscriptFile, response, result, subagent_file, tool_use, user

pytestmark = pytest.mark.slow

NO_ID = {"request_id": lambda number: None}
GATEWAYS = {
    "few message ids": NO_ID | {"message_id": lambda number: f"chatcmpl-{number % 3}"},
    "one message id of the vendor's shape": NO_ID | {"message_id": lambda number: "msg_1"},
    "one request id": {"request_id": lambda number: "relay"},
    "one request id of the vendor's shape": {"request_id": lambda number: "req_1"},
    "one tool id": {"tool_id": lambda number: "call_0"},
    "one tool id of the vendor's shape": {"tool_id": lambda number: "toolu_1"},
    "no input": NO_ID | {"input": lambda number: 0},
    "equal input": NO_ID | {"input": lambda number: 100},
    "all at once": NO_ID
    | {"input": lambda number: 0, "message_id": lambda number: "relay", "tool_id": lambda number: "call_0"},
}
SOURCES = [chosen for size in (1, 2, 3) for chosen in itertools.combinations(("spans", "events", "transcript"), size)]


def figures(pipeline):
    usage = pipeline.get("usage")
    totals = usage["totals"]
    return totals["requests"], totals["tokens"]["output"], totals["tools"]["total"], usage["loops"]


def true_figures(sessions, loops):
    return *(sum(getattr(each, name) for each in sessions) for name in ("requests", "output", "tools")), loops


@pytest.mark.parametrize("sources", SOURCES, ids="+".join)
@pytest.mark.parametrize("gateway", GATEWAYS)
def test_every_mix_of_sources_gives_the_true_totals(pipeline, claude, gateway, sources):
    sessions = [Session(claude, seed, **GATEWAYS[gateway]) for seed in (1, 2)]
    sessions[1].ms = 3_600_000
    for session in sessions:
        session.turn(3).turn(2).turn(0)
        pipeline.spans(*session.spans if "spans" in sources else ())
        pipeline.events(*session.events if "events" in sources else ())
    if "transcript" in sources:
        pipeline.import_history(claude)
    assert figures(pipeline) == true_figures(sessions, loops=6)


@pytest.mark.parametrize("lost", [("spans",), ("spans", "events")], ids="+".join)
@pytest.mark.parametrize("gateway", GATEWAYS)
def test_so_does_an_outage(pipeline, claude, gateway, lost):
    session = Session(claude, **GATEWAYS[gateway])
    for _ in range(9):
        session.turn(3)
    outage = range(int(otlp.at(session.ms // 3)), int(otlp.at(2 * session.ms // 3)))
    pipeline.spans(*(span for span in session.spans if int(span["endTimeUnixNano"]) not in outage))
    pipeline.events(*(e for e in session.events if "events" not in lost or int(e["timeUnixNano"]) not in outage))
    pipeline.import_history(claude)
    assert figures(pipeline) == true_figures([session], loops=9)


def test_lines_that_nothing_tells_apart_make_the_bound_unknown(claude, imported):
    zeros = dict.fromkeys(("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"), 0)
    alike = {"id": "relay", "requestId": None, "stop": "tool_use", "usage": zeros}
    TranscriptFile(claude).add(user(), response(1, tool_use(1), **alike), result(1), response(2, tool_use(2), **alike))
    assert imported()["bound"] == "unknown"


@pytest.mark.parametrize("original", [otlp.SESSION, "the-session-before-a-fork"])
@pytest.mark.parametrize("copied_at", [0, 60_000])
@pytest.mark.parametrize("ids", [("msg_1", "msg_2"), ("chatcmpl-1", "chatcmpl-2"), ("relay", "relay")], ids="-".join)
def test_the_copies_that_side_questions_make_count_for_nothing(claude, imported, copied_at, original, ids):
    conversation = [user(), response(1, tool_use(1), stop="tool_use", id=ids[0]), result(1), response(2, id=ids[1])]
    for number in (3, 4, 5):
        copies = [line | {"requestId": f"req_{number}{at}"} for at, line in enumerate(conversation)]
        subagent_file(claude, f"aside_question-00000{number}").at(copied_at).add(*copies, user(), response(number))
    imported()
    TranscriptFile(claude, original).add(*conversation)
    totals = imported()
    assert (totals["requests"], totals["tokens"]["output"], totals["tools"]["total"]) == (5, 1000, 1)


@pytest.mark.parametrize(
    ("id", "usage"), [("msg_1", {"input_tokens": 7}), ("msg_1", {"output_tokens": 7}), ("chatcmpl-1", None)]
)
def test_an_id_that_a_gateway_repeats_for_a_subagent_is_another_request(claude, imported, id, usage):
    TranscriptFile(claude).add(user(), response(1, id=id))
    subagent_file(claude, "a1").at(1000).add(user(), response(2, id=id, usage=usage))
    assert imported()["requests"] == 2


def test_parallel_tools_with_one_id_are_told_apart(claude, imported):
    uses = [tool_use(0, name, path=name) | {"id": "call_0"} for name in ("Read", "Bash")]
    results = [user([{"type": "tool_result", "tool_use_id": "call_0", "is_error": failed}]) for failed in (False, True)]
    TranscriptFile(claude).add(user(), response(1, *uses), *results)
    tools = imported()["tools"]
    assert (tools["total"], tools["success"], tools["failure"]) == (2, 1, 1)


@pytest.mark.parametrize(
    "name", ["functions.mcp__acme_merger__read:0", "acme_merger", "toolu_acme_merger", "db1.acme_merger.internal:5432"]
)
def test_no_name_gets_in_through_a_tool_use_id(pipeline, claude, name):
    session = Session(claude, tool_id=lambda number: name).turn(1)
    pipeline.spans(*session.spans)
    pipeline.events(*session.events)
    pipeline.import_history(claude)
    assert pipeline.totals()["tools"]["total"] == 1
    assert "acme_merger" not in json.dumps(pipeline.items("records"))


def largest_unit(pipeline):
    pipeline.store.catch_up()
    return one_value(pipeline.store, "SELECT MAX(length(members)) / 16 FROM units")


@pytest.mark.parametrize("logs_first", [False, True])
@pytest.mark.parametrize("shape", ["failure", "background", "no input"])
def test_a_long_session_does_not_become_one_unit(pipeline, claude, shape, logs_first):
    session, earlier = Session(claude, **GATEWAYS.get(shape, {})), []

    def more_work():
        if shape == "failure":
            session.span("llm_request", 10_000 + len(session.spans), session.root, session.ms, success=False)
            session.event("api_error", session.root)
        if shape == "background" and earlier:
            session.request(agent_id="a1", **earlier.pop())
        earlier.append({"trace": session.trace, "parent": session.root})

    for _ in range(30):
        spans, events = len(session.spans), len(session.events)
        session.turn(1, then=more_work)
        sends = [lambda: pipeline.spans(*session.spans[spans:]), lambda: pipeline.events(*session.events[events:])]  # noqa: B023
        for send in sends[:: -1 if logs_first else 1]:
            send()
            pipeline.store.catch_up()
    assert largest_unit(pipeline) <= 2 * (len(session.spans) + len(session.events)) / 30
    assert pipeline.totals()["tokens"]["output"] == session.output
