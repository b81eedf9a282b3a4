"""The lower half of `looptally show`: the steps of one loop as a tree, with a bar for the time of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import groupby
from typing import Literal

from looptally.cli.terminal import screen, table
from looptally.cli.terminal.output import lines_of
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.display import totals, wording
from looptally.display.figures import compact, duration
from looptally.display.outline import Extent, OutlineRow, extent_of, unix_ms
from looptally.display.sections import Cell, Column, Figure, Section, Table, Text
from mapping.filter.checks import OTHER
from storage.reports.loop_detail import LoopDetail

# Each part of the time has a shape of its own, since colour may be off.
_PENS = {
    "permission_wait": Styled("▒", "yellow"),
    "model": Styled("█", "blue"),
    "tool": Styled("━", "green"),
    "hooks": Styled("◆", "magenta"),
    "other": Styled("·", "dim"),
}
_MOMENT, _EMPTY = Styled("╹", "dim"), Styled(" ")
_DEEPEST_INDENT = 8
_STEPS_OF_A_SHORT_TURN = 40
_TOP_OF_A_KIND = 5
_LEAST_TIMELINE, _MOST_TIMELINE = 12, 40


def step_lines(loop: LoopDetail, rows: list[OutlineRow], *, whole: bool) -> list[TextLine]:
    shown = rows if whole or len(rows) <= _STEPS_OF_A_SHORT_TURN else _top_steps(rows)
    lines = [*_time_split(loop), BLANK, *_tree(loop, shown)] if rows else []
    if len(shown) < len(rows):
        note = f"These {len(shown)} of {len(rows):,} steps cost most, took longest or failed. --all shows every one."
        lines += paragraph(note, "dim")
    unpriced = Counter(call["model"] for call in loop["calls"] if "unpriced" in call["gaps"])
    closing = lines_of([Section("", totals.legend([loop["totals"]])), *totals.unpriced(unpriced)])
    return [*lines, BLANK, *closing] if closing else lines


def _top_steps(rows: list[OutlineRow]) -> list[OutlineRow]:
    """Return the costliest, the slowest and the last failures, in their order and without their tree."""
    costliest = sorted(rows, key=_cost_of)[-_TOP_OF_A_KIND:]
    slowest = sorted(rows, key=lambda row: row.took_ms or 0)[-_TOP_OF_A_KIND:]
    failed = [row for row in rows if row.step and row.step["outcome"] == "failure"][-_TOP_OF_A_KIND:]
    chosen = {row.id for row in (*costliest, *slowest, *failed)}
    return [replace(row, depth=0) for row in rows if row.id in chosen]


def _cost_of(row: OutlineRow) -> Decimal:
    spender = row.subagent["totals"] if row.subagent else row.call
    return Decimal(spender["cost"]["usd"] or 0) if spender else Decimal(0)


def _time_split(loop: LoopDetail) -> list[TextLine]:
    if not (time := loop["time"]):
        return []
    lines: list[list[Styled]] = [[], []]
    for part, ms in totals.known_parts(time).items():
        entry = [_PENS[part], Styled(f" {totals.TIME_PART_NAMES[part]} {duration(ms)}   ")] if ms else []
        if sum(len(each.text) for each in lines[-1] + entry) > screen.width():
            lines.append([])
        lines[-1] += entry
    after = f"Work went on for {duration(loop['after_ms'])} after the turn." if loop["after_ms"] else ""
    return [*lines, *(line for note in (totals.note_on_loop(time), after) if note for line in paragraph(note, "dim"))]


def _tree(loop: LoopDetail, rows: list[OutlineRow]) -> list[TextLine]:
    branches, width = _branches(rows), screen.width()
    timeline = Column("Timeline", lambda row: " " * _LEAST_TIMELINE, 1, "text")
    columns = [
        Column(
            "Step",
            lambda row: [Text(branches[row.id], "soft"), Text(row.name, "subagent" if row.subagent else "")],
            kind="name",
        ),
        timeline,
        Column("Took", lambda row: "" if row.subagent else Figure(row.took_ms, duration)),
        Column("Input", lambda row: _tokens(row, "input"), 2),
        Column("Output", lambda row: _tokens(row, "output"), 3),
        Column("Cost", _cost),
        Column("Outcome", _outcome, kind="name"),
    ]
    kept = table.fitted(Table(columns, rows), width)
    # The timeline is drawn last, in the room that the other columns leave.
    for each in kept:
        if each.column is timeline:
            each.size = min(each.size - table.excess(kept, width), _MOST_TIMELINE)
            each.cells = list(map(_TimelineBars(extent_of(loop, rows), each.size).of, rows))
    return [*table.headings(kept), *table.rows(kept)]


class _TimelineBars:
    def __init__(self, whole: Extent, size: int) -> None:
        self._whole, self._size = whole, size

    def of(self, row: OutlineRow) -> TextLine:
        cells = [_EMPTY] * self._size
        if row.step:
            moment = unix_ms(row.step["time"])
            self._draw(cells, row.extent or Extent(moment, moment), _PENS["other"] if row.extent else _MOMENT)
        # Where stretches share a cell, the longest shows.
        for part, start, end in sorted(row.stretches, key=lambda stretch: stretch.end - stretch.start):
            self._draw(cells, Extent(start, end), _PENS[part])
        return [Styled(pen.text * len(list(run)), pen.style) for pen, run in groupby(cells)]

    def _draw(self, cells: list[Styled], extent: Extent, pen: Styled) -> None:
        first = min(self._cell(extent.start), self._size - 1)
        past = max(self._cell(extent.end), first + 1)
        cells[first:past] = [pen] * (past - first)

    def _cell(self, time: float) -> int:
        start, end = self._whole
        return min(max(round((time - start) / (end - start) * self._size), 0), self._size)


def _branches(rows: Sequence[OutlineRow]) -> dict[str, str]:
    """Draw each row's piece of the tree. From the bottom up, it is known at which depths a sibling follows."""
    branches: dict[str, str] = {}
    followed: set[int] = set()
    for row in reversed(rows):
        depth = min(row.depth, _DEEPEST_INDENT)
        trunk = "".join("│ " if level in followed else "  " for level in range(1, depth))
        branches[row.id] = trunk + ("" if not depth else "├ " if depth in followed else "└ ")
        followed = {level for level in followed if level < depth} | {depth}
    return branches


def _tokens(row: OutlineRow, kind: Literal["input", "output"]) -> Cell:
    """A tool call has no tokens, which is not the same as an unknown count."""
    spender = row.totals or row.call
    return Figure(spender["tokens"][kind], compact) if spender else ""


def _cost(row: OutlineRow) -> Cell:
    return totals.cost(row.totals) if row.totals else totals.cost_of_call(row.call) if row.call else ""


def _outcome(row: OutlineRow) -> Cell:
    if row.step is None:
        return Text("subagent", "subagent") if row.subagent else ""
    outcome, error, details = row.step["outcome"], row.step["error_type"], _details(row)
    if outcome == "success":
        return Text(", ".join(details), "soft")
    word = wording.OUTCOMES[outcome].removeprefix("outcome ")
    names_error = outcome == "failure" and error not in (None, OTHER, *details)
    long = ", ".join([str(error), *details] if names_error else details)
    short = f"{word} ({', '.join(details)})" if details else word
    return Text(f"{word} ({long})" if long else word, outcome, short=short)


def _details(row: OutlineRow) -> list[str]:
    if call := row.call:
        status = [str(call["status_code"])] if call["outcome"] == "failure" and call["status_code"] else []
        return status + ([f"{call['attempts']} tries"] if (call["attempts"] or 0) > 1 else [])
    wait = row.tool and row.tool["permission_wait"]
    return [f"waited {duration(wait['duration_ms'])}"] if wait and wait["duration_ms"] >= 1000 else []
