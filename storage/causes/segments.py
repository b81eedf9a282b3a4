"""A segment is the requests of one thread that lie in one loop and one quarter hour, and have the same dimensions.

A thread is one conversation with the model, and to replay a segment is to split its costs by cause. That needs only the
state of the thread before the segment, so a late record never needs other turns' records.
"""

from collections.abc import Iterator
from typing import Final, Generic, NamedTuple

import msgspec

from mapping.filter.checks import MAX_TIME
from storage.causes.context import CauseKey, Costs, CostSplit, Role, ThreadState, ThreadStep
from storage.causes.indicators import Indicator, Indicators
from storage.causes.replay import savings
from storage.ledger.counts import Amount, Key
from storage.ledger.intervals import TimeRange

NO_THREAD: Final = 0  # the thread of a segment that has only fixed amounts
_ALL_TIME = TimeRange(0, MAX_TIME + 1)


class TimedAmount(msgspec.Struct, Generic[Key], array_like=True, gc=False):
    time: int
    key: Key
    amount: Amount


class Carry(NamedTuple):
    """What one token that is already in the context costs over some requests, and the share of it that remains."""

    nanodollars: float = 0
    kept: float = 1

    def then(self, later: "Carry") -> "Carry":
        return Carry(self.nanodollars + self.kept * later.nanodollars, self.kept * later.kept)


class Replay(NamedTuple):
    causes: Costs
    indicators: Indicators
    carry: Carry


class Segment(msgspec.Struct, array_like=True):
    role: Role = "main"
    project: str = ""
    follows: int | None = None  # the key of the segment that this one continues, if a transcript names it
    steps: list[ThreadStep] = []
    # These amounts do not depend on the state of the thread.
    fixed_costs: list[TimedAmount[CauseKey]] = []
    fixed_indicators: list[TimedAmount[Indicator]] = []

    def splits(self, state: ThreadState) -> Iterator[tuple[ThreadStep, CostSplit]]:
        """Advance the state, and yield each request with its cost by cause."""
        for step in self.steps:
            if step.size:
                yield step, state.advance(step, self.role)
            else:
                state.may_be_compacted = True

    def replay(self, state: ThreadState, within: TimeRange = _ALL_TIME) -> Replay:
        """Advance the state through the whole segment, and add up what lies within the interval."""
        causes, indicators, carry = Costs(), Indicators(), Carry()
        for step, split in self.splits(state):
            carry = carry.then(Carry(split.per_token, split.kept))
            saved = savings(state, step, split, self.role, self.project)
            if within.start <= step.time < within.end:
                causes.add_split(split, is_rough=state.is_rough)
                indicators.add_step(step, split, self.role)
                indicators.add(saved)
        causes.add(_amounts_within(self.fixed_costs, within))
        indicators.add(_amounts_within(self.fixed_indicators, within))
        return Replay(causes, indicators, carry)


def _amounts_within(amounts: list[TimedAmount[Key]], within: TimeRange) -> list[tuple[Key, Amount]]:
    return [(each.key, each.amount) for each in amounts if within.start <= each.time < within.end]
