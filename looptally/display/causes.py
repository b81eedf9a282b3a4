"""The layout of `why`: the bill by cause, and the findings that say what to change."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Final, NamedTuple

from looptally.display.figures import compact, dollars, duration, percent
from looptally.display.names import name_of, nothing_found, scope
from looptally.display.sections import (
    Bar,
    Column,
    Figure,
    Item,
    Items,
    Note,
    PageLink,
    Part,
    Section,
    Table,
    Text,
    field,
    hint,
)
from looptally.display.text import counted
from looptally.display.totals import cost
from looptally.reports.advice.report import Finding
from storage.reports.causes import Cause, CausePart, Causes
from storage.reports.loop_detail import LoopDetail
from storage.reports.parameters import Selection


class CauseWords(NamedTuple):
    name: str
    meaning: str
    paid_for: str  # the words after an amount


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
    "side_requests": CauseWords(
        "Housekeeping", "Requests for titles, compaction and the like", "paid for housekeeping"
    ),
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
    "failing_hook": "Failing hooks",
    "retries": "Retries",
}
_ROUGH_NOTE = "* is rough: older transcripts lack the full output of a response."
_OVERLAP_NOTE = "Findings overlap, so do not add them up."
NOTHING_TO_CHANGE: Final = "Nothing to change: no pattern here is large enough to act on."
_PARTS_NAMED = 5
_NOTABLE_RESULT = 0.02  # of its turn's cost
_PART_NAMES = {
    "main": "main thread",
    "subagent": "subagents",
    "mcp_other": "MCP tools",
    "_OTHER": "other",
    "unknown": "other",
    "generate_session_title": "titles",
    "compact": "compactions",
    "web_fetch_apply": "reading web pages",
    "web_search_tool": "web searches",
    "repl_main_thread": "main thread",
}


def causes_csv(causes: Sequence[Cause]) -> Table:
    """A cause has a row for each of its parts, or else one row."""
    rows: list[object] = []
    for cause in causes:
        rows += [{"cause": cause["cause"], **part} for part in cause["parts"]] or [cause]
    return Table([field("cause"), field("part", "key"), field("usd"), field("requests")], rows)


def why_sections(why: Causes, findings: Sequence[Finding], query: Selection, listed: int | None) -> list[Section]:
    if not why["totals"]["requests"]:
        return [nothing_found("requests", query)]
    if why["totals"]["cost"]["usd"] is None:
        opening = Section(
            "", [Note("No price is known for these requests; `looptally usage` says how to give one.", "")]
        )
    else:
        opening = Section(f"Why it cost {cost(why['totals'])}", cause_table(why["causes"]), "causes", scope(query))
    parts = finding_list(findings[:listed])
    if len(findings[:listed]) > 1:
        parts.append(Note(_OVERLAP_NOTE))
    if listed and findings[listed:]:
        parts.append(hint(f"--all shows {counted(len(findings) - listed, 'smaller finding')}."))
    return [opening, Section("What to change", parts, "findings")]


def cause_table(causes: Sequence[Cause], *, with_details: bool = True) -> list[Part]:
    """The table of causes, the largest first, and the note on its marks."""
    if not causes:
        return []
    whole, most = sum(float(cause["usd"]) for cause in causes) or 1, float(causes[0]["usd"]) or 1
    columns = [
        Column("Cause", lambda cause: Text(cause_name(cause), f"cause-{cause['cause']}"), kind="text"),
        Column("Cost", lambda cause: Figure(cause["usd"], dollars), is_main=True),
        Column("Share", lambda cause: Figure(float(cause["usd"]) / whole, percent, tone="soft")),
        Column("", lambda cause: Bar({f"cause-{cause['cause']}": float(cause["usd"]) / most}), 2, "bar"),
    ]
    if with_details:
        columns.append(Column("", lambda cause: Text(_detail(cause), "soft"), 1, "list"))
    table = Table(columns, causes, has_headings=False)
    return [table, Note(_ROUGH_NOTE)] if any(cause["rough"] for cause in causes) else [table]


def cause_name(cause: Cause) -> str:
    return CAUSES[cause["cause"]].name + ("*" if cause["rough"] else "")


def _detail(cause: Cause) -> str:
    parts = cause["parts"]
    named = [f"{_part_name(cause, part)} {dollars(part['usd'])}" for part in parts]
    if len(rest := parts[_PARTS_NAMED:]) > 1:
        named[_PARTS_NAMED:] = [f"{len(rest)} more {dollars(sum(Decimal(part['usd']) for part in rest))}"]
    return ", ".join(named) or CAUSES[cause["cause"]].meaning


def _part_name(cause: Cause, part: CausePart) -> str:
    if cause["cause"] == "cache_rebuild":
        return f"{REBUILD_REASONS[part['key']]} ({part['requests']:,})"
    if cause["cause"] == "side_requests":
        return _PART_NAMES.get(part["key"], part["key"].replace("_", " ").replace(".", " "))
    return _PART_NAMES.get(part["key"], part["key"].replace("mcp:", "MCP · ", 1).replace("skill:", "Skill · ", 1))


def finding_list(findings: Sequence[Finding]) -> list[Part]:
    return [Items(list(map(_finding, findings))) if findings else Note(NOTHING_TO_CHANGE)]


def _finding(finding: Finding) -> Item:
    loops, setting = finding["loops"], finding["setting"]
    shown = setting["name"] if setting and finding["kind"] == "cache_lifetime" else finding["kind"]
    row = {"row": [shown], "step": finding["tools"] or ["request"]}
    return Item(
        FINDING_TITLES[finding["kind"]],
        [Note(finding["summary"], ""), *([Note(f"→ {finding['action']}", "good")] if finding["action"] else [])],
        aside=_amount(finding),
        command=f"looptally show {loops[0][:8]}" if loops else "",
        links=[Text(f"Turn {id[:8]}", link=PageLink("loops", id, filters=row)) for id in loops],
    )


def _amount(finding: Finding) -> str:
    if finding["saving_usd"] is not None:
        return f"would save ~{dollars(finding['saving_usd'])}"
    if finding["usd"] is not None:
        return f"cost {dollars(finding['usd'])}"
    return f"took {duration(finding['ms'])}" if finding["ms"] is not None else ""


def costly_results(loop: LoopDetail) -> dict[str, str]:
    """Describe the results that matter beside the turn's cost, by the ids of their tool calls."""
    least = _NOTABLE_RESULT * float(loop["totals"]["cost"]["usd"] or 0)
    return {
        of["tool_call_id"]: f"{name_of('tool', of['name'])} {dollars(of['usd'])} (~{compact(of['tokens'])} tokens)"
        for of in loop["costliest_results"]
        if float(of["usd"]) >= least
    }
