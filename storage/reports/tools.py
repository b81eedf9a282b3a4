"""Outcomes of each tool, and how long it ran and waited for permission, and what its results cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
from typing_extensions import TypedDict

from mapping.claude_code.vocabulary import MCP_OTHER
from storage.causes.context import NAMED_BY, CauseKey, Costs, part_of
from storage.ledger.counts import UNKNOWN_BUCKET, percentile
from storage.ledger.intervals import grouped
from storage.ledger.measures import OUTCOMES, UNKNOWN_WAIT
from storage.reports import cursors
from storage.reports.causes import costs_of
from storage.reports.parameters import ToolsQuery
from storage.reports.report import ReadContext, Report
from storage.reports.sql import DIMENSION, Select, rows_within
from storage.reports.totals import TimeOfLoops, ToolCounts, Totals, figures_of, tool_counts, usd
from storage.reports.usage import whole_sums
from storage.updating.rollups import DAY_WIDTH, WAIT, block_of, cover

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


class _Timing(msgspec.Struct, gc=False):
    """Executions or waits of one tool whose times are equal, or lie in one bucket."""

    name: str
    outcome: str  # or WAIT
    calls: int
    total_ms: int | None


def tools(context: ReadContext, query: ToolsQuery) -> Tools:
    """Each tool's outcomes, how long it ran and waited, and what its results cost."""
    # The buckets are not kept by session or trace.
    is_exact = query.session or query.trace_id or _calls_around(context, query) <= MOST_EXACT_CALLS
    widths = () if is_exact else (DAY_WIDTH,)
    # Every later request pays for a result, and not only the requests that are marked with its server.
    of_any_server = replace(query, mcp=[])  # type: ignore[call-arg]
    costs, figures = costs_of(context, of_any_server), figures_of(whole_sums(context, of_any_server))

    def listed(split: str | None = None) -> list[Tool]:
        by_name = grouped(_timings(context, query, widths, split), lambda timing: timing.name)
        found = [
            _tool(name, timings, _tool_cost(costs, [part_of(split, name) if split else name]))
            for name, timings in by_name.items()
        ]
        return sorted(found, key=lambda tool: (-tool["calls"]["total"], tool["name"]))

    items: list[ListedTool] = [{**tool, "servers": [], "skills": []} for tool in listed()]
    for item in items:
        if (tool := item["name"]) in NAMED_BY and _has_names(context, NAMED_BY[tool]):
            named = listed(split=tool)
            if any(each["name"] != tool for each in named):
                item["servers" if tool == MCP_OTHER else "skills"] = named
                whole = _tool_cost(costs, [part_of(tool, each["name"]) for each in named])
                item["result_tokens"], item["usd"] = whole["result_tokens"], whole["usd"]
    page, next_cursor = cursors.page_of(items, query)
    return {
        "items": page,
        "totals": figures["totals"],
        "time": figures["time"],
        "next_cursor": next_cursor,
        "pending": context.pending,
    }


def _tool(name: str, timings: Sequence[_Timing], cost: ToolCost) -> Tool:
    waits = [each for each in timings if each.outcome == WAIT]
    return {
        "name": name,
        "calls": tool_counts(*(sum(each.calls for each in timings if each.outcome == kind) for kind in OUTCOMES)),
        "execution_ms": _times([each for each in timings if each.outcome != WAIT]),
        "permission_wait_ms": _times(waits),
        "may_include_wait": sum(each.calls for each in waits if each.total_ms is None),
        **cost,
    }


def _times(timings: Sequence[_Timing]) -> Times:
    known = [(each.calls, each.total_ms) for each in timings if each.total_ms is not None]
    histogram = [(round(total_ms / calls), calls) for calls, total_ms in known]
    return {
        "count": sum(calls for calls, _ in known),
        "total": sum(total_ms for _, total_ms in known) if known else None,
        "p50": percentile(histogram, 50),
        "p95": percentile(histogram, 95),
    }


def _tool_cost(costs: Costs, parts: list[str]) -> ToolCost:
    paid = costs.total_of(CauseKey("tool_results", part) for part in parts)
    return {"result_tokens": paid.tokens or None, "usd": usd(paid.nanodollars) if paid.nanodollars else None}


def _has_names(context: ReadContext, dimension: str) -> bool:
    select = Select("dimensions").where("instr(body, ?) > 0", f'"{dimension}":')
    return bool(select.rows(context, "1", ending="LIMIT 1"))


def _calls_around(context: ReadContext, query: ToolsQuery) -> int:
    """Count the tool calls of every day that the range touches."""
    days = rows_within("sums", DAY_WIDTH, block_of(query.start, DAY_WIDTH), query.end)
    calls = " + ".join(f"tool_{outcome}" for outcome in OUTCOMES)
    return sum(count or 0 for _, count in days.rows(context, f"SUM({calls})"))


def _timings(context: ReadContext, query: ToolsQuery, widths: Sequence[int], split: str | None) -> Iterator[_Timing]:
    """Read all tool calls by tool, or the calls of the tool `split` by the name of their server or skill."""
    buckets = "dimension_tool_buckets" if split or query.dimensions() else "tool_buckets"
    named, parameters = (f"COALESCE({DIMENSION}, s.tool)", [NAMED_BY[split]]) if split else ("s.tool", [])
    for width, start, end in cover(query.start, query.end, widths):
        select = rows_within(buckets if width else "facts", width, start, end, query).where("s.tool IS NOT NULL")
        if split:
            select.join_dimensions().where("s.tool = ?", split)
        if width:
            columns = f"{named}, s.outcome, s.bucket, SUM(s.facts), SUM(s.total_ms)"
            rows = select.rows(context, columns, *parameters, ending="GROUP BY 1, 2, 3")
            for _, name, outcome, bucket, calls, total_ms in rows:
                yield _Timing(name, outcome, calls, None if bucket == UNKNOWN_BUCKET else total_ms)
        else:
            columns = f"{named}, s.outcome, s.execution_ms, s.wait_ms, COUNT(*)"
            rows = select.rows(context, columns, *parameters, ending="GROUP BY 1, 2, 3, 4")
            for _, name, outcome, execution_ms, wait_ms, calls in rows:
                yield _Timing(name, outcome, calls, None if execution_ms is None else calls * execution_ms)
                if wait_ms is not None:
                    yield _Timing(name, WAIT, calls, None if wait_ms == UNKNOWN_WAIT else calls * wait_ms)


TOOLS = Report("tools", tools)
