"""The `segments` table, and how its rows link up into threads.

A segment's costs depend on the context that its parent left. The parent is the previous segment of the thread, unless
the segment names another one, as after a fork or a rewind. So a changed segment has all its descendants replayed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Final, Self

import msgspec
from msgspec.msgpack import decode, encode
from msgspec.structs import astuple, replace

from mapping.filter.checks import MAX_TIME
from storage.causes.context import EnteredResult, ThreadState
from storage.causes.segments import NO_THREAD, Carry, Segment
from storage.engines.protocol import Transaction, delete_by_keys, select_by_keys
from storage.ledger.intervals import grouped

RowId = tuple[int, int]  # the unit, and the segment's number in the unit
_NEW_THREAD = encode(ThreadState())
by_position = attrgetter("position")


class SegmentRow(msgspec.Struct, frozen=True, gc=False):
    """A row of `segments`, apart from its realm. The fields with defaults depend on earlier segments."""

    unit: int
    n: int
    thread: int
    start: int
    session: str
    dimensions: int
    loop: int | None
    key: int | None  # by which another segment can name this one as its parent
    body: bytes  # the packed `Segment`
    parent_key: int | None = None  # None if the parent is the previous segment of the thread
    carry: bytes = b""  # a packed `Carry`; empty until the segment is replayed
    indicators: str | None = None
    causes: str | None = None
    context: bytes = _NEW_THREAD  # the packed state of the thread before the segment

    @property
    def id(self) -> RowId:
        return self.unit, self.n

    @property
    def position(self) -> tuple[int, bytes]:
        """The order in a thread. Ties break on content, so that the order of arrival does not matter."""
        return self.start, self.body

    def segment(self) -> Segment:
        return decode(self.body, type=Segment)

    def state_before(self) -> ThreadState:
        return decode(self.context, type=ThreadState)

    def context_after(self) -> bytes:
        state = self.state_before()
        self.segment().replay(state)
        return encode(state)

    def before_replay(self) -> Self:
        """Return the row as the fold of its unit alone gives it."""
        return replace(self, parent_key=None, carry=b"", indicators=None, causes=None, context=_NEW_THREAD)


SEGMENT_COLUMNS: Final = ", ".join(f"s.{column}" for column in SegmentRow.__struct_fields__)


def segments_with(tx: Transaction, realm: str, column: str, values: Iterable[int | None]) -> list[SegmentRow]:
    keys = {(value,) for value in values if value is not None}
    return [SegmentRow(*row) for row in select_by_keys(tx, "segments s", realm, (column,), keys, SEGMENT_COLUMNS)]


def segments_between(tx: Transaction, realm: str, start: int, end: int) -> list[SegmentRow]:
    select = f"SELECT {SEGMENT_COLUMNS} FROM segments s WHERE realm = ? AND start >= ? AND start < ?"
    return [SegmentRow(*row) for row in tx.rows(select, [realm, start, end])]


def first_starts(rows: Iterable[SegmentRow]) -> dict[int, int]:
    """Return the start of each thread's earliest row."""
    return {row.thread: row.start for row in sorted(rows, key=attrgetter("start"), reverse=True)}


class _Descendants:
    """The segments of some threads from given times on, and of every thread that was forked from those segments.

    `new` and `gone` are rows that the store is about to gain and to lose.
    """

    def __init__(
        self,
        tx: Transaction,
        realm: str,
        starts: Mapping[int, int],
        new: Sequence[SegmentRow] = (),
        gone: Sequence[SegmentRow] = (),
    ) -> None:
        self._tx, self._realm, self._gone = tx, realm, {row.id for row in gone}
        found = {row.id: row for row in new}
        starts = {thread: start for thread, start in starts.items() if thread != NO_THREAD}
        included_from: dict[int, int] = {}
        unsearched = [*new, *gone]
        while starts:
            included_from.update(starts)
            tails = self._tails(starts)
            found.update((row.id, row) for row in tails)
            unsearched += [row for row in tails if row.start >= starts[row.thread]]
            forks = self._stored("parent_key", [row.key for row in unsearched])
            starts = first_starts(row for row in forks if row.start < included_from.get(row.thread, MAX_TIME + 1))
            unsearched = []
        self.rows: list[SegmentRow] = []  # each comes after its parent
        self.previous: dict[RowId, SegmentRow | None] = {}  # in the same thread
        latest: dict[int, SegmentRow] = {}
        for row in sorted(found.values(), key=by_position):
            if row.start >= included_from.get(row.thread, 0):
                self.rows.append(row)
                self.previous[row.id] = None if row.thread == NO_THREAD else latest.get(row.thread)
            latest[row.thread] = row

    def parents(self, parent_keys: Mapping[RowId, int | None]) -> Iterator[tuple[SegmentRow, SegmentRow | None]]:
        """Yield each row with its parent: the latest earlier segment with the named key, else the previous one."""
        candidates = [row for row in (*self.rows, *self._stored("key", parent_keys.values())) if row.key is not None]
        by_key = grouped(candidates, lambda row: row.key)
        for row in self.rows:
            named = [each for each in by_key.get(parent_keys[row.id], ()) if each.position < row.position]
            yield row, max(named, key=by_position, default=self.previous[row.id])

    def _tails(self, starts: Mapping[int, int]) -> list[SegmentRow]:
        """Return each thread's stored segments from its start on, and the one before those."""
        wanted, parameters = self._tx.as_table(("thread", "opens"), list(starts.items()))
        before = "SELECT MAX(start) FROM segments WHERE realm = ? AND thread = w.thread AND start < w.opens"
        rows = self._tx.rows(
            f"SELECT {SEGMENT_COLUMNS} FROM {wanted} w CROSS JOIN segments s"
            f" WHERE s.realm = ? AND s.thread = w.thread AND s.start >= COALESCE(({before}), w.opens)",
            [*parameters, self._realm, self._realm],
        )
        return [row for row in starmap(SegmentRow, rows) if row.id not in self._gone]

    def _stored(self, column: str, keys: Iterable[int | None]) -> list[SegmentRow]:
        return [row for row in segments_with(self._tx, self._realm, column, keys) if row.id not in self._gone]


class ThreadChange:
    """Replaces the segments of some units, and replays every segment that depends on a changed one."""

    def __init__(self, tx: Transaction, realm: str, replaced_units: Collection[int], new: Sequence[SegmentRow]) -> None:
        self._realm = realm
        # A growing loop keeps most of its segments.
        old = {row.before_replay(): row for row in segments_with(tx, realm, "unit", replaced_units)}
        new = [row for row in new if old.pop(row, None) is None]
        self.removed = list(old.values())
        self.added: list[SegmentRow] = []
        self._contexts_after: dict[RowId, bytes] = {}
        descendants = _Descendants(tx, realm, first_starts([*new, *self.removed]), new=new, gone=self.removed)
        self.stored_replayed = len(descendants.rows) - len(new)
        segments = {row.id: row.segment() for row in descendants.rows}
        parent_keys = {
            id: None if previous and previous.key == segments[id].follows else segments[id].follows
            for id, previous in descendants.previous.items()
        }
        for row, parent in descendants.parents(parent_keys):
            context = (self._contexts_after.get(parent.id) or parent.context_after()) if parent else _NEW_THREAD
            self._replay(row, segments[row.id], parent_keys[row.id], context)

    def apply(self, tx: Transaction) -> None:
        delete_by_keys(tx, "segments", self._realm, ("unit", "n"), [row.id for row in self.removed])
        rows = [(self._realm, *astuple(row)) for row in self.added]
        tx.insert("segments", ("realm", *SegmentRow.__struct_fields__), rows)

    def _replay(self, row: SegmentRow, segment: Segment, parent_key: int | None, context: bytes) -> None:
        state = decode(context, type=ThreadState)
        causes, indicators, carry = segment.replay(state)
        self._contexts_after[row.id] = encode(state)
        is_stored = bool(row.carry)
        if is_stored and (row.parent_key, row.context) == (parent_key, context):
            return
        if is_stored:
            self.removed.append(row)
        packed = {"causes": causes.packed(), "indicators": indicators.packed()}
        self.added.append(replace(row, parent_key=parent_key, context=context, carry=encode(carry), **packed))


class ResultCosts:
    """Follows tool results through the rest of their threads and all forks. `starts` has each thread's first time."""

    def __init__(self, tx: Transaction, realm: str, starts: Mapping[int, int]) -> None:
        descendants = _Descendants(tx, realm, starts)
        self.rows = descendants.rows
        # What one token costs from the end of each segment on. Going backwards, a segment's children are done first.
        self._token_cost_after = {row.id: 0.0 for row in self.rows}
        for row, parent in reversed(list(descendants.parents({row.id: row.parent_key for row in self.rows}))):
            if parent and parent.id in self._token_cost_after:
                from_start = decode(row.carry, type=Carry).then(Carry(self._token_cost_after[row.id]))
                self._token_cost_after[parent.id] += from_start.nanodollars

    def results_entered_in(self, rows: Sequence[SegmentRow]) -> Iterator[EnteredResult]:
        """Each result's cost is for writing it once, and for reading it in every later request that still had it."""
        for row in rows:
            later = Carry(self._token_cost_after[row.id])
            for _, split in reversed(list(row.segment().splits(row.state_before()))):
                for entered in split.entered:
                    cost = entered.nanodollars + round(entered.tokens * later.nanodollars)
                    yield entered._replace(nanodollars=cost)
                later = Carry(split.per_token, split.kept).then(later)
