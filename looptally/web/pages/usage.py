"""`/usage` and `/activity`: any grouping as a chart, a table and a CSV file."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

from starlette.responses import Response

from looptally.display.comparison import upgrade_sections
from looptally.display.files import to_csv
from looptally.display.names import grouping
from looptally.display.sections import Column, Table
from looptally.display.totals import REQUESTS, TOOL_CALLS, tokens
from looptally.display.usage import (
    ACTIVITY_COLUMNS,
    UPGRADE_GROUPINGS,
    Groups,
    activity_csv,
    activity_sections,
    usage_csv,
    usage_sections,
)
from looptally.reports import registry as reports
from looptally.web.pages import charts
from looptally.web.pages.filters import FilterBar, Menu
from looptally.web.pages.groups import COST, Charted, chart_of, groups_of
from looptally.web.pages.request import SELECTION, PageRequest
from storage.ledger.dimensions import LABEL_PREFIX
from storage.reports.parameters import ACTIVITY_GROUPINGS, GROUPINGS, ActivityQuery, Query, UsageQuery

Q = TypeVar("Q", UsageQuery, ActivityQuery)


def _charted(column: Column) -> Charted:
    charted = Charted(column.title, cast(Any, column.value))
    if column.key != "active_ms":
        return charted
    # An axis has round steps only in a unit that people count in.
    return charted._replace(
        unit=60_000, tick=lambda minutes: "" if minutes % 1 else f"{charts.count_tick(minutes)} min"
    )


_USAGE_CHARTS = {
    "": COST,
    "input": Charted("Input tokens", lambda of: tokens(of["totals"], "input"), needs_response=True),
    "output": Charted("Output tokens", lambda of: tokens(of["totals"], "output"), needs_response=True),
    "requests": _charted(REQUESTS),
    "tools": _charted(TOOL_CALLS),
}
_ACTIVITY_CHARTS = {column.key: _charted(column) for column in ACTIVITY_COLUMNS}
_ACTIVITY_TILES = ("people", "sessions", "active_ms", "commits")


def _asked(request: PageRequest, kind: type[Q], *usual_grouping: str) -> Q:
    request.accept(*kind.parameters(), "chart")
    asked = request.query(kind)
    return asked if asked.group_by else request.query(kind, group_by=list(usual_grouping))


def usage_page(request: PageRequest) -> Response:
    asked, charted = _asked(request, UsageQuery, "day", "model"), request.choice("chart", _USAGE_CHARTS)
    usage = request.reader.ask(reports.USAGE, asked)
    groups = groups_of(request, asked, usage["groups"])
    filters = FilterBar(request, _chart_menu(_USAGE_CHARTS), own=("group_by",))
    values = {"title": "Usage", "counted": "requests", "whole": usage, "left_out": [], "tiles": []}
    sections = usage_sections(usage, asked, groups)
    if asked.group_by in UPGRADE_GROUPINGS:
        sections += upgrade_sections(usage, asked, lambda sides: request.reader.ask(reports.COMPARE, sides))
    return _render(request, groups, charted, filters, GROUPINGS, sections=sections, **values)


def activity_page(request: PageRequest) -> Response:
    left_out = request.set_aside(*(name for name in SELECTION if name not in ActivityQuery.parameters()))
    usual = _ACTIVITY_CHARTS["sessions"]
    asked, charted = _asked(request, ActivityQuery, "day"), request.choice("chart", {"": usual} | _ACTIVITY_CHARTS)
    activity = request.reader.ask(reports.ACTIVITY, asked)
    groups = groups_of(request, asked, activity["groups"])
    known = {
        name: each for name, each in _ACTIVITY_CHARTS.items() if each is charted or each.amount(activity) is not None
    }
    menu = _chart_menu({"": usual} | {name: each for name, each in known.items() if each is not usual})
    filters = FilterBar(request, menu, own=("group_by",))
    filters.menus = [each for each in filters.menus if each is menu or each.name in ActivityQuery.parameters()]
    tiles = [*(known[name] for name in _ACTIVITY_TILES if name in known), COST]
    values = {"title": "Activity", "counted": "sessions", "whole": activity, "left_out": left_out, "tiles": tiles}
    sections = activity_sections(activity, asked, groups)
    return _render(request, groups, charted, filters, ACTIVITY_GROUPINGS, sections=sections, **values)


def _chart_menu(offered: Mapping[str, Charted]) -> Menu:
    return Menu("chart", "Chart", {name: f"Chart: {each.label.lower()}" for name, each in offered.items()})


def _render(
    request: PageRequest,
    groups: Groups,
    charted: Charted,
    filters: FilterBar,
    groupings: Sequence[str],
    **values: object,
) -> Response:
    labels = [LABEL_PREFIX + key for key in request.reader.ask(reports.LABELS, Query())["keys"]]
    menu = {name: grouping(name) for name in (*groupings, *labels, *groups.query.group_by)}
    chart = chart_of(request, groups, charted, filters.stored)
    return request.render(
        "groups.html", filters=filters, groupings=menu, groups=groups, charted=charted, chart=chart, **values
    )


def usage_file(request: PageRequest) -> Response:
    asked = _asked(request, UsageQuery, "day", "model")
    return _download("usage.csv", usage_csv(request.reader.ask(reports.USAGE, asked)["groups"], asked))


def activity_file(request: PageRequest) -> Response:
    asked = _asked(request, ActivityQuery, "day")
    return _download("activity.csv", activity_csv(request.reader.ask(reports.ACTIVITY, asked), asked))


def _download(name: str, table: Table) -> Response:
    """Without a byte-order mark, Excel would read the file in the system's old encoding."""
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(to_csv(table).encode("utf-8-sig"), media_type="text/csv", headers=headers)
