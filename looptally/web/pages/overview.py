"""`/`: a period at a glance, or how to connect while the store is empty."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from starlette.responses import Response

from looptally.display import figures, times, wording
from looptally.reports import registry as reports
from looptally.web.pages import first_run
from looptally.web.pages.filters import FilterBar
from looptally.web.pages.groups import COST, Groups
from looptally.web.pages.limits import limits_panel
from looptally.web.pages.request import SELECTION, PageRequest
from looptally.web.pages.titles import Titles
from looptally.web.pages.why import causes_and_findings
from mapping.canonical import rfc3339
from storage.reports.parameters import LoopsQuery, UsageQuery
from storage.reports.totals import Figures
from storage.reports.usage import Usage

_MINUTE = 60 * 10**9
_DAY = 1440 * _MINUTE
_LISTED = 5


class Tile(NamedTuple):
    label: str
    text: str
    change: str | None


def page(request: PageRequest) -> Response:
    request.accept(*SELECTION)
    reader = request.reader
    if (
        not reader.ask(reports.LOOPS, LoopsQuery(limit=1))["items"]
        and not reader.ask(reports.USAGE, UsageQuery())["totals"]["requests"]
    ):
        return first_run.page(request)
    request.default_to_recent()
    unit = _unit(request)
    asked = request.query(UsageQuery, group_by=[unit, "model"])
    usage = reader.ask(reports.USAGE, asked)
    days, before = _period_before(request, asked)
    filters, note = FilterBar(request), wording.note_on_filters(asked)
    dearest, slowest = (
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
        chart=Groups(request, asked, usage["groups"]).chart(COST, filters.stored),
        dearest=[loop for loop in dearest if loop["totals"]["cost"]["usd"]],
        slowest=[loop for loop in slowest if loop["time"]],
        limits=limits_panel(request),
        titles=Titles(request, [*dearest, *slowest]),
    )


def _unit(request: PageRequest) -> str:
    asked = request.query(UsageQuery, group_by=["month"])
    if asked.since:
        days = (min(asked.end, time.time_ns()) - asked.start) / _DAY
        return "hour" if days <= 2.1 else "day" if days <= 92 else "week" if days <= 730 else "month"
    groups = request.reader.ask(reports.USAGE, asked)["groups"]
    months = [
        int(year) * 12 + int(month) for year, month in (str(group["key"]["month"]).split("-") for group in groups)
    ]
    spread = months[-1] - months[0] if months else 0
    return "day" if spread < 3 else "week" if spread < 24 else "month"


def _period_before(request: PageRequest, asked: UsageQuery) -> tuple[int, Usage | None]:
    """Go back by whole days, so that a morning is compared with a morning."""
    end = min(asked.end, time.time_ns())
    # An hour's grace, for the day on which the clocks go back.
    days = max(1, math.ceil((end - asked.start - 61 * _MINUTE) / _DAY))
    if not asked.since or asked.start >= end or asked.start < days * _DAY:
        return days, None
    since, until = (rfc3339(moment - days * _DAY) for moment in (asked.start, end))
    return days, request.reader.ask(reports.USAGE, request.query(UsageQuery, since=since, until=until))


def _tokens(of: Figures) -> float | None:
    return wording.token_count(of["totals"], "input", "output")


def _requests(of: Figures) -> float:
    return of["totals"]["requests"]


def _waiting(of: Figures) -> float | None:
    return of["time"]["parts"]["permission_wait"] if of["time"] else None


def _tiles(now: Usage, before: Usage | None, *, counts_loops: bool) -> list[Tile]:
    """A filter that picks requests leaves no true count of loops. Apart from the cost, a dash gets no tile."""

    def change(amount: Callable[[Figures], float | None], *, in_points: bool = False) -> str | None:
        new, old = amount(now), amount(before) if before else None
        if new is None or not old:
            return None
        size = round(100 * (new - old if in_points else new / old - 1))
        return f"{'↑' if size > 0 else '↓'} {abs(size):,}{' pt' if in_points else '%'}" if size else "no change"

    of_loops = [
        Tile("Loops", figures.number(now["loops"]), change(lambda of: of["loops"])),
        Tile("Waiting on permission", times.time_spent(now, "permission_wait"), change(_waiting)),
    ]
    of_requests = [Tile("Requests", figures.number(now["totals"]["requests"]), change(_requests))]
    tiles = [
        Tile("Tokens", wording.tokens(now["totals"], "input", "output"), change(_tokens)),
        Tile(
            "Read from cache",
            figures.percent(now["cache_read_ratio"]),
            change(lambda of: of["cache_read_ratio"], in_points=True),
        ),
        *(of_loops if counts_loops else of_requests),
    ]
    cost = Tile("Cost", figures.cost(now["totals"]), change(lambda of: COST.amount(of) or None))
    return [cost, *(tile for tile in tiles if tile.text != figures.DASH)]
