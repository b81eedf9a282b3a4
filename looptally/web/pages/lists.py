"""The pages that are lists: `/loops`, `/sessions` and `/tools`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from starlette.responses import Response

from looptally.claude_code.catalog import search_titles
from looptally.display.outline import unix_ms
from looptally.display.tools import ToolRow, tool_rows, tools_sections
from looptally.display.wording import GAPS, TURN_OUTCOMES, is_idle, name_of, note_on_filters, picking_requests
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar, Menu
from looptally.web.pages.request import SELECTION, PageRequest, Titles
from storage.reports.parameters import MAX_LIMIT, LoopsQuery, SessionsQuery, ToolsQuery
from storage.reports.sessions import Session, Sessions

PAGE_SIZE = 50
_SORTS = {"": "Newest first", "cost": "Costliest first", "duration": "Slowest first", "wait": "Longest wait first"}
_OUTCOMES = {"": "Any outcome", "failure": "With a failure", "denied": "With a denial", "cancelled": "Cancelled"}
_ENDINGS = {"": "Any ending"} | {outcome: words.capitalize() for outcome, words in TURN_OUTCOMES.items()}
_LOOP_MENUS = (
    Menu("outcome", "Outcome", _OUTCOMES),
    Menu("turn_outcome", "Ending", _ENDINGS),
    Menu("state", "State", {"": "Any state", "running": "Running", "ended": "Ended", "unknown": "No end seen"}),
    Menu("waited", "Wait", {"": "Any wait", "true": "Waited for permission"}),
    Menu("gap", "Gap", {"": "Any gaps"} | {gap: words.name.capitalize() for gap, words in GAPS.items()}),
    Menu("sort", "Order", _SORTS),
)
_SESSION_ORDER = Menu("sort", "Order", {"": "Latest first", "cost": "Costliest first"})


class ToolOrder(NamedTuple):
    name: str
    size: Callable[[ToolRow], float | None]


_TOOL_ORDERS = {
    "": ToolOrder("Most used first", lambda row: row.tool["calls"]["total"]),
    "failures": ToolOrder("Most failures first", lambda row: row.tool["calls"]["failure"]),
    "rate": ToolOrder("Highest failure rate first", lambda row: row.failure_rate),
    "p95": ToolOrder("Slowest first", lambda row: row.tool["execution_ms"]["p95"]),
    "total": ToolOrder("Most time first", lambda row: row.tool["execution_ms"]["total"]),
    "cost": ToolOrder("Costliest first", lambda row: float(row.tool["usd"] or 0)),
}


def loops_page(request: PageRequest) -> Response:
    request.accept(*LoopsQuery.parameters().keys() - {"limit"}, "idle")
    asked = request.query(LoopsQuery, limit=PAGE_SIZE)
    found = request.reader.ask(reports.LOOPS, asked)
    shown = [loop for loop in found["items"] if request.value("idle") or not is_idle(loop)]
    tools = sorted(tool["name"] for tool in request.reader.ask(reports.TOOLS, ToolsQuery())["items"])
    tool_menu = Menu("tool", "Tool", {"": "Any tool"} | {name: name_of("tool", name) for name in tools})
    return request.render(
        "loops.html",
        filters=FilterBar(request, tool_menu, *_LOOP_MENUS, own=("idle",)),
        loops=shown,
        row={"step": asked.tool, "row": asked.outcome[:1] or ("permission_wait" if asked.waited else None)},
        note=note_on_filters(asked),
        hidden=len(found["items"]) - len(shown),
        next_cursor=found["next_cursor"],
        pending=found["pending"],
        titles=Titles(request, shown),
    )


def sessions_page(request: PageRequest) -> Response:
    request.accept(*SELECTION, "sort", "cursor", *(["search"] if request.state.titles_folder else []))
    asked = request.query(SessionsQuery, limit=PAGE_SIZE)
    found = _found_sessions(request, asked)

    def is_cut(session: Session) -> bool:
        return (
            unix_ms(session["first_seen"]) < asked.start // 10**6 or unix_ms(session["last_seen"]) * 10**6 > asked.end
        )

    return request.render(
        "sessions.html",
        filters=FilterBar(request, _SESSION_ORDER, own=("search",)),
        sessions=found["items"],
        is_cut=is_cut,
        picked_by=picking_requests(asked),
        next_cursor=found["next_cursor"],
        pending=found["pending"],
        titles=Titles(request, sessions=[session["id"] for session in found["items"]]),
    )


def _found_sessions(request: PageRequest, asked: SessionsQuery) -> Sessions:
    folder, words = request.state.titles_folder, (request.value("search") or "").split()
    if folder and words:
        ids = [id for id in search_titles(folder, words) if not asked.session or id in asked.session]
        if not ids:
            return {"items": [], "next_cursor": None, "pending": 0}
        asked = replace(asked, session=ids[:MAX_LIMIT])
    return request.reader.ask(reports.SESSIONS, asked)


def tools_page(request: PageRequest) -> Response:
    request.accept(*SELECTION, "sort")
    order, asked = request.choice("sort", _TOOL_ORDERS), request.query(ToolsQuery)
    found = request.reader.ask(reports.TOOLS, asked)
    rows = sorted(tool_rows(found["items"]), key=lambda row: -(order.size(row) or 0))
    return request.render(
        "tools.html",
        filters=FilterBar(request, Menu("sort", "Order", {value: each.name for value, each in _TOOL_ORDERS.items()})),
        sections=tools_sections(found, rows, asked) if rows else [],
        pending=found["pending"],
    )
