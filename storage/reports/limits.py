"""A plan's limits: the windows that the status line passed on, and spend by five-hour block."""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.claude_code.plan_limits import WINDOW_SECONDS
from mapping.model.durations import HOUR, SECOND
from storage.ledger.intervals import TimeRange
from storage.ledger.measures import AT
from storage.reports.blocks import LISTED, Block, Reading, blocks_of, costliest_loops, readings_of, selection_within
from storage.reports.loops import Loop
from storage.reports.parameters import LimitsQuery
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.totals import Totals, totals_of
from storage.reports.usage import grouped_sums, whole_sums

# One request in a window's first minutes would otherwise foretell that the limit is near.
_PACE_AFTER_SHARE_OF_TIME: Final = 0.05
_PACE_AFTER_PERCENT: Final = 10
# Responses that overlap report a little out of order. A larger fall means that the limit was reset or raised.
_RESET_FALL_PERCENT: Final = 5


class ProjectShare(TypedDict):
    """`share` is of the window's cost here. The project is null unless its name is kept."""

    project: str | None
    share: float | None
    totals: Totals


class Window(TypedDict):
    """The percentage is the client's, for the whole account. The totals, projects and turns are this store's."""

    name: str
    realm: str
    start_time: Timestamp
    reset_time: Timestamp
    used_percent: float
    reported_time: Timestamp
    percent_an_hour: float | None
    percent_at_reset: float | None
    runs_out_time: Timestamp | None
    totals: Totals
    projects: list[ProjectShare]
    loops: list[Loop]


class Limits(TypedDict):
    """`windows` are those open at the range's end. `limit_hits` are the blocks that hit a limit, the latest first."""

    windows: list[Window]
    blocks: list[Block]
    limit_hits: list[Block]
    pending: int


def limits(context: ReadContext, query: LimitsQuery) -> Limits:
    now = min(query.end - 1, time.time_ns())
    latest, hit = blocks_of(context, query)
    return {
        "windows": sorted(_open_windows(context, now), key=lambda window: window["realm"]),
        "blocks": latest,
        "limit_hits": hit,
        "pending": context.pending,
    }


def _open_windows(context: ReadContext, now: int) -> Iterator[Window]:
    for name in WINDOW_SECONDS:
        for realm, readings in readings_of(context, name, now).items():
            yield _window(context._replace(realms=[realm]), name, readings, now)


def _window(context: ReadContext, name: str, readings: list[Reading], now: int) -> Window:
    reported, used, start = readings[-1]
    span = TimeRange(start, start + WINDOW_SECONDS[name] * SECOND)
    resets = [after for before, after in pairwise(readings) if before.percent - after.percent > _RESET_FALL_PERCENT]
    # The pace is measured from the last reset, or else from the start of the window.
    base = resets[-1] if resets else Reading(start, 0, start)
    elapsed, grown = now - base.time, max(used - base.percent, 0)
    has_pace = elapsed > 0 and (elapsed / span.length >= _PACE_AFTER_SHARE_OF_TIME or grown >= _PACE_AFTER_PERCENT)
    at_reset = used + grown * (span.end - now) / elapsed if has_pace else None
    runs_out = now + round(elapsed * (100 - used) / grown) if at_reset and used < 100 < at_reset else None
    so_far = TimeRange(min(span.start, now), now + 1)
    groups = grouped_sums(context.tx, context.realms, selection_within(so_far), ["project"])
    by_project = {project: sums for (project,), sums in groups.items()}
    whole = whole_sums(context.tx, context.realms, selection_within(so_far))
    ranked = sorted(by_project, key=lambda project: (-by_project[project][AT["cost"]], project or ""))
    return {
        "name": name,
        "realm": context.realms[0],
        "start_time": rfc3339(span.start),
        "reset_time": rfc3339(span.end),
        "used_percent": used,
        "reported_time": rfc3339(reported),
        "percent_an_hour": round(grown * HOUR / elapsed, 2) if has_pace else None,
        "percent_at_reset": None if at_reset is None else round(at_reset, 1),
        "runs_out_time": rfc3339(runs_out) if runs_out else None,
        "totals": totals_of(whole),
        "projects": [
            {
                "project": project,
                "share": round(sums[AT["cost"]] / whole[AT["cost"]], 4) if sums[AT["cost"]] else None,
                "totals": totals_of(sums),
            }
            for project in ranked[:LISTED]
            if (sums := by_project[project])[AT["requests"]]
        ],
        "loops": list(costliest_loops(context, so_far)),
    }


LIMITS = Report(
    "limits",
    limits,
    "How much of the plan's five-hour and weekly limits is used and by what, spend by five-hour block, and limit hits.",
)
