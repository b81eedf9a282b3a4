"""Amounts by name. They are integers, so a rollup can also subtract them."""

from collections.abc import Iterable, Mapping
from typing import Final, Literal, get_args

import msgspec

# Causes add up to the cost. Signs are the evidence for advice, and overlap.
Topic = Literal["causes", "signs"]
TOPICS: Final[tuple[Topic, ...]] = get_args(Topic)


class Amount(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    count: int = 0
    nanodollars: int = 0
    ms: int = 0
    tokens: int = 0

    def add(self, other: "Amount", sign: int = 1) -> None:
        self.count += sign * other.count
        self.nanodollars += sign * other.nanodollars
        self.ms += sign * other.ms
        self.tokens += sign * other.tokens


_NOTHING = Amount()
_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode = msgspec.msgpack.Decoder(dict[str, Amount]).decode


class Breakdown(dict[str, Amount]):
    """A name is words with a space between them, the most general first. Only the last may hold spaces."""

    @classmethod
    def unpacked(cls, packed: bytes) -> "Breakdown":
        return cls(_decode(packed) if packed else {})

    @classmethod
    def sum_of(cls, breakdowns: Iterable["Breakdown"]) -> "Breakdown":
        whole = cls()
        for each in breakdowns:
            whole.add(each)
        return whole

    def __missing__(self, name: str) -> Amount:
        self[name] = amount = Amount()
        return amount

    def add(self, other: Mapping[str, Amount], sign: int = 1) -> None:
        for name, amount in other.items():
            self[name].add(amount, sign)

    def add_packed(self, packed: bytes, sign: int = 1) -> None:
        if packed:
            self.add(_decode(packed), sign)

    def packed(self) -> bytes:
        """Empty if nothing is left."""
        left = {name: amount for name, amount in self.items() if amount != _NOTHING}
        return _encode(left) if left else b""

    def under(self, *words: str) -> "Breakdown":
        """Return the amounts whose names start so, by the rest of their names."""
        start = " ".join(words) + " "
        return Breakdown({name[len(start) :]: each for name, each in self.items() if f"{name} ".startswith(start)})

    def total(self) -> Amount:
        total = Amount()
        for amount in self.values():
            total.add(amount)
        return total
