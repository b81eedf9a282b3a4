"""Writes generated sessions as Claude Code would: as OTLP/JSON exports, and as transcripts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from looptally.demo.sessions import DemoRequest, DemoSession, DemoToolCall, DemoTurn, with_subagents
from mapping.canonical import rfc3339
from mapping.model import keys
from mapping.model.durations import MILLISECOND
from receiver.otlp.encoding import SIGNALS, Signal
from receiver.otlp.ingest import Export
from receiver.otlp.json import JSON
from storage.delivery import DEFAULT_REALM

Values = dict[str, Any]
_KINDS = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
_FRAMES = {
    "traces": ("Spans", "spans", ".tracing"),
    "logs": ("Logs", "logRecords", ".events"),
    "metrics": ("Metrics", "metrics", ""),
}
_TOKEN_KEYS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
_COUNTER_TYPES = ("input", "cacheRead", "cacheCreation", "output")
_USAGE_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


class OtlpRecord(NamedTuple):
    time: float  # a span leaves when it ends
    signal: Signal
    record: Values


class _DemoEvent(NamedTuple):
    time: float
    name: str
    span_id: str
    values: Values


def exports(session: DemoSession, records: Iterable[OtlpRecord]) -> Iterator[Export]:
    origin = {"service.name": "claude-code", "service.version": session.version}
    resource = {"attributes": _attributes(origin | {keys.PROJECT: session.topic.project, keys.INSTANCE: session.id})}
    records = list(records)
    for signal in SIGNALS:
        plural, key, scope = _FRAMES[signal]
        if own := [sent.record for sent in records if sent.signal == signal]:
            scoped = {"scope": {"name": f"com.anthropic.claude_code{scope}"}, key: own}
            body = {f"resource{plural}": [{"resource": resource, f"scope{plural}": [scoped]}]}
            yield Export(DEFAULT_REALM, signal, msgspec.json.encode(body), JSON)


class TurnTelemetry:
    """`records` are in the order in which they would be sent."""

    def __init__(self, session: DemoSession, turn: DemoTurn) -> None:
        self._session, self._turn = session, turn
        self._trace = session.rng.randbytes(16).hex()
        self._spans: list[OtlpRecord] = []
        self._events: list[_DemoEvent] = []
        root = self._span("interaction", "", turn.start, turn.end, {"user_prompt_length": len(turn.plot.prompt)})
        command = {"command_name": turn.plot.command, "command_source": turn.plot.command and "builtin"}
        self._events.append(_DemoEvent(turn.start, "user_prompt", root, {"message.uuid": turn.line_id, **command}))
        self._requests(turn.requests, root)
        if turn.hook_seconds:
            hook = {"hook_event": "Stop", "total_duration_ms": round(turn.hook_seconds * 1000)}
            hook["num_non_blocking_error"] = int(turn.hook_seconds > 11)  # the slowest runs fail
            self._events.append(_DemoEvent(turn.end, "hook_execution_complete", root, hook))
        spans = [] if session.sources == "events" else self._spans
        events = [self._event(*event) for event in sorted(self._events, key=lambda event: event.time)]
        self.records = sorted([*spans, *events, *self._counters()], key=lambda sent: sent.time)

    def _requests(self, requests: list[DemoRequest], parent: str) -> None:
        for request in requests:
            thread, start = request.thread, request.attempts[0]
            values: Values = {"model": thread.model, "request_id": request.id, "attempt": len(request.attempts)}
            values |= {"duration_ms": round((request.end - start) * 1000), "agent_id": thread.agent_id}
            if request.tokens:
                values |= dict(zip(_TOKEN_KEYS, request.tokens, strict=True)) | {"cost_usd": request.cost}
                ending: Values = {"success": True, "stop_reason": "tool_use" if request.tools else "end_turn"}
            else:
                values["status_code"], ending = 529, {"success": False, "error_class": "server_overload"}
            self._span(
                "llm_request", parent, start, request.end, values | ending | {"query_source_safe": thread.source}
            )
            self._spans[-1].record["events"] = [
                {
                    "name": "gen_ai.request.attempt",
                    "timeUnixNano": _nanos(at),
                    "attributes": _attributes({"attempt": n}),
                }
                for n, at in enumerate(request.attempts, 1)
            ]
            name = "api_request" if request.tokens else "api_error"
            self._events.append(_DemoEvent(request.end, name, parent, values | {"query_source": thread.source}))
            for tool in request.tools:
                self._tool(tool, request, parent)

    def _tool(self, tool: DemoToolCall, request: DemoRequest, parent: str) -> None:
        use, is_denied = tool.use, tool.use.outcome == "denied"
        named = {"tool_name": use.tool, "tool_use_id": tool.id, "agent_id": request.thread.agent_id}
        wrapper = self._span("tool", parent, tool.start, tool.end, named | {"subagent_type": use.agent})
        source = "user_reject" if is_denied else "user_temporary" if use.wait else "config"
        decision = {"decision": "reject" if is_denied else "accept", "source": source}
        wait = self._span("tool.blocked_on_user", wrapper, tool.start, tool.decided, decision)
        self._events.append(
            _DemoEvent(tool.decided, "tool_decision", wait, named | decision | {"request_id": request.id})
        )
        if is_denied:
            return
        error = None if use.outcome == "success" else "ShellError" if use.tool == "Bash" else "Error"
        result = {"success": not error, "duration_ms": round((tool.end - tool.decided) * 1000)}
        execution = self._span("tool.execution", wrapper, tool.decided, tool.end, result | {"error_class": error})
        self._events.append(_DemoEvent(tool.end, "tool_result", wrapper, named | result | {"error_type": error}))
        self._requests(tool.requests, execution)

    def _span(self, name: str, parent: str, start: float, end: float, values: Values) -> str:
        span_id = self._session.rng.randbytes(8).hex()
        span = {
            "name": f"claude_code.{name}",
            "traceId": self._trace,
            "spanId": span_id,
            "parentSpanId": parent,
            "startTimeUnixNano": _nanos(start),
            "endTimeUnixNano": _nanos(end),
            "attributes": _attributes({"session.id": self._session.id, "terminal.type": "tmux", **values}),
        }
        self._spans.append(OtlpRecord(end, "traces", span))
        return span_id

    def _event(self, time: float, name: str, span_id: str, values: Values) -> OtlpRecord:
        session = self._session
        own = {"session.id": session.id, "event.sequence": session.events_sent, "prompt.id": self._turn.prompt_id}
        session.events_sent += 1
        event = {
            "timeUnixNano": _nanos(time),
            "body": {"stringValue": f"claude_code.{name}"},
            "attributes": _attributes(own | values),
        }
        ids = {} if session.sources == "events" else {"traceId": self._trace, "spanId": span_id}
        return OtlpRecord(time, "logs", event | ids)

    def _counters(self) -> Iterator[OtlpRecord]:
        turn, used = self._turn, Counter[str]()
        requests = list(with_subagents(turn.requests))
        for request in requests:
            used.update(dict(zip(_COUNTER_TYPES, request.tokens or (), strict=False)))
        edits = Counter(
            "reject" if tool.use.outcome == "denied" else "accept"
            for request in requests
            for tool in request.tools
            if tool.use.tool in ("Edit", "Write")
        )
        changed = edits["accept"]
        yield self._counter("token.usage", "type", {kind: used[kind] for kind in _COUNTER_TYPES})
        yield self._counter("active_time.total", "type", {"cli": turn.end - turn.start})
        if edits:
            yield self._counter("code_edit_tool.decision", "decision", edits)
            yield self._counter("lines_of_code.count", "type", {"added": 23 * changed, "removed": 9 * changed})
        if changed > 1:
            yield self._counter("commit.count", "type", {None: 1})

    def _counter(self, name: str, key: str, amounts: Mapping[Any, float]) -> OtlpRecord:
        window = {"startTimeUnixNano": _nanos(self._turn.start), "timeUnixNano": _nanos(self._turn.end)}
        points = [
            window | {"asDouble": amount, "attributes": _attributes({"session.id": self._session.id, key: value})}
            for value, amount in amounts.items()
        ]
        metric = {"name": f"claude_code.{name}", "sum": {"aggregationTemporality": 1, "dataPoints": points}}
        return OtlpRecord(self._turn.end, "metrics", metric)


def _nanos(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1000)


def _attributes(values: Values) -> list[Values]:
    return [{"key": key, "value": {_KINDS[type(value)]: value}} for key, value in values.items() if value is not None]


def write_transcript(claude_folder: Path, session: DemoSession) -> None:
    """A session that is not imported gets only its title and prompts, which the pages show."""
    lines: list[Values] = []
    for turn in session.turns:
        prompt = {"message": {"role": "user", "content": turn.plot.prompt}, "promptId": turn.prompt_id}
        lines.append(_line(session, "user", turn.start, None) | prompt | {"uuid": turn.line_id})
        if session.sources in ("history", "both"):
            lines += _work(session, turn.requests)
    lines.append({"type": "ai-title", "aiTitle": session.topic.title, "sessionId": session.id})
    path = claude_folder / "projects" / session.topic.project / f"{session.id}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.Encoder().encode_lines(lines))


def _work(session: DemoSession, requests: list[DemoRequest]) -> Iterator[Values]:
    for request in requests:
        agent = request.thread.agent_id
        line = _line(session, "assistant", request.end, agent) | {"requestId": request.id}
        if not request.tokens:
            yield line | {"message": {"model": "<synthetic>"}, "isApiErrorMessage": True, "apiErrorStatus": 529}
            continue
        message = {
            "id": request.id.replace("req", "msg"),
            "model": request.thread.model,
            "stop_reason": "tool_use" if request.tools else "end_turn",
            "usage": dict(zip(_USAGE_KEYS, request.tokens, strict=True)),
            "content": [{"type": "tool_use", "id": tool.id, "name": tool.use.tool} for tool in request.tools],
        }
        yield line | {"message": message, "attributionAgent": agent and request.thread.source.rpartition(".")[2]}
        for tool in request.tools:
            yield from _work(session, tool.requests)
            result = {"type": "tool_result", "tool_use_id": tool.id, "is_error": tool.use.outcome != "success"}
            yield _line(session, "user", tool.end, agent) | {
                "message": {"role": "user", "content": [result]},
                "toolDenialKind": "user-rejected" if tool.use.outcome == "denied" else None,
                "toolUseResult": {"agentId": tool.requests[0].thread.agent_id} if tool.requests else {},
            }


def _line(session: DemoSession, type: str, time: float, agent: str | None) -> Values:
    return {
        "type": type,
        "uuid": session.new_id(),
        "timestamp": rfc3339(int(time * 1000) * MILLISECOND),
        "sessionId": session.id,
        "version": session.version,
        "entrypoint": "cli",
        "cwd": f"/code/{session.topic.project}",
        "agentId": agent,
        "isSidechain": agent is not None,
    }
