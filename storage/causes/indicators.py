"""Indicators are the evidence for advice: things that a request or a tool call shows, such as a large result.

Unlike causes, indicators overlap, and so do not add up to the cost.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Final, Literal, NamedTuple

import msgspec

from mapping.claude_code.vocabulary import QUESTION_TOOLS, limit_kind, retry_reason_of
from mapping.model import record
from mapping.model.durations import MILLISECOND
from storage.causes.context import LARGE_RESULT_TOKENS, CostSplit, Role, ThreadStep
from storage.ledger.calls import Call
from storage.ledger.counts import Amount, Counts
from storage.ledger.intervals import grouped
from storage.ledger.loops import Work
from storage.ledger.tool_calls import AUTOMATIC, SHORTEST_WAIT, ToolCall, was_asked

LARGE_CONTEXT_TOKENS: Final = 50_000
LONG_CONTEXT_TOKENS: Final = 150_000
FAILURES_IN_A_ROW: Final = 4
# A longer wait means that the person was away, and one night must not outweigh a month of prompts.
LONGEST_WAIT_MINUTES: Final = 10

# The comments say what the indicator's subject is.
IndicatorKind = Literal[
    "start",  # the project; these three are the savings of `replay`
    "lifetime",  # the cache lifetime in use, `5m` or `1h`
    "compaction",  # no subject
    "start_size",  # no subject; the size of a thread's first request
    "rebuild",  # the trigger, or else `idle` or `idle_in_turn`
    "long",  # no subject; a request with a long context
    "large",  # the tool whose result was large, in a main thread
    "accepted",  # the tool that waited for permission
    "refused",  # the tool
    "failing",  # the tool
    "hook",  # the hook's event
    "failed_hook",  # the hook's event
    "limit",  # the kind of limit
    "api_error",  # `server_error`, if the status says so
    "retried",  # `server_error` or `model_fallback`, if a transcript says so
]


class Indicator(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    kind: IndicatorKind
    subject: str = ""
    role: str = ""  # of the thread, for `lifetime`, `start_size` and `rebuild`
    detail: str = ""  # the class of command for `accepted` and `refused`; the client for `start`
    model: str = ""  # for `start`, `api_error` and `retried`
    bucket: int = 0  # of the size, for `start`; the window, for `compaction`


class Indicators(Counts[Indicator, Amount]):
    value_type, decoder = Amount, msgspec.json.Decoder(list[tuple[Indicator, Amount]])

    def of_kind(self, kind: IndicatorKind) -> "Indicators":
        return Indicators(pair for pair in self.items() if pair[0].kind == kind)

    def add_step(self, step: ThreadStep, split: CostSplit, role: Role) -> None:
        # A file that begins in mid-conversation says nothing of what a session starts with.
        if split.pause is None and not step.after_compaction:
            self[Indicator("start_size", role=role)] += Amount(1, tokens=step.size)
        if rebuild := split.rebuild:
            # Changing the model costs nothing once the cache has expired.
            is_expired = rebuild.pause > split.lifetime
            trigger = ("idle_in_turn" if split.is_in_a_turn else "idle") if is_expired else rebuild.trigger
            if not is_expired or rebuild.tokens >= LARGE_CONTEXT_TOKENS:
                self[Indicator("rebuild", trigger, role)] += Amount(1, rebuild.nanodollars, tokens=rebuild.tokens)
        if step.size >= LONG_CONTEXT_TOKENS:
            self[Indicator("long")] += Amount(1, split.carrying, tokens=step.size)
        if role == "main":  # a subagent is where a large result belongs
            self._add_large_results(split)

    def _add_large_results(self, split: CostSplit) -> None:
        for tool, paid in split.large.items():
            self[Indicator("large", tool)].nanodollars += paid
        for entered in split.entered:
            if entered.tokens >= LARGE_RESULT_TOKENS:
                self[Indicator("large", entered.result.tool)] += Amount(1, tokens=entered.tokens)


class ShownIndicator(NamedTuple):
    shown_by: Call | ToolCall
    indicator: Indicator
    amount: Amount


def indicators_of_calls(work: Work) -> Iterator[ShownIndicator]:
    last_attempts = {each.record.span_id: each.time for each in work.members if each.record.type == record.ATTEMPT}
    limits = {
        call: limit_kind(call.fields.limit, call.fields.error_type, call.fields.status_code)
        for call in work.calls
        if call.outcome == "failure"
    }
    # Only a transcript names a plan's limit, and a transcript lacks the side requests that were refused with the turn.
    named = next((kind for kind in limits.values() if kind not in (None, "unknown")), "unknown")
    for call in work.calls:
        fields, interval, model = call.fields, call.interval, call.model or ""
        if call.outcome == "failure":
            kind = named if limits[call] == "unknown" else limits[call]
            reason = retry_reason_of(fields.status_code) or ""
            indicator = Indicator("limit", kind) if kind else Indicator("api_error", reason, model=model)
            yield ShownIndicator(call, indicator, Amount(1, ms=interval.ms if interval else 0))
        elif (fields.attempts or 1) > 1 or fields.retry_reason:
            span = call.span and call.span.record
            by_span = span and max(0, last_attempts.get(span.span_id, 0) - span.time) // MILLISECOND
            indicator = Indicator("retried", fields.retry_reason or "", model=model)
            yield ShownIndicator(call, indicator, Amount(1, ms=by_span or fields.retry_ms or 0))


def indicators_of_tools(work: Work) -> Iterator[ShownIndicator]:
    tools = [tool for tool in work.tools if not tool.is_lost and tool.name not in QUESTION_TOOLS]
    for tool in tools:
        command_class = tool.fields.command_class or ""
        if tool.outcome == "denied":
            if tool.decided_by not in AUTOMATIC:
                yield ShownIndicator(tool, Indicator("refused", tool.name, detail=command_class), Amount(1))
        elif tool.wait and (was_asked(tool) or tool.wait.length >= SHORTEST_WAIT):
            wait = Amount(1, ms=min(tool.wait.ms, LONGEST_WAIT_MINUTES * 60_000))
            yield ShownIndicator(tool, Indicator("accepted", tool.name, detail=command_class), wait)
    for alike in grouped(tools, lambda tool: (tool.fields.agent_id, tool.name)).values():
        for has_failed, group in groupby(alike, lambda tool: tool.outcome == "failure"):
            run = list(group) if has_failed else []
            # Calls that one response asked for side by side are one attempt.
            if len(askers := {tool.asked_by for tool in run}) >= FAILURES_IN_A_ROW:
                cost = sum(call.cost or 0 for call in askers if call)
                yield ShownIndicator(run[-1], Indicator("failing", run[-1].name), Amount(1, cost))
