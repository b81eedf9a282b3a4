"""Pages of a store that has transcripts alone: what holds for every row is said once."""

import pytest
from playwright.sync_api import expect

from tests.looptally.web.pages.turns import tiles
from tests.support import transcripts
from tests.support.pipeline import Pipeline
from tests.support.server import Server

TITLES = ("Mend the login", "Speed up the search", "Mend the Café's menu")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Three sessions of one request each, and one whose prompt got no answer."""
    folder = tmp_path_factory.mktemp("history")
    for n, title in enumerate((*TITLES, "Never answered")):
        file = transcripts.TranscriptFile(folder / "claude", f"session-{n}", ms=n * 3_600_000, cwd="/code/café")
        file.add(transcripts.user(title), *[transcripts.response(n, usage={"output_tokens": 200 - n})] * (n < 3))
    with Pipeline(folder / "store.db", keep="project") as pipeline:
        pipeline.import_history(folder / "claude")
    with Server(folder, "--titles", "--claude-dir", folder / "claude") as server:
        yield server


@pytest.mark.parametrize("path", ["/loops", "/sessions", "/usage?group_by=session"])
def test_signs_and_gaps_that_all_rows_share_stand_once(site, open_page, path):
    page = open_page(site, path)
    expect(page.locator("thead")).to_contain_text("Cost ~")
    assert not {"≥", "~"} & set(page.locator("tbody").inner_text())
    expect(page.get_by_text("Transcripts miss a little")).to_have_count(1)


def test_an_unanswered_prompt_is_not_said_to_have_made_no_request(site, open_page):
    page = open_page(site, "/loops")
    page.get_by_role("link", name="Never answered").first.click()
    expect(page.locator(".tile", has_text="Output")).to_contain_text("no request recorded")


def test_the_overview_has_no_empty_tile_or_panel(site, open_page):
    page = open_page(site, "/?session=session-3")
    assert list(tiles(page)) == ["Cost", "Turns"]
    expect(page.locator("#costliest, #slowest, #time, #findings")).to_have_count(0)


def test_sessions_are_found_by_title_and_a_legend_has_titles(site, open_page):
    page = open_page(site, "/sessions?sort=cost")
    page.get_by_label("Search titles").fill("the MEND")
    page.keyboard.press("Enter")
    expect(page.locator("a.name")).to_have_text([TITLES[0], TITLES[2]])
    page.goto("/sessions?search=session-1")
    expect(page.locator("a.name")).to_have_text([TITLES[1]])
    page.goto("/sessions?search=1")
    expect(page.locator(".nothing")).to_contain_text("No sessions match")
    page.goto("/usage?group_by=day,session")
    expect(page.locator("#chart .key")).to_have_text(list(TITLES))


@pytest.mark.parametrize("file", ["usage", "activity"])
def test_a_download_tells_excel_its_encoding(site, file):
    body = site.request("GET", f"/{file}.csv?group_by=project").body
    assert body.startswith(b"\xef\xbb\xbfproject,")
    assert "café".encode() in body
