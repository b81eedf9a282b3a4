import time
from decimal import Decimal

import pytest

from mapping.filter.names import Keep
from tests.looptally.cli.terminal.reading import prose, row, sheet
from tests.support import otlp
from tests.support.captures import Capture
from tests.support.commands import looptally
from tests.support.conversations import DAY, HOUR, MINUTE, Conversation

NOW_MS = (time.time_ns() - otlp.START) // 10**6


@pytest.fixture
def cold_restart(claude, db, pipeline):
    """It writes 400,000 tokens twice, at $0.50 each time, where a read costs $0.04. Last month's costs $0.0125."""
    Conversation(claude, start=400_000, ms=NOW_MS - DAY).turn(output=0).pause(9 * HOUR + 44 * MINUTE).turn(output=0)
    Conversation(claude, "old", ms=NOW_MS - 30 * DAY).turn(output=0)
    pipeline.import_history(claude)


def test_why_looks_at_the_last_week_and_fits_a_screen(cold_restart, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = looptally("why").out
    assert row(shown, "Starting context")[1:3] == ["~$0.540", "54%"]
    assert row(shown, "Cache rebuilds")[1:3] == ["~$0.460", "46%"]
    assert "1. Cold restarts: cost ~$0.460" in shown
    assert max(map(len, shown.splitlines())) <= 80
    example = shown.split("looptally show ")[1].split()[0]
    assert looptally("show", example, "--format", "json").json()["calls"][0]["cache_rebuild"]["tokens"] == 400_000


def test_tool_results_have_one_mark_in_every_report(claude, db, pipeline):
    """An unpriced request makes the bill a lower bound, but an output that is only partly known inflates results."""
    conversation = Conversation(claude).switch("claude-opus-4-5").prompt().tool("Read", 90_000)
    conversation.answer(stop_reason=None).turn().switch("claude-opus-9-9").turn()
    pipeline.import_history(claude)
    why = looptally("why", "--since", "all", "--all").out
    assert "Why it cost ≥$" in why
    assert row(why, "Tool results")[1].startswith("~$")
    assert "Large results: cost ~$" in why
    assert row(looptally("tools").out, "Read")[-1].startswith("~$")


def test_several_savings_name_their_assumption_once(claude, db, pipeline):
    conversation = Conversation(claude).switch("claude-opus-4-5").turn().turn(400_000)
    for _ in range(5):
        conversation.pause(20 * MINUTE).turn()
    pipeline.import_history(claude)
    shown = prose(looptally("why", "--since", "all", "--all").out)
    assert shown.count("would save") > shown.count("the same work gets done") == 1


def test_why_leaves_out_findings_until_it_fits_the_height(claude, db, pipeline, monkeypatch):
    conversation = Conversation(claude, start=400_000).prompt().tool("Read", 90_000).answer()
    for _ in range(30):
        conversation.turn()
    conversation.pause(9 * HOUR).turn()
    pipeline.import_history(claude)

    def shown(height):
        monkeypatch.setenv("LINES", str(height))
        return looptally("why", "--since", "all").out

    monkeypatch.setenv("COLUMNS", "80")
    tall = shown(50)
    short = shown(tall.count("\n"))
    assert short.count("looptally show") == tall.count("looptally show") - 1 > 0
    assert short.count("\n") < tall.count("\n")


@pytest.mark.parametrize("command", ["why", "tools"])
@pytest.mark.parametrize(("name", "bound"), [("basic-protobuf", "observed"), ("sigkill-protobuf", "lower")])
def test_csv_says_whether_its_parts_may_be_short(db, pipeline, command, name, bound):
    pipeline.replay(Capture(f"2.1.358-{name}"))
    assert {line["bound"] for line in sheet(command, "--since", "all")} == {bound}


def test_why_answers_programs_too(cold_restart):
    answer = looptally("why", "--since", "all", "--format", "json").json()
    assert ([each["usd"] for each in answer["causes"]], len(answer["findings"])) == (["0.5525", "0.46"], 1)
    assert sum(Decimal(line["usd"]) for line in sheet("why")) == 1


def test_after_an_empty_week_a_table_covers_all_time(claude, db, pipeline):
    assert "No requests yet" in looptally("why").out
    Conversation(claude, ms=NOW_MS - 30 * DAY).turn()
    pipeline.import_history(claude)
    assert ", all time" in looptally("why").out
    assert looptally("why", "--json").json()["causes"] == []


def test_show_opens_with_what_the_money_went_to(cold_restart):
    assert looptally("show").out.startswith("~$0.460 of ~$0.500 rebuilt the cache, which had expired after 9h 44m.")


def test_show_lists_the_top_steps_of_a_long_turn(claude, db, pipeline):
    conversation = Conversation(claude).prompt()
    for number in range(30):
        conversation.tool("Grep" if number == 17 else "Read", takes=MINUTE if number == 17 else 100)
    conversation.answer()
    pipeline.import_history(claude)
    short, whole = looptally("show").out, looptally("show", "--all").out
    assert (row(short, "Grep")[2], "of 61 steps" in prose(short), short.count("\nRead ")) == ("1m 00s", True, 0)
    assert whole.count("\nRead ") == 29


def test_a_narrow_terminal_wraps_the_parts_of_a_cause_and_hides_none(claude, db, pipeline, monkeypatch):
    names = ("Read", "Bash", "Grep", "Glob", "WebFetch", "WebSearch")
    conversation = Conversation(claude, ms=NOW_MS - DAY).prompt()
    for name in names:
        conversation.tool(name, 5000)
    conversation.answer()
    pipeline.import_history(claude)
    monkeypatch.setenv("COLUMNS", "80")
    shown = looptally("why").out
    assert [name for name in names if f"{name} $" not in shown] == []
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(("tokens", "is_named"), [(100, False), (50_000, True)])
def test_a_turn_names_only_results_that_matter_beside_its_cost(claude, db, pipeline, tokens, is_named):
    Conversation(claude, start=400_000).prompt().tool("Bash", tokens).answer()
    pipeline.import_history(claude)
    assert ("Costliest results" in looptally("show", pipeline.items("loops")[0]["id"]).out) == is_named


def test_a_costly_result_has_the_name_of_its_row(claude, db, pipeline):
    Conversation(claude).prompt().tool("mcp__wiki__page", 50_000).answer()
    pipeline.keep = Keep.parse(["mcp"], [])
    pipeline.import_history(claude)
    assert "included: MCP · wiki ~$" in prose(looptally("show", pipeline.items("loops")[0]["id"]).out)
