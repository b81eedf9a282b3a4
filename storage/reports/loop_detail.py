"""One loop in full. The loop is folded again from its records, so that its parts take no room in the store."""

from collections.abc import Sequence
from typing import Any

from typing_extensions import TypedDict

from mapping.canonical import rfc3339, to_json
from mapping.claude_code.vocabulary import AGENT_TOOLS
from mapping.model import record
from storage.ledger import intervals, measures
from storage.ledger.calls import Call
from storage.ledger.dimensions import agent_of
from storage.ledger.evidence import EVENT, SOURCE_NAMES, StoredRecord
from storage.ledger.links import SAME_MOMENT, loop_id, ref_of, text_link
from storage.ledger.loops import FoldedLoop
from storage.ledger.membership import SpanTree
from storage.ledger.tool_calls import ToolCall
from storage.reports import cursors
from storage.reports.causes import CallCauses, Cause, LoopCauses, ResultCost
from storage.reports.loop_lookup import find_loop, scopes_of_loop
from storage.reports.loops import Loop, describe, hex_id, milliseconds
from storage.reports.parameters import LoopLookup
from storage.reports.records import Event, Span
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.totals import Cost, Tokens, Totals, cost_of, gaps_of, tokens_of, totals_of

_COSTLIEST_RESULTS = 5
_Item = Call | ToolCall


class Interval(TypedDict):
    start_time: Timestamp
    end_time: Timestamp
    duration_ms: float


class Timeline(Interval):
    """The interval that `time` splits. `unattributed` has the intervals of no request or tool call, by part."""

    unattributed: dict[str, list[Interval]]


class Step(TypedDict):
    """`time` is when it ended or was seen. `start_time` is null without a span. `parent_id` names a tool call."""

    id: str
    parent_id: str | None
    subagent_id: str | None
    span_id: str | None
    time: Timestamp
    start_time: Timestamp | None
    duration_ms: float | None
    outcome: str
    error_type: str | None
    sources: list[str]
    record_ids: list[str]


class ExplainedCall(Step, CallCauses):
    request_id: str | None
    model: str | None
    query_source: str | None
    status_code: int | None
    attempts: int | None
    stop_reason: str | None
    first_token_ms: int | None
    tokens: Tokens
    cost: Cost
    price_version: str | None
    gaps: dict[str, int]


class ExplainedToolCall(Step):
    tool_use_id: str | None
    asked_by: str | None
    name: str
    mcp: str | None
    skill: str | None
    decided_by: str | None
    permission_wait: Interval | None
    execution: Interval | None
    may_include_wait: bool
    execution_ms: int | None
    result: ResultCost | None


class Subagent(TypedDict):
    """Its own spend, without that of the subagents it launched. `launched_by` names a tool call."""

    id: str
    name: str | None
    launched_by: str | None
    totals: Totals


class CostlyResult(ResultCost):
    tool_call_id: str
    name: str


class LoopDetail(Loop):
    """`next_cursor` pages all five lists together. Spans and events are canonical records with an `id`."""

    timeline: Timeline | None
    causes: list[Cause]
    costliest_results: list[CostlyResult]
    calls: list[ExplainedCall]
    tool_calls: list[ExplainedToolCall]
    subagents: list[Subagent]
    spans: list[Span]
    events: list[Event]
    next_cursor: str | None
    pending: int


def loop_detail(context: ReadContext, query: LoopLookup) -> LoopDetail:
    """One turn with its requests, tool calls, subagents and records. An id still resolves after turns merge."""
    start = cursors.offset(query)
    realm, unit, ledger, loop = find_loop(context, query.id)
    causes = LoopCauses(context.tx, realm, unit, loop_id(realm, loop.summary.link))
    steps = _LoopSteps(loop, SpanTree(ledger.evidence.observations), causes)
    tool_calls = [steps.tool_call(tool) for tool in steps.tools]
    spans = [stored for stored in loop.group.members if stored.record.end]
    events = [stored for stored in loop.group.members if not stored.record.end]
    longest = max(len(loop.calls), len(steps.tools), len(spans), len(events))
    page = slice(start, start + query.limit)
    unattributed = {part: list(map(_interval, found)) for part, found in loop.turn.unattributed.items() if found}
    return {
        **describe(context, [(realm, loop.summary)])[0],
        "timeline": loop.turn.whole and {**_interval(loop.turn.whole), "unattributed": unattributed},
        "causes": causes.of_loop(),
        "costliest_results": _costliest(tool_calls),
        "calls": [steps.call(call) for call in loop.calls[page]],
        "tool_calls": tool_calls[page],
        "subagents": steps.subagents()[page],
        "spans": [_canonical(stored) for stored in spans[page]],
        "events": [_canonical(stored) for stored in events[page]],
        "next_cursor": cursors.encode(page.stop) if page.stop < longest else None,
        "pending": context.pending,
    }


def _costliest(tool_calls: Sequence[ExplainedToolCall]) -> list[CostlyResult]:
    results: list[CostlyResult] = [
        {"tool_call_id": tool["id"], "name": tool["name"], **result}
        for tool in tool_calls
        if (result := tool["result"])
    ]
    return sorted(results, key=lambda result: -float(result["usd"]))[:_COSTLIEST_RESULTS]


def _canonical(stored: StoredRecord) -> Any:
    return {"id": hex_id(stored.digest), **to_json(stored.record), "conflicting": stored.conflicted}


class _LoopSteps:
    """The calls, tool calls and subagents of one loop, and which of them launched which."""

    def __init__(self, loop: FoldedLoop, tree: SpanTree, causes: LoopCauses) -> None:
        self.tools = [tool for tool in loop.tools if not tool.is_lost]
        self._fact_of, self._causes = loop.fact_of, causes
        items: list[_Item] = [*loop.calls, *self.tools]
        self._ids = _lasting_ids(items)
        by_span, by_time = _tools_above(items, self.tools, tree), _launchers_by_time(loop, self.tools)
        self._parents = {item: by_span.get(item) or by_time.get(item) for item in items}
        self._launchers = self._find_launchers(items)
        self._agent_of_launcher = {tool: agent for agent, tool in self._launchers.items()}
        self._subagents: dict[_Item, str | None] = {}
        for item in items:
            self._subagents[item] = agent = self._subagent_of(item)
            self._parents[item] = self._parents[item] or self._launchers.get(agent or "")

    def call(self, call: Call) -> ExplainedCall:
        fields, vector = call.fields, self._fact_of[call].measures
        step = self._step(call, call.span)
        if step["duration_ms"] is None:
            step["duration_ms"] = fields.duration_ms
        return {
            **step,
            "request_id": fields.request_id,
            "model": call.model,
            "query_source": fields.query_source,
            "status_code": fields.status_code,
            "attempts": fields.attempts,
            "stop_reason": fields.stop_reason,
            "first_token_ms": fields.first_token_ms,
            "tokens": tokens_of(vector),
            "cost": cost_of(vector),
            "price_version": call.price_version,
            "gaps": gaps_of(vector),
            **self._causes.of_call(call),
        }

    def tool_call(self, tool: ToolCall) -> ExplainedToolCall:
        return {
            **self._step(tool, tool.parts.get(record.TOOL)),
            "tool_use_id": tool.id,
            "asked_by": self._ids.get(tool.asked_by) if tool.asked_by else None,
            "name": tool.name,
            "mcp": tool.fields.mcp_server,
            "skill": tool.fields.skill,
            "decided_by": tool.decided_by,
            "permission_wait": tool.wait and _interval(tool.wait),
            "execution": tool.execution and _interval(tool.execution),
            "may_include_wait": tool.may_include_wait,
            "execution_ms": tool.execution_ms,
            "result": self._causes.of_result(tool),
        }

    def subagents(self) -> list[Subagent]:
        members: dict[str, list[_Item]] = {}
        for item, agent in self._subagents.items():
            if agent:
                members.setdefault(agent, []).append(item)
        return [self._subagent(agent, items) for agent, items in members.items()]

    def _subagent(self, agent: str, items: list[_Item]) -> Subagent:
        launcher = self._launchers.get(agent) or self._parents[items[0]]
        names = (agent_of(item) for item in items if isinstance(item, Call))
        return {
            "id": agent,
            "name": (launcher and launcher.fields.agent_name) or next(filter(None, names), None),
            "launched_by": self._ids[launcher] if launcher else None,
            "totals": totals_of(measures.total(self._fact_of[item].measures for item in items)),
        }

    def _step(self, item: _Item, own_span: StoredRecord | None) -> Step:
        parent, span = self._parents[item], own_span.record if own_span else None
        return {
            "id": self._ids[item],
            "parent_id": self._ids[parent] if parent and parent is not item else None,
            "subagent_id": self._subagents[item],
            "span_id": span.span_id.hex() if span else None,
            "time": rfc3339(item.time),
            "start_time": rfc3339(span.time) if span else None,
            "duration_ms": milliseconds(span.end - span.time) if span else None,
            "outcome": item.outcome,
            "error_type": item.fields.error_type,
            "sources": [SOURCE_NAMES[source] for source in sorted(item.sources)],
            "record_ids": [hex_id(stored.digest) for stored in _evidence(item)],
        }

    def _find_launchers(self, items: list[_Item]) -> dict[str, ToolCall]:
        by_use_id: dict[str | None, ToolCall] = {tool.id: tool for tool in self.tools if tool.id}
        launchers = {agent: tool for tool in self.tools if (agent := tool.fields.launched_agent)}
        for item in items:
            fields, above = item.fields, self._parents[item]
            launcher = by_use_id.get(fields.launched_by) or (above if above and above.name in AGENT_TOOLS else None)
            if launcher and (agent := fields.agent_id):
                launchers.setdefault(agent, launcher)
        return launchers

    def _subagent_of(self, item: _Item) -> str | None:
        """Old clients give a subagent no id, so its launcher, or else its type, stands in."""
        above = self._parents[item]
        if agent := item.fields.agent_id:
            return str(agent)
        if above and above.name in AGENT_TOOLS:
            return self._agent_of_launcher.get(above) or self._ids[above]
        if isinstance(item, Call):
            return agent_of(item) if (item.fields.query_source or "").startswith("agent.") else None
        return self._subagents.get(item.asked_by) if item.asked_by else None


def _tools_above(items: list[_Item], tools: list[ToolCall], tree: SpanTree) -> dict[_Item, ToolCall | None]:
    """Find the nearest tool call above each item's span. This cuts the tree at each tool call, to make that a top."""
    spans = {item: ref_of(best.record) for item in items for best in item.observations[:1] if best.record.end}
    parents = {item: tree.parents[span] for item, span in spans.items() if span in tree.parents}
    tool_at = {ref_of(tool.observations[0].record): tool for tool in tools if tool.has_wrapper}
    tree.parents = {span: parent for span, parent in tree.parents.items() if span not in tool_at}
    return {item: tool_at.get(tree.top(parent)) for item, parent in parents.items()}


def _launchers_by_time(loop: FoldedLoop, tools: list[ToolCall]) -> dict[_Item, ToolCall]:
    """Log events name no launcher. But the event that ends a subagent's run gives its start, when the launch began."""
    launches = {tool: tool.execution.start for tool in tools if tool.name in AGENT_TOOLS and tool.execution}
    logged = [call for call in loop.calls if call.sources == {EVENT} and call.fields.agent_type]
    found: dict[_Item, list[ToolCall]] = {}
    for end in loop.group.members if logged else ():
        if end.record.type == record.SUBAGENT_COMPLETED and (run := end.interval):
            distances = {tool: far for tool, start in launches.items() if (far := abs(start - run.start)) < SAME_MOMENT}
            for call in logged if distances else ():
                agent = (call.fields.agent_id, call.fields.agent_type)
                if agent == (end.fields.agent_id, end.fields.agent_type) and run.start <= call.time <= run.end:
                    found.setdefault(call, []).append(min(distances, key=distances.__getitem__))
    # Without agent ids, two runs of one type at one time cannot be told apart.
    return {call: launchers[0] for call, launchers in found.items() if len(launchers) == 1}


def _evidence(item: _Item) -> list[StoredRecord]:
    if item.observations or isinstance(item, Call) or item.asked_by is None:
        return item.observations
    return item.asked_by.observations[-1:]


def _lasting_ids(items: list[_Item]) -> dict[_Item, str]:
    """Prefer the client's id for a request or tool use, since the best record changes as more records arrive."""
    ids: dict[str, _Item] = {}
    for number, item in enumerate(items):
        native = item.fields.request_id if isinstance(item, Call) else item.id
        choices = [text_link(native)] if native else []
        choices += [*(each.digest for each in item.observations[:1]), text_link(f"{native} {number}")]
        ids[next(id for id in map(hex_id, choices) if id not in ids)] = item
    return {item: id for id, item in ids.items()}


def _interval(interval: intervals.TimeRange) -> Interval:
    start, end = interval
    return {"start_time": rfc3339(start), "end_time": rfc3339(end), "duration_ms": milliseconds(end - start)}


LOOP = Report("loops/{id}", loop_detail, scopes=scopes_of_loop)
