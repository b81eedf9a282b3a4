"""Tool calls: a wrapper span with its wait and execution, or else one tool-use id seen in events or a transcript."""

from bisect import insort
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from mapping import keys, record
from mapping.checks import OTHER
from mapping.record import Record
from storage.ledger.calls import Call
from storage.ledger.evidence import EVENT, SPAN, TRANSCRIPT, Seen
from storage.ledger.links import SpanRef, scoped
from storage.ledger.nearest import nearest

_CHILDREN = (record.EXECUTION, record.PERMISSION_WAIT)
_REPORTS = (record.TOOL_DECISION, record.TOOL_RESULT, record.TOOL_COMPLETED)
_WORST_FIRST = (record.TOOL_COMPLETED, record.TOOL_DECISION, record.TOOL_RESULT, *_CHILDREN[::-1], record.TOOL)
# Two records of one moment differ by a millisecond or two.
_SAME_MOMENT = 5 * 10**6


class ToolCall:
    __slots__ = ("_values", "asked_by", "asked_name", "id", "observations", "parts", "time")

    def __init__(self, time: int, id: str | None) -> None:
        self.time, self.id = time, id
        self.observations: list[Seen] = []
        self.parts: dict[str, Record] = {}  # one trusted record of each type
        self.asked_by: Call | None = None
        self.asked_name: str | None = None  # set when a transcript shows the model asking for it
        self._values: dict[str, Any] | None = None

    def add(self, seen: Seen) -> None:
        self.observations.append(seen)
        if not seen.conflicted:
            self.trust(seen.named)

    def trust(self, part: Record) -> None:
        self.parts[part.type], self._values = part, None

    def value(self, key: str) -> Any:
        if self._values is None:
            self._values = {}
            for type in _WORST_FIRST:
                if type in self.parts:
                    self._values.update(self.parts[type].attributes)
        return self._values.get(key)

    @property
    def name(self) -> str:
        name: str = self.value(keys.TOOL) or self.asked_name or OTHER
        return name

    @property
    def sources(self) -> set[int]:
        return {seen.source for seen in self.observations} | ({TRANSCRIPT} if self.asked_name else set())

    @property
    def has_wrapper(self) -> bool:
        return bool(self.observations) and self.observations[0].record.type == record.TOOL

    @property
    def is_lost(self) -> bool:
        return record.TOOL not in self.parts if self.has_wrapper else not self.parts and not self.asked_name

    @property
    def outcome(self) -> str:
        said = {type: part.attributes.get(keys.OUTCOME) for type, part in self.parts.items()}
        decisions = (said.get(record.PERMISSION_WAIT), said.get(record.TOOL_DECISION), said.get(record.TOOL_RESULT))
        if "denied" in decisions:
            return "denied"
        if "cancelled" in said.values():
            return "cancelled"
        if said.get(record.TOOL_COMPLETED) == "denied":
            # A transcript calls Esc during the run a denial.
            return "cancelled" if record.EXECUTION in said or record.TOOL_RESULT in said else "denied"
        for type in (record.EXECUTION, record.TOOL_RESULT, record.TOOL_COMPLETED, record.TOOL):
            if (outcome := said.get(type)) in ("success", "failure"):
                return str(outcome)
        return "unknown"

    @property
    def decided_by(self) -> str | None:
        for part in self.parts.values():
            if (source := part.attributes.get(keys.DECIDED_BY, "unknown")) != "unknown":
                return str(source)
        return None

    @property
    def execution_ms(self) -> int | None:
        if execution := self.parts.get(record.EXECUTION):
            return round((execution.end - execution.time) / 1e6)
        result = self.parts.get(record.TOOL_RESULT)
        return result.attributes.get(keys.DURATION) if result else None


def join_tool_calls(observations: Sequence[Seen], calls: Sequence[Call]) -> list[ToolCall]:
    wrappers: dict[SpanRef, ToolCall] = {}
    children, reports = [], []
    for seen in observations:
        item = seen.record
        if item.type == record.TOOL:
            ref = (item.namespace, item.trace_id, item.span_id)
            if ref not in wrappers:
                wrappers[ref] = ToolCall(item.end, item.attributes.get(keys.TOOL_CALL_ID))
            wrappers[ref].add(seen)
        elif item.type in _CHILDREN:
            children.append(seen)
        elif item.type in _REPORTS:
            reports.append(seen)
    orphans = _attach_children(children, wrappers)
    tools = list(wrappers.values())
    if reports or any(TRANSCRIPT in call.sources for call in calls):
        _attach_reports(tools, reports, orphans, calls)
    return tools


def _attach_children(children: list[Seen], wrappers: dict[SpanRef, ToolCall]) -> list[Seen]:
    orphans, misplaced = [], []
    for seen in children:
        item = seen.record
        tool = wrappers.get((item.namespace, item.trace_id, item.parent_span_id))
        if tool is None:
            orphans.append(seen)
        elif item.type == record.EXECUTION and not tool.id and abs(tool.time - item.end) > _SAME_MOMENT:
            misplaced.append((seen, tool))
        else:
            tool.add(seen)
            tool.id = tool.id or item.attributes.get(keys.TOOL_CALL_ID)
    if misplaced:
        _repair_executions(misplaced, wrappers)
    return orphans


def _repair_executions(misplaced: list[tuple[Seen, ToolCall]], wrappers: dict[SpanRef, ToolCall]) -> None:
    """2.1.100 hangs the executions of parallel tools under each other's wrappers. An execution ends with its own."""
    siblings: dict[tuple[bytes, bytes], list[ToolCall]] = {}
    for tool in sorted(wrappers.values(), key=lambda tool: tool.time):
        wrapper = tool.observations[0].record
        siblings.setdefault((wrapper.trace_id, wrapper.parent_span_id), []).append(tool)
    for seen, parent in misplaced:
        wrapper, end = parent.observations[0].record, seen.record.end
        own = nearest(siblings[wrapper.trace_id, wrapper.parent_span_id], end, _lacks_execution)
        (own if own and abs(own.time - end) <= _SAME_MOMENT else parent).add(seen)


def _lacks_execution(tool: ToolCall) -> bool:
    return not tool.id and record.EXECUTION not in tool.parts


def _attach_reports(tools: list[ToolCall], reports: list[Seen], orphans: list[Seen], calls: Sequence[Call]) -> None:
    by_id: dict[str, list[ToolCall]] = {}
    for tool in tools:
        if tool.id:
            session = tool.observations[0].record.attributes.get(keys.SESSION)
            insort(by_id.setdefault(scoped(tool.id, session), []), tool, key=lambda tool: tool.time)

    def tool_for(tool_id: str | None, item: Record) -> ToolCall:
        same_id = by_id.setdefault(scoped(tool_id, item.attributes.get(keys.SESSION)), []) if tool_id else []
        if len(same_id) > 1:
            return nearest(same_id, item.time, bool) or same_id[0]
        if not same_id:
            same_id.append(ToolCall(item.time, tool_id))
            tools.append(same_id[0])
        return same_id[0]

    by_wait_span = {}
    for seen in reports:
        item = seen.record
        tool = tool_for(item.attributes.get(keys.TOOL_CALL_ID), item)
        tool.add(seen)
        if not tool.has_wrapper and item.type != record.TOOL_DECISION:
            tool.time = item.time
        if item.type == record.TOOL_DECISION:
            by_wait_span[item.trace_id, item.span_id] = tool
    for call, message, tool_id, name in _tools_asked_for(calls):
        tool = tool_for(tool_id, message)
        tool.asked_by, tool.asked_name = call, name
    for seen in orphans:
        item = seen.record
        own_id = item.attributes.get(keys.TOOL_CALL_ID)
        same_id = by_id.get(scoped(own_id, item.attributes.get(keys.SESSION)), []) if own_id else []
        owner = same_id[0] if same_id else by_wait_span.get((item.trace_id, item.span_id))
        if owner and not owner.has_wrapper:
            owner.add(seen)


def _tools_asked_for(calls: Sequence[Call]) -> Iterator[tuple[Call, Record, str, str]]:
    for call in calls:
        for seen in call.observations:
            # A message that was read while it grew has some of its tool uses in each reading.
            for reading in (seen.record, *seen.other_readings):
                values = reading.attributes
                for tool_id, name in zip(
                    values.get(keys.ASKED_TOOL_IDS, ()), values.get(keys.ASKED_TOOLS, ()), strict=False
                ):
                    yield call, seen.record, tool_id, name


def keep_best_source(tools: list[ToolCall]) -> tuple[list[ToolCall], bool]:
    """Return the tool calls that count for one loop, and whether some observations could not be joined."""
    if all(tool.id for tool in tools):
        return tools, False
    spanned = [tool for tool in tools if tool.has_wrapper]
    if spanned:
        _lend_decisions(spanned, [tool for tool in tools if not tool.has_wrapper])
        return spanned, len(spanned) < len(tools)
    return _pair_decisions([tool for tool in tools if not tool.sources.isdisjoint((SPAN, EVENT))]), True


def _lend_decisions(spanned: list[ToolCall], others: list[ToolCall]) -> None:
    """A wait span of 2.1.100 may not say who decided. The decision event that ended it does."""
    decisions = sorted(
        (part for tool in others if (part := tool.parts.get(record.TOOL_DECISION))), key=lambda part: part.time
    )
    for tool in spanned:
        wait = tool.parts.get(record.PERMISSION_WAIT)
        if wait is None or tool.decided_by:
            continue
        own = nearest(decisions, wait.end, lambda part: part.attributes.get(keys.TOOL) == tool.name)  # noqa: B023
        last = nearest(decisions, wait.end, bool)
        if own and abs(own.time - wait.end) <= _SAME_MOMENT:
            tool.trust(own)
        elif last and wait.time <= last.time <= wait.end + _SAME_MOMENT:
            # Among parallel tools, a wait can end late, or with another's decision. So the outcome is not lent.
            tool.trust(replace(last, attributes={keys.DECIDED_BY: last.attributes.get(keys.DECIDED_BY, "unknown")}))


def _pair_decisions(tools: list[ToolCall]) -> list[ToolCall]:
    """A decision and the next result of that tool are one call, if both or neither say that it was denied."""
    decided: dict[tuple[str, bool], deque[ToolCall]] = {}
    counted = []
    for tool in sorted(tools, key=lambda tool: (tool.time, record.TOOL_RESULT in tool.parts)):
        waiting = decided.setdefault((tool.name, tool.outcome == "denied"), deque())
        if not tool.id and record.TOOL_DECISION in tool.parts and tool.outcome in ("unknown", "denied"):
            waiting.append(tool)
            continue
        if waiting and record.TOOL_RESULT in tool.parts and record.TOOL_DECISION not in tool.parts:
            tool.add(waiting.popleft().observations[0])
        counted.append(tool)
    return counted + [tool for waiting in decided.values() for tool in waiting]
