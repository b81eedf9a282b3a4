"""A summary in words, which the terminal and Markdown lay out."""

from typing import Final, NamedTuple

from looptally.display import causes, figures, times, wording
from looptally.display.text import counted
from looptally.measuring.summary import Failure, Hole, Summary

_FINDINGS = 3
_HOLES: Final[dict[Hole, str]] = {
    "silent_sessions": "A client ran, but left neither telemetry nor a transcript of any work.",
    "open_turns": "A turn did not end, as when its client is killed, so its last request may be lost.",
    "running_clients": "A client was still running after the command had ended.",
    "running_processes": "The command left a process running, which may yet start a client.",
    "refused_exports": "An export was refused, as when the temporary folder is full or it came from another user.",
    "lost_events": "An event of a client never arrived.",
    "unreadable_transcripts": "A transcript could not be read.",
}
_GAPS: Final = figures.GAP_EXPLANATIONS | {
    "root_missing": "A turn's own span never came.",
    "unpriced": "No price is known for the model. Give one with --prices.",
}
_ENDINGS: Final = wording.TURN_OUTCOMES | {"unknown": "with no end seen"}
_NO_CLIENT = "No session was seen. A client in a container or on another machine cannot reach this receiver."


class Words(NamedTuple):
    heading: str
    facts: dict[str, str]
    causes: list[causes.CauseRow]
    failures: list[str]
    findings: list[str]
    notes: list[str]


def in_words(summary: Summary) -> Words:
    totals = summary["totals"]
    if not totals["requests"]:
        heading = "Claude Code made no request that was seen"
    elif totals["cost"]["usd"] is None:
        heading = "Claude Code's cost is not known"
    else:
        heading = f"Claude Code cost {figures.cost(totals)}"
    return Words(
        heading,
        {name: text for name, text in _facts(summary).items() if text},
        causes.cause_rows(summary["causes"]),
        list(map(_failure, summary["failures"])),
        [
            f"{causes.finding_heading(each)}. {each['summary']} {each['action']}"
            for each in summary["findings"][:_FINDINGS]
        ],
        _notes(summary),
    )


def _facts(summary: Summary) -> dict[str, str]:
    totals, tokens = summary["totals"], summary["totals"]["tokens"]
    ending = {"Command": f"exit code {summary['exit_code']} after {figures.duration(summary['duration_ms'])}"}
    if not totals["requests"]:
        return ending
    counts = {
        "session": len(summary["sessions"]),
        "turn": len(summary["loops"]),
        "request": totals["requests"],
        "tool call": totals["tools"]["total"],
    }
    kinds = {
        "uncached input": tokens["uncached_input"],
        "cache read": tokens["cache_read"],
        "cache write": tokens["cache_write"],
        "output": tokens["output"],
    }
    time = summary["time"]
    parts = sorted(times.known_parts(time).items(), key=lambda part: -part[1]) if time else []
    estimate = figures.ESTIMATE if time and time["estimated_loops"] else ""
    return ending | {
        "Work": ", ".join(counted(count, noun) for noun, count in counts.items()),
        "Tokens": ", ".join(f"{figures.compact(count)} {kind}" for kind, count in kinds.items() if count),
        "Models": ", ".join(
            f"{each['model'] or 'unknown'} {figures.cost(each['totals'])}" for each in summary["models"]
        ),
        "Time": ", ".join(
            f"{times.TIME_PART_NAMES[part].lower()} {estimate}{figures.duration(ms)}" for part, ms in parts if ms
        ),
        "Failed": "" if summary["failures"] else "nothing",
    }


def _failure(failure: Failure) -> str:
    name, reason, count = failure["name"], failure["reason"], failure["count"]
    if failure["kind"] == "turn":
        return f"{counted(count, 'turn')} {_ENDINGS[reason]}"
    if failure["kind"] == "request":
        return f"{counted(count, 'request')}{f' to {name}' if name else ''} failed: {reason}"
    return f"{counted(count, f'{name} call')} {'with no result' if reason == 'unknown' else wording.OUTCOMES[reason]}"


def _notes(summary: Summary) -> list[str]:
    if not summary["sessions"] and not summary["totals"]["requests"]:
        return [_NO_CLIENT]
    totals = summary["totals"]
    reasons = [(_HOLES[hole], count) for hole, count in summary["missing"].items()]
    reasons += [(_GAPS[gap], count) for gap, count in totals["gaps"].items() if gap != "events_lost"]  # in `missing`
    notes = [f"May be incomplete ({count:,}\N{MULTIPLICATION SIGN}): {text}" for text, count in reasons]
    if totals["cost"]["basis"] in ("estimated", "mixed"):
        notes.append(f"A cost with {figures.ESTIMATE} is estimated from prices, wholly or in part.")
    return notes + [causes.ROUGH_NOTE] * any(cause["rough"] for cause in summary["causes"])
