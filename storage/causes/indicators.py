"""Signs: what a request or a turn shows that advice can be given on."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final, NamedTuple

from mapping.claude_code.vocabulary import QUESTION_TOOLS, limit_kind
from mapping.model import record
from mapping.model.durations import MILLISECOND
from storage.causes.breakdown import Amount, Breakdown
from storage.causes.context import FIVE_MINUTES, LARGE_RESULT_TOKENS, ONE_HOUR, Role, Split, Step
from storage.ledger.calls import Call
from storage.ledger.counts import bucket_of
from storage.ledger.evidence import StoredRecord
from storage.ledger.tool_calls import AUTOMATIC, SHORTEST_WAIT, ToolCall, was_asked

LARGE_CONTEXT_TOKENS: Final = 50_000
LONG_CONTEXT_TOKENS: Final = 150_000
FAILURES_IN_A_ROW: Final = 4
# After this the person was away, and one night must not outweigh a month of prompts.
LONGEST_WAIT_MINUTES: Final = 10


class Sign(NamedTuple):
    shown_by: Call | ToolCall
    name: str
    amount: Amount


def add_signs_of_step(signs: Breakdown, step: Step, split: Split, role: Role, project: str) -> None:
    _replay_with_other_lifetime(signs, step, split, role)
    signs[f"start {role} {project}"].nanodollars += split.paid.get(f"start {role}", 0)
    # A file that begins in mid-conversation says nothing of what a session starts with.
    if split.pause is None and not step.after_compaction:
        signs[f"start_size {role} {bucket_of(step.size)} {project}"].add(Amount(1, tokens=step.size))
    if rebuild := split.rebuild:
        # Changing the model costs nothing once the cache has expired.
        reason = "idle" if rebuild.pause > split.lifetime else rebuild.reason
        if reason != "idle" or rebuild.tokens >= LARGE_CONTEXT_TOKENS:
            signs[f"rebuild {reason} {role}"].add(Amount(1, rebuild.nanodollars, tokens=rebuild.tokens))
            if reason == "idle" and not step.prompt_size:
                signs[f"expired_in_a_turn {role}"].count += 1
    if step.size >= LONG_CONTEXT_TOKENS and split.carrying * 2 > step.cost:
        signs[f"long {role}"].add(Amount(1, split.carrying, tokens=step.size))
    for tool, paid in split.large.items():
        signs[f"large {tool}"].nanodollars += paid
    for entered in split.entered:
        if entered.tokens >= LARGE_RESULT_TOKENS:
            signs[f"large {entered.result.tool}"].add(Amount(1, tokens=entered.tokens))


def _replay_with_other_lifetime(signs: Breakdown, step: Step, split: Split, role: Role) -> None:
    """The amount is the saving, which may be negative. Its count is the rebuilds that go, or that come."""
    prices, rebuild = step.prices, split.rebuild
    dearer_by = prices.cache_write_1h - prices.cache_write_5m
    lost_costs = prices.cache_write_5m - prices.cache_read
    if step.written_1h or (not step.written_5m and split.lifetime == ONE_HOUR):
        # A first request reads what another session left, which may have been any time in the last hour.
        lost = step.first_read if split.pause is None or split.pause > FIVE_MINUTES else 0
        saving = step.written_1h * dearer_by - lost * lost_costs
        signs[f"lifetime {role} 1h"].add(Amount(int(lost > 0), saving // 1000, tokens=step.written_1h))
    elif step.written_5m:
        is_spared = rebuild and rebuild.reason == "idle" and rebuild.pause <= ONE_HOUR and split.lifetime < ONE_HOUR
        spared = min(rebuild.tokens, step.written_5m) if rebuild and is_spared else 0
        saving = spared * lost_costs - (step.written_5m - spared) * dearer_by
        signs[f"lifetime {role} 5m"].add(Amount(int(spared > 0), saving // 1000, tokens=step.written_5m))


def signs_of_calls(calls: Sequence[Call], members: Sequence[StoredRecord]) -> Iterator[Sign]:
    last_attempts = {each.record.span_id: each.time for each in members if each.record.type == record.ATTEMPT}
    limits = {
        call: limit_kind(call.fields.limit, call.fields.error_type, call.fields.status_code)
        for call in calls
        if call.outcome == "failure"
    }
    # Only a transcript names a plan's limit, and a transcript lacks the side requests that were refused with the turn.
    named = next((kind for kind in limits.values() if kind not in (None, "unknown")), "unknown")
    for call in calls:
        fields, interval = call.fields, call.interval
        if call.outcome == "failure":
            kind = named if limits[call] == "unknown" else limits[call]
            name = f"limit {kind}" if kind else "api_error"
            yield Sign(call, name, Amount(1, ms=interval.ms if interval else 0))
        elif (fields.attempts or 1) > 1:
            span = call.span and call.span.record
            by_span = span and max(0, last_attempts.get(span.span_id, 0) - span.time) // MILLISECOND
            yield Sign(call, "retried", Amount(1, ms=by_span or fields.retry_ms or 0))


def signs_of_tools(tools: Sequence[ToolCall]) -> Iterator[Sign]:
    of_one_kind: dict[object, list[ToolCall]] = {}
    for tool in tools:
        if tool.name in QUESTION_TOOLS:
            continue
        of_one_kind.setdefault((tool.fields.agent_id, tool.name), []).append(tool)
        kind = f"{tool.name} {tool.fields.command_class or ''}"
        if tool.outcome == "denied":
            if tool.decided_by not in AUTOMATIC:
                yield Sign(tool, f"refused {kind}", Amount(1))
        elif tool.wait and (was_asked(tool) or tool.wait.length >= SHORTEST_WAIT):
            yield Sign(tool, f"accepted {kind}", Amount(1, ms=min(tool.wait.ms, LONGEST_WAIT_MINUTES * 60_000)))
    for alike in of_one_kind.values():
        for has_failed, group in groupby(alike, lambda tool: tool.outcome == "failure"):
            run = list(group) if has_failed else []
            # Calls that one response asked for side by side are one attempt.
            if len(askers := {tool.asked_by for tool in run}) >= FAILURES_IN_A_ROW:
                cost = sum(call.cost or 0 for call in askers if call)
                yield Sign(run[-1], f"failing {run[-1].name}", Amount(1, cost))
