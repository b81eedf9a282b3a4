"""Writes any report's answer in few tokens: a line for each figure or group of them, and a table for each list."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Final
from zoneinfo import ZoneInfo

from looptally.display.clock import Clock
from looptally.display.files import to_markdown
from looptally.display.limits import limits_sections
from looptally.display.loops import loop_sections
from looptally.display.outline import rows_of
from looptally.text import one_line
from storage.ledger.dimensions import WITHIN_LOOPS
from storage.reports.causes import SessionContext
from storage.reports.parameters import ContextQuery, LimitsQuery, LoopLookup, Paging, Query, UsageQuery
from storage.reports.time_ranges import PERIODS
from storage.reports.usage import Usage

MOST_ROWS: Final = 40
MOST_CHARACTERS: Final = 8000
_MOST_IN_A_CELL = 5
_BLANK = "-"
_CUT = "\nThe rest is left out."
_TIME = re.compile(r"(?<![^\s|=])\d{4}-\d\d-\d\dT[\d:.]+Z")  # where a value begins
# Fields that repeat another field, or that only a program can use.
_NOISE = ("time_ms", "after_ms", "untimed_loops", "prompt_line_id", "sources", "next_cursor", "pending")
# A model loses its place in a wide table, and can ask for one row's details.
_DETAILS = re.compile(
    r"tokens\.(uncached_input|cache_\w+)|(tools|calls)\.(success|cancelled|unknown)|(gaps|tool_names)\..*|last_seen"
    r"|time\.(other|\w*loops|tool_includes_wait)|client_version"
)
_AMOUNT = re.compile(r"\d+\.\d+")
# The fields of these objects are clear without the object's name as a prefix.
_WRAPPERS = ("totals", "key", "parts", "names")
_USUAL = {"realm": "default", "bound": "observed"}
_CONTEXT_POINTS = 20
_MARKUP = "|"  # a model reads every other sign as it is, and may copy a name into a filter


def written(query: Query, answer: Any, zone: ZoneInfo) -> str:
    text = _body(query, answer, zone)
    if answer.get("pending"):
        text = f"Some records are not counted yet. Ask again in a moment.\n{text}"
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - len(_CUT)].rpartition("\n")[0] + _CUT


def _body(query: Query, answer: Any, zone: ZoneInfo) -> str:
    """One turn and the limits are nested too deeply for a table, so they are laid out as for people."""
    if isinstance(query, LoopLookup):
        sections = loop_sections(answer, rows_of(answer), Clock(zone), whole=False, with_details=True)
        return to_markdown(sections, markup=_MARKUP)
    if isinstance(query, LimitsQuery):
        sections = limits_sections(answer, query, lambda loop: loop["id"], with_blocks=False)
        return to_markdown(sections, markup=_MARKUP)
    if isinstance(query, UsageQuery):
        answer = _of_usage(answer, query)
    elif isinstance(query, ContextQuery):
        answer = _of_context(answer)
    # Lists are cut, all to one length, until the whole is short.
    rows = min(query.limit, MOST_ROWS) if isinstance(query, Paging) else MOST_ROWS
    while len(text := _brief(answer, zone, rows)) > MOST_CHARACTERS and rows > 1:
        rows = rows * 3 // 4
    return text


def _brief(answer: Mapping[str, Any], zone: ZoneInfo, rows: int) -> str:
    def local(time: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):  # a name may only look like a time
            return f"{datetime.fromisoformat(time[0]).astimezone(zone):%Y-%m-%d %H:%M:%S}"
        return time[0]

    text, times = _TIME.subn(local, "\n".join(_lines(answer, "", rows)))
    more = "\nThere are more rows. Narrow the question, or raise `limit`." if answer.get("next_cursor") else ""
    return (text or "Nothing was found.") + more + (f"\nTimes are in {zone.key}." if times else "")


def _lines(node: Mapping[str, Any], prefix: str, rows: int) -> Iterator[str]:
    for name, value in _worth_saying(node):
        if isinstance(value, list) and isinstance(value[0], dict):
            shown = f" (the first {rows} of {len(value)})" if len(value) > rows else ""
            yield from _table(prefix + name + shown, value[:rows])
        elif isinstance(value, dict) and any(isinstance(each, dict | list) for each in value.values()):
            yield from _lines(value, _below(prefix, name), rows)
        elif text := _text(value):
            yield f"{prefix}{name}: {text}"


def _table(title: str, items: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """A column that is zero throughout is left out, and one that is equal throughout is said once."""
    rows = [dict(_cells(item, "")) for item in items]
    names = dict.fromkeys(name for row in rows for name in row if not _DETAILS.fullmatch(name))
    equal, columns = "", []
    for name in names:
        cells = [row.get(name, _BLANK) for row in rows]
        if set(cells) <= {_BLANK, "0"}:
            continue
        if len(rows) > 1 and len(set(cells)) == 1:
            equal += f" {name}={cells[0]}"
        else:
            columns.append([name, *cells])
    yield f"{title}:{equal}"
    yield from map("|".join, zip(*columns, strict=True))


def _cells(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in _worth_saying(node):
        if isinstance(value, dict):
            yield from _cells(value, _below(prefix, name))
        else:
            yield prefix + name, _text(value).replace("|", "/")


def _text(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={_text(each)}" for name, each in _worth_saying(value) if each != 0)
    if isinstance(value, list):
        more = [f"{len(value) - _MOST_IN_A_CELL} more"] if len(value) > _MOST_IN_A_CELL else []
        return ", ".join([*map(_text, value[:_MOST_IN_A_CELL]), *more])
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


def _below(prefix: str, name: str) -> str:
    return prefix if name in _WRAPPERS else f"{prefix}{name}."


def _of_usage(usage: Usage, query: UsageQuery) -> Mapping[str, Any]:
    """The latest period comes first, and within it the costliest group."""
    periods = [name for name in query.group_by if name in PERIODS]
    groups: list[Any] = sorted(usage["groups"], key=lambda each: [each["key"][name] for name in periods], reverse=True)
    # One loop can span several models, and would count under the first alone.
    if not WITHIN_LOOPS.isdisjoint(query.group_by):
        groups = [{name: group[name] for name in ("key", "totals", "cache_read_ratio")} for group in groups]
    return {**usage, "groups": groups}


def _of_context(context: SessionContext) -> Mapping[str, Any]:
    latest_first = context["points"][::-1]
    step = math.ceil(len(latest_first) / _CONTEXT_POINTS)
    kept = [
        each for at, each in enumerate(latest_first) if at % step == 0 or each["cache_rebuild"] or each["compacted"]
    ]
    return {**context, "points": kept}
