"""The renderers for files: a table as CSV, and sections as Markdown. Text stays text in both."""

import re
from collections.abc import Iterable, Iterator

from looptally.display.sections import Facts, Figure, Note, Part, Section, Table, plain
from looptally.text import one_line

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# LibreOffice also parts cells at semicolons and tabs, which the csv module would leave unquoted.
_NEEDS_QUOTES = re.compile(r'[,;\t\r\n"]')
# GitHub also reads $…$ as mathematics and ~…~ as struck out.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@#!]")


def to_csv(table: Table, *, with_header: bool = True) -> str:
    """Figures are exact and have no signs, and unknown is an empty cell."""
    lines: list[list[object]] = [[column.key for column in table.columns]] if with_header else []
    lines += ([column.value(row) for column in table.columns] for row in table.rows)
    return "".join(",".join(map(_csv_cell, line)) + "\n" for line in lines)


def _csv_cell(cell: object) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    value = cell.amount if isinstance(cell, Figure) else cell
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def to_markdown(sections: Iterable[Section]) -> str:
    blocks = []
    for position, section in enumerate(section for section in sections if section.parts):
        if title := ", ".join(filter(None, (section.title, section.scope))):
            blocks.append(f"{'####' if position else '###'} {_escaped(title)}")
        blocks += ["\n".join(_markdown_lines(part)) for part in section.parts]
    return "\n\n".join(blocks) + "\n"


def _markdown_lines(part: Part) -> Iterator[str]:
    if isinstance(part, Note):
        yield _escaped(part.text)
    elif isinstance(part, Facts):
        yield from (f"- **{_escaped(plain(name))}:** {_escaped(plain(value))}" for name, value in part.pairs)
    elif isinstance(part, list):
        for item in part:
            heading = ": ".join(filter(None, (item.title, item.aside)))
            yield f"- **{_escaped(heading)}.** {_escaped(' '.join(note.text for note in item.notes))}"
    elif isinstance(part, Table):
        columns = [
            [
                _escaped(f"{column.title} {usual}"),
                "---:" if column.kind == "figure" else "---",
                *(_escaped(plain(cell, usual)) for cell in cells),
            ]
            for column, cells, usual in part.filled()
            if column.kind != "bar"
        ]
        yield from (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))
