"""A loop is one turn of the agent. This module relates its requests to its tool calls, and summarises the loop."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from mapping.claude_code.vocabulary import AGENT_TOOLS, FINAL_STOP_REASONS, MESSAGE_TOOL, WORKFLOW_TOOL
from mapping.model import record
from mapping.model.durations import SECOND
from storage.ledger.calls import Call, may_be_one
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import EVENT, SOURCE_NAMES, SPAN, TRANSCRIPT, StoredRecord
from storage.ledger.intervals import TimeRange, nearest
from storage.ledger.measures import AT, Vector
from storage.ledger.membership import Group
from storage.ledger.tool_calls import ToolCall
from storage.ledger.turns import TimeSplit, TurnAnalysis, TurnOutcome, TurnTime

_EXPORT_PERIOD = 5 * SECOND


class LoopSummary(msgspec.Struct, array_like=True):
    """What a list shows of a loop. The summary is stored, so that a list needs no fold."""

    link: int  # `links.loop_id` makes the public id from it
    kind: str
    command: str | None
    session: str | None
    prompt_line: str | None  # the id of the opening line in the transcript
    trace_id: str | None
    parent_span_id: str | None
    version: str | None
    sources: list[str]
    first_seen: int
    last_seen: int
    interval: TimeRange | None  # of the root span
    measured: TimeSplit | None
    time: TurnTime | None
    outcome: TurnOutcome | None
    answered: bool  # no tool call followed the main thread's last response
    settled: bool  # the records show no work that is open or missing, though the turn's end may not have come
    compactions: int
    measures: list[int]
    models: list[str]
    tools: dict[str, int]
    context: Dimensions  # the dimensions that hold for the whole loop


@dataclass
class Work:
    """The calls and tool calls of one loop, or of no loop."""

    group: Group | None
    calls: list[Call] = field(default_factory=list)
    tools: list[ToolCall] = field(default_factory=list)


@dataclass
class FoldedLoop:
    group: Group
    calls: list[Call]
    tools: list[ToolCall]
    turn: TurnAnalysis
    summary: LoopSummary
    tags: set[str]  # what the list's filters match


def tag(name: str, value: str) -> str:
    # Stored values hold no control characters, so no value can pass for another tag.
    return f"\x1f{name}={value}\x1f"


def flag_possible_duplicates(calls: list[Call]) -> None:
    """Flag each call that did not join a call from a better source, but may still be the same request."""
    if len({frozenset(call.sources) for call in calls}) < 2:
        return
    for call in calls:
        best = min(call.sources)
        if best != SPAN and call.trusted:
            twin = nearest(calls, call.time, lambda other: min(other.sources) < best and may_be_one(call, other))  # noqa: B023
            call.doubtful |= twin is not None


def find_askers(calls: list[Call], tools: list[ToolCall]) -> None:
    """Find the request that asked for each tool, where no transcript shows the request.

    That is the request that the tool call's events name, or else the last request that the same agent began before.
    """
    by_request = {call.fields.request_id: call for call in calls if call.fields.request_id}
    by_agent: dict[str | None, list[Call]] = {}
    in_conversation = [call for call in calls if call.is_main or (call.fields.agent_id and not call.fields.part_of)]
    for call in sorted(in_conversation, key=_start_of):
        by_agent.setdefault(call.fields.agent_id, []).append(call)
    for tool in tools:
        if tool.asked_by and tool.asked_by.trusted:
            continue
        tool.asked_by = by_request.get(tool.fields.request_id or "")
        if tool.asked_by is None and tool.observations and (of_agent := by_agent.get(tool.fields.agent_id)):
            at = bisect_right(of_agent, tool.observations[0].record.time, key=_start_of)
            tool.asked_by = of_agent[max(at - 1, 0)]


def _start_of(call: Call) -> int:
    return call.trusted[0].record.time


def missing_subagents(work: Work) -> int:
    """Count the subagents that were launched, and of which no request was seen."""
    # Events alone may put a background subagent's requests into a later loop.
    launches = [tool for tool in work.tools if tool.name in AGENT_TOOLS and tool.sources != {EVENT}]
    launches = [tool for tool in launches if tool.outcome not in ("denied", "failure")]
    if not launches or any(map(_may_be_of_any_subagent, work.calls)):
        return 0
    seen = {call.fields.agent_id for call in work.calls} - {None}
    named = {tool.fields.launched_agent for tool in launches} - {None}
    unnamed = sum(tool.fields.launched_agent is None for tool in launches)
    return len(named - seen) + max(0, unnamed - len(seen - named))


def has_nameless_subagent(work: Work) -> bool:
    """The log events of older clients do not say which subagent made a request, or used a tool."""
    nameless = (call for call in work.calls if call.sources == {EVENT} and not call.fields.agent_id)
    return any((call.fields.query_source or "").startswith("agent.") for call in nameless)


def _may_be_of_any_subagent(call: Call) -> bool:
    """The telemetry of older clients has no agent ids."""
    source = call.fields.query_source
    has_no_id = TRANSCRIPT not in call.sources and call.fields.agent_id is None
    return has_no_id and (source is None or "agent" in source)


def _lacks_first_spans(group: Group, work: Work) -> bool:
    """Spans have no numbers, so only a late first request shows that an earlier export is missing."""
    starts = [_start_of(call) for call in work.calls if call.trusted]
    return bool(group.root and starts and min(starts) > group.root.record.time + _EXPORT_PERIOD)


def _has_open_work(group: Group, work: Work, outcome: TurnOutcome | None) -> bool:
    """Whether a tool call or a subagent has not ended, or an export seems to be missing."""
    last_calls = {call.fields.agent_id: call for call in work.calls if call.is_main or call.fields.agent_id}
    last_main = last_calls.pop(None, None)
    # A stop abandons the last response's tools. If none of them began, a hook may have deferred one to a later process.
    abandoned = {tool for tool in work.tools if outcome == "stopped" and tool.asked_by is last_main}
    if outcome == "stopped" and not abandoned:
        return True
    if any(tool.name == WORKFLOW_TOOL or (tool.outcome == "unknown" and tool not in abandoned) for tool in work.tools):
        return True
    if any(member.fields.sequence is not None for member in group.members):  # the client sends log events
        if last_main and EVENT not in last_main.sources:
            return True  # older clients give the cost only in events
        ended = sum(member.record.type == record.SUBAGENT_COMPLETED for member in group.members)
    elif _lacks_first_spans(group, work):
        return True
    else:
        ended = sum(call.fields.stop_reason in FINAL_STOP_REASONS for call in last_calls.values())
    launches = sum(tool.name in (*AGENT_TOOLS, MESSAGE_TOOL) and tool.outcome == "success" for tool in work.tools)
    return ended < max(launches, len(last_calls))


def summarise(group: Group, work: Work, turn: TurnAnalysis, measures: Vector, context: Dimensions) -> LoopSummary:
    members, root = group.members, group.root and group.root.record
    kind, command, prompt_line = _opening(members)
    traced = root or next((member.record for member in members if member.record.trace_id), None)
    seems_over = turn.outcome or turn.seems_answered or (kind == "command" and (root or not work.calls))
    lacks_records = any(measures[AT[f"gap_{gap}"]] for gap in ("conflict", "root_missing", "subagent_missing"))
    return LoopSummary(
        link=group.link,
        kind=kind,
        command=command,
        session=group.session,
        prompt_line=prompt_line,
        trace_id=traced.trace_id.hex() if traced else None,
        parent_span_id=(root and root.parent_span_id.hex()) or None,
        version=(root or members[0].record).version,
        sources=[SOURCE_NAMES[source] for source in sorted({member.source for member in members})],
        first_seen=members[0].record.time,
        last_seen=max(member.time for member in members),
        interval=turn.root,
        measured=turn.measured,
        time=turn.time,
        outcome=turn.outcome,
        answered=turn.seems_answered,
        settled=bool(seems_over) and not lacks_records and not _has_open_work(group, work, turn.outcome),
        compactions=turn.compactions,
        measures=list(measures),
        models=sorted({model for call in work.calls if (model := call.model)}),
        tools=dict(Counter(tool.name for tool in work.tools if not tool.is_lost).most_common()),
        context=context,
    )


def _opening(members: list[StoredRecord]) -> tuple[str, str | None, str | None]:
    """Return the loop's kind, its command, and the id of its opening transcript line."""
    trusted = [member for member in members if not member.conflicted]
    prompts = (each.fields for each in trusted if each.record.type == record.USER_PROMPT and not each.fields.delivery)
    live = next(prompts, None)
    history = next((each.fields for each in trusted if each.fields.turn_id), None)
    line = (live and live.line_id) or (history.turn_id if history else None)
    if live and (live.command or live.command_source):
        return "command", live.command, line
    # Only a transcript tells a background notice from a typed prompt.
    kind = (history and history.turn_kind) or ("prompt" if live else "unknown")
    return kind if kind in ("prompt", "command") else "unknown", None, line
