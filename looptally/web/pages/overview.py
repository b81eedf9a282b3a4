"""`/`, a period at a glance, and `/why`, the bill by cause with what to change."""

import math
import time
from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

from starlette.responses import Response

from looptally.display.causes import why_sections
from looptally.display.figures import percent
from looptally.display.limits import limits_sections
from looptally.display.names import note_on_filters
from looptally.display.sections import Figure, Section
from looptally.display.totals import cost, time_spent, tokens
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar
from looptally.web.pages.groups import COST, chart_of, groups_of
from looptally.web.pages.request import SELECTION, PageRequest, Titles
from looptally.web.pages.status import first_run_page
from mapping.canonical import rfc3339
from mapping.model.durations import DAY, MINUTE
from storage.reports.parameters import LimitsQuery, LoopsQuery, Selection, UsageQuery
from storage.reports.totals import Figures
from storage.reports.usage import Usage

_LISTED = 5


class Tile(NamedTuple):
    label: str
    figure: Figure
    change: str | None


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
    days, before = _period_before(request, asked)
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
        tiles=_tiles(usage, before, counts_loops=not note),
        note=note,
        days_before=days,
        unit=unit,
        chart=chart_of(request, groups_of(request, asked, usage["groups"]), COST, filters.stored),
        costliest=[loop for loop in costliest if loop["totals"]["cost"]["usd"]],
        slowest=[loop for loop in slowest if loop["time"]],
        limits=_limits(request),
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


def _period_before(request: PageRequest, asked: UsageQuery) -> tuple[int, Usage | None]:
    """Go back by whole days, so that a morning is compared with a morning."""
    end = min(asked.end, time.time_ns())
    # An hour's grace, for the day on which the clocks go back.
    days = max(1, math.ceil((end - asked.start - 61 * MINUTE) / DAY))
    if not asked.since or asked.start >= end or asked.start < days * DAY:
        return days, None
    since, until = (rfc3339(moment - days * DAY) for moment in (asked.start, end))
    return days, request.reader.ask(reports.USAGE, request.query(UsageQuery, since=since, until=until))


def _tiles(now: Usage, before: Usage | None, *, counts_loops: bool) -> list[Tile]:
    """A filter that picks requests leaves no true count of loops. Apart from the cost, no tile shows a dash."""

    def tile(label: str, figure: Callable[[Figures], Figure], *, in_points: bool = False) -> Tile:
        new, old = figure(now).amount, float(figure(before).amount or 0) if before else None
        if new is None or not old:
            return Tile(label, figure(now), None)
        size = round(100 * (float(new) - old if in_points else float(new) / old - 1))
        change = f"{'↑' if size > 0 else '↓'} {abs(size):,}{' pt' if in_points else '%'}" if size else "no change"
        return Tile(label, figure(now), change)

    tiles = [
        tile("Tokens", lambda of: tokens(of["totals"], "input", "output")),
        tile("Read from cache", lambda of: Figure(of["cache_read_ratio"], percent), in_points=True),
    ]
    if counts_loops:
        tiles.append(tile("Loops", lambda of: Figure(of["loops"])))
        tiles.append(tile("Waiting on permission", lambda of: time_spent(of, "permission_wait")))
    else:
        tiles.append(tile("Requests", lambda of: Figure(of["totals"]["requests"])))
    return [tile("Cost", lambda of: cost(of["totals"])), *(each for each in tiles if each.figure.amount is not None)]


def _limits(request: PageRequest) -> list[Section]:
    """Limits are one account's, so they suit neither a page that is narrowed nor one that adds up several realms."""
    selection = request.query(Selection)
    realms = selection.realm or request.realms
    if selection.dimensions() or selection.session or selection.trace_id or len(realms) != 1:
        return []
    asked = request.query(LimitsQuery, limit=_LISTED)
    limits = request.reader.ask(reports.LIMITS, asked)
    of_hits = [loop for block in limits["limit_hits"] for hit in block["hits"] for loop in hit["used_by"]["loops"]]
    titles = Titles(request, [*(loop for window in limits["windows"] for loop in window["loops"]), *of_hits])
    return [section for section in limits_sections(limits, asked, titles.of_loop, with_blocks=False) if section.id]


def why_page(request: PageRequest) -> Response:
    request.accept(*SELECTION)
    request.default_to_recent()
    found = causes_and_findings(request)
    sections = why_sections(found["why"], found["findings"], request.query(Selection), None)
    return request.render("why.html", filters=FilterBar(request), sections=sections, **found)


def causes_and_findings(request: PageRequest, **fixed: Any) -> dict[str, Any]:
    query = request.query(Selection, **fixed)
    causes = request.reader.ask(reports.CAUSES, query)
    return {"why": causes, "findings": request.reader.ask(reports.ADVICE, query)["findings"]}
