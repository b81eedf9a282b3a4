"""The tools that are made from the reports, and which turn is the last."""

import time
from contextlib import nullcontext
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from looptally.mcp_server.brief import MOST_CHARACTERS, written
from looptally.mcp_server.server import TOOLS, Toolbox, listed_tools
from looptally.readers.loops import Asker
from looptally.readers.reader import LocalReader
from looptally.text import warn
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from storage.reports.parameters import Query
from tests.support import otlp
from tests.support.commands import looptally
from tests.support.plans import HOUR, ms, reading, turn

ASKING = Asker("before-the-clear", "toolu_asking", patience_seconds=0)


@pytest.fixture
def ask(pipeline):
    def open_reader():
        pipeline.store.catch_up()
        return nullcontext(LocalReader(pipeline.store))

    toolbox = Toolbox(open_reader, [], "Europe/Berlin")
    return lambda name, asker=Asker(), **arguments: toolbox.answer(name, arguments, asker)  # noqa: B008


def cost_line(answer):
    [line] = [line for line in answer.splitlines() if line.startswith("- **Cost:**")]
    return line


def asking_turn(moment, session=otlp.SESSION):
    """Its tool call has been allowed, and has no result yet."""
    events = turn(moment, 50, session=session)
    prompt = next(each["value"] for each in events[0]["attributes"] if each["key"] == "prompt.id")
    call = {"tool_name": "Bash", "tool_use_id": "toolu_asking", "decision": "accept", "prompt.id": prompt}
    return [*events, otlp.event("tool_decision", 10**6, ms(moment + 2), session=session, **call)]


@pytest.fixture
def earlier_turns(pipeline):
    now = time.time()
    pipeline.events(*turn(now - 300, 1), *turn(now - 200, 2, 5), *turn(now - 100))
    pipeline.events(*turn(now - 60, 30, session="beside-it"))
    return now


def test_the_last_turn_is_the_one_before_the_asking_turn_in_its_session(ask, pipeline, earlier_turns):
    pipeline.events(*asking_turn(earlier_turns - 20))

    assert "Cost:** $7.00" in cost_line(ask("loop", ASKING))
    assert "cost: usd=58 " in ask("usage", ASKING, session="current")
    assert "requests: 4" in ask("context", ASKING)
    assert "$50.00" in cost_line(ask("loop", id="last"))


def test_show_last_run_by_claude_skips_the_asking_turn(pipeline, earlier_turns, monkeypatch):
    pipeline.events(*asking_turn(earlier_turns - 20))

    def last_cost():
        return looptally("show", "--db", pipeline.store.location, "--format", "json").json()["totals"]["cost"]["usd"]

    assert last_cost() == "50"
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", otlp.SESSION)
    assert last_cost() == "7"


def test_it_waits_for_the_asking_turn_and_so_for_the_rest_of_the_one_before(pipeline, earlier_turns):
    late = [*turn(earlier_turns - 9, 11), *asking_turn(earlier_turns - 5)]
    tries = count(1)

    def open_reader():
        if next(tries) == 2:
            pipeline.events(*late)
        return nullcontext(LocalReader(pipeline.store))

    asker = ASKING._replace(patience_seconds=60)
    assert "$11.00" in cost_line(Toolbox(open_reader, [], "UTC").answer("loop", {}, asker))


def test_it_says_when_the_turn_may_not_be_the_one_meant(ask, pipeline, earlier_turns):
    assert "has not arrived, so others may be missing" in ask("loop", ASKING)
    pipeline.events(*asking_turn(earlier_turns - 20, session="new"))
    answer = ask("loop", ASKING)
    assert answer.startswith("Warning: this session has no earlier turn")
    assert "$30.00" in cost_line(answer)


def test_every_tool_answers_briefly_however_much_there_is(ask, pipeline):
    now = time.time()
    for day in range(1, 61):
        pipeline.events(*turn(now - day * 24 * HOUR, *[0.5] * 3, session=f"session-{day}"))
    pipeline.events(*turn(now - HOUR, *[0.01] * 300, 429))
    pipeline.counters(reading("five_hour", 60, now - 2 * HOUR, now - 60))

    answers = {name: ask(name, Asker(otlp.SESSION, patience_seconds=0)) for name in TOOLS}

    assert {"loop", "loops", "usage", "causes", "advice", "limits"} <= set(answers)
    assert max(map(len, answers.values())) < MOST_CHARACTERS / 2
    assert "cost: usd=93 " in answers["causes"]
    assert "Five-hour limit: 60% used" in answers["limits"]
    assert "Costliest turn" in answers["limits"].partition("limit hits")[2]
    assert "| failed (429) |" in answers["loop"]
    by_day = ask("usage", group_by="day", since=None).splitlines()
    at = next(at for at, line in enumerate(by_day) if line.startswith("groups (the first 40 of 6"))
    assert by_day[at + 2] > by_day[at + 3]


def test_each_realm_has_its_own_limit_until_the_answer_is_full(ask, pipeline):
    now = time.time()
    for used in range(1, 81):
        pipeline.counters(reading("five_hour", used, now - 2 * HOUR, now - 60), realm=f"team-{used:02}")

    answer = ask("limits")

    assert "team-01: 1% used" in answer
    assert "team-02: 2% used" in answer
    assert answer.endswith("\nThe rest is left out.")
    assert len(answer) <= MOST_CHARACTERS


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("usage", {"since": "soon"}, "since: must be a date"),
        ("usage", {"sesion": "a"}, "sesion: is not a parameter"),
        ("usage", {"session": "current"}, "only inside Claude Code"),
        ("usage", {"filters": "shop"}, "filters: must be an object"),
        ("usage", {"filters": {"projet": "shop"}}, "projet: is not a parameter"),
        ("loop", {"id": "0" * 16}, "no turn with this id"),
        ("loop", {}, "no turn has made a request yet"),
    ],
)
def test_a_bad_question_gets_its_cause(ask, name, arguments, message):
    with pytest.raises(UserError, match=message):
        ask(name, **arguments)


@pytest.mark.parametrize("name", ["advice", "usage", "loops", "tools", "activity"])
def test_a_question_that_matches_no_request_says_so(ask, earlier_turns, name):
    assert "request matches" not in ask(name)
    assert ask(name, until="2020-01-01").startswith("Warning: no request matches")
    assert "lists the stored values of: project." in ask(name, project="mispelt")


def test_all_tools_take_under_8000_characters_of_schema():
    tools = listed_tools()
    assert {"loop", "loops", "usage", "causes", "advice", "tools", "limits", "status"} <= {each.name for each in tools}
    assert sum(len(each.model_dump_json(by_alias=True, exclude_none=True)) for each in tools) < 8000


def test_a_name_can_be_copied_from_a_turn_into_a_filter(ask, pipeline):
    pipeline.keep = Keep.parse(["project"], ())
    pipeline.spans(otlp.interaction(), otlp.chat(2), resource={"agent_harness.project.name": "billing_api"})
    assert "billing_api" in ask("loop", id=pipeline.items("loops")[0]["id"])


def test_filters_narrow_an_answer(ask, pipeline):
    pipeline.events(*turn(time.time() - HOUR, 1), *turn(time.time() - 60, 2, model="claude-haiku-4-5"))
    assert "cost: usd=2 " in ask("usage", filters={"model": "claude-haiku-4-5"})
    assert "cost: usd=3 " in ask("usage", filters={"model": ["claude-haiku-4-5", "claude-opus-5"]})


def test_a_failed_import_is_told_once_in_an_answer_and_in_an_error(pipeline):
    def open_reader():
        warn("new transcripts were not imported")
        return nullcontext(LocalReader(pipeline.store))

    toolbox = Toolbox(open_reader, [], "UTC")
    assert toolbox.answer("usage", {}, Asker()).startswith("Warning: new transcripts were not imported\n")
    with pytest.raises(UserError, match=r"^Warning: new transcripts were not imported\nno turn"):
        toolbox.answer("loop", {}, Asker())


def test_a_model_cannot_reach_past_the_chosen_realms(pipeline):
    for realm, cost in (("mine", 1), ("theirs", 2)):
        pipeline.events(*turn(time.time() - HOUR, cost), realm=realm)
    toolbox = Toolbox(lambda: nullcontext(LocalReader(pipeline.store)), ["mine"], "UTC")
    assert "cost: usd=1 " in toolbox.answer("usage", {"realm": ["theirs"]}, Asker())
    assert "cost: usd=1 " in toolbox.answer("usage", {"filters": {"realm": "theirs"}}, Asker())


@pytest.mark.parametrize("name", ["2026-99-99T00:00:00Z", "9999-12-31T23:59:59Z", "job-2026-01-01T00:00:00Z"])
def test_a_name_that_only_looks_like_a_time_stays_as_it_is(name):
    assert written(Query(), {"label": name}, ZoneInfo("Europe/Berlin")).splitlines()[0] == f"label: {name}"


def test_an_answer_of_any_shape_is_written_in_few_words():
    answer = {
        "totals": {"requests": 0, "cost": {"usd": "12.3456789", "basis": None}},
        "items": [
            {"name": "a|b\nc", "kind": "x", "failed": 0, "at": "2026-01-01T23:30:00.5Z", "usd": "0.0123456789"},
            {"name": "d", "kind": "x", "failed": 0, "at": None, "usd": "100"},
        ],
        "unknown": None,
        "pending": 3,
    }
    assert written(Query(), answer, ZoneInfo("Europe/Berlin")).splitlines() == [
        "Some records are not counted yet. Ask again in a moment.",
        "requests: 0",
        "cost: usd=12.35",
        "items: kind=x",
        "name|at|usd",
        "a/b c|2026-01-02 00:30:00|0.012346",
        "d|-|100",
        "Times are in Europe/Berlin.",
    ]
