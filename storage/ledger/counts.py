"""How often each value came. A rollup can add and subtract that, and it still gives a median.

Values are rounded to two significant digits, so a spread has at most 90 of them for each power of ten. Rounding keeps
their order, so the median of a spread is the true median, rounded.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate, chain
from typing import Final, NamedTuple

import msgspec

_BINS_A_DOUBLING = 16


class Bin(NamedTuple):
    size: int  # how many values it holds
    total: int


def bucket_of(value: int | None) -> int:
    """Bins are 4.4% wide, and each also holds its sum, so a bin with one value gives it back exactly."""
    return -1 if value is None else int(math.log2(value + 1) * _BINS_A_DOUBLING)


def percentile(bins: Iterable[Bin], percent: int) -> int | None:
    """By nearest rank."""
    ordered = sorted((each for each in bins if each.size), key=lambda each: each.total / each.size)
    ranks = list(accumulate(each.size for each in ordered))
    reached = (each for each, rank in zip(ordered, ranks, strict=True) if rank * 100 >= ranks[-1] * percent)
    return next((round(each.total / each.size) for each in reached), None)


# These are column names too: of a fact's own value, and of the packed spread of a sum.
HISTOGRAMS: Final = ("turn_cost", "turn_ms", "first_token_ms")
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[int]).decode


def rounded(value: int) -> int:
    step: int = 10 ** max(len(str(value)) - 2, 0)
    return (value + step // 2) // step * step


class Spread(dict[int, int]):
    """Packed, it is `value,count,value,count`, so SQL adds two of them up by putting a comma between."""

    def add(self, counts: Iterable[tuple[int, int]]) -> None:
        so_far = self.get
        for value, count in counts:
            self[value] = so_far(value, 0) + count

    def add_packed(self, packed: str | None) -> None:
        if packed:
            numbers = iter(_decode(f"[{packed}]"))
            self.add(zip(numbers, numbers, strict=True))

    def packed(self) -> str:
        left = sorted(pair for pair in self.items() if pair[1])
        return _encode(list(chain.from_iterable(left)))[1:-1].decode()


def median(spread: Mapping[int, int]) -> int | None:
    """Of an even number of values, it is the lower of the two in the middle."""
    left = (sum(spread.values()) + 1) // 2
    for value in sorted(spread):
        left -= spread[value]
        if left <= 0:
            return rounded(value)
    return None
