"""`/`, a period at a glance; `/why`, the bill by cause with what to change; and `/limits`."""

import time
from datetime import date
from typing import Any, NamedTuple

from starlette.responses import Response

from looptally.display.causes import why_sections
from looptally.display.comparison import arrow, comparison_sections, query_versus, sides_named
from looptally.display.figures import percent
from looptally.display.limits import limits_sections
from looptally.display.names import note_on_filters
from looptally.display.sections import Figure
from looptally.display.totals import cost, tokens, waited
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar
from looptally.web.pages.groups import COST, chart_of, groups_of
from looptally.web.pages.request import RANGE_AND_FILTERS, SELECTION, PageRequest, Titles
from looptally.web.pages.status import first_run_page
from mapping.model.durations import DAY
from storage.reports.comparison import COMPARE_WITHOUT_CAUSES, CompareQuery, days_to_period_before
from storage.reports.parameters import LimitsQuery, LoopsQuery, Selection, UsageQuery
from storage.reports.usage import Usage

_LISTED = 5


class Tile(NamedTuple):
    label: str
    figure: Figure
    change: str | None = None


def overview_page(request: PageRequest) -> Response:
    request.accept(*SELECTION)
    reader = request.reader
    if (
        not reader.ask(reports.LOOPS, LoopsQuery(limit=1))["items"]
        and not reader.ask(reports.USAGE, UsageQuery())["totals"]["requests"]
    ):
        return first_run_page(request)
    request.default_to_recent()
    unit = _unit(request)
    asked = request.query(UsageQuery, group_by=[unit, "model"])
    usage = reader.ask(reports.USAGE, asked)
    filters, note = FilterBar(request), note_on_filters(asked)
    costliest, slowest = (
        reader.ask(reports.LOOPS, request.query(LoopsQuery, sort=sort, limit=_LISTED))["items"]
        for sort in ("cost", "duration")
    )
    return request.render(
        "overview.html",
        filters=filters,
        usage=usage,
        **causes_and_findings(request),
        tiles=_tiles(usage, _changes(request), counts_loops=not note),
        note=note,
        days_before=days_to_period_before(asked),
        unit=unit,
        chart=chart_of(request, groups_of(request, asked, usage["groups"]), COST, filters.stored),
        costliest=[loop for loop in costliest if loop["totals"]["cost"]["usd"]],
        slowest=[loop for loop in slowest if loop["time"]],
        titles=Titles(request, [*costliest, *slowest]),
    )


def _unit(request: PageRequest) -> str:
    asked = request.query(UsageQuery, group_by=["month"])
    if asked.since:
        days = (min(asked.end, time.time_ns()) - asked.start) / DAY
        return "hour" if days <= 2.1 else "day" if days <= 92 else "week" if days <= 730 else "month"
    groups = request.reader.ask(reports.USAGE, asked)["groups"]
    starts = [date.fromisoformat(f"{group['key']['month']}-01") for group in groups]
    months = [start.year * 12 + start.month for start in starts]
    months_apart = months[-1] - months[0] if months else 0
    return "day" if months_apart < 3 else "week" if months_apart < 24 else "month"


def _changes(request: PageRequest) -> dict[str, str]:
    """Return an arrow for each measure that differs from the period before by more than noise."""
    if not days_to_period_before(request.query(Selection)):
        return {}
    comparison = request.reader.ask(COMPARE_WITHOUT_CAUSES, request.query(CompareQuery))
    # Transcripts and telemetry do not see the same requests and waits.
    measures = [] if "sources" in comparison["warnings"] else comparison["measures"]
    return {measure["name"]: arrow(measure) for measure in measures if arrow(measure)}


def _tiles(usage: Usage, changes: dict[str, str], *, counts_loops: bool) -> list[Tile]:
    """A filter that picks requests leaves no true count of loops. Apart from the cost, no tile shows a dash."""

    def change(measure: str, unit: str = "") -> str | None:
        return changes[measure] + unit if measure in changes else None

    tiles = [
        Tile("Tokens", tokens(usage["totals"], "input", "output"), change("context_tokens", " a request")),
        Tile("Read from cache", Figure(usage["cache_read_ratio"], percent), change("cache_read_ratio")),
    ]
    if counts_loops:
        tiles.append(Tile("Turns", Figure(usage["loops"])))
        tiles.append(Tile("Waiting on permission", waited(usage), change("wait_ms_per_turn", " a turn")))
    else:
        tiles.append(Tile("Requests", Figure(usage["totals"]["requests"])))
    spent = Tile("Cost", cost(usage["totals"]), change("usd_per_turn", " a turn"))
    return [spent, *(each for each in tiles if each.figure.is_known)]


def limits_page(request: PageRequest) -> Response:
    """A limit holds for a whole account, and for the present. So only a realm narrows this page."""
    request.set_aside(*RANGE_AND_FILTERS)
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
    query = request.query(Selection, **fixed)
    causes = request.reader.ask(reports.CAUSES, query)
    return {"why": causes, "findings": request.reader.ask(reports.ADVICE, query)["findings"]}
