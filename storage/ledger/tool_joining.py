"""Joins the observations of each tool call, so that the tool call counts once.

Each wrapper span starts a tool call, and takes in its child spans. *Mentions* then join by tool-use id: the reports
of events and transcripts (a decision or a result), and the response that asked for the tool. A mention that finds no
tool call starts one. The end of this file handles Claude Code 2.1.100 to 2.1.140, whose observations lack the ids.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from mapping.filter.checks import OTHER, is_global_id
from mapping.model import keys, record
from mapping.model.durations import MILLISECOND
from storage.ledger.calls import JOIN_WINDOW, Call
from storage.ledger.evidence import EVENT, SPAN, TRANSCRIPT, StoredRecord, stored_record
from storage.ledger.intervals import around, nearest, time_of
from storage.ledger.links import SAME_MOMENT, SpanRef, parent_ref_of, ref_of, scoped
from storage.ledger.tool_calls import ToolCall

_CHILDREN = (record.EXECUTION, record.PERMISSION_WAIT)
# Results come first, since a decision is matched to the result that follows the decision.
_REPORTS = (record.TOOL_RESULT, record.TOOL_COMPLETED, record.TOOL_DECISION)
_AT_ONCE = 5 * MILLISECOND  # two records that the client writes at one moment differ by a millisecond or two


class _Ask(NamedTuple):
    """A response's request for a tool, as a transcript shows it."""

    time: int
    call: Call
    name: str


@dataclass
class _SameId:
    """The wrapper spans and mentions with one tool-use id: one tool call, unless a gateway repeats the id."""

    id: str
    tools: list[ToolCall] = field(default_factory=list)
    reports: list[StoredRecord] = field(default_factory=list)
    asks: list[_Ask] = field(default_factory=list)

    def repeats(self) -> bool:
        if len(self.tools) > 1 or len(self.asks) > 1:
            return True
        # A deferred tool is decided twice, and its transcript may hold two results. With a vendor's id, only a second
        # result event therefore shows a second tool call.
        telling = [each for each in self.reports if each.record.type == record.TOOL_RESULT or not is_global_id(self.id)]
        distinct = {(each.record.type, each.time, each.fields.sequence) for each in telling}
        return len(distinct) > len({each.record.type for each in telling})


def join_tool_calls(observations: Sequence[StoredRecord], calls: Sequence[Call]) -> list[ToolCall]:
    wrappers: dict[SpanRef, ToolCall] = {}
    children, reports = [], []
    for observation in observations:
        item = observation.record
        if item.type == record.TOOL:
            ref = ref_of(item)
            if ref not in wrappers:
                wrappers[ref] = ToolCall(item.end, observation.fields.tool_use_id)
            wrappers[ref].add(observation)
        elif item.type in _CHILDREN:
            children.append(observation)
        elif item.type in _REPORTS:
            reports.append(observation)
    orphans = _attach_children(children, wrappers)
    tools = _join_mentions(list(wrappers.values()), reports, calls)
    if orphans:
        _adopt(orphans, [tool for tool in tools if not tool.has_wrapper])
    return tools


def _attach_children(children: list[StoredRecord], wrappers: dict[SpanRef, ToolCall]) -> list[StoredRecord]:
    """Add each wait and execution span to its wrapper's tool call. Return the spans whose wrapper is missing."""
    orphans, misplaced = [], []
    for child in children:
        tool = wrappers.get(parent_ref_of(child.record))
        if tool is None:
            orphans.append(child)
        elif _is_misplaced(child, tool):
            misplaced.append((child, tool))
        else:
            tool.add(child)
            tool.id = tool.id or child.fields.tool_use_id
    if misplaced:
        _repair_executions(misplaced, wrappers.values())
    return orphans


def _join_mentions(wrapped: list[ToolCall], reports: list[StoredRecord], calls: Sequence[Call]) -> list[ToolCall]:
    if not reports and not any(TRANSCRIPT in call.sources for call in calls):
        return wrapped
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
            _add_mention(tools[-1], report)
    for call in calls:
        messages = [each for each in call.observations if each.source == TRANSCRIPT]
        for id, name in _tools_asked_for(messages):
            same_id(id, messages[0]).asks.append(_Ask(messages[0].time, call, name))
    for group in by_id.values():
        tools += _as_several(group) if group.repeats() else [_as_one(group)]
    return tools


def _tools_asked_for(messages: list[StoredRecord]) -> Iterable[tuple[str, str]]:
    """Return each tool use's id and tool. A message that was read while it grew has some uses in each reading."""
    readings = [
        reading
        for message in messages
        for reading in (message, *message.other_readings)
        if reading.record.profile == message.record.profile
    ]
    uses = _uses(readings[0]) if readings else ()
    for reading in readings[1:]:
        uses = (Counter(uses) | Counter(_uses(reading))).elements()
    return uses


def _uses(message: StoredRecord) -> Iterable[tuple[str, str]]:
    return zip(message.fields.asked_tool_ids, message.fields.asked_tools, strict=False)


def _as_one(group: _SameId) -> ToolCall:
    mentions: list[StoredRecord | _Ask] = [*group.reports, *group.asks]
    tool = group.tools[0] if group.tools else ToolCall(mentions[0].time, group.id)
    for mention in mentions:
        _add_mention(tool, mention)
    return tool


def _add_mention(tool: ToolCall, mention: StoredRecord | _Ask) -> None:
    if isinstance(mention, _Ask):
        tool.asked_by, tool.asked_name = mention.call, mention.name
        return
    tool.add(mention)
    if not tool.has_wrapper and mention.record.type != record.TOOL_DECISION:
        tool.time = mention.time


def _as_several(group: _SameId) -> list[ToolCall]:
    """Give each tool call one mention of each kind, the closest in time first. A mention left over starts another."""
    tools = list(group.tools)
    kinds: list[Sequence[StoredRecord | _Ask]] = [
        [report for report in group.reports if report.record.type == type] for type in _REPORTS
    ]
    for mentions in [*kinds, group.asks]:
        tools.sort(key=time_of)
        free_mentions, free_tools = dict(enumerate(mentions)), set(tools)
        pairs = [
            (abs(tool.time - mention.time), number, tool)
            for number, mention in free_mentions.items()
            for tool in around(tools, mention.time)
            if _may_belong_to(mention, tool)
        ]
        for _, number, tool in sorted(pairs, key=lambda pair: pair[:2]):
            if number in free_mentions and tool in free_tools:
                free_tools.remove(tool)
                _add_mention(tool, free_mentions.pop(number))
        for mention in free_mentions.values():
            tools.append(ToolCall(mention.time, group.id))
            _add_mention(tools[-1], mention)
    return tools


def _may_belong_to(mention: StoredRecord | _Ask, tool: ToolCall) -> bool:
    name = mention.name if isinstance(mention, _Ask) else mention.fields.tool
    if name not in (None, OTHER, tool.name) and tool.name != OTHER:
        return False
    # An ask and a decision come before the end of their tool call, and a result comes near the end.
    if isinstance(mention, _Ask):
        return mention.time <= tool.time + SAME_MOMENT
    if mention.record.type != record.TOOL_DECISION:
        return abs(mention.time - tool.time) <= JOIN_WINDOW
    is_refusal = mention.fields.outcome == "denied"
    return mention.time <= tool.time + SAME_MOMENT and not (is_refusal and tool.outcome == "success")


def _adopt(orphans: list[StoredRecord], unwrapped: list[ToolCall]) -> None:
    """Add a wait or an execution whose wrapper never came to a tool call that other sources know.

    The span names the tool call by its tool-use id, or else a decision event of the tool call points at the span.
    """
    by_name: dict[object, list[ToolCall]] = {}
    for tool in sorted(unwrapped, key=time_of):
        if tool.id:
            by_name.setdefault(scoped(tool.id, tool.first_observation.fields.session), []).append(tool)
        if decision := tool.parts.get(record.TOOL_DECISION):
            by_name[decision.record.trace_id, decision.record.span_id] = [tool]
    for orphan in orphans:
        id, item = orphan.fields.tool_use_id, orphan.record
        owners = by_name.get(id and scoped(id, orphan.fields.session)) or by_name.get((item.trace_id, item.span_id))
        if owners:
            min(around(owners, orphan.time), key=lambda tool: abs(tool.time - orphan.time)).add(orphan)


def _is_misplaced(child: StoredRecord, parent: ToolCall) -> bool:
    """Old clients may hang a parallel tool's execution under the wrong wrapper. The right wrapper ends with it."""
    return not parent.id and child.record.type == record.EXECUTION and abs(parent.time - child.time) > _AT_ONCE


def _repair_executions(misplaced: list[tuple[StoredRecord, ToolCall]], wrapped: Iterable[ToolCall]) -> None:
    """Give each misplaced execution to the sibling of its parent that ended at the same moment, if there is one."""
    siblings: dict[tuple[bytes, bytes], list[ToolCall]] = {}
    for tool in sorted(wrapped, key=time_of):
        wrapper = tool.observations[0].record
        siblings.setdefault((wrapper.trace_id, wrapper.parent_span_id), []).append(tool)
    for execution, parent in misplaced:
        wrapper = parent.observations[0].record
        own = nearest(siblings[wrapper.trace_id, wrapper.parent_span_id], execution.time, _lacks_execution)
        (own if own and abs(own.time - execution.time) <= _AT_ONCE else parent).add(execution)


def _lacks_execution(tool: ToolCall) -> bool:
    return not tool.id and record.EXECUTION not in tool.parts


def keep_best_source(tools: list[ToolCall]) -> tuple[list[ToolCall], bool]:
    """Return the tool calls that count for one loop, and whether some observations could not be joined.

    Without ids, each source yields its own copy of a tool call, so only the copies of the best source count.
    """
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
    """Tell the spans' tool calls who decided. A wait span may not say, but the decision event at its end does."""
    decisions = sorted((part for tool in others if (part := tool.parts.get(record.TOOL_DECISION))), key=time_of)
    for tool in spanned:
        wait = tool.parts.get(record.PERMISSION_WAIT)
        if wait is None or tool.decided_by:
            continue
        own = nearest(decisions, wait.time, lambda part: part.fields.tool == tool.name)  # noqa: B023
        last = nearest(decisions, wait.time, bool)
        if own and abs(own.time - wait.time) <= _AT_ONCE:
            tool.trust(own)
        elif last and wait.record.time <= last.time <= wait.time + _AT_ONCE:
            # Among parallel tools, a wait can end late, or with another tool's decision. So only the decider is lent.
            tool.trust(_with_only(last, keys.DECIDED_BY, last.fields.decided_by or "unknown"))


def _lend_ids(spanned: list[ToolCall], others: list[ToolCall]) -> None:
    """Tell the spans' tool calls what only a transcript knows: the id, the asking request and a launched subagent."""
    asked = sorted((tool for tool in others if tool.asked_by), key=time_of)
    lent: set[ToolCall] = set()
    for tool in sorted((tool for tool in spanned if not tool.id), key=time_of):
        twin = nearest(asked, tool.time, lambda other: other.name == tool.name and other not in lent)  # noqa: B023
        if twin and abs(twin.time - tool.time) <= SAME_MOMENT:
            lent.add(twin)
            tool.id, tool.asked_by = twin.id, twin.asked_by
            if (result := twin.parts.get(record.TOOL_COMPLETED)) and (agent := result.fields.launched_agent):
                tool.trust(_with_only(result, keys.LAUNCHED_AGENT, agent))


def _with_only(observation: StoredRecord, key: str, value: str) -> StoredRecord:
    return stored_record(replace(observation.record, attributes={key: value}), observation.digest)


def _pair_decisions(tools: list[ToolCall]) -> list[ToolCall]:
    """A decision and the next result of that tool are one tool call, if both or neither report a denial."""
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
