"""The causes or the signs of a selection, from the widest rollups that fit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mapping.filter.checks import MAX_TIME
from storage.causes.breakdown import Breakdown, Topic
from storage.causes.cutting import QUARTER_HOUR
from storage.causes.threads import SEGMENT_COLUMNS, SegmentRow, decode_context
from storage.engines.protocol import EACH_REALM, Row
from storage.ledger.intervals import Interval
from storage.reports.conditions import WhereClause
from storage.reports.parameters import Selection
from storage.reports.report import ReadContext
from storage.updating.breakdowns import ALL_DIMENSIONS, HOUR_WIDTH
from storage.updating.rollups import DAY_WIDTH, WIDTHS, block_of, cover

_QUARTER_WIDTH = WIDTHS[0]


class Piece(NamedTuple):
    """What one segment has within the selection."""

    realm: str
    thread: int
    loop: int | None
    start: int
    packed: bytes


class Breakdowns:
    def __init__(self, view: ReadContext, selection: Selection, topic: Topic) -> None:
        self._view, self._selection, self._topic = view, selection, topic

    def by_day(self) -> dict[int, Breakdown]:
        """The days are UTC's, in order."""
        selection = self._selection
        widths = [] if selection.session else [DAY_WIDTH] if selection.dimensions() else [HOUR_WIDTH, DAY_WIDTH]
        days: defaultdict[int, Breakdown] = defaultdict(Breakdown)
        for width, start, end in cover(selection.start, selection.end, widths):
            if width:
                amounts = self._rolled_up(width, Interval(start, end))
            else:
                amounts = [(piece.start, piece.packed) for piece in self.pieces(Interval(start, end))]
            for time, packed in amounts:
                days[block_of(time, DAY_WIDTH)].add_packed(packed)
        return dict(sorted(days.items()))

    def pieces(self, within: Interval) -> Iterator[Piece]:
        start, end = max(within.start, self._selection.start), min(within.end, self._selection.end)
        for width, opens, closes in cover(start, end, [_QUARTER_WIDTH]):
            if width:
                columns = ("thread", "loop", "start", self._topic)
                yield from (Piece(*row) for row in self._stretches(columns, Interval(opens, closes)))
            else:
                yield from self._replayed(Interval(opens, closes))

    def _replayed(self, within: Interval) -> Iterator[Piece]:
        """A segment lies in one quarter hour, so only a range that cuts one needs its single requests."""
        quarters = Interval(block_of(within.start, _QUARTER_WIDTH), within.end + -within.end % QUARTER_HOUR)
        for realm, *columns in self._stretches(SEGMENT_COLUMNS, quarters):
            row = SegmentRow(*columns)
            outcome = row.segment().replay(decode_context(row.context), within)
            yield Piece(realm, row.thread, row.loop, row.start, getattr(outcome, self._topic).packed())

    def _stretches(self, columns: Sequence[str], within: Interval) -> list[Row]:
        where, source = WhereClause(), "segments s"
        if sessions := self._selection.session:
            present = _in_each_realm()
            present.any_of("s.session", sessions)
            source = f"(SELECT DISTINCT unit FROM session_activity s WHERE {present}) p CROSS JOIN {source}"
            where.add("s.realm = ? AND s.unit = p.unit", *present.parameters, EACH_REALM)
        else:
            where = _in_each_realm()
        # Adding zero keeps the planner off the index of times, where a session's units are the shorter way.
        start = "s.start + 0" if sessions else "s.start"
        where.add(f"{start} >= ? AND {start} <= ?", within.start, min(within.end - 1, MAX_TIME))
        source += where.select(self._selection)
        selected = ", ".join(f"s.{column}" for column in columns)
        return self._view.tx.rows_of_each(
            self._view.realms, f"SELECT {selected} FROM {source} WHERE {where}", where.parameters
        )

    def _rolled_up(self, width: int, within: Interval) -> list[Row]:
        where = _in_each_realm()
        where.add("s.width = ? AND s.start >= ? AND s.start <= ?", width, within.start, within.end - 1)
        if not (joined := where.select(self._selection)):
            where.add("s.dimensions = ?", ALL_DIMENSIONS)
        sql = f"SELECT s.start, s.{self._topic} FROM breakdowns s{joined} WHERE {where}"
        return [row[1:] for row in self._view.tx.rows_of_each(self._view.realms, sql, where.parameters)]


def _in_each_realm() -> WhereClause:
    where = WhereClause()
    where.add("s.realm = ?", EACH_REALM)
    return where
