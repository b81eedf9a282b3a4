"""A loop's work as nested rows, and the sentence on what took its time. The terminal and the pages share both."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from looptally.display import wording
from looptally.display.figures import ESTIMATE, duration, percent
from looptally.display.sections import Bar, Cell, Figure, Piece, Text
from looptally.display.totals import added_up, cost, cost_of_call, known_parts, took
from mapping.claude_code.vocabulary import QUESTION_TOOLS
from mapping.filter.checks import OTHER
from storage.ledger.intervals import TimeRange, covered
from storage.reports.loop_detail import ExplainedCall, ExplainedToolCall, Interval, LoopDetail, Step, Subagent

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


class Stretch(NamedTuple):
    """Time that went to one part of a turn's split, in Unix milliseconds."""

    part: str
    start: float
    end: float


@dataclass
class OutlineRow:
    """One request, tool call or subagent, or else the time of one part that belongs to none of these.

    A subagent's row stands between its launcher and its work.
    """

    id: str
    name: str
    stretches: Sequence[Stretch] = ()
    call: ExplainedCall | None = None
    tool: ExplainedToolCall | None = None
    subagent: Subagent | None = None  # its totals include the subagents inside it
    is_estimate: bool = False  # no span measured its time
    depth: int = 0
    closes: int = 0  # how many subagents' work ends with this row

    @property
    def step(self) -> Step | None:
        return self.call or self.tool

    @cached_property
    def extent(self) -> Stretch | None:
        """None if only a moment is known. What no stretch covers of the extent is other time."""
        if (step := self.step) and step["start_time"]:
            return Stretch("other", unix_ms(step["start_time"]), unix_ms(step["time"]))
        ends = [each.end for each in self.stretches]
        return Stretch("other", self.stretches[0].start, max(ends)) if ends else None

    @cached_property
    def took(self) -> Figure:
        if not (extent := self.extent):
            return Figure(None)
        ms = extent.end - extent.start if self.step else _covered(self.stretches, extent)
        return Figure(ms, duration, ESTIMATE if self.is_estimate else "")

    @cached_property
    def cost(self) -> Cell:
        """A tool call has no cost, which is not the same as an unknown one."""
        return cost(self.subagent["totals"]) if self.subagent else cost_of_call(self.call) if self.call else ""

    def remarks(self) -> list[Text]:
        """What is unusual about a step: its outcome, its attempts and a wait."""
        found = []
        if (step := self.step) and (outcome := step["outcome"]) != "success":
            word, reason = wording.OUTCOMES[outcome], (self.call and self.call["status_code"]) or step["error_type"]
            has_reason = outcome == "failure" and reason not in (None, OTHER)
            found.append(Text(f"{word} ({reason})" if has_reason else word, outcome, short=word))
        if self.call and (attempts := self.call["attempts"] or 1) > 1:
            found.append(Text(f"{attempts} attempts", "retried"))
        if self.tool and (wait := self.tool["permission_wait"]) and wait["duration_ms"] >= 1000:
            found.append(Text(f"waited {Figure(wait['duration_ms'], duration, self.took.mark)}", "waited"))
        return found


def unix_ms(rfc3339: str) -> float:
    return round(datetime.fromisoformat(rfc3339).timestamp() * 1000, 3)


def _covered(stretches: Iterable[Stretch], whole: Stretch) -> int:
    ranges = (TimeRange(round(start), round(end)) for _, start, end in stretches)
    return covered(ranges, TimeRange(round(whole.start), round(whole.end)))


def _stretch(part: str, interval: Interval) -> Stretch:
    return Stretch(part, unix_ms(interval["start_time"]), unix_ms(interval["end_time"]))


def _row_of_call(call: ExplainedCall) -> OutlineRow:
    end, ms = unix_ms(call["time"]), call["duration_ms"]
    stretches = [] if ms is None else [Stretch("model", end - ms, end)]
    return OutlineRow(call["id"], wording.request_name(call), stretches, call, is_estimate=not call["start_time"])


def _row_of_tool(tool: ExplainedToolCall) -> OutlineRow:
    parts = (("permission_wait", tool["permission_wait"]), ("tool", tool["execution"]))
    stretches = [_stretch(part, each) for part, each in parts if each]
    return OutlineRow(tool["id"], wording.tool_name(tool), stretches, tool=tool, is_estimate=not tool["start_time"])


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
                name = agent["name"] if agent["name"] and agent["name"] != OTHER else "Subagent"
                children[agent["launched_by"]].append(OutlineRow(parent, name, subagent=agent.copy()))
        children[parent].append(row)
    rows = []
    for part, intervals in (loop["timeline"]["unattributed"] if loop["timeline"] else {}).items():
        stretches = sorted(_stretch(part, each) for each in intervals)
        rows.append(OutlineRow(part, _UNATTRIBUTED[part], stretches, is_estimate=bool(took(loop).mark)))
    # Rows whose parents form a cycle cannot be reached from the top level, so they come last.
    for parent in (None, *children):
        waiting = children.pop(parent, [])[::-1]
        while waiting:
            row = waiting.pop()
            rows.append(row)
            for child in reversed(children.pop(row.id, ())):
                child.depth = row.depth + 1
                waiting.append(child)
    _close_subagents(rows)
    return rows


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


def _beginning(row: OutlineRow, step: Step) -> float:
    return row.extent.start if row.extent else unix_ms(step["time"])


def _close_subagents(rows: list[OutlineRow]) -> None:
    """Where a subagent's work ends, note that on the row, and add its totals to those of the subagent around it."""
    around: list[tuple[int, Subagent]] = []
    for at, row in enumerate(rows, 1):
        if row.subagent:
            around.append((row.depth, row.subagent))
        while around and (at == len(rows) or rows[at].depth <= around[-1][0]):
            row.closes += 1
            _, inner = around.pop()
            for _, outer in around[-1:]:
                outer["totals"] = added_up([outer["totals"], inner["totals"]])


class Timeline:
    """Places a loop's rows on an axis, which is at least a millisecond long. Positions are shares of its length."""

    def __init__(self, loop: LoopDetail, rows: Sequence[OutlineRow]) -> None:
        self.start = min([unix_ms(loop["first_seen"]), *(row.extent.start for row in rows if row.extent)])
        self.length = max(unix_ms(loop["last_seen"]) - self.start, 1)

    def position(self, time: str) -> float:
        return min(max((unix_ms(time) - self.start) / self.length, 0), 1)

    def bar(self, row: OutlineRow) -> Bar:
        if not row.extent:
            return Bar([Piece("moment", self.position(row.step["time"]), 0)] if row.step else [])
        pieces = []
        for part, start, end in [row.extent, *row.stretches] if row.tool and not row.is_estimate else row.stretches:
            # A browser draws nothing for a width that rounds to zero.
            pieces.append(Piece(part, (start - self.start) / self.length, max((end - start) / self.length, 0.0001)))
        return Bar(pieces)


def what_dominated(loop: LoopDetail, rows: Sequence[OutlineRow]) -> str:
    if loop["state"] == "running":
        return "This turn is still running."
    if wording.is_unanswered(loop):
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
    return f"{share} went to {_spent_on(loop, rows, _stretch(part, loop['timeline']), parts[part])}."


def _spent_on(loop: LoopDetail, rows: Sequence[OutlineRow], whole: Stretch, part_ms: int) -> str:
    """Name a part of the time, and the row that has most of the part within the turn."""
    part = whole.part
    # A launch lasts as long as all of its subagent's work, which has rows of its own.
    launchers = {agent["launched_by"] for agent in loop["subagents"]} if part == "tool" else set()
    rows = [row for row in rows if row.id not in launchers]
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
