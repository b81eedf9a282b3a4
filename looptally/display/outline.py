"""A loop's work as nested rows, and the sentence on what took its time. The terminal and the pages share both."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from looptally.display.figures import duration, percent
from looptally.display.totals import added_up, known_parts
from looptally.display.wording import is_unanswered
from storage.reports.loop_detail import CallDetail, LoopDetail, Step, Subagent, ToolCallDetail
from storage.reports.totals import Totals

# A tool that was stopped with Esc ends a moment after its turn.
_STOPPING_MS = 1000
_SPENT = {
    "permission_wait": "waiting for permission",
    "model": "waiting for the model",
    "tool": "running tools",
    "hooks": "hooks",
    "other": "neither requests nor tools",
}


class Extent(NamedTuple):
    """Unix milliseconds."""

    start: float
    end: float


@dataclass(frozen=True)
class OutlineRow:
    """One request, tool call or subagent. A subagent's row stands between its launcher and its work."""

    id: str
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
        if not (step := self.step):
            return None
        if step["start_time"]:
            return Extent(start := unix_ms(step["start_time"]), start + (step["duration_ms"] or 0))
        if self.tool:
            parts = [part for part in (self.tool["permission_wait"], self.tool["execution"]) if part]
            return Extent(unix_ms(parts[0]["start_time"]), unix_ms(parts[-1]["end_time"])) if parts else None
        end = unix_ms(step["time"])
        return None if step["duration_ms"] is None else Extent(end - step["duration_ms"], end)

    @property
    def took_ms(self) -> float | None:
        return extent.end - extent.start if (extent := self.extent) else None


def unix_ms(rfc3339: str) -> float:
    return datetime.fromisoformat(rfc3339).timestamp() * 1000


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
                children[agent["launched_by"]].append(OutlineRow(parent, subagent=agent))
        children[parent].append(row)
    rows: list[OutlineRow] = []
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
    steps: list[tuple[OutlineRow, Step]] = [(OutlineRow(call["id"], call=call), call) for call in loop["calls"]]
    began = {row.id: _beginning(row, step) for row, step in steps}
    for tool in loop["tool_calls"]:
        steps.append((row := OutlineRow(tool["id"], tool=tool), tool))
        began[row.id] = max(_beginning(row, tool), began.get(tool["asked_by"] or "", 0))
    return sorted(steps, key=lambda pair: began[pair[0].id])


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
    if loop["time"] is None:
        return "This turn made no request or tool call."
    parts, whole = known_parts(loop["time"]), loop["time"]["total_ms"]
    if not (loop["calls"] or loop["tool_calls"]):
        return f"This turn took {duration(whole)}, with no request or tool call."
    if not whole or "model" not in parts:
        return "Too little is known of this turn to split up its time."
    part = max(parts, key=parts.__getitem__)
    sentence = f"{duration(parts[part])} of {duration(whole)} ({percent(parts[part] / whole)}) went to {_SPENT[part]}"
    return f"{sentence}{_longest_of(loop, part)}."


def _longest_of(loop: LoopDetail, part: str) -> str:
    """Name the longest single interval of the part, among those that ended within the turn."""
    end = unix_ms(loop["end_time"] or loop["last_seen"])
    if part == "model":
        times = [ms for call in loop["calls"] if unix_ms(call["time"]) <= end and (ms := call["duration_ms"])]
        return f"; the longest of {len(times):,} requests took {duration(max(times))}" if len(times) > 1 else ""
    launchers = {agent["launched_by"] for agent in loop["subagents"]}
    intervals = [
        (interval["duration_ms"], tool["name"])
        for tool in loop["tool_calls"]
        if (interval := tool["permission_wait"] if part == "permission_wait" else tool["execution"])
        and unix_ms(interval["end_time"]) <= end + _STOPPING_MS
        and (part == "permission_wait" or tool["id"] not in launchers)
    ]
    if part in ("hooks", "other") or not intervals:
        return ""
    longest, name = max(intervals)
    if len(intervals) > 1:
        return f"; the longest was {duration(longest)} for {name}"
    return f" to use {name}" if part == "permission_wait" else f" ({name})"
