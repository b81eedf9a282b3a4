"""The selected row, the focus and the filters last while data arrives, the server goes away or a date is mistyped."""

import pytest
from playwright.sync_api import expect

from tests.looptally.web.pages.turns import now_ms, plain_turn, send, waiting_turn
from tests.support import otlp
from tests.support.captures import Capture
from tests.support.otlp import chat, interaction, tool

PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True}


@pytest.fixture(scope="module")
def site(module_server):
    """One turn of 40 requests, of which the fifth is a subagent's."""
    requests = [chat(10 + n, (200 * n, 200 * n + 100), cost_usd=n + 1.0) for n in range(40) if n != 4]
    subagent = [tool(3, (750, 950), tool_name="Agent"), chat(14, (800, 900), 3, cost_usd=5.0, agent_id="a1")]
    send(module_server, [interaction(ms=(0, 8000)), *requests, *subagent])
    return module_server


def only_turn(server):
    (loop,) = server.items("loops?worked=true")
    return f"/loops/{loop['id']}"


@pytest.mark.parametrize("name", ["2.1.358-basic-protobuf", "2.1.100-basic-protobuf"])
def test_logs_and_then_spans_arrive_while_a_row_is_selected(server, open_page, name):
    """The recording is months old, and the page still follows it. The older client gives its requests no id."""
    exports = Capture(name).exports()
    for export in (each for each in exports if each.signal == "logs"):
        server.deliver(export)
    page = open_page(server, only_turn(server))
    title = page.locator("h1").inner_text()[:13]
    page.locator("a.line:has(.request)").nth(1).click()
    selected, facts = page.locator("a.line[aria-current]"), page.locator(".panel.chosen .facts")
    expect(facts).to_contain_text("event")
    expect(selected.locator("circle")).to_have_count(1)
    cost, link = selected.locator(".n").first.inner_text(), page.url

    for export in (each for each in exports if each.signal == "traces"):
        server.deliver(export)

    expect(facts).to_contain_text("span, event")
    expect(selected.locator("circle")).to_have_count(0)
    expect(selected).to_be_focused()
    expect(selected.locator(".n").first).to_have_text(cost)
    expect(page.locator("h1")).to_have_text(title)
    page.goto(link)
    expect(selected.locator(".n").first).to_have_text(cost)


def test_without_its_server_a_panel_shows_no_other_rows_figures_and_a_forgotten_loop_goes(server, open_page):
    send(server, waiting_turn(now_ms() - 8000))
    page = open_page(server, only_turn(server), expected_errors=["net::ERR_", "status of 404"], **PHONE)
    page.locator("a.line").first.click()
    expect(page.locator(".panel.chosen .facts")).to_contain_text("$1.25")
    server.kill()
    page.locator("a.line", has_text="Bash").click()
    expect(page.get_by_text("this page has stopped updating")).to_be_in_viewport(ratio=1)
    expect(page.locator(".panel .facts")).to_be_hidden()
    server.start()
    expect(page.locator(".panel h2")).to_have_text("Bash failed")
    assert server.run("forget", "--session", otlp.SESSION, "--yes").returncode == 0
    expect(page.locator("h1")).to_have_text("Not found")


def test_on_a_phone_the_panel_never_covers_the_row_in_use(site, open_page):
    page = open_page(site, only_turn(site), **PHONE)
    page.locator("a.line").nth(10).evaluate("row => row.scrollIntoView({block: 'end'})")
    page.locator("a.line").nth(10).tap()
    panel = page.locator(".panel.chosen")
    expect(panel).to_be_visible()
    for _ in range(20):
        row = page.locator(".line:focus").bounding_box()
        assert 0 <= row["y"] <= panel.bounding_box()["y"] - row["height"]
        page.keyboard.press("ArrowDown")


def test_the_chart_leads_to_a_folded_row_and_tab_to_its_panel_and_back(site, open_page):
    page = open_page(site, only_turn(site))
    page.locator("summary.line").click()
    page.locator("#strip a").nth(4).click()
    row = page.locator("a.line[aria-current]")
    expect(row).to_contain_text("$5.00")
    expect(row).to_be_in_viewport()
    expect(page.locator(".panel.chosen")).to_contain_text("$5.00")
    page.keyboard.press("Tab")
    expect(page.locator(".panel")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(row).to_be_focused()


def test_keys_and_fingers_reach_a_charts_figures(site, open_page):
    page = open_page(site, only_turn(site))
    page.locator("#strip a[tabindex='0']").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#tip")).to_contain_text("Request 39")
    page = open_page(site, "/usage?group_by=day", **PHONE)
    page.locator(".columns a[href]").tap()
    expect(page.locator("#tip")).to_contain_text("$820.00")
    page.locator(".columns a[href]").tap()
    expect(page.locator("td.cost")).to_have_text("$820.00")


def test_a_mistyped_date_is_mended_in_its_own_field(site, open_page):
    page = open_page(site, "/usage?group_by=model&since=2026-13", expected_errors=["status of 422"])
    expect(page.get_by_role("alert")).to_contain_text("leaves out since=2026-13")
    expect(page.locator("a[href*='2026-13']")).to_have_count(0)
    field = page.get_by_label("From")
    expect(field).to_be_focused()
    expect(field).to_have_value("2026-13")
    field.fill("2026-05")
    field.press("Enter")
    expect(page).to_have_url("/usage?since=2026-05&group_by=model")
    expect(page.locator(".total td").first).to_have_text("$820.00")
    page.goto("/loops?since=Last%20Month&until=MONTH")
    expect(page.locator(".ranges [aria-current]")).to_have_text("Last month")


def test_the_arrow_keys_pass_the_first_grouping_in_the_second_menu(site, open_page):
    page = open_page(site, "/usage?group_by=day,hour")
    page.get_by_label("And by").first.press("ArrowDown")
    expect(page).to_have_url("/usage?group_by=day&group_by=week")
    expect(page.get_by_label("And by").first).to_be_focused()


def test_a_row_of_the_list_keeps_its_focus_when_its_loop_takes_another_id(server, open_page):
    start = now_ms() - 2000
    prompt = {"prompt.id": "prompt-1", "message.uuid": "line-1"}
    server.send("logs", otlp.logs(otlp.event("user_prompt", 0, start + 1, **prompt)))
    link = open_page(server, "/loops").locator("a.name")
    link.focus()
    before = link.get_attribute("href")
    send(server, plain_turn(start))
    expect(link).not_to_have_attribute("href", before)
    expect(link).to_be_focused()


def open_before_the_spans(server, open_page, name):
    """Return the page of a recorded turn's log events, and a function that sends the spans and waits for them."""
    exports = Capture(name).exports()
    for export in (each for each in exports if each.signal == "logs"):
        server.deliver(export)
    loop = max(server.items("loops"), key=lambda loop: loop["totals"]["tools"]["total"])
    page = open_page(server, f"/loops/{loop['id']}", viewport={"width": 1280, "height": 400})

    def send_spans():
        for export in (each for each in exports if each.signal == "traces"):
            server.deliver(export)
        expect(page.locator("a.line circle")).to_have_count(0)

    return page, send_spans


@pytest.mark.parametrize("version", ["2.1.100", "2.1.358"])
def test_a_selected_tool_call_stays_in_its_place_on_the_screen_when_spans_regroup_the_rows(server, open_page, version):
    page, send_spans = open_before_the_spans(server, open_page, f"{version}-subagent-protobuf")
    page.locator("a.line.failure", has_text="Bash").last.click()
    selected, heading = page.locator("a.line[aria-current]"), page.locator(".panel.chosen h2")
    expect(heading).to_have_text("Bash failed")
    selected.evaluate("row => row.scrollIntoView({block: 'end'})")
    top = selected.bounding_box()["y"]
    send_spans()
    expect(page.locator(".panel .facts")).to_contain_text("span")
    expect(heading).to_have_text("Bash failed")
    expect(selected).to_be_focused()
    assert selected.bounding_box()["y"] == pytest.approx(top, abs=2)
    page.reload()
    expect(heading).to_have_text("Bash failed")


@pytest.mark.parametrize("version", ["2.1.267", "2.1.358"])
def test_a_closed_fold_stays_closed_and_in_focus_when_spans_name_its_subagent(server, open_page, version):
    page, send_spans = open_before_the_spans(server, open_page, f"{version}-subagent-protobuf")
    page.locator("summary.line").first.click()
    send_spans()
    expect(page.locator(".lines details:not([open]) > summary").first).to_be_focused()


def test_the_range_and_the_filters_go_along_through_pages_that_they_do_not_apply_to(site, open_page):
    page = open_page(site, "/usage")
    page.get_by_role("link", name="Why").click()
    expect(page).to_have_url("/why?since=all")
    page.goto("/loops?since=2026-05&model=claude-opus-5")
    links = page.get_by_role("navigation", name="Pages").get_by_role("link")
    stops = [links.filter(has_text=name) for name in ("Activity", "Limits", "Status", "Overview")]
    for link in (page.locator("a.name"), page.locator("h1 + .sub a"), *stops):
        with page.expect_navigation() as navigation:
            link.click()
        assert navigation.value.status == 200
    expect(page).to_have_url("/?since=2026-05&model=claude-opus-5")
