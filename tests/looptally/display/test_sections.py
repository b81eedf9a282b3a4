"""One table through the renderers that need no browser."""

import pytest

from looptally.cli.terminal.output import lines_of
from looptally.display.figures import DASH, dollars
from looptally.display.files import to_csv, to_markdown
from looptally.display.sections import Column, Facts, Figure, Item, Note, Section, Table

COLUMNS = [Column("Name", lambda row: row[0], kind="name", key="name"), Column("Cost", lambda row: row[1], key="usd")]


def terminal(table):
    lines = ["".join(part.text for part in line).split() for line in lines_of([Section("", [table])])]
    return [lines[0], *lines[2:]]


def test_a_figure_brings_its_certainty_to_every_renderer():
    rows = [
        ("exact", Figure("0", dollars)),
        ("estimate", Figure("1.505", dollars, "~")),
        ("bound", Figure("2", dollars, "≥")),
        ("unknown", Figure(None, dollars, "≥")),
        ("nothing", Figure("0", dollars, "≥")),
    ]
    table = Table(COLUMNS, rows)

    assert [cost for _, cost in terminal(table)[1:]] == ["$0.00", "~$1.50", "≥$2.00", DASH, DASH]
    assert to_markdown([Section("", [table])]).splitlines()[2:] == [
        r"| exact | \$0.00 |",
        r"| estimate | \~\$1.50 |",
        r"| bound | ≥\$2.00 |",
        f"| unknown | {DASH} |",
        f"| nothing | {DASH} |",
    ]
    assert to_csv(table) == "name,usd\nexact,0\nestimate,1.505\nbound,2\nunknown,\nnothing,0\n"


@pytest.mark.parametrize(
    ("bounded", "heading", "first", "last"), [(3, ["≥"], "$1.00", "=$1.00"), (2, [], "≥$1.00", "$1.00")]
)
def test_signs_that_three_in_four_figures_have_stand_in_the_heading(bounded, heading, first, last):
    lines = terminal(Table(COLUMNS, [("a", Figure(1, dollars, "≥"))] * bounded + [("b", Figure(1, dollars))]))

    assert (lines[0][2:], lines[1][1], lines[-1][1]) == (heading, first, last)


def test_a_kept_name_stays_text_in_every_kind_of_part():
    name = "a|b <img src=x> [c](d) \x1b[31m@e\n# f"
    parts = [Facts([("Models", name)]), Table(COLUMNS, [(name, Figure(1))]), Note(name), [Item(name, [])]]
    sections = [Section(name, parts)]

    assert to_markdown(sections).count(r"a\|b \<img src=x\> \[c\](d) \@e \# f") == 5
    assert sum("a|b <img src=x> [c](d) @e # f" in part.text for line in lines_of(sections) for part in line) == 5
