"""The geometry of the charts. Positions are fractions of the drawing, so that a chart fits any width."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from looptally.display.figures import compact
from looptally.display.sections import Bar, Figure

_COLOURS = 6
_LABELS = 8
_FEWEST_SLOTS = 7
_TIME_STEPS_MS = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 500),
    *(1000 * seconds for seconds in (1, 2, 5, 10, 15, 30)),
    *(60_000 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 360)),
)
_TIME_UNITS = ((3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms"))
UNKNOWN: Final = "unknown"  # the mark of a slot that holds more than can be drawn

# Gives round values from zero until the largest amount is reached, each with its label.
Axis = Callable[[float], Mapping[float, str]]


class Slot(NamedTuple):
    """A place on the chart's main axis, and the amount of each series there."""

    label: str
    amounts: dict[str, float]
    tip: str
    link: str | None = None
    id: str | None = None
    mark: str | None = None  # a class in the stylesheet
    figure: Figure | None = None  # where the slot has only one


class Chart:
    """Stacked amounts. `colours` has a class in the stylesheet for each series, and the other series share one."""

    def __init__(self, slots: Sequence[Slot], colours: Mapping[str, str], axis: Axis) -> None:
        self.slots, self.colours = slots, colours
        ticks = axis(max((sum(slot.amounts.values()) for slot in slots), default=0))
        self._top = max(ticks) or 1
        self.ticks = {value / self._top: label for value, label in ticks.items()}
        self.width = 1 / max(len(slots), _FEWEST_SLOTS)  # of one column with its margins
        self.slots_a_label = math.ceil(len(slots) / _LABELS)
        self.has_unknown = any(slot.mark == UNKNOWN for slot in slots)

    def bar(self, slot: Slot) -> Bar:
        amounts = defaultdict(float, dict.fromkeys(self.colours.values(), 0.0))
        for name, amount in slot.amounts.items():
            amounts[self.colours.get(name, "series-rest")] += amount
        return Bar.of(amounts, self._top)


def ranked_colours(slots: Iterable[Slot], usual_order: Sequence[str]) -> dict[str, str]:
    """The largest series get a colour each, by their place in `usual_order`."""
    sums: defaultdict[str, float] = defaultdict(float)
    for slot in slots:
        for name, amount in slot.amounts.items():
            sums[name] += amount
    ranked = sorted((name for name in sums if sums[name]), key=lambda name: (-sums[name], name))
    colours: dict[str, str] = {}
    for place, name in enumerate(dict.fromkeys([*usual_order, *ranked])):
        if name in ranked[:_COLOURS]:
            choices = (f"series-{(place + step) % _COLOURS}" for step in range(_COLOURS))
            colours[name] = next(colour for colour in choices if colour not in colours.values())
    return colours | {"others": "series-rest"} if len(ranked) > _COLOURS else colours


def _round_values(largest: float) -> list[float]:
    if largest <= 0:
        return [0]
    power = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(size * power for size in (1, 2, 5, 10) if largest <= 5 * size * power * 1.000001)
    return [round(at * step, 12) for at in range(math.ceil(largest / step - 1e-9) + 1)]


def count_axis(largest: float) -> dict[float, str]:
    return {value: "" if value % 1 else compact(round(value)) for value in _round_values(largest)}


def dollar_axis(largest: float) -> dict[float, str]:
    labels = {}
    for value in _round_values(largest):
        whole, _, fraction = f"{value:.9f}".rstrip("0").partition(".")
        labels[value] = f"${whole}.{fraction:0<2}" if fraction else f"${compact(round(value))}"
    return labels


def time_axis(largest_ms: float) -> dict[float, str]:
    wanted = largest_ms / 6
    step = next((step for step in _TIME_STEPS_MS if step >= wanted), round(wanted / 3_600_000) * 3_600_000)
    size, unit = next(unit for unit in _TIME_UNITS if step >= unit[0])
    return {at: f"{at // size:,} {unit}" if at else "0" for at in range(0, math.ceil(largest_ms) + step, step)}
