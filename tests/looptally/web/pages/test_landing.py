"""A link lands on the row that it speaks of."""

import pytest
from playwright.sync_api import expect

from tests.looptally.web.pages.turns import cells, send, turn_that_waits
from tests.support import otlp
from tests.support.conversations import HOUR, Conversation
from tests.support.pipeline import Pipeline
from tests.support.server import Server


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A turn of 301 requests, whose 101st reads a large file and whose 201st follows a pause. Two more turns wait."""
    folder = tmp_path_factory.mktemp("landing")
    conversation = Conversation(folder / "claude", start=400_000).prompt()
    for number in range(1, 301):
        conversation.tool("Read", 40_000 if number == 101 else 10, takes=9 * HOUR if number == 200 else 1000)
    conversation.answer()
    with Pipeline(folder / "store.db") as pipeline:
        pipeline.import_history(folder / "claude")
    with Server(folder) as server:
        send(server, [*turn_that_waits(1, Edit=50, Bash=2), *turn_that_waits(2, Bash=9, AskUserQuestion=30)])
        yield server


def expect_landing(page, position, words):
    row = page.locator("a.line").nth(position)
    expect(row).to_have_attribute("aria-current", "true")
    expect(row).to_be_in_viewport()
    expect(row).to_be_focused()
    expect(page.locator(".panel.chosen")).to_contain_text(words)


@pytest.mark.parametrize(
    ("finding", "position", "words"),
    [("Cold restarts", 400, "expired"), ("Large", 201, "40")],
)
def test_a_finding_leads_to_the_step_that_shows_it(site, open_page, finding, position, words):
    page = open_page(site, "/why")
    page.locator("#findings li", has=page.locator("h3", has_text=finding)).get_by_role("link").click()
    expect_landing(page, position, words)
    page.keyboard.press("Escape")
    expect(page.locator(".panel.chosen")).to_have_count(0)


@pytest.mark.parametrize("finding", ["Slow hooks", "Failing hooks"])
def test_a_finding_about_hooks_leads_to_their_row(tmp_path, open_page, finding):
    turn = {"prompt.id": "26596ed0-5e81-460f-9913-58ca7712a9f7"}
    run = turn | {"hook_event": "PostToolUse", "total_duration_ms": 4000, "num_non_blocking_error": 1}
    runs = [otlp.event("hook_execution_complete", n, n * 5000, **run) for n in (1, 2, 3)]
    request = otlp.event("api_request", 4, 16_000, model="claude-haiku-4-5", cost_usd=0.5, duration_ms=500, **turn)
    with Server(tmp_path) as server:
        server.send("logs", otlp.logs(otlp.event("user_prompt", 0, **turn), *runs, request))
        page = open_page(server, "/why", viewport={"width": 390, "height": 500})
        page.locator("#findings li", has_text=finding).get_by_role("link").click()
        row = page.locator(".line[aria-current]")
        expect(row).to_contain_text("Hooks")
        expect(row).to_contain_text("12.0 s")
        expect(row).to_be_in_viewport()
        page.keyboard.press("ArrowDown")
        expect(page.locator("a.line")).to_be_focused()


def test_the_shortest_step_of_a_long_turn_is_drawn(site, open_page):
    page = open_page(site, "/why")
    page.locator("#findings li", has_text="Cold restarts").get_by_role("link").click()
    expect(page.locator("a.line rect")).not_to_have_count(0)
    expect(page.locator('a.line rect[width="0.00%"]')).to_have_count(0)


def test_a_rebuild_is_listed_and_all_of_its_dot_leads_to_its_request(site, open_page):
    page = open_page(site, f"/sessions/{otlp.SESSION}", viewport={"width": 390, "height": 740})
    # The context held 400,000 tokens, 199 responses of 100, 198 results of 10 and the large one. Writing costs $1.15
    # a million more than reading.
    assert [row[1:] for row in cells(page, "#rebuilds")] == [["~$0.531", "expired", "201"]]
    page.locator("#rebuilds a").click()
    expect_landing(page, 400, "expired")
    page.go_back()
    dot = page.locator("circle.rebuilt")
    dot.scroll_into_view_if_needed()
    box = dot.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2 + 3, box["y"] + box["height"] / 2)
    expect_landing(page, 400, "expired")


def test_a_tools_wait_leads_to_its_own_longest_waits_and_a_question_is_no_permission_prompt(site, open_page):
    page = open_page(site, "/tools?session=waiting")
    assert [row[:2] for row in cells(page, "#waits")] == [["Edit", "50.0 s"], ["Bash", "11.0 s"]]
    expect(page.locator("#calls")).to_contain_text("Questions and plans waited 30.0 s")
    page.locator("#waits").get_by_role("link", name="Bash").click()
    expect(page.locator("td.time")).to_have_text(["9.0 s", "2.0 s"])
    page.locator("a.name").last.click()
    expect_landing(page, 1, "Bash")


def test_the_links_from_a_pages_figures_leave_out_the_filters_that_the_figures_ignore(site, open_page):
    page = open_page(site, "/limits?model=unused")
    page.locator("#limit-blocks a").first.click()
    expect(page.locator("a.name")).not_to_have_count(0)
    page.goto("/activity?model=unused")
    assert page.request.get(page.get_by_role("link", name="Download CSV").get_attribute("href")).status == 200


@pytest.mark.parametrize("query", ["row=unheard-of", "at=soon", "at=0001-01-01&step=Grep", "row=slow_hook&step=Bash"])
def test_an_address_that_fits_no_step_selects_none(site, query):
    reply = site.request("GET", f"/loops/{site.items('loops?tool=Edit')[0]['id']}?{query}")
    assert (reply.status, b"panel chosen" in reply.body) == (200, False)
