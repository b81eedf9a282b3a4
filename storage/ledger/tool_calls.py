"""One tool call, with its outcome and with how long it waited for a person and ran.

A tool call's *parts* are its observations by type. Spans give a wrapper with a permission wait and an execution below
it, log events give a decision and a result, and a transcript gives a result. Any of the parts may be missing.
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from mapping.claude_code.vocabulary import AGENT_TOOLS, EDITING_TOOLS, QUESTION_TOOLS
from mapping.filter.checks import OTHER, version_numbers
from mapping.model import record
from mapping.model.durations import MILLISECOND
from mapping.model.fields import Fields
from storage.ledger.calls import Call
from storage.ledger.evidence import TRANSCRIPT, StoredRecord, merged_fields
from storage.ledger.intervals import TimeRange

AUTOMATIC = ("config", "hook")  # deciders that ask nobody
_BEST_FIRST = (
    record.TOOL,
    record.EXECUTION,
    record.PERMISSION_WAIT,
    record.TOOL_RESULT,
    record.TOOL_DECISION,
    record.TOOL_COMPLETED,
)
SHORTEST_WAIT = 500 * MILLISECOND  # nobody answers a prompt sooner, and the client's own clock is off by less
_WAIT_TOLERANCE = 2  # an estimate is tied to a tool call if it is at most this many times the proven wait
_FIRST_THAT_MARKS_ESC = (2, 1, 358)
_NO_FIELDS = Fields()


class ToolCall:
    def __init__(self, time: int, id: str | None, observations: Iterable[StoredRecord] = ()) -> None:
        self.time = time  # the end, if that is known
        self.id = id
        self.observations: list[StoredRecord] = []
        self.parts: dict[str, StoredRecord] = {}  # one trusted observation of each type
        self.fields = _NO_FIELDS  # each from the best part that has the field
        self.outcome = "unknown"
        self.decided_by: str | None = None
        self.asked_by: Call | None = None
        self.asked_name: str | None = None  # the tool that the model asked for, if a transcript shows that
        self.execution: TimeRange | None = None
        self.wait: TimeRange | None = None  # for a person
        self.may_include_wait = False  # a transcript gives one time for the wait and the execution
        for observation in observations:
            self.add(observation)

    def add(self, observation: StoredRecord) -> None:
        self.observations.append(observation)
        if observation.record.type in (record.TOOL_RESULT, record.TOOL_COMPLETED) and not self.has_wrapper:
            self.time = observation.time
        if not observation.conflicted:
            self.trust(observation)

    def absorb(self, other: "ToolCall") -> "ToolCall":
        for observation in other.observations:
            self.add(observation)
        if other.asked_by:
            self.asked_by, self.asked_name = other.asked_by, other.asked_name
        return self

    def trust(self, part: StoredRecord) -> None:
        self.parts[part.record.type] = part
        self.fields = merged_fields([self.parts[type] for type in _BEST_FIRST if type in self.parts])
        self.outcome = _outcome_of(self.parts)
        deciders = (each.fields.decided_by for each in self.parts.values())
        self.decided_by = next((decider for decider in deciders if decider not in (None, "unknown")), None)

    @property
    def first_observation(self) -> StoredRecord:
        """A tool use that was never answered has no observation, so the response that asked for the tool stands in."""
        return self.asked_by.observations[0] if self.asked_by and not self.observations else self.observations[0]

    @property
    def name(self) -> str:
        return self.fields.tool or self.asked_name or OTHER

    @property
    def sources(self) -> set[int]:
        return {each.source for each in self.observations} | ({TRANSCRIPT} if self.asked_name else set())

    @property
    def has_wrapper(self) -> bool:
        return bool(self.observations) and self.observations[0].record.type == record.TOOL

    @property
    def is_lost(self) -> bool:
        """Whether a conflict took the wrapper span, or else every observation."""
        return record.TOOL not in self.parts if self.has_wrapper else not self.parts and not self.asked_name

    @property
    def execution_ms(self) -> int | None:
        """None for a denied call, though an older transcript may leave open whether the call ran."""
        return self.execution.ms if self.execution and self.outcome != "denied" else None


def _outcome_of(parts: dict[str, StoredRecord]) -> str:
    said = {type: part.fields.outcome for type, part in parts.items()}
    decisions = (said.get(record.PERMISSION_WAIT), said.get(record.TOOL_DECISION), said.get(record.TOOL_RESULT))
    if "denied" in decisions:
        return "denied"
    if "cancelled" in said.values():
        return "cancelled"
    if said.get(record.TOOL_COMPLETED) == "denied":
        # A transcript calls Esc during the run a denial.
        return "cancelled" if record.EXECUTION in said or record.TOOL_RESULT in said else "denied"
    for type in (record.EXECUTION, record.TOOL_RESULT, record.TOOL_COMPLETED, record.TOOL):
        if (outcome := said.get(type)) in ("success", "failure"):
            return str(outcome)
    return "unknown"


def time_tools(in_order_of_time: Sequence[ToolCall], calls: Sequence[Call]) -> None:
    """Set each tool call's wait and execution: from its spans, else its events, else its transcript lines."""
    # For each response: when its previous tool call ended, and when the previous one that ran alone did.
    free_since: dict[Call | None, int] = {}
    unblocked_since: dict[Call | None, int] = {}
    for tool in in_order_of_time:
        asker, is_denied = tool.asked_by, tool.outcome == "denied"
        runs_alone = is_denied or tool.name in EDITING_TOOLS or tool.name in QUESTION_TOOLS
        if tool.parts.keys() - {record.TOOL_COMPLETED}:
            _from_telemetry(tool, max(free_since.get(asker, 0), asker.time) if asker else None)
        elif whole := _interval_of(tool.parts.get(record.TOOL_COMPLETED)):
            earliest = (free_since if runs_alone else unblocked_since).get(asker, 0)
            tool.execution = TimeRange(max(whole.start, earliest), whole.end)
            tool.may_include_wait = tool.execution.length >= SHORTEST_WAIT
        never_ran = tool.name in QUESTION_TOOLS or (is_denied and not _may_be_esc(tool, calls))
        if never_ran and tool.execution and (tool.may_include_wait or tool.name in QUESTION_TOOLS):
            # All the time of a question, or of a refusal that took a while, is a wait for the answer.
            tool.wait = TimeRange(min((tool.wait or tool.execution).start, tool.execution.start), tool.execution.end)
        if never_ran:
            tool.execution, tool.may_include_wait = None, False
        if asker:
            free_since[asker] = tool.time
            if runs_alone:
                unblocked_since[asker] = tool.time


def _may_be_esc(denied: ToolCall, calls: Sequence[Call]) -> bool:
    """Older transcripts call Esc during a run a denial. No request follows Esc, and an edit is too quick for Esc."""
    if not denied.may_include_wait or denied.name in EDITING_TOOLS or (calls and calls[-1].time > denied.time):
        return False
    return version_numbers(denied.first_observation.record.version or "0.0.0") < _FIRST_THAT_MARKS_ESC


def _from_telemetry(tool: ToolCall, could_start: int | None) -> None:
    parts = tool.parts
    tool.execution = _interval_of(parts.get(record.EXECUTION) or parts.get(record.TOOL_RESULT))
    if tool.decided_by in AUTOMATIC:
        return
    # Every call has a wait span, even when nobody was asked.
    if wait := parts.get(record.PERMISSION_WAIT):
        tool.wait = wait.interval
    elif could_start and (decision := parts.get(record.TOOL_DECISION)) and was_asked(tool):
        tool.wait = TimeRange(min(could_start, decision.time), decision.time)


def _interval_of(part: StoredRecord | None) -> TimeRange | None:
    return part.interval if part else None


def was_asked(tool: ToolCall) -> bool:
    return (tool.decided_by or "").startswith("user")


def share_out_wait(slow: Sequence[ToolCall], wait: int) -> list[TimeRange]:
    """Take a turn's total wait out of the runs of its slow tool calls. Return the waits that no single call owns."""
    untied = []
    # An edit itself takes next to no time, so a slow edit has the first claim to the wait.
    for are_edits in (True, False):
        stretches = list(_stretches([tool for tool in slow if (tool.name in EDITING_TOOLS) == are_edits]))
        ran = max(sum(stretch.length for stretch, _ in stretches) - wait, 0)
        # The fewest prompts that explain the wait are taken, so the longest stretch comes first.
        for stretch, tools in sorted(stretches, key=lambda pair: -pair[0].length):
            if wait < SHORTEST_WAIT:
                break
            # If there is room, the wait begins only once the response that asked for the tools has ended.
            asked = tools[0].asked_by.time if tools[0].asked_by else 0
            began = max(stretch.start, min(asked, stretch.end - wait))
            waited = TimeRange(began, min(began + wait, stretch.end))
            wait -= waited.length
            is_proven = waited.length <= (stretch.length - ran) * _WAIT_TOLERANCE
            if is_proven and len(tools) == 1 and tools[0].name not in AGENT_TOOLS:
                tools[0].wait = waited
            else:
                untied.append(waited)
            for tool in tools:
                start, end = tool.execution or stretch
                # A run that the wait takes whole is too short to know, which is not the same as zero.
                tool.execution = TimeRange(max(start, waited.end), end) if waited.end < end else None
    for tool in slow:
        tool.may_include_wait = bool(untied) and not tool.wait
        if tool.outcome == "denied":
            tool.execution = None  # the client gives no duration for a turn that Esc stopped during a run
    return untied


def _stretches(tools: Sequence[ToolCall]) -> Iterator[tuple[TimeRange, list[ToolCall]]]:
    """Yield each stretch of time in which some of the tool calls ran without a break, with those calls."""
    waiting = sorted(((tool.execution, tool) for tool in tools if tool.execution), key=itemgetter(0), reverse=True)
    while waiting:
        (start, end), first = waiting.pop()
        together = [first]
        while waiting and waiting[-1][0].start < end:
            run, tool = waiting.pop()
            end = max(end, run.end)
            together.append(tool)
        yield TimeRange(start, end), together
