"""Causes, findings and the context's chart, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support import otlp
from tests.support.conversations import HOUR, Conversation
from tests.support.pipeline import Pipeline
from tests.support.server import Server


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("why")
    conversation = Conversation(folder / "claude", start=400_000).prompt().tool("Read", 5000).answer()
    conversation.pause(2 * HOUR).turn().compact(401_000).turn()
    with Pipeline(folder / "store.db") as pipeline:
        pipeline.import_history(folder / "claude")
    with Server(folder) as server:
        yield server


def test_a_finding_leads_from_the_overview_to_the_turn_that_shows_it(site, open_page):
    page = open_page(site)
    page.locator("#causes").get_by_role("link", name="In detail").click()
    # 405,100 tokens at $1.25 in place of $0.10 a million.
    expect(page.locator("#causes tr", has_text="Cache rebuilds")).to_contain_text("expired (1) $0.466")
    page.locator("#findings li", has_text="Cold restarts").get_by_role("link").click()
    expect(page.locator(".sentence").first).to_contain_text("rebuilt the cache, which had expired after 2h 00m")


def test_a_sessions_context_is_drawn_by_origin_and_marks_compactions(site, open_page):
    requests = open_page(site, f"/sessions/{otlp.SESSION}").locator("#context svg > a").all()
    drawn = [[shape.get_attribute("class") for shape in each.locator(":not(.hit)").all()] for each in requests]
    grown = ["cause-start", "cause-responses", "cause-tool_results"]
    assert drawn == [["cause-start"], grown, grown, ["cause-start", "cause-summary", "compacted"]]
