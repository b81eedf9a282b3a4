"""Totals over a range, whole and in groups, from the widest rollups that fit.

Totals are marked where events were lost: in a hole in a session's event numbers, or in an outage of the server.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec
from typing_extensions import TypedDict

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import DAY
from storage.engines.protocol import EACH_REALM, Row, Transaction
from storage.ledger.counts import HISTOGRAMS, Histogram, percentile, rounded
from storage.ledger.dimensions import LABEL_PREFIX, WITHIN_LOOPS
from storage.ledger.links import text_link
from storage.ledger.measures import AT, GAPS, MEASURES, OUTCOMES, Vector, total
from storage.records.ingest_counts import outages_of
from storage.reports.conditions import DIMENSION, WhereClause
from storage.reports.parameters import PERIODS, Query, Selection, UsageQuery
from storage.reports.report import ReadContext, Report
from storage.reports.time_ranges import Period, periods_over
from storage.reports.totals import Figures, figures_of, usd
from storage.updating.rollups import DAY_WIDTH, SESSION_WIDTHS, WIDTHS, cover

Key = tuple[str | None, ...]
_ANY = ""  # in the key of a loss, a value that is unknown and so matches every group
_SUMS = ", ".join(f"SUM(s.{measure})" for measure in MEASURES)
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


def usage(context: ReadContext, query: UsageQuery) -> Usage:
    names = query.group_by
    rows = grouped_rows(context.tx, context.realms, query, names, lambda table: f"{_SUMS}, {histograms_in(table)}")
    sums: dict[Key, Vector] = {key: total(row[: len(MEASURES)] for row in own) for key, own in rows.items()}
    whole = _with_losses(context.tx, context.realms, query, (), {(): total(sums.values())})[()]
    histograms = {key: [row[len(MEASURES) :] for row in own] for key, own in rows.items()}
    # A command that did nothing has no model, and would show as an empty group under no name.
    shown = [key for key in in_order(sums, names) if names and (None not in key or _did_work(sums[key]))]
    sums = _with_losses(context.tx, context.realms, query, names, {key: sums[key] for key in shown})
    return {
        **figures_of(whole),
        **_typical(whole, list(chain.from_iterable(histograms.values())), [*query.dimensions()]),
        "groups": [
            {
                "key": dict(zip(names, key, strict=True)),
                **figures_of(sums[key]),
                **_typical(sums[key], histograms[key], [*names, *query.dimensions()]),
            }
            for key in shown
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


def histograms_in(table: str) -> str:
    packed = "'[' || CAST(s.{} AS TEXT) || ',1]'" if table == "facts" else "s.{}"
    return ", ".join(f"string_agg({packed.format(name)}, ',')" for name in HISTOGRAMS)


def _typical(measures: Vector, packed_histograms: Sequence[Row], split_by: Sequence[str]) -> Typical:
    """Each row has one packed histogram for each of `HISTOGRAMS`."""
    medians = {}
    for at, name in enumerate(HISTOGRAMS):
        median = percentile(Histogram.pairs(*[row[at] for row in packed_histograms]), 50)
        # The values that came from single facts are not rounded yet.
        medians[name] = None if median is None else rounded(median)
    cost, requests = medians["turn_cost"], measures[AT["requests"]]
    # A failure in a transcript names no model, so a split by requests finds only the successes.
    knows_failures = requests and (WITHIN_LOOPS.isdisjoint(split_by) or not measures[AT["gap_history_only"]])
    return {
        "medians": {
            "turn_usd": None if cost is None else usd(cost),
            "turn_ms": medians["turn_ms"],
            "first_token_ms": medians["first_token_ms"],
        },
        "failure_rate": round(measures[AT["failed_requests"]] / requests, 6) if knows_failures else None,
    }


def _did_work(vector: Vector) -> bool:
    return any(vector[AT[name]] for name in _COUNTS_OF_WORK)


def _sortable(period: str | None, unit: str) -> object:
    return (datetime.fromisoformat(period or ""), period) if unit == "hour" else period


def whole_sums(tx: Transaction, realms: Sequence[str], selection: Selection) -> Vector:
    return grouped_sums(tx, realms, selection, ())[()]


def grouped_sums(
    tx: Transaction, realms: Sequence[str], selection: Selection, names: Sequence[str]
) -> dict[Key, Vector]:
    """One loss can touch several groups, so the groups' counts of lost events do not add up."""
    parts = grouped_rows(tx, realms, selection, names, lambda table: _SUMS)
    if not names:
        parts.setdefault((), [])
    return _with_losses(tx, realms, selection, names, {key: total(vectors) for key, vectors in parts.items()})


def _with_losses(
    tx: Transaction, realms: Sequence[str], selection: Selection, names: Sequence[str], sums: dict[Key, Vector]
) -> dict[Key, Vector]:
    """Give the gap `events_lost` to each group that the lost events may have belonged to."""
    if not sums or not (found := losses(tx, realms, selection, _dimensions_among(names))):
        return sums
    periods = _periods(tx, realms, selection, names)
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

    return {key: with_lost_events(vector, lost_in(key)) for key, vector in sums.items()}


def _dimensions_among(names: Sequence[str]) -> list[str]:
    return [name for name in names if name not in (*PERIODS, "realm", "session")]


def grouped_rows(
    tx: Transaction,
    realms: Sequence[str],
    selection: Selection,
    names: Sequence[str],
    select: Callable[[str], str],
    *,
    by_session: bool = False,
) -> dict[Key, list[Row]]:
    """Return the partial sums of each group. `select` gives the aggregates over the rows `s` of a table."""
    by_session = by_session or bool(selection.session) or "session" in names
    table = "session_sums" if by_session else "sums"
    widths = () if selection.trace_id else SESSION_WIDTHS if by_session else WIDTHS  # no rollup knows traces
    periods = _periods(tx, realms, selection, names)
    # Whole blocks of time come from a rollup, and the edges of the range from single facts.
    ranges_by_source: defaultdict[str, list[Row]] = defaultdict(list)
    for number, period in enumerate(periods):
        for width, start, end in cover(period.start, min(period.end, selection.end), widths):
            ranges_by_source[table if width else "facts"].append((number, width, start, end - 1))
    dimensions = _dimensions_among(names)
    columns = ["w.period", "s.session" if "session" in names else "''", *[DIMENSION] * len(dimensions)]
    parts: dict[Key, list[Row]] = {}
    for source, ranges in ranges_by_source.items():
        wanted, wanted_parameters = tx.as_table(("period", "width", "opens", "closes"), ranges)
        where = WhereClause("s.realm = ? AND s.start >= w.opens AND s.start <= w.closes", EACH_REALM)
        if source != "facts":
            where.add("s.width = w.width")
        joined = where.select(selection, join_dimensions=bool(dimensions))
        for realm, period, session, *rest in tx.rows_of_each(
            realms,
            f"SELECT {', '.join(columns)}, {select(source)} FROM {wanted} w CROSS JOIN {source} s{joined} WHERE {where}"
            f" GROUP BY {', '.join(str(at + 1) for at in range(len(columns)))}",
            [*dimensions, *wanted_parameters, *where.parameters],
        ):
            values = {"realm": realm, "session": session or None, **periods[period].keys}
            values.update(zip(dimensions, rest, strict=False))
            parts.setdefault(tuple(values[name] for name in names), []).append(tuple(rest[len(dimensions) :]))
    return parts


def _periods(tx: Transaction, realms: Sequence[str], selection: Selection, names: Sequence[str]) -> list[Period]:
    if not (units := [name for name in names if name in PERIODS]):
        return [Period(selection.start, selection.end, {})]
    # Only days with data are cut into periods, so a stray record of 1970 costs one day.
    first_day, last = selection.start // DAY * DAY, selection.end - 1
    where = WhereClause("realm = ? AND width = ? AND start BETWEEN ? AND ?", EACH_REALM, DAY_WIDTH, first_day, last)
    where.any_of("session", selection.session)
    table = "session_sums" if selection.session else "sums"
    rows = tx.rows_of_each(realms, f"SELECT DISTINCT start FROM {table} WHERE {where}", where.parameters)
    days = sorted({day for _, day in rows})
    ranges = [(max(day, selection.start), min(day + DAY, selection.end, MAX_TIME)) for day in days]
    return list(periods_over(ranges, units, selection.zone))


class Labels(TypedDict):
    keys: list[str]
    pending: int


def labels(context: ReadContext, query: Query) -> Labels:
    select = "SELECT body FROM dimensions WHERE realm = ? AND instr(body, ?) > 0"
    rows = context.tx.rows_of_each(context.realms, select, [EACH_REALM, f'"{LABEL_PREFIX}'])
    names = {name for _, body in rows for name in msgspec.json.decode(body)}
    keys = sorted(name.removeprefix(LABEL_PREFIX) for name in names if name.startswith(LABEL_PREFIX))
    return {"keys": keys, "pending": context.pending}


class Loss(NamedTuple):
    """A hole or an outage. The sessions and events of an outage are unknown, so an outage counts as one event."""

    first: int
    last: int
    events: int
    belongs_to: dict[str, str | None]  # the realm, and for a hole the session and its dimensions


def losses(tx: Transaction, realms: Sequence[str], selection: Selection, dimensions: Sequence[str] = ()) -> list[Loss]:
    """A hole may concern any work of its session, so a hole is listed once for each of the session's groups."""
    tables = "holes h"
    where = WhereClause("h.realm = ? AND h.first <= ? AND h.last >= ?", EACH_REALM, selection.end - 1, selection.start)
    where.any_of("h.scope", [text_link(session) for session in selection.session])
    if selection.trace_id:
        where.add("s.realm = ? AND s.realm = h.realm AND s.session = h.session", EACH_REALM)
        tables += " CROSS JOIN facts s" + where.select(selection, join_dimensions=True)
    elif dimensions or selection.dimensions():
        where.add("s.realm = ? AND s.realm = h.realm AND s.session = h.session AND s.width = ?", EACH_REALM, DAY_WIDTH)
        tables += " CROSS JOIN session_sums s" + where.select(selection, join_dimensions=True)
    columns = ", ".join(["h.number, h.first, h.last, h.events, NULLIF(h.session, '')", *[DIMENSION] * len(dimensions)])
    select = f"SELECT DISTINCT {columns} FROM {tables} WHERE {where}"
    found = [
        Loss(first, last, events, dict(zip(("realm", "session", *dimensions), (realm, *values), strict=True)))
        for realm, _, first, last, events, *values in tx.rows_of_each(realms, select, [*dimensions, *where.parameters])
    ]
    for realm, first, last in outages_of(tx, realms):
        if first < selection.end and last >= selection.start:
            found.append(Loss(first, last, 1, {"realm": realm}))
    return found


def with_lost_events(measures: Vector, events: int) -> Vector:
    marked = list(measures)
    marked[AT["gap_events_lost"]] = events
    return marked


USAGE = Report("usage", usage, "Totals, whole and in groups.")
LABELS = Report("labels", labels, "The keys of the labels that are stored.")
