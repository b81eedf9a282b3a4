"""The layout of `why`: the bill by cause, and the findings that say what to change."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Final, NamedTuple

from looptally.display.figures import ESTIMATE, compact, duration, percent
from looptally.display.sections import Bar, Column, Figure, Item, Note, PageLink, Part, Section, Table, Text, field
from looptally.display.totals import bound_of_whole, cost, cost_by_size, legend
from looptally.display.wording import nothing_found, scope, tool_name
from looptally.reports.advice.report import ASSUMPTION, Finding, rough_dollars
from looptally.text import counted
from storage.causes.context import ROUGH_CAUSES
from storage.reports.causes import Cause, CausePart, Causes
from storage.reports.loop_detail import LoopDetail
from storage.reports.parameters import Selection
from storage.reports.totals import Totals


class CauseWords(NamedTuple):
    name: str
    meaning: str
    paid_for: str  # the words after an amount


CAUSES: Final = {
    "tool_results": CauseWords("Tool results", "Read again by every later request", "paid for tool results"),
    "start": CauseWords("Starting context", "System prompt, tools and memory files", "paid for the starting context"),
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
_OVERLAP_NOTE = "Findings overlap, so do not add them up."
_NOTHING_TO_CHANGE = "Nothing to change: no pattern here is large enough to act on."
_NOTHING_TO_JUDGE = "No finding, but unpriced requests cannot be judged."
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


def causes_csv(why: Causes) -> Table:
    """A cause has a row for each of its parts, or else one row."""
    rows: list[object] = []
    for cause in why["causes"]:
        rows += [{"cause": cause["cause"], **part} for part in cause["parts"]] or [cause]
    fields = [field("cause"), field("part", "key"), field("usd"), field("requests")]
    return Table([*fields, bound_of_whole(why["totals"])], rows)


def why_sections(why: Causes, findings: Sequence[Finding], query: Selection, listed: int | None) -> list[Section]:
    if not why["totals"]["requests"]:
        return [nothing_found("requests", query)]
    spent = cost(why["totals"])
    title = f"Why it cost {spent}" if spent.is_known else "The cost is not known"
    opening = Section(title, [*cause_table(why), *legend([why["totals"]])], "causes", scope(query))
    parts = finding_list(findings[:listed], why["totals"])
    if listed and findings[listed:]:
        parts.append(Note(f"--all shows {counted(len(findings) - listed, 'smaller finding')}.", "hint"))
    return [opening, Section("What to change", parts, "findings")]


def cause_table(of: Mapping[str, Any], *, with_details: bool = True) -> list[Part]:
    """The table of the `causes` of anything that has them and `totals`. It says which requests it leaves out."""
    causes, totals, spent = of["causes"], of["totals"], cost(of["totals"])
    notes: list[Part] = []
    if unpriced := totals["gaps"].get("unpriced"):
        left_out = f"{unpriced:,} of {counted(totals['requests'], 'request')}"
        notes.append(Note(f"Unpriced, and so left out: {left_out}. `looptally status` says what to do.", "warn"))
    if not causes or not spent.is_known:
        return notes
    whole, most = sum(float(cause["usd"]) for cause in causes) or 1, float(causes[0]["usd"])

    def amount(cause: Cause) -> Figure:
        return cost_of(cause["cause"], cause["usd"], totals)

    def share(cause: Cause) -> Figure:
        return Figure(float(cause["usd"]) / whole if amount(cause).is_known else None, percent, tone="soft")

    columns = [
        Column("Cause", lambda cause: Text(cause_name(cause), f"cause-{cause['cause']}"), kind="text"),
        Column("Cost", amount, is_main=True),
        Column("Share", share),
        Column("", lambda cause: Bar.of({f"cause-{cause['cause']}": float(cause["usd"])}, most), 2, "bar"),
    ]
    if with_details:
        columns.append(Column("", lambda cause: Text(_detail(cause, amount(cause)), "soft"), 1, "list"))
    return [Table(columns, causes, has_headings=False), *notes]


def cause_name(cause: Cause) -> str:
    return CAUSES[cause["cause"]].name


def cost_of(cause: str, usd: str | None, totals: Totals) -> Figure:
    return cost_by_size(usd, totals) if cause in ROUGH_CAUSES else cost(totals).part(usd)


def _detail(cause: Cause, whole: Figure) -> str:
    """The cause's own amount has the mark, so its parts do not repeat it."""
    amounts = [(_part_name(cause, part), Decimal(part["usd"])) for part in cause["parts"]]
    if len(rest := amounts[_PARTS_NAMED:]) > 1:
        amounts[_PARTS_NAMED:] = [(f"{len(rest)} more", sum((usd for _, usd in rest), Decimal()))]
    named = [f"{name} {whole.part(usd).written(whole.mark)}" for name, usd in amounts]
    return ", ".join(named) or CAUSES[cause["cause"]].meaning


def _part_name(cause: Cause, part: CausePart) -> str:
    if cause["cause"] == "cache_rebuild":
        return f"{REBUILD_REASONS[part['key']]} ({part['requests']:,})"
    if cause["cause"] == "side_requests":
        return _PART_NAMES.get(part["key"], part["key"].replace("_", " ").replace(".", " "))
    return _PART_NAMES.get(part["key"], part["key"].replace("mcp:", "MCP · ", 1).replace("skill:", "Skill · ", 1))


def finding_list(findings: Sequence[Finding], totals: Totals) -> list[Part]:
    """What holds for several findings is said once, below them."""
    if not findings:
        return [Note(_NOTHING_TO_JUDGE if "unpriced" in totals["gaps"] else _NOTHING_TO_CHANGE)]
    notes = [ASSUMPTION] if any(finding["saving_usd"] for finding in findings) else []
    notes += [_OVERLAP_NOTE] if len(findings) > 1 else []
    return [[_finding(finding, totals) for finding in findings], *([Note(" ".join(notes))] if notes else [])]


def _finding(finding: Finding, totals: Totals) -> Item:
    loops, setting = finding["loops"], finding["setting"]
    shown = setting["name"] if setting and finding["kind"] == "cache_lifetime" else finding["kind"]
    row = {"row": [shown], "step": finding["tools"] or ["request"]}
    summary = finding["summary"].removesuffix(f" {ASSUMPTION}")
    return Item(
        FINDING_TITLES[finding["kind"]],
        [Note(summary, ""), *([Note(f"→ {finding['action']}", "good")] if finding["action"] else [])],
        aside=_amount(finding, totals),
        command=f"looptally show {loops[0][:8]}" if loops else "",
        links=[Text(f"Turn {id[:8]}", link=PageLink("loops", id, filters=row)) for id in loops],
    )


def _amount(finding: Finding, totals: Totals) -> str:
    if finding["saving_usd"] is not None:
        return f"would save ~{rough_dollars(int(Decimal(finding['saving_usd']) * 10**9))}"
    if finding["usd"] is not None:
        usd = finding["usd"]
        return f"cost {cost_by_size(usd, totals) if finding['kind'] == 'large_result' else cost(totals).part(usd)}"
    mark = ESTIMATE if "history_only" in totals["gaps"] else ""
    return f"took {Figure(finding['ms'], duration, mark)}" if finding["ms"] is not None else ""


def costly_results(loop: LoopDetail) -> dict[str, str]:
    """Describe the results that matter beside the turn's cost, by the ids of their tool calls."""
    least = _NOTABLE_RESULT * float(cost(loop["totals"]).amount or 0)
    names = {tool["id"]: tool_name(tool) for tool in loop["tool_calls"]}
    return {
        of["tool_call_id"]: (
            f"{names[of['tool_call_id']]} {cost_by_size(of['usd'], loop['totals'])} (~{compact(of['tokens'])} tokens)"
        )
        for of in loop["costliest_results"]
        if float(of["usd"]) >= least
    }
