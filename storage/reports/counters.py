"""The client's own counters, which are its OTLP metrics. They are kept apart, and never enter the ledger."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from typing_extensions import TypedDict

from mapping.claude_code.allowlist.metrics import SERIES_OWNER_KEYS
from mapping.filter.checks import MAX_TIME
from mapping.filter.names import is_name
from mapping.model.durations import DAY
from mapping.model.record import Temporality
from storage.engines.protocol import EACH_REALM, unindexed
from storage.reports import cursors
from storage.reports.conditions import WhereClause
from storage.reports.parameters import CountersQuery, Range
from storage.reports.report import ReadContext, Report

_BEFORE_THE_RANGE = -1


class CounterTotal(TypedDict):
    """What the counter grew by in the range. `unspecified` is read as cumulative, which may undercount."""

    name: str
    attributes: dict[str, str]
    temporality: Temporality
    value: float


class Counters(TypedDict):
    items: list[CounterTotal]
    next_cursor: str | None


class SeriesGrowth(NamedTuple):
    realm: str
    name: str
    session: str  # empty if the client sent none
    temporality: Temporality
    attributes: dict[str, str]
    amounts: defaultdict[int, float]  # by the start of each step of time


def counters(context: ReadContext, query: CountersQuery) -> Counters:
    sums: defaultdict[tuple[str, tuple[tuple[str, str], ...], Temporality], float] = defaultdict(float)
    for series in counter_growth(context, query, query.name, query.session):
        shown = ((key, value) for key, value in series.attributes.items() if not _names_the_sender(key))
        sums[series.name, tuple(shown), series.temporality] += sum(series.amounts.values())
    items: list[CounterTotal] = [
        {"name": name, "attributes": dict(attributes), "temporality": temporality, "value": round(value, 9)}
        for (name, attributes, temporality), value in sorted(sums.items())
    ]
    page, next_cursor = cursors.page_of(items, query)
    return {"items": page, "next_cursor": next_cursor}


def _names_the_sender(attribute: str) -> bool:
    return is_name(attribute) or attribute in SERIES_OWNER_KEYS


def counter_growth(
    context: ReadContext, within: Range, names: Sequence[str], sessions: Sequence[str] = (), step: int = MAX_TIME
) -> list[SeriesGrowth]:
    """Return each series that has points in the range, with its growth in each `step` of nanoseconds."""
    last_day = unindexed("s.last_day") if sessions else "s.last_day"
    where = WhereClause(f"s.realm = ? AND {last_day} >= ?", EACH_REALM, within.start // DAY)
    where.any_of("s.name", names)
    where.any_of("s.session", sessions)
    own_points = "p.realm = s.realm AND p.series = s.id AND p.time <= ?"
    found = {
        (realm, id): SeriesGrowth(realm, name, session, temporality, msgspec.json.decode(text), defaultdict(float))
        for realm, id, name, session, temporality, text in context.tx.rows_of_each(
            context.realms,
            f"SELECT s.id, s.name, s.session, s.temporality, s.attributes FROM series s WHERE {where}"
            f" AND EXISTS (SELECT 1 FROM points p WHERE p.realm = ? AND {own_points})",
            [*where.parameters, EACH_REALM, within.end - 1],
        )
    }
    # A cumulative series starts anew with each start time, and its points before the range give its first level.
    rows = context.tx.rows_of_each(
        context.realms,
        "SELECT s.id, CASE WHEN s.temporality = 'delta' THEN 0 ELSE p.start END,"
        f" CASE WHEN p.time < ? THEN {_BEFORE_THE_RANGE} ELSE p.time / {step} END, SUM(p.value), MAX(p.value)"
        f" FROM series s CROSS JOIN points p WHERE {where} AND {own_points}"
        " AND p.time >= CASE WHEN s.temporality = 'delta' THEN ? ELSE 0 END GROUP BY 1, 2, 3",
        [within.start, *where.parameters, within.end - 1, within.start],
    )
    levels: dict[tuple[str, int, int], float] = {}
    for realm, id, start_time, step_number, amount, highest in sorted(rows):
        series = found[realm, id]
        if series.temporality != "delta":
            level = levels.get((realm, id, start_time), 0)
            amount = max(highest - level, 0)
            levels[realm, id, start_time] = max(highest, level)
        if step_number != _BEFORE_THE_RANGE:
            series.amounts[step_number * step] += amount
    return [series for series in found.values() if series.amounts]


COUNTERS = Report("counters", counters, "The client's own metrics. They never enter the totals.")
