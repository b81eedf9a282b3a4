"""A segment: the requests of one thread that lie in one loop and one quarter hour, and have the same dimensions.

It can be split again from the context that it starts with, so a thread is carried on or redone piece by piece.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

import msgspec

from mapping.filter.checks import MAX_TIME
from storage.causes.breakdown import Amount, Breakdown, Topic
from storage.causes.context import Context, Role, Split, Step
from storage.causes.indicators import add_signs_of_step
from storage.ledger.intervals import Interval

ROUGH: Final = "rough"  # among the causes, it names how much of the others is only roughly split
ROUGH_CAUSES: Final = ("responses", "tool_results", "prompts")
_ALL_TIME = Interval(0, MAX_TIME + 1)


class Entry(msgspec.Struct, array_like=True, gc=False):
    """An amount that depends on no context."""

    time: int
    topic: Topic
    name: str
    amount: Amount


class Carry(NamedTuple):
    """What becomes of a token that is in the context when a segment begins."""

    nanodollars: float = 0
    kept: float = 1

    def then(self, later: "Carry") -> "Carry":
        return Carry(self.nanodollars + self.kept * later.nanodollars, self.kept * later.kept)


class Outcome(NamedTuple):
    causes: Breakdown
    signs: Breakdown
    carry: Carry


class Segment(msgspec.Struct, array_like=True):
    role: Role = "main"
    project: str = ""
    follows: int | None = None  # the key of the segment that it continues, if a transcript names it
    steps: list[Step] = []
    entries: list[Entry] = []

    def splits(self, context: Context) -> Iterator[tuple[Step, Split]]:
        """Move the context on, step by step."""
        for step in self.steps:
            if step.size:
                yield step, context.take(step, self.role)
            else:
                context.may_be_compacted = True

    def replay(self, context: Context, within: Interval = _ALL_TIME) -> Outcome:
        causes, signs, carry = Breakdown(), Breakdown(), Carry()
        for step, split in self.splits(context):
            carry = carry.then(Carry(split.per_token, split.kept))
            if within.start <= step.time < within.end:
                add_causes(causes, split, is_rough=context.is_rough)
                add_signs_of_step(signs, step, split, self.role, self.project)
        for entry in self.entries:
            if within.start <= entry.time < within.end:
                (causes if entry.topic == "causes" else signs)[entry.name].add(entry.amount)
        return Outcome(causes, signs, carry)


def add_causes(causes: Breakdown, split: Split, *, is_rough: bool) -> None:
    for name, paid in split.paid.items():
        amount = causes[name]
        amount.count += 1
        amount.nanodollars += paid
    if is_rough:
        causes[ROUGH].nanodollars += sum(paid for name, paid in split.paid.items() if name.startswith(ROUGH_CAUSES))
