"""Gathers what a command's clients cost, why, and what failed. A summary never holds the command line."""

from collections import Counter
from collections.abc import Set
from enum import Enum
from typing import Literal, NamedTuple, TypedDict, get_args

from looptally.readers.loops import many_loops, whole_loop
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from looptally.reports.advice.report import Finding
from mapping.canonical import rfc3339
from storage.reports.causes import Cause
from storage.reports.loops import Loop
from storage.reports.parameters import LoopsQuery, Query, Selection, ToolsQuery, UsageQuery
from storage.reports.totals import TimeOfLoops, Totals

_Work = Literal["turn", "request", "tool"]


class Hole(Enum):
    """A reason why the totals may be short. The JSON has its name in lower case."""

    SILENT_SESSIONS = "A client ran, but left neither telemetry nor a transcript of any work."
    OPEN_TURNS = "A turn did not end, as when its client is killed, so its last request may be lost."
    RUNNING_CLIENTS = "A client was still running after the command had ended."
    RUNNING_PROCESSES = "The command left a process running, which may yet start a client."
    REFUSED_EXPORTS = "An export was refused, as when the temporary folder is full or it came from another user."
    LOST_EVENTS = "An event of a client never arrived."
    UNREADABLE_TRANSCRIPTS = "A transcript could not be read."


class Run(NamedTuple):
    start: int
    duration_ms: int
    exit_code: int
    sessions: Set[str]
    holes: dict[Hole, int]  # those that only show while the command runs


class ModelTotals(TypedDict):
    model: str | None
    totals: Totals


class Failure(TypedDict):
    """`name` is a request's model or a tool's name. `reason` is a request's error, or else the outcome."""

    kind: _Work
    name: str | None
    reason: str
    count: int


class Summary(TypedDict):
    """`missing` counts the holes that the totals' own gaps cannot show. Any hole makes the totals a lower bound."""

    exit_code: int
    start_time: str
    duration_ms: int
    totals: Totals
    missing: dict[str, int]
    time: TimeOfLoops | None
    sessions: list[str]
    models: list[ModelTotals]
    causes: list[Cause]
    findings: list[Finding]
    failures: list[Failure]
    loops: list[Loop]


def stored_sessions(reader: Reader) -> set[str]:
    groups = reader.ask(reports.USAGE, UsageQuery(group_by=["session"]))["groups"]
    return {session for group in groups if (session := group["key"]["session"])}


def summarise(reader: Reader, run: Run, unreadable_transcripts: int) -> Summary:
    since = rfc3339(run.start)
    usage = reader.ask(reports.USAGE, UsageQuery(since=since, group_by=["model"]))
    latest_first = many_loops(reader, LoopsQuery(since=since), None)["items"]
    loops = [loop for loop in reversed(latest_first) if loop["kind"] == "prompt" or loop["totals"]["requests"]]
    holes = {
        Hole.SILENT_SESSIONS: len(run.sessions - stored_sessions(reader)),
        Hole.OPEN_TURNS: sum(_is_open(loop, run.exit_code) for loop in loops),
        **run.holes,
        Hole.LOST_EVENTS: reader.ask(reports.STATUS, Query())["lost_events"],
        Hole.UNREADABLE_TRANSCRIPTS: unreadable_transcripts,
    }
    missing, totals = {hole.name.lower(): count for hole, count in holes.items() if count}, usage["totals"]
    if missing and totals["bound"] == "observed":
        totals["bound"] = "lower"
    return {
        "exit_code": run.exit_code,
        "start_time": since,
        "duration_ms": run.duration_ms,
        "totals": totals,
        "missing": missing,
        "time": usage["time"],
        "sessions": sorted(run.sessions),
        "models": [
            {"model": group["key"]["model"], "totals": group["totals"]}
            for group in usage["groups"]
            if group["totals"]["requests"]
        ],
        "causes": reader.ask(reports.CAUSES, Selection(since=since))["causes"],
        "findings": reader.ask(reports.ADVICE, Selection(since=since))["findings"],
        "failures": _failures(reader, loops, since, run.exit_code),
        "loops": loops,
    }


def _is_open(loop: Loop, exit_code: int) -> bool:
    """Log events never say that a turn has ended, so a turn known only from events is open only if something failed."""
    is_suspect = loop["sources"] != ["event"] or exit_code or loop["totals"]["tools"]["unknown"]
    return loop["state"] != "ended" and bool(is_suspect)


def _failures(reader: Reader, loops: list[Loop], since: str, exit_code: int) -> list[Failure]:
    counts: Counter[tuple[_Work, str | None, str]] = Counter()
    for loop in loops:
        # A client that is terminated still closes its turn's span, so only the exit code tells that from an end.
        ending = loop["outcome"] or ("unknown" if exit_code or _is_open(loop, exit_code) else "finished")
        if ending != "finished":
            counts["turn", None, ending] += 1
    for loop in loops:
        for call in whole_loop(reader, loop["id"])["calls"] if loop["totals"]["failed_requests"] else ():
            if call["outcome"] == "failure":
                error = f"HTTP {call['status_code']}" if call["status_code"] else call["error_type"] or "failure"
                counts["request", call["model"], error] += 1
    for tool in reader.ask(reports.TOOLS, ToolsQuery(since=since))["items"]:
        for outcome in ("failure", "denied", "cancelled", "unknown"):
            if count := tool["calls"][outcome]:
                counts["tool", tool["name"], outcome] += count
    found = [Failure(kind=kind, name=name, reason=why, count=times) for (kind, name, why), times in counts.items()]
    return sorted(found, key=lambda failure: (get_args(_Work).index(failure["kind"]), -failure["count"]))
