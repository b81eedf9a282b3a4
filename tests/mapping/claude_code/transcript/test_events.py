"""What the lines of a transcript become."""

import pytest

from tests.support import otlp
from tests.support.captures import CAPTURES
from tests.support.transcripts import TranscriptFile, response, result, tool_use, user

PROMPT = "ai.prompt.submitted"


def test_a_session_gives_six_kinds_of_event_and_no_span(pipeline, claude, imported):
    TranscriptFile(claude).add(user(), response(1, tool_use(1, "Edit")), result(1, is_error=True), response(2))
    imported()
    records = pipeline.items("records")
    assert sorted((record["time"][-5:], record["name"]) for record in records) == [
        (".000Z", PROMPT),
        (".000Z", "ai.session.started"),
        (".100Z", "ai.message.completed"),
        (".200Z", "ai.tool.completed"),
        (".300Z", "ai.message.completed"),
        (".300Z", "ai.session.ended"),
        (".300Z", "ai.turn.ended"),
    ]
    for record in records:
        assert record.keys() == {"record_kind", "name", "time", "attributes", "realm"}
        assert {
            "gen_ai.conversation.id": otlp.SESSION,
            "agent_harness.source.version": "2.1.280",
            "agent_harness.source.record.identity": "history_record",
            "agent_harness.provenance.mode": "history",
            "agent_harness.provenance.confidence": "reduced",
        }.items() <= record["attributes"].items()
    used = pipeline.record("ai.tool.completed")["attributes"]
    assert (used["gen_ai.tool.name"], used["agent_harness.outcome"]) == ("Edit", "failure")
    (loop,) = pipeline.items("loops")
    assert (loop["duration_ms"], loop["time_ms"], loop["sources"]) == (None, None, ["transcript"])
    assert pipeline.get("identity")["identity_state"] == "empty"


def test_workspace_and_branch_come_only_when_kept(pipeline, claude, imported):
    TranscriptFile(claude, gitBranch="main").add(user(), response(1, cwd="/code/shop/src"))
    imported()
    assert pipeline.items("loops")[0]["names"] == {}
    pipeline.keep = pipeline.keep.parse(["project,workspace,branch"], [])
    assert imported()["requests"] == 1
    assert pipeline.items("loops")[0]["names"] == {"project": "shop", "workspace": "/code/shop", "branch": "main"}


def queued(text, **fields):
    return {"type": "attachment", "attachment": {"type": "queued_command", "prompt": text} | fields}


@pytest.mark.parametrize(
    ("line", "is_human"),
    [
        (user("fix it", origin={"kind": "human"}, promptSource="typed"), True),
        (user("<system-reminder> is a tag", promptSource="queued"), True),
        (user("fix it", promptSource="sdk"), True),
        (user("fix it"), True),
        (user("/usr/bin/env is missing"), True),
        (user([{"type": "image", "source": {}}]), True),
        (user([{"type": "text", "text": "<ide_selection>x"}, {"type": "text", "text": "fix it"}]), True),
        (queued("and this", commandMode="prompt"), True),
        (queued("<task-notification>", commandMode="task-notification"), False),
        (user("done", origin={"kind": "task-notification"}), False),
        (user("go on", promptSource="system"), False),
        (user("<task-notification>"), False),
        (user("<command-name>/clear</command-name>"), False),
        (user("/compact"), False),
        (user("<bash-input>ls"), False),
        (user("<local-command-stdout>ok"), False),
        (user([{"type": "text", "text": "[Request interrupted by user]"}]), False),
        (user("a skill's text", isMeta=True), False),
        (user("a summary", isCompactSummary=True), False),
        (user("a task", isSidechain=True), False),
        (result(1), False),
    ],
)
def test_only_what_a_person_wrote_is_a_prompt(pipeline, claude, imported, line, is_human):
    TranscriptFile(claude).add(line)
    imported()
    assert pipeline.record_counts()[PROMPT] == is_human


@pytest.mark.parametrize("capture", [each for each in CAPTURES if each.truth()["prompts_typed"] > 2], ids=str)
def test_recordings_give_the_prompts_that_were_typed(pipeline, capture):
    pipeline.import_history(capture.folder)
    assert pipeline.record_counts()[PROMPT] == capture.truth()["prompts_typed"]


def test_a_prompt_typed_during_a_turn_opens_no_loop(pipeline, claude, imported):
    TranscriptFile(claude).add(
        user(), response(1), queued("and this"), response(2), user("<bash-input>ls"), response(3)
    )
    imported()
    assert [(loop["kind"], loop["totals"]["requests"]) for loop in pipeline.items("loops")] == [
        ("command", 1),
        ("prompt", 2),
    ]


def test_a_line_belongs_to_the_turn_of_its_parent(pipeline, claude, imported):
    file = TranscriptFile(claude).add(user(), response(1), user())
    file.add(response(2, parentUuid=file.lines[1]["uuid"]))
    imported()
    assert [loop["totals"]["requests"] for loop in pipeline.items("loops")] == [0, 2]


@pytest.mark.parametrize(("prompt_time", "requests"), [("20:26:39", [2]), ("20:26:45", [0, 2])])
def test_a_response_that_was_written_before_its_prompt(pipeline, claude, imported, prompt_time, requests):
    prompt = user(uuid="u1", parentUuid=None, timestamp=f"2026-05-28T{prompt_time}Z")
    file = TranscriptFile(claude).add(response(1, tool_use(1), parentUuid="u1"), prompt)
    file.add(result(1, parentUuid=file.lines[0]["uuid"]), response(2))
    imported()
    assert [loop["totals"]["requests"] for loop in pipeline.items("loops")] == requests


@pytest.mark.parametrize(
    ("lines", "outcome"),
    [
        ([result(1)], "success"),
        ([result(1, "Permission to use it is in this file")], "success"),
        ([result(1, "Exit code 1", True)], "failure"),
        ([result(1, "no", True, toolDenialKind="user-rejected")], "denied"),
        ([result(1, "The user doesn't want to proceed with this tool use.", True)], "denied"),
        ([result(1, [{"type": "text", "text": "Permission to use Bash has been denied."}], True)], "denied"),
        ([result(1, "no", True, toolDenialKind="user-rejected", toolCallEnded="stopped_during_run")], "cancelled"),
        ([result(1, "Exit code 137\n[Request interrupted by user for tool use]", True)], "cancelled"),
        ([], "unknown"),
    ],
)
def test_the_outcome_of_a_tool_use(claude, imported, lines, outcome):
    TranscriptFile(claude).add(user(), response(1, tool_use(1)), *lines)
    tools = imported()["tools"]
    assert (tools["total"], tools[outcome]) == (1, 1)


def test_lines_of_one_response_are_one_call_with_results_between_them(claude, imported):
    TranscriptFile(claude).add(user(), response(1), response(1, tool_use(1)), result(1), response(1, tool_use(2)))
    totals = imported()
    assert (totals["requests"], totals["tokens"]["output"], totals["tools"]["total"]) == (1, 200, 2)


def test_a_message_id_alone_is_enough(claude, imported):
    TranscriptFile(claude).add(user(), response(1, requestId=None), response(1, requestId=None))
    assert imported()["requests"] == 1


def test_the_largest_output_counts_across_imports(pipeline, claude, imported):
    early = response(1, stop=None, usage={"output_tokens": 9})
    file = TranscriptFile(claude).add(user(), early, early)
    totals = imported()
    assert (totals["tokens"]["output"], totals["gaps"]["usage_partial"]) == (9, 1)
    file.add(response(1, usage={"output_tokens": 159}))
    totals = imported()
    assert (totals["requests"], totals["tokens"]["output"], totals["gaps"]) == (1, 159, {"history_only": 1})
    assert pipeline.record("ai.message.completed")["attributes"]["gen_ai.usage.output_tokens"] == 159
    assert sum(item.type == "ai.message.completed" for item in pipeline.store.every_record("default")) == 2


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ((1, 50_000, 0), [50_001, 1, 50_000, 0, 200]),
        ((10, None, None), [10, 10, 0, 0, 200]),
        ((10, 5, None), [15, 10, 5, 0, 200]),
        (("ten", 5, 1), [None, None, 5, 1, 200]),
    ],
)
def test_input_is_shown_whole_and_in_parts(claude, imported, usage, tokens):
    keys = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    TranscriptFile(claude).add(user(), response(1, usage=dict(zip(keys, usage, strict=True))))
    assert list(imported()["tokens"].values()) == tokens


def test_usage_that_other_lines_repeat_is_not_added(claude, imported):
    answer = response(9)
    TranscriptFile(claude).add(
        user(),
        response(1, tool_use(1, "Agent")),
        {"type": "api-request-blob", "message": answer["message"]},
        {"type": "system", "subtype": "api_error", "requestId": "req_8"},
        result(1, toolUseResult={"usage": answer["message"]["usage"]}),
        {"type": "cost-state", "totalCostUSD": 5, "uuid": None, "timestamp": None},
        response(1, model="<synthetic>", id="4f0c", usage={"output_tokens": 0}),
    )
    totals = imported()
    assert (totals["requests"], totals["failed_requests"], totals["tokens"]["output"]) == (1, 0, 200)


def test_a_final_error_is_one_failed_request_with_no_model_or_usage(pipeline, claude, imported):
    failure = response(1, model="<synthetic>", isApiErrorMessage=True, apiErrorStatus=429, error="rate_limit")
    TranscriptFile(claude).add(user(), failure)
    assert imported()["failed_requests"] == 1
    (call,) = pipeline.loop(pipeline.items("loops")[0]["id"])["calls"]
    assert (call["model"], call["status_code"], call["error_type"]) == (None, 429, "rate_limit")
    assert set(call["tokens"].values()) == {None}


def test_a_session_that_is_resumed_after_an_upgrade_keeps_each_calls_version(pipeline, claude, imported):
    TranscriptFile(claude).add(user(), response(1), user(version="2.1.300"), response(2, version="2.1.300"))
    imported()
    groups = pipeline.get("usage", group_by="client_version")["groups"]
    assert {group["key"]["client_version"]: group["totals"]["requests"] for group in groups} == {
        "2.1.280": 1,
        "2.1.300": 1,
    }


REMINDER = "<system-reminder>\nThe branch changed.\n</system-reminder>"
TIMER = {"type": "system", "subtype": "scheduled_task_fire"}


@pytest.mark.parametrize(
    ("lines", "requests"),
    [
        ([user(f"{REMINDER}\n{REMINDER}\ngo on")], [1, 1]),
        ([user([{"type": "text", "text": f"<ide_opened_file>a</ide_opened_file>go on {REMINDER}"}])], [1, 1]),
        ([user("<channel>ready?</channel>", isMeta=True, origin={"kind": "channel"})], [1, 1]),
        ([user("check the build", isMeta=True, promptId="p2")], [1, 1]),
        ([TIMER, user("check the build", isMeta=True)], [1, 1]),
        ([TIMER, user("check the build", isMeta=True, promptId="p2", promptSource="system")], [1, 1]),
        ([user([{"type": "text", "text": REMINDER}, {"type": "image", "source": {}}])], [1, 1]),
        ([user(REMINDER, origin={"kind": "task-notification"})], [1, 1]),
        ([user(REMINDER, isMeta=True, origin={"kind": "channel"})], [1, 1]),
        ([user(REMINDER, isMeta=True, origin={"kind": "human"})], [2]),
        ([user('<system-reminder id="a">The branch changed.</system-reminder>')], [2]),
        ([user('<system-reminder id="a">The branch changed.</system-reminder> go on')], [1, 1]),
        ([user(REMINDER)], [2]),
        ([user(REMINDER, isMeta=True, promptId="p2")], [2]),
        ([user("Stop hook feedback: go on", isMeta=True, promptId="p1")], [2]),
    ],
)
def test_what_opens_a_turn(pipeline, claude, imported, lines, requests):
    file = TranscriptFile(claude).add(user(promptId="p1"), response(1))
    imported()
    file.at(3_600_000).add(*lines, response(2))
    imported()
    assert [loop["totals"]["requests"] for loop in pipeline.items("loops")] == requests


@pytest.mark.parametrize(
    ("configured", "in_tools"),
    [("Team Wiki", "Team_Wiki"), ("claude.ai Mail", "claude_ai_Mail"), ("plugin:docs:find-it", "plugin_docs_find-it")],
)
def test_an_mcp_server_has_one_row(pipeline, claude, imported, configured, in_tools):
    pipeline.keep = pipeline.keep.parse(["mcp"], [])
    asking = response(1, tool_use(1, f"mcp__{in_tools}__search"))
    TranscriptFile(claude).add(user(), asking, result(1), response(2, attributionMcpServer=configured))
    imported()
    totals = pipeline.totals(mcp=in_tools)
    assert (totals["requests"], totals["tools"]["total"]) == (1, 1)
