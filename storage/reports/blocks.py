"""Spend by five-hour block. A block stands in for a plan's window: it opens on the hour of its first request."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.claude_code.plan_limits import WINDOW_SECONDS
from mapping.filter.checks import MAX_TIME
from storage.engines.protocol import EACH_REALM
from storage.ledger.causes.breakdown import Breakdown
from storage.ledger.intervals import SECOND, Interval
from storage.ledger.measures import Vector, total
from storage.reports.answers import Timestamp
from storage.reports.loops import hex_id
from storage.reports.parameters import LimitsQuery, Selection
from storage.reports.totals import Totals, totals_of
from storage.reports.usage import grouped_sums
from storage.reports.view import View
from storage.updating.breakdowns import ALL_DIMENSIONS, HOUR_WIDTH
from storage.updating.stretch_rows import stretch_rows

HOUR: Final = 3600 * SECOND
_LENGTH: Final = WINDOW_SECONDS["five_hour"] * SECOND
# Each block's start depends on the one before, back to the last pause of five hours.
_LOOK_BACK: Final = 7 * 24 * HOUR
_SIGN: Final = "limit"


class LimitHit(TypedDict):
    """A block's first request that a limit refused, and the block's totals until then. `requests` counts them all."""

    time: Timestamp
    loop_id: str | None
    requests: int
    totals_before: Totals


class Block(TypedDict):
    realm: str
    start_time: Timestamp
    end_time: Timestamp
    totals: Totals
    limit_hit: LimitHit | None


class _Found(NamedTuple):
    start: int
    realm: str
    hours_with_hits: list[int]


class _Refusal(NamedTuple):
    time: int
    loop: int | None


def blocks_of(view: View, query: LimitsQuery) -> tuple[list[Block], list[Block]]:
    """Return the latest blocks that overlap the range, and the latest of those that hit a limit. Each is whole."""
    found = sorted(_find(view, query), reverse=True)
    latest, hit = found[: query.limit], [block for block in found if block.hours_with_hits][: query.limit]
    return [_described(view, block) for block in latest], [_described(view, block) for block in hit]


def selection_of(interval: Interval) -> Selection:
    return Selection(since=rfc3339(interval.start), until=rfc3339(min(interval.end, MAX_TIME)))


def _find(view: View, query: LimitsQuery) -> list[_Found]:
    in_hours = "realm = ? AND width = ? AND start >= ? AND start <= ?"
    hours = [EACH_REALM, HOUR_WIDTH, query.start - _LOOK_BACK, min(query.end - 1 + _LENGTH, MAX_TIME)]
    signs = view.tx.rows_of_each(
        view.realms,
        f"SELECT start, signs FROM breakdowns WHERE {in_hours} AND dimensions = ?",
        [*hours, ALL_DIMENSIONS],
    )
    with_hits = {(realm, hour) for realm, hour, packed in signs if _has_sign(packed)}
    found: list[_Found] = []
    with_requests = f"SELECT DISTINCT start FROM sums WHERE {in_hours} AND requests > 0"
    for realm, hour in sorted(view.tx.rows_of_each(view.realms, with_requests, hours)):
        if not found or realm != found[-1].realm or hour >= found[-1].start + _LENGTH:
            found.append(_Found(hour, realm, []))
        if (realm, hour) in with_hits:
            found[-1].hours_with_hits.append(hour)
    return [block for block in found if max(block.start, query.start) < min(block.start + _LENGTH, query.end)]


def _has_sign(packed: bytes) -> bool:
    # Nearly every hour lacks even the word, and need not be unpacked.
    return _SIGN.encode() in packed and _SIGN in Breakdown.unpacked(packed)


def _described(view: View, block: _Found) -> Block:
    def sums_until(end: int) -> Vector:
        return total(grouped_sums(view.tx, [block.realm], selection_of(Interval(block.start, end)), ()).values())

    end, hit = min(block.start + _LENGTH, MAX_TIME), None
    if refusals := list(_refusals(view, block)):
        first = min(refusals, key=lambda each: (each.time, each.loop or 0))
        hit = LimitHit(
            time=rfc3339(first.time),
            loop_id=None if first.loop is None else hex_id(first.loop),
            requests=len(refusals),
            totals_before=totals_of(sums_until(first.time)),
        )
    return {
        "realm": block.realm,
        "start_time": rfc3339(block.start),
        "end_time": rfc3339(end),
        "totals": totals_of(sums_until(end)),
        "limit_hit": hit,
    }


def _refusals(view: View, block: _Found) -> Iterator[_Refusal]:
    """A turn's outcome `limit` would not do, since --max-turns gives that too."""
    for hour in block.hours_with_hits:
        within = "stretches s WHERE s.realm = ? AND s.start >= ? AND s.start < ?"
        for row in stretch_rows(view.tx, within, [block.realm, hour, min(hour + HOUR, MAX_TIME)]):
            entries = row.stretch().entries if _has_sign(row.signs) else []
            yield from (_Refusal(entry.time, row.loop) for entry in entries if entry.name == _SIGN)
