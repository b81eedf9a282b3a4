"""`looptally tools`."""

from collections.abc import Sequence

from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Column, counts, figure, table
from looptally.display import figures, sheets
from looptally.display.text import one_line
from looptally.display.tools import ToolRow, notes_on, tool_rows
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from storage.ledger.measures import OUTCOMES
from storage.reports.parameters import ToolsQuery

_TIMES = ("execution_ms", "permission_wait_ms")
_MEASURES = ("count", "total", "p50", "p95")
_OUTCOME_COLUMNS = (
    ("failure", "Failed", 0),
    ("denied", "Denied", 1),
    ("cancelled", "Cancelled", 5),
    ("unknown", "Unknown", 6),
)


class ToolsReport:
    def __init__(self, reader: Reader, query: ToolsQuery) -> None:
        self._query = query
        # Tool names come from a closed list, so one page holds them all.
        self.answer = reader.ask(reports.TOOLS, query)

    def sheet(self) -> sheets.Sheet:
        times = [
            f"{time.removesuffix('_ms')}_{each}{'_ms' * (each != 'count')}" for time in _TIMES for each in _MEASURES
        ]
        rows = [
            [
                tool["name"],
                tool["calls"]["total"],
                *(tool["calls"][outcome] for outcome in OUTCOMES),
                *parts.fields(tool["execution_ms"], _MEASURES),
                *parts.fields(tool["permission_wait_ms"], _MEASURES),
            ]
            for tool in self.answer["items"]
        ]
        return ("tool", "calls", *OUTCOMES, *times), rows

    def lines(self) -> list[TextLine]:
        tools = self.answer["items"]
        if not tools:
            return parts.nothing("tool calls", self._query)
        notes = ["Waits are for a person. Times without spans are estimates.", *notes_on(tools)]
        return [
            *parts.title("Tool calls", self._query),
            *table(_columns(tool_rows(tools)), screen.width()),
            BLANK,
            *paragraph(" ".join(notes), "dim"),
        ]


def _columns(rows: Sequence[ToolRow]) -> list[Column]:
    def times(heading: str, values: list[int | None], drop_order: int) -> Column:
        return figure(heading, list(map(figures.duration, values)), drop_order)

    tools = [row.tool for row in rows]
    runs, waits = [tool["execution_ms"] for tool in tools], [tool["permission_wait_ms"] for tool in tools]
    columns = [
        Column("Tool", [one_line(row.name) for row in rows], is_name=True),
        counts("Calls", [tool["calls"]["total"] for tool in tools]),
    ]
    for outcome, heading, drop_order in _OUTCOME_COLUMNS:
        values = [dict(tool["calls"])[outcome] for tool in tools]
        if any(values) or not drop_order:
            cells = [Styled(f"{value:,}", parts.OUTCOME_STYLES[outcome] if value else "dim") for value in values]
            columns.append(figure(heading, cells, drop_order))
        if outcome == "failure" and any(values):
            columns.append(
                figure(
                    "Fail\nrate",
                    [figures.percent(row.failure_rate) if row.tool["calls"]["failure"] else "" for row in rows],
                    3,
                )
            )
    return [
        *columns,
        times("Run\np50", [run["p50"] for run in runs], 0),
        times("Run\np95", [run["p95"] for run in runs], 2),
        times("Run\ntotal", [run["total"] for run in runs], 3),
        times("Wait\np50", [wait["p50"] for wait in waits], 7),
        times("Wait\np95", [wait["p95"] for wait in waits], 8),
        times("Wait\ntotal", [wait["total"] for wait in waits], 4),
    ]
