"""Writes any report's answer in few tokens: a line for each figure or group of them, and a table for each list."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Final
from zoneinfo import ZoneInfo

from looptally.display.files import to_markdown
from looptally.display.limits import limits_sections
from looptally.display.loops import explanation
from looptally.display.text import one_line
from looptally.reports import registry as reports
from storage.ledger.dimensions import WITHIN_LOOPS
from storage.reports.causes import SessionContext
from storage.reports.loop_detail import LoopDetail
from storage.reports.parameters import PERIODS, Paging
from storage.reports.usage import Usage

MOST_ROWS: Final = 40
MOST_CHARACTERS: Final = 8000
_MOST_IN_A_CELL = 5
_BLANK = "-"
_CUT = "\nThe rest is left out."
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
# Fields that repeat another field, or that only a program can use.
_NOISE = ("time_ms", "after_ms", "untimed_loops", "prompt_line_id", "sources", "tool_call_id", "next_cursor", "pending")
# A model loses its place in a wide table, and can ask for one row's details.
_DETAILS = re.compile(
    r"tokens\.(uncached_input|cache_\w+)|(tools|calls)\.(success|cancelled|unknown)|gaps\..*|tool_names|last_seen"
    r"|time\.(other|\w*loops|tool_includes_wait)|client_version"
)
_AMOUNT = re.compile(r"\d+\.\d+")
# The fields of these objects are clear without the object's name as a prefix.
_WRAPPERS = ("totals", "key", "parts", "names")
_USUAL = {"realm": "default", "bound": "observed"}
_LONG_PARTS = ("spans", "events", "calls", "tool_calls", "timeline")
_LISTED = 5
_CONTEXT_POINTS = 20
_CALL_FIELDS = ("time", "model", "query_source", "outcome", "error_type", "status_code", "duration_ms")


def written(report: reports.Report[Any, Any], query: Any, answer: Any, zone: ZoneInfo) -> str:
    """Put first what matters most in the answers that are too long to give whole."""
    lines = ["Some records are not counted yet. Ask again in a moment."] if answer.get("pending") else []
    if report is reports.LIMITS:
        # Its lists hold whole turns, for which no table has room, so it is laid out as for people.
        lines.append(to_markdown(limits_sections(answer, query, lambda loop: loop["id"], with_blocks=False)))
    else:
        rows = min(query.limit, MOST_ROWS) if isinstance(query, Paging) else MOST_ROWS
        lines.append(brief(_EMPHASIS.get(report.route, dict)(answer), zone, rows))
    text = "\n".join(lines)
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - len(_CUT)].rpartition("\n")[0] + _CUT


def brief(answer: Mapping[str, Any], zone: ZoneInfo, rows: int = MOST_ROWS) -> str:
    """Lists are cut, all to one length, until the whole is short."""
    while len(text := _Writer(zone, rows).whole(answer)) > MOST_CHARACTERS and rows > 1:
        rows = rows * 3 // 4
    return text


class _Writer:
    def __init__(self, zone: ZoneInfo, rows: int) -> None:
        self._zone, self._rows = zone, rows
        self._has_times = False

    def whole(self, answer: Mapping[str, Any]) -> str:
        lines = list(self._lines(answer, ""))
        lines += ["There are more rows. Narrow the question, or raise `limit`."] if answer.get("next_cursor") else []
        lines += [f"Times are in {self._zone.key}."] if self._has_times else []
        return "\n".join(lines) or "Nothing was found."

    def _lines(self, node: Mapping[str, Any], prefix: str) -> Iterator[str]:
        for name, value in _worth_saying(node):
            if _is_table(value):
                yield from self._table(prefix + name, value)
            elif isinstance(value, dict) and any(isinstance(each, dict | list) for each in value.values()):
                yield from self._lines(value, _below(prefix, name))
            elif text := self._text(value):
                yield f"{prefix}{name}: {text}"

    def _table(self, name: str, items: Sequence[Mapping[str, Any]]) -> Iterator[str]:
        """A column that is zero throughout is left out, and one that is equal throughout is said once."""
        rows = [dict(self._cells(item, "")) for item in items[: self._rows]]
        names = dict.fromkeys(column for row in rows for column in row)
        values = {column: {row.get(column, _BLANK) for row in rows} for column in names}
        columns = [column for column, own in values.items() if own - {_BLANK, "0"} and not _DETAILS.fullmatch(column)]
        equal = [column for column in columns if len(rows) > 1 and len(values[column]) == 1]
        columns = [column for column in columns if column not in equal]
        shown = f" (the first {len(rows)} of {len(items)})" if len(items) > len(rows) else ""
        yield f"{name}{shown}:" + "".join(f" {column}={rows[0][column]}" for column in equal)
        yield from (
            "|".join(cells)
            for cells in [columns, *([row.get(each, _BLANK) for each in columns] for row in rows)]
            if cells
        )

    def _cells(self, node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
        for name, value in _worth_saying(node):
            if isinstance(value, dict) and name != "tool_names":
                yield from self._cells(value, _below(prefix, name))
            else:
                yield prefix + name, self._text(value).replace("|", "/")

    def _text(self, value: object) -> str:
        if isinstance(value, dict):
            return " ".join(f"{name}={self._text(each)}" for name, each in _worth_saying(value) if each != 0)
        if isinstance(value, list):
            more = [f"{len(value) - _MOST_IN_A_CELL} more"] if len(value) > _MOST_IN_A_CELL else []
            return ", ".join([*map(self._text, value[:_MOST_IN_A_CELL]), *more])
        if isinstance(value, str) and _TIME.fullmatch(value):
            self._has_times = True
            return f"{datetime.fromisoformat(value).astimezone(self._zone):%Y-%m-%d %H:%M:%S}"
        if isinstance(value, float):
            return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return one_line(str(value))


def _worth_saying(node: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        is_nothing = value is None or value is False or value in ([], {}, "")
        if not is_nothing and name not in _NOISE and _USUAL.get(name) != value:
            yield name, _rounded(value) if name.endswith("usd") and _AMOUNT.fullmatch(str(value)) else value


def _rounded(usd: str) -> str:
    return f"{float(usd):.2f}" if float(usd) >= 1 else f"{float(usd):.6f}".rstrip("0").rstrip(".")


def _is_table(value: object) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict)


def _below(prefix: str, name: str) -> str:
    return prefix if name in _WRAPPERS else f"{prefix}{name}."


def _of_loop(loop: LoopDetail) -> Mapping[str, Any]:
    calls = sorted(loop["calls"], key=lambda call: (call["outcome"] == "success", -float(call["cost"]["usd"] or 0)))
    tools = sorted(loop["tool_calls"], key=lambda tool: (tool["outcome"] == "success", -(tool["duration_ms"] or 0)))
    return {
        "summary": " ".join(explanation(loop)),
        **{name: value for name, value in loop.items() if name not in _LONG_PARTS},
        "failed_or_costliest_requests": [
            _only(call, *_CALL_FIELDS, "tokens", "cost")
            | {"cache_rebuild": call["cache_rebuild"] and call["cache_rebuild"]["reason"]}
            for call in calls[:_LISTED]
        ],
        "failed_or_slowest_tool_calls": [
            _only(tool, "time", "name", "mcp", "outcome", "error_type", "execution_ms")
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
        "groups": [_only(each, "key", "totals", "cache_read_ratio") for each in groups] if splits_loops else groups,
    }


def _of_context(context: SessionContext) -> Mapping[str, Any]:
    latest_first = context["points"][::-1]
    step = math.ceil(len(latest_first) / _CONTEXT_POINTS)
    kept = [
        each for at, each in enumerate(latest_first) if at % step == 0 or each["cache_rebuild"] or each["compacted"]
    ]
    return {**context, "points": kept}


def _only(item: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: item[name] for name in names}


_EMPHASIS: Final[dict[str, Callable[[Any], Mapping[str, Any]]]] = {
    reports.LOOP.route: _of_loop,
    reports.USAGE.route: _of_usage,
    reports.CONTEXT.route: _of_context,
}
