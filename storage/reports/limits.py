"""A plan's limits: the windows that the status line passed on, and spend by five-hour block.

A block stands in for a plan's window: it opens on the hour of its first request.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Final, NamedTuple, get_args

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.claude_code.plan_limits import METRIC, WINDOW_SECONDS
from mapping.claude_code.vocabulary import LimitKind
from mapping.filter.checks import MAX_TIME
from mapping.model.durations import HOUR, SECOND
from storage.causes.indicators import Indicator, Indicators
from storage.causes.threads import SEGMENT_COLUMNS, SegmentRow
from storage.ledger.intervals import grouped
from storage.ledger.measures import AT, MEASURES, Vector, total
from storage.reports.causes import Cause, causes_of, costs_of
from storage.reports.loops import Loop, decode_summary, describe, hex_id
from storage.reports.parameters import LimitsQuery, Selection
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.sql import Select, rows_within
from storage.reports.totals import Totals, totals_of
from storage.reports.usage import grouped_sums, whole_sums
from storage.updating.rollups import HOUR_WIDTH

_LISTED: Final = 5
_CLOCK_SKEW: Final = HOUR
_BLOCK_LENGTH: Final = WINDOW_SECONDS["five_hour"] * SECOND
# Each block's start depends on the one before, back to the last pause of five hours.
_LOOK_BACK: Final = 7 * 24 * HOUR
_LIMIT_KINDS: Final[dict[Indicator, LimitKind]] = {Indicator("limit", kind): kind for kind in get_args(LimitKind)}
# Nearly all packed indicators lack even the word, and need not be read.
_NAMES_A_LIMIT = "instr(s.indicators, 'limit') > 0"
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


class WindowUse(TypedDict):
    """What was spent from the start of a limit's window until the limit was hit."""

    start_time: Timestamp
    totals: Totals
    causes: list[Cause]
    loops: list[Loop]


class LimitHit(TypedDict):
    """When one kind of limit began to refuse requests, and the block's totals until then."""

    kind: LimitKind
    time: Timestamp
    loop_id: str | None
    requests: int
    totals_before: Totals
    used_by: WindowUse


class Block(TypedDict):
    realm: str
    start_time: Timestamp
    end_time: Timestamp
    totals: Totals
    limit_hit: LimitHit | None
    hits: list[LimitHit]
    throttled_requests: int


class Limits(TypedDict):
    """`windows` are those open at the range's end. `limit_hits` are the blocks that hit a limit, the latest first."""

    windows: list[Window]
    blocks: list[Block]
    limit_hits: list[Block]
    pending: int


class _Reading(NamedTuple):
    """How much of a limit was used at one moment, as the status line reported it."""

    time: int
    percent: float
    window_start: int


class _RefusedRequest(NamedTuple):
    time: int
    loop: int | None
    kind: LimitKind


def limits(context: ReadContext, query: LimitsQuery) -> Limits:
    """How much of the plan's limits is used and by what, spend by five-hour block, and limit hits."""
    now = min(query.end - 1, time.time_ns())
    windows = [
        _window(context.within(realm), name, readings, now)
        for name in WINDOW_SECONDS
        for realm, readings in _readings(context, name, now).items()
    ]
    refusals = _refusals_by_block(context, query)
    latest = sorted(refusals, reverse=True)
    hit = [block for block in latest if refusals[block] - {"throttle"}][: query.limit]
    blocks = {
        (start, realm): _block(context.within(realm), start, has_refusals=bool(refusals[start, realm]))
        for start, realm in {*latest[: query.limit], *hit}
    }
    return {
        "windows": sorted(windows, key=lambda window: window["realm"]),
        "blocks": [blocks[each] for each in latest[: query.limit]],
        "limit_hits": [blocks[each] for each in hit],
        "pending": context.pending,
    }


def _readings(context: ReadContext, name: str, now: int) -> dict[str, list[_Reading]]:
    """Return each realm's readings of the window of this name that is open now, in order of time."""
    opened_after = now - WINDOW_SECONDS[name] * SECOND
    select = Select("series s").join("points", "p", "p.series = s.id").where("s.session = '' AND s.name = ?", METRIC)
    select.where("jsonb(s.attributes) ->> CAST(? AS TEXT) = ?", "window", name)
    select.where("p.time > ? AND p.time <= ?", opened_after, now)
    select.where("p.start > ? AND p.start <= ?", opened_after, now + _CLOCK_SKEW)
    by_realm: defaultdict[str, list[_Reading]] = defaultdict(list)
    for realm, *reading in sorted(select.rows(context, "p.time, p.value, p.start")):
        by_realm[realm].append(_Reading(*reading))
    return {
        realm: [each for each in readings if each.window_start == readings[-1].window_start]
        for realm, readings in by_realm.items()
    }


def _window(context: ReadContext, name: str, readings: list[_Reading], now: int) -> Window:
    reported, used, start = readings[-1]
    length = WINDOW_SECONDS[name] * SECOND
    resets = [after for before, after in pairwise(readings) if before.percent - after.percent > _RESET_FALL_PERCENT]
    # The pace is measured from the last reset, or else from the start of the window.
    base = resets[-1] if resets else _Reading(start, 0, start)
    elapsed, grown = now - base.time, max(used - base.percent, 0)
    has_pace = elapsed > 0 and (elapsed / length >= _PACE_AFTER_SHARE_OF_TIME or grown >= _PACE_AFTER_PERCENT)
    at_reset = used + grown * (start + length - now) / elapsed if has_pace else None
    runs_out = now + round(elapsed * (100 - used) / grown) if at_reset and used < 100 < at_reset else None
    so_far = Selection().between(min(start, now), now + 1)
    by_project, whole = grouped_sums(context, so_far, ["project"]), whole_sums(context, so_far)
    ranked = sorted(by_project, key=lambda key: (-by_project[key][AT["cost"]], key[0] or ""))
    return {
        "name": name,
        "realm": context.realms[0],
        "start_time": rfc3339(start),
        "reset_time": rfc3339(start + length),
        "used_percent": used,
        "reported_time": rfc3339(reported),
        "percent_an_hour": round(grown * HOUR / elapsed, 2) if has_pace else None,
        "percent_at_reset": None if at_reset is None else round(at_reset, 1),
        "runs_out_time": rfc3339(runs_out) if runs_out else None,
        "totals": totals_of(whole),
        "projects": [
            {
                "project": key[0],
                "share": round(sums[AT["cost"]] / whole[AT["cost"]], 4) if sums[AT["cost"]] else None,
                "totals": totals_of(sums),
            }
            for key in ranked[:_LISTED]
            if (sums := by_project[key])[AT["requests"]]
        ],
        "loops": list(_costliest_loops(context, so_far)),
    }


def _costliest_loops(context: ReadContext, span: Selection) -> Iterator[Loop]:
    """A loop's totals cover only its work within the span, since a long turn may have begun earlier."""
    requests = rows_within("facts", 0, span.start, span.end).where("requests > 0 AND loop IS NOT NULL")
    by_cost = f"GROUP BY 1, 2 ORDER BY SUM(cost) DESC, 2 LIMIT {_LISTED}"
    for realm, unit, id in requests.rows(context, "unit, loop", ending=by_cost):
        [(_, summary)] = Select("loops").where("unit = ? AND id = ?", unit, id).rows(context, "summary")
        facts = rows_within("facts", 0, span.start, span.end).where("unit = ? AND loop = ?", unit, id)
        sums = total(row[1:] for row in facts.rows(context, ", ".join(MEASURES)))
        yield {**describe(context, [(realm, decode_summary(summary))])[0], "totals": totals_of(sums)}


def _refusals_by_block(context: ReadContext, query: LimitsQuery) -> dict[tuple[int, str], set[LimitKind]]:
    """Return the start and the realm of each block that overlaps the range, with the kinds of limit that it met."""
    hours = (HOUR_WIDTH, query.start - _LOOK_BACK, query.end + _BLOCK_LENGTH)
    refused = rows_within("cause_sums", *hours).where(_NAMES_A_LIMIT).rows(context, "start, indicators")
    indicators = {(realm, hour): Indicators.unpacked(packed) for realm, hour, packed in refused}
    starts: dict[str, int] = {}  # of each realm's latest block
    blocks: defaultdict[tuple[int, str], set[LimitKind]] = defaultdict(set)
    for realm, hour in sorted(rows_within("sums", *hours).where("requests > 0").rows(context, "DISTINCT start")):
        if realm not in starts or hour >= starts[realm] + _BLOCK_LENGTH:
            starts[realm] = hour
        if max(starts[realm], query.start) < min(starts[realm] + _BLOCK_LENGTH, query.end):
            met = indicators.get((realm, hour), ())
            blocks[starts[realm], realm] |= {_LIMIT_KINDS[key] for key in met if key in _LIMIT_KINDS}
    return blocks


def _block(context: ReadContext, start: int, *, has_refusals: bool) -> Block:
    def sums_until(end: int) -> Vector:
        return whole_sums(context, Selection().between(start, end))

    def cost_before(refusal: _RefusedRequest) -> int:
        return sums_until(refusal.time)[AT["cost"]]

    def hit_of(refusals: list[_RefusedRequest]) -> LimitHit:
        first = refusals[0]
        if first.kind == "unknown":
            # A bare 429 after which work went on may have been a throttle, so the last unbroken run counts.
            first = refusals[bisect_left(refusals, cost_before(refusals[-1]), key=cost_before)]
        return LimitHit(
            kind=first.kind,
            time=rfc3339(first.time),
            loop_id=None if first.loop is None else hex_id(first.loop),
            requests=len(refusals),
            totals_before=totals_of(sums_until(first.time)),
            used_by=_window_use(context, first, start),
        )

    end = min(start + _BLOCK_LENGTH, MAX_TIME)
    by_kind = _refused_requests(context, start, end) if has_refusals else {}
    throttled = by_kind.pop("throttle", [])
    hits = sorted(map(hit_of, by_kind.values()), key=lambda hit: hit["kind"] == "unknown")
    return {
        "realm": context.realms[0],
        "start_time": rfc3339(start),
        "end_time": rfc3339(end),
        "totals": totals_of(sums_until(end)),
        "limit_hit": hits[0] if hits else None,
        "hits": hits,
        "throttled_requests": len(throttled),
    }


def _refused_requests(context: ReadContext, start: int, end: int) -> dict[LimitKind, list[_RefusedRequest]]:
    """Return the requests that each kind of limit refused, in order of time."""
    found = []
    for _, *columns in rows_within("segments", 0, start, end).where(_NAMES_A_LIMIT).rows(context, SEGMENT_COLUMNS):
        row = SegmentRow(*columns)
        entries = [entry for entry in row.segment().fixed_indicators if entry.key in _LIMIT_KINDS]
        found += [_RefusedRequest(entry.time, row.loop, _LIMIT_KINDS[entry.key]) for entry in entries]
    found.sort(key=lambda refusal: (refusal.time, refusal.loop or 0, refusal.kind))
    return grouped(found, lambda refusal: refusal.kind)


def _window_use(context: ReadContext, hit: _RefusedRequest, block_start: int) -> WindowUse:
    """Without the status line's readings, the block or the seven days before stand in for the window."""
    name = "seven_day" if hit.kind in ("seven_day", "model") else "five_hour"
    guess = block_start if name == "five_hour" else max(0, hit.time - WINDOW_SECONDS[name] * SECOND)
    readings = _readings(context, name, hit.time).get(context.realms[0])
    span = Selection().between(min(readings[-1].window_start, hit.time) if readings else guess, hit.time)
    return {
        "start_time": rfc3339(span.start),
        "totals": totals_of(whole_sums(context, span)),
        "causes": causes_of(costs_of(context, span)),
        "loops": list(_costliest_loops(context, span)),
    }


LIMITS = Report("limits", limits)
