"""The groups of an answer, as the rows of a table and as a chart."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Generic, TypeVar

from looptally.display import figures
from looptally.display.names import NOT_STORED, name_of, notes_on_unkept
from looptally.display.periods import period_name, short_period_name
from looptally.web.pages import charts
from looptally.web.pages.over_time import periods_to_draw, range_of
from looptally.web.pages.request import PageRequest
from looptally.web.pages.titles import Titles
from storage.reports.activity import ActivityGroup
from storage.reports.parameters import PERIODS, ActivityQuery, UsageQuery
from storage.reports.totals import Figures
from storage.reports.usage import UsageGroup

G = TypeVar("G", bound=UsageGroup | ActivityGroup)
Measured = TypeVar("Measured", contravariant=True)
_MOST_ROWS, _MOST_BARS, _MOST_LINES_IN_A_TIP = 300, 12, 10


@dataclass(frozen=True)
class Measure(Generic[Measured]):
    label: str
    amount: Callable[[Measured], float | None]  # None is unknown
    text: Callable[[Measured], str]
    tick: Callable[[float], str] = charts.count_tick
    gap: str | None = None  # a group with this gap holds more than its amount


def has_answers(of: Figures) -> bool:
    """Tool calls and requests that failed outright leave no hole in a chart of tokens or cost."""
    return of["totals"]["requests"] > of["totals"]["failed_requests"]


def _dollars(of: Figures) -> float | None:
    usd = of["totals"]["cost"]["usd"]
    return None if usd is None and has_answers(of) else float(usd or 0)


COST: Final = Measure("Cost", _dollars, lambda of: figures.cost(of["totals"]), charts.dollar_tick, "unpriced")


class Groups(Generic[G]):
    def __init__(self, request: PageRequest, asked: UsageQuery | ActivityQuery, groups: Sequence[G]) -> None:
        self._request, self._asked, self.all = request, asked, groups
        self.unit = unit = next((unit for unit in PERIODS if unit in asked.group_by), None)
        self._axis = unit or asked.group_by[0]
        self._by_place: dict[str | None, list[G]] = {}
        for group in groups:
            self._by_place.setdefault(group["key"][self._axis], []).append(group)
        # The table starts with the latest period, and within one with the dearest group.
        listed = [group for own in reversed(self._by_place.values()) for group in own] if unit else list(groups)
        self.shown, self.rest = listed[:_MOST_ROWS], listed[_MOST_ROWS:]
        self.unkept = notes_on_unkept(asked.group_by, [group["key"] for group in groups])
        self._titles = Titles(request, sessions=self._sessions_to_name())

    def _sessions_to_name(self) -> list[str]:
        """Those of the table, and the dearest, which the chart's legend may have."""
        costs: Counter[str | None] = Counter()
        for group in self.all:
            costs.update({group["key"].get("session"): float(group["totals"]["cost"]["usd"] or 0)})
        ids = [*(group["key"].get("session") for group in self.shown), *dict(costs.most_common(_MOST_BARS))]
        return list(filter(None, ids))

    def name(self, grouping: str, value: str | None) -> str:
        if value and grouping in PERIODS:
            return period_name(value, grouping, self._asked)
        if grouping in self.unkept:
            return NOT_STORED
        return self._titles.of_session(value) if value and grouping == "session" else name_of(grouping, value)

    def is_cut(self, chart: charts.Chart) -> bool:
        return len(self._by_place) > len(chart.columns)

    def chart(self, measure: Measure[G], stored: Mapping[str, Sequence[str]]) -> charts.Chart:
        """The period, or else the first grouping, is the axis, and the others make the series."""
        slots = self._along_time(self.unit, measure) if self.unit else self._largest(measure)
        series = [name for name in self._asked.group_by if name != self._axis]
        usual_order = [self.name(name, value) for name in series[:1] for value in stored.get(name, ())]
        return charts.stacked(slots, charts.ranked_series(slots, usual_order if len(series) == 1 else ()), measure.tick)

    def _along_time(self, unit: str, measure: Measure[G]) -> list[charts.Slot]:
        slots = []
        for period in periods_to_draw(self._asked, unit, list(filter(None, self._by_place))):
            own = self._by_place.get(key := period.keys[unit], [])
            link = self._request.to_loops_with(**range_of(period, self._asked)) if own else None
            slots.append(self._slot(key, own, measure)._replace(label=short_period_name(key, unit), link=link))
        return slots

    def _largest(self, measure: Measure[G]) -> list[charts.Slot]:
        ranked = sorted(self._by_place.items(), key=lambda pair: -sum(measure.amount(each) or 0 for each in pair[1]))
        return [self._slot(value, own, measure) for value, own in ranked[:_MOST_BARS]]

    def _slot(self, place: str | None, groups: Sequence[G], measure: Measure[G]) -> charts.Slot:
        amounts: defaultdict[str, float] = defaultdict(float)
        lines, mark, text = [], None, ""
        for group in groups:
            series = " · ".join(self.name(name, value) for name, value in group["key"].items() if name != self._axis)
            amounts[series] += (amount := measure.amount(group)) or 0
            lacking = group["totals"]["gaps"].get(measure.gap or "")
            text = "unknown" if amount is None else measure.text(group)
            lines.append(f"{series}  {text}{f' ({lacking:,} {measure.gap})' if lacking else ''}".strip())
            if amount is None or lacking:
                mark = charts.UNKNOWN
        if len(lines) > _MOST_LINES_IN_A_TIP:
            lines[_MOST_LINES_IN_A_TIP - 1 :] = [f"and {len(lines) - _MOST_LINES_IN_A_TIP + 1:,} more"]
        name, text = self.name(self._axis, place), text if "" in amounts else ""
        return charts.Slot(name, dict(amounts), "\n".join([name, *(lines or ["Nothing"])]), mark=mark, text=text)
