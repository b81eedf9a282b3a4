"""`/usage`: any grouping, as a chart, a table and a CSV file."""

from collections.abc import Callable

from starlette.responses import Response

from looptally.display import figures, sheets, wording
from looptally.display.sums import added_up
from looptally.display.text import to_csv
from looptally.display.typical import TYPICAL_NOTE, typical_columns
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar, Menu, groupings
from looptally.web.pages.groups import COST, Groups, Measure, has_answers
from looptally.web.pages.request import SELECTION, PageRequest, csv_file
from storage.reports.parameters import GROUPINGS, ParameterError, UsageQuery
from storage.reports.totals import Figures, Totals

_USUAL_GROUPING = ["day", "model"]
_TOKEN_COLUMNS = {
    "uncached_input": "Uncached",
    "cache_write": "Cache write",
    "cache_read": "Cache read",
    "output": "Output",
}


def _of_tokens(label: str, kind: str) -> Measure[Figures]:
    def amount(of: Figures) -> int | None:
        count = wording.token_count(of["totals"], kind)
        return count if has_answers(of) else count or 0

    return Measure(label, amount, lambda of: wording.tokens(of["totals"], kind))


def _of_count(label: str, count: Callable[[Totals], int]) -> Measure[Figures]:
    return Measure(label, lambda of: count(of["totals"]), lambda of: figures.number(count(of["totals"])))


_MEASURES = {
    "": COST,
    "input": _of_tokens("Input tokens", "input"),
    "output": _of_tokens("Output tokens", "output"),
    "requests": _of_count("Requests", lambda totals: totals["requests"]),
    "tools": _of_count("Tool calls", lambda totals: totals["tools"]["total"]),
}


def _asked(request: PageRequest) -> UsageQuery:
    request.accept(*SELECTION, "group_by", "chart")
    asked = request.query(UsageQuery)
    return asked if asked.group_by else request.query(UsageQuery, group_by=_USUAL_GROUPING)


def page(request: PageRequest) -> Response:
    asked = _asked(request)
    if not (measure := _MEASURES.get(request.value("chart") or "")):
        raise ParameterError("chart", f"must be one of {', '.join(filter(None, _MEASURES))}")
    usage = request.reader.ask(reports.USAGE, asked)
    groups, tokens = Groups(request, asked, usage["groups"]), dict(usage["totals"]["tokens"])
    charted = Menu("chart", "Chart", {name: f"Chart: {each.label.lower()}" for name, each in _MEASURES.items()})
    filters = FilterBar(request, charted, own=("group_by",))
    return request.render(
        "usage.html",
        filters=filters,
        groupings=groupings(request, GROUPINGS, asked.group_by),
        group_by=asked.group_by,
        usage=usage,
        groups=groups,
        rest=added_up([group["totals"] for group in groups.rest]),
        token_columns={kind: title for kind, title in _TOKEN_COLUMNS.items() if tokens[kind] is not None},
        measure=measure,
        typical=typical_columns(usage, asked),
        typical_note=TYPICAL_NOTE,
        chart=groups.chart(measure, filters.stored),
    )


def download(request: PageRequest) -> Response:
    asked = _asked(request)
    return csv_file("usage.csv", to_csv(*sheets.usage_sheet(request.reader.ask(reports.USAGE, asked), asked)))
