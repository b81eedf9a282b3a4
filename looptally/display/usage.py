"""The layouts of the two reports that come in groups: `usage` and `activity`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final

from looptally.display import totals
from looptally.display.clock import period_name, qualifier
from looptally.display.figures import AT_LEAST, duration, number, percent
from looptally.display.sections import Column, Figure, Note, PageLink, Section, SummaryRow, Table, Text, field
from looptally.display.totals import COST, REQUESTS, TOOL_CALLS, token_column
from looptally.display.wording import NOT_STORED, grouping, name_of, notes_on_unkept, nothing_found, scope
from looptally.text import counted
from mapping.filter.checks import OTHER
from storage.ledger.dimensions import LABEL_PREFIX, WITHIN_LOOPS
from storage.ledger.intervals import grouped
from storage.reports.activity import OUTPUTS, Activity, ActivityFigures, ActivityGroup
from storage.reports.parameters import ActivityQuery, Grouped, UsageQuery
from storage.reports.time_ranges import PERIODS
from storage.reports.usage import Usage, UsageGroup

Group = UsageGroup | ActivityGroup


class Groups:
    """The groups of an answer: which of them a table shows, and what their keys are called."""

    def __init__(
        self, query: Grouped, groups: Sequence[Any], limit: int | None = None, *, is_page: bool = False
    ) -> None:
        """The costliest groups or the latest periods are shown. Only a page puts the latest period first."""
        self.query, self.all, self.is_page = query, groups, is_page
        self.unit = next((unit for unit in PERIODS if unit in query.group_by), None)
        self.axis = self.unit or query.group_by[0]
        self.by_axis = grouped(groups, lambda group: group["key"][self.axis])
        self.hides_earliest, limit = bool(self.unit) and not is_page, limit or len(groups)
        if self.unit and is_page:
            groups = [group for own in reversed(self.by_axis.values()) for group in own]
        self.shown, self.rest = (
            (groups[-limit:], groups[:-limit]) if self.hides_earliest else (groups[:limit], groups[limit:])
        )
        self.unkept = notes_on_unkept(query.group_by, [group["key"] for group in groups])
        self.session_names: Mapping[str, str] = {}

    def name(self, dimension: str, value: str | None) -> str:
        if value and dimension in PERIODS:
            if self.is_page:
                return period_name(value, dimension, self.query)
            # A terminal keeps the form that --since takes.
            return value[:16].replace("T", " ") + qualifier(value, dimension, self.query)
        if dimension == "session" and value and value in self.session_names:
            return self.session_names[value]
        return NOT_STORED if dimension in self.unkept else name_of(dimension, value)

    def key_columns(self) -> list[Column]:
        return [
            Column(
                grouping(name).removeprefix(LABEL_PREFIX),
                partial(self._key, name),
                kind="text" if name in PERIODS else "name",
            )
            for name in self.query.group_by
        ]

    def _key(self, dimension: str, group: Group) -> Text:
        value = group["key"][dimension]
        link = PageLink("sessions", value, group["key"].get("realm")) if dimension == "session" and value else None
        return Text(self.name(dimension, value), "" if value else "soft", link)

    def title(self, subject: str) -> str:
        *first, last = (name.replace("_", " ") for name in self.query.group_by)
        return f"{subject} by {', '.join(first)} and {last}" if first else f"{subject} by {last}"


def _key_fields(query: Grouped) -> list[Column]:
    return [field(name, "key", name) for name in query.group_by]


UPGRADE_GROUPINGS: Final = (["client_version"], ["model"])  # these come with a comparison of two of their values
_MEDIANS = [field(f"median_{name}", "medians", name) for name in ("turn_usd", "turn_ms", "first_token_ms")]


def _counts_loops(query: UsageQuery) -> bool:
    """One loop can use several models or subagents, so a split by those has no true count or time of loops."""
    return WITHIN_LOOPS.isdisjoint([*query.group_by, *query.dimensions()])


def _loops_column(query: UsageQuery) -> Column:
    is_true = _counts_loops(query)
    return Column("Turns", lambda row: Figure(row["loops"] if is_true else None), 5, key="loops")


def usage_csv(groups: Sequence[UsageGroup], query: UsageQuery) -> Table:
    return Table(
        [*_key_fields(query), _loops_column(query), *totals.TOTALS_FIELDS, *totals.TIME_FIELDS, *_MEDIANS], groups
    )


def usage_sections(usage: Usage, query: UsageQuery, groups: Groups) -> list[Section]:
    if not (usage["totals"]["requests"] or usage["totals"]["tools"]["total"] or usage["loops"]):
        return [nothing_found("requests", query)]
    rows, shown = list(groups.shown), [group["totals"] for group in groups.shown]
    notes = []
    if groups.rest:
        label = Text(f"{len(groups.rest):,} {'earlier' if groups.hides_earliest else 'more'}", "soft")
        rows.insert(0 if groups.hides_earliest else len(rows), rest := SummaryRow(label, _summed(groups.rest)))
        shown.append(rest.row["totals"])
        notes.append(Note("--limit lists more.", "hint"))
    has_estimated_times = _counts_loops(query) and bool(totals.took(usage).mark)
    notes += totals.legend(shown, has_estimated_times=has_estimated_times)
    if any(group["key"].get("model") == OTHER for group in groups.shown):
        notes.append(Note("Other models have no public name. `--keep model` keeps theirs."))
    table = Table(_usage_columns(query, groups), rows, usage)
    return [Section(groups.title("Usage"), [table, *notes, *map(Note, groups.unkept.values())], "groups", scope(query))]


def _usage_columns(query: UsageQuery, groups: Groups) -> list[Column]:
    is_by_tool, counts_loops = not {"mcp", "skill"}.isdisjoint(query.group_by), _counts_loops(query)
    columns = [
        *groups.key_columns(),
        _loops_column(query),
        REQUESTS,
        TOOL_CALLS._replace(drop_order=1 if is_by_tool else 10),
        token_column("uncached_input", "Uncached input", 6),
        token_column("cache_write", "Cache write", 2),
        token_column("cache_read", "Cache read", 2),
        token_column("input", "All input", 8),
        Column("From cache", lambda row: Figure(row["cache_read_ratio"], percent), 11),
        token_column("output", "Output", 3),
        Column("Time", lambda row: totals.took(row) if counts_loops else "", 7),
        COST,
    ]
    # A page has a chart in place of the bars.
    has_bars = len(groups.all) > 1 and not groups.is_page
    return [*columns, totals.cost_bars(groups.shown, 9)] if has_bars else columns


def _summed(groups: Sequence[UsageGroup]) -> dict[str, Any]:
    """Add up as much of some groups as a table shows."""
    times = [each for group in groups if (each := group["time"])]
    time = {
        "total_ms": sum(each["total_ms"] for each in times),
        "estimated_loops": sum(each["estimated_loops"] for each in times),
    }
    return {
        "totals": totals.added_up([group["totals"] for group in groups]),
        "loops": sum(group["loops"] for group in groups),
        "time": time if times else None,
        "cache_read_ratio": None,
    }


def _counter(title: str, name: str, drop_order: int = 0, format: Callable[[Any], str] = number) -> Column:
    """One of Claude Code's own counters, which is a lower bound where some sessions sent none."""

    def figure(row: ActivityFigures) -> Figure:
        counters: Mapping[str, Any] = row
        return Figure(counters[name], format, AT_LEAST if row["uncounted_sessions"] else "")

    return Column(title, figure, drop_order, key=name)


ACTIVITY_COLUMNS: Final = (
    Column("People", lambda row: Figure(row["people"]), key="people"),
    Column("Sessions", lambda row: Figure(row["sessions"]), key="sessions"),
    _counter("Active time", "active_ms", format=duration),
    _counter("Lines added", "lines_added"),
    _counter("Lines removed", "lines_removed", 4),
    _counter("Commits", "commits", 1),
    _counter("Pull requests", "pull_requests", 3),
    _counter("Edits accepted", "edits_accepted", 2),
    _counter("Edits rejected", "edits_rejected", 5),
)


def activity_csv(activity: Activity, query: ActivityQuery) -> Table:
    counts = map(field, ("people", "sessions", "uncounted_sessions", *OUTPUTS))
    return Table([*_key_fields(query), *counts, REQUESTS, *totals.COST_FIELDS], activity["groups"])


def activity_sections(activity: Activity, query: ActivityQuery, groups: Groups) -> list[Section]:
    if not groups.all:
        return [nothing_found("sessions", query)]
    table = Table([*groups.key_columns(), *ACTIVITY_COLUMNS, COST], groups.shown, activity)
    unkept = [note for name, note in groups.unkept.items() if name != "person"]
    notes = [*totals.legend([activity["totals"]]), *map(Note, [*_notes_on_counters(activity), *unkept])]
    return [Section(groups.title("Activity"), [table, *notes], "groups", scope(query))]


def _notes_on_counters(activity: Activity) -> list[str]:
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
    return found
