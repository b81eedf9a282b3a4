"""The figures of `activity`, as the terminal, the page and a CSV file show them."""

from collections.abc import Callable
from typing import Final, NamedTuple

from looptally.display import figures
from looptally.display.names import notes_on_unkept
from looptally.display.sheets import Sheet
from looptally.display.text import counted
from storage.reports.activity import OUTPUTS, Activity, ActivityFigures
from storage.reports.parameters import ActivityQuery


class Measure(NamedTuple):
    title: str
    amount: Callable[[ActivityFigures], int | None]
    written: Callable[[int | None], str] = figures.number
    is_counter: bool = True

    def text(self, row: ActivityFigures) -> str:
        """A counter is a lower bound where some sessions sent none."""
        amount = self.amount(row)
        is_short = self.is_counter and amount is not None and row["uncounted_sessions"]
        return (figures.BOUND_SIGNS["lower"] if is_short else "") + self.written(amount)


MEASURES: Final = {
    "people": Measure("People", lambda row: row["people"], is_counter=False),
    "sessions": Measure("Sessions", lambda row: row["sessions"], is_counter=False),
    "active_ms": Measure("Active time", lambda row: row["active_ms"], figures.duration),
    "lines_added": Measure("Lines added", lambda row: row["lines_added"]),
    "lines_removed": Measure("Lines removed", lambda row: row["lines_removed"]),
    "commits": Measure("Commits", lambda row: row["commits"]),
    "pull_requests": Measure("Pull requests", lambda row: row["pull_requests"]),
    "edits_accepted": Measure("Edits accepted", lambda row: row["edits_accepted"]),
    "edits_rejected": Measure("Edits rejected", lambda row: row["edits_rejected"]),
}


def known_measures(activity: Activity) -> dict[str, Measure]:
    """A column of dashes says nothing, so a note stands in for it."""
    return {name: measure for name, measure in MEASURES.items() if measure.amount(activity) is not None}


def notes(activity: Activity, query: ActivityQuery) -> list[str]:
    """Say what is missing, and how to get it. Commands stand between backticks."""
    found = []
    if activity["active_ms"] is None:
        found.append(
            "Active time, lines, commits, pull requests and edits come from Claude Code's own counters, which"
            " transcripts lack. `looptally connect` has them sent from now on."
        )
    elif uncounted := activity["uncounted_sessions"]:
        found.append(
            f"Of {counted(activity['sessions'], 'session')}, {uncounted:,} sent no counters, so the time, lines,"
            " commits, pull requests and edits beside them are lower bounds."
        )
    if activity["people"] is None:
        found.append("People are counted only with `looptally serve --keep person`.")
    groupings = [name for name in query.group_by if name != "person"]
    return [*found, *notes_on_unkept(groupings, [group["key"] for group in activity["groups"]]).values()]


def activity_sheet(activity: Activity, query: ActivityQuery) -> Sheet:
    counts = ("people", "sessions", "uncounted_sessions", *OUTPUTS)
    rows = [
        [
            *group["key"].values(),
            *(dict(group)[name] for name in counts),
            group["totals"]["requests"],
            group["totals"]["cost"]["usd"],
            group["totals"]["cost"]["basis"],
            group["totals"]["bound"],
        ]
        for group in activity["groups"]
    ]
    return (*query.group_by, *counts, "requests", "cost_usd", "cost_basis", "bound"), rows
