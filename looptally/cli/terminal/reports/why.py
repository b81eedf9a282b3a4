"""`looptally why`: the bill by cause, then the findings."""

from collections.abc import Sequence
from typing import Any

from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Column, figure, fitted, rows
from looptally.display import causes as words
from looptally.display import figures, sheets
from looptally.display.text import counted, one_line
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from looptally.reports.advice.report import Finding
from storage.reports.causes import Cause
from storage.reports.parameters import Selection

_FINDINGS_ON_A_SCREEN = 3
_BAR_CELLS = 16


class WhyReport:
    def __init__(self, reader: Reader, query: Selection, *, whole: bool) -> None:
        self._query, self._whole = query, whole
        self._causes, self._findings = reader.ask(reports.CAUSES, query), reader.ask(reports.ADVICE, query)["findings"]
        self.answer: dict[str, Any] = {**self._causes, "findings": self._findings}

    def sheet(self) -> sheets.Sheet:
        found: list[list[object]] = []
        for cause in self._causes["causes"]:
            own = [[cause["cause"], part["key"], part["usd"], part["requests"]] for part in cause["parts"]]
            found += own or [[cause["cause"], None, cause["usd"], None]]
        return ("cause", "part", "usd", "requests"), found

    def lines(self) -> list[TextLine]:
        totals = self._causes["totals"]
        if not totals["requests"]:
            return parts.nothing("requests", self._query)
        if totals["cost"]["usd"] is None:
            opening = paragraph("No price is known for these requests; `looptally usage` says how to give one.")
        else:
            opening = parts.title(f"Why it cost {figures.cost(totals)}", self._query)
        lines = [*opening, *cause_table(self._causes["causes"], with_details=True), BLANK]
        count = len(self._findings) if self._whole else _FINDINGS_ON_A_SCREEN
        while not self._whole and count > 1 and len(lines) + len(self._advice(count)) > screen.height():
            count -= 1
        return [*lines, *self._advice(count)]

    def _advice(self, count: int) -> list[TextLine]:
        if not self._findings:
            return paragraph(words.NOTHING_TO_CHANGE)
        shown = self._findings[:count]
        notes = [words.OVERLAP_NOTE] if len(shown) > 1 else []
        if left_out := len(self._findings) - len(shown):
            notes.append(f"--all shows {counted(left_out, 'smaller finding')}.")
        lines = [line for number, finding in enumerate(shown, 1) for line in finding_lines(number, finding)]
        return [*lines, *paragraph(" ".join(notes), "dim")] if notes else lines


def cause_table(causes: Sequence[Cause], *, with_details: bool) -> list[TextLine]:
    if not causes:
        return []
    shown = words.cause_rows(causes)
    columns = [
        Column("", [row.name for row in shown]),
        figure("", parts.on_the_point(Styled(row.usd) for row in shown)),
        figure("", [figures.percent(row.share) for row in shown]),
        Column("", [Styled(parts.bar(row.share / (shown[0].share or 1), _BAR_CELLS), "cyan") for row in shown], 2),
    ]
    if with_details:
        long, short = ([Styled(one_line(row.detail), "dim") for row in words.cause_rows(causes, n)] for n in (3, 1))
        columns.append(Column("", long, 1, short_cells=short))
    note = paragraph(words.ROUGH_NOTE, "dim") if any(cause["rough"] for cause in causes) else []
    return [*rows(fitted(columns, screen.width())), *note]


def finding_lines(number: int, finding: Finding) -> list[TextLine]:
    lead = Styled(f"{number}. ", "bold")
    indent = " " * len(lead.text)
    example = [Styled(f"  looptally show {loop[:8]}", "dim") for loop in finding["loops"][:1]]
    return [
        [lead, Styled(words.finding_heading(finding), "bold"), *example],
        *paragraph(one_line(finding["summary"]), lead=Styled(indent)),
        *paragraph(finding["action"], "green", Styled(f"{indent}→ ", "green")),
    ]
