"""The layout of a summary, and the file that it is written to."""

from pathlib import Path
from typing import Final

import msgspec

from looptally.display import figures, wording
from looptally.display.causes import cause_table, finding_list
from looptally.display.files import to_markdown
from looptally.display.sections import Facts, Note, Section
from looptally.display.totals import TIME_PART_NAMES, cost, known_parts, legend, time_figure
from looptally.measuring.summary import Failure, Hole, Summary
from looptally.text import counted
from storage.ledger.measures import TOKENS

_FINDINGS = 3
_ENDINGS: Final = wording.TURN_OUTCOMES | {"unknown": "with no end seen"}
_NO_CLIENT = "No session was seen. A client in a container or on another machine cannot reach this receiver."


def write_summary(summary: Summary, path: Path) -> None:
    """Markdown is appended, since a job's other steps write there too. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".json":
        path.write_bytes(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    else:
        with path.open("ab") as file:
            # The file may end in the middle of a line.
            file.write(f"\n{to_markdown(summary_sections(summary))}\n".encode())


def summary_sections(summary: Summary) -> list[Section]:
    totals = summary["totals"]
    if not totals["requests"]:
        heading = "Claude Code made no request that was seen"
    elif totals["cost"]["usd"] is None:
        heading = "Claude Code's cost is not known"
    else:
        spent = cost(totals)._replace(mark=figures.AT_LEAST) if summary["missing"] else cost(totals)
        heading = f"Claude Code cost {spent}"
    findings = summary["findings"][:_FINDINGS]
    return [
        Section(heading, [Facts([(name, text) for name, text in _facts(summary).items() if text])]),
        Section("Why", cause_table(summary)),
        Section("What failed", [Note(_failure(each), "bad") for each in summary["failures"]]),
        Section("What to change", finding_list(findings, totals) if findings else []),
        Section("", _notes(summary)),
    ]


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
    kinds = {kind.replace("_", " "): tokens[kind] for kind in TOKENS if kind != "input"}
    time = summary["time"]
    parts = sorted(known_parts(time).items(), key=lambda part: -part[1]) if time else []
    return ending | {
        "Work": ", ".join(counted(count, noun) for noun, count in counts.items()),
        "Tokens": ", ".join(f"{figures.compact(count)} {kind}" for kind, count in kinds.items() if count),
        "Models": ", ".join(f"{each['model'] or 'unknown'} {cost(each['totals'])}" for each in summary["models"]),
        "Time": ", ".join(f"{TIME_PART_NAMES[part].lower()} {time_figure(time, part)}" for part, ms in parts if ms),
        "Failed": "" if summary["failures"] else "nothing",
    }


def _failure(failure: Failure) -> str:
    name, reason, count = failure["name"], failure["reason"], failure["count"]
    if failure["kind"] == "turn":
        return f"{counted(count, 'turn')} {_ENDINGS[reason]}"
    if failure["kind"] == "request":
        return f"{counted(count, 'request')}{f' to {name}' if name else ''} failed: {reason}"
    outcome = "with no result" if reason == "unknown" else wording.OUTCOMES[reason]
    return f"{counted(count, f'{name} tool call')} {outcome}"


def _notes(summary: Summary) -> list[Note]:
    if not summary["sessions"] and not summary["totals"]["requests"]:
        return [Note(_NO_CLIENT)]
    notes = [
        Note(f"May be incomplete ({count:,}\N{MULTIPLICATION SIGN}): {Hole[name.upper()].value}")
        for name, count in summary["missing"].items()
    ]
    return [*notes, *legend([summary["totals"]])]
