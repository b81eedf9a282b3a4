"""The page on a plan's limits."""

import re
import time

from playwright.sync_api import expect

from tests.support import otlp
from tests.support.plans import HOUR, project, reading, turn


def cards(server, query=""):
    page = server.request("GET", f"/limits{query}").body.decode()
    found = re.findall(r'<section class="card[^"]*" id="limit-(\w+)[^"]*">(.*?)</section>', page, re.DOTALL)
    return {name: " ".join(re.sub("<[^>]*>", " ", html).split()) for name, html in found}


def test_it_shows_the_present_whatever_range_and_filters_the_reader_brings(start_server):
    server, now = start_server("--keep", "project"), time.time()
    server.send("logs", otlp.logs(*turn(now - HOUR, 12, 429), resource=project("R&D")))
    server.totals()

    before = cards(server)
    assert list(before) == ["blocks", "hits", "use"]
    assert "≥$12.00 2 hit at" in before["blocks"]
    assert "%" not in before["blocks"]
    assert "Unnamed limit $12.00 1" in before["hits"]
    assert "Costliest turns" in before["use"]

    server.send("metrics", otlp.metrics(reading("five_hour", 60, now - 2 * HOUR, now - 60)))
    after = cards(server)
    assert list(after) == ["five_hour", "blocks", "hits", "use"]
    for fact in ("60% used", "30% an hour. At this pace it runs out", "R&amp;D ≥$12.00 100%"):
        assert fact in after["five_hour"]
    assert "60% used" in cards(server, "?model=other&since=last-month&until=month")["five_hour"]


def test_a_percentage_shows_before_any_turn_is_stored(server, open_page):
    page = open_page(server)
    page.get_by_role("link", name="Limits").click()
    expect(page.locator("main")).to_contain_text("No percentage is known")
    server.send("metrics", otlp.metrics(reading("five_hour", 60, time.time() - 2 * HOUR, time.time() - 60)))
    expect(page.locator("h2")).to_have_text("Five-hour limit: 60% used")
