"""A turn's split, its rows and its headline give one account of its time."""

import pytest
from playwright.sync_api import expect

from looptally.display.wording import GAPS
from tests.looptally.web.pages.turns import cells
from tests.support.captures import Capture
from tests.support.pipeline import Pipeline
from tests.support.server import Server
from tests.support.timed_turns import HOUR, Use, write_turn
from tests.support.transcripts import TranscriptFile, response

MINUTE = 60_000
TURNS = {
    "untied": [[Use("Edit", 6 * MINUTE, 0)], [Use("Bash", 2 * HOUR, 4000), Use("WebFetch", 0, 1000)]],
    "denied": [[Use("Edit", 9 * MINUTE, 0, is_denied=True)], [Use("Bash", 0, 0, is_denied=True)]],
    "asked": [[Use("AskUserQuestion", HOUR, 0)], [Use("ExitPlanMode", MINUTE, 0)]],
    "forked": [[Use("Read", 0, 10)]],
}
ESCAPED, NAMELESS = Capture("2.1.358-interactive-protobuf"), Capture("2.1.267-subagent-protobuf")
NESTED = Capture("2.1.358-subsubagent-protobuf")


def fork_in_mid_turn(folder, original):
    fork = TranscriptFile(folder, "fork", ms=MINUTE)
    fork.add(*(line | {"sessionId": "fork"} for line in original.lines)).at(MINUTE).add(response("of-the-fork"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("time")
    files = {
        name: write_turn(folder, uses, has_duration=name != "denied", session=name) for name, uses in TURNS.items()
    }
    fork_in_mid_turn(folder, files["forked"])
    with Pipeline(folder / "store.db") as pipeline:
        pipeline.import_history(folder)
        pipeline.replay(ESCAPED)
        for export in NAMELESS.exports():
            if export.signal == "logs":
                pipeline.send_recorded(export)
        pipeline.totals()
    with Server(folder) as server:
        yield server


@pytest.fixture
def open_turn(site, open_page):
    return lambda filters: open_page(site, f"/loops/{site.items(f'loops?{filters}')[0]['id']}")


def rows(page):
    """The label and the time of each row."""
    lines = page.locator(".lines > .line:not(.grid)").all()
    return [(line.locator(".label").inner_text().split(), line.locator(".n").last.text_content()) for line in lines]


def test_a_wait_that_no_call_owns_has_its_own_row_and_blames_no_tool(open_turn):
    page = open_turn("session=untied")
    expect(page.locator("#time")).to_contain_text("went to waiting for permission; 2h 00m of that cannot be tied")
    expect(page.locator("#time .parts")).to_contain_text("Permission wait~2h 06m")
    expect(page.locator("#time .parts")).to_contain_text("Tools~5.0 s")
    expect(page.locator(".ruler")).to_contain_text("Time ~")
    times = {label[0]: time for label, time in rows(page)}
    assert times == {"Wait,": "2h 00m", "haiku-4-5": "1.0 s", "Edit": "6m 00s", "Bash": "4.0 s", "WebFetch": "5.0 s"}
    expect(page.locator(".unattributed rect.permission_wait")).to_be_visible()


def test_a_denied_call_waited_and_stands_above_the_next_request(open_turn):
    page = open_turn("session=denied")
    expect(page.locator("#time")).to_contain_text("went to waiting for permission to use Edit")
    assert [label[0] for label, _ in rows(page)] == ["haiku-4-5", "Edit", "haiku-4-5", "Bash", "haiku-4-5"]
    expect(page.locator("a.line.denied").first).to_contain_text("waited ~9m 00s")
    expect(page.locator("a.line rect.tool")).to_have_count(0)


def test_esc_during_a_tool_is_no_failure_of_the_tool(open_turn):
    page = open_turn("turn_outcome=interrupted")
    expect(page.locator("h1")).to_contain_text("interrupted", ignore_case=True)
    assert rows(page)[-1][0][:2] == ["Bash", "cancelled"]


def test_subagents_that_the_logs_do_not_name_stay_apart_and_show_the_gap(open_turn):
    page = open_turn(f"session={next(NAMELESS.folder.glob('projects/*/*.jsonl')).stem}")
    served = [request["script"] for request in NAMELESS.truth()["requests"]]
    groups = page.locator("a.line:has-text('Agent') + details .spend").all_inner_texts()
    assert [int(text.split()[0]) for text in groups] == [served.count(name) for name in ("solo", "left", "right")]
    assert not any("tool call" in text for text in groups)
    expect(page.locator("#gaps")).to_contain_text(GAPS["unjoined"].explanation)


def test_questions_are_not_ranked_among_permission_prompts(site, open_page):
    page = open_page(site, "/tools?since=all")
    assert {row[0] for row in cells(page, "#waits")} == {"Edit", "Bash"}
    expect(page.locator("#calls")).to_contain_text("Questions and plans waited ~1h 01m")


def test_a_session_that_was_forked_in_mid_turn_has_the_requests_of_its_turn(site, open_page):
    (turn,) = site.items("loops?session=fork&session=forked")
    requests = {each["id"]: each["totals"]["requests"] for each in site.items("sessions?session=fork&session=forked")}
    assert requests[turn["session_id"]] == turn["totals"]["requests"] == sum(requests.values()) == 3
    for session in requests:
        expect(open_page(site, f"/sessions/{session}").locator("main")).not_to_contain_text("outside any")


@pytest.mark.parametrize("source", ["traces", "logs", "transcripts"])
def test_a_subagent_inside_a_subagent_folds_inside_it(tmp_path, open_page, source):
    with Pipeline(tmp_path / "store.db") as pipeline:
        for export in NESTED.exports():
            if export.signal == source:
                pipeline.send_recorded(export)
        if source == "transcripts":
            pipeline.import_history(NESTED.folder)
        (turn,) = pipeline.items("loops")
    served = [request["script"] for request in NESTED.truth()["requests"]]
    with Server(tmp_path) as server:
        page = open_page(server, f"/loops/{turn['id']}")
        outer, inner = page.locator(".lines > details"), page.locator(".lines > details > details")
        expect(outer.locator(".spend").first).to_contain_text(f"{len(served) - served.count('main')} requests · 3 tool")
        expect(inner.locator(".spend")).to_contain_text(f"{served.count('inner')} requests · 1 tool call")
        expect(inner.locator("a.line b")).to_have_text(["Bash"])
        outer.locator("summary").first.click()
        expect(inner).to_be_hidden()
        page.close()
