"""`/why`: the bill by cause, and what to change. Also a session's context over time."""

from typing import Any

from starlette.responses import Response

from looptally.display import causes as words
from looptally.display.figures import compact, number
from looptally.reports import registry as reports
from looptally.web.pages import charts
from looptally.web.pages.clock import Clock
from looptally.web.pages.filters import FilterBar
from looptally.web.pages.request import SELECTION, PageRequest
from storage.reports.causes import ContextPoint
from storage.reports.parameters import ContextQuery, Selection

# From the bottom of the chart to its top.
_ORIGINS = ("start", "summary", "prompts", "responses", "tool_results")


def page(request: PageRequest) -> Response:
    request.accept(*SELECTION)
    request.default_to_recent()
    return request.render("why.html", filters=FilterBar(request), **causes_and_findings(request))


def causes_and_findings(request: PageRequest, **fixed: Any) -> dict[str, Any]:
    query = request.query(Selection, **fixed)
    causes = request.reader.ask(reports.CAUSES, query)
    return {"why": causes, "findings": request.reader.ask(reports.ADVICE, query)["findings"]}


def context_chart(request: PageRequest, session: str, realm: str) -> charts.Chart | None:
    points = request.reader.ask(reports.CONTEXT, ContextQuery(session=session, realm=[realm]))["points"]
    if len(points) < 2:
        return None
    series = [
        charts.Series(words.CAUSES[origin].name, f"cause-{origin}")
        for origin in _ORIGINS
        if any(origin in point["tokens"] for point in points)
    ]
    return charts.stacked([_slot(request, point) for point in points], series, lambda value: compact(round(value)))


def _slot(request: PageRequest, point: ContextPoint) -> charts.Slot:
    amounts: dict[str, float] = {words.CAUSES[origin].name: count for origin, count in point["tokens"].items()}
    lines = [f"Request {point['request']:,}, {Clock(request.zone).minute(point['time'])}"]
    lines += [f"{name}  {number(round(count))}" for name, count in amounts.items()]
    mark = None
    if point["compacted"]:
        mark, lines = "compacted", [*lines, "After a compaction"]
    elif reason := point["cache_rebuild"]:
        mark, lines = "rebuilt", [*lines, f"Cache rebuilt: {words.REBUILD_REASONS[reason]}"]
    link = request.to_one("loops", point["loop_id"]) if point["loop_id"] else None
    return charts.Slot(number(point["request"]), amounts, "\n".join(lines), link, mark=mark)
