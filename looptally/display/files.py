"""The renderers for files: a table as CSV, and sections as Markdown. Text stays text in both."""

import re
from collections.abc import Callable, Iterable, Iterator

from looptally.display.sections import Facts, Figure, Note, Part, Section, Table, plain
from looptally.text import one_line

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# LibreOffice also parts cells at semicolons and tabs, which the csv module would leave unquoted.
_NEEDS_QUOTES = re.compile(r'[,;\t\r\n"]')
_MARKUP = "\\`*_[]<>|&~$@#!"  # GitHub also reads $…$ as mathematics and ~…~ as struck out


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


def to_markdown(sections: Iterable[Section], *, markup: str = _MARKUP) -> str:
    def escaped(text: str) -> str:
        return "".join(f"\\{sign}" if sign in markup else sign for sign in one_line(text))

    blocks = []
    for position, section in enumerate(section for section in sections if section.parts):
        if title := ", ".join(filter(None, (section.title, section.scope))):
            blocks.append(f"{'####' if position else '###'} {escaped(title)}")
        blocks += ["\n".join(_markdown_lines(part, escaped)) for part in section.parts]
    return "\n\n".join(blocks) + "\n"


def _markdown_lines(part: Part, escaped: Callable[[str], str]) -> Iterator[str]:
    if isinstance(part, Note):
        yield escaped(part.text)
    elif isinstance(part, Facts):
        yield from (f"- **{escaped(plain(name))}:** {escaped(plain(value))}" for name, value in part.pairs)
    elif isinstance(part, list):
        for item in part:
            heading = ": ".join(filter(None, (item.title, item.aside)))
            yield f"- **{escaped(heading)}.** {escaped(' '.join(note.text for note in item.notes))}"
    elif isinstance(part, Table):
        columns = [
            [
                escaped(f"{column.title} {usual}"),
                "---:" if column.kind == "figure" else "---",
                *(escaped(plain(cell, usual)) for cell in cells),
            ]
            for column, cells, usual in part.filled()
            if column.kind != "bar"
        ]
        yield from (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
