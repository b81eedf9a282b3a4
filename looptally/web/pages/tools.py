"""`/tools`: how each tool fared, and whose permission prompts cost the most waiting."""

from collections.abc import Callable
from typing import NamedTuple

from starlette.responses import Response

from looptally.display.tools import ToolRow, notes_on, tool_rows
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar, Menu
from looptally.web.pages.request import SELECTION, PageRequest
from storage.reports.parameters import ParameterError, ToolsQuery


class Order(NamedTuple):
    name: str
    size: Callable[[ToolRow], float | None]


_ORDERS = {
    "": Order("Most calls first", lambda row: row.tool["calls"]["total"]),
    "failures": Order("Most failures first", lambda row: row.tool["calls"]["failure"]),
    "rate": Order("Highest failure rate first", lambda row: row.failure_rate),
    "p95": Order("Slowest first", lambda row: row.tool["execution_ms"]["p95"]),
    "total": Order("Most time first", lambda row: row.tool["execution_ms"]["total"]),
}
_OUTCOME_COLUMNS = {"failure": "Failed", "denied": "Denied", "cancelled": "Cancelled", "unknown": "Unknown"}


def page(request: PageRequest) -> Response:
    request.accept(*SELECTION, "sort")
    if not (order := _ORDERS.get(request.value("sort") or "")):
        raise ParameterError("sort", f"must be one of {', '.join(filter(None, _ORDERS))}")
    found = request.reader.ask(reports.TOOLS, request.query(ToolsQuery))
    rows = tool_rows(found["items"])
    return request.render(
        "tools.html",
        filters=FilterBar(request, Menu("sort", "Order", {value: each.name for value, each in _ORDERS.items()})),
        rows=sorted(rows, key=lambda row: -(order.size(row) or 0)),
        prompting=sorted(filter(_waited, rows), key=_waited, reverse=True),
        outcomes={
            outcome: title
            for outcome, title in _OUTCOME_COLUMNS.items()
            if outcome == "failure" or any(dict(row.tool["calls"])[outcome] for row in rows)
        },
        has_times=any(row.tool["execution_ms"]["count"] for row in rows),
        notes=notes_on(found["items"]),
        pending=found["pending"],
    )


def _waited(row: ToolRow) -> int:
    return row.tool["permission_wait_ms"]["total"] or 0
