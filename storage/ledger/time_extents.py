"""Finds the loops that overlap in time, and so may be one turn, though their records share no id."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from mapping.model.durations import MINUTE, SECOND
from storage.hashing import hash64
from storage.ledger.links import text_link
from storage.ledger.loops import FoldedLoop

# A loop has no root span, or has one, or has one that took in records by their time alone.
ROOTLESS, ROOTED, PLACED_BY_TIME = range(3)
# The client sends a turn's root span up to five seconds after its last event.
ROOT_SPAN_DELAY = 10 * SECOND
ABANDONED_AFTER = 30 * MINUTE  # a loop with no root span that is quiet for so long no longer runs
Owner = TypeVar("Owner")


class TimeExtent(NamedTuple):
    scope: int  # a hash of the session, else of the trace
    start: int
    end: int
    state: int  # ROOTLESS, ROOTED or PLACED_BY_TIME
    orphan_key: int | None  # a hash of the trace and the session, while the loop has spans but no root


def extent_of(loop: FoldedLoop) -> TimeExtent:
    summary, group = loop.summary, loop.group
    span = group.root.record if group.root else group.first_span
    scope = text_link(summary.session) if summary.session else hash64(span.trace_id) if span else summary.link
    if summary.interval:
        return TimeExtent(scope, *summary.interval, PLACED_BY_TIME if group.placed_by_time else ROOTED, None)
    orphan_key = hash64(span.trace_id + (summary.session or "").encode()) if span else None
    return TimeExtent(scope, summary.first_seen, summary.last_seen, ROOTLESS, orphan_key)


def overlapping(owned: Iterable[tuple[TimeExtent, Owner]]) -> Iterator[tuple[Owner, Owner]]:
    """Yield the pairs of owners whose loops have to be folded together."""
    active: list[tuple[TimeExtent, Owner]] = []
    orphan_owners: dict[int, Owner] = {}
    for extent, owner in sorted(owned, key=lambda pair: (pair[0].scope, pair[0].start)):
        if extent.orphan_key is not None and (first := orphan_owners.setdefault(extent.orphan_key, owner)) != owner:
            yield first, owner
        active = [pair for pair in active if pair[0].scope == extent.scope and pair[0].end >= extent.start]
        for other, other_owner in active:
            # Two loops that both have a root, or both lack one, stay apart. The exception is a root that adopted a
            # prompt by time, because the overlap makes that choice ambiguous.
            if other_owner != owner and (extent.state != other.state or extent.state == PLACED_BY_TIME):
                yield other_owner, owner
        active.append((extent, owner))
