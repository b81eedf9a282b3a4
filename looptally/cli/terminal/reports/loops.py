"""`looptally loops`."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Final
from zoneinfo import ZoneInfo

from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Column, counts, table
from looptally.display import figures, sheets, times, wording
from looptally.display.names import telling_length
from looptally.display.text import one_line
from looptally.readers.reader import Reader, many_loops
from storage.reports.loops import Loop
from storage.reports.parameters import LoopsQuery

_FIELDS = ("id", "realm", "session_id", "kind", "command", "state", "first_seen", "last_seen", "duration_ms")
_NAMES = ("project", "workspace", "branch")
HEADER: Final = (*_FIELDS, *sheets.TOTALS_HEADER, "models", *_NAMES, *sheets.TIME_HEADER, "time_basis", "outcome")
_SUBJECTS = {
    "time": "Latest loops",
    "cost": "Costliest loops",
    "duration": "Longest loops",
    "wait": "Longest waits for permission",
}


class LoopsReport:
    def __init__(self, reader: Reader, query: LoopsQuery, limit: int | None, *, is_table: bool) -> None:
        """A table leaves out commands that did no work, unless a filter asks for them."""
        self._query, self._idle = query, 0
        hides_idle = is_table and not query.kind and query.worked is None
        self.answer = many_loops(reader, query, limit, self._unless_idle if hides_idle else bool)

    def _unless_idle(self, loop: Loop) -> bool:
        self._idle += (is_idle := wording.is_idle(loop))
        return not is_idle

    def sheet(self) -> sheets.Sheet:
        return HEADER, list(map(sheet_row, self.answer["items"]))

    def lines(self) -> list[TextLine]:
        query, loops = self._query, self.answer["items"]
        idle = f" `--kind command` lists idle commands ({self._idle:,} hidden)." if self._idle else ""
        if not loops:
            return paragraph(f"No loop did any work.{idle}") if idle else parts.nothing("loops", query)
        more = " There are more: --limit lists them." if self.answer["next_cursor"] else ""
        return [
            *parts.title(_SUBJECTS[query.sort], query),
            *table(columns(loops, query.zone, query.sort), screen.width()),
            *(
                parts.legend((loop["totals"] for loop in loops), has_estimated_times=times.has_estimates(loops))
                or [BLANK]
            ),
            *paragraph(f"{wording.note_on_filters(query)} `looptally show ID` opens one.{more}{idle}".lstrip(), "dim"),
        ]


def sheet_row(loop: Loop) -> list[object]:
    return [
        *parts.fields(loop, _FIELDS),
        *sheets.totals_cells(loop["totals"], loop["time_ms"]),
        " ".join(loop["models"]),
        *map(loop["names"].get, _NAMES),
        *sheets.time_cells(loop["time"]),
        loop["time"] and loop["time"]["basis"],
        loop["outcome"],
    ]


def columns(
    loops: Sequence[Loop], zone: ZoneInfo, sort: str = "time", marked: Callable[..., Column] = parts.marked
) -> list[Column]:
    totals = [loop["totals"] for loop in loops]
    starts = [parts.local_time(loop["first_seen"], zone) for loop in loops]
    ids = [one_line(loop["id"]) for loop in loops]
    id_length = telling_length(set(ids))
    this_year = datetime.now(zone).year
    time_format = "%b %d %H:%M" if all(start.year == this_year for start in starts) else "%Y-%m-%d %H:%M"
    return [
        Column("ID", [Styled(id, "cyan") for id in ids], short_cells=[Styled(id[:id_length], "cyan") for id in ids]),
        Column("Started", [start.strftime(time_format) for start in starts], 1),
        Column("Project", [one_line(loop["names"].get("project", "")) for loop in loops], 3, is_name=True),
        Column("Model", [one_line(wording.models(loop["models"])) for loop in loops], 8, is_name=True),
        marked("Took", list(map(times.took, loops)), 0 if sort == "duration" else 2),
        *([marked("Waited", list(map(times.waited, loops)))] if sort == "wait" else []),
        counts("Requests", [None if wording.is_unanswered(loop) else loop["totals"]["requests"] for loop in loops], 4),
        counts("Tools", [each["tools"]["total"] for each in totals], 5),
        counts("Input", [each["tokens"]["input"] for each in totals], 7),
        counts("Output", [each["tokens"]["output"] for each in totals], 6),
        marked("Cost", list(map(figures.cost, totals))),
        Column("Notes", list(map(notes, loops)), is_name=True),
    ]


def notes(loop: Loop) -> list[Styled]:
    """Failed requests and failed tool calls are one figure here; `show` tells them apart."""
    totals = loop["totals"]
    found = [Styled(one_line(command), "dim")] if (command := wording.command_name(loop)) else []
    if ending := wording.ending(loop):
        found.append(Styled(ending, "green" if loop["state"] == "running" else "yellow"))
    for outcome in ("failure", "denied", "cancelled"):
        if count := totals["tools"][outcome] + (totals["failed_requests"] if outcome == "failure" else 0):
            found.append(Styled(f"{count:,} {wording.OUTCOMES[outcome]}", parts.OUTCOME_STYLES[outcome]))
    return [part for note in found for part in (Styled(", "), note)][1:]
