"""Spend by five-hour block. A block stands in for a plan's window: it opens on the hour of its first request."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple, get_args

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.claude_code.plan_limits import METRIC, WINDOW_SECONDS
from mapping.claude_code.vocabulary import LimitKind
from mapping.filter.checks import MAX_TIME
from mapping.model.durations import HOUR, SECOND
from storage.causes.indicators import Indicator, Indicators
from storage.causes.threads import segments_between
from storage.engines.protocol import EACH_REALM
from storage.ledger.intervals import TimeRange
from storage.ledger.measures import AT, MEASURES, Vector, total
from storage.reports.causes import Cause, causes_of, costs_of
from storage.reports.loops import Loop, hex_id, loop_in_unit
from storage.reports.parameters import LimitsQuery, Selection
from storage.reports.report import ReadContext, Timestamp
from storage.reports.totals import Totals, totals_of
from storage.reports.usage import whole_sums
from storage.updating.rollups import HOUR_WIDTH

LISTED: Final = 5
_CLOCK_SKEW: Final = HOUR
_LENGTH: Final = WINDOW_SECONDS["five_hour"] * SECOND
# Each block's start depends on the one before, back to the last pause of five hours.
_LOOK_BACK: Final = 7 * 24 * HOUR
_LIMIT_KINDS: Final[dict[Indicator, LimitKind]] = {Indicator("limit", kind): kind for kind in get_args(LimitKind)}


class Reading(NamedTuple):
    """How much of a limit was used at one moment, as the status line reported it."""

    time: int
    percent: float
    window_start: int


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


class _BlockStart(NamedTuple):
    start: int
    realm: str
    refusals_by_hour: dict[int, set[LimitKind]]

    @property
    def is_hit(self) -> bool:
        return any(kinds - {"throttle"} for kinds in self.refusals_by_hour.values())


class _RefusedRequest(NamedTuple):
    time: int
    loop: int | None
    kind: LimitKind


def blocks_of(context: ReadContext, query: LimitsQuery) -> tuple[list[Block], list[Block]]:
    """Return the latest blocks that overlap the range, and the latest of those that hit a limit. Each is whole."""
    found = sorted(_find(context, query), reverse=True)
    latest, hit = found[: query.limit], [block for block in found if block.is_hit][: query.limit]
    shown = [(block, _described(context, block)) for block in found if block in latest or block in hit]
    return [each for block, each in shown if block in latest], [each for block, each in shown if block in hit]


def selection_within(interval: TimeRange) -> Selection:
    return Selection(since=rfc3339(interval.start), until=rfc3339(min(interval.end, MAX_TIME)))


def _find(context: ReadContext, query: LimitsQuery) -> list[_BlockStart]:
    in_hours = "realm = ? AND width = ? AND start >= ? AND start <= ?"
    hours = [EACH_REALM, HOUR_WIDTH, query.start - _LOOK_BACK, min(query.end - 1 + _LENGTH, MAX_TIME)]
    indicators = context.tx.rows_of_each(
        context.realms, f"SELECT start, indicators FROM cause_sums WHERE {in_hours}", hours
    )
    refused = {(realm, hour): kinds for realm, hour, packed in indicators if (kinds := _kinds_in(packed))}
    found: list[_BlockStart] = []
    with_requests = f"SELECT DISTINCT start FROM sums WHERE {in_hours} AND requests > 0"
    for realm, hour in sorted(context.tx.rows_of_each(context.realms, with_requests, hours)):
        if not found or realm != found[-1].realm or hour >= found[-1].start + _LENGTH:
            found.append(_BlockStart(hour, realm, {}))
        if (realm, hour) in refused:
            found[-1].refusals_by_hour[hour] = refused[realm, hour]
    return [block for block in found if max(block.start, query.start) < min(block.start + _LENGTH, query.end)]


def _kinds_in(packed: str | None) -> set[LimitKind]:
    # Nearly every hour lacks even the word, and need not be unpacked.
    indicators = Indicators.unpacked(packed) if packed and "limit" in packed else ()
    return {_LIMIT_KINDS[key] for key in indicators if key in _LIMIT_KINDS}


def _described(context: ReadContext, block: _BlockStart) -> Block:
    def sums_until(end: int) -> Vector:
        return whole_sums(context.tx, [block.realm], selection_within(TimeRange(block.start, end)))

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
            used_by=_window_use(context._replace(realms=[block.realm]), first, block.start),
        )

    by_kind: dict[LimitKind, list[_RefusedRequest]] = {}
    for refusal in sorted(_refusals(context, block), key=lambda each: (each.time, each.loop or 0, each.kind)):
        by_kind.setdefault(refusal.kind, []).append(refusal)
    throttled = by_kind.pop("throttle", [])
    hits = sorted(map(hit_of, by_kind.values()), key=lambda hit: hit["kind"] == "unknown")
    end = min(block.start + _LENGTH, MAX_TIME)
    return {
        "realm": block.realm,
        "start_time": rfc3339(block.start),
        "end_time": rfc3339(end),
        "totals": totals_of(sums_until(end)),
        "limit_hit": hits[0] if hits else None,
        "hits": hits,
        "throttled_requests": len(throttled),
    }


def _window_use(context: ReadContext, hit: _RefusedRequest, block_start: int) -> WindowUse:
    """Without the status line's readings, the block or the seven days before stand in for the window."""
    name = "seven_day" if hit.kind in ("seven_day", "model") else "five_hour"
    guess = block_start if name == "five_hour" else max(0, hit.time - WINDOW_SECONDS[name] * SECOND)
    readings = readings_of(context, name, hit.time).get(context.realms[0])
    span = TimeRange(min(readings[-1].window_start, hit.time) if readings else guess, hit.time)
    return {
        "start_time": rfc3339(span.start),
        "totals": totals_of(whole_sums(context.tx, context.realms, selection_within(span))),
        "causes": causes_of(costs_of(context, selection_within(span))),
        "loops": list(costliest_loops(context, span)),
    }


def readings_of(context: ReadContext, name: str, now: int) -> dict[str, list[Reading]]:
    """Return each realm's readings of the window of this name that is open now, in order of time."""
    opened_after = now - WINDOW_SECONDS[name] * SECOND
    rows = context.tx.rows_of_each(
        context.realms,
        "SELECT p.time, p.value, p.start FROM series s CROSS JOIN points p"
        " WHERE s.realm = ? AND s.session = '' AND s.name = ? AND jsonb(s.attributes) ->> CAST(? AS TEXT) = ?"
        " AND p.realm = s.realm AND p.series = s.id AND p.time > ? AND p.time <= ?"
        " AND p.start > ? AND p.start <= ?",
        [EACH_REALM, METRIC, "window", name, opened_after, now, opened_after, now + _CLOCK_SKEW],
    )
    by_realm: defaultdict[str, list[Reading]] = defaultdict(list)
    for realm, *reading in sorted(rows):
        by_realm[realm].append(Reading(*reading))
    return {
        realm: [each for each in readings if each.window_start == readings[-1].window_start]
        for realm, readings in by_realm.items()
    }


def costliest_loops(context: ReadContext, span: TimeRange) -> Iterator[Loop]:
    """A loop's totals cover only its work within the span, since a long turn may have begun earlier."""
    realm, within = context.realms[0], "FROM facts WHERE realm = ? AND start >= ? AND start < ?"
    for unit, id in context.tx.rows(
        f"SELECT unit, loop {within} AND requests > 0 AND loop IS NOT NULL"
        " GROUP BY 1, 2 ORDER BY SUM(cost) DESC, 2 LIMIT ?",
        [realm, span.start, span.end, LISTED],
    ):
        own = f"SELECT {', '.join(MEASURES)} {within} AND unit = ? AND loop = ?"
        sums = total(context.tx.rows(own, [realm, span.start, span.end, unit, id]))
        yield {**loop_in_unit(context.tx, realm, unit, id), "totals": totals_of(sums)}


def _refusals(context: ReadContext, block: _BlockStart) -> Iterator[_RefusedRequest]:
    """Yield the requests that a limit refused, from the indicators that the segments hold."""
    for hour in block.refusals_by_hour:
        for row in segments_between(context.tx, block.realm, hour, min(hour + HOUR, MAX_TIME)):
            for entry in row.segment().fixed_indicators if _kinds_in(row.indicators) else []:
                if kind := _LIMIT_KINDS.get(entry.key):
                    yield _RefusedRequest(entry.time, row.loop, kind)
