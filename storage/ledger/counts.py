"""Sparse maps of counts. They hold only integers, so a rollup can add them and subtract them again exactly."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, ClassVar, Final, Self, TypeVar

import msgspec

# Each names a column of `facts` that holds one value, and a column of the sums that holds a histogram of those values.
HISTOGRAMS: Final = ("turn_cost", "turn_ms", "first_token_ms")
UNKNOWN_BUCKET: Final = -1
_BUCKETS_A_DOUBLING = 16
_encode = msgspec.json.Encoder().encode


class Amount(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """How often something happened, and what it took."""

    count: int = 0
    nanodollars: int = 0
    ms: int = 0
    tokens: int = 0
    upside: int = 0  # for a range: the nano-dollars that its high end adds

    def __iadd__(self, other: "Amount") -> Self:
        self.count += other.count
        self.nanodollars += other.nanodollars
        self.ms += other.ms
        self.tokens += other.tokens
        self.upside += other.upside
        return self

    def __neg__(self) -> "Amount":
        return Amount(-self.count, -self.nanodollars, -self.ms, -self.tokens, -self.upside)


Key = TypeVar("Key")
Value = TypeVar("Value", int, Amount)


class Counts(defaultdict[Key, Value]):
    """A map in which a missing key counts as zero.

    The packed form is the JSON text `[key,value],[key,value]`. A comma between two packed maps gives their sum, so
    SQL can add them up with `string_agg`.
    """

    value_type: ClassVar[Any]
    decoder: ClassVar[msgspec.json.Decoder[Any]]  # of a list of pairs

    def __init__(self, pairs: Iterable[tuple[Key, Value]] = ()) -> None:
        super().__init__(self.value_type)
        self.add(pairs)

    @classmethod
    def unpacked(cls, *packed: str | None) -> Self:
        """Return the sum of packed maps."""
        return cls(cls.pairs(*packed))

    @classmethod
    def pairs(cls, *packed: str | None) -> list[tuple[Key, Value]]:
        text = ",".join(filter(None, packed))
        return cls.decoder.decode(f"[{text}]") if text else []

    def packed(self) -> str | None:
        """Equal maps give equal texts, and a map of zeros gives None."""
        zero = self.value_type()
        return _encode(sorted(pair for pair in self.items() if pair[1] != zero))[1:-1].decode() or None

    def add(self, pairs: Iterable[tuple[Key, Value]]) -> None:
        for key, value in pairs:
            self[key] += value

    def total(self) -> Value:
        return self.total_of(self)

    def total_of(self, keys: Iterable[Key]) -> Value:
        total: Value = self.value_type()
        for key in keys:
            if key in self:
                total += self[key]
        return total


def packed_key(key: object) -> str:
    """Return the text that every packed map with this key contains. Searching for it is quicker than unpacking."""
    return _encode(key).decode()


class Histogram(Counts[int, int]):
    """How often each value occurred."""

    value_type, decoder = int, msgspec.json.Decoder(list[tuple[int, int]])


def percentile(counted_values: Collection[tuple[int, int]], percent: int) -> int | None:
    """By nearest rank, so the median of an even number of values is the lower of the two in the middle."""
    rank = math.ceil(sum([count for _, count in counted_values]) * percent / 100)
    for value, count in sorted(counted_values) if rank else ():
        rank -= count
        if rank <= 0:
            return value
    return None


def rounded(value: int) -> int:
    """Keep two significant digits. Rounding keeps the order, so the median of rounded values is the rounded median."""
    step: int = 10 ** max(len(str(value)) - 2, 0)
    return (value + step // 2) // step * step


def bucket_of(value: int | None) -> int:
    """Number log-scale buckets that are 4.4% wide. The mean of a bucket stands for each of its values."""
    return UNKNOWN_BUCKET if value is None else int(math.log2(value + 1) * _BUCKETS_A_DOUBLING)
