"""Plays a session as Claude Code would report it: spans, events and counters, with tokens and a growing cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple
from uuid import UUID

from looptally.demo.story import HAIKU, HEAVY_PROJECT, OPUS, SONNET, Session, Step, Turn
from mapping.canonical import rfc3339
from mapping.model.durations import SECOND
from mapping.model.native import NativeLog, NativePoint, NativeRecord, NativeSpan, NativeSpanEvent

Values = dict[str, Any]
_DOLLARS_A_MILLION = {OPUS: 5, SONNET: 3, HAIKU: 1}
_CACHE_SECONDS = 300
_SUMMARY_TOKENS = 3500
_SHARED_PREFIX_TOKENS = 11_000
_DELTA = 1


class Sent(NamedTuple):
    time: float  # a span leaves when it ends
    signal: str
    record: NativeRecord


@dataclass
class _Thread:
    """The main conversation or a subagent's."""

    model: str
    source: str
    context: int
    agent_id: str | None = None
    cached: int = 0
    last_request: float = 0


class Playback:
    """All that the client sends of one session. Times are Unix seconds."""

    def __init__(self, rng: Random, session: Session) -> None:
        self._rng, self._is_heavy = rng, session.project == HEAVY_PROJECT
        self.id, self.project = self._uuid(), session.project
        self.unsent: list[Sent] = []
        self.transcript: list[Values] = [{"type": "ai-title", "aiTitle": session.title}]  # only what the pages show
        self._start_tokens = (43_000 if self._is_heavy else 19_000) + rng.randint(0, 900)
        self._main = _Thread(session.model, "repl_main_thread", self._start_tokens)
        self._events_sent, now = 0, session.start
        for turn in session.turns:
            now = self._turn(turn, now + turn.pause)

    def _turn(self, turn: Turn, start: float) -> float:
        self._trace, self._prompt_id = self._rng.randbytes(16), self._uuid()
        self._counters = Counter[tuple[str, str, str]]()  # by name, and the key and value of an attribute
        root, line_id = self._rng.randbytes(8), self._uuid()
        message, timestamp = {"role": "user", "content": turn.prompt}, rfc3339(_nanos(start))
        self.transcript.append({"type": "user", "uuid": line_id, "timestamp": timestamp, "message": message})
        command = {"command_name": turn.prompt[1:], "command_source": "builtin"} if turn.prompt[0] == "/" else {}
        self._event("user_prompt", root, start, {"message.uuid": line_id, **command})
        if turn.model:
            self._main.model, self._main.cached = turn.model, 0
        self._main.context += len(turn.prompt)
        if turn.prompt == "/compact":
            end = self._requests(turn.steps, replace(self._main, source="compact"), root, start + 0.1)
            self._main.context, self._main.cached = self._start_tokens + _SUMMARY_TOKENS, self._start_tokens
        else:
            end = self._requests(turn.steps, self._main, root, start + 0.1)
        if self._is_heavy and not command:
            hook_ms = self._rng.randint(7000, 12_000)
            end += hook_ms / 1000
            hook = {"hook_event": "Stop", "total_duration_ms": hook_ms, "num_non_blocking_error": int(hook_ms > 10_500)}
            self._event("hook_execution_complete", root, end, hook)
        self._span("interaction", root, b"", start, end, {"user_prompt_length": len(turn.prompt)})
        self._counters["active_time.total", "type", "cli"] = round(end - start)
        self._counters["commit.count", "type", "cli"] = int(turn.prompt == "Commit this")
        for (name, key, value), amount in self._counters.items():
            point = NativePoint(name, _DELTA, _nanos(start), _nanos(end), amount, self._attributes({key: value}))
            self.unsent.append(Sent(end, "metrics", point))
        return end

    def _requests(self, steps: Sequence[Step], thread: _Thread, parent: bytes, now: float) -> float:
        for step in steps:
            attempts = [now + 2.2 * (2**retry - 1) for retry in range(step.retries + 1)]
            start, now, request_id = now, attempts[-1] + self._about(5), self._api_id("req")
            values: Values = {"model": thread.model, "request_id": request_id, "attempt": len(attempts)}
            values |= {"duration_ms": round((now - start) * 1000), "agent_id": thread.agent_id}
            values |= {"query_source": thread.source, "query_source_safe": thread.source}
            if step.tool or step.outcome == "success":
                values |= self._usage(thread, round((now - attempts[-1]) * 60), now)
                values |= {"success": True, "stop_reason": "tool_use" if step.tool else "end_turn"}
            else:
                values |= {"success": False, "status_code": 529, "error_class": "server_overload"}
            self._span("llm_request", self._rng.randbytes(8), parent, start, now, values).events = [
                NativeSpanEvent("gen_ai.request.attempt", _nanos(at), {"attempt": number})
                for number, at in enumerate(attempts, 1)
            ]
            self._event("api_request" if values["success"] else "api_error", parent, now, values)
            if step.tool:
                now = self._tool(step, thread, request_id, parent, now + 0.01)
                thread.context += round(self._about(step.result_tokens))
            now += self._about(0.1)
        return now

    def _usage(self, thread: _Thread, output: int, now: float) -> Values:
        """Return a request's tokens and cost, and add its output to the context."""
        is_warm = now - thread.last_request < _CACHE_SECONDS
        read = thread.cached if is_warm else _SHARED_PREFIX_TOKENS
        uncached, written = 3, thread.context - read
        thread.cached, thread.last_request = thread.context, now
        thread.context += output
        for kind, count in {"input": uncached, "cacheRead": read, "cacheCreation": written, "output": output}.items():
            self._counters["token.usage", "type", kind] += count
        cost = (uncached + 0.1 * read + 1.25 * written + 5 * output) * _DOLLARS_A_MILLION[thread.model] / 1e6
        tokens = {"input_tokens": uncached, "cache_read_tokens": read, "cache_creation_tokens": written}
        return {**tokens, "output_tokens": output, "cost_usd": round(cost, 6)}

    def _tool(self, step: Step, thread: _Thread, request_id: str, parent: bytes, start: float) -> float:
        wrapper, wait, execution = (self._rng.randbytes(8) for _ in range(3))
        named = {"tool_name": step.tool, "tool_use_id": self._api_id("toolu"), "agent_id": thread.agent_id}
        is_denied, decided = step.outcome == "denied", start + self._about(step.wait or 0.004)
        source = "user_reject" if is_denied else "user_temporary" if step.wait else "config"
        decision = {"decision": "reject" if is_denied else "accept", "source": source}
        self._span("tool.blocked_on_user", wait, wrapper, start, decided, decision)
        self._event("tool_decision", wait, decided, named | decision | {"request_id": request_id})
        if step.tool in ("Edit", "Write"):
            self._counters["code_edit_tool.decision", "decision", decision["decision"]] += 1
            self._counters["lines_of_code.count", "type", "added"] += round(self._about(23))
            self._counters["lines_of_code.count", "type", "removed"] += round(self._about(9))
        end = decided if is_denied else decided + self._about(step.seconds)
        if step.agent:
            model, agent_id = HAIKU if step.agent == "Explore" else SONNET, f"a{execution.hex()}"
            subagent = _Thread(model, f"agent.builtin.{step.agent}", 12_000, agent_id)
            finished = self._requests(step.steps, subagent, execution, decided + 0.03)
            end = end if step.in_background else finished
        if not is_denied:
            error = None if step.outcome == "success" else "ShellError" if step.tool == "Bash" else "Error"
            result = {"success": not error, "duration_ms": round((end - decided) * 1000)}
            self._span("tool.execution", execution, wrapper, decided, end, result | {"error_class": error})
            self._event("tool_result", wrapper, end, named | result | {"error_type": error})
        self._span("tool", wrapper, parent, start, end, named | {"subagent_type": step.agent})
        return end

    def _span(self, name: str, span_id: bytes, parent: bytes, start: float, end: float, values: Values) -> NativeSpan:
        attributes = self._attributes(values)
        span = NativeSpan(name, self._trace, span_id, parent, _nanos(start), _nanos(end), 0, attributes, ())
        self.unsent.append(Sent(end, "traces", span))
        return span

    def _event(self, name: str, span_id: bytes, time: float, values: Values) -> None:
        attributes = self._attributes({"event.sequence": self._events_sent, "prompt.id": self._prompt_id, **values})
        self._events_sent += 1
        self.unsent.append(Sent(time, "logs", NativeLog(name, self._trace, span_id, _nanos(time), attributes)))

    def _attributes(self, values: Values) -> Values:
        given = {key: value for key, value in values.items() if value is not None}
        return {"session.id": self.id, "terminal.type": "tmux", **given}

    def _about(self, typical: float) -> float:
        return typical * self._rng.lognormvariate(0, 0.5)

    def _uuid(self) -> str:
        return str(UUID(int=self._rng.getrandbits(128), version=4))

    def _api_id(self, prefix: str) -> str:
        return f"{prefix}_01{self._rng.getrandbits(88):022x}"


def _nanos(seconds: float) -> int:
    return round(seconds * SECOND)
