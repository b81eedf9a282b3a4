"""Causes and findings as people read them, in the terminal and on the pages."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Final, NamedTuple

from looptally.display.figures import compact, dollars, duration
from looptally.reports.advice.report import Finding
from storage.reports.causes import Cause, CausePart
from storage.reports.loop_detail import CostlyResult


class CauseWords(NamedTuple):
    name: str
    meaning: str
    paid_for: str  # it follows an amount


CAUSES: Final = {
    "tool_results": CauseWords("Tool results", "Read again by every later request", "paid for tool results"),
    "start": CauseWords(
        "Starting context",
        "System prompt, tools and memory files",
        "paid for the starting context",
    ),
    "cache_rebuild": CauseWords("Cache rebuilds", "The extra for writing it again", "rebuilt the cache"),
    "responses": CauseWords("Earlier responses", "Claude's own answers, read again", "paid for earlier responses"),
    "output": CauseWords("New output", "Thinking included", "paid for new output"),
    "prompts": CauseWords("Prompts", "What you and the client added later", "paid for prompts"),
    "summary": CauseWords("Summaries", "What compactions left", "paid for a compaction's summary"),
    "side_requests": CauseWords("Side requests", "Titles, compaction and the like", "paid for side requests"),
    "unattributed": CauseWords("Not split", "Fees, and requests with no token counts", "cannot be split by cause"),
}
REBUILD_REASONS: Final = {
    "idle": "expired",
    "model": "model changed",
    "tools_changed": "tools changed",
    "system_changed": "system prompt changed",
    "messages_changed": "earlier messages changed",
    "client_version": "client upgraded",
    "speed": "fast mode switched",
    "effort": "effort changed",
    "unknown": "reason unknown",
}
FINDING_TITLES: Final = {
    "cache_lifetime": "Cache lifetime",
    "idle_rebuild": "Cold restarts",
    "cache_broken": "Cache broken",
    "start_context": "Heavy start",
    "long_context": "Long sessions",
    "large_result": "Large results",
    "permission_wait": "Permission prompts",
    "slow_hook": "Slow hooks",
    "retries": "Retries",
}
ROUGH_NOTE: Final = "* is rough: older transcripts lack the full output of a response."
OVERLAP_NOTE: Final = "Findings overlap, so do not add them up."
NOTHING_TO_CHANGE: Final = "Nothing to change: no pattern here is large enough to act on."
_PART_NAMES = {
    "main": "main thread",
    "subagent": "subagents",
    "mcp_other": "MCP tools",
    "_OTHER": "other",
    "unknown": "other",
}


class CauseRow(NamedTuple):
    key: str
    name: str
    usd: str
    share: float
    detail: str


def cause_rows(causes: Sequence[Cause], most_parts: int = 3) -> list[CauseRow]:
    whole = sum(Decimal(cause["usd"]) for cause in causes)
    return [
        CauseRow(
            cause["cause"],
            CAUSES[cause["cause"]].name + "*" * cause["rough"],
            dollars(cause["usd"]),
            float(Decimal(cause["usd"]) / whole) if whole else 0,
            _detail(cause, most_parts),
        )
        for cause in causes
    ]


def _detail(cause: Cause, most_parts: int) -> str:
    parts = cause["parts"]
    # "1 more" would be no shorter than "subagents".
    most_parts += cause["cause"] == "start"
    named = [f"{_part_name(cause, part)} {dollars(part['usd'])}" for part in parts[:most_parts]]
    if rest := parts[most_parts:]:
        named.append(f"{len(rest)} more {dollars(str(sum(Decimal(part['usd']) for part in rest)))}")
    return ", ".join(named) or CAUSES[cause["cause"]].meaning


def _part_name(cause: Cause, part: CausePart) -> str:
    if cause["cause"] == "cache_rebuild":
        return f"{REBUILD_REASONS[part['key']]} ({part['requests']:,})"
    return _PART_NAMES.get(part["key"], part["key"])


def finding_amount(finding: Finding) -> str:
    if finding["saving_usd"] is not None:
        return f"would save {dollars(finding['saving_usd'])}"
    if finding["usd"] is not None:
        return f"cost {dollars(finding['usd'])}"
    return f"took {duration(finding['ms'])}" if finding["ms"] is not None else ""


def finding_heading(finding: Finding) -> str:
    return ": ".join(filter(None, (FINDING_TITLES[finding["kind"]], finding_amount(finding))))


def costly_result(result: CostlyResult) -> str:
    name = _PART_NAMES.get(result["name"], result["name"])
    return f"{name} {dollars(result['usd'])} (~{compact(result['tokens'])} tokens)"
