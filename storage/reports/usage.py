"""Totals over a range, whole and in groups, from the widest rollups that fit.

Totals are marked where events were lost: in a hole in a session's event numbers, or in an outage of the server.
"""

import operator
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from typing_extensions import TypedDict

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import DAY
from storage.engines.protocol import Row
from storage.ledger.counts import HISTOGRAMS, Histogram, percentile, rounded
from storage.ledger.dimensions import LABEL_PREFIX, WITHIN_LOOPS
from storage.ledger.links import text_link
from storage.ledger.measures import AT, GAPS, MEASURES, OUTCOMES, Vector, total
from storage.records.ingest_counts import outages_of
from storage.reports.parameters import Query, Selection, UsageQuery
from storage.reports.report import ReadContext, Report
from storage.reports.sql import DIMENSION, Select, rows_within
from storage.reports.time_ranges import PERIODS, Period, periods_over
from storage.reports.totals import Figures, figures_of, usd
from storage.updating.rollups import DAY_WIDTH, SESSION_WIDTHS, WIDTHS, block_of, cover

Key = tuple[str | None, ...]
_ANY = ""  # in the key of a loss, a value that is unknown and so matches every group
_COUNTS_OF_WORK = ("requests", *(f"tool_{outcome}" for outcome in OUTCOMES), *(f"gap_{gap}" for gap in GAPS))


class Medians(TypedDict):
    """To two significant digits. A turn counts if it made a request, under the model of its first one."""

    turn_usd: str | None
    turn_ms: int | None
    first_token_ms: int | None


class Typical(TypedDict):
    """`failure_rate` is the share of requests that failed, from 0 to 1."""

    medians: Medians
    failure_rate: float | None


class UsageGroup(Figures, Typical):
    key: dict[str, str | None]


class Usage(Figures, Typical):
    groups: list[UsageGroup]
    pending: int


class Group(msgspec.Struct, gc=False):
    sums: Vector = ()
    histograms: list[Sequence[str | None]] = []  # each row has one packed histogram for each of HISTOGRAMS

    def add(self, sums: Vector, histograms: Sequence[Sequence[str | None]]) -> None:
        self.sums = list(map(operator.add, self.sums, sums)) if self.sums else sums
        self.histograms += histograms

    def histogram(self, name: str) -> list[tuple[int, int]]:
        at = HISTOGRAMS.index(name)
        return Histogram.pairs(*[row[at] for row in self.histograms])


def usage(context: ReadContext, query: UsageQuery) -> Usage:
    """Totals, whole and in groups."""
    names = query.group_by
    groups = grouped(context, query, names, with_histograms=True)
    sums = _with_losses(context, query, names, groups)
    whole = Group(total(()))
    for group in groups.values():
        whole.add(group.sums, group.histograms)
    return {
        **figures_of(with_lost_events(whole.sums, _events_lost(context, query))),
        **_typical(whole, [*query.dimensions()]),
        "groups": [
            {
                "key": dict(zip(names, key, strict=True)),
                **figures_of(sums[key]),
                **_typical(groups[key], [*names, *query.dimensions()]),
            }
            for key in in_order(sums, names)
            # A command that did nothing has no model, and would show as an empty group under no name.
            if names and (None not in key or any(groups[key].sums[AT[name]] for name in _COUNTS_OF_WORK))
        ],
        "pending": context.pending,
    }


def in_order(sums: Mapping[Key, Vector], names: Sequence[str]) -> list[Key]:
    """Sort the groups by time, and then the most expensive first."""
    in_time = [at for at, name in enumerate(names) if name in PERIODS]
    return sorted(
        sums,
        key=lambda key: (
            [_sortable(key[at], names[at]) for at in in_time],
            -sums[key][AT["cost"]],
            -sums[key][AT["output_tokens"]],
            [value or "" for value in key],
        ),
    )


def _sortable(period: str | None, unit: str) -> object:
    return (datetime.fromisoformat(period or ""), period) if unit == "hour" else period


def _typical(group: Group, split_by: Sequence[str]) -> Typical:
    def median(name: str) -> int | None:
        found = percentile(group.histogram(name), 50)
        # The values that came from single facts are not rounded yet.
        return None if found is None else rounded(found)

    measures = group.sums
    cost, requests = median("turn_cost"), measures[AT["requests"]]
    # A failure in a transcript names no model, so a split by requests finds only the successes.
    knows_failures = requests and (WITHIN_LOOPS.isdisjoint(split_by) or not measures[AT["gap_history_only"]])
    return {
        "medians": {
            "turn_usd": None if cost is None else usd(cost),
            "turn_ms": median("turn_ms"),
            "first_token_ms": median("first_token_ms"),
        },
        "failure_rate": round(measures[AT["failed_requests"]] / requests, 6) if knows_failures else None,
    }


def whole_sums(context: ReadContext, selection: Selection) -> Vector:
    sums = total(group.sums for group in grouped(context, selection, ()).values())
    return with_lost_events(sums, _events_lost(context, selection))


def _events_lost(context: ReadContext, selection: Selection) -> int:
    return sum(loss.events for loss in losses(context, selection))


def grouped_sums(context: ReadContext, selection: Selection, names: Sequence[str]) -> dict[Key, Vector]:
    """One loss can touch several groups, so the groups' counts of lost events do not add up."""
    return _with_losses(context, selection, names, grouped(context, selection, names))


def _with_losses(
    context: ReadContext, selection: Selection, names: Sequence[str], groups: Mapping[Key, Group]
) -> dict[Key, Vector]:
    """Give the gap `events_lost` to each group that the lost events may have belonged to."""
    if not (found := losses(context, selection, _dimensions_among(names))):
        return {key: group.sums for key, group in groups.items()}
    periods = _periods(context, selection, names)
    lost: Counter[Key] = Counter()
    for loss in found:
        first = bisect_right(periods, loss.first, key=lambda period: period.end)
        after = bisect_right(periods, loss.last, key=lambda period: period.start)
        touched = ({**loss.belongs_to, **period.keys} for period in periods[first:after])
        lost.update({tuple(values.get(name, _ANY) for name in names): loss.events for values in touched})

    def lost_in(key: Key) -> int:
        of_outage = tuple(
            value if name in (*PERIODS, "realm") else _ANY for name, value in zip(names, key, strict=True)
        )
        return sum(lost[each] for each in {key, of_outage})

    return {key: with_lost_events(group.sums, lost_in(key)) for key, group in groups.items()}


def _dimensions_among(names: Sequence[str]) -> list[str]:
    return [name for name in names if name not in (*PERIODS, "realm", "session")]


def grouped(
    context: ReadContext,
    selection: Selection,
    names: Sequence[str],
    measures: Sequence[str] = MEASURES,
    *,
    with_histograms: bool = False,
) -> dict[Key, Group]:
    """Add up some measures, or SQL expressions of them, by the groupings `names`. Lost events are not marked."""
    by_session = selection.session or "session" in names
    rollup = "session_sums" if by_session else "sums"
    widths = () if selection.trace_id else SESSION_WIDTHS if by_session else WIDTHS  # no rollup knows traces
    periods, dimensions = _periods(context, selection, names), _dimensions_among(names)
    # Whole blocks of time come from a rollup, and the edges of the range from single facts.
    ranges_by_table: defaultdict[str, list[Row]] = defaultdict(list)
    for number, period in enumerate(periods):
        for width, start, end in cover(period.start, min(period.end, selection.end), widths):
            ranges_by_table[rollup if width else "facts"].append((number, width, start, end - 1))
    keys = ["w.period", "s.session" if "session" in names else "''", *[DIMENSION] * len(dimensions)]
    by_keys = f"GROUP BY {', '.join(str(at + 1) for at in range(len(keys)))}"
    groups = defaultdict[Key, Group](Group)
    for table, ranges in ranges_by_table.items():
        wanted, parameters = context.tx.as_table(("period", "width", "opens", "closes"), ranges)
        select = Select(f"{wanted} w CROSS JOIN {table} s", *parameters).narrow(selection)
        select.where("s.start BETWEEN w.opens AND w.closes")
        if table == rollup:
            select.where("s.width = w.width")
        if dimensions:
            select.join_dimensions()
        packed = "s.{}" if table == rollup else "'[' || CAST(s.{} AS TEXT) || ',1]'"
        columns = [*keys, *(f"SUM({measure})" for measure in measures)]
        columns += [f"string_agg({packed.format(name)}, ',')" for name in HISTOGRAMS if with_histograms]
        for realm, period, session, *rest in select.rows(context, ", ".join(columns), *dimensions, ending=by_keys):
            values = {"realm": realm, "session": session or None, **periods[period].keys}
            values.update(zip(dimensions, rest, strict=False))
            key, figures = tuple([values[name] for name in names]), rest[len(dimensions) :]
            groups[key].add(figures[: len(measures)], [figures[len(measures) :]])
    return dict(groups)


def _periods(context: ReadContext, selection: Selection, names: Sequence[str]) -> list[Period]:
    if not (units := [name for name in names if name in PERIODS]):
        return [Period(selection.start, selection.end, {})]
    # Only days with data are cut into periods, so a stray record of 1970 costs one day.
    rollup, first_day = "session_sums" if selection.session else "sums", block_of(selection.start, DAY_WIDTH)
    select = rows_within(rollup, DAY_WIDTH, first_day, selection.end).any_of("s.session", selection.session)
    days = sorted({day for _, day in select.rows(context, "DISTINCT s.start")})
    ranges = [(max(day, selection.start), min(day + DAY, selection.end, MAX_TIME)) for day in days]
    return list(periods_over(ranges, units, selection.zone))


class Labels(TypedDict):
    keys: list[str]
    pending: int


def labels(context: ReadContext, query: Query) -> Labels:
    """The keys of the labels that are stored."""
    rows = Select("dimensions").where("instr(body, ?) > 0", f'"{LABEL_PREFIX}').rows(context, "body")
    names = {name for _, body in rows for name in msgspec.json.decode(body)}
    keys = sorted(name.removeprefix(LABEL_PREFIX) for name in names if name.startswith(LABEL_PREFIX))
    return {"keys": keys, "pending": context.pending}


class Loss(NamedTuple):
    """A hole or an outage. The sessions and events of an outage are unknown, so an outage counts as one event."""

    first: int
    last: int
    events: int
    belongs_to: dict[str, str | None]  # the realm, and for a hole the session and its dimensions


def losses(context: ReadContext, selection: Selection, dimensions: Sequence[str] = ()) -> list[Loss]:
    """A hole may concern any work of its session, so a hole is listed once for each of the session's groups."""
    select = Select("holes h").where("h.first <= ? AND h.last >= ?", selection.end - 1, selection.start)
    select.any_of("h.scope", [text_link(session) for session in selection.session])
    if selection.trace_id or selection.dimensions() or dimensions:
        if selection.trace_id:
            select.join("facts", "s", "s.session = h.session")
        else:
            select.join("session_sums", "s", f"s.session = h.session AND s.width = {DAY_WIDTH}")
        select.join_dimensions().narrow(selection)
    columns = ", ".join(["h.number, h.first, h.last, h.events, NULLIF(h.session, '')", *[DIMENSION] * len(dimensions)])
    found = [
        Loss(first, last, events, dict(zip(("realm", "session", *dimensions), (realm, *values), strict=True)))
        for realm, _, first, last, events, *values in select.rows(context, f"DISTINCT {columns}", *dimensions)
    ]
    for realm, first, last in outages_of(context.tx, context.realms):
        if first < selection.end and last >= selection.start:
            found.append(Loss(first, last, 1, {"realm": realm}))
    return found


def with_lost_events(measures: Vector, events: int) -> Vector:
    marked = list(measures)
    marked[AT["gap_events_lost"]] = events
    return marked


USAGE = Report("usage", usage)
LABELS = Report("labels", labels)
