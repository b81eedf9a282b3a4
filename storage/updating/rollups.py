"""Sums of facts over blocks of time, moved by new minus old. Blocks start on UTC quarter hours, so any zone works."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter, neg
from typing import Final, NamedTuple

import msgspec
from msgspec.structs import astuple

from storage.engines.protocol import Row, Transaction
from storage.ledger.counts import HISTOGRAMS, bucket_of
from storage.ledger.measures import MEASURES, UNKNOWN_WAIT, Vector, total
from storage.updating.spreads import REPLACING, UNCHANGED, SpreadChange

MINUTE: Final = 60 * 10**9
DAY_WIDTH: Final = 1440
# In minutes. Each divides the next, so a local day is a handful of blocks.
WIDTHS: Final = (15, 60, 360, DAY_WIDTH)
SESSION_WIDTHS: Final = (15, DAY_WIDTH)
WAIT: Final = "wait"
_BIN, _BIN_SUMS = ("tool", "outcome", "bin"), ("facts", "total_ms")
_values_for_medians = attrgetter(*HISTOGRAMS)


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


class _Rollup(NamedTuple):
    table: str
    key: tuple[str, ...]  # after the realm
    block: tuple[str, ...]  # the start of the key
    summed: tuple[str, ...]  # the first counts the facts


_SUMS = _Rollup("sums", ("width", "start", "dimensions"), ("width", "start"), MEASURES)
_SESSION_SUMS = _Rollup("session_sums", ("width", "start", "session", "dimensions"), ("width", "start"), MEASURES)
_TOOL_BINS = _Rollup("tool_bins", ("start", *_BIN), ("start",), _BIN_SUMS)
_DIMENSION_BINS = _Rollup("dimension_bins", ("start", "dimensions", *_BIN), ("start",), _BIN_SUMS)


def cover(start: int, end: int, widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Tile [start, end) with the widest blocks that fit, as (width, start, end). Width 0 stands for single facts."""
    if start >= end:
        return
    if not widths:
        yield 0, start, end
        return
    size = widths[-1] * MINUTE
    first, last = -(-start // size) * size, end // size * size
    if first >= last:
        yield from cover(start, end, widths[:-1])
        return
    yield from cover(start, first, widths[:-1])
    yield widths[-1], first, last
    yield from cover(last, end, widths[:-1])


class RollupChange:
    """Made outside the write transaction, which then only has to insert."""

    def __init__(self, tx: Transaction, realm: str, added: Sequence[FactRow], removed: Sequence[FactRow]) -> None:
        signed = [(1, fact) for fact in added] + [(-1, fact) for fact in removed]
        quarters = _added_up(
            ((block_of(fact.start, WIDTHS[0]), fact.session, fact.dimensions), _signed(sign, fact.measures))
            for sign, fact in signed
        )
        without_session = _added_up(((start, dimensions), sums) for (start, _, dimensions), sums in quarters.items())
        bins = _added_up(
            (
                (block_of(fact.start, DAY_WIDTH), fact.dimensions, fact.tool, outcome, bucket_of(ms)),
                (sign, sign * (ms or 0)),
            )
            for sign, fact in signed
            for outcome, ms in _tool_times(fact)
        )
        self._realm = realm
        self._changes = {
            _SESSION_SUMS: _widened(quarters, SESSION_WIDTHS),
            _SUMS: _widened(without_session, WIDTHS),
            _DIMENSION_BINS: bins,
            _TOOL_BINS: _added_up(((start, *bin), sums) for (start, _, *bin), sums in bins.items()),
        }
        self._spreads = _new_spreads(tx, realm, signed)

    def apply(self, tx: Transaction) -> None:
        for rollup, changes in self._changes.items():
            key = ("realm", *rollup.key)
            columns, upsert = (*key, *rollup.summed), adding(rollup.table, key, rollup.summed)
            if spreads := self._spreads.get(rollup):
                columns, upsert = (*columns, *HISTOGRAMS), upsert + REPLACING.format(rollup.table)
                rows = [
                    (self._realm, *own_key, *sums, *spreads.get(own_key, UNCHANGED))
                    for own_key, sums in changes.items()
                    if own_key in spreads or any(sums)
                ]
            else:
                rows = [(self._realm, *own_key, *sums) for own_key, sums in changes.items() if any(sums)]
            tx.insert(rollup.table, columns, rows, upsert)
            # Only a block that lost facts can be empty now.
            if shrunk := {own_key[: len(rollup.block)] for own_key, (facts, *_) in changes.items() if facts < 0}:
                blocks, parameters = tx.integers(rollup.block, list(shrunk))
                emptied = f"realm = ? AND ({', '.join(rollup.block)}) IN {blocks} AND facts = 0"
                tx.run(f"DELETE FROM {rollup.table} WHERE {emptied}", [self._realm, *parameters])


def _new_spreads(tx: Transaction, realm: str, signed: Iterable[tuple[int, FactRow]]) -> dict[_Rollup, dict[Row, Row]]:
    quarters = SpreadChange()
    for sign, fact in signed:
        if (values := _values_for_medians(fact)) != UNCHANGED:
            quarters.count((block_of(fact.start, WIDTHS[0]), fact.session, fact.dimensions), values, sign)
    of_sessions = quarters.regrouped(
        lambda start, *rest: [(width, block_of(start, width), *rest) for width in SESSION_WIDTHS]
    )
    of_all = quarters.regrouped(
        lambda start, _, dimensions: [(width, block_of(start, width), dimensions) for width in WIDTHS]
    )
    return {_SESSION_SUMS: of_sessions.of_session_sums(tx, realm), _SUMS: of_all.of_sums(tx, realm)}


@cache
def adding(table: str, key: tuple[str, ...], summed: tuple[str, ...]) -> str:
    additions = ", ".join(f"{column} = {table}.{column} + excluded.{column}" for column in summed)
    return f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {additions}"


def _tool_times(fact: FactRow) -> Sequence[tuple[str | None, int | None]]:
    if fact.tool is None:
        return ()
    waits = [] if fact.wait_ms is None else [(WAIT, None if fact.wait_ms == UNKNOWN_WAIT else fact.wait_ms)]
    return [(fact.outcome, fact.execution_ms), *waits]


def block_of(time: int, width: int) -> int:
    return time - time % (width * MINUTE)


def _signed(sign: int, vector: Vector) -> Vector:
    return vector if sign > 0 else list(map(neg, vector))


def _widened(blocks: dict[Row, Vector], widths: Sequence[int]) -> dict[Row, Vector]:
    """The keys begin with a block's start, and get its width in front."""
    found = {}
    for width in widths:
        blocks = _added_up(((block_of(start, width), *rest), sums) for (start, *rest), sums in blocks.items())
        found.update({(width, *key): sums for key, sums in blocks.items()})
    return found


def _added_up(entries: Iterable[tuple[Row, Vector]]) -> dict[Row, Vector]:
    groups: dict[Row, list[Vector]] = {}
    for key, vector in entries:
        groups.setdefault(key, []).append(vector)
    return {key: vectors[0] if len(vectors) == 1 else total(vectors) for key, vectors in groups.items()}
