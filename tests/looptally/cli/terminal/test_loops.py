import re
from collections import Counter
from decimal import Decimal

import pytest

from mapping.filter.names import Keep
from tests.looptally.cli.terminal.reading import prose, row, sheet
from tests.support import otlp, transcripts
from tests.support.captures import BASIC, Capture
from tests.support.commands import looptally

pytestmark = pytest.mark.slow


def turns(pipeline, count):
    """The later a turn, the cheaper and the longer."""
    spans = []
    for n in range(count):
        trace, start = f"{n + 1:032x}", n * 10_000
        spans.append(otlp.interaction(1, (start, start + 1000 + n), trace=trace))
        spans.append(otlp.chat(2, (start, start + 100), trace=trace, request_id=f"req_{n}", cost_usd=float(count - n)))
    pipeline.spans(*spans)


def test_a_table_lists_the_latest_and_a_sheet_all(db, pipeline, monkeypatch):
    monkeypatch.setattr("looptally.readers.loops.MAX_LIMIT", 7)
    turns(pipeline, 25)

    table = looptally("loops").out

    assert table.count("$") == 20
    assert "There are more" in table
    assert [each["cost_usd"] for each in sheet("loops")] == [str(n) for n in range(1, 26)]
    assert [each["cost_usd"] for each in sheet("loops", "--sort", "cost", "--limit", "9")][::8] == ["25", "17"]
    assert sheet("loops", "--sort", "duration", "--limit", "1")[0]["duration_ms"] == "1024.0"


def test_the_list_says_what_went_wrong(basic_db):
    (loop,) = sheet("loops", "--db", basic_db, "--tool", "Bash", "--outcome", "denied")

    assert row(looptally("loops", "--db", basic_db).out, loop["id"])[-2:] == ["$0.050", "2 failed, 1 denied"]
    assert sheet("loops", "--db", basic_db, "--tool", "Edit", "--outcome", "denied") == []


def test_last_is_the_latest_turn_that_did_work(db, pipeline):
    turns(pipeline, 2)
    pipeline.spans(otlp.interaction(1, (50_000, 50_008)))
    idle, latest, _ = sheet("loops")

    assert looptally("show", "last").out == looptally("show", latest["id"]).out == looptally("show").out
    assert "took 8 ms, with no request" in looptally("show", idle["id"].upper()).out


def test_the_tree_holds_every_request_that_was_served_under_its_subagent(db, pipeline):
    capture = Capture("2.1.358-subagent-protobuf")
    pipeline.replay(capture)
    served = capture.truth()["requests"]

    tree = looptally("show", "last").out.split("───\n")[1].splitlines()
    steps = sheet("show", "last")

    requests = [line for line in tree if "opus" in line]
    for request in served:
        usage = request["usage"]
        (line,) = [line for line in requests if f" {sum(usage.values()) - usage['output']:,} " in line]
        assert line.startswith("│ │ ") == (request["script"] != "main")
    assert len(requests) == len(served)
    assert sum(Decimal(step["cost_usd"] or 0) for step in steps) == Decimal(str(capture.expected("live")["cost_usd"]))


def test_bars_lie_where_the_time_went(db, pipeline):
    pipeline.spans(
        otlp.interaction(1, (0, 40_000)),
        otlp.chat(2, (0, 10_000)),
        otlp.tool(3, (10_000, 40_000)),
        otlp.span("tool.blocked_on_user", 4, 3, (10_000, 35_000), decision="accept", source="user_temporary"),
        otlp.span("tool.execution", 5, 3, (35_000, 40_000), success=False),
    )

    shown = looptally("show").out

    timeline = shown[shown.index("Step") :].index("Timeline")
    request, tool = (line[timeline : timeline + 40] for line in shown.split("───\n")[1].splitlines()[:2])
    assert (request, tool) == ("█" * 10 + " " * 30, " " * 10 + "▒" * 25 + "━" * 5)
    assert "failed, waited 25.0 s" in shown
    assert "25.0 s of 40.0 s (62%) went to waiting for permission" in prose(shown)


def test_times_from_a_transcript_are_said_to_be_estimates(db, pipeline, tmp_path):
    session = transcripts.TranscriptFile(tmp_path)
    session.add(transcripts.user()).at(4000).add(transcripts.response(1))
    session.at(60_000).add(transcripts.user()).at(69_000).add(transcripts.response(2))
    pipeline.import_history(tmp_path)

    shown, listed = looptally("show").out, looptally("loops", "--sort", "duration").out

    assert row(shown, "Time ") == ["Time", "~9.0 s"]
    assert "Times are estimated from transcripts" in shown
    assert row(shown, "Model ")[1] == row(shown, "haiku")[2] == "~9.0 s"
    assert re.search(r"Took ~ .* 9\.0 s .* 4\.0 s ", listed, re.DOTALL)
    assert [each["time_total_ms"] for each in sheet("loops")] == ["9000", "4000"]


def test_loops_can_be_ordered_by_their_wait(db, pipeline):
    for n, (wait, whole) in enumerate([(2000, 30_000), (5000, 6000)], 1):
        ids = {"trace": f"{n:032x}"}
        asked = otlp.span("tool.blocked_on_user", 4, 3, (0, wait), decision="accept", source="user_temporary", **ids)
        pipeline.spans(
            otlp.interaction(1, (0, whole), **ids), otlp.tool(3, (0, wait), tool_use_id=f"toolu_{n}", **ids), asked
        )

    assert re.findall(r"([\d.]+) s +([\d.]+) s", looptally("loops", "--sort", "wait").out) == [
        ("6.0", "5.0"),
        ("30.0", "2.0"),
    ]


def test_every_recorded_loop_can_be_shown_at_80_columns(full_db, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    loops = sheet("loops", "--db", full_db)
    assert len(loops) > 100

    for loop in loops:
        shown = looptally("show", loop["id"], "--db", full_db).out
        assert loop["id"] in shown
        assert max(map(len, shown.splitlines())) <= 80


def test_tools_are_counted_as_the_script_asked_for_them(basic_db):
    asked = Counter(use["name"] for use in BASIC.truth()["tool_uses"])

    rows = sheet("tools", "--db", basic_db)
    calls = looptally("tools", "--db", basic_db).out.partition("Permission prompts")[0]

    assert {tool["tool"]: int(tool["calls"]) for tool in rows} == asked
    assert row(calls, "Bash")[3:6] == ["50%", "1", "1"]


def test_tool_times_are_percentiles_and_unknown_ones_have_no_column(db, pipeline):
    for n, ms in enumerate((100, 200, 9000)):
        pipeline.spans(otlp.tool(10 + n), otlp.span("tool.execution", 20 + n, 10 + n, (0, ms), success=True))

    cells = row(looptally("tools").out, "Bash")

    assert cells == ["Bash", "3", "━" * 40, "0%", "0", "200 ms", "9.0 s", "9.3 s"]


def test_status_names_what_is_missing_and_what_was_sent_in_vain(db, pipeline):
    pipeline.spans(otlp.chat(), otlp.chat(), otlp.chat(3), otlp.chat(3, output_tokens=1))
    pipeline.events(otlp.event("user_prompt", 0, prompt="CANARY"), otlp.event("user_prompt", 4))

    shown = looptally("status").out
    fields = {each["field"]: each["value"] for each in sheet("status")}

    assert row(shown, "Metrics") == ["Metrics", "\N{EN DASH}", "never"]
    for text in ("3 Log events that never", "1 Records that came again", "1 Keys with", "OTEL_LOG_USER_PROMPTS"):
        assert text in prose(shown)
    assert (fields["signals.traces.records"], fields["signals.metrics.records"]) == ("4", "")


def test_a_loop_and_a_model_go_by_the_short_names_that_are_shown(db, pipeline):
    turns(pipeline, 6)
    loops = sheet("loops")
    for loop in loops:
        assert loop["id"] in looptally("show", loop["id"][:8]).out
    assert sheet("loops", "--model", loops[0]["models"].removeprefix("claude-")) == loops
    assert sheet("loops", "--model", "opus-1") == []


def test_a_prompt_that_a_transcript_leaves_unanswered_is_not_said_to_have_made_no_request(db, pipeline):
    pipeline.import_history(Capture("2.1.358-aborted-protobuf").folder)
    (loop,) = sheet("loops", "--kind", "prompt")

    shown = looptally("show", loop["id"]).out

    assert row(shown, "Work") == ["Work", "no request recorded"]
    assert "does not record requests that were cut off" in shown


def test_a_table_leaves_out_idle_commands_unless_they_are_asked_for(db, pipeline):
    pipeline.spans(otlp.interaction(), otlp.chat())
    for n in range(3):
        command = {"prompt.id": f"prompt-{n}", "command_name": "cost", "command_source": "builtin"}
        pipeline.events(otlp.event("user_prompt", n, 60_000 + n, **command))

    table = looptally("loops", "--limit", "1").out

    assert ("opus-5" in table, "/cost" in table, "(3 hidden)" in table) == (True, False, True)
    assert looptally("loops", "--kind", "command").out.count("/cost") == 3
    assert len(sheet("loops")) == 4


def test_tools_go_by_the_kept_names_of_their_mcp_servers(db, pipeline):
    pipeline.spans(otlp.tool(3, tool_name="mcp__docs__read"))
    assert "`--keep mcp`" in looptally("tools").out
    pipeline.keep = Keep.parse(["mcp"], [])
    pipeline.spans(otlp.tool(4, tool_name="mcp__github__search"), otlp.tool(5, tool_name="mcp__github__open"))

    table = looptally("tools").out

    assert (row(table, "MCP · github")[1], row(table, "Other MCP tools")[1]) == ("2", "1")
    assert "--keep" not in table


def test_a_short_step_that_mostly_waited_is_drawn_as_a_wait(db, pipeline):
    wait = otlp.span("tool.blocked_on_user", 4, 3, (0, 900), decision="accept", source="user_temporary")
    pipeline.spans(otlp.interaction(ms=(0, 600_000)), otlp.tool(3, (0, 1000)), wait)

    assert row(looptally("show").out, "Bash")[1] == "▒"


def test_a_very_narrow_terminal_gets_a_turn_without_bars(basic_db, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")

    shown = looptally("show", "--db", basic_db).out

    assert re.search(r"^Model +\S+ m?s$", shown, re.MULTILINE)


def test_a_run_that_is_said_to_begin_before_its_turn_is_drawn_from_the_left_edge(db, pipeline):
    pipeline.spans(otlp.interaction(), otlp.tool(3, (0, 1000)))
    ran = {"tool_name": "Bash", "tool_use_id": "toolu_3", "success": True, "duration_ms": 60_000}
    pipeline.events(otlp.event("tool_result", 0, 500, **ran))

    assert re.search(r"^Bash +━+·+ ", looptally("show").out, re.MULTILINE)
