import pytest
from playwright.sync_api import expect

from tests.looptally.web.pages.turns import cells
from tests.support.two_days import SECOND_DAY, send_two_days

DOUBLED = ["Cost a turn", "$1.00", "$2.00", "↑ 100%"]


@pytest.fixture(scope="module")
def site(module_server):
    send_two_days(module_server.send)
    return module_server


def test_only_a_change_beyond_noise_has_an_arrow(site, open_page):
    page = open_page(site, f"/?since={SECOND_DAY}&until=2026-05-30")
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("↑ 100% a turn vs the day before")
    expect(page.locator(".tile", has_text="before")).to_have_count(1)


def test_why_compares_what_is_typed(site, open_page):
    page = open_page(site, "/why")
    page.get_by_label("Compare with").fill(SECOND_DAY)
    page.keyboard.press("Enter")
    expect(page.locator("#factors h2")).to_have_text("Why B cost $6.00 more")
    assert cells(page, "#measures")[0] == DOUBLED
    expect(page.locator("#measures .warn")).to_contain_text("client versions")
    assert "must be a date" in site.request("GET", "/why?versus=soon").body.decode()


@pytest.mark.parametrize("path", [f"/why?at={SECOND_DAY}", "/usage?group_by=client_version"])
def test_other_ways_to_the_same_table(site, open_page, path):
    assert cells(open_page(site, path), "#measures")[0] == DOUBLED
