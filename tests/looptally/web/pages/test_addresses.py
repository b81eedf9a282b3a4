"""What the pages answer to any address, with no browser."""

import html
import re

import pytest

from looptally.display import wording
from mapping.model.record import Drop
from storage.ledger.measures import GAPS
from storage.reports.parameters import GROUPINGS
from tests.looptally.web.pages.turns import DAY_MS, plain_turn, send, waiting_turn
from tests.support import otlp

BROWSER = {"accept": "text/html"}
LISTS = ("/", "/loops", "/sessions", "/tools", "/usage", "/usage.csv")


@pytest.fixture(scope="module")
def site(module_server):
    """Sixty turns in a session each, one every ten days, and two at the ends of time."""
    for number in range(60):
        ids = {"trace": f"{number + 1:032x}", "session": f"session-{number:02}"}
        send(module_server, plain_turn(-10 * number * DAY_MS, number + 1, f"claude-opus-{number % 9 + 1}", **ids))
    send(module_server, waiting_turn(1000 - otlp.START // 10**6))
    send(module_server, waiting_turn(7 * 10**12, trace="cc" * 16))
    return module_server


def visit(server, path, status=200, **headers):
    reply = server.request("GET", path, headers=BROWSER | headers)
    assert reply.status == status, path
    return reply.body.decode()


@pytest.mark.parametrize("name", ["model", "session"])
def test_a_file_refuses_a_filter_that_its_page_only_sets_aside(site, name):
    visit(site, f"/activity?{name}=any")
    assert f"{name} is not a parameter here" in visit(site, f"/activity.csv?{name}=any", 422)


@pytest.mark.parametrize(("path", "count"), [("/loops?sort=cost", 62), ("/sessions", 61)])
def test_paging_shows_each_item_once(site, path, count):
    found = []
    while path:
        page = visit(site, path)
        found += re.findall(r'class="name" href="([^"]+)"', page)
        path = next(map(html.unescape, re.findall(r'rel="next" href="([^"]+)"', page)), None)
    assert len(found) == len(set(found)) == count


@pytest.mark.parametrize("grouping", [*GROUPINGS, "label:team.id", "month,day,model", "model,session"])
def test_any_grouping_has_the_same_total(site, grouping):
    page = visit(site, f"/usage?group_by={grouping}&tz=Pacific/Chatham")
    assert re.search(r'class="total".*?<b>(.*?)</b>', page, re.DOTALL)[1] == "$1,832.50"


@pytest.mark.parametrize(
    "query",
    [
        "since=all",
        "since=today&until=",
        "since=0001-01-01&until=9999-12-31",
        "since=9999-01-01",
        "since=2026-05-28&until=2026-05-28",
        "until=1970-01-01",
        "since=99999d",
        "since=2026-03-29&until=2026-03-30&tz=Europe/Berlin",
        "model=a&model=b&trace_id=" + "ab" * 16 + "&realm=none",
    ],
)
def test_any_range_gives_a_page(site, query):
    for path in LISTS:
        visit(site, f"{path}?{query}")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/loops?modle=x", 422, "modle is not a parameter here"),
        ("/?since=soon", 422, "since must be a date"),
        ("/tools?tz=Mars/Olympus", 422, "tz must be a time zone name"),
        ("/loops?cursor=x", 422, "cursor must be"),
        ("/usage?group_by=colour", 422, "group_by must be"),
        ("/usage?chart=pie", 422, "chart must be one of"),
        ("/loops/0123456789abcdef", 404, "There is no turn with this id"),
        ("/sessions/none", 404, "There is no session with this id"),
        ("/nowhere", 404, "There is no page at this address"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(site, path, status, words):
    page = visit(site, path, status)
    assert page.startswith("<!doctype html>")
    assert words in page


def test_a_chart_says_when_it_leaves_groups_out(site):
    assert "Only the 12 largest are drawn" in visit(site, "/usage?group_by=session")
    assert "are drawn" not in visit(site, "/usage?group_by=model") + visit(site, "/usage?group_by=day")


def test_programs_still_get_json_for_an_unknown_address(site):
    assert site.request("GET", "/api/v1/nowhere", headers=BROWSER).json() == {"message": "Not Found"}


def test_a_damaged_zone_cookie_means_utc(site):
    assert "Times in UTC" in visit(site, "/loops", cookie="looptally_tz=../../etc")


def test_an_unchanged_page_is_not_made_again(site):
    revision = re.search(r'data-revision="(.+?)"', visit(site, "/loops"))[1]
    assert visit(site, "/loops", 204, **{"x-revision": revision}) == ""
    assert visit(site, "/loops", **{"x-revision": "0"})


def test_every_gap_and_drop_has_words():
    assert set(wording.GAPS) == set(GAPS)
    assert set(wording.DROPS) == set(Drop)


def test_a_project_that_is_called_unknown_is_told_from_the_stand_in(start_server):
    server = start_server("--keep", "project")
    send(server, waiting_turn(), "Unknown")
    send(server, plain_turn(DAY_MS, session="another"))
    table = visit(server, "/usage?group_by=project").partition("<tbody>")[2]
    assert re.findall(">(.?Unknown.?)<", table) == ["“Unknown”", "Unknown"]
