"""Finds a partner by time without comparing everything with everything."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

_NEIGHBOURS = 32


class Timed(Protocol):
    @property
    def time(self) -> int: ...


T = TypeVar("T", bound=Timed)


def nearest(in_time_order: Sequence[T], time: int, fits: Callable[[T], bool]) -> T | None:
    at = bisect_left(in_time_order, time, key=lambda item: item.time)
    around = in_time_order[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
    return min(filter(fits, around), key=lambda item: abs(item.time - time), default=None)
