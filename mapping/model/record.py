"""What the filter makes: records, which are immutable and hold no content, counter points, and batches of both."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Final, Literal

import msgspec

# A profile is the version of the mapping and privacy rules that made a record. It changes whenever those rules do.
PROFILE: Final = "claude_code/3"
FIRST_PROFILE: Final = "claude_code/1"
DEFAULT_NAMESPACE: Final = "default"

INTERACTION: Final = "invoke_agent"
CHAT: Final = "chat"
TOOL: Final = "execute_tool"
EXECUTION: Final = "agent_harness.tool.execution"
PERMISSION_WAIT: Final = "agent_harness.tool.permission_wait"
HOOK: Final = "agent_harness.hook"
OTHER: Final = "agent_harness.other"
UNFINISHED: Final = "agent_harness.span.unfinished"
ATTEMPT: Final = "agent_harness.request.attempt"
USER_PROMPT: Final = "agent_harness.user.prompt"
ASSISTANT_RESPONSE: Final = "agent_harness.assistant.response"
API_REQUEST: Final = "agent_harness.api.request"
API_ERROR: Final = "agent_harness.api.error"
TOOL_DECISION: Final = "agent_harness.tool.decision"
TOOL_RESULT: Final = "agent_harness.tool.result"
SUBAGENT_COMPLETED: Final = "agent_harness.subagent.completed"
HOOK_COMPLETED: Final = "agent_harness.hook.completed"
COMPACTION: Final = "agent_harness.compaction"
SESSION_STARTED: Final = "ai.session.started"
SESSION_ENDED: Final = "ai.session.ended"
PROMPT_SUBMITTED: Final = "ai.prompt.submitted"
MESSAGE_COMPLETED: Final = "ai.message.completed"
TOOL_COMPLETED: Final = "ai.tool.completed"
COST_REPORTED: Final = "ai.cost.reported"
TURN_ENDED: Final = "ai.turn.ended"
HOOK_RAN: Final = "ai.hook.completed"
COMPACTED: Final = "ai.compaction.completed"

# What tells a record from its duplicates: span ids, a process and sequence number, a transcript's id, or nothing.
Identity = Literal["native_span", "producer_record", "history_record", "unavailable"]
Temporality = Literal["delta", "cumulative", "unspecified"]


class SafeRecord(msgspec.Struct, frozen=True, gc=False):
    """A span or event, built from values that passed a check. Absent ids are empty."""

    type: str
    identity: Identity
    time: int  # Unix nanoseconds; a span's start
    attributes: Mapping[str, Any]
    version: str | None = None
    unavailable: tuple[tuple[str, str], ...] = ()  # (absent field, reason), sorted
    namespace: str = DEFAULT_NAMESPACE
    trace_id: bytes = b""
    span_id: bytes = b""
    parent_span_id: bytes = b""
    end: int = 0  # spans only
    status: str | None = None  # spans only
    profile: str = PROFILE

    @property
    def kind(self) -> Literal["span", "event"]:
        return "span" if self.end else "event"

    @property
    def profile_number(self) -> int:
        return int(self.profile.partition("/")[2])


class Point(msgspec.Struct, frozen=True, gc=False):
    """One value of a native counter over one time window."""

    name: str
    attributes: tuple[tuple[str, Any], ...]  # sorted
    temporality: Temporality
    start: int
    time: int
    value: float


class Erasure(msgspec.Struct, frozen=True):
    """What keeps forgotten and pruned records from returning."""

    tombstones: Collection[int] = ()  # hashes of what was forgotten
    horizon: int = 0  # imports may bring nothing older


class Drop(StrEnum):
    """Why a value or a record was not stored."""

    UNLISTED_ATTRIBUTE = "unlisted_attribute"
    INVALID_VALUE = "invalid_value"
    UNLISTED_CATEGORY = "unlisted_category"
    UNLISTED_RECORD = "unlisted_record"
    UNLISTED_SPAN_EVENT = "unlisted_span_event"
    UNLISTED_METRIC = "unlisted_metric"
    FOREIGN_RECORD = "foreign_record"
    NAME_NOT_KEPT = "name_not_kept"
    EMPTY_REQUEST = "empty_request"
    WRONG_SIGNAL = "wrong_signal"
    DAMAGED_LINE = "damaged_line"
    ERASED = "erased"
    MALFORMED_RECORD = "malformed_record"
    INVALID_ID = "invalid_id"
    INVALID_TIME = "invalid_time"
    INVALID_POINT = "invalid_point"


# These reasons lose a whole record of Claude Code's, so the sender is told through `partial_success`.
REJECTIONS = (Drop.MALFORMED_RECORD, Drop.INVALID_ID, Drop.INVALID_TIME, Drop.INVALID_POINT)


@dataclass
class Batch:
    """What the filter makes of one request or file: safe records, and counts of everything else."""

    records: list[SafeRecord] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    dropped: Counter[Drop] = field(default_factory=Counter)
    versions: set[str] = field(default_factory=set)
    content_switches: set[str] = field(default_factory=set)

    @property
    def rejected(self) -> int:
        return sum(self.dropped[reason] for reason in REJECTIONS)
