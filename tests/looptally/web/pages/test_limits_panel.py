"""The overview's panel on a plan's limits."""

import re
import time

from tests.support import otlp
from tests.support.plans import HOUR, project, reading, turn


def cards(server, query=""):
    page = server.request("GET", f"/{query}").body.decode()
    found = re.findall(r'<section class="card[^"]*" id="limit-(\w+)">(.*?)</section>', page, re.DOTALL)
    return {name: " ".join(re.sub("<[^>]*>", " ", html).split()) for name, html in found}


def test_it_shows_blocks_until_a_window_is_known_and_nothing_under_a_filter(start_server):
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
    assert list(after) == ["five_hour", "hits", "use"]
    for fact in ("60% used", "30% an hour. At this pace it runs out", "R&amp;D ≥$12.00 100%"):
        assert fact in after["five_hour"]
    assert cards(server, "?model=claude-opus-5") == {}
