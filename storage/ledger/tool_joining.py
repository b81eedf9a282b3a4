"""Joins the observations of each tool call, so that the tool call counts once.

Each wrapper span, with its child spans, starts as a tool call of its own. So does each *mention*: the report of an
event or a transcript (a decision or a result), and the ask of a response. These then join by tool-use id. The end of
this file handles Claude Code 2.1.100 to 2.1.140, whose observations lack the ids.
"""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter

from msgspec.structs import replace

from mapping.filter.checks import OTHER, is_global_id
from mapping.model import record
from mapping.model.durations import MILLISECOND
from storage.ledger.calls import JOIN_WINDOW, Call
from storage.ledger.evidence import EVENT, SPAN, TRANSCRIPT, StoredRecord
from storage.ledger.intervals import around, grouped, nearest, time_of
from storage.ledger.links import SAME_MOMENT, SpanRef, parent_ref_of, ref_of, scoped
from storage.ledger.tool_calls import ToolCall

_CHILDREN = (record.EXECUTION, record.PERMISSION_WAIT)
# Results come first, since a decision is matched to the result that follows the decision.
_REPORTS = (record.TOOL_RESULT, record.TOOL_COMPLETED, record.TOOL_DECISION)
_ASK = "ask"  # a response's request for a tool, as a transcript shows it; it has no record of its own
_AT_ONCE = 5 * MILLISECOND  # two records that the client writes at one moment differ by a millisecond or two


def join_tool_calls(observations: Sequence[StoredRecord], calls: Sequence[Call]) -> list[ToolCall]:
    spans = [each for each in observations if each.record.type == record.TOOL]
    wrappers = {ref: _tool_call_of(*same) for ref, same in grouped(spans, lambda span: ref_of(span.record)).items()}
    orphans = _attach_children([each for each in observations if each.record.type in _CHILDREN], wrappers)
    reports = [_tool_call_of(each) for each in observations if each.record.type in _REPORTS]
    tools = _join_by_id([*wrappers.values(), *reports], calls)
    if orphans:
        _adopt(orphans, [tool for tool in tools if not tool.has_wrapper])
    return tools


def _tool_call_of(*observations: StoredRecord) -> ToolCall:
    return ToolCall(observations[0].time, observations[0].fields.tool_use_id, observations)


def _kind_of(unjoined: ToolCall) -> str:
    return unjoined.observations[0].record.type if unjoined.observations else _ASK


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


def _join_by_id(seen: list[ToolCall], calls: Sequence[Call]) -> list[ToolCall]:
    by_id = grouped(seen, lambda tool: tool.id and scoped(tool.id, tool.observations[0].fields.session))
    for call in calls:
        messages = [each for each in call.observations if each.source == TRANSCRIPT]
        for id, name in _tools_asked_for(messages):
            ask = ToolCall(messages[0].time, id)
            ask.asked_by, ask.asked_name = call, name
            by_id[scoped(id, messages[0].fields.session)].append(ask)
    tools = by_id.pop(None, [])  # these have no id to join by
    for same_id in by_id.values():
        tools += _as_several(same_id) if _id_repeats(same_id) else [reduce(ToolCall.absorb, same_id)]
    return tools


def _tools_asked_for(messages: list[StoredRecord]) -> Iterable[tuple[str, str]]:
    """Return each tool use's id and tool. A message that was read while it grew has some uses in each reading."""
    uses: Counter[tuple[str, str]] = Counter()
    for message in messages:
        for reading in (message, *message.other_readings):
            if reading.record.profile == message.record.profile:
                uses |= Counter(zip(reading.fields.asked_tool_ids, reading.fields.asked_tools, strict=False))
    return uses.elements()


def _id_repeats(same_id: list[ToolCall]) -> bool:
    """Whether a gateway has given one id to several tool calls."""
    by_kind = grouped(same_id, _kind_of)
    if len(by_kind[record.TOOL]) > 1 or len(by_kind[_ASK]) > 1:
        return True
    # A deferred tool is decided twice, and its transcript may hold two results. With a vendor's id, only a second
    # result event therefore shows a second tool call.
    telling = [record.TOOL_RESULT] if is_global_id(same_id[0].id or "") else _REPORTS
    moments = ({(each.time, each.observations[0].fields.sequence) for each in by_kind[kind]} for kind in telling)
    return any(len(of_one_kind) > 1 for of_one_kind in moments)


def _as_several(same_id: list[ToolCall]) -> list[ToolCall]:
    """Give each tool call one mention of each kind, the closest in time first. A mention left over starts another."""
    by_kind = grouped(same_id, _kind_of)
    tools = by_kind[record.TOOL]
    for kind in (*_REPORTS, _ASK):
        tools.sort(key=time_of)
        pairs = [(each, tool) for each in by_kind[kind] for tool in around(tools, each.time) if _may_join(each, tool)]
        joined: set[ToolCall] = set()
        for mention, tool in sorted(pairs, key=lambda pair: abs(pair[0].time - pair[1].time)):
            if mention not in joined and tool not in joined:
                joined |= {mention, tool}
                tool.absorb(mention)
        tools += [mention for mention in by_kind[kind] if mention not in joined]
    return tools


def _may_join(mention: ToolCall, tool: ToolCall) -> bool:
    kind, said = _kind_of(mention), mention.first_observation.fields
    if (mention.asked_name or said.tool) not in (None, OTHER, tool.name) and tool.name != OTHER:
        return False
    if kind == record.TOOL_DECISION and said.outcome == "denied" and tool.outcome == "success":
        return False
    # An ask and a decision come before the end of their tool call, and a result comes near the end.
    if kind in (_ASK, record.TOOL_DECISION):
        return mention.time <= tool.time + SAME_MOMENT
    return abs(mention.time - tool.time) <= JOIN_WINDOW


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


def find_askers(calls: list[Call], tools: list[ToolCall]) -> None:
    """Find the request that asked for each tool, where no transcript shows the request.

    That is the request that the tool call's events name, or else the last request that the same agent began before.
    """
    by_request = {call.fields.request_id: call for call in calls if call.fields.request_id}
    in_conversation = [call for call in calls if call.is_main or (call.fields.agent_id and not call.fields.part_of)]
    by_agent = grouped(sorted(in_conversation, key=attrgetter("start")), lambda call: call.fields.agent_id)
    for tool in tools:
        if tool.asked_by and tool.asked_by.trusted:
            continue
        tool.asked_by = by_request.get(tool.fields.request_id or "")
        if tool.asked_by is None and tool.observations and (of_agent := by_agent.get(tool.fields.agent_id)):
            at = bisect_right(of_agent, tool.observations[0].record.time, key=attrgetter("start"))
            tool.asked_by = of_agent[max(at - 1, 0)]


def _is_misplaced(child: StoredRecord, parent: ToolCall) -> bool:
    """Old clients may hang a parallel tool's execution under the wrong wrapper. The right wrapper ends with it."""
    return not parent.id and child.record.type == record.EXECUTION and abs(parent.time - child.time) > _AT_ONCE


def _repair_executions(misplaced: list[tuple[StoredRecord, ToolCall]], wrapped: Iterable[ToolCall]) -> None:
    """Give each misplaced execution to the sibling of its parent that ended at the same moment, if there is one."""
    siblings = grouped(sorted(wrapped, key=time_of), lambda tool: parent_ref_of(tool.observations[0].record))
    for execution, parent in misplaced:
        own = nearest(siblings[parent_ref_of(parent.observations[0].record)], execution.time, _lacks_execution)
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
        elif last and wait.record.time <= last.time <= wait.time + _AT_ONCE and last.fields.decided_by != "unknown":
            # Among parallel tools, a wait can end late, or with another tool's decision. So only the decider is lent.
            tool.decided_by = last.fields.decided_by


def _lend_ids(spanned: list[ToolCall], others: list[ToolCall]) -> None:
    """Tell the spans' tool calls what only a transcript knows: the id, the asking request and a launched subagent."""
    asked = sorted((tool for tool in others if tool.asked_by), key=time_of)
    lent: set[ToolCall] = set()
    for tool in sorted((tool for tool in spanned if not tool.id), key=time_of):
        twin = nearest(asked, tool.time, lambda other: other.name == tool.name and other not in lent)  # noqa: B023
        if twin and abs(twin.time - tool.time) <= SAME_MOMENT:
            lent.add(twin)
            tool.id, tool.asked_by = twin.id, twin.asked_by
            tool.fields = replace(tool.fields, launched_agent=twin.fields.launched_agent)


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
