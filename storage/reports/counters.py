"""The client's own counters. They are a population apart, and never enter the ledger."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from typing_extensions import TypedDict

from mapping.claude_code.allowlist.metrics import SERIES_OWNER_KEYS
from mapping.filter.names import is_name
from mapping.model.record import Temporality
from storage.engines.protocol import EACH_REALM, Transaction
from storage.reports import cursors
from storage.reports.conditions import Conditions
from storage.reports.parameters import CountersQuery
from storage.reports.view import View


class CounterTotal(TypedDict):
    """What the counter grew by in the range. `unspecified` is read as cumulative, which may undercount."""

    name: str
    attributes: dict[str, str]
    temporality: Temporality
    value: float


class Counters(TypedDict):
    items: list[CounterTotal]
    next_cursor: str | None


class Increase(NamedTuple):
    realm: str
    name: str
    session: str
    attributes: str
    temporality: Temporality
    growth: float


def counters(view: View, query: CountersQuery) -> Counters:
    sums: defaultdict[tuple[str, tuple[tuple[str, str], ...], Temporality], float] = defaultdict(float)
    for each in increases(view.tx, view.realms, query):
        shown = [pair for pair in msgspec.json.decode(each.attributes).items() if not is_name(pair[0])]
        sums[each.name, tuple(pair for pair in shown if pair[0] not in SERIES_OWNER_KEYS), each.temporality] += (
            each.growth
        )
    items: list[CounterTotal] = [
        {"name": name, "attributes": dict(attributes), "temporality": temporality, "value": round(value, 9)}
        for (name, attributes, temporality), value in sorted(sums.items())
    ]
    page, next_cursor = cursors.page_of(items, query)
    return {"items": page, "next_cursor": next_cursor}


def increases(tx: Transaction, realms: Sequence[str], query: CountersQuery) -> Iterator[Increase]:
    """A cumulative series starts anew with each start time."""
    where = Conditions()
    where.add("s.realm = ? AND p.realm = s.realm AND p.series = s.id AND p.time <= ?", EACH_REALM, query.end - 1)
    where.any_of("s.session", query.session)
    where.any_of("s.name", query.name)
    for realm, name, session, attributes, temporality, added, highest, before in tx.rows_of_each(
        realms,
        "SELECT s.name, s.session, s.attributes, s.temporality, SUM(CASE WHEN p.time >= ? THEN p.value END),"
        f" MAX(p.value), MAX(CASE WHEN p.time < ? THEN p.value END) FROM series s CROSS JOIN points p WHERE {where}"
        " GROUP BY 1, 2, 3, 4, CASE WHEN s.temporality = 'delta' THEN 0 ELSE p.start END",
        [query.start, query.start, *where.parameters],
    ):
        if added is not None:
            growth = added if temporality == "delta" else highest - (before or 0)
            yield Increase(realm, name, session, attributes, temporality, growth)
