"""`/activity`: people, sessions and what they made, beside the cost."""

from starlette.responses import Response

from looptally.display.activity import MEASURES, activity_sheet, known_measures, notes
from looptally.display.text import to_csv
from looptally.reports import registry as reports
from looptally.web.pages import charts
from looptally.web.pages.filters import FilterBar, Menu, groupings
from looptally.web.pages.groups import Groups, Measure
from looptally.web.pages.request import SELECTION, PageRequest, csv_file
from storage.reports.activity import ActivityFigures
from storage.reports.parameters import ACTIVITY_GROUPINGS, ActivityQuery, ParameterError

_MINUTE_MS = 60_000


def _asked(request: PageRequest) -> ActivityQuery:
    request.accept(*ActivityQuery.parameters(), "chart")
    asked = request.query(ActivityQuery)
    return asked if asked.group_by else request.query(ActivityQuery, group_by=["day"])


def page(request: PageRequest) -> Response:
    # The links of the other pages carry their filters along.
    left_out = [name for name in SELECTION if name not in ActivityQuery.parameters() and request.given.pop(name, [])]
    asked, charted = _asked(request), request.value("chart") or "sessions"
    if charted not in MEASURES:
        raise ParameterError("chart", f"must be one of {', '.join(MEASURES)}")
    activity = request.reader.ask(reports.ACTIVITY, asked)
    groups, measures = Groups(request, asked, activity["groups"]), known_measures(activity)
    measure = _as_drawn(charted)
    offered = {"": "sessions"} | {name: name for name in (*measures, charted) if name != "sessions"}
    menu = Menu("chart", "Chart", {value: f"Chart: {MEASURES[name].title.lower()}" for value, name in offered.items()})
    filters = FilterBar(request, menu, own=("group_by",))
    filters.menus = [each for each in filters.menus if each is menu or each.name in ActivityQuery.parameters()]
    return request.render(
        "activity.html",
        filters=filters,
        left_out=left_out,
        groupings=groupings(request, ACTIVITY_GROUPINGS, asked.group_by),
        group_by=asked.group_by,
        activity=activity,
        groups=groups,
        measures=measures,
        measure=measure,
        notes=notes(activity, asked),
        chart=groups.chart(measure, filters.stored),
    )


def _as_drawn(name: str) -> Measure[ActivityFigures]:
    """An axis has round steps only in a unit that people count in."""
    measure, (scale, suffix) = MEASURES[name], (_MINUTE_MS, " min") if name == "active_ms" else (1, "")
    return Measure(
        measure.title,
        lambda row: None if (amount := measure.amount(row)) is None else amount / scale,
        measure.text,
        lambda tick: "" if tick % 1 else charts.count_tick(tick) + suffix,
    )


def download(request: PageRequest) -> Response:
    asked = _asked(request)
    return csv_file("activity.csv", to_csv(*activity_sheet(request.reader.ask(reports.ACTIVITY, asked), asked)))
