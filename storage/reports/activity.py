"""Who works with Claude Code and what comes of it: the client's own counters, beside the ledger's cost."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from zoneinfo import ZoneInfo

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from storage.ledger.measures import Vector, total
from storage.records.packing import DAY
from storage.reports.counters import OUTPUTS, Growth, growths
from storage.reports.parameters import PERIODS, ActivityQuery, Selection, selection_of
from storage.reports.report import ReadContext, Report
from storage.reports.time_ranges import period_keys
from storage.reports.totals import Totals, totals_of
from storage.reports.usage import Key, grouped_rows, grouped_sums, in_order, whole_sums

_Session = tuple[str, str]  # its realm and id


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


class _Tally:
    def __init__(self) -> None:
        self.people: set[str] = set()
        self.sessions: set[_Session] = set()
        self.output: defaultdict[str | None, float] = defaultdict(float)

    def note(self, values: Mapping[str, str | None]) -> None:
        if person := values.get("person"):
            self.people.add(person)
        if session := values["session"]:
            self.sessions.add((values["realm"] or "", session))

    def figures(self, sums: Vector, counted: set[_Session]) -> ActivityFigures:
        uncounted = len(self.sessions - counted)
        is_known = bool(self.output) or uncounted < len(self.sessions)
        return {
            "people": len(self.people) or None,
            "sessions": len(self.sessions),
            "uncounted_sessions": uncounted,
            "totals": totals_of(sums),
            **{name: round(self.output.get(name, 0)) if is_known else None for name in OUTPUTS},  # type: ignore[typeddict-item]
        }


def activity(view: ReadContext, query: ActivityQuery) -> Activity:
    names, selection, wanted = query.group_by, selection_of(query), selection_of(query).dimensions()
    whole, groups = _Tally(), defaultdict[Key, _Tally](_Tally)

    def ingest_counts_of(values: Mapping[str, str | None]) -> tuple[_Tally, _Tally]:
        return whole, groups[tuple(map(values.get, names))]

    finer = list(dict.fromkeys([*names, "realm", "session", "person"]))
    for key in grouped_rows(view.tx, view.realms, selection, finer, _count_of_facts):
        values = dict(zip(finer, key, strict=True))
        for tally in ingest_counts_of(values):
            tally.note(values)

    grown = growths(view.tx, view.realms, query, over_time=not set(names).isdisjoint(PERIODS))
    asked_names = [name for name in dict.fromkeys([*names, *wanted]) if name not in (*PERIODS, "realm")]
    of_sessions = _names_of_sessions(view, query, asked_names) if _lack_some(grown, asked_names) else {}
    periods_at = cache(partial(_periods_at, query.zone))
    for each in grown:
        values = {"realm": each.realm, "session": each.session, **periods_at(each.time)}
        values |= of_sessions.get((each.realm, each.session), {}) | each.names
        if each.amount and all(values.get(name) in allowed for name, allowed in wanted.items()):
            for tally in ingest_counts_of(values):
                tally.note(values)
                tally.output[each.output] += each.amount

    counted = {(each.realm, each.session) for each in grown}
    sums = dict.fromkeys(groups, total(())) | grouped_sums(view.tx, view.realms, selection, names)
    return {
        **whole.figures(whole_sums(view.tx, view.realms, selection), counted),
        "groups": [
            {"key": dict(zip(names, key, strict=True)), **groups[key].figures(sums[key], counted)}
            for key in in_order(sums, names)
            if names
        ],
        "pending": view.pending,
    }


def _count_of_facts(table: str) -> str:
    return "SUM(s.facts)"


def _periods_at(zone: ZoneInfo, time: int) -> dict[str, str]:
    return period_keys(datetime.fromtimestamp(time // 10**9, zone))


def _lack_some(grown: Sequence[Growth], names: Sequence[str]) -> bool:
    return any(name not in each.names for name in names for each in grown)


def _names_of_sessions(view: ReadContext, query: ActivityQuery, names: Sequence[str]) -> dict[_Session, dict[str, str]]:
    """A counter knows no branch, and often no project. It takes the one under which its session did most."""
    # Counters are sent after the work that they count. Whole days are also the quickest to read.
    around = Selection(since=rfc3339(max(query.start // DAY - 1, 0) * DAY), until=query.until, tz=query.tz)
    work: Counter[tuple[_Session, str, str]] = Counter()
    groups = grouped_rows(view.tx, view.realms, around, ["realm", "session", *names], _count_of_facts)
    for (realm, session, *values), rows in groups.items():
        for name, value in zip(names, values, strict=True):
            if realm and session and value:
                work[(realm, session), name, value] += sum(facts for (facts,) in rows)
    found: defaultdict[_Session, dict[str, str]] = defaultdict(dict)
    for owner, name, value in sorted(work, key=lambda key: (-work[key], key)):
        found[owner].setdefault(name, value)
    return found


ACTIVITY = Report(
    "activity",
    activity,
    "Active people and sessions, with their time, lines, commits, pull requests and edits, beside the cost.",
)
