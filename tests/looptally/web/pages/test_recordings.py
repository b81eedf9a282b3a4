"""The pages on recordings of the real client."""

import re

import pytest
from playwright.sync_api import expect

from looptally.display.figures import holes
from looptally.display.wording import GAPS, name_of
from tests.looptally.web.pages.turns import cells, tiles
from tests.support.captures import BASIC, Capture
from tests.support.pipeline import Pipeline
from tests.support.server import Server

DASH = "\N{EN DASH}"
LIVE = ("basic", "subagent", "retry", "background", "eventsonly", "sigkill", "interactive", "fail500", "nested")
TRANSCRIPT_ONLY = Capture("2.1.267-subagent-protobuf")


def recording(name):
    return Capture(f"2.1.358-{name}-protobuf")


def session_of(capture):
    return next(capture.folder.glob("projects/*/*.jsonl")).stem


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """It is told where transcripts are, but has no --titles."""
    folder = tmp_path_factory.mktemp("recordings")
    with Pipeline(folder / "store.db") as pipeline:
        for capture in (*map(recording, LIVE), Capture("2.1.100-subagent-protobuf")):
            pipeline.replay(capture)
        pipeline.import_history(TRANSCRIPT_ONLY.folder)
        pipeline.totals()
    with Server(folder, "--claude-dir", BASIC.folder) as server:
        yield server


@pytest.fixture
def open_loop(site, open_page):
    def open_loop(capture):
        return open_page(site, f"/loops/{site.items(f'loops?session={session_of(capture)}')[-1]['id']}")

    return open_loop


def test_a_loop_shows_what_the_scripted_api_served(open_loop):
    page, truth = open_loop(BASIC), BASIC.truth()
    shown = tiles(page)
    del shown["Time"]
    assert shown == {"Cost": "$0.050", "Input tokens": "8,448", "Output tokens": "1,684", "Tool calls": "7"}
    words = {"ok": "", "error": " failed", "denied": " denied"}
    expect(page.locator("a.line .label:has(b)")).to_have_text(
        [use["name"] + words[use["expect"]] for use in truth["tool_uses"]], use_inner_text=True
    )
    tips = [column.get_attribute("aria-label") for column in page.locator("#strip a").all()]
    assert [[int(count) for count in re.findall(r"  (\d+)", tip)] for tip in tips] == [
        [request["usage"][kind] for kind in ("cache_read", "cache_creation", "input")] for request in truth["requests"]
    ]
    expect(page.locator("h1")).to_have_text(re.compile(r"Turn at \d\d:\d\d"))


def test_figures_equal_the_apis(site, open_page):
    def assert_equal(text, value):
        """Up to the rounding of the last digit shown."""
        mark, digits, suffix = re.fullmatch(r"([≥?~$]*)([\d,.]+)([kM]?)", text).groups()
        size = {"": 1, "k": 1e3, "M": 1e6}[suffix]
        half_a_digit = 0.5 * 10 ** -len(digits.partition(".")[2]) * size
        assert float(digits.replace(",", "")) * size == pytest.approx(float(value), abs=half_a_digit * 1.001)
        return mark

    usage, page = site.get("usage?group_by=model"), open_page(site, "/usage?group_by=model")
    for (_, cost, requests, tools, *counts, _, output), of in zip(
        cells(page, "#groups"), [usage, *usage["groups"]], strict=True
    ):
        totals = of["totals"]
        assert (int(requests), int(tools)) == (totals["requests"], totals["tools"]["total"])
        if totals["cost"]["usd"] is None:
            assert cost == DASH
            continue
        mark = assert_equal(cost, totals["cost"]["usd"])
        assert mark == (
            "≥$" if holes(totals["gaps"]) else "$" if totals["cost"]["basis"] == "vendor_reported" else "~$"
        )
        for text, kind in zip(
            [*counts, output], ("uncached_input", "cache_write", "cache_read", "input", "output"), strict=True
        ):
            assert_equal(text, totals["tokens"][kind])
    page.goto("/?since=all")
    assert assert_equal(tiles(page)["Cost"], usage["totals"]["cost"]["usd"]) == "≥$"
    assert int(tiles(page)["Turns"]) == usage["loops"]
    expect(page.locator("#gaps dd")).to_have_text([GAPS[gap].explanation for gap in holes(usage["totals"]["gaps"])])
    page.goto("/tools")
    assert [(row[0], int(row[1]), int(row[4])) for row in cells(page, "#calls")] == [
        (name_of("tool", tool["name"]), tool["calls"]["total"], tool["calls"]["failure"])
        for tool in site.items("tools")
    ]


def test_subagents_fold_under_their_launchers_with_their_own_spend(open_loop):
    page = open_loop(recording("subagent"))
    groups = page.locator("a.line:has-text('Agent') + details")
    expect(groups).to_have_count(3)
    served = [request["script"] for request in recording("subagent").truth()["requests"]]
    counts = [int(text.split()[0]) for text in page.locator(".spend").all_inner_texts()]
    assert sum(counts) == len(served) - served.count("main")
    rows = groups.first.locator("a.line")
    expect(rows.first).to_be_visible()
    groups.first.locator("summary").first.click()
    expect(rows.first).to_be_hidden()


def test_retries_and_work_after_the_end_are_marked(open_loop):
    page = open_loop(recording("retry"))
    expect(page.locator("a.line", has_text="3 attempts").locator(".retry")).to_have_count(2)
    expect(page.locator("#gaps")).to_contain_text(GAPS["retry_usage_unknown"].explanation)
    page = open_loop(recording("background"))
    expect(page.locator("a.line", has_text="after the end").first).to_be_visible()
    expect(page.locator(".grid .after")).to_have_count(1)


@pytest.mark.parametrize("capture", [recording("eventsonly"), TRANSCRIPT_ONLY], ids=str)
def test_a_loop_with_no_spans_has_dots_and_no_bars(open_loop, capture):
    page = open_loop(capture)
    assert page.locator("a.line circle").count() == page.locator("a.line").count() > 0
    assert page.locator("a.line rect[height='12']").count() == 0
    assert tiles(page)["Time"].startswith("~")
    expect(page.locator("#time")).to_contain_text("Times are estimated")


def test_each_step_of_every_loop_has_one_row_and_a_panel(site):
    for listed in site.items("loops"):
        loop = site.get(f"loops/{listed['id']}")
        steps = [step["id"] for step in (*loop["calls"], *loop["tool_calls"])]
        html = site.request("GET", f"/loops/{loop['id']}").body.decode()
        assert sorted(re.findall(r'id="row-([^"]+)"', html)) == sorted(steps)
        assert html.count("<details") == html.count("</details>") == len(loop["subagents"])
        for step in steps[:1] + steps[-1:]:
            assert b"Canonical records" in site.request("GET", f"/loops/{loop['id']}?row={step}").body
    for session in site.items("sessions"):
        assert site.request("GET", f"/sessions/{session['id']}").status == 200


def test_the_overview_says_how_much_of_its_time_is_estimated(site, open_page):
    page = open_page(site)
    assert tiles(page)["Waiting on permission"].startswith("≥")
    expect(page.locator("#time")).to_contain_text(re.compile(r"The times of \d+ of \d+ turns are estimated"))
