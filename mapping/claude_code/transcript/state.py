"""What the mapper remembers of a transcript file between lines: the facts that only the order of lines tells.

That is when a request was sent, how a turn ended, and whether a line continues a response. `FileState` is stored with
the file's read position, so its parts hold only checked ids and categories, and their fields keep names and order.
"""

from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from mapping.claude_code import vocabulary
from mapping.claude_code.transcript.lines import INTERRUPTION, Line, Message, blocks, member, objects_in, texts
from mapping.claude_code.transcript.usage import limit_of, output_of, whole_input
from mapping.filter import checks
from mapping.model.durations import MILLISECOND

_AGENTS_REMEMBERED = 64
_PROMPTS_REMEMBERED = 64
_TURNS_REMEMBERED = 4
# A summary line gives a Stop hook's time. The other two hooks run between turns.
_HOOKS_LEFT_OUT = ("Stop", "SessionStart", "SessionEnd")
_RETRIES = ("api_error", "model_fallback")


class RequestLeadUp(msgspec.Struct, array_like=True, gc=False):
    """What led up to a request."""

    sent: int = 0  # the time of the line before the response
    follows: str | None = None  # for a turn's first request: the response that the turn descends from
    prompt_length: int = 0
    after_compaction: bool = False
    retries: int = 0
    retried_at: int = 0
    retry_reason: str | None = None

    def fields(self, end: int) -> dict[str, Any]:
        is_timed = 0 < self.sent <= end
        return {
            "duration_ms": (end - self.sent) // MILLISECOND if is_timed else None,
            "follows": self.follows,
            "prompt_length": self.prompt_length or None,
            "after_compaction": self.after_compaction or None,
            "attempts": self.retries + 1 if self.retries else None,
            "retry_ms": (min(self.retried_at, end) - self.sent) // MILLISECOND if self.retries and is_timed else None,
            "retry_reason": self.retry_reason if self.retries else None,
        }


class TurnProgress(msgspec.Struct, array_like=True, gc=False):
    """A turn as of its latest line."""

    start: int
    last: int
    has_responses: bool = False
    active_ms: int | None = None  # the client's own figure, which leaves out waits for a person
    outcome: str | None = None

    def fields(self) -> dict[str, Any]:
        duration = (self.last - self.start) // MILLISECOND
        return {"duration_ms": duration, "turn_duration": self.active_ms, "outcome": self.outcome}

    def extend(self, line: Line, time: int, *, is_hook_or_compaction: bool) -> bool:
        """Return False for a main-thread line that is no part of the turn's work, such as a recap an hour later."""
        if line.type == "assistant":
            self.has_responses, self.outcome = True, _outcome_after(line)
        elif line.type == "user":
            if any(text.startswith(INTERRUPTION) for text in texts(line)):
                self.outcome = "interrupted"
            elif any(block.type == "tool_result" for block in blocks(line)):
                self.outcome = None
            else:
                return False
        elif line.subtype == "turn_duration" and (active_ms := checks.milliseconds(line.durationMs)) is not None:
            self.active_ms, self.outcome = (self.active_ms or 0) + active_ms, self.outcome or "finished"
        elif line.attachment and line.attachment.type == "max_turns_reached":
            self.outcome = "stopped"
        elif not is_hook_or_compaction and line.subtype not in _RETRIES:
            return False
        self.last = max(self.last, time)
        return True


class FileTimeline(msgspec.Struct):
    """The next request of each agent, and the recent turns. The main thread's agent is the empty string."""

    leads: dict[str, RequestLeadUp] = {}
    turns: dict[str, TurnProgress] = {}
    last_response: str | None = None
    response_before: dict[int, str] = {}  # by the parent of each recent prompt

    def open_turn(self, id: str, parent: object, time: int) -> None:
        if type(parent) is str and self.last_response:
            # After a rewind, a prompt has the parent of an earlier one.
            point = crc32(parent.encode())
            self.last_response = self.response_before.get(point, self.last_response)
            put_bounded(self.response_before, point, self.last_response, _PROMPTS_REMEMBERED)
        lead = self._lead("")
        lead.follows, lead.retries = self.last_response, 0
        put_bounded(self.turns, id, TurnProgress(time, time), _TURNS_REMEMBERED)

    def begin_response(self, line: Line, agent: str, key: str) -> RequestLeadUp:
        lead = self.leads.pop(agent, None) or RequestLeadUp()
        if line.isApiErrorMessage is True:
            # Nothing reached the conversation, so the next request has the same past.
            self.leads[agent] = msgspec.structs.replace(lead, retries=0)
            return RequestLeadUp(lead.sent, retries=lead.retries, retried_at=lead.retried_at)
        if not agent:
            self.last_response = key
        return lead

    def read(self, line: Line, agent: str, time: int) -> dict[str, Any] | None:
        """Note what a line adds to its agent's next request. Return the hook or compaction that ended at the line."""
        lead = self._lead(agent)
        if line.subtype in _RETRIES:
            if line.subtype == "model_fallback":
                lead.retry_reason = "model_fallback"
            elif not lead.retries or lead.retry_reason != "model_fallback":
                lead.retry_reason = vocabulary.retry_reason_of(checks.status_code(member(line.error, "status")))
            lead.retries += 1
            lead.retried_at = max(lead.sent, time) + (checks.milliseconds(line.retryInMs) or 0) * MILLISECOND
            return None
        ended = None
        if line.type == "user":
            lead.prompt_length += sum(map(len, texts(line)))
        elif line.type != "assistant":
            lead.prompt_length += len(line.attachment.prompt) if line.attachment else 0
            lead.after_compaction |= line.subtype == "compact_boundary"
            ended = _hook_or_compaction(line, agent, lead, time)
        lead.sent = max(lead.sent, time)
        return ended

    def _lead(self, agent: str) -> RequestLeadUp:
        if agent not in self.leads:
            put_bounded(self.leads, agent, RequestLeadUp(), _AGENTS_REMEMBERED)
        return self.leads[agent]


def _hook_or_compaction(line: Line, agent: str, lead: RequestLeadUp, time: int) -> dict[str, Any] | None:
    """Return the fields of a hook's run, or else of a compaction in mid-turn, that ended at this line."""
    since_last_line_ms = max(0, time - (lead.sent or time)) // MILLISECOND
    if hook := line.attachment:
        duration = checks.milliseconds(hook.durationMs)
        is_hook = duration is not None and hook.hookEvent and hook.hookEvent not in _HOOKS_LEFT_OUT
        failed = 1 if hook.type == "hook_non_blocking_error" else None
        return {"duration_ms": duration, "hook_event": hook.hookEvent, "failed_hooks": failed} if is_hook else None
    if line.subtype == "stop_hook_summary":
        hooks = objects_in(line.hookInfos)
        stated = [ms for each in hooks if (ms := checks.milliseconds(each.get("durationMs"))) is not None]
        # A hook that blocks on purpose is among the errors too, but its feedback has then entered the conversation.
        failed = len(line.hookErrors) if isinstance(line.hookErrors, list) and not lead.prompt_length else 0
        duration = max(stated, default=since_last_line_ms)  # the hooks run in parallel
        event = "SubagentStop" if agent else "Stop"
        return {"duration_ms": duration, "hook_event": event, "failed_hooks": failed or None} if hooks else None
    if member(line.compactMetadata, "trigger") == "auto":
        return {"duration_ms": checks.milliseconds(line.compactMetadata.get("durationMs")) or since_last_line_ms}
    return None


def _outcome_after(response: Line) -> str | None:
    if response.isApiErrorMessage is True:
        error, status = vocabulary.error_class(response.error), checks.status_code(response.apiErrorStatus)
        return vocabulary.outcome_of_failure(limit_of(response), error, status)
    if stop_reason := response.message and response.message.stop_reason:
        return "finished" if stop_reason in vocabulary.FINAL_STOP_REASONS else None
    # Older clients write no stop reason.
    return "finished" if [block.type for block in blocks(response)][-1:] == ["text"] else None


def put_bounded(memory: dict[Any, Any], key: object, value: object, limit: int) -> None:
    """Set a value, and drop the oldest key once there are more than `limit`."""
    memory[key] = value
    if len(memory) > limit:
        del memory[next(iter(memory))]


class Lineage(NamedTuple):
    """What a line inherits from its parent."""

    turn: str | None = None
    turn_kind: str | None = None
    agent: str | None = None
    model: str | None = None  # of a side request, whose answer does not name it


class Response(msgspec.Struct, array_like=True, gc=False):
    """What the lines so far say of one response."""

    request_id: str | None
    turn: str | None
    agent: str | None
    user_lines: int  # how many user lines the file had before the response's last line
    input: int
    output: int
    stop_reason: str | None
    key: str = ""
    id_repeats: bool = False
    may_be_several: bool = False
    lead: RequestLeadUp = msgspec.field(default_factory=RequestLeadUp)

    @classmethod
    def of(cls, line: Line, message: Message, lineage: Lineage, user_lines: int) -> "Response":
        request_id, stop_reason = checks.opaque_id(line.requestId), vocabulary.stop_reason(message.stop_reason)
        input, output = whole_input(message.usage), output_of(message)
        return cls(request_id, lineage.turn, lineage.agent, user_lines, input, output, stop_reason)

    def continued_by(self, line: "Response", *, has_unique_id: bool) -> "Response":
        """Return the response as of its next line.

        A tool result may lie between two lines of one response, or between two responses under a repeated id. If
        neither ids nor token counts tell which, the response is flagged as `may_be_several`.
        """
        is_unproven = self.id_repeats or not (has_unique_id or line.input or line.request_id)
        line.may_be_several = self.may_be_several or (is_unproven and line.user_lines > self.user_lines)
        line.key, line.id_repeats, line.lead = self.key, self.id_repeats, self.lead
        line.stop_reason = line.stop_reason or self.stop_reason
        return line

    def is_other_than(self, line: "Response") -> bool:
        """Whether a line with a known message id starts another response, as with a gateway that repeats ids."""
        if self.request_id and line.request_id and self.request_id != line.request_id:
            return True
        has_ended = self.stop_reason is not None
        has_unique_id = bool(line.request_id and checks.is_global_id(line.request_id))
        if line.user_lines == self.user_lines and self.agent == line.agent:
            # Some gateways give the real counts only on a response's last line.
            inputs_differ = self.input > 0 and line.input > 0 and self.input != line.input
            return has_ended and inputs_differ and not has_unique_id
        # A server tool makes the input grow within a response, but only before it has ended.
        if self.input != line.input and (has_ended or (self.input and not has_unique_id)):
            return True
        if has_unique_id:
            return False
        ends_differently = line.stop_reason not in (None, self.stop_reason) or line.output != self.output
        return (self.turn, self.agent) != (line.turn, line.agent) or (has_ended and ends_differently)


class ToolUse(NamedTuple):
    time: int
    name: str
    mcp_server: str | None
    mcp_tool: str | None
    skill: str | None
    agent_type: str | None
    agent_name: str | None


class FileState(msgspec.Struct):
    """All that is needed to go on with a file later."""

    start: int | None = None
    session: str | None = None
    version: str | None = None
    prompt: str | None = None
    sessions: list[str] = []
    current: Lineage = Lineage()  # of the main thread's latest line
    threads: dict[int, Lineage] = {}  # the lineage of each recent line, by a checksum of the line's uuid
    tool_uses: dict[str, list[ToolUse]] = {}  # without a result yet; a gateway may give several uses one id
    responses: dict[str, Response] = {}  # the latest responses, which may get more lines
    timeline: FileTimeline = msgspec.field(default_factory=FileTimeline)
    user_lines: int = 0
    last_time: int = 0
    # In a subagent's file only.
    has_finished: bool = False
    resumed_at: int | None = None
