"""What people call the store's own names: outcomes, gaps, steps, groupings and their values, and what was asked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from looptally.display.sections import Note, Section
from looptally.text import counted, one_line
from mapping.claude_code.vocabulary import MCP_OTHER
from mapping.filter.checks import OTHER
from mapping.filter.names import KINDS
from mapping.model.record import Drop
from storage.ledger.dimensions import DIMENSIONS, LABEL_PREFIX, WITHIN_LOOPS
from storage.reports.parameters import Range, Selection, is_list

if TYPE_CHECKING:  # `usage` starts sooner without these reports
    from storage.reports.loop_detail import ExplainedCall, ExplainedToolCall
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
NOT_STORED = "Not stored"  # in place of "No skill" and the like, where no name at all is known
_SHORT_ID_LENGTH = 8
# Most requests have none of these, which is not the same as an unknown one.
_ABSENT = {"agent": "Main thread", "skill": "No skill", "mcp": "No MCP server"}
_NOT_IN_TELEMETRY = ("workspace", "branch", "skill", "mcp")  # or mostly hidden there
_STAND_INS = {
    ("tool", MCP_OTHER): "MCP tools",
    ("tool", OTHER): "Other tools",
    ("model", OTHER): "Other models",
    ("agent", OTHER): "Unnamed subagents",
    ("agent", "custom"): "Custom subagents",
}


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


def request_name(call: "ExplainedCall") -> str:
    """A side request, such as the one that compacts or makes a title, is named with its purpose."""
    model = (call["model"] or "Request").removeprefix("claude-").replace(OTHER, "Other model")
    source = call["query_source"]
    return f"{model} · {source}" if source and not source.startswith(_ORDINARY_SOURCES) else model


def tool_name(tool: "ExplainedToolCall") -> str:
    if tool["mcp"]:
        return f"MCP · {tool['mcp']}"
    name = name_of("tool", tool["name"]).removesuffix("s") if tool["name"] in (MCP_OTHER, OTHER) else tool["name"]
    return f"{name} · {tool['skill']}" if tool["skill"] else name


def fields_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """A canonical record as one list: its attributes, and then its envelope."""
    envelope = {name: value for name, value in record.items() if name not in ("id", "attributes", "conflicting")}
    return {**record["attributes"], **envelope}


def command_name(loop: "Loop") -> str | None:
    """Only a built-in command's name is stored."""
    if loop["kind"] != "command":
        return None
    return f"/{loop['command']}" if loop["command"] and loop["command"] != OTHER else "command"


def is_idle(loop: "Loop") -> bool:
    """A command that did no work. The API's `worked` would also hide a prompt whose first request is under way."""
    totals = loop["totals"]
    return loop["kind"] == "command" and not totals["requests"] and not totals["tools"]["total"]


def ending(loop: "Loop") -> str | None:
    """How a turn ended, or has not, unless it simply finished."""
    if loop["state"] == "running":
        return "running"
    if outcome := loop["outcome"]:
        return None if outcome == "finished" else TURN_OUTCOMES[outcome]
    return "no end seen" if loop["state"] == "unknown" else None


def is_unanswered(loop: "Loop") -> bool:
    """A request that is cut off leaves nothing in a transcript, so there the absence of requests proves nothing."""
    return loop["sources"] == ["transcript"] and loop["kind"] == "prompt" and not loop["totals"]["requests"]


def requests_of(loop: "Loop") -> str:
    return "no request recorded" if is_unanswered(loop) else counted(loop["totals"]["requests"], "request")


def name_of(dimension: str, value: str | None) -> str:
    if value is None:
        return _ABSENT.get(dimension, "Not set" if dimension.startswith(LABEL_PREFIX) else "Unknown")
    if value in ("Unknown", "Other", "Not set", NOT_STORED, *_ABSENT.values(), *_STAND_INS.values()):
        return f"“{value}”"  # a real name that reads like a stand-in
    return _STAND_INS.get((dimension, value), "Other" if value == OTHER else value)


def notes_on_unkept(groupings: Sequence[str], keys: Sequence[Mapping[str, str | None]]) -> dict[str, str]:
    """For each grouping of which no group has a name, say how such names come to be stored."""
    notes = {}
    for name in groupings:
        # Subagents always have a name, if only a stand-in.
        if name == "agent" or any(key[name] for key in keys):
            continue
        if (label := name.removeprefix(LABEL_PREFIX)) != name:
            notes[name] = f"No {label} is stored here. `serve --label {label}` keeps it from clients that send it."
        elif name == "person":
            notes[name] = "No person is stored here. `serve --keep person` keeps people from now on."
        elif name in KINDS:
            past = f"No {name} name is stored here. `looptally import --keep {name}` reads them from transcripts"
            new = "telemetry lacks them" if name in _NOT_IN_TELEMETRY else f"`serve --keep {name}` keeps new ones"
            notes[name] = f"{past}, and {new}."
    return notes


def telling_length(ids: Iterable[str]) -> int:
    """Return how many characters are needed to tell these ids apart."""
    length, distinct = _SHORT_ID_LENGTH, set(ids)
    while len({id[:length] for id in distinct}) < len(distinct):
        length += 1
    return length


def grouping(name: str) -> str:
    return next((each.title for each in DIMENSIONS if each.name == name), name if ":" in name else name.capitalize())


def picking_requests(query: Selection) -> str:
    """Name the filters that pick requests, and not whole loops."""
    titles = [grouping(name) for name in query.dimensions() if name in WITHIN_LOOPS]
    return " and ".join(title.lower() if title[1].islower() else title for title in titles)


def note_on_filters(query: Selection) -> str:
    """Some filters pick requests, and a list of loops then shows more than was picked."""
    if names := picking_requests(query):
        return f"These turns used the chosen {names}, but their figures cover all of their work."
    return ""


def scope(query: Range) -> str:
    """Say what was asked for. A variable can narrow a report, and that must not go unseen."""
    ends = (("from", query.since, query.start), ("before", query.until, query.end))
    moments = [f"{word} {query.local(moment):%Y-%m-%d %H:%M}" for word, given, moment in ends if given]
    period = ", ".join(moment.removesuffix(" 00:00") for moment in moments)
    return "; ".join([f"{period or 'all time'} ({query.tz})", *narrowings(query)])


def narrowings(query: Range) -> list[str]:
    filters = {name: getattr(query, name) for name, field in query.parameters().items() if is_list(field)}
    filters.pop("group_by", None)
    switches = [f"{'' if on else 'not '}{name}" for name, on in query.given().items() if isinstance(on, bool)]
    chosen = [f"{name} {' or '.join(values)}" for name, values in filters.items() if values]
    return [one_line(text) for text in (*chosen, *(switch.replace("_", " ") for switch in switches))]


def nothing_found(plural: str, query: Range) -> Section:
    if not (query.since or query.until or narrowings(query)):
        remedy = "`looptally import` reads past sessions, and `looptally doctor` says why nothing arrives."
        return Section("", [Note(f"No {plural} yet.", ""), Note(remedy)])
    filtered = Selection.like(query).dimensions()
    ways = [Note(f"`looptally usage --group-by {name}` lists the values that are stored.") for name in filtered]
    return Section("", [Note(f"No {plural} found: {scope(query)}.", ""), *ways])
