"""The client's own counters. They are a population apart, and never enter the ledger."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

import msgspec
from typing_extensions import TypedDict

from mapping.claude_code.allowlist.metrics import SERIES_OWNER_KEYS
from mapping.filter.checks import MAX_TIME
from mapping.filter.names import is_name
from mapping.model.record import Temporality
from storage.engines.protocol import EACH_REALM, Transaction
from storage.ledger import dimensions
from storage.records.packing import DAY
from storage.reports import cursors
from storage.reports.conditions import WhereClause
from storage.reports.parameters import CountersQuery, Range
from storage.reports.report import ReadContext, Report
from storage.updating.rollups import MINUTE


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


def counters(view: ReadContext, query: CountersQuery) -> Counters:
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
    where = WhereClause()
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


class _Source(NamedTuple):
    counter: str
    having: Mapping[str, str] = {}
    factor: int = 1


_SOURCES = {
    "active_ms": _Source("claude_code.active_time.total", factor=1000),
    "lines_added": _Source("claude_code.lines_of_code.count", {"type": "added"}),
    "lines_removed": _Source("claude_code.lines_of_code.count", {"type": "removed"}),
    "commits": _Source("claude_code.commit.count"),
    "pull_requests": _Source("claude_code.pull_request.count"),
    "edits_accepted": _Source("claude_code.code_edit_tool.decision", {"decision": "accept"}),
    "edits_rejected": _Source("claude_code.code_edit_tool.decision", {"decision": "reject"}),
}
OUTPUTS: Final = tuple(_SOURCES)
# The start of a session is no output, but shows that it was active and sent its counters.
_COUNTERS = sorted({"claude_code.session.count", *(source.counter for source in _SOURCES.values())})
# Every zone's periods begin on a quarter hour.
_QUARTER_HOUR = 15 * MINUTE
_BEFORE_THE_RANGE = -1


class Growth(NamedTuple):
    realm: str
    session: str  # empty if the client sent none
    names: dict[str, str]  # the kept ones, by dimension
    output: str | None
    time: int  # the start of its quarter hour
    amount: float


class _Series(NamedTuple):
    session: str
    names: dict[str, str]
    output: str | None
    factor: int
    is_delta: bool


def growths(tx: Transaction, realms: Sequence[str], wanted: Range, *, over_time: bool) -> list[Growth]:
    """Return what each series grew by in the range: as a whole, or `over_time` in each quarter hour."""
    where = WhereClause()
    where.add("s.realm = ? AND s.last_day >= ?", EACH_REALM, wanted.start // DAY)
    where.any_of("s.name", _COUNTERS)
    own_points = "p.realm = s.realm AND p.series = s.id AND p.time <= ?"
    series = {
        (realm, id): _series(*rest)
        for realm, id, *rest in tx.rows_of_each(
            realms,
            f"SELECT s.id, s.name, s.session, s.temporality, s.attributes FROM series s WHERE {where}"
            f" AND EXISTS (SELECT 1 FROM points p WHERE p.realm = ? AND {own_points})",
            [*where.parameters, EACH_REALM, wanted.end - 1],
        )
    }
    step = _QUARTER_HOUR if over_time else MAX_TIME
    # A cumulative series starts anew with each start time, and its points before the range say where it stood.
    rows = tx.rows_of_each(
        realms,
        "SELECT s.id, CASE WHEN s.temporality = 'delta' THEN 0 ELSE p.start END,"
        f" CASE WHEN p.time < ? THEN {_BEFORE_THE_RANGE} ELSE p.time / {step} END, SUM(p.value), MAX(p.value)"
        f" FROM series s CROSS JOIN points p WHERE {where} AND {own_points}"
        " AND p.time >= CASE WHEN s.temporality = 'delta' THEN ? ELSE 0 END GROUP BY 1, 2, 3",
        [wanted.start, *where.parameters, wanted.end - 1, wanted.start],
    )
    found = []
    reached: dict[tuple[str, int, int], float] = {}
    for realm, id, run, steps, amount, highest in sorted(rows):
        own = series[realm, id]
        if not own.is_delta:
            before = reached.get((realm, id, run), 0)
            amount, reached[realm, id, run] = max(highest - before, 0), max(highest, before)
        if steps != _BEFORE_THE_RANGE:
            found.append(Growth(realm, own.session, own.names, own.output, steps * step, amount * own.factor))
    return found


def _series(counter: str, session: str, temporality: str, packed_attributes: str) -> _Series:
    attributes = msgspec.json.decode(packed_attributes)
    matching = (name for name, source in _SOURCES.items() if source.counter == counter)
    output = next((name for name in matching if _SOURCES[name].having.items() <= attributes.items()), None)
    factor = _SOURCES[output].factor if output else 1
    return _Series(session, dimensions.of_counter(attributes), output, factor, temporality == "delta")


COUNTERS = Report("counters", counters, "The client's own metrics. They never enter the totals.")
