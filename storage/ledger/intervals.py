"""Intervals of Unix nanoseconds, and how an interval is shared among things that overlap."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from mapping.model.durations import MILLISECOND


class Interval(NamedTuple):
    start: int
    end: int

    @classmethod
    def ending(cls, end: int, duration_ms: int | None) -> "Interval | None":
        return None if duration_ms is None else cls(max(0, end - duration_ms * MILLISECOND), end)

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def ms(self) -> int:
        return round(self.length / MILLISECOND)


def covered(intervals: Iterable[Interval], whole: Interval) -> int:
    total, (reached, end) = 0, whole
    for opens, closes in sorted(intervals):
        if closes > end:
            closes = end
        if closes > reached and closes > opens:
            total += closes - (opens if opens > reached else reached)
            reached = closes
    return total


def partition(whole: Interval, *kinds: Sequence[Interval]) -> list[int]:
    """Give each instant to the first kind that covers it. Return each kind's share, and then the rest."""
    union: list[Interval] = []
    shares, taken = [], 0
    for kind in kinds:
        union += kind
        shares.append(covered(union, whole) - taken if kind else 0)
        taken += shares[-1]
    return [*shares, whole.length - taken]


_NEIGHBOURS = 32


class Timed(Protocol):
    @property
    def time(self) -> int: ...


T = TypeVar("T", bound=Timed)


def around(in_time_order: Sequence[T], time: int) -> Sequence[T]:
    at = bisect_left(in_time_order, time, key=lambda item: item.time)
    return in_time_order[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]


def nearest(in_time_order: Sequence[T], time: int, fits: Callable[[T], bool]) -> T | None:
    return min(filter(fits, around(in_time_order, time)), key=lambda item: abs(item.time - time), default=None)


def pairs_within(in_time_order: Sequence[T], window: int) -> Iterator[tuple[T, T]]:
    for at, earlier in enumerate(in_time_order, 1):
        for later in in_time_order[at : at + _NEIGHBOURS]:
            if later.time - earlier.time > window:
                break
            yield earlier, later
