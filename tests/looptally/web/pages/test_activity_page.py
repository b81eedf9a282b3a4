import csv
import io

import pytest
from playwright.sync_api import expect

from looptally.display.figures import DASH
from tests.support.server import Server
from tests.support.small_team import KEY, send_work


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    (folder / "key").write_bytes(KEY)
    with Server(folder, "--keep", "person", "--person-key-file", "key", "--label", "team.id") as server:
        send_work(server.send)
        yield server


def test_from_days_to_teams_and_their_file(team, open_page):
    page = open_page(team, "/activity?since=all")
    expect(page.locator("#figures .figure")).to_have_text(["3", "4", "≥3m 30s", "≥7", "$15.00"])
    page.get_by_label("Group by").select_option("label:team.id")
    expect(page.locator("#groups tr", has_text="ops").locator("td")).to_have_text(["$8.00", "1", "1", *[DASH] * 7])
    file = team.request("GET", page.get_by_role("link", name="Download CSV").get_attribute("href"))
    rows = csv.DictReader(io.StringIO(file.body.decode("utf-8-sig")))
    assert {row["label:team.id"]: row["commits"] for row in rows} == {"ops": "", "web": "5", "data": "2"}


def test_a_chart_marks_what_is_not_known(team, open_page):
    chart = open_page(team, "/activity?since=all&group_by=label:team.id&chart=commits").locator("#chart")
    expect(chart.locator(".ranking > span:not(:empty)")).to_have_text(["web", "5", "data", "2", "ops", "unknown"])


def test_the_link_from_a_page_with_a_filter_that_counters_lack(team, open_page):
    page = open_page(team, "/usage?since=all&model=claude-opus-5&label=team.id%3Dweb")
    page.get_by_role("link", name="Activity").click()
    expect(page.locator("#figures")).to_contain_text("$5.00")
    expect(page.locator("main")).to_contain_text("The filter by model is left out")
