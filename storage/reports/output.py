"""Reads the client's counters of what was done: active time, lines, commits, pull requests and edits."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import msgspec

from mapping.filter.checks import MAX_TIME
from storage.engines.protocol import EACH_REALM, Transaction
from storage.ledger import dimensions
from storage.records.packing import DAY
from storage.reports.conditions import Conditions
from storage.reports.parameters import Range
from storage.updating.rollups import MINUTE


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
    where = Conditions()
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
