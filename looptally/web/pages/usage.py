"""`/usage` and `/activity`: any grouping as a chart, a table and a CSV file."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, Final, NamedTuple, TypeVar, cast

from starlette.responses import Response

from looptally.display import usage as layout
from looptally.display.clock import short_period_name, start_of
from looptally.display.comparison import upgrade_sections
from looptally.display.files import to_csv
from looptally.display.sections import Column, Figure, Table
from looptally.display.totals import REQUESTS, TOOL_CALLS, cost, tokens
from looptally.display.usage import Group, Groups
from looptally.display.wording import grouping
from looptally.reports import registry as reports
from looptally.web.pages import charts
from looptally.web.pages.filters import FilterBar, Menu
from looptally.web.pages.request import PageRequest, Titles
from storage.ledger.dimensions import LABEL_PREFIX
from storage.reports.parameters import ActivityQuery, Grouped, Query, Range, UsageQuery
from storage.reports.time_ranges import Period, periods_over

Q = TypeVar("Q", bound=Grouped)

_MOST_ROWS, _MOST_BARS, _MOST_PERIODS, _MOST_LINES_IN_A_TIP = 300, 12, 400, 10


class Charted(NamedTuple):
    """The figure of each group that a chart draws."""

    label: str
    figure: Callable[[Any], Figure]
    axis: charts.Axis = charts.count_axis
    needs_response: bool = False  # only a request with a response has this figure
    gap: str = ""  # a group with this gap holds more than its amount

    def amount(self, group: Any) -> float | None:
        """None is unknown. Tool calls and requests that failed outright leave no hole in a chart of tokens or cost."""
        if (amount := self.figure(group).amount) is not None:
            return float(amount)
        has_no_response = group["totals"]["requests"] <= group["totals"]["failed_requests"]
        return 0 if self.needs_response and has_no_response else None


def _charted(column: Column) -> Charted:
    axis = charts.time_axis if column.key == "active_ms" else charts.count_axis
    return Charted(column.title, cast(Any, column.value), axis)


COST: Final = Charted("Cost", lambda of: cost(of["totals"]), charts.dollar_axis, needs_response=True, gap="unpriced")
_USAGE_CHARTS = {
    "": COST,
    "input": Charted("Input tokens", lambda of: tokens(of["totals"], "input"), needs_response=True),
    "output": Charted("Output tokens", lambda of: tokens(of["totals"], "output"), needs_response=True),
    "requests": _charted(REQUESTS),
    "tools": _charted(TOOL_CALLS),
}
_ACTIVITY_CHARTS = {column.key: _charted(column) for column in layout.ACTIVITY_COLUMNS}
_ACTIVITY_TILES = [*(_ACTIVITY_CHARTS[name] for name in ("people", "sessions", "active_ms", "commits")), COST]


def _asked(request: PageRequest, kind: type[Q], *usual_grouping: str) -> Q:
    request.accept(*kind.parameters(), "chart")
    asked = request.query(kind)
    return asked if asked.group_by else request.query(kind, group_by=list(usual_grouping))


def usage_page(request: PageRequest) -> Response:
    asked = _asked(request, UsageQuery, "day", "model")
    usage = request.reader.ask(reports.USAGE, asked)
    groups = groups_of(request, asked, usage["groups"])
    sections = layout.usage_sections(usage, asked, groups)
    if asked.group_by in layout.UPGRADE_GROUPINGS:
        sections += upgrade_sections(usage, asked, lambda sides: request.reader.ask(reports.COMPARE, sides))
    values = _chart_and_menus(request, usage, groups, _USAGE_CHARTS)
    return request.render("groups.html", title="Usage", counted="requests", sections=sections, tiles=[], **values)


def activity_page(request: PageRequest) -> Response:
    asked = _asked(request, ActivityQuery, "day")
    activity = request.reader.ask(reports.ACTIVITY, asked)
    groups = groups_of(request, asked, activity["groups"])
    sections = layout.activity_sections(activity, asked, groups)
    tiles = [each for each in _ACTIVITY_TILES if each is COST or each.amount(activity) is not None]
    offered = {"": _ACTIVITY_CHARTS["sessions"], **_ACTIVITY_CHARTS}
    values = _chart_and_menus(request, activity, groups, offered)
    return request.render("groups.html", title="Activity", counted="sessions", sections=sections, tiles=tiles, **values)


def _chart_and_menus(
    request: PageRequest, whole: object, groups: Groups, offered: Mapping[str, Charted]
) -> dict[str, object]:
    """The menu has the default chart once, and leaves out the other charts whose figure is not known."""
    charted, options = request.choice("chart", offered), {}
    for name, each in offered.items():
        if not name or (each is not offered[""] and (each is charted or each.amount(whole) is not None)):
            options[name] = f"Chart: {each.label.lower()}"
    filters = FilterBar(request, Menu("chart", "Chart", options), own=("group_by",))
    labels = [LABEL_PREFIX + key for key in request.reader.ask(reports.LABELS, Query())["keys"]]
    menu = {name: grouping(name) for name in (*groups.query.groupings, *labels, *groups.query.group_by)}
    chart = chart_of(request, groups, charted, filters.stored)
    return {"whole": whole, "groups": groups, "filters": filters, "groupings": menu, "charted": charted, "chart": chart}


def usage_file(request: PageRequest) -> Response:
    asked = _asked(request, UsageQuery, "day", "model")
    return _download("usage.csv", layout.usage_csv(request.reader.ask(reports.USAGE, asked)["groups"], asked))


def activity_file(request: PageRequest) -> Response:
    asked = _asked(request, ActivityQuery, "day")
    return _download("activity.csv", layout.activity_csv(request.reader.ask(reports.ACTIVITY, asked), asked))


def _download(name: str, table: Table) -> Response:
    """Without a byte-order mark, Excel would read the file in the system's old encoding."""
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(to_csv(table).encode("utf-8-sig"), media_type="text/csv", headers=headers)


def groups_of(request: PageRequest, asked: Grouped, found: Sequence[Group]) -> Groups:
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
            link = _loops_in(request, period, groups.query) if key in groups.by_axis else None
            slots.append(_slot(groups, key, charted)._replace(label=short_period_name(key, unit), link=link))
    else:
        sizes = {value: sum(charted.amount(each) or 0 for each in own) for value, own in groups.by_axis.items()}
        slots = [_slot(groups, value, charted) for value in sorted(sizes, key=lambda value: -sizes[value])[:_MOST_BARS]]
    series = [name for name in groups.query.group_by if name != groups.axis]
    usual_order = [groups.name(series[0], value) for value in stored.get(series[0], ())] if len(series) == 1 else []
    return charts.Chart(slots, charts.ranked_colours(slots, usual_order), charted.axis)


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


def _loops_in(request: PageRequest, period: Period, asked: Range) -> str:
    """The address of the turns in that part of the period that was asked for."""
    ends = {}
    for name, moment in {"since": max(period.start, asked.start), "until": min(period.end, asked.end)}.items():
        local = asked.local(moment)
        ends[name] = local.isoformat() if local.hour or local.minute or local.second else local.date().isoformat()
    return request.to("/loops", **ends, by_step="true")
