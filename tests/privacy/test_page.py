from pathlib import Path

from tests.privacy.allowlist_page import MARKER, render

PAGE = Path(__file__).parents[2] / "docs" / "privacy.md"


def test_the_page_lists_exactly_the_allowlist(golden):
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    golden(PAGE, prose + render())
