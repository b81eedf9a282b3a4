"""Every link in the manual leads somewhere, and the README leads to every page."""

import re

import pytest

from tests.support.paths import DOCS, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links_in(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_to_one_heading(page):
    for target, anchor in links_in(page):
        assert target.exists()
        assert not anchor or anchors_of(target).count(anchor) == 1, f"{target.name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert set(DOCS.glob("*.md")) <= {target for target, _ in links_in(ROOT / "README.md")}
