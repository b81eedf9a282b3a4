"""What the rules of advice read, and what they write."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from typing_extensions import TypedDict

from looptally.text import counted
from mapping.model.durations import DAY
from storage.causes.indicators import Indicator, Indicators
from storage.ledger.counts import Amount, packed_key
from storage.ledger.intervals import TimeRange, grouped
from storage.reports.causes import SegmentPart, packed_by_day, segment_parts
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
    "failing_hook",
    "retries",
]
_EXAMPLES = 3  # turns that a finding names
# Examples are sought on the days that show most, so that a long range costs no more than a short one.
_SEGMENTS_FOR_A_FINDING = 1000
_CASES_TOLD = 3


class Setting(TypedDict):
    name: str
    value: str | int | list[str]


@dataclass
class Saving:
    amount: Amount  # a range, as in `storage.causes.replay`
    change: str  # the words before the amount
    price: str = ""  # the words after it


@dataclass
class Draft:
    """A finding before it is ranked and given its example turns. It has no action where the cause is not known."""

    kind: Kind
    summary: str
    action: str
    indicators: Sequence[Indicator]  # the turns that have most of these are the finding's examples
    nanodollars: int | None = None
    ms: int | None = None
    setting: Setting | None = None
    saving: Saving | None = None
    remark: str = ""  # follows the summary once, however many drafts are joined

    def weight_of(self, amount: Amount) -> int:
        if self.kind in ("start_context", "large_result"):
            return amount.tokens  # which only the turn has in which they entered the context
        return (amount.ms or amount.count) if self.nanodollars is None else amount.nanodollars


def merged(drafts: Iterable[Draft]) -> Iterator[Draft]:
    """Join a rule's drafts that have one action. The examples and the setting are those of the largest."""
    largest_first = sorted(drafts, key=lambda draft: (-(draft.nanodollars or draft.ms or 0), draft.summary))
    for first, *others in grouped(largest_first, lambda draft: draft.action or draft.summary).values():
        for number, other in enumerate(others, 2):
            first.summary += f" {other.summary}" if number <= _CASES_TOLD else ""
            first.nanodollars = first.nanodollars and first.nanodollars + (other.nanodollars or 0)
            first.ms = first.ms and first.ms + (other.ms or 0)
            if first.saving and other.saving:
                first.saving.amount += other.saving.amount
        if untold := others[_CASES_TOLD - 1 :]:
            first.summary += f" The sum includes {counted(len(untold), 'smaller case')}."
        yield first


class Observations:
    """The indicators of a selection, whole and by day."""

    def __init__(self, context: ReadContext, selection: Selection) -> None:
        packed_days = packed_by_day(context, selection, "indicators")
        self.days = {day: Indicators.unpacked(*packed) for day, packed in packed_days.items()}
        # Starts are read only by day, and with many projects they are most of the keys.
        self.indicators = Indicators(
            pair for indicators in self.days.values() for pair in indicators.items() if pair[0].kind != "start"
        )
        self._parts_within = cache(lambda within: list(segment_parts(context, selection, "indicators", within)))

    def examples(self, draft: Draft) -> list[int]:
        """Return the loops that have most of the draft's indicators."""
        wanted = set(draft.indicators)
        weights = {
            day: weight for day, own in self.days.items() if (weight := draft.weight_of(own.total_of(wanted))) > 0
        }
        parts: list[SegmentPart] = []
        for day in sorted(weights, key=lambda day: -weights[day]):
            parts += self._parts_within(TimeRange(day, day + DAY))
            if len(parts) >= _SEGMENTS_FOR_A_FINDING:
                break
        # Searching the packed text spares unpacking most of the segments.
        has_wanted = re.compile("|".join(re.escape(packed_key(key)) for key in wanted)).search
        loops: Counter[int] = Counter()
        for part in parts:
            if part.loop is not None and part.packed and has_wanted(part.packed):
                pairs = Indicators.pairs(part.packed)
                loops[part.loop] += sum([draft.weight_of(amount) for key, amount in pairs if key in wanted])
        return sorted(+loops, key=lambda loop: (-loops[loop], loop))[:_EXAMPLES]


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def about(tokens: float) -> str:
    """Token counts in advice are means, medians or estimates, so more digits would only distract."""
    return f"{float(f'{tokens:.3g}'):,.0f} tokens"
