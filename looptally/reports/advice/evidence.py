"""What the rules of advice read, and what they write."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from mapping.model.durations import SECOND
from storage.causes.breakdown import Amount, Breakdown
from storage.ledger.intervals import Interval
from storage.reports.breakdowns import Breakdowns, Piece
from storage.reports.parameters import Selection
from storage.reports.report import ReadContext

Kind = Literal[
    "cache_lifetime",
    "idle_rebuild",
    "cache_broken",
    "start_context",
    "long_context",
    "large_result",
    "permission_wait",
    "slow_hook",
    "retries",
]
DAY = 86_400 * SECOND
# Examples come from the days that show most, so that their number, and not the range, sets the work.
_PIECES_FOR_A_FINDING = 5000


@dataclass
class Draft:
    kind: Kind
    summary: str
    action: str
    signs: Sequence[str]  # the turns that have most of these are its examples
    nanodollars: int | None = None
    ms: int | None = None
    saving: int | None = None
    loops: Sequence[int] = ()  # if the rule knows better examples

    def weight_of(self, amount: Amount) -> int:
        return (amount.ms or amount.count) if self.nanodollars is None else amount.nanodollars


class Evidence:
    def __init__(self, view: ReadContext, selection: Selection) -> None:
        self.view, self.selection = view, selection
        self._breakdowns = Breakdowns(view, selection, "signs")
        self.days = self._breakdowns.by_day()
        self._pieces_of_day: dict[int, list[Piece]] = {}

    @cached_property
    def signs(self) -> Breakdown:
        return Breakdown.sum_of(self.days.values())

    def weighed_pieces(self, draft: Draft) -> list[tuple[Piece, int]]:
        """Return the segments that show the draft's signs, each with how much of them it has."""

        def weight(signs: Breakdown) -> int:
            return sum(draft.weight_of(signs[name]) for name in draft.signs if name in signs)

        weights = {day: own for day, signs in self.days.items() if (own := weight(signs)) > 0}
        pieces: list[Piece] = []
        for day in sorted(weights, key=lambda day: -weights[day]):
            if day not in self._pieces_of_day:
                self._pieces_of_day[day] = list(self._breakdowns.pieces(Interval(day, day + DAY)))
            pieces += self._pieces_of_day[day]
            if len(pieces) >= _PIECES_FOR_A_FINDING:
                break
        # Looking for a name in the packed bytes spares unpacking most of them.
        names = [name.encode() for name in draft.signs]
        likely = (piece for piece in pieces if any(name in piece.packed for name in names))
        return [(piece, own) for piece in likely if (own := weight(Breakdown.unpacked(piece.packed)))]


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def about(tokens: float) -> str:
    """Token counts in advice are means, medians or estimates, so more digits would only distract."""
    return f"{float(f'{tokens:.3g}'):,.0f} tokens"
