"""One tool call, with its outcome and with how long it waited for a person and ran.

A tool call's *parts* are its observations by type. Spans give a wrapper with a permission wait and an execution below
it, log events give a decision and a result, and a transcript gives a result. Any of the parts may be missing.
"""

from collections.abc import Sequence

from mapping.claude_code.vocabulary import AGENT_TOOLS, EDITING_TOOLS, QUESTION_TOOLS
from mapping.filter.checks import OTHER
from mapping.model import record
from mapping.model.durations import MILLISECOND
from mapping.model.fields import Fields, fields_of
from storage.ledger.calls import Call
from storage.ledger.evidence import TRANSCRIPT, StoredRecord, merged_attributes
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
_WAIT_TOLERANCE = 1.1  # by this factor, tool calls may outlast a wait and still be taken for that wait


class ToolCall:
    def __init__(self, time: int, id: str | None) -> None:
        self.time = time  # the end, if that is known
        self.id = id
        self.observations: list[StoredRecord] = []
        self.parts: dict[str, StoredRecord] = {}  # one trusted observation of each type
        self.asked_by: Call | None = None
        self.asked_name: str | None = None  # the tool that the model asked for, if a transcript shows that
        self.execution: TimeRange | None = None
        self.wait: TimeRange | None = None  # for a person
        self.may_include_wait = False  # a transcript gives one time for the wait and the execution
        self._fields: Fields | None = None
        self._outcome: str | None = None

    def add(self, observation: StoredRecord) -> None:
        self.observations.append(observation)
        if not observation.conflicted:
            self.trust(observation)

    def trust(self, part: StoredRecord) -> None:
        self.parts[part.record.type] = part
        self._fields = self._outcome = None

    @property
    def fields(self) -> Fields:
        """Each field from the best part that has the field."""
        if self._fields is None and len(self.parts) == 1:
            [only] = self.parts.values()
            self._fields = only.named_fields
        elif self._fields is None:
            self._fields = fields_of(
                merged_attributes([self.parts[type] for type in _BEST_FIRST if type in self.parts])
            )
        return self._fields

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
    def outcome(self) -> str:
        self._outcome = self._outcome or self._outcome_of_parts()
        return self._outcome

    def _outcome_of_parts(self) -> str:
        said = {type: part.fields.outcome for type, part in self.parts.items()}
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

    @property
    def decided_by(self) -> str | None:
        known = (part.fields.decided_by for part in self.parts.values())
        return next((source for source in known if source not in (None, "unknown")), None)

    @property
    def execution_ms(self) -> int | None:
        """None for a denied call, which never ran, though a transcript gives a time."""
        return self.execution.ms if self.execution and self.outcome != "denied" else None


def time_tools(in_order_of_time: Sequence[ToolCall]) -> None:
    """Set each tool call's wait and execution: from its spans, else its events, else its transcript lines."""
    free_since: dict[Call | None, int] = {}  # for each response, when its previous tool call ended
    for tool in in_order_of_time:
        asker = tool.asked_by
        earliest = free_since.get(asker, 0) if asker else 0
        if tool.parts.keys() - {record.TOOL_COMPLETED}:
            _from_telemetry(tool, max(earliest, asker.time) if asker else None)
        else:
            _from_transcript(tool, earliest)
        if tool.name in QUESTION_TOOLS and tool.execution:
            # The whole run of a question is a wait for the answer.
            tool.wait = TimeRange(min((tool.wait or tool.execution).start, tool.execution.start), tool.execution.end)
            tool.execution, tool.may_include_wait = None, False
        free_since[asker] = tool.time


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


def _from_transcript(tool: ToolCall, earliest: int) -> None:
    whole = _interval_of(tool.parts.get(record.TOOL_COMPLETED))
    if whole and (tool.name in EDITING_TOOLS or tool.name in QUESTION_TOOLS):
        # These tools never run in parallel, so each starts only when the previous tool call has ended.
        whole = TimeRange(max(whole.start, earliest), whole.end)
    tool.execution, tool.may_include_wait = whole, bool(whole and whole.length >= SHORTEST_WAIT)


def _interval_of(part: StoredRecord | None) -> TimeRange | None:
    return part.interval if part else None


def was_asked(tool: ToolCall) -> bool:
    return (tool.decided_by or "").startswith("user")


def share_out_wait(tools: Sequence[ToolCall], wait: int) -> int:
    """Move a turn's total wait into the tool calls that must have waited. Return the wait that has no clear owner."""
    slow = [tool for tool in tools if tool.may_include_wait and tool.name not in AGENT_TOOLS]
    # An edit itself takes next to no time, so a slow edit has the first claim to the wait.
    edits = [tool for tool in slow if tool.name in EDITING_TOOLS]
    for group in (edits, [tool for tool in slow if tool.name not in EDITING_TOOLS]):
        wholes = {tool: tool.execution for tool in group if tool.execution}
        together = sum(whole.length for whole in wholes.values())
        if wait < SHORTEST_WAIT or (len(wholes) > 1 and together > wait * _WAIT_TOLERANCE):
            break
        given = min(wait, together)
        for tool, whole in wholes.items():
            answered = whole.start + whole.length * given // together
            tool.wait, tool.execution = TimeRange(whole.start, answered), TimeRange(answered, whole.end)
            tool.may_include_wait = False
        wait -= given
    if wait < SHORTEST_WAIT:
        for tool in tools:
            tool.may_include_wait = False
        return 0
    return wait
