"""The second stage: redoes each thread from its first changed segment, and whatever was forked from there."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import astuple, replace

from storage.causes.cutting import NO_THREAD
from storage.causes.segments import Segment
from storage.causes.threads import (
    NO_CONTEXT,
    SEGMENT_COLUMNS,
    SegmentRow,
    decode_context,
    encode,
    segment_rows,
    segments_with,
)
from storage.engines.protocol import Transaction
from storage.updating.breakdowns import BreakdownChange

_position = attrgetter("position")


class _Pending(NamedTuple):
    row: SegmentRow
    segment: Segment
    before: SegmentRow | None  # in its thread
    awaits: int | None


class ThreadChange:
    def __init__(self, tx: Transaction, realm: str, replaced_units: Collection[int], new: Sequence[SegmentRow]) -> None:
        self._tx, self._realm = tx, realm
        # A growing loop keeps most of its segments.
        old = {row.unsplit(): row for row in segments_with(tx, realm, "unit", replaced_units)}
        unsplit = [row for row in new if old.pop(row, None) is None]
        self._removed, self._added = list(old.values()), list[SegmentRow]()
        self._gone = {row.address for row in self._removed}
        self._redone_from: dict[int, int] = {}  # by thread
        self._context_after: dict[tuple[int, int], bytes] = {}
        self._breakdowns = BreakdownChange(realm)
        self._split([*unsplit, *self._affected([*unsplit, *self._removed])])
        for row in self._removed:
            self._breakdowns.subtract(row)
        self._breakdowns.read_stored(tx)

    def apply(self, tx: Transaction) -> None:
        if self._removed:
            chosen, parameters = tx.integers(("unit", "n"), [row.address for row in self._removed])
            tx.run(f"DELETE FROM segments WHERE realm = ? AND (unit, n) IN {chosen}", [self._realm, *parameters])
        tx.insert("segments", ("realm", *SEGMENT_COLUMNS), [(self._realm, *astuple(row)) for row in self._added])
        self._breakdowns.apply(tx)

    def _affected(self, changed: Sequence[SegmentRow]) -> list[SegmentRow]:
        """Return the stored segments that may depend on the changed ones, and in each thread the one before them."""
        found: dict[tuple[int, int], SegmentRow] = {}
        while changed:
            starts: dict[int, int] = {}
            for row in changed:
                if row.thread != NO_THREAD and not self._is_redone(row):
                    self._redone_from[row.thread] = starts[row.thread] = row.start
            tails = self._tails(starts)
            found.update((row.address, row) for row in tails)
            keys = [row.key for row in (*changed, *tails) if self._is_redone(row)]
            changed = [row for row in self._stored("awaits", keys) if not self._is_redone(row)]
        return list(found.values())

    def _is_redone(self, row: SegmentRow) -> bool:
        return row.thread in self._redone_from and row.start >= self._redone_from[row.thread]

    def _tails(self, starts: dict[int, int]) -> list[SegmentRow]:
        if not starts:
            return []
        wanted, parameters = self._tx.integers(("thread", "opens"), list(starts.items()))
        before = "SELECT MAX(start) FROM segments WHERE realm = ? AND thread = w.thread AND start < w.opens"
        rows = segment_rows(
            self._tx,
            f"{wanted} w CROSS JOIN segments s"
            f" WHERE s.realm = ? AND s.thread = w.thread AND s.start >= COALESCE(({before}), w.opens)",
            [*parameters, self._realm, self._realm],
        )
        return [row for row in rows if row.address not in self._gone]

    def _stored(self, column: str, keys: Sequence[int | None]) -> list[SegmentRow]:
        return [row for row in segments_with(self._tx, self._realm, column, keys) if row.address not in self._gone]

    def _split(self, rows: list[SegmentRow]) -> None:
        pending, latest = list[_Pending](), dict[int, SegmentRow]()
        for row in sorted(rows, key=_position):
            before = latest.get(row.thread)
            if row.thread == NO_THREAD or self._is_redone(row):
                segment = row.segment()
                awaits = None if before and before.key == segment.follows else segment.follows
                pending.append(_Pending(row, segment, before, awaits))
            if row.thread != NO_THREAD:
                latest[row.thread] = row
        by_key: dict[int | None, list[SegmentRow]] = {}
        for row in (*rows, *self._stored("key", [each.awaits for each in pending])):
            by_key.setdefault(row.key, []).append(row)
        for row, segment, before, awaits in pending:
            earlier = [each for each in by_key.get(awaits, ()) if each.position < row.position] if awaits else []
            parent = max(earlier, key=_position, default=before)
            self._redo(row, segment, awaits, self._after(parent) if parent else NO_CONTEXT)

    def _redo(self, row: SegmentRow, segment: Segment, awaits: int | None, stored_context: bytes) -> None:
        context = decode_context(stored_context)
        outcome = segment.replay(context)
        self._context_after[row.address] = encode(context)
        is_stored = bool(row.carry)
        if not is_stored or (row.awaits, row.context) != (awaits, stored_context):
            self._removed += [row] if is_stored else []
            packed = {"causes": outcome.causes.packed(), "signs": outcome.signs.packed()}
            self._added.append(
                replace(row, awaits=awaits, context=stored_context, carry=encode(outcome.carry), **packed)
            )
            self._breakdowns.add(row, outcome)

    def _after(self, row: SegmentRow) -> bytes:
        if row.address not in self._context_after:
            context = decode_context(row.context)
            row.segment().replay(context)
            self._context_after[row.address] = encode(context)
        return self._context_after[row.address]
