"""What a single tool result cost: to write it once, and to read it with every later request that still had it."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from mapping.filter.checks import MAX_TIME
from storage.causes.context import Entered
from storage.causes.cutting import NO_THREAD
from storage.causes.segments import Carry
from storage.causes.threads import SegmentRow, decode_carry, decode_context, segment_rows, segments_with
from storage.engines.protocol import Transaction

_position = attrgetter("position")


class CarriedResult(NamedTuple):
    entered: Entered
    nanodollars: int
    time: int  # of the request that first had it
    loop: int | None  # whose request that was


class Descendants:
    """Some segments, and all that continue them: later ones of their threads, and those of forks."""

    def __init__(self, tx: Transaction, realm: str, starts: dict[int, int], until: int = MAX_TIME) -> None:
        """`starts` gives the time from which each thread is wanted."""
        self.rows = sorted(_with_forks(tx, realm, starts, until), key=_position)
        self._awaited: dict[int | None, list[SegmentRow]] = {}
        for row in segments_with(tx, realm, "key", [row.awaits for row in self.rows]):
            self._awaited.setdefault(row.key, []).append(row)
        # What each token costs from the end of a segment on. Children come later, so they are complete by then.
        self._later = dict.fromkeys((row.address for row in self.rows), 0.0)
        for row, parent in reversed(list(self._with_parents())):
            if parent and parent.address in self._later:
                self._later[parent.address] += self._from_start_of(row).nanodollars

    def _with_parents(self) -> Iterator[tuple[SegmentRow, SegmentRow | None]]:
        latest: dict[int, SegmentRow] = {}
        for row in self.rows:
            earlier = [each for each in self._awaited.get(row.awaits, ()) if each.position < row.position]
            yield row, max(earlier, key=_position, default=latest.get(row.thread))
            latest[row.thread] = row

    def _from_start_of(self, row: SegmentRow) -> Carry:
        return decode_carry(row.carry).then(Carry(self._later[row.address]))

    def results_entered_in(self, rows: Sequence[SegmentRow]) -> Iterator[CarriedResult]:
        for row in rows:
            later = Carry(self._later[row.address])
            for step, split in reversed(list(row.segment().splits(decode_context(row.context)))):
                for entered in split.entered:
                    cost = entered.nanodollars + round(entered.tokens * later.nanodollars)
                    yield CarriedResult(entered, cost, step.time, row.loop)
                later = Carry(split.per_token, split.kept).then(later)


def _with_forks(tx: Transaction, realm: str, starts: dict[int, int], until: int) -> list[SegmentRow]:
    found: dict[tuple[int, int], SegmentRow] = {}
    starts = {thread: start for thread, start in starts.items() if thread != NO_THREAD}
    while starts:
        wanted, parameters = tx.integers(("thread", "opens"), list(starts.items()))
        tails = segment_rows(
            tx,
            f"{wanted} w CROSS JOIN segments s"
            " WHERE s.realm = ? AND s.thread = w.thread AND s.start >= w.opens AND s.start <= ?",
            [*parameters, realm, until],
        )
        found.update((row.address, row) for row in tails)
        forks = segments_with(tx, realm, "awaits", [row.key for row in tails])
        forks = [row for row in forks if row.address not in found and row.start <= until]
        starts = {row.thread: row.start for row in sorted(forks, key=_position, reverse=True)}
    return list(found.values())
