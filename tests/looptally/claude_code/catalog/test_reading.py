import os

import pytest

from looptally.claude_code.catalog import list_sessions, read_titles
from tests.support.titled_transcripts import (
    START,
    ai_title,
    answer,
    custom_title,
    tool_result,
    typed,
    user,
    write_session,
)

NOON = int(START.timestamp())
CLEAR = user("<command-name>/clear</command-name>\n<command-message>clear</command-message>")


def only_session(claude):
    (session,) = list_sessions(claude).sessions
    return session


@pytest.mark.parametrize(
    ("lines", "title"),
    [
        ([typed("first"), custom_title("Old"), custom_title("Chosen"), ai_title("Written")], "Chosen"),
        ([ai_title("Old"), typed("first"), ai_title("Written")], "Written"),
        ([ai_title("Early"), typed("first"), tool_result(300_000), typed("second")], "Early"),
        ([CLEAR, typed("\nfirst\nmore"), typed("second")], "first"),
        ([CLEAR], "shop"),
        ([typed("<system-reminder>\na\n</system-reminder>\n<ide_selection>b</ide_selection> first")], "first"),
    ],
)
def test_the_title_falls_back_to_the_first_prompt_and_then_the_directory(claude, lines, title):
    write_session(claude, "s1", lines)
    assert only_session(claude).name == title


def test_only_what_a_person_wrote_is_a_prompt(claude):
    lines = [
        user("from an old client"),
        typed('what is a "tool_result"?'),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "typed mid-turn"}},
        tool_result(),
        CLEAR,
        user("injected", isMeta=True),
        user("for a subagent", isSidechain=True),
        user("a summary", isCompactSummary=True),
        user("<task-notification>done</task-notification>"),
        user("[Request interrupted by user]"),
    ]
    write_session(claude, "s1", lines)
    session = only_session(claude)
    assert session.recent_prompts == ["typed mid-turn", 'what is a "tool_result"?', "from an old client"]
    assert (session.started, session.last_activity) == (NOON * 10**9, (NOON + 9) * 10**9)


def test_prompts_are_found_behind_long_turns(claude):
    write_session(
        claude, "s1", [typed("first"), *[tool_result(90_000)] * 5, typed("last"), *[tool_result(90_000)] * 30]
    )
    assert only_session(claude).recent_prompts == ["last", "first"]


@pytest.mark.parametrize("before", [10, 65_100, 300_000])
@pytest.mark.parametrize("title", [custom_title, ai_title])
def test_a_title_from_long_ago_stands(claude, title, before):
    lines = [typed("first"), title("Old"), tool_result(before), title("New"), *[typed("x" * 9000)] * 40]
    write_session(claude, "s1", lines)
    assert only_session(claude).title == read_titles(claude, ["s1"])["s1"].title == "New"


def test_crlf_blank_damaged_and_half_written_lines_change_nothing(claude):
    path = write_session(claude, "s1", [ai_title("Title"), typed("first"), answer(), typed("half \ud83d")])
    clean = only_session(claude)
    body = path.read_bytes().replace(b"\n", b'\r\n\r\n{"user" \xff\r\n[]\r\n')
    path.write_bytes(body + b'{"type": "user", "timestamp": "2030')
    assert only_session(claude) == clean
    assert (clean.title, clean.recent_prompts) == ("Title", ["half \ufffd", "first"])


def test_subagents_empty_files_and_odd_names_are_no_sessions(claude):
    path = write_session(claude, "s1", [typed("hello")])
    write_session(claude, "agent-a1", [typed("hello")])
    write_session(claude, "--option", [typed("hello")])
    write_session(claude, "empty", [])
    write_session(claude, "undated", [{"type": "summary", "summary": "of another session"}])
    path.with_name("folder.jsonl").mkdir()
    assert only_session(claude).id == "s1"


def test_the_directory_is_the_one_the_session_is_filed_under(claude):
    write_session(claude, "moved-on", [typed("a"), typed("b", cwd="/code/shop/src")])
    write_session(claude, "fork", [typed("a", cwd="/code/origin"), typed("b")])
    assert [session.directory for session in list_sessions(claude).sessions] == ["/code/shop"] * 2


@pytest.mark.parametrize("filed_under", ["/code/tree", "/code/shop"])
def test_a_session_that_moved_is_found_where_its_file_lies(claude, filed_under):
    moved = {"type": "relocated", "relocatedCwd": "/code/tree"}
    lines = [typed("a", cwd="/code/shop"), moved, tool_result(300_000), typed("b", cwd="/code/tree/web")]
    write_session(claude, "s1", lines, directory=filed_under)
    assert only_session(claude).directory == filed_under


def test_a_limit_keeps_the_most_recently_active_even_if_an_old_file_was_touched(claude):
    for day in range(5):
        path = write_session(claude, f"day{day}", [typed("hello")], day=day)
        if day:
            os.utime(path, (NOON + day * 86_400 + 1,) * 2)
    listing = list_sessions(claude, limit=2)
    assert ([session.id for session in listing.sessions], listing.has_more) == (["day4", "day3"], True)
    assert not list_sessions(claude, limit=5).has_more


def test_pages_get_titles_and_the_first_line_of_each_opening(claude):
    lines = [
        typed("fix \x1b[31mit\nplease", uuid="u1"),
        *[tool_result(90_000)] * 10,
        user("<command-name>/review</command-name>\n<command-args>12</command-args>", uuid="u2"),
        user("<bash-input>ls</bash-input>", uuid="u3"),
        user("<task-notification>done</task-notification>", uuid="u4"),
        *[tool_result(90_000)] * 10,
        typed("last", uuid="u5"),
    ]
    write_session(claude, "s1", lines)
    write_session(claude, "s10", [typed("another session")])
    (found,) = read_titles(claude, ["s1", "gone", "../s1"]).values()
    assert (found.id, found.title) == ("s1", "fix it")
    assert found.prompts == {"u1": "fix it", "u2": "/review 12", "u3": "!ls", "u5": "last"}


def test_titles_are_read_anew_on_every_call(claude):
    path = write_session(claude, "s1", [typed("first"), ai_title("Before")])
    assert read_titles(claude, ["s1"])["s1"].title == "Before"
    write_session(claude, "s1", [typed("first"), custom_title("After")])
    assert read_titles(claude, ["s1"])["s1"].title == "After"
    path.unlink()
    assert read_titles(claude, ["s1"]) == {}
