"""The words that the terminal and the pages put to the store's names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, cast

from looptally.display.figures import BOUND_SIGNS, DASH, compact, cost
from looptally.display.names import name_of
from looptally.display.text import counted
from mapping.claude_code.vocabulary import MCP_OTHER
from mapping.filter.checks import OTHER
from mapping.model.record import Drop
from storage.ledger.dimensions import DIMENSIONS, WITHIN_LOOPS
from storage.reports.loop_detail import CallDetail, Subagent, ToolCallDetail
from storage.reports.loops import Loop
from storage.reports.parameters import Selection
from storage.reports.totals import Figures, ToolCounts, Totals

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
GAP_NAMES: Final = {
    "conflict": "conflict",
    "usage_missing": "usage missing",
    "usage_partial": "usage partial",
    "retry_usage_unknown": "retried",
    "unjoined": "unjoined",
    "root_missing": "no root span",
    "unpriced": "unpriced",
    "history_only": "transcript only",
    "subagent_missing": "subagent missing",
    "uncounted": "uncounted",
    "events_lost": "events lost",
}
SIGNALS: Final = {
    "traces": ("Traces", "Spans give exact times, and each turn's tree."),
    "logs": ("Log events", "Events give the client's own cost, and permission decisions."),
    "metrics": ("Metrics", "Counters give active time, lines and commits, and a check on the totals."),
    "history": ("Transcripts", "Read by import, or by serve --history."),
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
# Other gaps are about other requests, and take nothing from this one's cost.
_GAPS_IN_USAGE = {"usage_partial", "usage_missing", "retry_usage_unknown"}


def token_count(totals: Totals, *kinds: str) -> int | None:
    counts = [count for kind, count in totals["tokens"].items() if kind in kinds and isinstance(count, int)]
    return sum(counts) if counts else None


def tokens(totals: Totals, *kinds: str) -> str:
    """The sum of some kinds of token, with the signs of a cost."""
    count = token_count(totals, *kinds)
    return DASH if count is None else f"{BOUND_SIGNS[totals['bound']]}{compact(count)}"


def grouping(name: str) -> str:
    return next((each.title for each in DIMENSIONS if each.name == name), name if ":" in name else name.capitalize())


def gaps_among(items: Iterable[Loop | Figures]) -> Counter[str]:
    return sum((Counter(item["totals"]["gaps"]) for item in items), Counter())


def usual_gaps(items: Sequence[Loop | Figures]) -> set[str]:
    """Those that most rows of a list have. They are said once below it."""
    rows = Counter(gap for item in items for gap in item["totals"]["gaps"])
    return {gap for gap, count in rows.items() if count > max(len(items) / 2, 1)}


def damage(what: str, count: int) -> str:
    if what == "uncounted":
        return f"{counted(count, 'record')} could not be counted"
    return f"The store had damage in {what} ({count:,})"


def troubles(tools: ToolCounts) -> str:
    counts = cast(dict[str, int], tools)
    return ", ".join(
        f"{counts[kind]:,} {word}" for kind, word in OUTCOMES.items() if kind != "success" and counts[kind]
    )


def models(names: Iterable[str]) -> str:
    return ", ".join(name_of("model", name).removeprefix("claude-") for name in names)


def request_name(call: CallDetail) -> str:
    """A side request, such as the one that compacts or makes a title, says what it was for."""
    model, source = (
        (call["model"] or "Request").removeprefix("claude-").replace(OTHER, "Other model"),
        call["query_source"] or "",
    )
    return (
        model if source.startswith(("repl_main_thread", "sdk", "agent", "_")) or not source else f"{model} · {source}"
    )


def tool_name(tool: ToolCallDetail) -> str:
    if tool["mcp"]:
        return f"MCP · {tool['mcp']}"
    name = name_of("tool", tool["name"]).removesuffix("s") if tool["name"] in (MCP_OTHER, OTHER) else tool["name"]
    return f"{name} · {tool['skill']}" if tool["skill"] else name


def subagent_name(subagent: Subagent) -> str:
    return name if (name := subagent["name"]) and name != OTHER else "Subagent"


def cost_of_call(call: CallDetail) -> str:
    bound = "observed" if _GAPS_IN_USAGE.isdisjoint(call["gaps"]) else "lower"
    return cost(cast(Totals, {"cost": call["cost"], "bound": bound}))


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


def picking_requests(query: Selection) -> str:
    """Name the filters that pick requests, and not whole loops."""
    titles = [grouping(name) for name in query.dimensions() if name in WITHIN_LOOPS]
    return " and ".join(title.lower() if title[1].islower() else title for title in titles)


def note_on_filters(query: Selection) -> str:
    """Some filters pick requests, and a list of loops then shows more than was picked."""
    if names := picking_requests(query):
        return f"These loops used the chosen {names}, but their figures cover all of their work."
    return ""
