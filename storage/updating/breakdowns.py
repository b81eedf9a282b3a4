"""The causes and signs of segments, added up over blocks of time and moved by new minus old."""

from collections import defaultdict
from typing import Final, NamedTuple

from storage.causes.breakdown import Breakdown
from storage.causes.segments import Outcome
from storage.causes.threads import SegmentRow
from storage.engines.protocol import Row, Transaction
from storage.updating.rollups import DAY_WIDTH, block_of

ALL_DIMENSIONS: Final = 0
HOUR_WIDTH: Final = 60
_KEY = ("width", "start", "dimensions")


class _Block(NamedTuple):
    width: int
    start: int
    dimensions: int


class _Sums:
    def __init__(self) -> None:
        self.causes, self.signs = Breakdown(), Breakdown()


class BreakdownChange:
    """Each set of dimensions has its days. All of them together have hours too, since most questions have no filter."""

    def __init__(self, realm: str) -> None:
        self._realm = realm
        self._hours: defaultdict[_Block, _Sums] = defaultdict(_Sums)
        self._rows: list[Row] = []
        self._emptied: list[_Block] = []

    def add(self, row: SegmentRow, outcome: Outcome) -> None:
        sums = self._hour_of(row)
        sums.causes.add(outcome.causes)
        sums.signs.add(outcome.signs)

    def subtract(self, row: SegmentRow) -> None:
        sums = self._hour_of(row)
        sums.causes.add_packed(row.causes, -1)
        sums.signs.add_packed(row.signs, -1)

    def _hour_of(self, row: SegmentRow) -> _Sums:
        return self._hours[_Block(HOUR_WIDTH, block_of(row.start, HOUR_WIDTH), row.dimensions)]

    def read_stored(self, tx: Transaction) -> None:
        blocks: defaultdict[_Block, _Sums] = defaultdict(_Sums)
        for hour, sums in self._hours.items():
            day = _Block(DAY_WIDTH, block_of(hour.start, DAY_WIDTH), hour.dimensions)
            for block in (day, day._replace(dimensions=ALL_DIMENSIONS), hour._replace(dimensions=ALL_DIMENSIONS)):
                blocks[block].causes.add(sums.causes)
                blocks[block].signs.add(sums.signs)
        if not blocks:
            return
        wanted, parameters = tx.integers(_KEY, list(blocks))
        for *key, causes, signs in tx.rows(
            f"SELECT s.width, s.start, s.dimensions, s.causes, s.signs FROM {wanted} w CROSS JOIN breakdowns s"
            " WHERE s.realm = ? AND s.width = w.width AND s.start = w.start AND s.dimensions = w.dimensions",
            [*parameters, self._realm],
        ):
            blocks[_Block(*key)].causes.add_packed(causes)
            blocks[_Block(*key)].signs.add_packed(signs)
        for block, sums in blocks.items():
            causes, signs = sums.causes.packed(), sums.signs.packed()
            if causes or signs:
                self._rows.append((self._realm, *block, causes, signs))
            else:
                self._emptied.append(block)

    def apply(self, tx: Transaction) -> None:
        key = ", ".join(_KEY)
        replacing = f"ON CONFLICT (realm, {key}) DO UPDATE SET causes = excluded.causes, signs = excluded.signs"
        tx.insert("breakdowns", ("realm", *_KEY, "causes", "signs"), self._rows, replacing)
        if self._emptied:
            chosen, parameters = tx.integers(_KEY, self._emptied)
            tx.run(f"DELETE FROM breakdowns WHERE realm = ? AND ({key}) IN {chosen}", [self._realm, *parameters])
