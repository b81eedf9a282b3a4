"""Works out where a turn's time went, and how the turn ended.

Time is partitioned, so parallel work is never added up. There are two results. `TimeSplit` is what spans alone
measured, and needs a root span. `TurnTime` also uses events and transcripts, and exists for every turn with work.
`TurnTime` is made from the intervals of the turn's requests and tool calls, and the unattributed intervals, alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Final, Literal, NamedTuple, get_args

from mapping.claude_code.vocabulary import AGENT_TOOLS, FINAL_STOP_REASONS, QUESTION_TOOLS, outcome_of_failure
from mapping.filter.checks import OTHER, version_numbers
from mapping.model import record
from mapping.model.durations import MILLISECOND, SECOND
from storage.ledger.calls import Call
from storage.ledger.evidence import EVENT, TRANSCRIPT, StoredRecord
from storage.ledger.intervals import TimeRange, around, covered, partition
from storage.ledger.links import SAME_MOMENT
from storage.ledger.tool_calls import AUTOMATIC, SHORTEST_WAIT, ToolCall, share_out_wait

Basis = Literal["spans", "events", "transcript"]
TurnOutcome = Literal["finished", "interrupted", "error", "limit", "stopped"]
TURN_OUTCOMES: Final[tuple[TurnOutcome, ...]] = get_args(TurnOutcome)
TURN_PARTS: Final = ("permission_wait", "model", "tool", "hooks", "other")
_HOOK_TYPES = (record.HOOK, record.HOOK_COMPLETED, record.HOOK_RAN)
_COMPACTION_TYPES = (record.COMPACTION, record.COMPACTED)
_OPENINGS = (record.USER_PROMPT, record.PROMPT_SUBMITTED)
_FIRST_WITH_HOOK_EVENTS = (2, 1, 267)
_FIRST_THAT_TIMES_PROMPT_HOOKS = (2, 1, 90)


class TimeSplit(NamedTuple):
    """Nanoseconds. The first four add up to the root's duration; `after` is work that outlived the root."""

    permission_wait: int
    model: int
    tool: int
    other: int
    after: int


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
    interval: TimeRange
    has_failed: bool


def hook_runs(members: Iterable[StoredRecord]) -> list[HookRun]:
    """No id joins the observations of a hook, so the runs of each hook event count from their best source alone."""
    runs = [each for each in members if each.record.type in _HOOK_TYPES and not each.conflicted]
    best = {each.fields.hook_event: each.source for each in sorted(runs, key=lambda each: -each.source)}
    return [
        HookRun(each.fields.hook_event or OTHER, interval, bool(each.fields.failed_hooks))
        for each in runs
        if each.source == best[each.fields.hook_event] and (interval := each.interval)
    ]


class TurnAnalysis:
    """The time and outcome of one turn. The analysis also tells tool calls their wait, and that Esc stopped them."""

    def __init__(
        self, root: TimeRange | None, members: Sequence[StoredRecord], calls: Sequence[Call], tools: Sequence[ToolCall]
    ) -> None:
        self.root = root
        self._members = [member for member in members if not member.conflicted]
        self._calls = [call for call in calls if call.trusted]
        self._tools = [tool for tool in tools if not tool.is_lost]
        self._main_calls = [call for call in calls if call.is_main]
        self._main_tools = [tool for tool in tools if tool.asked_by is None or tool.asked_by.is_main]
        # The main thread's last request, and the tools that it asked for, tell how the turn ended.
        self._last = self._main_calls[-1] if self._main_calls else None
        self._last_tools = [tool for tool in tools if tool.asked_by is self._last]
        self._no_tool_followed = bool(self._last and not self._last.fields.stop_reason and not self._last_tools)
        # A loop has several ends if its transcript shows the loop as several turns.
        self._ends = [member for member in self._members if member.record.type == record.TURN_ENDED]
        self._compactions = [member for member in self._members if member.record.type in _COMPACTION_TYPES]
        self._spans = _spans_by_type(self._members, tools)
        self.hooks = hook_runs(self._members)
        self.measured = self._measure(root) if root else None
        self.whole = root or self._estimated_interval()
        self.unattributed = self._unattributed()
        self.time = self._split_time(self.whole) if self.whole else None
        self.outcome = self._outcome()
        # Telemetry shows Esc as a tool that fails just after its turn has ended.
        for tool in self._main_tools:
            if root and _fails_just_after(tool, root.end) and self.outcome == "interrupted":
                tool.outcome = "cancelled"

    @property
    def compactions(self) -> int:
        done = [each.source for each in self._compactions if each.fields.outcome != "failure"]
        return max(done.count(EVENT), done.count(TRANSCRIPT))

    @property
    def seems_answered(self) -> bool:
        """A guess for a turn that no span shows, since events give no stop reason."""
        if not self._no_tool_followed or any(call.span for call in self._calls):
            return False
        # A hook that defers a tool to a later process is the only sign that the tool was wanted.
        last = self._main_calls[-1].interval
        return not any(last and run.event == "PreToolUse" and run.interval.end > last.start for run in self.hooks)

    def _outcome(self) -> TurnOutcome | None:
        last = self._last
        if last and last.outcome == "cancelled":
            return "interrupted"
        # A transcript may lag behind the telemetry, so its outcome holds only if no request came later.
        if self._ends and (last is None or last.time <= self._ends[-1].time + SAME_MOMENT):
            said = self._ends[-1].fields.turn_outcome
            if told := next((outcome for outcome in TURN_OUTCOMES if outcome == said), None):
                return told
        if last is None:
            return None
        if last.outcome == "failure":
            return outcome_of_failure(last.fields.limit, last.fields.error_type, last.fields.status_code)
        if last.fields.stop_reason in FINAL_STOP_REASONS or (self.root and self._no_tool_followed):
            return "finished"
        return self._outcome_with_a_tool_wanted(self.root.end) if self.root else None

    def _outcome_with_a_tool_wanted(self, end: int) -> TurnOutcome | None:
        # Esc ends the turn first, and the running tool just after.
        if any(_was_interrupted(tool) or _fails_just_after(tool, end) for tool in self._last_tools):
            return "interrupted"
        # A client stops right after a response or a result. After a silence, a request or tool was cut off instead.
        others = (each for each in self._members if each.record.type != record.INTERACTION)
        return "stopped" if any(0 <= end - each.time <= SECOND for each in others) else None

    def _measure(self, root: TimeRange) -> TimeSplit:
        spans = self._spans
        late = [span for of_type in spans.values() for span in of_type if span.end > root.end]
        after = covered(late, TimeRange(root.end, max(span.end for span in late))) if late else 0
        wait, model, tool, other = partition(
            root, spans[record.PERMISSION_WAIT], spans[record.CHAT], spans[record.EXECUTION]
        )
        return TimeSplit(wait, model, tool, other, after)

    def _unattributed(self) -> dict[str, list[TimeRange]]:
        """Return each part's intervals that belong to no request or tool call, such as a span whose wrapper is lost."""
        owned = {part.interval for tool in self._tools for part in tool.parts.values()} if self._spans else set()
        return {
            "permission_wait": [span for span in self._spans[record.PERMISSION_WAIT] if span not in owned],
            "model": [interval for each in self._compactions if (interval := each.interval)],
            "tool": [span for span in self._spans[record.EXECUTION] if span not in owned],
            "hooks": [run.interval for run in self.hooks],
        }

    def _split_time(self, whole: TimeRange) -> TurnTime:
        root, basis, unattributed = self.root, self._basis(), self.unattributed
        untied = self._share_out_wait() if basis == "transcript" else None
        unattributed["permission_wait"] += untied or []
        waits = unattributed["permission_wait"] + [tool.wait for tool in self._tools if tool.wait]
        requests = unattributed["model"] + [call.interval for call in self._calls if call.interval]
        executions = unattributed["tool"] + [tool.execution for tool in self._tools if tool.execution]
        wait, model, hook, tool, other = _in_ms(*partition(whole, waits, requests, unattributed["hooks"], executions))
        hides_wait = not root and untied is None and any(each.may_include_wait for each in self._tools)
        # Records that an earlier release read from a transcript have no durations.
        has_durations = bool(root or requests or not self._calls)
        return TurnTime(
            total=wait + model + hook + tool + other,
            basis=basis,
            permission_wait=wait if wait or (has_durations and not hides_wait) else None,
            model=model if has_durations else None,
            tool=tool if has_durations or tool else None,
            hooks=hook if self.hooks or self._would_show_hooks() else None,
            other=other,
            tool_includes_wait=hides_wait,
        )

    def _basis(self) -> Basis:
        if self.root:
            return "spans"
        if self._calls:
            return "transcript" if all(call.sources == {TRANSCRIPT} for call in self._calls) else "events"
        return "transcript" if self._ends else "events"

    def _estimated_interval(self) -> TimeRange | None:
        """Return the extent of the main thread's work. A side request or a background subagent may come much later."""
        if not self._calls and not self._tools:
            return None
        calls, tools = (self._main_calls, self._main_tools) if self._main_calls else (self._calls, self._tools)
        ends = [call.time for call in calls] + [tool.time for tool in tools]
        ends += [each.time for each in (*self._ends, *self._compactions)]
        ends += [run.interval.end for run in self.hooks if run.event == "Stop"]
        intervals = [call.interval for call in calls] + [end.interval for end in self._ends]
        starts = [interval.start for interval in intervals if interval]
        starts += [member.time for member in self._members if member.record.type in _OPENINGS]
        return TimeRange(min(starts + ends), max(ends))

    def _share_out_wait(self) -> list[TimeRange] | None:
        """Give a transcript turn's wait to its tool calls. Return the rest, or None if the wait is not known.

        The client's own duration of a turn leaves out waits for a person, so the clock minus that duration is the wait.
        """
        if len(self._ends) != 1 or (active_ms := self._ends[0].fields.active_ms) is None:
            return None
        whole = self._ends[0].interval
        if whole is None or (wait := whole.length - active_ms * MILLISECOND) < -SECOND:
            return None  # background agents kept the client's clock running
        is_older = version_numbers(self._ends[0].record.version or "0.0.0") < _FIRST_THAT_TIMES_PROMPT_HOOKS
        first = self._calls[0].interval if self._calls else None
        if is_older and first and SHORTEST_WAIT <= wait <= first.length:
            return None  # the client's clock starts after the prompt's hooks, which may explain all of the difference
        for tool in self._tools:
            if wait < SHORTEST_WAIT and tool.outcome == "denied" and tool.name not in QUESTION_TOOLS:
                tool.wait = None  # the client counted the refusal as work, so a hook or a classifier made it
        of_subagents = [call for call in self._calls if call.fields.agent_id]
        for tool in self._tools:
            # The wait of a subagent whose work is known lies in that work, and not in the launch.
            if tool.name in AGENT_TOOLS and (run := tool.execution):
                nearby = around(of_subagents, run.end)
                tool.may_include_wait &= not any(run.start < call.time <= run.end for call in nearby)
        known = covered([tool.wait for tool in self._tools if tool.wait], whole)
        return share_out_wait([tool for tool in self._tools if tool.may_include_wait], wait - known)

    def _would_show_hooks(self) -> bool:
        event = next((member.record for member in self._members if member.source == EVENT), None)
        return bool(event and event.version and version_numbers(event.version) >= _FIRST_WITH_HOOK_EVENTS)


def _spans_by_type(members: Iterable[StoredRecord], tools: Sequence[ToolCall]) -> defaultdict[str, list[TimeRange]]:
    """Every tool call has a wait span. One that the configuration or a hook decided is no wait for a person."""
    automatic = {tool.parts.get(record.PERMISSION_WAIT) for tool in tools if tool.decided_by in AUTOMATIC}
    spans = defaultdict(list)
    for member in members:
        item = member.record
        if item.end:
            is_wait = item.type == record.PERMISSION_WAIT
            asked_nobody = is_wait and (member in automatic or member.fields.decided_by in AUTOMATIC)
            spans[record.OTHER if asked_nobody else item.type].append(TimeRange(item.time, item.end))
    return spans


def _fails_just_after(tool: ToolCall, end: int) -> bool:
    """A budget also ends a turn while a tool runs, but lets the tool go on."""
    return tool.outcome == "failure" and end < tool.time <= end + SAME_MOMENT


def _was_interrupted(tool: ToolCall) -> bool:
    return tool.outcome == "cancelled" or tool.decided_by in ("user_reject", "user_abort")


def _in_ms(*parts: int) -> list[int]:
    """Rounding the running sum keeps the parts adding up to the rounded total."""
    bounds = [round(reached / MILLISECOND) for reached in accumulate(parts, initial=0)]
    return [end - start for start, end in pairwise(bounds)]
