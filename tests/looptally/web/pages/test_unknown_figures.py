"""What is not known is never drawn as zero, and no figure has two marks."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from looptally.display.figures import DASH
from tests.looptally.web.pages.turns import DAY_MS, cells, plain_turn, send, tiles
from tests.support import transcripts
from tests.support.captures import Capture
from tests.support.pipeline import Pipeline
from tests.support.server import Server
from tests.support.transcripts import TranscriptFile, response, result, tool_use, user

UNPRICED = Capture("2.1.358-unpriced-protobuf")
UNPRICED_SESSION = next(UNPRICED.folder.glob("projects/*/*.jsonl")).stem
SONNET, UNLISTED = "claude-sonnet-4-6", "claude-opus-9-9"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Transcripts alone. Three of the recording's four requests have no price. The other sessions are made up.

    waits    A turn that is known not to have waited, and a turn whose tool call may hide a wait.
    rebuilt  An unpriced model, whose cache expires, and then a priced one.
    failed   A success of Sonnet, and a failure, which names no model.
    """
    folder = tmp_path_factory.mktemp("unknown")
    claude = folder / "claude"
    shutil.copytree(UNPRICED.folder / "projects", claude / "projects")
    waits = TranscriptFile(claude, "waits").add(user(), response(1))
    waits.add({"type": "system", "subtype": "turn_duration", "durationMs": 200})
    waits.add(user(), response(2, tool_use(2), stop="tool_use")).at(20_000).add(result(2), response(3))
    large = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 50_000}
    rebuilt = TranscriptFile(claude, "rebuilt").add(user(), response(4, model=UNLISTED, usage=large))
    rebuilt.at(7_200_000).add(user(), response(5, model=UNLISTED, usage=large), user(), response(6))
    failure = response(8, model="<synthetic>", usage=dict.fromkeys(transcripts.USAGE, 0), isApiErrorMessage=True)
    TranscriptFile(claude, "failed").add(user(), response(7, model=SONNET), user(), failure)
    with Pipeline(folder / "store.db") as pipeline:
        pipeline.import_history(claude)
    with Server(folder) as server:
        yield server


@pytest.mark.parametrize("path", ["/why?session=", "/?session=", "/sessions/"])
def test_a_split_by_cause_says_which_requests_it_leaves_out(site, open_page, path):
    page = open_page(site, path + UNPRICED_SESSION)
    expect(page.locator("#causes .warn")).to_contain_text("Unpriced, and so left out: 3 of 4 requests")
    assert {row[1][:2] for row in cells(page, "#causes")} == {"≥$"}
    expect(page.locator("#gaps .badge")).to_have_text("3 requests unpriced")
    expect(page.locator("main")).not_to_contain_text("Nothing to change")


def test_a_phone_shows_the_verdicts_of_a_comparison(site, open_page):
    page = open_page(site, "/why?versus=session=waits,failed", viewport={"width": 390, "height": 740})
    assert cells(page, "#measures")[0][-1] == "too few sessions"
    assert page.locator("#measures .scroller").evaluate("each => each.scrollWidth <= each.clientWidth")


def test_an_unpriced_rebuild_is_not_free(site, open_page):
    page = open_page(site, "/why?session=rebuilt")
    assert [row[1:3] for row in cells(page, "#causes") if row[0] == "Cache rebuilds"] == [[DASH, DASH]]
    page.goto(f"/why?session=rebuilt&model={UNLISTED}")
    expect(page.locator("#causes h2")).to_have_text("The cost is not known")
    expect(page.locator("main")).not_to_contain_text("$0")


def test_a_model_from_transcripts_has_no_failure_rate(site, open_page):
    assert site.get("usage?session=failed")["totals"]["failed_requests"] == 1
    by_model = site.get("usage?session=failed&group_by=model")
    assert (by_model["failure_rate"], {each["failure_rate"] for each in by_model["groups"]}) == (0.5, {None})
    sides = f"by=model&a={SONNET}&b={transcripts.MODEL}"
    rate = site.get(f"compare?{sides}")["measures"][-1]
    assert (rate["name"], rate["a"], rate["b"]) == ("request_failure_rate", None, None)
    page = open_page(site, f"/why?{sides}")
    expect(page.locator("#measures")).to_contain_text("Cost a request")
    expect(page.locator("#measures")).not_to_contain_text("Failed requests")
    page.goto("/why?by=session&a=failed&b=waits")
    assert cells(page, "#measures")[-1][:3] == ["Failed requests", "50.0%", "0.0%"]


def test_a_wait_that_may_be_hidden_is_not_zero(site, open_page):
    page = open_page(site, "/sessions/waits")
    expect(page.locator("#time .parts")).to_contain_text(f"Permission wait{DASH}")
    assert tiles(page)["Cost"].startswith("~$")
    page.goto("/tools?session=waits")
    assert cells(page, "#calls")[0][-3] == "~19.6 s"


def test_a_hole_stands_out_from_the_gap_that_all_transcripts_have(site, open_page):
    page = open_page(site, "/sessions")
    assert page.locator("tr", has_text="Session waits").locator(".gap").count() == 0
    expect(page.locator("tr", has_text="Session rebuilt").locator(".gap")).to_have_text("unpriced")
    expect(page.get_by_text("Transcripts miss a little")).to_have_count(1)


@pytest.mark.parametrize("path", ["/", "/why", "/loops", "/sessions", "/sessions/rebuilt", "/tools", "/usage"])
def test_no_figure_has_two_marks(site, path):
    html = site.request("GET", path + "?since=all" * (path.count("/") == 1)).body.decode()
    assert re.search("[≥~]", html.partition("<footer>")[0])
    assert not re.search("[≥~?][≥~]", html)


def test_the_overview_does_not_compare_with_a_base_that_is_mostly_unpriced(server, open_page):
    """Every request costs a dollar, but on the first day two in three have no price."""
    spans = []
    for number in range(36):
        day, is_priced = number // 18, number >= 18 or number % 3 == 0
        ids = {"trace": f"{number + 1:032x}", "session": f"session-{number // 3}"}
        spans += plain_turn(day * DAY_MS + number * 3000, *((1.0,) if is_priced else (None, UNLISTED)), **ids)
    send(server, spans)
    second_day = "since=2026-05-29&until=2026-05-30"
    page = open_page(server, f"/?{second_day}")
    assert tiles(page)["Cost"] == "$18.00"
    expect(page.locator(".tile", has_text="before")).to_have_count(0)
    page.goto(f"/why?versus=previous&{second_day}")
    assert cells(page, "#measures")[0][-1] == "too much unknown"
    expect(page.locator("#factors")).to_have_count(0)
