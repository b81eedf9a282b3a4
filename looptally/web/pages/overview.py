"""`/`, a period at a glance; `/why`, the bill by cause with what to change; and `/limits`."""

import time
from typing import Any, NamedTuple

from starlette.responses import Response

from looptally.display.causes import why_sections
from looptally.display.clock import start_of
from looptally.display.comparison import arrow, comparison_sections, query_versus, sides_named
from looptally.display.figures import percent
from looptally.display.limits import limits_sections
from looptally.display.sections import Figure
from looptally.display.totals import cost, tokens, waited
from looptally.display.wording import note_on_filters
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar
from looptally.web.pages.request import SELECTION, PageRequest, Titles
from looptally.web.pages.status import first_run_page
from looptally.web.pages.usage import COST, chart_of, groups_of
from mapping.model.durations import DAY
from storage.reports.comparison import COMPARE_WITHOUT_CAUSES, CompareQuery, days_to_period_before
from storage.reports.parameters import LimitsQuery, LoopsQuery, Selection, UsageQuery
from storage.reports.usage import Usage

_LISTED = 5
_MEANS = {"usd_per_turn": "a turn", "context_tokens": "a request", "wait_ms_per_turn": "a turn"}


class Tile(NamedTuple):
    label: str
    figure: Figure
    change: str | None = None


def overview_page(request: PageRequest) -> Response:
    request.accept(*SELECTION)
    has_turns = request.reader.ask(reports.LOOPS, LoopsQuery(limit=1))["items"]
    if not has_turns and not request.reader.ask(reports.USAGE, UsageQuery())["totals"]["requests"]:
        return first_run_page(request)
    request.default_to_recent()
    unit = _unit(request)
    asked = request.query(UsageQuery, group_by=[unit, "model"])
    usage = request.reader.ask(reports.USAGE, asked)
    filters, note = FilterBar(request), note_on_filters(asked)
    costliest = request.ask(reports.LOOPS, sort="cost", limit=_LISTED)["items"]
    slowest = request.ask(reports.LOOPS, sort="duration", limit=_LISTED)["items"]
    return request.render(
        "overview.html",
        filters=filters,
        usage=usage,
        **causes_and_findings(request),
        tiles=_tiles(usage, _changes(request), counts_loops=not note),
        note=note,
        unit=unit,
        chart=chart_of(request, groups_of(request, asked, usage["groups"]), COST, filters.stored),
        costliest=[loop for loop in costliest if loop["totals"]["cost"]["usd"]],
        slowest=[loop for loop in slowest if loop["time"]],
        titles=Titles(request, [*costliest, *slowest]),
    )


def _unit(request: PageRequest) -> str:
    """The period of the chart. All time is as long as the months that hold work."""
    asked = request.query(UsageQuery, group_by=["month"])
    days = (min(asked.end, time.time_ns()) - asked.start) / DAY
    if not asked.since:
        months = [group["key"]["month"] or "" for group in request.reader.ask(reports.USAGE, asked)["groups"]]
        starts = [start_of(month, "month", asked.zone) for month in months] or [0]
        days = (starts[-1] - starts[0]) / DAY + 28  # the last month, at its shortest
    return "hour" if days <= 2.1 else "day" if days <= 92 else "week" if days <= 730 else "month"


def _changes(request: PageRequest) -> dict[str, str]:
    """Say of each tile's measure how far it is from the period before, if that is more than noise."""
    if not (days := days_to_period_before(request.query(Selection))):
        return {}
    comparison = request.reader.ask(COMPARE_WITHOUT_CAUSES, request.query(CompareQuery))
    # Transcripts and telemetry do not see the same requests and waits.
    measures = [] if "sources" in comparison["warnings"] else comparison["measures"]
    before = "vs the day before" if days == 1 else f"vs {days} days before"
    return {each["name"]: f"{arrow(each)} {_MEANS.get(each['name'], '')} {before}" for each in measures if arrow(each)}


def _tiles(usage: Usage, changes: dict[str, str], *, counts_loops: bool) -> list[Tile]:
    """A filter that picks requests leaves no true count of loops. Apart from the cost, no tile shows a dash."""
    tiles = [
        Tile("Tokens", tokens(usage["totals"], "input", "output"), changes.get("context_tokens")),
        Tile("Read from cache", Figure(usage["cache_read_ratio"], percent), changes.get("cache_read_ratio")),
    ]
    if counts_loops:
        tiles.append(Tile("Turns", Figure(usage["loops"])))
        tiles.append(Tile("Waiting on permission", waited(usage), changes.get("wait_ms_per_turn")))
    else:
        tiles.append(Tile("Requests", Figure(usage["totals"]["requests"])))
    spent = Tile("Cost", cost(usage["totals"]), changes.get("usd_per_turn"))
    return [spent, *(each for each in tiles if each.figure.is_known)]


def limits_page(request: PageRequest) -> Response:
    """A limit holds for a whole account, and for the present. So only a realm narrows this page."""
    request.accept("realm")
    asked = request.query(LimitsQuery)
    limits = request.reader.ask(reports.LIMITS, asked)
    of_hits = [loop for block in limits["limit_hits"] for hit in block["hits"] for loop in hit["used_by"]["loops"]]
    titles = Titles(request, [*(loop for window in limits["windows"] for loop in window["loops"]), *of_hits])
    sections = limits_sections(limits, asked, titles.of_loop, with_blocks=True)
    return request.render("limits.html", sections=sections, pending=limits["pending"])


def why_page(request: PageRequest) -> Response:
    """The sides of a comparison come from the field `versus`, or from the parameters of the API."""
    request.accept(*CompareQuery.parameters(), "versus")
    versus, has_sides = request.value("versus"), not request.given.keys().isdisjoint(("at", "by", "a", "b"))
    if not (has_sides or (versus and sides_named(versus))):
        request.default_to_recent()
    if versus or has_sides:
        query = query_versus(request.query(Selection), sides_named(versus)) if versus else request.query(CompareQuery)
        comparison = request.reader.ask(reports.COMPARE, query)
        found: dict[str, Any] = {"comparison": comparison, "sections": comparison_sections(comparison, query)}
    else:
        found = causes_and_findings(request)
        found["sections"] = why_sections(found["why"], found["findings"], request.query(Selection), None)
    return request.render("why.html", filters=FilterBar(request, own=("versus",)), **found)


def causes_and_findings(request: PageRequest, **fixed: Any) -> dict[str, Any]:
    return {"why": request.ask(reports.CAUSES, **fixed), "findings": request.ask(reports.ADVICE, **fixed)["findings"]}
