"""A turn's time and outcome, from the best source that it has."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Final, Literal, NamedTuple, get_args

from mapping.claude_code.vocabulary import FINAL_STOP_REASONS, outcome_of_failure
from mapping.filter.checks import OTHER, version_numbers
from mapping.model import record
from mapping.model.durations import MILLISECOND, SECOND
from storage.ledger.calls import Call
from storage.ledger.evidence import EVENT, TRANSCRIPT, StoredRecord
from storage.ledger.intervals import Interval, covered, partition
from storage.ledger.links import SAME_MOMENT
from storage.ledger.tool_calls import AUTOMATIC, ToolCall, share_out_wait


class TimeSplit(NamedTuple):
    """Nanoseconds. The first four add up to the root's duration."""

    permission_wait: int
    model: int
    tool: int
    other: int
    after: int


class SpanIntervals(NamedTuple):
    waits: list[Interval]
    requests: list[Interval]
    executions: list[Interval]
    every_span: list[Interval]


def measured_by_spans(members: Iterable[StoredRecord], tools: Sequence[ToolCall]) -> SpanIntervals:
    unasked = {tool.parts.get(record.PERMISSION_WAIT) for tool in tools if tool.decided_by in AUTOMATIC}
    found = SpanIntervals([], [], [], [])
    for member in members:
        item = member.record
        if not item.end or member.conflicted:
            continue
        found.every_span.append(interval := Interval(item.time, item.end))
        if item.type == record.CHAT:
            found.requests.append(interval)
        elif item.type == record.EXECUTION:
            found.executions.append(interval)
        elif (
            item.type == record.PERMISSION_WAIT and member not in unasked and member.fields.decided_by not in AUTOMATIC
        ):
            found.waits.append(interval)
    return found


def split_time(root: Interval, spans: SpanIntervals) -> TimeSplit:
    wait, model, tool, other = partition(root, spans.waits, spans.requests, spans.executions)
    late = [span for span in spans.every_span if span.end > root.end]
    after = covered(late, Interval(root.end, max(span.end for span in late))) if late else 0
    return TimeSplit(wait, model, tool, other, after)


Basis = Literal["spans", "events", "transcript"]
TurnOutcome = Literal["finished", "interrupted", "error", "limit"]
TURN_OUTCOMES: Final[tuple[TurnOutcome, ...]] = get_args(TurnOutcome)
TURN_PARTS: Final = ("permission_wait", "model", "tool", "hooks", "other")
_HOOK_TYPES = (record.HOOK, record.HOOK_COMPLETED, record.HOOK_RAN)
_COMPACTION_TYPES = (record.COMPACTION, record.COMPACTED)
_OPENINGS = (record.USER_PROMPT, record.PROMPT_SUBMITTED)
_FIRST_WITH_HOOK_EVENTS = (2, 1, 267)


class TurnTime(NamedTuple):
    """Milliseconds. None is a part that is not known; the others add up to the total."""

    total: int
    basis: Basis
    permission_wait: int | None
    model: int | None
    tool: int | None
    hooks: int | None
    other: int
    tool_includes_wait: bool


class HookRun(NamedTuple):
    event: str
    interval: Interval


def hook_runs(members: Iterable[StoredRecord]) -> list[HookRun]:
    """No id joins a hook's observations, so each event's runs count from their best source alone."""
    runs = [each for each in members if each.record.type in _HOOK_TYPES and not each.conflicted]
    best = {each.fields.hook_event: each.source for each in sorted(runs, key=lambda each: -each.source)}
    return [
        HookRun(each.fields.hook_event or OTHER, interval)
        for each in runs
        if each.source == best[each.fields.hook_event] and (interval := each.interval)
    ]


class TurnAnalysis:
    def __init__(self, members: Sequence[StoredRecord], calls: Sequence[Call], tools: Sequence[ToolCall]) -> None:
        self._members = [member for member in members if not member.conflicted]
        self._calls, self._tools = [call for call in calls if call.trusted], tools
        self._own_calls = [call for call in calls if call.is_main]
        self._own_tools = [tool for tool in tools if tool.asked_by is None or tool.asked_by.is_main]
        ends = [member for member in self._members if member.record.type == record.TURN_ENDED]
        self._ends = sorted(ends, key=lambda end: end.time)  # several, if the transcript made several turns of it
        self._compactions = [member for member in self._members if member.record.type in _COMPACTION_TYPES]
        self.hooks = hook_runs(self._members)

    @property
    def compactions(self) -> int:
        done = [each.source for each in self._compactions if each.fields.outcome != "failure"]
        return max(done.count(EVENT), done.count(TRANSCRIPT))

    @property
    def seems_answered(self) -> bool:
        """For a turn that is known from events alone, which give no stop reason."""
        return self._no_tool_followed() and not any(call.span for call in self._calls)

    def _no_tool_followed(self) -> bool:
        last = self._own_calls[-1] if self._own_calls else None
        return bool(last and not last.fields.stop_reason) and all(tool.asked_by is not last for tool in self._own_tools)

    def outcome(self, *, has_root: bool) -> TurnOutcome | None:
        last = self._own_calls[-1] if self._own_calls else None
        if last and last.outcome == "cancelled":
            return "interrupted"
        # A transcript may lag behind the telemetry.
        if self._ends and (last is None or last.time <= self._ends[-1].time + SAME_MOMENT):
            said = self._ends[-1].fields.turn_outcome
            if told := next((outcome for outcome in TURN_OUTCOMES if outcome == said), None):
                return told
        if last is None:
            return None
        if last.outcome == "failure":
            return outcome_of_failure(last.fields.limit, last.fields.error_type, last.fields.status_code)
        if last.fields.stop_reason in FINAL_STOP_REASONS or (has_root and self._no_tool_followed()):
            return "finished"
        stopped = any(_was_stopped(tool) for tool in self._own_tools if tool.asked_by is last)
        return "interrupted" if stopped and has_root else None

    def time(self, root: Interval | None, spans: SpanIntervals) -> TurnTime | None:
        """Call it once: it also gives the turn's wait to the tool calls that it can be told for."""
        whole = root or self._estimated_interval()
        if whole is None:
            return None
        is_live = any(call.sources != {TRANSCRIPT} for call in self._calls) or (not self._calls and not self._ends)
        basis: Basis = "spans" if root else "events" if is_live else "transcript"
        unplaced = self._unplaced_wait() if basis == "transcript" else None
        requests = [interval for call in self._calls if not call.span and (interval := call.interval)]
        requests += [interval for each in self._compactions if (interval := each.interval)]
        waits = spans.waits + [tool.wait for tool in self._tools if tool.wait]
        executions = spans.executions + [tool.execution for tool in self._tools if tool.execution]
        hooks = [run.interval for run in self.hooks]
        wait, model, hook, tool, other = partition(whole, waits, spans.requests + requests, hooks, executions)
        moved = min(unplaced or 0, tool)
        wait, model, hook, tool, other = _in_ms(wait + moved, model, hook, tool - moved, other)
        hides_wait = not root and unplaced is None and any(each.may_include_wait for each in self._tools)
        # What an earlier release read from a transcript has no durations.
        is_split = bool(root or requests or spans.requests or not self._calls)
        return TurnTime(
            wait + model + hook + tool + other,
            basis,
            wait if wait or (is_split and not hides_wait) else None,
            model if is_split else None,
            tool if is_split or tool else None,
            hook if hooks or self._would_show_hooks() else None,
            other,
            hides_wait,
        )

    def _estimated_interval(self) -> Interval | None:
        """A side request or a background subagent may come long after the turn."""
        if not self._calls and not self._tools:
            return None
        calls, tools = (self._own_calls, self._own_tools) if self._own_calls else (self._calls, self._tools)
        ends = [call.time for call in calls] + [tool.time for tool in tools]
        ends += [record.time for record in (*self._ends, *self._compactions)]
        ends += [run.interval.end for run in self.hooks if run.event == "Stop"]
        intervals = [call.interval for call in calls] + [record.interval for record in self._ends]
        starts = [interval.start for interval in intervals if interval]
        starts += [member.time for member in self._members if member.record.type in _OPENINGS]
        return Interval(min(starts + ends), max(ends))

    def _unplaced_wait(self) -> int | None:
        """The client's own figure leaves out waits for a person, so the clock minus it is the wait."""
        if len(self._ends) != 1 or (active_ms := self._ends[0].fields.active_ms) is None:
            return None
        whole = self._ends[0].interval
        if whole is None or (wait := whole.length - active_ms * MILLISECOND) < -SECOND:
            return None  # background agents kept the client's clock running
        questions = covered([tool.wait for tool in self._tools if tool.wait], whole)
        return share_out_wait(self._tools, wait - questions)

    def _would_show_hooks(self) -> bool:
        event = next((member.record for member in self._members if member.source == EVENT), None)
        return bool(event and event.version and version_numbers(event.version) >= _FIRST_WITH_HOOK_EVENTS)


def _was_stopped(tool: ToolCall) -> bool:
    return tool.outcome == "cancelled" or tool.decided_by in ("user_reject", "user_abort")


def _in_ms(*parts: int) -> list[int]:
    """Rounding the running sum keeps the parts adding up to the rounded total."""
    marks = [round(reached / MILLISECOND) for reached in accumulate(parts, initial=0)]
    return [end - start for start, end in pairwise(marks)]
