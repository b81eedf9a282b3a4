"""Joins the observations of each tool call."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from mapping.filter.checks import OTHER, is_global_id
from mapping.model import keys, record
from storage.ledger.calls import Call
from storage.ledger.evidence import EVENT, SPAN, TRANSCRIPT, StoredRecord, stored_record
from storage.ledger.intervals import around, nearest
from storage.ledger.links import SAME_MOMENT, SpanRef, scoped
from storage.ledger.tool_calls import ToolCall

_CHILDREN = (record.EXECUTION, record.PERMISSION_WAIT)
# Those that tell the end come first, since a decision is matched to the end that follows it.
_REPORTS = (record.TOOL_RESULT, record.TOOL_COMPLETED, record.TOOL_DECISION)
_TEN_MINUTES = 600 * 10**9
_time = attrgetter("time")


class _Ask(NamedTuple):
    """A transcript's word that a response asked for a tool."""

    time: int
    call: Call
    name: str


@dataclass
class _SameId:
    """All that names one tool-use id. It is one tool call, unless a gateway repeats the id."""

    id: str
    tools: list[ToolCall] = field(default_factory=list)
    reports: list[StoredRecord] = field(default_factory=list)
    asks: list[_Ask] = field(default_factory=list)

    def repeats(self) -> bool:
        if len(self.tools) > 1 or len(self.asks) > 1:
            return True
        # A deferred tool is decided twice, and its result may be written twice.
        once = [each for each in self.reports if each.record.type == record.TOOL_RESULT or not is_global_id(self.id)]
        return len(once) > 1 and len({(each.record.type, each.time, each.fields.sequence) for each in once}) > len(
            {each.record.type for each in once}
        )


def join_tool_calls(observations: Sequence[StoredRecord], calls: Sequence[Call]) -> list[ToolCall]:
    wrappers: dict[SpanRef, ToolCall] = {}
    children, reports = [], []
    for observation in observations:
        item = observation.record
        if item.type == record.TOOL:
            ref = (item.namespace, item.trace_id, item.span_id)
            if ref not in wrappers:
                wrappers[ref] = ToolCall(item.end, observation.fields.tool_use_id)
            wrappers[ref].add(observation)
        elif item.type in _CHILDREN:
            children.append(observation)
        elif item.type in _REPORTS:
            reports.append(observation)
    orphans = _attach_children(children, wrappers)
    tools = list(wrappers.values())
    if reports or any(TRANSCRIPT in call.sources for call in calls):
        tools = _with_reports(tools, reports, calls)
        _adopt(orphans, [tool for tool in tools if not tool.has_wrapper] if orphans else [])
    return tools


def _attach_children(children: list[StoredRecord], wrappers: dict[SpanRef, ToolCall]) -> list[StoredRecord]:
    orphans, misplaced = [], []
    for child in children:
        item = child.record
        tool = wrappers.get((item.namespace, item.trace_id, item.parent_span_id))
        if tool is None:
            orphans.append(child)
        elif is_misplaced(child, tool):
            misplaced.append((child, tool))
        else:
            tool.add(child)
            tool.id = tool.id or child.fields.tool_use_id
    if misplaced:
        repair_executions(misplaced, wrappers.values())
    return orphans


def _with_reports(wrapped: list[ToolCall], reports: list[StoredRecord], calls: Sequence[Call]) -> list[ToolCall]:
    by_id: dict[str, _SameId] = {}

    def same_id(id: str, observation: StoredRecord) -> _SameId:
        key = scoped(id, observation.fields.session)
        return by_id.get(key) or by_id.setdefault(key, _SameId(id))

    tools = [tool for tool in wrapped if not tool.id]
    for tool in wrapped:
        if tool.id:
            same_id(tool.id, tool.observations[0]).tools.append(tool)
    for report in reports:
        if id := report.fields.tool_use_id:
            same_id(id, report).reports.append(report)
        else:
            tools.append(ToolCall(report.time, None))
            _add_report(tools[-1], report)
    for call in calls:
        for message, id, name in _tools_asked_for(call):
            same_id(id, message).asks.append(_Ask(message.time, call, name))
    for group in by_id.values():
        tools += _told_apart(group) if group.repeats() else [_as_one(group)]
    return tools


def _tools_asked_for(call: Call) -> Iterator[tuple[StoredRecord, str, str]]:
    """A message that was read while it grew has some of its tool uses in each reading."""
    messages = [each for each in call.observations if each.source == TRANSCRIPT]
    readings = [r for each in messages for r in (each, *each.other_readings) if r.record.profile == each.record.profile]
    uses = _uses(readings[0]) if readings else ()
    for reading in readings[1:]:
        uses = (Counter(uses) | Counter(_uses(reading))).elements()
    return ((messages[0], id, name) for id, name in uses)


def _uses(message: StoredRecord) -> Iterable[tuple[str, str]]:
    return zip(message.fields.asked_tool_ids, message.fields.asked_tools, strict=False)


def _as_one(group: _SameId) -> ToolCall:
    tool = group.tools[0] if group.tools else ToolCall((group.reports or group.asks)[0].time, group.id)
    for report in group.reports:
        _add_report(tool, report)
    for ask in group.asks:
        tool.asked_by, tool.asked_name = ask.call, ask.name
    return tool


def _add_report(tool: ToolCall, report: StoredRecord) -> None:
    tool.add(report)
    if not tool.has_wrapper and report.record.type != record.TOOL_DECISION:
        tool.time = report.time


def _told_apart(group: _SameId) -> list[ToolCall]:
    """Each tool call gets one mention of each kind, the closest in time first. What is left over is another call."""
    tools = list(group.tools)
    kinds: list[Sequence[StoredRecord | _Ask]] = [
        [report for report in group.reports if report.record.type == type] for type in _REPORTS
    ]
    for mentions in [*kinds, group.asks]:
        tools.sort(key=_time)
        free_mentions, free_tools = dict(enumerate(mentions)), set(tools)
        pairs = [
            (abs(tool.time - mention.time), number, tool)
            for number, mention in free_mentions.items()
            for tool in around(tools, mention.time)
            if _may_name(mention, tool)
        ]
        for _, number, tool in sorted(pairs, key=lambda pair: pair[:2]):
            if number in free_mentions and tool in free_tools:
                free_tools.remove(tool)
                _mention(tool, free_mentions.pop(number))
        for mention in free_mentions.values():
            tools.append(ToolCall(mention.time, group.id))
            _mention(tools[-1], mention)
    return tools


def _may_name(mention: StoredRecord | _Ask, tool: ToolCall) -> bool:
    name = mention.name if isinstance(mention, _Ask) else mention.fields.tool
    if name not in (None, OTHER, tool.name) and tool.name != OTHER:
        return False
    if isinstance(mention, _Ask):
        return mention.time <= tool.time + SAME_MOMENT
    if mention.record.type != record.TOOL_DECISION:
        return abs(mention.time - tool.time) <= _TEN_MINUTES
    is_refusal = mention.fields.outcome == "denied"
    return mention.time <= tool.time + SAME_MOMENT and not (is_refusal and tool.outcome == "success")


def _mention(tool: ToolCall, mention: StoredRecord | _Ask) -> None:
    if isinstance(mention, _Ask):
        tool.asked_by, tool.asked_name = mention.call, mention.name
    else:
        _add_report(tool, mention)


def _adopt(orphans: list[StoredRecord], unwrapped: list[ToolCall]) -> None:
    """A wait or an execution whose wrapper never came goes to the tool call that other sources know."""
    by_name: dict[object, list[ToolCall]] = {}
    for tool in sorted(unwrapped, key=_time):
        known = tool.observations or (tool.asked_by.observations if tool.asked_by else [])
        if tool.id and known:
            by_name.setdefault(scoped(tool.id, known[0].fields.session), []).append(tool)
        if decision := tool.parts.get(record.TOOL_DECISION):
            by_name[decision.record.trace_id, decision.record.span_id] = [tool]
    for orphan in orphans:
        id, item = orphan.fields.tool_use_id, orphan.record
        owners = by_name.get(id and scoped(id, orphan.fields.session)) or by_name.get((item.trace_id, item.span_id))
        if owners:
            min(around(owners, orphan.time), key=lambda tool: abs(tool.time - orphan.time)).add(orphan)


# Two records that the client writes at one moment differ by a millisecond or two.
_AT_ONCE = 5 * 10**6


def is_misplaced(child: StoredRecord, parent: ToolCall) -> bool:
    """The executions of parallel tools hang under each other's wrappers. An execution ends with its own."""
    return not parent.id and child.record.type == record.EXECUTION and abs(parent.time - child.time) > _AT_ONCE


def repair_executions(misplaced: list[tuple[StoredRecord, ToolCall]], wrapped: Iterable[ToolCall]) -> None:
    siblings: dict[tuple[bytes, bytes], list[ToolCall]] = {}
    for tool in sorted(wrapped, key=_time):
        wrapper = tool.observations[0].record
        siblings.setdefault((wrapper.trace_id, wrapper.parent_span_id), []).append(tool)
    for execution, parent in misplaced:
        wrapper = parent.observations[0].record
        own = nearest(siblings[wrapper.trace_id, wrapper.parent_span_id], execution.time, _lacks_execution)
        (own if own and abs(own.time - execution.time) <= _AT_ONCE else parent).add(execution)


def _lacks_execution(tool: ToolCall) -> bool:
    return not tool.id and record.EXECUTION not in tool.parts


def keep_best_source(tools: list[ToolCall]) -> tuple[list[ToolCall], bool]:
    """Return the tool calls that count for one loop, and whether some observations could not be joined."""
    if all(tool.id for tool in tools):
        return tools, False
    spanned = [tool for tool in tools if tool.has_wrapper]
    if spanned:
        others = [tool for tool in tools if not tool.has_wrapper]
        _lend_decisions(spanned, others)
        _lend_ids(spanned, others)
        return spanned, len(spanned) < len(tools)
    return _pair_decisions([tool for tool in tools if not tool.sources.isdisjoint((SPAN, EVENT))]), True


def _lend_decisions(spanned: list[ToolCall], others: list[ToolCall]) -> None:
    """A wait span may not say who decided. The decision event that ended it does."""
    decisions = sorted((part for tool in others if (part := tool.parts.get(record.TOOL_DECISION))), key=_time)
    for tool in spanned:
        wait = tool.parts.get(record.PERMISSION_WAIT)
        if wait is None or tool.decided_by:
            continue
        own = nearest(decisions, wait.time, lambda part: part.fields.tool == tool.name)  # noqa: B023
        last = nearest(decisions, wait.time, bool)
        if own and abs(own.time - wait.time) <= _AT_ONCE:
            tool.trust(own)
        elif last and wait.record.time <= last.time <= wait.time + _AT_ONCE:
            # Among parallel tools, a wait can end late, or with another's decision. So the outcome is not lent.
            only_who = {keys.DECIDED_BY: last.fields.decided_by or "unknown"}
            tool.trust(stored_record(replace(last.record, attributes=only_who), last.digest))


def _lend_ids(spanned: list[ToolCall], others: list[ToolCall]) -> None:
    """Only a transcript says which request asked for a tool, and which subagent the tool launched."""
    asked = sorted((tool for tool in others if tool.asked_by), key=_time)
    lent: set[ToolCall] = set()
    for tool in sorted((tool for tool in spanned if not tool.id), key=_time):
        twin = nearest(asked, tool.time, lambda other: other.name == tool.name and other not in lent)  # noqa: B023
        if twin and abs(twin.time - tool.time) <= SAME_MOMENT:
            lent.add(twin)
            tool.id, tool.asked_by = twin.id, twin.asked_by
            if (result := twin.parts.get(record.TOOL_COMPLETED)) and (agent := result.fields.launched_agent):
                only_whom = {keys.LAUNCHED_AGENT: agent}
                tool.trust(stored_record(replace(result.record, attributes=only_whom), result.digest))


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
