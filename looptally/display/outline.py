"""A loop's work as nested rows, and the sentence on what took its time. The terminal and the pages share both."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from looptally.display.figures import duration, percent
from looptally.display.totals import added_up, known_parts
from looptally.display.wording import is_unanswered, request_name, subagent_name, tool_name
from mapping.claude_code.vocabulary import QUESTION_TOOLS
from storage.ledger.intervals import TimeRange, covered
from storage.reports.loop_detail import CallDetail, Interval, LoopDetail, Step, Subagent, ToolCallDetail
from storage.reports.totals import Totals

_SPENT = {
    "permission_wait": "waiting for permission",
    "model": "waiting for the model",
    "tool": "running tools",
    "hooks": "hooks",
    "other": "neither requests nor tools",
}
_UNATTRIBUTED = {
    "permission_wait": "Wait, tool unknown",
    "model": "Compaction",
    "tool": "Unknown tool call",
    "hooks": "Hooks",
}


class Extent(NamedTuple):
    """Unix milliseconds."""

    start: float
    end: float


class Stretch(NamedTuple):
    """Time that went to one part of a turn's split, in Unix milliseconds."""

    part: str
    start: float
    end: float


@dataclass(frozen=True)
class OutlineRow:
    """One request, tool call or subagent, or else the time of one part that belongs to none of these.

    A subagent's row stands between its launcher and its work.
    """

    id: str
    name: str
    stretches: Sequence[Stretch] = ()
    call: CallDetail | None = None
    tool: ToolCallDetail | None = None
    subagent: Subagent | None = None
    depth: int = 0
    totals: Totals | None = None  # of a subagent, with the subagents inside it

    @property
    def step(self) -> Step | None:
        return self.call or self.tool

    @property
    def extent(self) -> Extent | None:
        """None if only a moment is known. The extent is an estimate unless the step has a `start_time`."""
        if (step := self.step) and step["start_time"]:
            return Extent(unix_ms(step["start_time"]), unix_ms(step["time"]))
        return Extent(self.stretches[0].start, max(each.end for each in self.stretches)) if self.stretches else None

    @property
    def took_ms(self) -> float | None:
        if not (extent := self.extent):
            return None
        return extent.end - extent.start if self.step else _covered(self.stretches, extent)


def unix_ms(rfc3339: str) -> float:
    return round(datetime.fromisoformat(rfc3339).timestamp() * 1000, 3)


def _covered(stretches: Iterable[Stretch], whole: Extent) -> int:
    ranges = (TimeRange(round(start), round(end)) for _, start, end in stretches)
    return covered(ranges, TimeRange(round(whole.start), round(whole.end)))


def _stretch(part: str, interval: Interval) -> Stretch:
    return Stretch(part, unix_ms(interval["start_time"]), unix_ms(interval["end_time"]))


def _row_of_call(call: CallDetail) -> OutlineRow:
    end, took = unix_ms(call["time"]), call["duration_ms"]
    return OutlineRow(call["id"], request_name(call), [] if took is None else [Stretch("model", end - took, end)], call)


def _row_of_tool(tool: ToolCallDetail) -> OutlineRow:
    parts = (("permission_wait", tool["permission_wait"]), ("tool", tool["execution"]))
    return OutlineRow(tool["id"], tool_name(tool), [_stretch(part, each) for part, each in parts if each], tool=tool)


def rows_of(loop: LoopDetail) -> list[OutlineRow]:
    """Return the rows from top to bottom: each is followed by its children, the earliest first."""
    tools = {tool["id"]: tool for tool in loop["tool_calls"]}
    unplaced = {agent["id"]: agent for agent in loop["subagents"]}
    children: defaultdict[str | None, list[OutlineRow]] = defaultdict(list)
    for row, step in _in_order(loop):
        parent, agent_id = step["parent_id"], step["subagent_id"]
        if agent_id and not (parent in tools and tools[parent]["subagent_id"] == agent_id):
            parent = f"agent-{agent_id}"
            if agent := unplaced.pop(agent_id, None):
                children[agent["launched_by"]].append(OutlineRow(parent, subagent_name(agent), subagent=agent))
        children[parent].append(row)
    rows = [
        OutlineRow(part, _UNATTRIBUTED[part], sorted(_stretch(part, each) for each in intervals))
        for part, intervals in (loop["timeline"]["unattributed"] if loop["timeline"] else {}).items()
    ]
    # Rows whose parents form a cycle cannot be reached from the top level, so they come last.
    for parent in (None, *children):
        waiting = children.pop(parent, [])[::-1]
        while waiting:
            row = waiting.pop()
            rows.append(row)
            waiting += [replace(child, depth=row.depth + 1) for child in reversed(children.pop(row.id, ()))]
    return _with_totals(rows)


def _in_order(loop: LoopDetail) -> list[tuple[OutlineRow, Step]]:
    """A tool can start while its request is still under way, but never stands above it."""
    steps: list[tuple[OutlineRow, Step]] = [(_row_of_call(call), call) for call in loop["calls"]]
    began = {row.id: _beginning(row, step) for row, step in steps}
    for tool in loop["tool_calls"]:
        steps.append((row := _row_of_tool(tool), tool))
        began[row.id] = max(_beginning(row, tool), began.get(tool["asked_by"] or "", 0))
    # A request also starts at the very moment at which the tool calls of the request before it ended.
    asked_at = {row.id: began.get(row.tool["asked_by"] or "") for row, _ in steps if row.tool}
    return sorted(steps, key=lambda pair: (began[pair[0].id], asked_at.get(pair[0].id) or began[pair[0].id]))


def _with_totals(rows: list[OutlineRow]) -> list[OutlineRow]:
    """Give each subagent's row its totals. From the bottom up, each is added once, however deep they nest."""
    at_depth: defaultdict[int, list[Totals]] = defaultdict(list)
    done = []
    for row in reversed(rows):
        inside = at_depth.pop(row.depth + 1, [])
        if row.subagent:
            inside = [added_up([row.subagent["totals"], *inside])]
        at_depth[row.depth] += inside
        done.append(replace(row, totals=inside[0]) if row.subagent else row)
    return done[::-1]


def _beginning(row: OutlineRow, step: Step) -> float:
    return extent.start if (extent := row.extent) else unix_ms(step["time"])


def extent_of(loop: LoopDetail, rows: list[OutlineRow]) -> Extent:
    """Return the time that a timeline has to span, which is at least a millisecond."""
    start = min([unix_ms(loop["first_seen"]), *(extent.start for row in rows if (extent := row.extent))])
    return Extent(start, max(unix_ms(loop["last_seen"]), start + 1))


def what_dominated(loop: LoopDetail) -> str:
    if loop["state"] == "running":
        return "This turn is still running."
    if is_unanswered(loop):
        return "The transcript holds no response to this prompt. It does not record requests that were cut off."
    if loop["time"] is None or loop["timeline"] is None:
        return "This turn made no request or tool call."
    parts, whole = known_parts(loop["time"]), loop["time"]["total_ms"]
    if not (loop["calls"] or loop["tool_calls"]):
        return f"This turn took {duration(whole)}, with no request or tool call."
    if not whole or "model" not in parts:
        return "Too little is known of this turn to split up its time."
    part = max(parts, key=parts.__getitem__)
    share = f"{duration(parts[part])} of {duration(whole)} ({percent(parts[part] / whole)})"
    return f"{share} went to {_spent_on(loop, _stretch(part, loop['timeline']), parts[part])}."


def _spent_on(loop: LoopDetail, within: Stretch, part_ms: int) -> str:
    """Name a part of the time, and the row that has most of the part within the turn."""
    part, whole = within.part, Extent(within.start, within.end)
    # A launch lasts as long as all of its subagent's work, which has rows of its own.
    launchers = {agent["launched_by"] for agent in loop["subagents"]} if part == "tool" else set()
    rows = [row for row in rows_of(loop) if row.id not in launchers]
    shares = [(ms, row) for row in rows if (ms := _covered((s for s in row.stretches if s.part == part), whole))]
    if part == "hooks" or sum(ms for ms, _ in shares) < part_ms / 2:
        return _SPENT[part]
    ms, row = max(shares, key=lambda share: share[0])
    longest = duration(ms)
    if not row.step:
        what = "was compaction" if part == "model" else "cannot be tied to a tool call"
        return f"{_SPENT[part]}; {longest} of that {what}"
    if row.call:
        return _SPENT[part] + (f"; the longest of {len(shares):,} requests took {longest}" if len(shares) > 1 else "")
    spent = "waiting for a person" if row.name in QUESTION_TOOLS else _SPENT[part]
    if row.tool and row.tool["may_include_wait"] and loop["time"] and loop["time"]["tool_includes_wait"]:
        spent += " or waiting for permission"
    if len(shares) > 1:
        return f"{spent}; the longest was {longest} for {row.name}"
    return f"{spent} to use {row.name}" if spent == _SPENT["permission_wait"] else f"{spent} ({row.name})"
