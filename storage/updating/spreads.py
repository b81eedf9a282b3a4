"""Moves the spreads that lie beside each row of sums. SQL cannot do that, so the stored ones are read first."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from storage.engines.protocol import Row, Transaction
from storage.ledger.counts import HISTOGRAMS, Spread, rounded

# None leaves a stored spread as it is, and an empty text clears it.
UNCHANGED: Final = (None,) * len(HISTOGRAMS)
REPLACING: Final = "".join(f", {name} = NULLIF(COALESCE(excluded.{name}, {{0}}.{name}), '')" for name in HISTOGRAMS)
_STORED = ", ".join(f"s.{name}" for name in HISTOGRAMS)


class SpreadChange:
    """A key is that of a row of sums, after its realm."""

    def __init__(self) -> None:
        self._by_key: defaultdict[Row, defaultdict[int, Spread]] = defaultdict(lambda: defaultdict(Spread))

    def count(self, key: Row, values: Sequence[int | None], sign: int) -> None:
        """The values are one fact's, in the order of `HISTOGRAMS`."""
        for at, value in enumerate(values):
            if value is not None:
                spread, value = self._by_key[key][at], rounded(value)
                spread[value] = spread.get(value, 0) + sign

    def regrouped(self, new_keys: Callable[..., Iterable[Row]]) -> "SpreadChange":
        """Return a change in which each row counts under all the keys that `new_keys` makes of its own."""
        change = SpreadChange()
        for key, spreads in self._by_key.items():
            for at, spread in spreads.items():
                if moved := [pair for pair in spread.items() if pair[1]]:
                    for new_key in new_keys(*key):
                        change._by_key[new_key][at].add(moved)
        return change

    def of_sums(self, tx: Transaction, realm: str) -> dict[Row, Row]:
        """Return the new packed spreads of each row of `sums` that changes."""
        if not self._by_key:
            return {}
        wanted, parameters = tx.integers(("width", "start", "dimensions"), list(self._by_key))
        return self._on_top_of(
            tx.rows(
                f"SELECT s.width, s.start, s.dimensions, {_STORED} FROM {wanted} w CROSS JOIN sums s"
                " WHERE s.realm = ? AND s.width = w.width AND s.start = w.start AND s.dimensions = w.dimensions",
                [*parameters, realm],
            )
        )

    def of_session_sums(self, tx: Transaction, realm: str) -> dict[Row, Row]:
        if not self._by_key:
            return {}
        widths, starts, sessions, _ = map(list, map(set, zip(*self._by_key, strict=True)))
        # Filled up to a power of two, so that few statements are ever compiled.
        sessions += sessions[:1] * ((1 << (len(sessions) - 1).bit_length()) - len(sessions))
        return self._on_top_of(
            tx.rows(
                f"SELECT s.width, s.start, s.session, s.dimensions, {_STORED} FROM session_sums s"
                f" WHERE s.realm = ? AND s.session IN ({', '.join('?' * len(sessions))})"
                f" AND s.width IN ({', '.join('?' * len(widths))}) AND s.start >= ? AND s.start <= ?",
                [realm, *sessions, *widths, min(starts), max(starts)],
            )
        )

    def _on_top_of(self, stored: Iterable[Row]) -> dict[Row, Row]:
        for row in stored:
            for at, spread in self._by_key.get(row[: -len(HISTOGRAMS)], {}).items():
                spread.add_packed(row[at - len(HISTOGRAMS)])
        return {
            key: tuple(spreads[at].packed() if at in spreads else None for at in range(len(HISTOGRAMS)))
            for key, spreads in self._by_key.items()
        }
