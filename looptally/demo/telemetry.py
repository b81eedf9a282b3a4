"""Plays a plot as Claude Code would report it: OTLP/JSON with tokens and a growing cache, and a transcript."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from looptally.demo.plots import HAIKU, OPUS, SONNET, PlannedRequest, PlannedToolCall, Plot, Topic
from mapping.model import keys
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
_DOLLARS_A_MILLION = {OPUS: 5, SONNET: 3, HAIKU: 1}
_CACHE_SECONDS = 300
_SUMMARY_TOKENS = 3500
_SHARED_PREFIX_TOKENS = 11_000


class OtlpRecord(NamedTuple):
    time: float  # a span leaves when it ends
    signal: Signal
    record: Values


class _DemoEvent(NamedTuple):
    time: float
    name: str
    span_id: str
    values: Values


class Project(NamedTuple):
    """How a project has set the client up."""

    start_tokens: int = 19_000
    stop_hook_seconds: float = 0


@dataclass
class DemoThread:
    """The main conversation or a subagent's."""

    model: str
    source: str
    context: int
    agent_id: str | None = None
    cached: int = 0
    last_request: float = 0


class DemoSession:
    """Times are Unix seconds. `unsent` is in the order in which the client would send the records."""

    def __init__(self, rng: Random, topic: Topic, model: str, version: str, project: Project) -> None:
        self.topic, self._rng, self._version, self._project = topic, rng, version, project
        self.id = self._uuid()
        self.unsent: list[OtlpRecord] = []
        self._thread = DemoThread(model, "repl_main_thread", project.start_tokens + rng.randint(0, 900))
        self._transcript: list[Values] = [{"type": "ai-title", "aiTitle": topic.title}]
        self._events_sent = 0

    def play(self, plot: Plot, start: float) -> float:
        """Add a turn, and return when it ends."""
        self._trace, self._prompt_id = self._rng.randbytes(16).hex(), self._uuid()
        self._tokens_used, self._edits = Counter[str](), Counter[str]()
        root, line_id = self._span_id(), self._uuid()
        self._transcript.append({"type": "user", "uuid": line_id, "message": {"role": "user", "content": plot.prompt}})
        command = {"command_name": plot.command, "command_source": plot.command and "builtin"}
        self._events = [_DemoEvent(start, "user_prompt", root, {"message.uuid": line_id, **command})]

        if plot.model:
            self._thread = replace(self._thread, model=plot.model, cached=0)
        thread, is_compaction = self._thread, plot.command == "compact"
        thread.context += len(plot.prompt)
        asking = replace(thread, source="compact") if is_compaction else thread
        end = self._requests(plot.steps, asking, root, start + self._rng.uniform(0.05, 0.3))
        if is_compaction:
            thread.context, thread.cached = self._project.start_tokens + _SUMMARY_TOKENS, self._project.start_tokens
        if self._project.stop_hook_seconds and not plot.command:
            end += (seconds := self._project.stop_hook_seconds * self._rng.uniform(0.8, 1.3))
            hook = {"hook_event": "Stop", "total_duration_ms": round(seconds * 1000)}
            hook["num_non_blocking_error"] = int(seconds > 10.5)  # the slowest runs fail
            self._events.append(_DemoEvent(end, "hook_execution_complete", root, hook))

        self._span("interaction", root, "", start, end, {"user_prompt_length": len(plot.prompt)})
        self.unsent += [self._event(*event) for event in sorted(self._events, key=lambda event: event.time)]
        self.unsent += self._counters(start, end)
        self.unsent.sort(key=lambda sent: sent.time)
        return end

    def exports_until(self, now: float) -> Iterator[Export]:
        due = [sent for sent in self.unsent if sent.time <= now]
        del self.unsent[: len(due)]
        origin = {"service.name": "claude-code", "service.version": self._version}
        resource = {"attributes": _attributes(origin | {keys.PROJECT: self.topic.project, keys.INSTANCE: self.id})}
        for signal in SIGNALS:
            plural, key, scope = _FRAMES[signal]
            if own := [sent.record for sent in due if sent.signal == signal]:
                scoped = {"scope": {"name": f"com.anthropic.claude_code{scope}"}, key: own}
                body = {f"resource{plural}": [{"resource": resource, f"scope{plural}": [scoped]}]}
                yield Export(DEFAULT_REALM, signal, msgspec.json.encode(body), JSON)

    def write_transcript(self, claude_folder: Path) -> None:
        """The transcript holds only the title and the prompts, which the pages show."""
        path = claude_folder / "projects" / self.topic.project / f"{self.id}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.Encoder().encode_lines(self._transcript))

    def _requests(self, steps: tuple[PlannedRequest, ...], thread: DemoThread, parent: str, now: float) -> float:
        for step in steps:
            attempts = [now + 2.2 * (2**retry - 1) for retry in range(step.retries + 1)]
            start, now, request_id = now, attempts[-1] + step.seconds, self._api_id("req")
            values: Values = {"model": thread.model, "request_id": request_id, "attempt": len(attempts)}
            values |= {"duration_ms": round((now - start) * 1000), "agent_id": thread.agent_id}
            if step.fails:
                values["status_code"], ending = 529, {"success": False, "error_class": "server_overload"}
            else:
                values |= self._usage(thread, step, now)
                ending = {"success": True, "stop_reason": "tool_use" if step.uses else "end_turn"}
            ending["query_source_safe"] = thread.source
            self._span("llm_request", self._span_id(), parent, start, now, values | ending)["events"] = [
                {
                    "name": "gen_ai.request.attempt",
                    "timeUnixNano": _nanos(at),
                    "attributes": _attributes({"attempt": number}),
                }
                for number, at in enumerate(attempts, 1)
            ]
            name = "api_error" if step.fails else "api_request"
            self._events.append(_DemoEvent(now, name, parent, values | {"query_source": thread.source}))
            ends = [self._tool(use, thread, request_id, parent, now + 0.01 * at) for at, use in enumerate(step.uses, 1)]
            now = max(ends, default=now) + self._rng.uniform(0.03, 0.25)
        return now

    def _usage(self, thread: DemoThread, step: PlannedRequest, now: float) -> Values:
        """Return a request's tokens and cost, and add its output and its tools' results to the context."""
        is_warm = now - thread.last_request < _CACHE_SECONDS
        read = thread.cached if is_warm else min(thread.context, _SHARED_PREFIX_TOKENS)
        uncached, written, output = 3, thread.context - read, round(step.seconds * self._rng.uniform(45, 70))
        tokens = (uncached, read, written, output)
        self._tokens_used.update(dict(zip(_COUNTER_TYPES, tokens, strict=True)))
        results = sum(use.result_tokens or round(self._rng.lognormvariate(6.9, 0.9)) for use in step.uses)
        thread.cached, thread.last_request = thread.context, now
        thread.context += output + results
        cost = (uncached + 0.1 * read + 1.25 * written + 5 * output) * _DOLLARS_A_MILLION[thread.model] / 1e6
        return {**dict(zip(_TOKEN_KEYS, tokens, strict=True)), "cost_usd": round(cost, 6)}

    def _tool(self, use: PlannedToolCall, thread: DemoThread, request_id: str, parent: str, start: float) -> float:
        wrapper, wait, execution = self._span_id(), self._span_id(), self._span_id()
        named = {"tool_name": use.tool, "tool_use_id": self._api_id("toolu"), "agent_id": thread.agent_id}
        is_denied, decided = use.outcome == "denied", start + (use.wait or 0.004)
        source = "user_reject" if is_denied else "user_temporary" if use.wait else "config"
        decision = {"decision": "reject" if is_denied else "accept", "source": source}
        self._span("tool.blocked_on_user", wait, wrapper, start, decided, decision)
        self._events.append(_DemoEvent(decided, "tool_decision", wait, named | decision | {"request_id": request_id}))
        if use.tool in ("Edit", "Write"):
            self._edits[decision["decision"]] += 1
        end = decided if is_denied else decided + use.seconds
        if use.agent:
            model, agent_id = HAIKU if use.agent == "Explore" else SONNET, f"a{self._span_id()}"
            subagent = DemoThread(model, f"agent.builtin.{use.agent}", 12_000, agent_id)
            finished = self._requests(use.steps, subagent, execution, decided + 0.03)
            end = end if use.in_background else finished
        if not is_denied:
            error = None if use.outcome == "success" else "ShellError" if use.tool == "Bash" else "Error"
            result = {"success": not error, "duration_ms": round((end - decided) * 1000)}
            self._span("tool.execution", execution, wrapper, decided, end, result | {"error_class": error})
            self._events.append(_DemoEvent(end, "tool_result", wrapper, named | result | {"error_type": error}))
        self._span("tool", wrapper, parent, start, end, named | {"subagent_type": use.agent})
        return end

    def _span(self, name: str, span_id: str, parent: str, start: float, end: float, values: Values) -> Values:
        span = {
            "name": f"claude_code.{name}",
            "traceId": self._trace,
            "spanId": span_id,
            "parentSpanId": parent,
            "startTimeUnixNano": _nanos(start),
            "endTimeUnixNano": _nanos(end),
            "attributes": _attributes({"session.id": self.id, "terminal.type": "tmux", **values}),
        }
        self.unsent.append(OtlpRecord(end, "traces", span))
        return span

    def _event(self, time: float, name: str, span_id: str, values: Values) -> OtlpRecord:
        own = {"session.id": self.id, "event.sequence": self._events_sent, "prompt.id": self._prompt_id}
        self._events_sent += 1
        event = {
            "timeUnixNano": _nanos(time),
            "traceId": self._trace,
            "spanId": span_id,
            "body": {"stringValue": f"claude_code.{name}"},
            "attributes": _attributes(own | values),
        }
        return OtlpRecord(time, "logs", event)

    def _counters(self, start: float, end: float) -> Iterator[OtlpRecord]:
        def counter(name: str, key: str, amounts: Mapping[Any, float]) -> OtlpRecord:
            window = {"startTimeUnixNano": _nanos(start), "timeUnixNano": _nanos(end)}
            points = [
                window | {"asDouble": amount, "attributes": _attributes({"session.id": self.id, key: value})}
                for value, amount in amounts.items()
            ]
            metric = {"name": f"claude_code.{name}", "sum": {"aggregationTemporality": 1, "dataPoints": points}}
            return OtlpRecord(end, "metrics", metric)

        changed = self._edits["accept"]
        yield counter("token.usage", "type", {kind: self._tokens_used[kind] for kind in _COUNTER_TYPES})
        yield counter("active_time.total", "type", {"cli": end - start})
        if self._edits:
            yield counter("code_edit_tool.decision", "decision", self._edits)
            yield counter("lines_of_code.count", "type", {"added": 23 * changed, "removed": 9 * changed})
        if changed > 1:
            yield counter("commit.count", "type", {None: 1})

    def _uuid(self) -> str:
        return str(UUID(int=self._rng.getrandbits(128), version=4))

    def _span_id(self) -> str:
        return self._rng.randbytes(8).hex()

    def _api_id(self, prefix: str) -> str:
        return f"{prefix}_01{self._rng.getrandbits(88):022x}"


def _nanos(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1000)


def _attributes(values: Values) -> list[Values]:
    return [{"key": key, "value": {_KINDS[type(value)]: value}} for key, value in values.items() if value is not None]
