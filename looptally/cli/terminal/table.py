"""Fits a table into the terminal. Rich's own tables wrap or cut figures, and cannot leave a column out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from rich.cells import cell_len

from looptally.cli.terminal.screen import Styled, TextLine, cut
from looptally.display.sections import Bar, Cell, Column, FilledColumn, Table, texts_of
from looptally.display.text import printable

_GAP = 2
_BAR_SIZE = 12
# A name is cut to the first size before any column goes, and to the second when none is left to go.
_ROOMY_NAME, _SHORTEST_NAME = 36, 8
_TONES_BY_STYLE = {
    "dim": ("soft", "hint", "unknown", "other"),
    "green": ("good", "tool"),
    "red": ("bad", "failure", "failed"),
    "yellow": ("warn", "denied", "cancelled", "permission_wait"),
    "magenta": ("subagent", "hooks"),
    "blue": ("model",),
    "cyan": ("accent",),
}
STYLES = {tone: style for style, tones in _TONES_BY_STYLE.items() for tone in tones}


@dataclass
class SizedColumn:
    column: Column
    heading: list[str]  # its lines
    cells: list[TextLine]
    size: int


def styled(cell: Cell, usual: str = "", *, short: bool = False) -> TextLine:
    if isinstance(cell, Bar):
        return [Styled(bar(cell, _BAR_SIZE), "cyan")]
    return [Styled(printable(each.text), STYLES.get(each.tone, "")) for each in texts_of(cell, usual, short=short)]


def bar(of: Bar, room: int) -> str:
    """Draw in halves of a cell. A share above zero always shows."""
    share = sum(of.shares.values())
    whole, half = divmod(max(round(share * room * 2), 1) if share else 0, 2)
    return "━" * whole + ("╸" if half else "")


def sized(filled: FilledColumn, *, short: bool = False, has_heading: bool = True) -> SizedColumn:
    column, cells = filled.column, [styled(cell, filled.usual, short=short) for cell in filled.cells]
    *upper, last = column.title.split(" ", 1) if column.kind == "figure" else [column.title]
    heading = [*upper, f"{last} {filled.usual}".rstrip()] if has_heading else [""]
    if column.is_main:
        cells = _on_the_point(cells)
    return SizedColumn(column, heading, cells, max([*map(cell_len, heading), *map(_size, cells)]))


def _on_the_point(cells: list[TextLine]) -> list[TextLine]:
    """Pad amounts of money on the right, so that their decimal points line up."""
    decimals = [len(text.partition(".")[2]) if "$" in text else 0 for text in map(_text, cells)]
    most = max(decimals, default=0)
    return [[*cell, Styled(" " * (most - own))] if own else cell for cell, own in zip(cells, decimals, strict=True)]


def fitted(table: Table, width: int) -> list[SizedColumn]:
    """Shorten what has a short form, and then narrow the table."""
    filled = table.filled()
    columns = [sized(each, has_heading=table.has_headings) for each in filled]
    if excess(columns, width) > 0:
        columns = [sized(each, short=True, has_heading=table.has_headings) for each in filled]
    return narrowed(columns, width)


def narrowed(columns: list[SizedColumn], width: int) -> list[SizedColumn]:
    """Cut long names, and then leave columns out. A figure is never cut."""
    while True:
        first_to_go = max(columns, key=lambda each: each.column.drop_order)
        can_go = first_to_go.column.drop_order > 0
        with_names_cut = _with_names_cut(columns, width, _ROOMY_NAME if can_go else _SHORTEST_NAME)
        if not can_go or excess(with_names_cut, width) <= 0:
            return with_names_cut
        columns = [each for each in columns if each is not first_to_go]


def _with_names_cut(columns: Sequence[SizedColumn], width: int, least: int) -> list[SizedColumn]:
    copies = [replace(each) for each in columns]
    names = [each for each in copies if each.column.kind in ("name", "list")]
    for _ in range(excess(copies, width) if names else 0):
        longest = max(names, key=lambda each: each.size)
        if longest.size > least:
            longest.size -= 1
    return copies


def excess(columns: Sequence[SizedColumn], width: int) -> int:
    return sum(each.size + _GAP for each in columns) - _GAP - width


def headings(columns: Sequence[SizedColumn]) -> list[TextLine]:
    height = max(len(each.heading) for each in columns)
    levels = zip(*([""] * (height - len(each.heading)) + each.heading for each in columns), strict=True)
    return [*(_row(columns, [[Styled(word, "bold")] for word in level]) for level in levels), rule(columns)]


def rows(columns: Sequence[SizedColumn]) -> list[TextLine]:
    lines, room = [], columns[-1].size
    for *cells, last in zip(*map(_told_apart, columns), strict=True):
        pieces = [last]
        if columns[-1].column.kind == "list" and _size(last) > room:
            # Break after a comma if there is one, and else between words.
            texts = re.findall(rf"(.{{1,{room}}}$|.{{1,{room - 1}}},(?= )|.{{1,{room}}}(?= )|\S+) ?", _text(last))
            pieces = [[Styled(text, last[0].style)] for text in texts]
        lines += [_row(columns, [*([[]] * len(cells) if at else cells), piece]) for at, piece in enumerate(pieces)]
    return lines


def rule(columns: Sequence[SizedColumn]) -> TextLine:
    return [Styled("─" * excess(columns, 0), "dim")]


def _told_apart(of: SizedColumn) -> list[TextLine]:
    """Of names that would read the same when cut, keep the start and the place where they differ."""
    alike: defaultdict[str, set[str]] = defaultdict(set)
    for name in (cell[0].text for cell in of.cells if of.column.kind == "name" and len(cell) == 1):
        alike[cut(name, of.size)].add(name)
    shortened: dict[str, TextLine] = {}
    for names in (names for names in alike.values() if len(names) > 1):
        head, shared = of.size // 3, len(commonprefix(list(names)))  # noqa: RUF071 (these are no paths)
        for name in names:
            shortened[name] = [Styled(f"{name[:head]}…{name[min(shared, len(name) - of.size + head + 1) :]}")]
    return [shortened.get(_text(cell), cell) for cell in of.cells]


def _row(columns: Sequence[SizedColumn], cells: Sequence[TextLine]) -> TextLine:
    line: list[Styled] = []
    for each, cell in zip(columns, cells, strict=True):
        parts = _cut(cell, each.size) if each.column.kind == "name" else cell
        padding = Styled(" " * (each.size - _size(parts)))
        line += [*([padding, *parts] if each.column.kind == "figure" else [*parts, padding]), Styled(" " * _GAP)]
    while line and not line[-1].text.strip():
        line.pop()
    return line


def _cut(parts: TextLine, room: int) -> TextLine:
    kept = []
    for text, style in parts:
        if room > 0:
            kept.append(Styled(cut(text, room), style))
        room -= cell_len(text)
    return kept


def _text(cell: TextLine) -> str:
    return "".join(part.text for part in cell)


def _size(cell: TextLine) -> int:
    return cell_len(_text(cell))
