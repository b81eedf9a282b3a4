"""A store that does not change: two turns a day apart, and an idle command."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.looptally.web.pages.turns import DAY_MS, cells, plain_turn, send, tiles, waiting_turn
from tests.support import otlp


@pytest.fixture(scope="module")
def site(module_server):
    send(module_server, waiting_turn(), "shop")
    send(module_server, plain_turn(DAY_MS), "billing")
    command = {"prompt.id": "prompt-1", "command_name": "cost", "command_source": "builtin"}
    module_server.send("logs", otlp.logs(otlp.event("user_prompt", 0, 60_000, **command)))
    return module_server


def test_from_the_overview_to_a_failed_tool_call(site, open_page):
    page = open_page(site)
    assert tiles(page) == {
        "Cost": "$1.75",
        "Tokens": "2,400",
        "Read from cache": "60%",
        "Turns": "3",
        "Waiting on permission": "7.6 s",
    }
    page.locator("#slowest li", has_text="1 failed tool").get_by_role("link").click()
    expect(page.locator(".sentence").last).to_have_text(
        "7.6 s of 8.0 s (95%) went to waiting for permission to use Bash."
    )
    row = page.locator("a.line", has_text="Bash")
    expect(row).to_have_count(1)
    expect(page.locator("#waterfall")).not_to_contain_text("~")
    segments = row.locator("rect:not(.other)").evaluate_all(
        "all => all.map(each => ['class', 'x', 'width'].map(name => each.getAttribute(name)))"
    )
    assert segments == [["permission_wait", "2.50%", "95.00%"], ["tool", "97.50%", "1.25%"]]
    expect(page.locator("#waterfall .key.other")).to_have_text("Rest of a tool call")
    row.click()
    panel = page.get_by_label("The selected row")
    expect(panel.locator("h2")).to_have_text("Bash failed")
    expect(panel.locator(".facts")).to_contain_text("ShellError")
    expect(panel.locator("details[open]")).to_contain_text(re.compile(r"agent_harness\.outcome\s*failure"))
    page.reload()
    expect(panel.locator("h2")).to_have_text("Bash failed")


def test_the_waterfall_works_by_keyboard(site, open_page):
    page = open_page(site, f"/loops/{site.items('loops?tool=Bash')[0]['id']}")
    page.locator("a.line").first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".panel h2")).to_have_text("Bash failed")
    page.keyboard.press("Escape")
    expect(page.locator(".panel h2")).to_have_text("About this turn")
    expect(page.locator("a.line", has_text="Bash")).to_be_focused()
    assert "row=" not in page.url


def test_filters_live_in_the_address(site, open_page):
    page = open_page(site, "/loops")
    costs = page.locator("td.cost")
    expect(costs).to_have_text(["$0.500", "$1.25"])
    page.get_by_label("Order").select_option("cost")
    expect(page).to_have_url("/loops?sort=cost")
    expect(costs).to_have_text(["$1.25", "$0.500"])
    page.wait_for_load_state()
    page.get_by_label("Project").select_option("billing")
    expect(page).to_have_url("/loops?project=billing&sort=cost")
    expect(costs).to_have_text(["$0.500"])
    expect(page.get_by_label("Project")).to_be_focused()
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".total td").first).to_have_text("$0.500")
    page.get_by_text("Other", exact=True).click()
    page.get_by_label("Before").fill("2026-05-29")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".nothing")).to_contain_text("No requests match")
    page.get_by_role("link", name="before 2026-05-29").click()
    expect(page.locator(".total td").first).to_have_text("$0.500")


def test_an_idle_command_shows_only_on_request(site, open_page):
    page = open_page(site, "/loops")
    expect(page.get_by_role("link", name="/cost")).to_have_count(0)
    page.get_by_label("Idle commands (1 hidden)").click()
    expect(page.get_by_role("link", name="/cost")).to_be_visible()


def test_the_pages_work_without_the_script(site, open_page):
    page = open_page(site, "/loops", java_script_enabled=False)
    page.get_by_label("Outcome").select_option("failure")
    page.locator(".controls button").click()
    expect(page.locator("td.cost")).to_have_text(["$1.25"])
    page.locator("a.name").click()
    page.locator("a.line", has_text="Bash").click()
    expect(page.locator(".panel h2")).to_have_text("Bash failed")


def test_times_and_days_are_the_viewers(site, open_page):
    page = open_page(site, "/loops", timezone_id="Asia/Tokyo")
    expect(page.locator("td.lead").last).to_contain_text(re.compile(r"Turn at 05:26\s+Fri 29 May"))
    page.goto("/usage?group_by=day")
    assert [row[:2] for row in cells(page, "#groups")[1:]] == [
        ["Sat 30 May 2026", "$0.500"],
        ["Fri 29 May 2026", "$1.25"],
    ]
    page.goto("/loops?tz=America/Los_Angeles")
    expect(page.locator("td.lead").last).to_contain_text(re.compile(r"Turn at 13:26\s+Thu 28 May"))


def test_a_day_is_drawn_by_the_hour_and_one_turn_makes_no_arrow(site, open_page):
    page = open_page(site, "/?since=2026-05-29&until=2026-05-30")
    expect(page.locator(".tiles")).not_to_contain_text("before")
    assert page.locator("#cost .columns a").count() == 24
    page.locator("#cost .columns a[href]").click()
    expect(page.locator("td.cost")).to_have_text(["$0.500"])


def test_tools_and_sessions(site, open_page):
    page = open_page(site, "/tools")
    assert cells(page, "#waits") == [["Bash", "7.6 s", "", "1", "7.6 s", "7.6 s"]]
    assert cells(page, "#calls") == [["Bash", "1", "", "100%", "1", "100 ms", "100 ms", "100 ms"]]
    page.get_by_role("link", name="Sessions").click()
    page.get_by_role("link", name=f"Session {otlp.SESSION[:8]}").click()
    expect(page.locator("tbody td.cost")).to_have_text(["$0.500", "$1.25"])
    expect(page.locator("tfoot")).to_have_text("1 idle command")
    tips = [column.get_attribute("aria-label") for column in page.locator("#cost .columns a").all()]
    assert [tip.split()[-1] for tip in tips] == ["$1.25", "$1.75"]


def test_the_csv_holds_the_chosen_grouping(site, open_page):
    page = open_page(site, "/usage?group_by=day")
    page.get_by_label("Group by").select_option("project")
    expect(page.locator("#chart h2")).to_have_text("Cost by project")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(row["project"], row["cost_usd"]) for row in rows] == [("shop", "1.25"), ("billing", "0.5")]


def test_every_page_fits_a_phone_and_turns_dark(site, open_page):
    page = open_page(site, viewport={"width": 360, "height": 740}, color_scheme="dark")
    loop = site.get(f"loops/{site.items('loops?tool=Bash')[0]['id']}")
    details = (f"/loops/{loop['id']}?row={loop['tool_calls'][0]['id']}", f"/sessions/{otlp.SESSION}")
    for path in ("/", "/loops", "/sessions", "/tools", "/usage", "/activity", "/status", "/docs", "/limits", *details):
        assert page.goto(path).status == 200
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_the_reference_lists_every_route_and_links_every_type(site, open_page):
    page = open_page(site, "/docs")
    paths = site.request("GET", "/openapi.json").json()["paths"]
    expect(page.locator("h2:has(.badge)")).to_have_text([f"GET {path}" for path in paths])
    expect(page.locator("#usage")).to_contain_text("group_by")
    targets = page.locator("main a[href^='#']").evaluate_all("all => all.map(a => !!document.querySelector(a.hash))")
    assert len(targets) > len(paths)
    assert all(targets)
