"""What only the order and the times of a transcript's lines tell: when a request was sent, and how a turn ended."""

from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from mapping.claude_code import vocabulary
from mapping.claude_code.transcript.lines import INTERRUPTION, Line, blocks, texts
from mapping.claude_code.transcript.usage import limit_of
from mapping.filter import checks

_MILLISECOND = 10**6
_AGENTS_REMEMBERED = 64
_PROMPTS_REMEMBERED = 64
_TURNS_REMEMBERED = 4
# A summary line gives a Stop hook's time. The others run between turns.
_HOOKS_LEFT_OUT = ("Stop", "SessionStart", "SessionEnd")


class Lead(msgspec.Struct, array_like=True, gc=False):
    """What led up to a request."""

    sent: int = 0  # the time of the line before it
    follows: str | None = None  # for a turn's first request: the response that it descends from
    prompt_length: int = 0
    after_compaction: bool = False
    retries: int = 0
    retried_at: int = 0

    def fields(self, end: int) -> dict[str, Any]:
        is_timed = 0 < self.sent <= end
        return {
            "duration_ms": (end - self.sent) // _MILLISECOND if is_timed else None,
            "follows": self.follows,
            "prompt_length": self.prompt_length or None,
            "after_compaction": self.after_compaction or None,
            "attempts": self.retries + 1 if self.retries else None,
            "retry_ms": (min(self.retried_at, end) - self.sent) // _MILLISECOND if self.retries and is_timed else None,
        }


class Turn(msgspec.Struct, array_like=True, gc=False):
    start: int
    last: int
    has_responses: bool = False
    active_ms: int | None = None  # the client's own figure, which leaves out waits for a person
    outcome: str | None = None

    def fields(self) -> dict[str, Any]:
        duration = (self.last - self.start) // _MILLISECOND
        return {"duration_ms": duration, "turn_duration": self.active_ms, "outcome": self.outcome}


class Chore(NamedTuple):
    """A hook's run, or else a compaction in mid-turn, that ended at its line."""

    duration_ms: int
    hook_event: object = None


class Timeline(msgspec.Struct):
    """It is stored with the file's bookmark. The main thread's agent is the empty string."""

    leads: dict[str, Lead] = {}
    turns: dict[str, Turn] = {}
    last_response: str | None = None
    response_before: dict[int, str] = {}  # by the parent of each recent prompt

    def open_turn(self, id: str, parent: object, time: int) -> None:
        if type(parent) is str and self.last_response:
            # After a rewind, a prompt has the parent of an earlier one.
            point = crc32(parent.encode())
            self.last_response = self.response_before.get(point, self.last_response)
            remember(self.response_before, point, self.last_response, _PROMPTS_REMEMBERED)
        lead = self._lead("")
        lead.follows, lead.retries = self.last_response, 0
        remember(self.turns, id, Turn(time, time), _TURNS_REMEMBERED)

    def begin_response(self, line: Line, agent: str, key: str) -> Lead:
        lead = self.leads.pop(agent, None) or Lead()
        if line.isApiErrorMessage is True:
            # Nothing reached the conversation, so the next request has the same past.
            self.leads[agent] = msgspec.structs.replace(lead, retries=0)
            return Lead(lead.sent, retries=lead.retries, retried_at=lead.retried_at)
        if not agent:
            self.last_response = key
        return lead

    def read(self, line: Line, agent: str, time: int) -> Chore | None:
        """Note a line's share in the next request of its agent."""
        lead = self._lead(agent)
        if line.subtype == "api_error":
            lead.retries += 1
            lead.retried_at = max(lead.sent, time) + (checks.milliseconds(line.retryInMs) or 0) * _MILLISECOND
            return None
        chore = None
        if line.type == "user":
            lead.prompt_length += sum(map(len, texts(line)))
        elif line.type != "assistant":
            lead.prompt_length += len(line.attachment.prompt) if line.attachment else 0
            lead.after_compaction |= line.subtype == "compact_boundary"
            chore = _chore(line, agent, max(0, time - (lead.sent or time)) // _MILLISECOND)
        lead.sent = max(lead.sent, time)
        return chore

    def _lead(self, agent: str) -> Lead:
        if agent not in self.leads:
            remember(self.leads, agent, Lead(), _AGENTS_REMEMBERED)
        return self.leads[agent]


def _chore(line: Line, agent: str, since_last_line_ms: int) -> Chore | None:
    if hook := line.attachment:
        duration = checks.milliseconds(hook.durationMs)
        is_hook = duration is not None and hook.hookEvent and hook.hookEvent not in _HOOKS_LEFT_OUT
        return Chore(duration or 0, hook.hookEvent) if is_hook else None
    if line.subtype == "stop_hook_summary":
        hooks = [each for each in line.hookInfos if isinstance(each, dict)] if isinstance(line.hookInfos, list) else []
        stated = [ms for each in hooks if (ms := checks.milliseconds(each.get("durationMs"))) is not None]
        # They run side by side.
        return Chore(max(stated, default=since_last_line_ms), "SubagentStop" if agent else "Stop") if hooks else None
    compaction = line.compactMetadata
    if isinstance(compaction, dict) and compaction.get("trigger") == "auto":
        return Chore(checks.milliseconds(compaction.get("durationMs")) or since_last_line_ms)
    return None


def extend_turn(turn: Turn, line: Line, time: int, *, is_chore: bool) -> bool:
    """Return False for a main-thread line that is no part of the turn's work, such as a recap an hour later."""
    if line.type == "assistant":
        turn.has_responses, turn.outcome = True, _outcome_after(line)
    elif line.type == "user":
        if any(text.startswith(INTERRUPTION) for text in texts(line)):
            turn.outcome = "interrupted"
        elif any(block.type == "tool_result" for block in blocks(line)):
            turn.outcome = None
        else:
            return False
    elif line.subtype == "turn_duration" and (active_ms := checks.milliseconds(line.durationMs)) is not None:
        turn.active_ms, turn.outcome = (turn.active_ms or 0) + active_ms, turn.outcome or "finished"
    elif line.attachment and line.attachment.type == "max_turns_reached":
        turn.outcome = "limit"
    elif not is_chore and line.subtype != "api_error":
        return False
    turn.last = max(turn.last, time)
    return True


def _outcome_after(response: Line) -> str | None:
    if response.isApiErrorMessage is True:
        error, status = vocabulary.error_class(response.error), checks.status_code(response.apiErrorStatus)
        return vocabulary.outcome_of_failure(limit_of(response), error, status)
    if stop_reason := response.message and response.message.stop_reason:
        return "finished" if stop_reason in vocabulary.FINAL_STOP_REASONS else None
    # Older clients write no stop reason.
    return "finished" if [block.type for block in blocks(response)][-1:] == ["text"] else None


def remember(memory: dict[Any, Any], key: object, value: object, limit: int) -> None:
    memory[key] = value
    if len(memory) > limit:
        del memory[next(iter(memory))]
