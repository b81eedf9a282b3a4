"""The geometry of the charts. Positions are fractions of the drawing, so that a chart fits any width."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from looptally.display.figures import compact
from looptally.display.sections import Figure

_COLOURS = 6
_LABELS = 8
_FEWEST_SLOTS = 7
_REST = "others"
UNKNOWN: Final = "unknown"  # the mark of a slot that holds more than can be drawn


class Series(NamedTuple):
    name: str
    colour: str  # a class in the stylesheet


class Piece(NamedTuple):
    colour: str
    start: float
    size: float


class Slot(NamedTuple):
    """A place on the chart's main axis, and the amount of each series there."""

    label: str
    amounts: dict[str, float]
    tip: str
    link: str | None = None
    id: str | None = None
    mark: str | None = None  # a class in the stylesheet
    figure: Figure | None = None  # where the slot has only one


class Stack(NamedTuple):
    slot: Slot
    start: float
    pieces: list[Piece]
    is_labelled: bool


class Chart(NamedTuple):
    columns: list[Stack]
    width: float  # of one column with its margins
    series: list[Series]
    ticks: list[tuple[float, str]]

    @property
    def has_unknown(self) -> bool:
        return any(column.slot.mark == UNKNOWN for column in self.columns)


def ranked_series(slots: Iterable[Slot], usual_order: Sequence[str] = ()) -> list[Series]:
    """The largest series get a colour each, by their place in `usual_order`. The rest share one colour."""
    sums: defaultdict[str, float] = defaultdict(float)
    for slot in slots:
        for name, amount in slot.amounts.items():
            sums[name] += amount
    ranked = sorted((name for name in sums if sums[name]), key=lambda name: (-sums[name], name))
    places = {name: at for at, name in enumerate(dict.fromkeys([*usual_order, *ranked]))}
    named: dict[int, str] = {}
    for name in sorted(ranked[:_COLOURS], key=places.__getitem__):
        choices = ((places[name] + step) % _COLOURS for step in range(_COLOURS))
        named[next(colour for colour in choices if colour not in named)] = name
    series = [Series(name, f"series-{colour}") for colour, name in named.items()]
    return [*series, Series(_REST, "series-rest")] if len(ranked) > _COLOURS else series


def stacked(slots: Sequence[Slot], series: Sequence[Series], tick_text: Callable[[float], str]) -> Chart:
    top, ticks = scale(max((sum(slot.amounts.values()) for slot in slots), default=0))
    colours = dict(series)
    width, every = 1 / max(len(slots), _FEWEST_SLOTS), math.ceil(len(slots) / _LABELS)
    columns = []
    for at, slot in enumerate(slots):
        by_colour = Counter(dict.fromkeys(colours.values(), 0))
        for name, amount in slot.amounts.items():
            by_colour.update({colours.get(name, "series-rest"): amount})
        columns.append(Stack(slot, at * width, laid_end_to_end(by_colour.items(), top), at % every == 0))
    return Chart(columns, width, list(series), [(tick / top, tick_text(tick)) for tick in ticks])


def laid_end_to_end(amounts: Iterable[tuple[str, float]], whole: float) -> list[Piece]:
    pieces, reached = [], 0.0
    for colour, amount in amounts:
        if amount and whole:
            pieces.append(Piece(colour, reached, amount / whole))
            reached += amount / whole
    return pieces


def scale(largest: float) -> tuple[float, list[float]]:
    """Return a round top for an axis, and the round values up to it."""
    if largest <= 0:
        return 1, [0]
    power = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(size * power for size in (1, 2, 5, 10) if largest <= 5 * size * power * 1.000001)
    count = math.ceil(largest / step - 1e-9)
    return count * step, [round(at * step, 12) for at in range(count + 1)]


def count_tick(value: float) -> str:
    return "" if value % 1 else compact(round(value))


def dollar_tick(value: float) -> str:
    if value % 1 == 0:
        return f"${compact(round(value))}"
    whole, _, fraction = f"{value:.9f}".rstrip("0").partition(".")
    return f"${whole}.{fraction:0<2}"
