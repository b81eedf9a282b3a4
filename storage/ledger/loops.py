"""A loop is one turn of the agent. This module relates its requests to its tool calls, and summarises the loop."""

from collections import Counter
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

import msgspec

from mapping.claude_code.vocabulary import AGENT_TOOLS, FINAL_STOP_REASONS, MESSAGE_TOOL, WORKFLOW_TOOL
from mapping.model import record
from mapping.model.durations import MILLISECOND, SECOND
from storage.ledger import dimensions, measures
from storage.ledger.calls import Call, flag_possible_duplicates
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import EVENT, SOURCE_NAMES, TRANSCRIPT, StoredRecord, address_of
from storage.ledger.intervals import TimeRange
from storage.ledger.measures import AT, GAPS, TIME_PARTS, Fact, Vector
from storage.ledger.membership import Group
from storage.ledger.tool_calls import ToolCall, time_tools
from storage.ledger.tool_joining import find_askers, keep_best_source
from storage.ledger.turns import TURN_PARTS, TimeSplit, TurnAnalysis, TurnOutcome, TurnTime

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


class Place(NamedTuple):
    """The session and the dimensions that an amount counts under."""

    session: str
    dimensions: Dimensions


class Work:
    """The requests and tool calls of a loop, or one thing outside any loop, with the place and the fact of each."""

    def __init__(
        self,
        members: Sequence[StoredRecord],
        calls: Sequence[Call] = (),
        tools: Sequence[ToolCall] = (),
        group: Group | None = None,
    ) -> None:
        self.members, self.calls, self.tools = members, calls, tools
        self.link = group.link if group else None
        self.session = group.session if group else None
        self.context = dimensions.of_loop(members)
        self.places: dict[Call | ToolCall, Place] = {}
        self.fact_of: dict[Call | ToolCall, Fact] = {}
        for call in calls:
            self.places[call] = place = self._place_of_call(call)
            self.fact_of[call] = measures.of_call(call, *place, self.link)
        for tool in tools:
            self.places[tool] = place = self._place_of_tool(tool)
            self.fact_of[tool] = measures.of_tool_call(tool, *place, self.link)
        self.facts = list(self.fact_of.values())
        # A loop itself counts, with its hooks, under the model and settings of its main thread's first request.
        first = next((call for call in calls if call.is_main), calls[0] if calls else None)
        session = self.session or (members[0].fields.session if members else None)
        self.place = Place(session or "", self._dimensions_like(first, members))

    def _place_of_call(self, call: Call) -> Place:
        session = call.fields.session or call.observations[0].fields.session
        if call.sources == {TRANSCRIPT}:
            session = self.session or session  # a fork in mid-turn finishes a turn of the original session
        return Place(session or self.session or "", dimensions.of_call(call, self.context))

    def _place_of_tool(self, tool: ToolCall) -> Place:
        asker = tool.asked_by
        session = self.session or tool.fields.session or (asker.fields.session if asker else None)
        return Place(session or "", dimensions.of_tool_call(tool, self._dimensions_like(asker, tool.observations)))

    def _dimensions_like(self, call: Call | None, observations: Sequence[StoredRecord]) -> Dimensions:
        """What is no request counts under a request's dimensions. With no request, it knows only its client."""
        if call:
            return (self.places.get(call) or self._place_of_call(call)).dimensions
        return dimensions.changed(self.context, client_version=observations[0].record.version if observations else None)


class FoldedLoop(Work):
    """The work of a loop, with the loop's own time, fact and summary."""

    def __init__(self, group: Group, calls: list[Call], tools: list[ToolCall]) -> None:
        self.group = group
        group.members.sort(key=address_of)
        flag_possible_duplicates(calls)
        tools, unjoined = keep_best_source(tools)
        tools.sort(key=lambda tool: (tool.time, tool.id or ""))
        find_askers(calls, tools)
        time_tools(tools, calls)
        self.turn = TurnAnalysis(group.root.interval if group.root else None, group.members, calls, tools)
        # The steps above correct the calls and tool calls, so their facts come only now.
        super().__init__(group.members, calls, tools, group)
        own = Fact(group.members[0].record.time, *self.place, self._own_measures(unjoined), loop=group.link)
        self.facts.append(own)
        self.summary = self._summary(measures.total(fact.measures for fact in self.facts))
        _add_values_for_medians(own, self.summary)
        self.tags = self._tags()

    def _tags(self) -> set[str]:
        """Return every name and value by which a filter finds the loop."""
        summary = self.summary
        pairs = [pair for own in {fact.dimensions for fact in self.facts} for pair in own]
        pairs += [("outcome", call.outcome) for call in self.calls if call.trusted]
        for tool, outcome in {(tool.name, tool.outcome) for tool in self.tools if not tool.is_lost}:
            pairs += (("outcome", outcome), ("tool", f"{tool} {outcome}"))
        pairs += [("gap", gap) for gap in GAPS if summary.measures[AT[f"gap_{gap}"]]]
        pairs += [("kind", summary.kind), ("turn_outcome", summary.outcome or "unknown")]
        if summary.time and summary.time.permission_wait:
            pairs.append(("waited", "yes"))
        if self.calls or self.tools:
            pairs.append(("work", "yes"))
        return set(starmap(tag, set(pairs)))

    def _own_measures(self, unjoined: bool) -> Vector:
        vector = measures.one_fact()
        vector[AT["loops"]] = 1
        vector[AT["gap_unjoined"]] = int(unjoined or _has_nameless_subagent(self))
        vector[AT["gap_subagent_missing"]] = _missing_subagents(self)
        # Calls and tool calls count their own conflicts.
        of_work = {each for step in self.places for each in step.observations}
        vector[AT["gap_conflict"]] = int(any(each.conflicted and each not in of_work for each in self.members))
        if time := self.turn.time:
            vector[AT["timed_loops"]] = 1
            vector[AT["estimated_loops"]] = int(time.basis != "spans")
            vector[AT["wait_unknown_loops"]] = int(time.permission_wait is None or time.tool_includes_wait)
            vector[AT["hooks_known_loops"]] = int(time.hooks is not None)
            for part in TURN_PARTS:
                vector[AT[f"turn_{part}_ms"]] = getattr(time, part) or 0
        if measured := self.turn.measured:
            vector[AT["rooted_loops"]] = 1
            for part in TIME_PARTS:
                vector[AT[f"{part}_ms"]] = round(getattr(measured, part) / MILLISECOND)
        else:
            vector[AT["untimed_loops"]] = int(bool(self.calls or self.tools))
            vector[AT["gap_root_missing"]] = int(self.group.first_span is not None)
        return vector

    def _summary(self, totals: list[int]) -> LoopSummary:
        members, turn, root = self.members, self.turn, self.group.root and self.group.root.record
        kind, command, prompt_line = _opening(members)
        traced = root or next((member.record for member in members if member.record.trace_id), None)
        seems_over = turn.outcome or turn.seems_answered or (kind == "command" and (root or not self.calls))
        lacks_records = any(totals[AT[f"gap_{gap}"]] for gap in ("conflict", "root_missing", "subagent_missing"))
        return LoopSummary(
            link=self.group.link,
            kind=kind,
            command=command,
            session=self.session,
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
            settled=bool(seems_over) and not lacks_records and not self._has_open_work(),
            compactions=turn.compactions,
            measures=totals,
            models=sorted({model for call in self.calls if (model := call.model)}),
            tools=dict(Counter(tool.name for tool in self.tools if not tool.is_lost).most_common()),
            context=self.context,
        )

    def _has_open_work(self) -> bool:
        """Whether a tool call or a subagent has not ended, or an export seems to be missing."""
        tools, is_stopped = self.tools, self.turn.outcome == "stopped"
        last_calls = {call.fields.agent_id: call for call in self.calls if call.is_main or call.fields.agent_id}
        last_main = last_calls.pop(None, None)
        # A stop abandons the last response's tools. If none began, a hook may have deferred one to a later process.
        abandoned = {tool for tool in tools if is_stopped and tool.asked_by is last_main}
        if is_stopped and not abandoned:
            return True
        if any(tool.name == WORKFLOW_TOOL or (tool.outcome == "unknown" and tool not in abandoned) for tool in tools):
            return True
        if any(member.fields.sequence is not None for member in self.members):  # the client sends log events
            if last_main and EVENT not in last_main.sources:
                return True  # older clients give the cost only in events
            ended = sum(member.record.type == record.SUBAGENT_COMPLETED for member in self.members)
        elif self._lacks_first_spans():
            return True
        else:
            ended = sum(call.fields.stop_reason in FINAL_STOP_REASONS for call in last_calls.values())
        launches = sum(tool.name in (*AGENT_TOOLS, MESSAGE_TOOL) and tool.outcome == "success" for tool in tools)
        return ended < max(launches, len(last_calls))

    def _lacks_first_spans(self) -> bool:
        """Spans have no numbers, so only a late first request shows that an earlier export is missing."""
        starts = [call.start for call in self.calls if call.trusted]
        return bool(self.turn.root and starts and min(starts) > self.turn.root.start + _EXPORT_PERIOD)


def _add_values_for_medians(fact: Fact, summary: LoopSummary) -> None:
    """A command that asks no model is left out, since it would pull the medians towards zero."""
    totals = summary.measures
    fact.outcome = summary.outcome or "unknown"
    if totals[AT["cost_reported"]] or totals[AT["cost_estimated"]]:
        fact.turn_cost = totals[AT["cost"]]
    if totals[AT["requests"]] and summary.time:
        fact.turn_ms, fact.wait_ms = summary.time.total, summary.time.permission_wait


def tag(name: str, value: str) -> str:
    # Stored values hold no control characters, so no value can pass for another tag.
    return f"\x1f{name}={value}\x1f"


def _missing_subagents(work: Work) -> int:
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


def _has_nameless_subagent(work: Work) -> bool:
    """The log events of older clients do not say which subagent made a request, or used a tool."""
    nameless = (call for call in work.calls if call.sources == {EVENT} and not call.fields.agent_id)
    return any((call.fields.query_source or "").startswith("agent.") for call in nameless)


def _may_be_of_any_subagent(call: Call) -> bool:
    """The telemetry of older clients has no agent ids."""
    source = call.fields.query_source
    has_no_id = TRANSCRIPT not in call.sources and call.fields.agent_id is None
    return has_no_id and (source is None or "agent" in source)


def _opening(members: Sequence[StoredRecord]) -> tuple[str, str | None, str | None]:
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
