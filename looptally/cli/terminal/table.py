"""Fits a table into the terminal. Rich's own tables wrap or cut figures, and cannot leave a column out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len, set_cell_size

from looptally.cli.terminal.screen import Styled, TextLine, cut
from looptally.display.sections import Bar, Column, FilledColumn, Table, Text, texts_of
from looptally.text import printable

_GAP = 2
_SHORTEST_BAR, _LONGEST_BAR = 12, 40
# A name is cut to the first size before any column goes, and to the second when none is left to go.
_ROOMY_NAME, _SHORTEST_NAME = 36, 8
_TONES_BY_STYLE = {
    "dim": ("soft", "hint", "unknown", "other", "moment"),
    "green": ("good", "tool"),
    "red": ("bad", "failure", "failed"),
    "yellow": ("warn", "denied", "refused", "cancelled", "permission_wait"),
    "magenta": ("subagent", "hooks"),
    "blue": ("model",),
    "cyan": ("accent",),
}
STYLES = {tone: style for style, tones in _TONES_BY_STYLE.items() for tone in tones}
# In a bar, each part of a turn's time has a shape of its own, since colour may be off.
_SHAPES = {"permission_wait": "▒", "model": "█", "hooks": "◆", "other": "·", "moment": "╹"}


@dataclass
class SizedColumn:
    column: Column
    heading: list[str]  # its lines
    cells: Sequence[TextLine | Bar]  # a bar is drawn once its size is known
    size: int


def fitted(table: Table, width: int) -> list[SizedColumn]:
    """Shorten what has a short form, leave columns out, and cut names. A figure is never cut. A bar gets the rest."""
    filled = table.filled()
    columns = [_sized(each, table, short=False) for each in filled]
    if _width(columns) > width:
        columns = [_sized(each, table, short=True) for each in filled]
    while _width(columns, _ROOMY_NAME) > width and any(each.column.drop_order for each in columns):
        columns.remove(max(columns, key=lambda each: each.column.drop_order))
    names = [each for each in columns if each.column.kind in ("name", "list")]
    while _width(columns) > width and any(each.size > _SHORTEST_NAME for each in names):
        max(names, key=lambda each: each.size).size -= 1
    for each in columns:
        if each.column.kind == "bar":
            each.size = min(each.size + width - _width(columns), _LONGEST_BAR)
    return columns


def _sized(filled: FilledColumn, table: Table, *, short: bool) -> SizedColumn:
    column, cells, usual = filled
    *upper, last = column.title.split(" ", 1) if column.kind == "figure" else [column.title]
    heading = [*upper, f"{last} {usual}".rstrip()] if table.has_headings else [""]
    if column.kind == "bar":
        return SizedColumn(column, heading, [cell if isinstance(cell, Bar) else () for cell in cells], _SHORTEST_BAR)
    written = [[_styled(text) for text in texts_of(cell, usual, short=short)] for cell in cells]
    # The main figures of money are padded on the right, so that their decimal points line up.
    decimals = [len(text.partition(".")[2]) if column.is_main and "$" in text else 0 for text in map(_text, written)]
    most = max(decimals, default=0)
    for cell, own in zip(written, decimals, strict=True):
        cell += [Styled(" " * (most - own))] if own else []
    return SizedColumn(column, heading, written, max(map(cell_len, [*heading, *map(_text, written)])))


def _styled(text: Text) -> Styled:
    return Styled(printable(text.text), STYLES.get(text.tone, ""))


def _width(columns: Sequence[SizedColumn], names_cut_to: int = 0) -> int:
    width = _GAP * (len(columns) - 1)
    for each in columns:
        width += min(each.size, names_cut_to) if names_cut_to and each.column.kind in ("name", "list") else each.size
    return width


def headings(columns: Sequence[SizedColumn]) -> list[TextLine]:
    height = max(len(each.heading) for each in columns)
    levels = zip(*([""] * (height - len(each.heading)) + each.heading for each in columns), strict=True)
    return [*(_row(columns, [[Styled(word, "bold")] for word in level]) for level in levels), rule(columns)]


def rows(columns: Sequence[SizedColumn]) -> list[TextLine]:
    lines, room = [], columns[-1].size
    for *cells, last in zip(*(each.cells for each in columns), strict=True):
        pieces = [last]
        if columns[-1].column.kind == "list" and not isinstance(last, Bar) and last:
            # Break after a comma if there is one, and else between words.
            texts = re.findall(rf"(.{{1,{room}}}$|.{{1,{room - 1}}},(?= )|.{{1,{room}}}(?= )|\S+) ?", _text(last))
            pieces = [[Styled(text, last[0].style)] for text in texts]
        lines += [_row(columns, [*([[]] * len(cells) if at else cells), piece]) for at, piece in enumerate(pieces)]
    return lines


def rule(columns: Sequence[SizedColumn]) -> TextLine:
    return [Styled("─" * _width(columns), "dim")]


def _row(columns: Sequence[SizedColumn], cells: Sequence[TextLine | Bar]) -> TextLine:
    line: list[Styled] = []
    for each, cell in zip(columns, cells, strict=True):
        parts = drawn(cell, each.size) if isinstance(cell, Bar) else _cut(cell, each.size)
        padding = Styled(" " * (each.size - cell_len(_text(parts))))
        line += [*([padding, *parts] if each.column.kind == "figure" else [*parts, padding]), Styled(" " * _GAP)]
    while line and not line[-1].text.strip():
        line.pop()
    return line


def drawn(bar: Bar, room: int, ground: str = " ") -> TextLine:
    """Every piece takes a cell at least. Where pieces share a cell, the longest shows, and `other` comes last."""
    cells = [Styled(ground, "dim")] * room
    for tone, start, size in sorted(bar.pieces, key=lambda piece: (piece.tone != "other", piece.size)):
        first = max(min(round(start * room), room - 1), 0)
        for at in range(first, min(max(round((start + size) * room), first + 1), room)):
            cells[at] = Styled(_SHAPES.get(tone, "━"), STYLES.get(tone, "cyan"))
    return [Styled(cell.text * len(list(run)), cell.style) for cell, run in groupby(cells)]


def _cut(cell: TextLine, room: int) -> TextLine:
    """Take from the middle, since two names may differ only in their last word."""
    if cell_len(text := _text(cell)) <= room:
        return cell
    end = set_cell_size(text[::-1], room // 3)[::-1]
    return [Styled(cut(text, room - cell_len(end)) + end, cell[-1].style)]


def _text(cell: TextLine) -> str:
    return "".join(part.text for part in cell)
