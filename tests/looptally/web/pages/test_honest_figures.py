"""Pages on which a figure could mislead: unknown costs, filters, cut ranges, rests, and counts that are links."""

import re

import pytest
from playwright.sync_api import expect

from tests.looptally.web.pages.turns import DAY_MS, cells, plain_turn, send, tiles, waiting_turn
from tests.support import otlp
from tests.support.otlp import chat, interaction, span, tool
from tests.support.server import Server

MIDNIGHT = (3 * 3600 + 33 * 60 + 20) * 1000  # of 29 May, on the clock of `otlp`
FRONT, BACK = (f"customer-billing-platform-migration-second-phase-{end}" for end in ("frontend", "backend"))


def ids_of(number, session):
    return {"trace": f"{number:032x}", "session": session}


def run(number, start, name, *, success=True, **ids):
    """A tool call that nobody was asked about."""
    ms = (start, start + 100)
    own = tool(number, ms, tool_name=name, tool_use_id=f"toolu_{ids['trace']}{number}", **ids)
    return [own, span("tool.execution", number + 1, number, ms, success=success, **ids)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """
    night    28 May: $1.25, in which Bash waited. $2 in which it did not; there Write fails after midnight.
    private  30 May: a model with no price, then $0.50 of Haiku.
    long     1 June: 53 turns of $1, and $0.25 outside any turn. The first two call MCP tools.
    """
    with Server(tmp_path_factory.mktemp("honest"), "--keep", "project,mcp", "--label", "team.id") as server:
        late, start = ids_of(2, "night"), MIDNIGHT - 120_000
        request = chat(2, (start, start + 100), cost_usd=2.0, request_id="req_late", **late)
        work = [*run(3, start + 200, "Bash", **late), *run(5, MIDNIGHT + 60_000, "Write", success=False, **late)]
        spans = [
            *waiting_turn(**ids_of(1, "night")),
            interaction(ms=(start, MIDNIGHT + 61_000), **late),
            request,
            *work,
        ]
        server.send("traces", otlp.traces(*spans, resource={"agent_harness.project.name": FRONT, "team.id": "web"}))
        send(server, plain_turn(2 * DAY_MS, None, "claude-opus-9-9", **ids_of(3, "private")), BACK)
        send(server, plain_turn(2 * DAY_MS + 60_000, **ids_of(4, "private")), BACK)
        spans = [each for n in range(53) for each in plain_turn(4 * DAY_MS + 60_000 * n, 1.0, **ids_of(10 + n, "long"))]
        spans += run(3, 4 * DAY_MS, "mcp__github__search", success=False, **ids_of(10, "long"))
        spans += run(5, 4 * DAY_MS, "mcp__github__search", **ids_of(10, "long"))
        spans += run(3, 4 * DAY_MS + 60_000, "mcp__docs__read", success=False, **ids_of(11, "long"))
        send(server, spans)
        compaction = {"model": "claude-haiku-4-5", "request_id": "req_c", "query_source": "compact", "cost_usd": 0.25}
        event = otlp.event("api_request", 0, 4 * DAY_MS - 60_000, session="long", **compaction, **otlp.USAGE)
        server.send("logs", otlp.logs(event))
        server.totals()
        yield server


def test_a_chart_marks_an_unknown_cost_and_never_calls_it_zero(site, open_page):
    page = open_page(site, "/usage?group_by=model")
    expect(page.locator(".ranking .n")).to_have_text(["$53.75", "$3.25", "unknown"])
    expect(page.locator(".ranking rect.unknown")).to_have_count(1)
    page.goto("/usage?group_by=day")
    expect(page.locator("#chart h2")).to_have_text("Cost by day ≥")
    marked = page.locator(".columns a:has(.unknown)")
    expect(marked).to_have_attribute("aria-label", "Sat 30 May 2026\n≥$0.500 (1 unpriced)")
    page.goto("/sessions/private")
    tips = [column.get_attribute("aria-label") for column in page.locator("#cost .columns a").all()]
    assert [tip.split()[-1] for tip in tips] == ["\N{EN DASH}", "≥$0.500"]


def test_a_filter_that_picks_requests_counts_no_loops_and_says_what_it_does(site, open_page):
    page = open_page(site, "/?model=claude-opus-5")
    assert tiles(page) == {"Cost": "$3.25", "Tokens": "2,400", "Read from cache": "60%", "Requests": "2"}
    expect(page.locator("#time")).to_have_count(0)
    expect(page.locator(".notice")).to_contain_text("their figures cover all of their work")
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator(".notice")).to_contain_text("only the requests of the chosen model")


@pytest.mark.parametrize(
    ("query", "table", "name", "link", "costs"),
    [
        ("since=2026-05-29&until=2026-05-30", "#calls", "Write", "1", ["$2.00"]),
        ("", "#waits", "Bash", "Bash", ["$1.25"]),
        ("", "#calls", "Bash", "Bash", ["$2.00", "$1.25"]),
        ("", "#calls", "MCP · docs", "1", ["$1.00"]),
    ],
)
def test_a_count_leads_to_exactly_its_turns(site, open_page, query, table, name, link, costs):
    page = open_page(site, f"/tools?{query}")
    page.locator(f"{table} tr", has_text=name).get_by_role("link", name=link, exact=True).click()
    expect(page.locator("td.cost")).to_have_text(costs)


def test_tools_have_their_servers_names_a_failure_rate_and_an_order(site, open_page):
    page = open_page(site, "/tools")
    page.get_by_label("Order").select_option("rate")
    expect(page).to_have_url("/tools?sort=rate")
    expect(page.locator("#calls thead")).not_to_contain_text("Denied")
    rates = [(row[0], row[3]) for row in cells(page, "#calls")]
    assert rates == [("MCP · docs", "100%"), ("Write", "100%"), ("MCP · github", "50%"), ("Bash", "50%")]


def test_the_rows_of_a_session_add_up_to_its_cost(site, open_page):
    page = open_page(site, "/sessions/long")
    assert tiles(page)["Cost"] == "$53.25"
    expect(page.locator("tbody td.cost")).to_have_text(["$1.00"] * 50)
    expect(page.locator("tfoot tr")).to_have_text(
        [re.compile(r"3 earlier turns\$3.00"), re.compile(r"outside.*\$0.250")]
    )
    page.get_by_role("link", name="3 earlier turns").click()
    expect(page.locator("td.cost")).to_have_text(["$1.00"] * 3)


def test_a_range_says_what_it_cuts(site, open_page):
    page = open_page(site, "/usage?group_by=day&since=2026-05-28T22:00&until=2026-05-29")
    assert cells(page, "#groups")[1][:2] == ["Thu 28 May 2026 (from 22:00)", "$2.00"]
    page.goto("/sessions?since=2026-05-28T22:00&sort=cost")
    expect(page.locator("td.cost")).to_have_text(["$53.25", "$2.00", "≥$0.500"])
    expect(page.locator("tr", has_text="only its part in the range")).to_contain_text("Session night")


def test_a_model_keeps_its_colour_and_a_label_its_place_in_the_menu(site, open_page):
    page = open_page(site, "/usage?until=2026-05-29")
    colour = page.locator(".legend .key", has_text="opus-5").get_attribute("class")
    page.get_by_role("link", name="All", exact=True).click()
    expect(page.locator(".legend .key").first).to_have_text("claude-haiku-4-5")
    expect(page.locator(".legend .key", has_text="opus-5")).to_have_class(colour)
    page.get_by_label("Group by").select_option("label:team.id")
    expect(page.locator("#groups tr", has_text="web")).to_contain_text("$3.25")
    page.goto("/usage?group_by=agent")
    assert cells(page, "#groups")[1][0] == "Main thread"


@pytest.mark.parametrize("grouping", ["project", "project,model", "day,project,model"])
def test_a_phone_shows_long_names_whole_and_the_cost_beside_them(site, open_page, grouping):
    page = open_page(site, f"/usage?group_by={grouping}", viewport={"width": 320, "height": 700})
    names = page.locator("#groups th > div, .ranking > span").filter(has_text="customer")
    assert set(names.all_inner_texts()) == {FRONT, BACK}
    assert names.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    box = page.locator(".total td b").bounding_box()
    assert box["x"] + box["width"] <= 308
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_reader_of_several_realms_sees_whose_each_row_is(start_server, open_page):
    tokens = {"web": "w" * 20, "data": "d" * 20}
    options = [part for realm, token in tokens.items() for part in ("--ingest-token", f"{realm}={token}")]
    server = start_server(*options, "--read-token", "r" * 20)
    for realm, spans in (("web", waiting_turn()), ("data", plain_turn(60_000))):
        server.send("traces", otlp.traces(*spans), {"authorization": f"Bearer {tokens[realm]}"})
    page = open_page(server, "/loops", extra_http_headers={"authorization": f"Bearer {'r' * 20}"})
    page.locator("tr", has_text="web").get_by_role("link", name="Session").click()
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("$1.25")
    page.goto(f"/sessions/{otlp.SESSION}")
    expect(page.locator(".notice")).to_have_text("A session of this id is also in web.")
