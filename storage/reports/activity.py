"""Who works with Claude Code and what comes of it: the client's own counters, beside the ledger's cost."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.claude_code.vocabulary import ACTIVE_TIME
from mapping.filter.checks import MAX_TIME
from mapping.model.durations import DAY, QUARTER_HOUR
from storage.ledger.dimensions import of_attributes
from storage.ledger.measures import Vector, total
from storage.reports.counters import SeriesGrowth, counter_growth
from storage.reports.parameters import ActivityQuery, Selection
from storage.reports.report import ReadContext, Report
from storage.reports.time_ranges import PERIODS, period_keys
from storage.reports.totals import Totals, totals_of
from storage.reports.usage import Key, grouped, grouped_sums, in_order, whole_sums

_Session = tuple[str, str]  # the realm and the id


class _CounterFigure(NamedTuple):
    counter: str
    attributes: Mapping[str, str] = {}
    factor: int = 1


_FIGURES = {
    "active_ms": _CounterFigure(ACTIVE_TIME, factor=1000),
    "lines_added": _CounterFigure("claude_code.lines_of_code.count", {"type": "added"}),
    "lines_removed": _CounterFigure("claude_code.lines_of_code.count", {"type": "removed"}),
    "commits": _CounterFigure("claude_code.commit.count"),
    "pull_requests": _CounterFigure("claude_code.pull_request.count"),
    "edits_accepted": _CounterFigure("claude_code.code_edit_tool.decision", {"decision": "accept"}),
    "edits_rejected": _CounterFigure("claude_code.code_edit_tool.decision", {"decision": "reject"}),
}
OUTPUTS = tuple(_FIGURES)
# The start of a session gives no figure, but shows that the session was active and sent its counters.
_COUNTERS = sorted({"claude_code.session.count", *(source.counter for source in _FIGURES.values())})


class ActivityFigures(TypedDict):
    """From `active_ms` on, these are the client's counters: null if none came, and without `uncounted_sessions`."""

    people: int | None
    sessions: int
    uncounted_sessions: int
    totals: Totals
    active_ms: int | None
    lines_added: int | None
    lines_removed: int | None
    commits: int | None
    pull_requests: int | None
    edits_accepted: int | None
    edits_rejected: int | None


class ActivityGroup(ActivityFigures):
    key: dict[str, str | None]


class Activity(ActivityFigures):
    groups: list[ActivityGroup]
    pending: int


class _ActivitySums:
    def __init__(self) -> None:
        self.people: set[str] = set()
        self.sessions: set[_Session] = set()
        self.counters: defaultdict[str | None, float] = defaultdict(float)

    def add(self, values: Mapping[str, str | None], figure: str | None = None, amount: float = 0) -> None:
        if person := values.get("person"):
            self.people.add(person)
        if session := values["session"]:
            self.sessions.add((values["realm"] or "", session))
        if amount:
            self.counters[figure] += amount * _FIGURES[figure].factor if figure else amount

    def figures(self, sums: Vector, with_counters: set[_Session]) -> ActivityFigures:
        uncounted = len(self.sessions - with_counters)
        is_known = bool(self.counters) or uncounted < len(self.sessions)
        return {
            "people": len(self.people) or None,
            "sessions": len(self.sessions),
            "uncounted_sessions": uncounted,
            "totals": totals_of(sums),
            **{name: round(self.counters.get(name, 0)) if is_known else None for name in OUTPUTS},  # type: ignore[typeddict-item]
        }


def activity(context: ReadContext, query: ActivityQuery) -> Activity:
    """Active people and sessions, with their time, lines, commits, pull requests and edits, beside the cost."""
    names, selection = query.group_by, Selection.like(query)
    whole, groups = _ActivitySums(), defaultdict[Key, _ActivitySums](_ActivitySums)

    def add(values: Mapping[str, str | None], figure: str | None = None, amount: float = 0) -> None:
        whole.add(values, figure, amount)
        groups[tuple(map(values.get, names))].add(values, figure, amount)

    finer = list(dict.fromkeys([*names, "realm", "session", "person"]))
    for key in grouped(context, selection, finer, ["facts"]):
        add(dict(zip(finer, key, strict=True)))

    # Every time zone's periods begin on a quarter hour.
    step = MAX_TIME if set(names).isdisjoint(PERIODS) else QUARTER_HOUR
    grown, wanted = counter_growth(context, query, _COUNTERS, step=step), selection.dimensions()
    needed = [name for name in dict.fromkeys([*names, *wanted]) if name not in (*PERIODS, "realm")]
    periods_at = cache(lambda time: period_keys(query.local(time)))
    for series, dimensions in zip(grown, _dimensions_of_counters(context, query, grown, needed), strict=True):
        if all(dimensions.get(name) in allowed for name, allowed in wanted.items()):
            figure, values = _figure_of(series), {"realm": series.realm, "session": series.session, **dimensions}
            for time, amount in series.amounts.items():
                if amount:
                    add(values | periods_at(time), figure, amount)

    with_counters = {(series.realm, series.session) for series in grown}
    sums = dict.fromkeys(groups, total(())) | grouped_sums(context, selection, names) if names else {}
    return {
        **whole.figures(whole_sums(context, selection), with_counters),
        "groups": [
            {"key": dict(zip(names, key, strict=True)), **groups[key].figures(sums[key], with_counters)}
            for key in in_order(sums, names)
        ],
        "pending": context.pending,
    }


def _figure_of(series: SeriesGrowth) -> str | None:
    for figure, source in _FIGURES.items():
        if source.counter == series.name and source.attributes.items() <= series.attributes.items():
            return figure
    return None


def _dimensions_of_counters(
    context: ReadContext, query: ActivityQuery, grown: Sequence[SeriesGrowth], names: Sequence[str]
) -> list[dict[str, str]]:
    """A counter has no branch, and often no project, so a series takes the one under which its session did most."""
    own = [of_attributes(series.attributes) for series in grown]
    if all(name in dimensions for name in names for dimensions in own):
        return own
    # Counters are sent after the work that they count. Whole days are also the quickest to read.
    around = Selection(since=rfc3339(max(query.start // DAY - 1, 0) * DAY), until=query.until, tz=query.tz)
    work: Counter[tuple[_Session, str, str]] = Counter()
    for (realm, session, *values), group in grouped(context, around, ["realm", "session", *names], ["facts"]).items():
        for name, value in zip(names, values, strict=True):
            if realm and session and value:
                work[(realm, session), name, value] += group.sums[0]
    usual: defaultdict[_Session, dict[str, str]] = defaultdict(dict)
    for owner, name, value in sorted(work, key=lambda key: (-work[key], key)):
        usual[owner].setdefault(name, value)
    return [usual[series.realm, series.session] | dimensions for series, dimensions in zip(grown, own, strict=True)]


ACTIVITY = Report("activity", activity)
