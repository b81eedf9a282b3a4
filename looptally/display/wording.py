"""The words for the store's own names: outcomes, gaps, dropped values, and the steps of a loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from looptally.display.names import name_of
from looptally.display.text import counted
from mapping.claude_code.vocabulary import MCP_OTHER
from mapping.filter.checks import OTHER
from mapping.model.record import Drop

if TYPE_CHECKING:
    from storage.reports.loop_detail import CallDetail, Subagent, ToolCallDetail
    from storage.reports.loops import Loop

OUTCOMES: Final = {
    "success": "succeeded",
    "failure": "failed",
    "denied": "denied",
    "cancelled": "cancelled",
    "unknown": "outcome unknown",
}
TURN_OUTCOMES: Final = {
    "finished": "finished",
    "interrupted": "interrupted",
    "error": "ended by an API error",
    "limit": "stopped by a limit",
    "stopped": "stopped by the client",
}
DECIDERS: Final = {
    "config": "the settings",
    "hook": "a hook",
    "user_permanent": "the user, for good",
    "user_temporary": "the user, this once",
    "user_abort": "the user, who interrupted",
    "user_reject": "the user, who refused",
}
COST_BASES: Final = {
    "vendor_reported": "as the client reported it",
    "estimated": "estimated from list prices",
    "mixed": "partly estimated",
    None: "",
}


class GapWords(NamedTuple):
    name: str
    noun: str  # what the gap's count counts
    lacking: str  # the words after that noun
    explanation: str


GAPS: Final = {
    "conflict": GapWords("conflict", "record", "in conflict", "Two records differ under one key, so neither counts."),
    "usage_missing": GapWords("tokens missing", "request", "without token counts", "A request lacks token counts."),
    "usage_partial": GapWords("cut short", "request", "without a final count", "A response may have been longer."),
    "retry_usage_unknown": GapWords("retried", "request", "retried", "Earlier attempts reported no token counts."),
    "unjoined": GapWords("unmatched", "record", "unmatched", "No id ties records to each other or to their subagent."),
    "root_missing": GapWords("no end", "turn", "with no end seen", "A turn still runs, or its client was killed."),
    "unpriced": GapWords("unpriced", "request", "unpriced", "No price is known for the model. Give one with --prices."),
    "history_only": GapWords(
        "transcript only", "request", "from transcripts", "Transcripts miss a little of the work, so costs run low."
    ),
    "subagent_missing": GapWords("subagent missing", "subagent", "missing", "None of a subagent's requests was seen."),
    "uncounted": GapWords("uncounted", "record", "uncounted", "Counting failed. `looptally status` says what to do."),
    "events_lost": GapWords("events lost", "event", "lost", "Some exports never arrived, so requests may be missing."),
}
DROPS: Final[dict[str, str]] = {
    Drop.UNLISTED_ATTRIBUTE: "An attribute that is not on the allowlist. Every client sends many.",
    Drop.INVALID_VALUE: "A value of the wrong type or shape. The rest of its record was kept.",
    Drop.UNLISTED_CATEGORY: "A value outside its closed list, stored as _OTHER.",
    Drop.UNLISTED_RECORD: "A kind of span or event that is not on the allowlist. Only its ids and times were kept.",
    Drop.UNLISTED_SPAN_EVENT: "A kind of span event that is not on the allowlist.",
    Drop.UNLISTED_METRIC: "A metric that is not on the allowlist.",
    Drop.FOREIGN_RECORD: "A record from a producer other than Claude Code.",
    Drop.NAME_NOT_KEPT: "A name in an imported record that --keep or --label did not ask for.",
    Drop.EMPTY_REQUEST: "An export with no records. Each probe by doctor is one.",
    Drop.WRONG_SIGNAL: "An export sent to the path of another signal. Check the client's endpoints.",
    Drop.DAMAGED_LINE: "A line of a file that could not be read.",
    Drop.ERASED: "A record that had been pruned or forgotten, and came again.",
    Drop.MALFORMED_RECORD: "A record that could not be decoded. The sender was told.",
    Drop.INVALID_ID: "A record with an unusable trace or span id. The sender was told.",
    Drop.INVALID_TIME: "A record with no usable time. The sender was told.",
    Drop.INVALID_POINT: "A metric point with no usable value. The sender was told.",
}
_ORDINARY_SOURCES = ("repl_main_thread", "sdk", "agent", "_")


def gap_phrase(gap: str, count: int) -> str:
    return f"{counted(count, GAPS[gap].noun)} {GAPS[gap].lacking}"


def damage(what: str, count: int) -> str:
    if what == "uncounted":
        return f"{counted(count, 'record')} could not be counted"
    return f"The store had damage in {what} ({count:,})"


def unsuccessful(outcomes: Mapping[str, Any]) -> str:
    """Count each outcome but success, as in "2 failed, 1 denied"."""
    return ", ".join(
        f"{outcomes[kind]:,} {word}" for kind, word in OUTCOMES.items() if kind != "success" and outcomes.get(kind)
    )


def models(names: Iterable[str]) -> str:
    return ", ".join(name_of("model", name).removeprefix("claude-") for name in names)


def request_name(call: CallDetail) -> str:
    """A side request, such as the one that compacts or makes a title, is named with its purpose."""
    model = (call["model"] or "Request").removeprefix("claude-").replace(OTHER, "Other model")
    source = call["query_source"]
    return f"{model} · {source}" if source and not source.startswith(_ORDINARY_SOURCES) else model


def tool_name(tool: ToolCallDetail) -> str:
    if tool["mcp"]:
        return f"MCP · {tool['mcp']}"
    name = name_of("tool", tool["name"]).removesuffix("s") if tool["name"] in (MCP_OTHER, OTHER) else tool["name"]
    return f"{name} · {tool['skill']}" if tool["skill"] else name


def subagent_name(subagent: Subagent) -> str:
    return name if (name := subagent["name"]) and name != OTHER else "Subagent"


def fields_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """A canonical record as one list: its attributes, and then its envelope."""
    envelope = {name: value for name, value in record.items() if name not in ("id", "attributes", "conflicting")}
    return {**record["attributes"], **envelope}


def command_name(loop: Loop) -> str | None:
    """Only a built-in command's name is stored."""
    if loop["kind"] != "command":
        return None
    return f"/{loop['command']}" if loop["command"] and loop["command"] != OTHER else "command"


def is_idle(loop: Loop) -> bool:
    """A command that did no work. The API's `worked` would also hide a prompt whose first request is under way."""
    totals = loop["totals"]
    return loop["kind"] == "command" and not totals["requests"] and not totals["tools"]["total"]


def ending(loop: Loop) -> str | None:
    """How a turn ended, or has not, unless it simply finished."""
    if loop["state"] == "running":
        return "running"
    if outcome := loop["outcome"]:
        return None if outcome == "finished" else TURN_OUTCOMES[outcome]
    return "no end seen" if loop["state"] == "unknown" else None


def is_unanswered(loop: Loop) -> bool:
    """A request that is cut off leaves nothing in a transcript, so there the absence of requests proves nothing."""
    return loop["sources"] == ["transcript"] and loop["kind"] == "prompt" and not loop["totals"]["requests"]


def requests_of(loop: Loop) -> str:
    return "no request recorded" if is_unanswered(loop) else counted(loop["totals"]["requests"], "request")
