"""Outcomes of each tool, and how long it ran and waited for permission."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from typing_extensions import TypedDict

from mapping.claude_code.vocabulary import MCP_OTHER
from mapping.model.durations import MINUTE
from storage.engines.protocol import EACH_REALM, Row, Transaction
from storage.ledger.counts import UNKNOWN_BUCKET, Histogram, percentile
from storage.ledger.measures import OUTCOMES, UNKNOWN_WAIT
from storage.reports import cursors
from storage.reports.conditions import DIMENSION, WhereClause
from storage.reports.parameters import ToolsQuery
from storage.reports.report import ReadContext, Report
from storage.reports.totals import ToolCounts, tool_counts
from storage.updating.rollups import DAY_WIDTH, WAIT, cover

# Up to this many calls, every time is read and the percentiles are exact.
_EXACT_CALLS = 5000


class Times(TypedDict):
    """Milliseconds, over the calls that have the time. Past 5,000 calls, percentiles are within 5%."""

    count: int
    total: int | None
    p50: int | None
    p95: int | None


class Tool(TypedDict):
    """`may_include_wait` counts the calls for which a transcript does not tell the execution from a wait before it."""

    name: str
    calls: ToolCounts
    execution_ms: Times
    permission_wait_ms: Times
    may_include_wait: int


class ListedTool(Tool):
    """`servers` splits the MCP tools' figures by server, where those names are kept."""

    servers: list[Tool]


class Tools(TypedDict):
    items: list[ListedTool]
    next_cursor: str | None
    pending: int


class _Durations:
    def __init__(self) -> None:
        self._histogram, self._total_ms = Histogram(), 0

    def add(self, calls: int, total_ms: int) -> None:
        """Add calls whose times are equal, or lie in one bucket."""
        self._histogram[round(total_ms / calls)] += calls
        self._total_ms += total_ms

    def times(self) -> Times:
        return {
            "count": self._histogram.total(),
            "total": self._total_ms if self._histogram else None,
            "p50": percentile(self._histogram, 50),
            "p95": percentile(self._histogram, 95),
        }


class _Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.executions, self.waits = _Durations(), _Durations()
        self.may_include_wait = 0


def tools(view: ReadContext, query: ToolsQuery) -> Tools:
    # Buckets know no session.
    is_exact = query.session or _calls_around(view.tx, view.realms, query.start, query.end) <= _EXACT_CALLS
    blocks = list(cover(query.start, query.end, () if is_exact else (DAY_WIDTH,)))
    items: list[ListedTool] = [{**tool, "servers": []} for tool in _tallied(view, query, blocks, by_server=False)]
    for item in items:
        if item["name"] == MCP_OTHER and _has_server_names(view):
            servers = _tallied(view, query, blocks, by_server=True)
            item["servers"] = servers if any(server["name"] != MCP_OTHER for server in servers) else []
    page, next_cursor = cursors.page_of(items, query)
    return {"items": page, "next_cursor": next_cursor, "pending": view.pending}


def _has_server_names(view: ReadContext) -> bool:
    select = "SELECT 1 FROM dimensions WHERE realm = ? AND instr(body, ?) > 0 LIMIT 1"
    return bool(view.tx.rows_of_each(view.realms, select, [EACH_REALM, '"mcp":']))


def _tallied(
    view: ReadContext, query: ToolsQuery, blocks: Sequence[tuple[int, int, int]], *, by_server: bool
) -> list[Tool]:
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    for width, start, end in blocks:
        add = _add_buckets if width else _add_facts
        add(view, query, start, end, tallies, by_server=by_server)
    found: list[Tool] = [
        {
            "name": name,
            "calls": tool_counts(*(tally.outcomes[outcome] for outcome in OUTCOMES)),
            "execution_ms": tally.executions.times(),
            "permission_wait_ms": tally.waits.times(),
            "may_include_wait": tally.may_include_wait,
        }
        for name, tally in tallies.items()
    ]
    return sorted(found, key=lambda tool: (-tool["calls"]["total"], tool["name"]))


def _rows(
    view: ReadContext,
    query: ToolsQuery,
    table: str,
    where: WhereClause,
    keys: Sequence[str],
    sums: str,
    *,
    by_server: bool,
) -> list[Row]:
    """Add up the rows `s` of a table by name, outcome and further keys."""
    name, parameters = (f"COALESCE({DIMENSION}, s.tool)", ["mcp"]) if by_server else ("s.tool", [])
    if by_server:
        where.add("s.tool = ?", MCP_OTHER)
    joined = where.select(query, join_dimensions=by_server)
    columns = ", ".join([name, "s.outcome", *keys, sums])
    select = f"SELECT {columns} FROM {table} s{joined} WHERE {where} GROUP BY {', '.join(['1', '2', *keys])}"
    return view.tx.rows_of_each(view.realms, select, [*parameters, *where.parameters])


def _calls_around(tx: Transaction, realms: Sequence[str], start: int, end: int) -> int:
    """Count the tool calls of every day that the range touches."""
    rows = tx.rows_of_each(
        realms,
        f"SELECT SUM({' + '.join(f'tool_{outcome}' for outcome in OUTCOMES)}) FROM sums"
        " WHERE realm = ? AND width = ? AND start > ? AND start <= ?",
        [EACH_REALM, DAY_WIDTH, start - DAY_WIDTH * MINUTE, end - 1],
    )
    return sum(calls or 0 for _, calls in rows)


def _add_buckets(
    view: ReadContext, query: ToolsQuery, start: int, end: int, tallies: defaultdict[str, _Tally], *, by_server: bool
) -> None:
    where = WhereClause()
    where.add("s.realm = ? AND s.width = ? AND s.start >= ? AND s.start <= ?", EACH_REALM, DAY_WIDTH, start, end - 1)
    table = "dimension_tool_buckets" if by_server or query.dimensions() else "tool_buckets"
    for _, tool, outcome, bucket, calls, total_ms in _rows(
        view, query, table, where, ["s.bucket"], "SUM(s.facts), SUM(s.total_ms)", by_server=by_server
    ):
        tally = tallies[tool]
        if outcome != WAIT:
            tally.outcomes[outcome] += calls
        if bucket != UNKNOWN_BUCKET:
            (tally.waits if outcome == WAIT else tally.executions).add(calls, total_ms)
        elif outcome == WAIT:
            tally.may_include_wait += calls


def _add_facts(
    view: ReadContext, query: ToolsQuery, start: int, end: int, tallies: defaultdict[str, _Tally], *, by_server: bool
) -> None:
    where = WhereClause()
    # Adding zero keeps the planner off the index of time, since a session's few units are quicker.
    time = "s.start + 0" if query.session else "s.start"
    where.add(f"s.realm = ? AND {time} >= ? AND {time} <= ? AND s.tool IS NOT NULL", EACH_REALM, start, end - 1)
    if query.session:
        of_sessions = (
            f"SELECT unit FROM session_activity WHERE realm = ? AND session IN ({', '.join('?' * len(query.session))})"
        )
        where.add(f"s.unit IN ({of_sessions})", EACH_REALM, *query.session)
    for _, tool, outcome, execution_ms, wait_ms, calls in _rows(
        view, query, "facts", where, ["s.execution_ms", "s.wait_ms"], "COUNT(*)", by_server=by_server
    ):
        tally = tallies[tool]
        tally.outcomes[outcome] += calls
        for times, milliseconds in ((tally.executions, execution_ms), (tally.waits, wait_ms)):
            if milliseconds == UNKNOWN_WAIT:
                tally.may_include_wait += calls
            elif milliseconds is not None:
                times.add(calls, calls * milliseconds)


TOOLS = Report("tools", tools, "Each tool's outcomes, and how long it ran and waited.")
