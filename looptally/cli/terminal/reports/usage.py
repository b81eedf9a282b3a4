"""`looptally usage`."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from looptally.claude_code.catalog.sessions import read_titles
from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Cell, Column, counts, figure, fitted, table, without_empty
from looptally.display import figures, sheets, times
from looptally.display.names import NOT_STORED, notes_on_unkept
from looptally.display.sums import added_up
from looptally.display.text import one_line
from looptally.display.typical import TYPICAL_NOTE, typical_columns
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from mapping.filter.checks import OTHER
from storage.ledger.measures import TOKENS
from storage.reports.parameters import PERIODS, UsageQuery
from storage.reports.totals import Figures, Totals

_BAR_SIZE = 10


class _Row(NamedTuple):
    keys: list[Cell]
    totals: Totals
    loops: int | None
    time: str


class UsageReport:
    def __init__(self, reader: Reader, query: UsageQuery, limit: int | None, titles_folder: Path | None) -> None:
        """A table sums up the groups past the limit in one row. Along time, those are the earliest."""
        self._reader, self._query, self._titles_folder = reader, query, titles_folder
        self._is_over_time = any(name in PERIODS for name in query.group_by)
        self.answer = reader.ask(reports.USAGE, query)
        groups = self.answer["groups"]
        cut = max(len(groups) - (limit or len(groups)), 0) if self._is_over_time else limit or len(groups)
        shown, self._rest = (groups[cut:], groups[:cut]) if self._is_over_time else (groups[:cut], groups[cut:])
        self.answer["groups"] = shown

    def sheet(self) -> sheets.Sheet:
        return sheets.usage_sheet(self.answer, self._query)

    def lines(self) -> list[TextLine]:
        query, totals, time = self._query, self.answer["totals"], self.answer["time"]
        if not (totals["requests"] or totals["tools"]["total"] or self.answer["loops"]):
            return parts.nothing("requests", query)
        rows = self._rows()
        columns = fitted(without_empty(self._columns(rows)), screen.width())
        has_times = any(column.heading.startswith("Time") for column in columns)
        return [
            *parts.title(f"Usage by {' and '.join(', '.join(query.group_by).rsplit(', ', 1))}", query),
            *table(columns, screen.width(), has_total=len(rows) > 1),
            *(paragraph("--limit lists more.", "dim") if self._rest else []),
            *parts.legend(
                (row.totals for row in rows[:-1] or rows),
                has_estimated_times=bool(has_times and time and time["estimated_loops"]),
            ),
            *self._typical(),
            *parts.unpriced(self._unpriced()),
            *self._missing_names(),
        ]

    def _rows(self) -> list[_Row]:
        def row(keys: list[Cell], of: Figures) -> _Row:
            loops = sheets.loops_of(of, self._query)
            return _Row(keys, of["totals"], loops, figures.DASH if loops is None else times.time_spent(of))

        blanks: list[Cell] = [""] * (len(self._query.group_by) - 1)
        rows = [row([self._key_cell(*key) for key in group["key"].items()], group) for group in self.answer["groups"]]
        if rest := self._rest:
            name = Styled(f"{len(rest):,} {'earlier' if self._is_over_time else 'more'}", "dim")
            counted = [loops for group in rest if (loops := sheets.loops_of(group, self._query)) is not None]
            spent = times.time_spent_by(rest) if counted else figures.DASH
            summed = _Row(
                [name, *blanks], added_up([group["totals"] for group in rest]), sum(counted) if counted else None, spent
            )
            rows.insert(0 if self._is_over_time else len(rows), summed)
        return [*rows, row(["Total", *blanks], self.answer)]

    def _columns(self, rows: list[_Row]) -> list[Column]:
        names, totals = self._query.group_by, [row.totals for row in rows]
        tokens = {kind: [each["tokens"][kind] for each in totals] for kind in TOKENS}
        by_tool = not {"mcp", "skill"}.isdisjoint(names)
        return [
            *(
                Column(parts.key_heading(name), [row.keys[at] for row in rows], is_name=name not in PERIODS)
                for at, name in enumerate(names)
            ),
            counts("Loops", [row.loops for row in rows], 5),
            counts("Requests", [each["requests"] for each in totals], 4),
            *([counts("Tool\ncalls", [each["tools"]["total"] for each in totals], 1)] if by_tool else []),
            counts("Uncached\ninput", tokens["uncached_input"], 6),
            counts("Cache\nwrite", tokens["cache_write"], 2),
            counts("Cache\nread", tokens["cache_read"], 2),
            counts("All\ninput", tokens["input"], 8),
            counts("Output", tokens["output"], 3),
            parts.marked("Time", [row.time for row in rows], 7),
            parts.cost_column(totals),
            *([Column("", self._bars(totals[:-1]), 9)] if len(rows) > 2 else []),
        ]

    def _typical(self) -> list[TextLine]:
        if not (typical := typical_columns(self.answer, self._query)):
            return []
        groups = self.answer["groups"]
        columns = [
            *(
                Column(
                    parts.key_heading(name), [self._key_cell(name, each["key"][name]) for each in groups], is_name=True
                )
                for name in self._query.group_by
            ),
            *(
                figure(title.replace(" ", "\n", 1), list(map(text, groups)), at)
                for at, (title, text) in enumerate(typical.items())
            ),
        ]
        indent = Styled("  ")
        lines = [[indent, *line] for line in table(columns, screen.width() - len(indent.text))]
        return [BLANK, [Styled("What is typical", "bold")], *lines, *paragraph(TYPICAL_NOTE, "dim", indent)]

    def _key_cell(self, name: str, value: str | None) -> Cell:
        if name == "session" and value and (title := self._titles.get(value)):
            return one_line(f"{value[:8]} {title}")
        if name in self._unkept:
            return Styled(NOT_STORED, "dim")
        return parts.key_cell(name, value, self._query)

    @cached_property
    def _unkept(self) -> dict[str, str]:
        return notes_on_unkept(self._query.group_by, [group["key"] for group in (*self.answer["groups"], *self._rest)])

    @cached_property
    def _titles(self) -> dict[str, str | None]:
        sessions = {id: () for group in self.answer["groups"] if (id := group["key"].get("session"))}
        texts = read_titles(self._titles_folder, sessions) if self._titles_folder else {}
        return {id: text.title for id, text in texts.items()}

    def _bars(self, totals: list[Totals]) -> list[Cell]:
        """The row of the rest would dwarf the others, and has none."""
        costs = [float(each["cost"]["usd"] or 0) for each in totals]
        if self._rest:
            costs[0 if self._is_over_time else -1] = 0
        most = max(costs) or 1
        return [*(Styled(parts.bar(cost / most, _BAR_SIZE), "cyan") for cost in costs), ""]

    def _unpriced(self) -> dict[str | None, int]:
        if "unpriced" not in self.answer["totals"]["gaps"]:
            return {}
        groups = self._reader.ask(reports.USAGE, replace(self._query, group_by=["model"]))["groups"]
        return {group["key"]["model"]: count for group in groups if (count := group["totals"]["gaps"].get("unpriced"))}

    def _missing_names(self) -> list[TextLine]:
        lines: list[TextLine] = []
        if any(group["key"].get("model") == OTHER for group in self.answer["groups"]):
            lines += [
                BLANK,
                *paragraph("Other models have no public name. `--keep model` keeps theirs.", "dim"),
            ]
        for note in self._unkept.values():
            lines += [BLANK, *paragraph(note)]
        return lines
