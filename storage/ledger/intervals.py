"""Arithmetic on intervals in Unix nanoseconds, and the search for the items that share a key or lie near a time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeVar

from mapping.model.durations import MILLISECOND


class TimeRange(NamedTuple):
    start: int
    end: int

    @classmethod
    def ending(cls, end: int, duration_ms: int | None) -> "TimeRange | None":
        return None if duration_ms is None else cls(max(0, end - duration_ms * MILLISECOND), end)

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def ms(self) -> int:
        return round(self.length / MILLISECOND)


def covered(intervals: Iterable[TimeRange], whole: TimeRange) -> int:
    """Return how much of `whole` lies in at least one of the intervals."""
    total, reached = 0, whole.start
    for start, end in sorted(intervals):
        start, end = max(start, reached), min(end, whole.end)
        if end > start:
            total += end - start
            reached = end
    return total


def partition(whole: TimeRange, *kinds: Sequence[TimeRange]) -> list[int]:
    """Give each instant of `whole` to the first kind that covers the instant. Return each share, and then the rest."""
    union: list[TimeRange] = []
    shares, taken = [], 0
    for kind in kinds:
        union += kind
        shares.append(covered(union, whole) - taken if kind else 0)
        taken += shares[-1]
    return [*shares, whole.length - taken]


# A search looks at this many items on each side, so that a huge turn does not compare every item with every other.
_NEIGHBOURS = 32
time_of = attrgetter("time")


class Timed(Protocol):
    @property
    def time(self) -> int: ...


T = TypeVar("T", bound=Timed)
Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> defaultdict[Key, list[Item]]:
    """Return the items of each key, in their order. Any other key has no items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def around(in_time_order: Sequence[T], time: int) -> Sequence[T]:
    at = bisect_left(in_time_order, time, key=time_of)
    return in_time_order[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]


def nearest(in_time_order: Sequence[T], time: int, fits: Callable[[T], bool]) -> T | None:
    return min(filter(fits, around(in_time_order, time)), key=lambda item: abs(item.time - time), default=None)


def pairs_within(in_time_order: Sequence[T], window: int) -> Iterator[tuple[T, T]]:
    """Yield the pairs of neighbours that lie at most `window` apart, with the earlier item first."""
    for at, earlier in enumerate(in_time_order, 1):
        for later in in_time_order[at : at + _NEIGHBOURS]:
            if later.time - earlier.time > window:
                break
            yield earlier, later
