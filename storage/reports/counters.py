"""The client's own counters, which are its OTLP metrics. They are kept apart, and never enter the ledger."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec
from typing_extensions import TypedDict

from mapping.claude_code.allowlist.metrics import SERIES_OWNER_KEYS
from mapping.filter.checks import MAX_TIME
from mapping.filter.names import is_name
from mapping.model.durations import DAY
from mapping.model.record import Temporality
from storage.engines.protocol import unindexed
from storage.reports import cursors
from storage.reports.parameters import CountersQuery, Range
from storage.reports.report import ReadContext, Report
from storage.reports.sql import Select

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
    """The client's own metrics. They never enter the totals."""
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
    select = Select("series s").where(f"{last_day} >= ?", within.start // DAY)
    select.any_of("s.name", names).any_of("s.session", sessions)
    series = {row[:2]: row[2:] for row in select.rows(context, "id, name, session, temporality, attributes")}
    # A cumulative series starts anew with each start time, and its points before the range give its first level.
    select.join("points", "p", "p.series = s.id").where("p.time <= ?", within.end - 1)
    select.where("p.time >= CASE WHEN s.temporality = 'delta' THEN ? ELSE 0 END", within.start)
    columns = (
        "s.id, CASE WHEN s.temporality = 'delta' THEN 0 ELSE p.start END,"
        f" CASE WHEN p.time < ? THEN {_BEFORE_THE_RANGE} ELSE p.time / {step} END, SUM(p.value), MAX(p.value)"
    )
    rows = sorted(select.rows(context, columns, within.start, ending="GROUP BY 1, 2, 3"))
    grown = []
    for (realm, id), steps in groupby(rows, key=lambda row: row[:2]):
        name, session, temporality, attributes = series[realm, id]
        amounts, levels = defaultdict[int, float](float), defaultdict[int, float](float)
        for _, _, start_time, step_number, amount, highest in steps:
            if temporality != "delta":
                amount = max(highest - levels[start_time], 0)
                levels[start_time] = max(highest, levels[start_time])
            if step_number != _BEFORE_THE_RANGE:
                amounts[step_number * step] += amount
        if amounts:
            grown.append(SeriesGrowth(realm, name, session, temporality, msgspec.json.decode(attributes), amounts))
    return grown


COUNTERS = Report("counters", counters)
