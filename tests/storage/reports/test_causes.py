"""The bill by cause, against arithmetic on the model's list prices."""

import json
import shutil
import tempfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapping.filter.names import Keep
from tests.support import otlp
from tests.support.conversations import HOUR, MINUTE, Conversation, dollars, paid, paid_in_all
from tests.support.pipeline import Pipeline
from tests.support.properties import seeded
from tests.support.snapshot import ledger_of
from tests.support.transcripts import TranscriptFile, result, tool_use, user

pytestmark = pytest.mark.slow

READ, WRITE, OUTPUT = "0.1", "1.25", "5"


@pytest.fixture
def causes(pipeline, claude):
    def ask(**given):
        pipeline.import_history(claude)
        return paid(pipeline.get("causes", **given))

    return ask


def moment(ms):
    return datetime.fromtimestamp(otlp.START / 1e9 + ms / 1000, UTC).isoformat()


def test_what_enters_is_written_once_and_read_ever_after(claude, causes):
    Conversation(claude).prompt().tool("Read", 5000).answer().turn(40).turn()
    assert causes() == {
        "start main": dollars(10_000, WRITE) + 3 * dollars(10_000, READ),
        "tool_results Read": dollars(5000, WRITE) + 2 * dollars(5000, READ),
        "responses": 3 * dollars(100, WRITE) + (2 + 1) * dollars(100, READ),
        "prompts": dollars(40, WRITE) + dollars(40, READ),
        "output": 4 * dollars(100, OUTPUT),
    }


@pytest.mark.parametrize(("ttl", "price", "pause"), [("5m", WRITE, 6 * MINUTE), ("1h", "2", 61 * MINUTE)])
def test_a_rebuild_is_the_extra_above_reading(claude, causes, ttl, price, pause):
    Conversation(claude, ttl=ttl).turn().pause(pause).turn()
    found = causes()
    assert found["cache_rebuild idle"] == dollars(10_000, price) - dollars(10_000, READ)
    assert found["start main"] == dollars(10_000, price) + dollars(10_000, READ)


def test_a_second_pass_hides_no_rebuild(claude, causes):
    first = {"type": "message", "cache_read_input_tokens": 0, "cache_creation_input_tokens": 10_100}
    second = {"type": "message", "cache_read_input_tokens": 10_100, "cache_creation_input_tokens": 0}
    usage = {"cache_read_input_tokens": 10_100, "iterations": [first, second]}
    Conversation(claude).turn().pause(HOUR).prompt().answer(usage=usage)
    assert causes()["cache_rebuild idle"] == dollars(10_000, WRITE) - dollars(10_000, READ)


@pytest.mark.parametrize(
    ("size", "lost", "is_rebuild"),
    [(10_000, 2000, True), (10_000, 1999, False), (100_000, 5001, True), (100_000, 5000, False)],
)
def test_a_rebuild_loses_2000_tokens_and_over_a_twentieth(claude, causes, size, lost, is_rebuild):
    conversation = Conversation(claude, start=size).turn()
    conversation.cached -= lost
    conversation.turn()
    assert ("cache_rebuild unknown" in causes()) == is_rebuild


def test_the_model_comes_before_the_pause_and_that_before_the_apis_reason(claude, causes):
    said = {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}
    conversation = Conversation(claude).turn().pause(HOUR).switch("claude-sonnet-4-5").turn()
    conversation.pause(HOUR).prompt().answer(**said)
    conversation.cached = 0
    conversation.prompt().answer(**said)
    reasons = {name for name in causes() if name.startswith("cache_rebuild")}
    assert reasons == {"cache_rebuild model", "cache_rebuild idle", "cache_rebuild tools_changed"}


def test_a_compaction_is_no_rebuild_and_ends_the_carrying(claude, causes):
    Conversation(claude).prompt().tool("Read", 50_000).answer().compact(12_000).turn().turn()
    found = causes()
    assert not [name for name in found if name.startswith("cache_rebuild")]
    assert found["summary"] == dollars(2000, WRITE) + dollars(2000, READ)
    assert found["tool_results Read"] == dollars(50_000, WRITE)


def test_a_subagent_has_a_thread_of_its_own(claude, causes):
    Conversation(claude).prompt().tool("Task", 300, takes=5000).answer()
    Conversation(claude, agent="a1", start=4000, ms=1500).turn()
    found = causes()
    assert (found["start subagent"], found["start main"]) == (
        dollars(4000, WRITE),
        dollars(10_000, WRITE) + dollars(10_000, READ),
    )


def test_a_partial_output_makes_the_split_rough(claude, pipeline):
    Conversation(claude).prompt().answer(1, stop_reason=None).turn(500)
    pipeline.import_history(claude)
    assert {cause["cause"] for cause in pipeline.get("causes")["causes"] if cause["rough"]} == {"prompts", "responses"}


def fork(original, claude, session="fork"):
    copy = Conversation(claude, session, ms=original.ms + 1000)
    copy.size, copy.cached = original.size, original.cached
    copy.file.lines = [line | {"sessionId": session} for line in original.file.lines]
    copy.file.write("".join(json.dumps(line) + "\n" for line in copy.file.lines).encode())
    return copy


def test_a_fork_carries_on_what_it_copied_and_pays_for_it_once(claude, causes, pipeline):
    original = Conversation(claude).prompt().tool("Read", 5000).answer()
    fork(original, claude).turn()
    assert causes()["tool_results Read"] == dollars(5000, WRITE) + dollars(5000, READ)
    assert causes(session="fork")["start main"] == dollars(10_000, READ)
    first = pipeline.loop(pipeline.items("loops")[-1]["id"])
    assert Decimal(first["costliest_results"][0]["usd"]) == dollars(5000, WRITE) + dollars(5000, READ)


def test_after_a_rewind_a_request_follows_the_one_that_it_descends_from(claude, causes):
    conversation = Conversation(claude).turn()
    kept, size, cached = conversation.file.lines[-1], conversation.size, conversation.cached
    conversation.prompt().tool("Read", 50_000).answer()
    conversation.size, conversation.cached = size, cached
    conversation.file.lines.append(kept)
    conversation.turn(30)
    found = causes()
    assert (found["tool_results Read"], found["prompts"]) == (dollars(50_000, WRITE), dollars(30, WRITE))


def test_a_loop_and_each_of_its_requests_name_their_causes(claude, pipeline):
    conversation = Conversation(claude).turn().pause(2 * HOUR).prompt().tool("Grep", 300).tool("Read", 5000).answer()
    conversation.turn().turn()
    pipeline.import_history(claude)
    loop = pipeline.loop(pipeline.items("loops")[2]["id"])

    assert paid_in_all(loop) == Decimal(loop["totals"]["cost"]["usd"])
    assert [paid_in_all(call) for call in loop["calls"]] == [Decimal(call["cost"]["usd"]) for call in loop["calls"]]
    assert [call["cache_rebuild"] for call in loop["calls"]] == [
        {"reason": "idle", "tokens": 10_000, "usd": "0.0115", "pause_ms": 2 * HOUR + 1000},
        None,
        None,
    ]
    assert [(each["name"], each["tokens"], Decimal(each["usd"])) for each in loop["costliest_results"]] == [
        ("Read", 5000, dollars(5000, WRITE) + 2 * dollars(5000, READ)),
        ("Grep", 300, dollars(300, WRITE) + 3 * dollars(300, READ)),
    ]


def test_a_sessions_context_is_drawn_by_origin(claude, pipeline):
    Conversation(claude).prompt().tool("Read", 5000).answer().pause(HOUR).turn(20).compact(11_000).turn()
    pipeline.import_history(claude)
    points = pipeline.get("context", session=otlp.SESSION)["points"]
    assert [(point["tokens"], point["cache_rebuild"], point["compacted"]) for point in points] == [
        ({"start": 10_000}, None, False),
        ({"start": 10_000, "responses": 100, "tool_results": 5000}, None, False),
        ({"start": 10_000, "responses": 200, "tool_results": 5000, "prompts": 20}, "idle", False),
        ({"start": 10_000, "summary": 1000}, None, True),
    ]


@pytest.mark.parametrize("source", ["generate_session_title", "agent_classifier"])
def test_a_fee_and_a_side_request_stand_apart(pipeline, source):
    main = otlp.chat(2, query_source_safe="repl_main_thread", cost_usd=0.5)
    side = otlp.chat(3, query_source_safe=source, cost_usd=0.01)
    uncounted = otlp.chat(4, cost_usd=0.02, **dict.fromkeys(otlp.USAGE))
    pipeline.spans(otlp.interaction(), main, side, uncounted)
    found = paid(pipeline.get("causes"))
    assert (found[f"side_requests {source}"], found["unattributed"]) == (Decimal("0.01"), Decimal("0.02"))
    assert sum(found.values()) == Decimal("0.53")


STEPS = st.lists(
    st.one_of(
        st.tuples(st.just("turn"), st.integers(0, 3000)),
        st.tuples(st.just("tool"), st.sampled_from(["Read", "Bash"]), st.integers(1, 30_000)),
        st.tuples(st.just("pause"), st.sampled_from([1000, 7 * MINUTE, 2 * HOUR, 30 * HOUR])),
        st.tuples(st.just("switch"), st.sampled_from(["claude-sonnet-4-5", "claude-opus-4-5"])),
        st.tuples(st.just("compact"), st.integers(5000, 20_000)),
    ),
    max_size=8,
)


def played(conversation, steps):
    conversation.turn()
    for name, *values in steps:
        getattr(conversation, name)(*values)
    return conversation


@seeded
@given(STEPS, STEPS, STEPS, st.data())
def test_any_order_a_fork_and_erasure_give_what_a_rebuild_gives(before, in_original, in_fork, data):
    with tempfile.TemporaryDirectory() as name, Pipeline(Path(name) / "store.db") as pipeline:
        written, claude = Path(name) / "written", Path(name) / "claude"
        original = played(Conversation(written), before)
        copy = played(fork(original, written), in_fork)
        last_ms = max(played(original, in_original).ms, copy.ms)
        for file in data.draw(st.permutations([original.file, copy.file])):
            shutil.copy(file.path, TranscriptFile(claude, file.path.stem).path)
            pipeline.import_history(claude)
        erasures = [
            lambda: None,
            lambda: pipeline.store.forget("fork"),
            lambda: pipeline.store.forget(otlp.SESSION),
            lambda: pipeline.store.prune(otlp.START + last_ms // 2 * 10**6),
        ]
        data.draw(st.sampled_from(erasures))()

        since, until = sorted(data.draw(st.lists(st.integers(0, last_ms + 1), min_size=2, max_size=2)))
        for narrowing in ({}, {"model": "claude-haiku-4-5"}, {"session": "fork"}):
            for period in ({}, {"since": moment(since), "until": moment(until)}):
                whole = pipeline.totals(**period, **narrowing)["cost"]["usd"]
                assert paid_in_all(pipeline.get("causes", **period, **narrowing)) == Decimal(whole or 0)
        stepwise = ledger_of(pipeline)
        pipeline.rebuild(from_nothing=True)
        assert ledger_of(pipeline) == stepwise


def test_a_skill_pays_for_the_text_that_follows_its_result(claude, causes):
    conversation = Conversation(claude).prompt().tool("Skill", 10)
    conversation.size += 4000
    conversation.line(user("x" * 16_000, isMeta=True)).answer().turn()
    found = causes()
    assert found["tool_results Skill"] == dollars(4010, WRITE) + dollars(4010, READ)
    assert "prompts" not in found


def test_a_prompt_after_a_skill_that_failed_is_a_prompt(claude, causes):
    conversation = Conversation(claude).prompt().tool("Skill", 10, is_error=True)
    conversation.size += 4000
    conversation.line(user("x" * 16_000)).answer()
    assert causes()["prompts"] > dollars(3990, WRITE)


def test_each_server_and_skill_has_the_cost_of_what_it_added(claude, causes, pipeline):
    pipeline.keep = Keep.parse(["mcp,skill"], [])
    conversation = Conversation(claude).prompt().tool("mcp__wiki__search", 5000).tool("mcp__mail__list", 300)
    conversation.answer(100, tool_use("s", "Skill", skill="deploy")).line(result("s")).size += 2000
    conversation.line(user("x" * 8000, isMeta=True)).answer()
    wiki, mail = dollars(5000, WRITE) + 2 * dollars(5000, READ), dollars(300, WRITE) + dollars(300, READ)

    found = causes()

    parts = [found[f"tool_results {part}"] for part in ("mcp:wiki", "mcp:mail", "skill:deploy")]
    assert parts == [wiki, mail, dollars(2000, WRITE)]
    skill, mcp = sorted(pipeline.items("tools"), key=lambda tool: tool["name"])
    rows = [mcp, *mcp["servers"], *skill["skills"], *pipeline.items("tools", mcp="wiki")]
    assert [(row["name"], row["result_tokens"], Decimal(row["usd"])) for row in rows] == [
        ("mcp_other", 5300, wiki + mail),
        ("mail", 300, mail),
        ("wiki", 5000, wiki),
        ("deploy", 2000, dollars(2000, WRITE)),
        ("mcp_other", 5000, wiki),
    ]
