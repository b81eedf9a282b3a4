"""Rollups: rows of the tables `facts` and `segments` added up over blocks of time, so that a report reads few rows.

`ROLLUPS` declares the tables. An update of the ledger adds its new rows to them and subtracts the rows that it
replaces. Blocks start on UTC quarter hours, so a day in any time zone is made of whole blocks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter, neg
from typing import Any, Final, NamedTuple

import msgspec
from msgspec.structs import astuple

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import DAY, HOUR, MINUTE
from storage.causes.context import Costs
from storage.causes.indicators import Indicators
from storage.causes.threads import SegmentRow, segments_between
from storage.engines.protocol import Row, Transaction, select_by_keys, upsert
from storage.ledger.counts import HISTOGRAMS, Counts, Histogram, bucket_of, rounded
from storage.ledger.intervals import grouped
from storage.ledger.measures import MEASURES, UNKNOWN_WAIT, Vector, total

# The widths of blocks are in minutes. Each divides the next.
QUARTER_WIDTH, HOUR_WIDTH, DAY_WIDTH = 15, 60, 1440
WIDTHS: Final = (QUARTER_WIDTH, HOUR_WIDTH, 360, DAY_WIDTH)
SESSION_WIDTHS: Final = (QUARTER_WIDTH, DAY_WIDTH)
WAIT: Final = "wait"  # the `outcome` under which the tool buckets hold waits for permission
_histogram_values = attrgetter(*HISTOGRAMS)


class FactRow(msgspec.Struct, frozen=True, gc=False):
    """A row of `facts`, apart from its realm. Each measure is a column."""

    unit: int
    n: int
    start: int
    session: str
    dimensions: int
    tool: str | None
    outcome: str | None
    execution_ms: int | None
    wait_ms: int | None
    loop: int | None
    turn_cost: int | None
    turn_ms: int | None
    first_token_ms: int | None
    measures: tuple[int, ...]

    def columns(self) -> Row:
        return *astuple(self)[:-1], *self.measures

    @classmethod
    def of(cls, columns: Row) -> "FactRow":
        return cls(*columns[: -len(MEASURES)], columns[-len(MEASURES) :])  # type: ignore[call-arg]


FACT_COLUMNS: Final = (*FactRow.__struct_fields__[:-1], *MEASURES)


class _Delta(msgspec.Struct, gc=False):
    """What is to be added to a rollup at one time and key. Several rollups may share a delta, so none may change it."""

    start: int
    key: Row
    sums: Vector
    counts: Mapping[str, Mapping[Any, Any]]  # by packed column


class _DeltaLayout(NamedTuple):
    """The columns that one kind of source row adds to a rollup."""

    finest_width: int
    key: tuple[str, ...]
    summed: tuple[str, ...]  # integer columns; the first counts the source's rows
    packed: tuple[tuple[str, type[Counts[Any, Any]]], ...] = ()  # columns of packed counts, with their types


class Rollup(NamedTuple):
    """A table whose primary key is `realm`, `width`, `start` and `key`, which is a part of the source's key."""

    table: str
    source: _DeltaLayout
    widths: tuple[int, ...]
    key: tuple[str, ...]


_FACTS = _DeltaLayout(
    QUARTER_WIDTH, ("session", "dimensions"), MEASURES, tuple((name, Histogram) for name in HISTOGRAMS)
)
_TOOL_TIMES = _DeltaLayout(DAY_WIDTH, ("dimensions", "tool", "outcome", "bucket"), ("facts", "total_ms"))
_SEGMENTS = _DeltaLayout(HOUR_WIDTH, ("dimensions",), ("segments",), (("causes", Costs), ("indicators", Indicators)))
ROLLUPS: Final = (
    Rollup("sums", _FACTS, WIDTHS, ("dimensions",)),
    Rollup("session_sums", _FACTS, SESSION_WIDTHS, ("session", "dimensions")),
    Rollup("tool_buckets", _TOOL_TIMES, (DAY_WIDTH,), ("tool", "outcome", "bucket")),
    Rollup("dimension_tool_buckets", _TOOL_TIMES, (DAY_WIDTH,), ("dimensions", "tool", "outcome", "bucket")),
    Rollup("cause_sums", _SEGMENTS, (HOUR_WIDTH, DAY_WIDTH), ()),
    Rollup("dimension_cause_sums", _SEGMENTS, (DAY_WIDTH,), ("dimensions",)),
)


class RollupChange:
    """Call `add`, and then `prepare` while still reading, so that `apply` holds the write lock only to write."""

    def __init__(self, realm: str) -> None:
        self._realm = realm
        self._deltas: defaultdict[_DeltaLayout, list[_Delta]] = defaultdict(list)
        self._rows: dict[Rollup, list[Row]] = {}
        self._shrunk_blocks: dict[Rollup, set[Row]] = {}

    def add(self, facts: Sequence[FactRow], segments: Sequence[SegmentRow], sign: int = 1) -> None:
        """A sign of -1 subtracts the rows."""
        for source, deltas in (
            (_FACTS, _fact_deltas(facts, sign)),
            (_TOOL_TIMES, _tool_time_deltas(facts, sign)),
            (_SEGMENTS, _segment_deltas(segments, sign)),
        ):
            self._deltas[source] += _added_up(source, deltas, source.finest_width)

    def prepare(self, tx: Transaction) -> None:
        for rollup in ROLLUPS:
            deltas = self._deltas_of(rollup)
            key, packed = ("width", "start", *rollup.key), _packed_columns(rollup)
            columns = ", ".join([*key, *packed])
            stored = select_by_keys(tx, rollup.table, self._realm, key, deltas, columns) if packed else []
            self._rows[rollup] = list(_rows(rollup, deltas, {row[: len(key)]: row[len(key) :] for row in stored}))
            self._shrunk_blocks[rollup] = {key[:2] for key, delta in deltas.items() if delta.sums[0] < 0}

    def apply(self, tx: Transaction) -> None:
        for rollup, rows in self._rows.items():
            summed, key = rollup.source.summed, ("realm", "width", "start", *rollup.key)
            upsert(tx, rollup.table, key, [(self._realm, *row) for row in rows], summed, _packed_columns(rollup))
            if shrunk := self._shrunk_blocks[rollup]:
                blocks, parameters = tx.as_table(("width", "start"), shrunk)
                emptied = f"realm = ? AND (width, start) IN {blocks} AND {summed[0]} = 0"
                tx.run(f"DELETE FROM {rollup.table} WHERE {emptied}", [self._realm, *parameters])

    def rows_from_nothing(self, rollup: Rollup) -> set[Row]:
        """Return the rows that this change would give in an empty table."""
        return set(_rows(rollup, self._deltas_of(rollup), {}))

    def _deltas_of(self, rollup: Rollup) -> dict[Row, _Delta]:
        """The keys are the rollup's primary key, apart from the realm."""
        positions = [rollup.source.key.index(column) for column in rollup.key]
        deltas = [
            _Delta(delta.start, tuple([delta.key[at] for at in positions]), delta.sums, delta.counts)
            for delta in self._deltas[rollup.source]
        ]
        by_key = {}
        for width in rollup.widths:
            deltas = _added_up(rollup.source, deltas, width)
            by_key.update({(width, delta.start, *delta.key): delta for delta in deltas})
        return by_key


def rollups_are_sound(tx: Transaction, realm: str) -> bool:
    """Return whether every rollup equals what the stored facts and segments give. Only one day is held in memory."""
    hours_by_day: defaultdict[int, set[int]] = defaultdict(set)
    for table in ("facts", "segments", *(rollup.table for rollup in ROLLUPS)):
        for (hour,) in tx.rows(f"SELECT DISTINCT start - start % {HOUR} FROM {table} WHERE realm = ?", [realm]):
            hours_by_day[block_of(hour, DAY_WIDTH)].add(hour)
    between = "realm = ? AND start >= ? AND start < ?"
    for day, hours in hours_by_day.items():
        expected = RollupChange(realm)
        for hour in hours:
            end = min(hour + HOUR, MAX_TIME)
            facts = tx.rows(f"SELECT {', '.join(FACT_COLUMNS)} FROM facts WHERE {between}", [realm, hour, end])
            try:
                expected.add(list(map(FactRow.of, facts)), segments_between(tx, realm, hour, end))
            except msgspec.DecodeError:
                return False
        for rollup in ROLLUPS:
            widths = ", ".join(map(str, rollup.widths))
            select = f"SELECT {', '.join(_columns(rollup))} FROM {rollup.table} WHERE width IN ({widths}) AND {between}"
            if set(tx.rows(select, [realm, day, min(day + DAY, MAX_TIME)])) != expected.rows_from_nothing(rollup):
                return False
    return True


def cover(start: int, end: int, widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Tile [start, end) with the widest blocks that fit, as (width, start, end). Width 0 stands for single facts."""
    if start >= end:
        return
    if not widths:
        yield 0, start, end
        return
    size = widths[-1] * MINUTE
    # A range with no end has all of its last block, and so no ragged edge there.
    first, last = -(-start // size) * size, end if end > MAX_TIME else end // size * size
    if first >= last:
        yield from cover(start, end, widths[:-1])
        return
    yield from cover(start, first, widths[:-1])
    yield widths[-1], first, last
    yield from cover(last, end, widths[:-1])


def block_of(time: int, width: int) -> int:
    return time - time % (width * MINUTE)


def _fact_deltas(facts: Iterable[FactRow], sign: int) -> Iterator[_Delta]:
    for fact in facts:
        values = zip(HISTOGRAMS, _histogram_values(fact), strict=True)
        histograms = {name: {rounded(value): sign} for name, value in values if value is not None}
        sums = fact.measures if sign > 0 else list(map(neg, fact.measures))
        yield _Delta(fact.start, (fact.session, fact.dimensions), sums, histograms)


def _tool_time_deltas(facts: Iterable[FactRow], sign: int) -> Iterator[_Delta]:
    for fact in facts:
        if fact.tool is not None:
            times = {fact.outcome: fact.execution_ms}
            if fact.wait_ms is not None:
                times[WAIT] = None if fact.wait_ms == UNKNOWN_WAIT else fact.wait_ms
            for outcome, ms in times.items():
                key = (fact.dimensions, fact.tool, outcome, bucket_of(ms))
                yield _Delta(fact.start, key, (sign, sign * (ms or 0)), {})


def _segment_deltas(segments: Iterable[SegmentRow], sign: int) -> Iterator[_Delta]:
    for row in segments:
        counts = {
            column: {key: amount if sign > 0 else -amount for key, amount in kind.pairs(getattr(row, column))}
            for column, kind in _SEGMENTS.packed
        }
        yield _Delta(row.start, (row.dimensions,), (sign,), counts)


def _added_up(source: _DeltaLayout, deltas: Iterable[_Delta], width: int) -> list[_Delta]:
    """Return one delta for each block of this width and each key."""
    added_up = []
    for (start, key), group in grouped(deltas, lambda delta: (block_of(delta.start, width), delta.key)).items():
        sums, counts = group[0].sums, group[0].counts
        if len(group) > 1:
            sums, counts = total([delta.sums for delta in group]), {}
            for column, kind in source.packed:
                if parts := [delta.counts[column].items() for delta in group if column in delta.counts]:
                    counts[column] = kind(chain.from_iterable(parts))
        added_up.append(_Delta(start, key, sums, counts))
    return added_up


def _rows(rollup: Rollup, deltas: Mapping[Row, _Delta], stored: Mapping[Row, Row]) -> Iterator[Row]:
    """Yield the rows that change. SQL adds their summed columns; their packed ones already include what is stored."""
    nothing_stored = (None,) * len(rollup.source.packed)
    for key, delta in deltas.items():
        before = stored.get(key, nothing_stored)
        after = list(before)
        for at, (column, kind) in enumerate(rollup.source.packed):
            if column in delta.counts:
                counts = kind()
                counts.update(kind.pairs(before[at]))
                counts.add(delta.counts[column].items())
                after[at] = counts.packed()
        if any(delta.sums) or tuple(after) != before:
            yield *key, *delta.sums, *after


def _packed_columns(rollup: Rollup) -> list[str]:
    return [column for column, _ in rollup.source.packed]


def _columns(rollup: Rollup) -> list[str]:
    return ["width", "start", *rollup.key, *rollup.source.summed, *_packed_columns(rollup)]
