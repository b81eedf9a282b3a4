"""Puts first what matters most in the answers that are too long to give whole. Any other answer stays as it is."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from looptally.display.explanation import explanation
from storage.ledger.dimensions import WITHIN_LOOPS
from storage.reports import table as reports
from storage.reports.limits import Limits
from storage.reports.loop_detail import LoopDetail
from storage.reports.parameters import PERIODS
from storage.reports.session_context import SessionContext
from storage.reports.usage import Usage

_LISTED = 5
_CONTEXT_POINTS = 20


def with_emphasis(report: reports.Report[Any, Any], answer: Any) -> Mapping[str, Any]:
    return _RULES.get(report.route, dict)(answer)


def _of_loop(loop: LoopDetail) -> Mapping[str, Any]:
    calls = sorted(loop["calls"], key=lambda call: (call["outcome"] == "success", -float(call["cost"]["usd"] or 0)))
    tools = sorted(loop["tool_calls"], key=lambda tool: (tool["outcome"] == "success", -(tool["duration_ms"] or 0)))
    return {
        "summary": " ".join(explanation(loop)),
        **{name: value for name, value in loop.items() if name not in ("spans", "events", "calls", "tool_calls")},
        "failed_or_costliest_requests": [
            _only(call, "time model query_source outcome error_type status_code duration_ms tokens cost")
            | {"cache_rebuild": call["cache_rebuild"] and call["cache_rebuild"]["reason"]}
            for call in calls[:_LISTED]
        ],
        "failed_or_slowest_tool_calls": [
            _only(tool, "time name mcp outcome error_type execution_ms")
            | {"permission_wait_ms": tool["permission_wait"] and tool["permission_wait"]["duration_ms"]}
            for tool in tools[:_LISTED]
        ],
    }


def _of_usage(usage: Usage) -> Mapping[str, Any]:
    """The latest period comes first, and within it the costliest group."""

    def period(key: Mapping[str, str | None]) -> list[str]:
        return [value or "" for name, value in key.items() if name in PERIODS]

    groups = sorted(usage["groups"], key=lambda group: period(group["key"]), reverse=True)
    # One loop can span several models, and would count under the first alone.
    splits_loops = groups and not WITHIN_LOOPS.isdisjoint(groups[0]["key"])
    return {
        **usage,
        "groups": [_only(each, "key totals cache_read_ratio") for each in groups] if splits_loops else groups,
    }


def _of_context(context: SessionContext) -> Mapping[str, Any]:
    latest_first = context["points"][::-1]
    step = -(-len(latest_first) // _CONTEXT_POINTS)
    kept = [
        each for at, each in enumerate(latest_first) if at % step == 0 or each["cache_rebuild"] or each["compacted"]
    ]
    return {**context, "points": kept}


def _of_limits(limits: Limits) -> Mapping[str, Any]:
    def cost_of(each: Mapping[str, Any], names: str) -> dict[str, Any]:
        return _only(each, names) | {"totals": _only(each["totals"], "requests cost bound")}

    windows = {
        window["name"]: {
            **cost_of(window, "used_percent reported_time reset_time percent_an_hour percent_at_reset runs_out_time"),
            "projects": [cost_of(each, "project share") for each in window["projects"] if each["project"]],
            "costliest_loops": [cost_of(each, "id first_seen names") for each in window["loops"]],
        }
        for window in limits["windows"]
    }
    return {
        "note": None if windows else "No percentage of a limit is known. Blocks only approximate the plan's windows.",
        **windows,
        "blocks": [] if windows else [cost_of(each, "start_time end_time") for each in limits["blocks"]],
        "limit_hits": [
            _only(hit, "kind time loop_id requests") | {"block_usd_before": hit["totals_before"]["cost"]["usd"]}
            for block in limits["limit_hits"]
            for hit in block["hits"]
        ],
        "pending": limits["pending"],
    }


def _only(item: Mapping[str, Any], names: str) -> dict[str, Any]:
    return {name: item[name] for name in names.split()}


_RULES: Final[dict[str, Callable[[Any], Mapping[str, Any]]]] = {
    reports.LOOP.route: _of_loop,
    reports.USAGE.route: _of_usage,
    reports.CONTEXT.route: _of_context,
    reports.LIMITS.route: _of_limits,
}
