"""The groups of an answer as a chart: along the calendar, or as a ranking of the largest."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Final, NamedTuple
from zoneinfo import ZoneInfo

from looptally.display.clock import short_period_name, start_of
from looptally.display.sections import Figure
from looptally.display.totals import cost
from looptally.display.usage import Group, Groups
from looptally.web.pages import charts
from looptally.web.pages.request import PageRequest, Titles
from mapping.model.durations import SECOND
from storage.reports.parameters import ActivityQuery, Range, UsageQuery
from storage.reports.time_ranges import Period, periods_over

_MOST_ROWS, _MOST_BARS, _MOST_PERIODS, _MOST_LINES_IN_A_TIP = 300, 12, 400, 10


class Charted(NamedTuple):
    """The figure of each group that a chart draws."""

    label: str
    figure: Callable[[Any], Figure]
    tick: Callable[[float], str] = charts.count_tick
    unit: int = 1  # one step of the axis, in the figure's own unit
    needs_response: bool = False  # only a request with a response has this figure
    gap: str = ""  # a group with this gap holds more than its amount

    def amount(self, group: Any) -> float | None:
        """None is unknown. Tool calls and requests that failed outright leave no hole in a chart of tokens or cost."""
        if (amount := self.figure(group).amount) is not None:
            return float(amount) / self.unit
        has_no_response = group["totals"]["requests"] <= group["totals"]["failed_requests"]
        return 0 if self.needs_response and has_no_response else None


COST: Final = Charted("Cost", lambda of: cost(of["totals"]), charts.dollar_tick, needs_response=True, gap="unpriced")


def groups_of(request: PageRequest, asked: UsageQuery | ActivityQuery, found: Sequence[Group]) -> Groups:
    """Titles are read for the sessions of the table, and for the costliest, which a chart's legend may have."""
    groups, costs = Groups(asked, found, _MOST_ROWS, is_page=True), Counter[str | None]()
    for group in found:
        costs.update({group["key"].get("session"): COST.amount(group) or 0})
    ids = [*(group["key"].get("session") for group in groups.shown), *dict(costs.most_common(_MOST_BARS))]
    titles = Titles(request, sessions=filter(None, ids))
    groups.session_names = {id: titles.of_session(id) for id in costs if id}
    return groups


def chart_of(
    request: PageRequest, groups: Groups, charted: Charted, stored: Mapping[str, Sequence[str]]
) -> charts.Chart:
    """The period, or else the first grouping, is the axis, and the other groupings make the series."""
    if unit := groups.unit:
        slots = []
        for period in _periods_to_draw(groups.query, unit, list(filter(None, groups.by_axis))):
            key = period.keys[unit]
            link = (
                request.to("/loops", **_range_of(period, groups.query), by_step="true")
                if key in groups.by_axis
                else None
            )
            slots.append(_slot(groups, key, charted)._replace(label=short_period_name(key, unit), link=link))
    else:
        sizes = {value: sum(charted.amount(each) or 0 for each in own) for value, own in groups.by_axis.items()}
        slots = [_slot(groups, value, charted) for value in sorted(sizes, key=lambda value: -sizes[value])[:_MOST_BARS]]
    series = [name for name in groups.query.group_by if name != groups.axis]
    usual_order = [groups.name(series[0], value) for value in stored.get(series[0], ())] if len(series) == 1 else []
    return charts.stacked(slots, charts.ranked_series(slots, usual_order), charted.tick)


def _slot(groups: Groups, place: str | None, charted: Charted) -> charts.Slot:
    amounts: defaultdict[str, float] = defaultdict(float)
    lines, mark, figure = [], None, None
    for group in groups.by_axis.get(place, []):
        series = " · ".join(groups.name(name, value) for name, value in group["key"].items() if name != groups.axis)
        figure, amount, lacking = charted.figure(group), charted.amount(group), group["totals"]["gaps"].get(charted.gap)
        amounts[series] += amount or 0
        line = f"{series}  {'unknown' if amount is None else figure}".strip()
        lines.append(f"{line} ({lacking:,} {charted.gap})" if lacking else line)
        if amount is None or lacking:
            mark = charts.UNKNOWN
    if len(lines) > _MOST_LINES_IN_A_TIP:
        lines[_MOST_LINES_IN_A_TIP - 1 :] = [f"and {len(lines) - _MOST_LINES_IN_A_TIP + 1:,} more"]
    name = groups.name(groups.axis, place)
    tip = "\n".join([name, *(lines or ["Nothing"])])
    return charts.Slot(name, dict(amounts), tip, mark=mark, figure=figure if "" in amounts else None)


def _periods_to_draw(asked: Range, unit: str, keys: list[str]) -> list[Period]:
    """If there are too many periods to draw, the quiet ones are left out, and then the oldest."""
    if not keys:
        return []
    starts = [max(asked.start, start_of(key, unit, asked.zone)) for key in keys]
    last = max(starts[-1] + 1, min(time.time_ns(), asked.end)) if asked.since else starts[-1] + 1
    whole = list(islice(periods_over([(asked.start or starts[0], last)], [unit], asked.zone), _MOST_PERIODS + 1))
    if len(whole) <= _MOST_PERIODS:
        return whole
    return list(periods_over([(start, start + 1) for start in starts[-_MOST_PERIODS:]], [unit], asked.zone))


def _range_of(period: Period, asked: Range) -> dict[str, str]:
    """Return the part of the period that was asked for, as parameters of an address."""
    since, until = max(period.start, asked.start), min(period.end, asked.end)
    return {"since": _as_parameter(since, asked.zone), "until": _as_parameter(until, asked.zone)}


def _as_parameter(moment: int, zone: ZoneInfo) -> str:
    local = datetime.fromtimestamp(moment // SECOND, zone)
    return local.isoformat() if local.hour or local.minute or local.second else local.date().isoformat()
