"""Each kind of finding, with its amount worked out from list prices, and a near miss that yields none."""

from decimal import Decimal
from random import Random

import pytest

from mapping.filter.names import Keep
from tests.support import otlp
from tests.support.conversations import DAY, HOUR, MINUTE, Conversation, dollars
from tests.support.transcripts import MODEL


@pytest.fixture
def findings(pipeline, claude):
    def of_kind(kind, **given):
        pipeline.import_history(claude)
        return [finding for finding in pipeline.get("advice", **given)["findings"] if finding["kind"] == kind]

    return of_kind


def amounts(found, field="usd"):
    return [Decimal(finding[field]) for finding in found]


def saving_range(finding):
    low, middle, high = (Decimal(finding[f"saving{end}_usd"]) for end in ("_low", "", "_high"))
    assert middle == (low + high) / 2
    return low, high


def paused_turns(conversation, pause, count):
    conversation.turn(output=0)
    for _ in range(count):
        conversation.pause(pause).turn(output=0)
    return conversation


def test_nothing_to_change_is_an_answer(claude, pipeline):
    Conversation(claude).prompt().tool().answer().turn()
    pipeline.import_history(claude)
    assert pipeline.get("advice") == {"findings": [], "pending": 0}


def test_an_hours_cache_pays_where_pauses_are_shorter_than_that(claude, findings):
    paused_turns(Conversation(claude, start=100_000), 20 * MINUTE, 4)
    (finding,) = findings("cache_lifetime")
    as_it_was, replayed = 5 * dollars(100_000, "1.25"), dollars(100_000, "2") + 4 * dollars(100_000, "0.1")
    assert Decimal(finding["saving_usd"]) == as_it_was - replayed
    assert finding["setting"] == {"name": "promptCacheTtl", "value": "1h"}


def test_a_rebuild_that_a_new_client_might_have_caused_anyway_counts_only_for_the_high_saving(claude, findings):
    conversation = paused_turns(Conversation(claude, start=100_000), 20 * MINUTE, 4)
    conversation.on_each_line["version"] = "2.1.400"
    conversation.pause(20 * MINUTE).turn(output=0)
    (finding,) = findings("cache_lifetime")
    as_it_was, read, written = 6 * dollars(100_000, "1.25"), dollars(100_000, "0.1"), dollars(100_000, "2")
    assert saving_range(finding) == (as_it_was - 2 * written - 4 * read, as_it_was - written - 5 * read)


@pytest.mark.parametrize(("provider", "is_found"), [("firstParty", True), ("gateway", False)])
def test_an_hours_cache_is_not_advised_where_there_is_none(pipeline, findings, provider, is_found):
    usage = dict.fromkeys(otlp.USAGE, 0) | {"cache_creation_tokens": 100_000}
    for turn in range(5):
        ids, span = {"trace": f"{turn + 1:032x}"}, (turn * 20 * MINUTE, turn * 20 * MINUTE + 1000)
        said = {"anthropic.provider": provider, "request_id": f"req_{turn}", "query_source_safe": "sdk"}
        pipeline.spans(otlp.interaction(1, span, **ids), otlp.chat(2, span, **ids, **usage, **said))
    assert len(findings("cache_lifetime")) == is_found


def test_an_hours_cache_does_not_pay_where_they_are_longer(claude, findings):
    paused_turns(Conversation(claude, start=100_000), 61 * MINUTE, 4)
    assert findings("cache_lifetime") == []


def test_five_minutes_pay_where_nobody_pauses(claude, findings):
    paused_turns(Conversation(claude, start=400_000, ttl="1h", agent="a1"), MINUTE, 2)
    (finding,) = findings("cache_lifetime")
    assert Decimal(finding["saving_usd"]) == dollars(400_000, "2") - dollars(400_000, "1.25")
    assert '"subagentPromptCacheTtl": "5m"' in finding["action"]


def test_a_lifetime_that_was_changed_since_is_not_advised(claude, findings):
    paused_turns(Conversation(claude, start=100_000), 20 * MINUTE, 4)
    paused_turns(Conversation(claude, "later", start=100_000, ttl="1h", ms=10 * DAY), 20 * MINUTE, 4)
    assert findings("cache_lifetime") == []


@pytest.mark.parametrize(("size", "is_found"), [(50_000, True), (49_000, False)])
def test_large_contexts_that_were_taken_up_cold(claude, findings, pipeline, size, is_found):
    paused_turns(Conversation(claude, start=size), 2 * HOUR, 6)
    found = findings("idle_rebuild")
    assert amounts(found) == [6 * dollars(size, "1.15")] * is_found
    first_turn = pipeline.items("loops")[-1]["id"]
    assert [(len(each["loops"]), first_turn in each["loops"]) for each in found] == [(3, False)] * is_found


def compaction(left, output, extra_requests, size, start=20_000):
    """The request for a summary, and those that read again what was lost."""
    return dollars(size + extra_requests * (start + left), "0.1") + dollars(output, "5")


GUESSES = [(40_000, 12_000, 5), (12_000, 4000, 0)]


def test_a_compaction_before_a_break_makes_every_later_request_smaller(claude, findings):
    paused_turns(Conversation(claude, start=20_000).turn(output=0).prompt(120_000), 2 * HOUR, 5)
    (finding,) = findings("idle_rebuild")
    assert saving_range(finding) == tuple(
        5 * dollars(120_000 - left, "1.25") - compaction(left, *more, size=140_000) for left, *more in GUESSES
    )
    assert finding["summary"].startswith("Compact before breaks: about $0.40 to $0.64 less, for 1 more compaction.")


def test_a_cache_that_expires_in_mid_turn_gets_no_action(claude, findings):
    Conversation(claude, start=20_000).turn().prompt(300_000).tool("Bash", takes=HOUR).answer()
    (finding,) = findings("idle_rebuild")
    assert ("in mid-turn" in finding["summary"], finding["action"], finding["saving_usd"]) == (True, "", None)


@pytest.mark.parametrize(("pause", "is_found"), [(MINUTE, True), (HOUR, False)])
def test_a_change_of_model_counts_only_while_the_cache_is_warm(claude, findings, pause, is_found):
    Conversation(claude, start=100_000).turn().pause(pause).switch("claude-sonnet-4-5").turn()
    assert amounts(findings("cache_broken")) == [dollars(100_000, "3.75") - dollars(100_000, "0.3")] * is_found


def missed(reason):
    return {"diagnostics": {"cache_miss_reason": {"type": reason}}}


@pytest.mark.parametrize(
    ("tool", "version", "reason", "told", "has_action"),
    [
        ("ToolSearch", None, "tools_changed", "ToolSearch", False),
        ("Read", None, "tools_changed", "not recorded", False),
        ("Read", None, "system_changed", "not recorded", False),
        ("Read", "2.1.400", "system_changed", "another version", True),
    ],
)
def test_a_broken_cache_has_an_action_only_if_its_cause_is_known(
    claude, findings, tool, version, reason, told, has_action
):
    conversation = Conversation(claude, start=300_000).prompt().tool(tool)
    conversation.cached = 0
    conversation.on_each_line |= {"version": version} if version else {}
    conversation.answer(**missed(reason))
    (finding,) = findings("cache_broken")
    assert (told in finding["summary"], bool(finding["action"])) == (True, has_action)


@pytest.mark.parametrize("is_fallback", [True, False])
def test_the_clients_own_change_of_model_and_its_return_are_not_blamed_on_the_user(claude, findings, is_fallback):
    conversation = Conversation(claude, start=300_000).turn().prompt()
    if is_fallback:
        conversation.line({"type": "system", "subtype": "model_fallback"})
    else:
        conversation.tool()
    conversation.switch("claude-sonnet-4-5").answer().switch(MODEL).turn()
    conversation.switch("claude-opus-4-5").turn()
    chosen, automatic = findings("cache_broken")
    assert ("/model" in chosen["action"], "once" in chosen["summary"]) == (True, True)
    assert (automatic["action"], "twice" in automatic["summary"]) == ("", True)
    assert ("fell back" in automatic["summary"]) == is_fallback


def sessions(claude, sizes, first_day=0, model=MODEL, **common):
    for day, size in enumerate(sizes, first_day):
        name = f"{common.get('cwd', '')[-4:]}-{day}"
        paused_turns(Conversation(claude, name, start=size, ms=day * DAY, **common).switch(model), 1000, 2)


def start_of(tokens):
    """Written by a session's first request, and read by its other two."""
    return dollars(tokens, "1.25") + 2 * dollars(tokens, "0.1")


def test_a_start_that_grew_saves_only_the_growth(claude, findings, pipeline):
    sessions(claude, [20_000] * 4 + [90_000] * 3)
    (finding,) = findings("start_context")
    assert saving_range(finding) == (3 * start_of(70_000),) * 2
    assert "start with 90,000 tokens, against 20,000 tokens before 2026-06-01" in finding["summary"]
    assert set(finding["loops"]) == {loop["id"] for loop in pipeline.items("loops")[2:9:3]}


def test_heavy_starts_of_several_projects_are_one_finding(claude, findings, pipeline):
    pipeline.keep = Keep.parse(["project"], [])
    for project, size in (("shop", 90_000), ("docs", 50_000), ("blog", 20_000)):
        sessions(claude, [size] * 3, cwd=f"/code/{project}")
    (finding,) = findings("start_context")
    assert saving_range(finding) == (3 * start_of(70_000 + 30_000),) * 2
    assert "in shop start with 90,000 tokens, against 20,000 tokens in blog" in finding["summary"]


def test_one_odd_session_does_not_make_another_project_light(claude, findings, pipeline):
    pipeline.keep = Keep.parse(["project"], [])
    sessions(claude, [90_000] * 3, cwd="/code/shop")
    sessions(claude, [20_000], cwd="/code/blog")
    sessions(claude, [90_000] * 2, first_day=1, cwd="/code/blog", version="2.1.400")
    assert findings("start_context") == []


@pytest.mark.parametrize(
    ("change", "found"),
    [({"model": "claude-sonnet-4-5"}, 0), ({"version": "2.1.400"}, 1), ({"entrypoint": "claude-vscode"}, 1)],
)
def test_a_start_that_grew_with_another_model_or_client_is_no_saving(claude, findings, change, found):
    sessions(claude, [20_000] * 4)
    sessions(claude, [90_000] * 3, first_day=4, **change)
    assert [(each["action"], each["saving_usd"]) for each in findings("start_context")] == [("", None)] * found


def long_session(claude, growth):
    return paused_turns(Conversation(claude, start=20_000).turn(output=0).prompt(growth), 1000, 60)


@pytest.mark.parametrize(("growth", "window"), [(140_000, 150_000), (290_000, 300_000)])
def test_the_largest_window_that_saves_about_as_much_is_advised(claude, findings, growth, window):
    long_session(claude, growth)
    (finding,) = findings("long_context")
    size = 20_000 + growth
    # The growth is written, and the summary is written in its place, as the context that is compacted was never cached.
    assert saving_range(finding) == tuple(
        dollars(growth - left, "1.25")
        + 60 * dollars(growth - left, "0.1")
        - compaction(left, *more, size=size)
        - dollars(size, "1.15")
        for left, *more in GUESSES
    )
    assert finding["setting"] == {"name": "autoCompactWindow", "value": window}
    assert f"with {window + 35_000} it compacts where the replay did" in finding["action"]


def test_no_window_is_advised_for_a_context_below_all_of_them(claude, findings):
    long_session(claude, 129_000)
    assert findings("long_context") == []


def test_live_turns_give_the_same_savings_in_any_order(pipeline, findings):
    turns = list(range(62))
    Random(1).shuffle(turns)
    for turn in turns:
        read, written = {0: (0, 20_000), 1: (20_000, 140_000)}.get(turn, (160_000, 0))
        usage = dict.fromkeys(otlp.USAGE, 0) | {"cache_read_tokens": read, "cache_creation_tokens": written}
        ids, span = {"trace": f"{turn + 1:032x}"}, (turn * 2000, turn * 2000 + 1000)
        said = {"model": MODEL, "request_id": f"req_{turn}", "query_source_safe": "sdk"}
        pipeline.spans(otlp.interaction(1, span, **ids), otlp.chat(2, span, **ids, **usage, **said))
        pipeline.totals()
    (finding,) = findings("long_context")
    assert saving_range(finding) == tuple(
        dollars(140_000 - left, "7.25") - compaction(left, *more, size=160_000) - dollars(160_000, "1.15")
        for left, *more in GUESSES
    )


@pytest.mark.parametrize(
    ("tool", "size", "is_found"), [("Read", 8000, 1), ("Read", 7900, 0), ("Task", 8000, 0), ("Write", 8000, 0)]
)
def test_a_large_result_costs_its_writing_and_all_its_readings(claude, findings, pipeline, tool, size, is_found):
    conversation = Conversation(claude).switch("claude-opus-4-5").turn().prompt().tool(tool, size).answer()
    paused_turns(conversation, 1000, 59)
    found = findings("large_result")
    assert amounts(found) == [dollars(size, "6.25") + 60 * dollars(size, "0.5")] * is_found
    assert [each["loops"] for each in found] == [[pipeline.items("loops")[-2]["id"]]] * is_found
    assert ["1 large result of Read, with 8,000 tokens" in each["summary"] for each in found] == [True] * is_found


def test_a_subagent_is_not_advised_for_what_a_subagent_read(claude, findings):
    Conversation(claude).turn()
    subagent = Conversation(claude, agent="a1b2c3d", ms=100).switch("claude-opus-4-5").prompt().tool("Read", 50_000)
    for _ in range(20):
        subagent.tool("Grep", 10)
    assert findings("large_result") == []


def test_large_results_of_mcp_tools_get_a_cap(claude, findings):
    conversation = Conversation(claude).switch("claude-opus-4-5").prompt().tool("mcp__wiki__page", 20_000).answer()
    paused_turns(conversation, 1000, 20)
    assert [each["setting"] for each in findings("large_result")] == [{"name": "MAX_MCP_OUTPUT_TOKENS", "value": 8000}]


def prompts(pipeline, accepted, refused, wait=4000):
    for number in range(1, accepted + refused + 1):
        ids, is_accepted = {"trace": f"{number:032x}"}, number <= accepted
        said = ("accept", "user_temporary") if is_accepted else ("reject", "user_reject")
        start = number * DAY
        pipeline.spans(
            otlp.interaction(1, (start, start + wait), **ids),
            otlp.tool(3, (start, start + wait), tool_use_id=f"toolu_{number}", bash_command_class="vcs", **ids),
            otlp.span("tool.blocked_on_user", 4, 3, (start, start + wait), decision=said[0], source=said[1], **ids),
        )


@pytest.mark.parametrize(("accepted", "refused", "is_found"), [(9, 1, True), (8, 2, False), (4, 0, False)])
def test_prompts_that_are_nearly_always_accepted(pipeline, findings, accepted, refused, is_found):
    prompts(pipeline, accepted, refused)
    found = findings("permission_wait")
    assert [(each["ms"], "Bash commands of the class vcs" in each["summary"]) for each in found] == [
        (9 * 4000, True)
    ] * is_found


def test_a_night_at_a_prompt_counts_as_ten_minutes(pipeline, findings):
    prompts(pipeline, 5, 0, wait=9 * HOUR)
    (finding,) = findings("permission_wait")
    assert finding["ms"] == 5 * 10 * MINUTE
    assert finding["summary"].endswith("A wait counts for at most 10 minutes.")


@pytest.mark.parametrize(("each_ms", "is_found"), [(1000, True), (900, False)])
def test_slow_hooks(pipeline, findings, each_ms, is_found):
    run = {"hook_event": "PostToolUse", "total_duration_ms": each_ms}
    pipeline.events(*(otlp.event("hook_execution_complete", n, n * 5000, **run) for n in range(20)))
    assert [(each["ms"], each["summary"][:11]) for each in findings("slow_hook")] == [
        (20_000, "PostToolUse")
    ] * is_found


@pytest.mark.parametrize(("failures", "is_found"), [(3, True), (2, False)])
def test_hooks_that_fail(pipeline, findings, failures, is_found):
    run = {"hook_event": "SessionStart", "total_duration_ms": 5}
    runs = (run | {"num_non_blocking_error": int(n < failures)} for n in range(9))
    pipeline.events(*(otlp.event("hook_execution_complete", n, n * 5000, **each) for n, each in enumerate(runs)))
    summaries = [each["summary"].partition(",")[0] for each in findings("failing_hook")]
    assert summaries == ["SessionStart hooks failed 3 times"] * is_found


@pytest.mark.parametrize(("failures", "is_found"), [(3, True), (2, False)])
def test_time_lost_to_errors_of_the_api(pipeline, findings, failures, is_found):
    failed = {"success": False, "status_code": 529, **dict.fromkeys(otlp.USAGE)}
    calls = [otlp.chat(n + 2, (n * 20_000, n * 20_000 + 15_000), **failed) for n in range(failures)]
    pipeline.spans(otlp.interaction(1, (0, MINUTE)), *calls)
    assert [each["ms"] for each in findings("retries")] == [45_000] * is_found


@pytest.mark.parametrize(
    ("status", "model", "fallback"),
    [(529, MODEL, "sonnet"), (500, "claude-sonnet-4-5", "opus"), (429, MODEL, None), (None, MODEL, None)],
)
def test_a_fallback_model_is_advised_only_for_errors_of_the_server(claude, findings, status, model, fallback):
    conversation = Conversation(claude).switch(model)
    error = {"type": "system", "subtype": "api_error", "error": {"status": status}, "retryInMs": 5000}
    for _ in range(3):
        conversation.prompt().line(error).pause(5000).answer()
    (finding,) = findings("retries")
    assert finding["setting"] == (fallback and {"name": "fallbackModel", "value": [fallback]})
    assert (finding["ms"], bool(finding["action"])) == (15_000, bool(fallback))


@pytest.mark.parametrize(("failures", "is_found"), [(4, True), (3, False)])
def test_a_tool_that_fails_again_and_again(claude, findings, failures, is_found):
    conversation = Conversation(claude, start=150_000).switch("claude-opus-4-5").turn(output=0).prompt()
    for _ in range(failures):
        conversation.tool("Bash", 0, is_error=True)
    conversation.answer()
    read, written = dollars(4 * 150_000 + 100 + 200, "0.5"), dollars(3 * 100, "6.25")
    cost = read + written + dollars(4 * 100, "25")
    assert amounts(findings("retries")) == [cost] * is_found


def test_savings_are_ranked_by_the_middle_of_their_range(claude, pipeline):
    paused_turns(Conversation(claude, start=20_000).turn(output=0).prompt(120_000), 2 * HOUR, 5)
    Conversation(claude, "other", start=600_000, ttl="1h", agent="a1").turn(output=0)
    pipeline.import_history(claude)
    wide, narrow = (each for each in pipeline.get("advice")["findings"] if each["saving_usd"])
    low, high = saving_range(wide)
    assert low < Decimal(narrow["saving_usd"]) == dollars(600_000, "0.75") < (low + high) / 2


def test_savings_come_first_and_findings_with_no_action_last(claude, pipeline):
    long_session(claude, 140_000)
    Conversation(claude, "waiting", start=900_000).prompt().tool(takes=2 * HOUR).answer()
    Conversation(claude, "switching", start=200_000).turn().switch("claude-sonnet-4-5").turn()
    pipeline.import_history(claude)
    ranked = pipeline.get("advice")["findings"]
    assert [each["kind"] for each in ranked] == ["long_context", "cache_broken", "idle_rebuild"]
