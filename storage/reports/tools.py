"""Outcomes of each tool, and how long it ran and waited for permission, and what its results cost."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from typing_extensions import TypedDict

from mapping.claude_code.vocabulary import MCP_OTHER
from mapping.model.durations import MINUTE
from storage.causes.context import NAMED_BY, CauseKey, Costs, part_of
from storage.engines.protocol import EACH_REALM, Row, unindexed
from storage.ledger.counts import UNKNOWN_BUCKET, Histogram, percentile
from storage.ledger.measures import OUTCOMES, UNKNOWN_WAIT
from storage.reports import cursors
from storage.reports.causes import costs_of
from storage.reports.conditions import DIMENSION, WhereClause
from storage.reports.parameters import ToolsQuery
from storage.reports.report import ReadContext, Report
from storage.reports.totals import TimeOfLoops, ToolCounts, Totals, figures_of, tool_counts, usd
from storage.reports.usage import whole_sums
from storage.updating.rollups import DAY_WIDTH, WAIT, cover

# Up to this many calls, every time is read and the percentiles are exact.
MOST_EXACT_CALLS = 5000


class Times(TypedDict):
    """Milliseconds, over the tool calls that have the time. Past 5,000, percentiles are within 5%."""

    count: int
    total: int | None
    p50: int | None
    p95: int | None


class ToolCost(TypedDict):
    """What a tool's results added to the context, and what writing and carrying those tokens cost."""

    result_tokens: int | None
    usd: str | None


class Tool(ToolCost):
    """`may_include_wait` counts the tool calls for which a transcript does not tell the execution from a wait."""

    name: str
    calls: ToolCounts
    execution_ms: Times
    permission_wait_ms: Times
    may_include_wait: int


class ListedTool(Tool):
    """`servers` splits the figures of the MCP tools, and `skills` those of the tool Skill, where names are kept."""

    servers: list[Tool]
    skills: list[Tool]


class Tools(TypedDict):
    """`totals` and `time` are of the whole selection, and say how certain the tools' figures are."""

    items: list[ListedTool]
    totals: Totals
    time: TimeOfLoops | None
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
            "p50": percentile(self._histogram.items(), 50),
            "p95": percentile(self._histogram.items(), 95),
        }


class _ToolSums:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.executions, self.waits = _Durations(), _Durations()
        self.may_include_wait = 0


def tools(context: ReadContext, query: ToolsQuery) -> Tools:
    # The buckets are not kept by session or trace.
    is_exact = query.session or query.trace_id or _calls_around(context, query) <= MOST_EXACT_CALLS
    widths = () if is_exact else (DAY_WIDTH,)
    # Every later request pays for a result, and not only the requests that are marked with its server.
    any_server: dict[str, Any] = {"mcp": []}
    costs = costs_of(context, replace(query, **any_server))
    by_tool = _ToolCounter(context, query).count(widths, costs)
    items: list[ListedTool] = [{**tool, "servers": [], "skills": []} for tool in by_tool]
    for item in items:
        if (tool := item["name"]) in NAMED_BY and _has_names(context, NAMED_BY[tool]):
            named = _ToolCounter(context, query, tool).count(widths, costs)
            if any(each["name"] != tool for each in named):
                item["servers" if tool == MCP_OTHER else "skills"] = named
                whole = _tool_cost(costs, [part_of(tool, each["name"]) for each in named])
                item["result_tokens"], item["usd"] = whole["result_tokens"], whole["usd"]
    page, next_cursor = cursors.page_of(items, query)
    figures = figures_of(whole_sums(context.tx, context.realms, replace(query, **any_server)))
    return {
        "items": page,
        "totals": figures["totals"],
        "time": figures["time"],
        "next_cursor": next_cursor,
        "pending": context.pending,
    }


def _tool_cost(costs: Costs, parts: list[str]) -> ToolCost:
    paid = costs.total_of(CauseKey("tool_results", part) for part in parts)
    return {"result_tokens": paid.tokens or None, "usd": usd(paid.nanodollars) if paid.nanodollars else None}


def _has_names(context: ReadContext, dimension: str) -> bool:
    select = "SELECT 1 FROM dimensions WHERE realm = ? AND instr(body, ?) > 0 LIMIT 1"
    return bool(context.tx.rows_of_each(context.realms, select, [EACH_REALM, f'"{dimension}":']))


def _calls_around(context: ReadContext, query: ToolsQuery) -> int:
    """Count the tool calls of every day that the range touches."""
    rows = context.tx.rows_of_each(
        context.realms,
        f"SELECT SUM({' + '.join(f'tool_{outcome}' for outcome in OUTCOMES)}) FROM sums"
        " WHERE realm = ? AND width = ? AND start > ? AND start <= ?",
        [EACH_REALM, DAY_WIDTH, query.start - DAY_WIDTH * MINUTE, query.end - 1],
    )
    return sum(calls or 0 for _, calls in rows)


class _ToolCounter:
    """Adds up all tool calls by tool, or the calls of the tool `split` by the name of their server or skill."""

    def __init__(self, context: ReadContext, query: ToolsQuery, split: str | None = None) -> None:
        self._context, self._query, self._split = context, query, split
        self._sums: defaultdict[str, _ToolSums] = defaultdict(_ToolSums)

    def count(self, rollup_widths: Sequence[int], costs: Costs) -> list[Tool]:
        for width, start, end in cover(self._query.start, self._query.end, rollup_widths):
            add = self._add_buckets if width else self._add_facts
            add(start, end - 1)
        found: list[Tool] = [
            {
                "name": name,
                "calls": tool_counts(*(sums.outcomes[outcome] for outcome in OUTCOMES)),
                "execution_ms": sums.executions.times(),
                "permission_wait_ms": sums.waits.times(),
                "may_include_wait": sums.may_include_wait,
                **_tool_cost(costs, [part_of(self._split, name) if self._split else name]),
            }
            for name, sums in self._sums.items()
        ]
        return sorted(found, key=lambda tool: (-tool["calls"]["total"], tool["name"]))

    def _add_buckets(self, first: int, last: int) -> None:
        where = WhereClause("s.realm = ? AND s.width = ?", EACH_REALM, DAY_WIDTH)
        where.add("s.start BETWEEN ? AND ?", first, last)
        table = "dimension_tool_buckets" if self._split or self._query.dimensions() else "tool_buckets"
        rows = self._rows(table, where, "s.bucket", "SUM(s.facts), SUM(s.total_ms)")
        for _, tool, outcome, bucket, calls, total_ms in rows:
            sums = self._sums[tool]
            if outcome != WAIT:
                sums.outcomes[outcome] += calls
            if bucket != UNKNOWN_BUCKET:
                (sums.waits if outcome == WAIT else sums.executions).add(calls, total_ms)
            elif outcome == WAIT:
                sums.may_include_wait += calls

    def _add_facts(self, first: int, last: int) -> None:
        sessions = self._query.session
        # Reading a session's few units is quicker than the index of times.
        time = unindexed("s.start") if sessions else "s.start"
        where = WhereClause(f"s.realm = ? AND {time} BETWEEN ? AND ? AND s.tool IS NOT NULL", EACH_REALM, first, last)
        if sessions:
            active = WhereClause("realm = ?", EACH_REALM)
            active.any_of("session", sessions)
            where.add(f"s.unit IN (SELECT unit FROM session_activity WHERE {active})", *active.parameters)
        rows = self._rows("facts", where, "s.execution_ms, s.wait_ms", "COUNT(*)")
        for _, tool, outcome, execution_ms, wait_ms, calls in rows:
            sums = self._sums[tool]
            sums.outcomes[outcome] += calls
            for durations, milliseconds in ((sums.executions, execution_ms), (sums.waits, wait_ms)):
                if milliseconds == UNKNOWN_WAIT:
                    sums.may_include_wait += calls
                elif milliseconds is not None:
                    durations.add(calls, calls * milliseconds)

    def _rows(self, table: str, where: WhereClause, keys: str, aggregates: str) -> list[Row]:
        """Add up the rows `s` of a table by name, outcome and further keys."""
        name, parameters = "s.tool", []
        if self._split:
            name, parameters = f"COALESCE({DIMENSION}, s.tool)", [NAMED_BY[self._split]]
            where.add("s.tool = ?", self._split)
        joined = where.select(self._query, join_dimensions=bool(self._split))
        columns = f"{name}, s.outcome, {keys}, {aggregates}"
        select = f"SELECT {columns} FROM {table} s{joined} WHERE {where} GROUP BY 1, 2, {keys}"
        return self._context.tx.rows_of_each(self._context.realms, select, [*parameters, *where.parameters])


TOOLS = Report("tools", tools, "Each tool's outcomes, how long it ran and waited, and what its results cost.")
