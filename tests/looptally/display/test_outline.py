"""The order and nesting of a loop's rows, and the sentence above them."""

import pytest

from looptally.display import outline
from looptally.display.outline import rows_of, what_dominated
from looptally.display.totals import added_up
from tests.support.captures import Capture
from tests.support.otlp import USAGE, chat, event, interaction, span, tool


def only_loop(pipeline, *spans):
    pipeline.spans(*spans)
    [listed] = pipeline.items("loops")
    return pipeline.loop(listed["id"])


def headline(loop):
    return what_dominated(loop, rows_of(loop))


def executed(number, ms, parent=1, **values):
    """The execution's number is the next one."""
    return [tool(number, ms, parent, **values), span("tool.execution", number + 1, number, ms, success=True)]


def test_a_subagent_of_a_subagent_nests_and_its_group_ends_with_its_work(pipeline):
    loop = only_loop(
        pipeline,
        interaction(),
        *executed(10, (100, 800), tool_name="Agent"),
        chat(2, (110, 200), 11, agent_id="a1"),
        *executed(20, (200, 700), 11, tool_name="Agent", agent_id="a1"),
        chat(3, (210, 690), 21, agent_id="a2"),
        chat(4, (800, 1000)),
        chat(5, (0, 100)),
    )
    kinds = ["request" if row.call else "tool" if row.tool else row.subagent["id"] for row in rows_of(loop)]
    assert kinds == ["request", "tool", "a1", "request", "tool", "a2", "request", "request"]
    assert [row.depth for row in rows_of(loop)] == [0, 0, 1, 2, 2, 3, 4, 0]
    assert [row.subagent["totals"]["requests"] for row in rows_of(loop) if row.subagent] == [2, 1]
    assert [row.closes for row in rows_of(loop)] == [0, 0, 0, 0, 0, 0, 2, 0]


def test_each_subagent_of_a_chain_is_added_up_once(pipeline, monkeypatch):
    depth, spans, parent = 30, [interaction()], 1
    for level in range(depth):
        launch, agent = 10 + 3 * level, f"a{level}"
        spans += executed(launch, (level, 900), parent, tool_name="Agent")
        parent = launch + 1
        spans.append(chat(launch + 2, (level, 800), parent, agent_id=agent))
    loop = only_loop(pipeline, *spans)
    added = []
    monkeypatch.setattr(outline, "added_up", lambda parts: added.extend(parts) or added_up(parts))

    assert [row.subagent["totals"]["requests"] for row in rows_of(loop) if row.subagent] == list(range(depth, 0, -1))
    assert len(added) < 2 * depth


def test_agents_that_name_each_other_as_launcher_lose_no_row(pipeline):
    loop = only_loop(
        pipeline,
        interaction(),
        *executed(10, (0, 900), tool_name="Agent", agent_id="first"),
        *executed(20, (10, 800), 11, tool_name="Agent", agent_id="second"),
        chat(2, (20, 700), 21, agent_id="first"),
    )
    shown = [row.id for row in rows_of(loop) if row.step]
    assert sorted(shown) == sorted(step["id"] for step in (*loop["calls"], *loop["tool_calls"]))


@pytest.mark.parametrize(
    ("work", "sentence"),
    [
        ([], "This turn took 1.0 s, with no request or tool call."),
        (
            [chat(2, (0, 500)), chat(3, (500, 900)), chat(4, (950, 9000))],
            "950 ms of 1.0 s (95%) went to waiting for the model; the longest of 3 requests took 500 ms.",
        ),
        (
            [*executed(10, (0, 600)), *executed(20, (600, 700), tool_name="Read")],
            "700 ms of 1.0 s (70%) went to running tools; the longest was 600 ms for Bash.",
        ),
        ([chat(2, (0, 100))], "900 ms of 1.0 s (90%) went to neither requests nor tools."),
    ],
)
def test_the_sentence_names_the_largest_part(pipeline, work, sentence):
    assert headline(only_loop(pipeline, interaction(), *work)) == sentence


def test_an_old_clients_subagents_get_their_tools_from_the_transcripts(pipeline):
    capture = Capture("2.1.100-subagent-protobuf")
    pipeline.replay(capture)
    pipeline.import_history(capture.folder)
    rows = rows_of(pipeline.loop(pipeline.items("loops")[0]["id"]))

    launchers = [rows[at - 1].tool["name"] for at, row in enumerate(rows) if row.subagent]

    assert launchers == ["Agent"] * 3
    assert [row.subagent["totals"]["tools"]["total"] for row in rows if row.subagent] == [2, 1, 1]


def test_a_tool_stands_below_the_request_that_asked_for_it(pipeline):
    ids = {"prompt.id": "prompt-1", "request_id": "req_1"}
    ran = event("tool_result", 1, 500, tool_name="Read", tool_use_id="toolu_1", success=True, duration_ms=400, **ids)
    pipeline.events(event("user_prompt", 0, **ids), ran, event("api_request", 2, 600, **ids, **USAGE))

    assert [bool(row.call) for row in rows_of(pipeline.loop(pipeline.items("loops")[0]["id"]))] == [True, False]


def test_a_step_keeps_its_id_when_a_better_source_arrives(pipeline):
    def ids():
        loop = pipeline.loop(pipeline.items("loops", worked=True)[0]["id"])
        return [row.id for row in rows_of(loop)]

    capture = Capture("2.1.358-basic-protobuf")
    pipeline.import_history(capture.folder)
    before = ids()
    pipeline.replay(capture)

    assert len(before) == 15
    assert sorted(ids()) == sorted(before)


def test_a_turn_that_was_stopped_during_a_tool_names_it(pipeline):
    pipeline.replay(Capture("2.1.358-interactive-protobuf"))

    assert headline(pipeline.loop(pipeline.items("loops", worked=True)[0]["id"])).endswith("running tools (Bash).")
