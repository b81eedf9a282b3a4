"""Finds the loops that the fold might join by time, though no link connects their records."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from storage.hashing import hash64
from storage.ledger.links import text_link
from storage.ledger.loops import Loop

ROOTLESS, ROOTED, PLACED_BY_TIME = range(3)
Owner = TypeVar("Owner")


class TimeExtent(NamedTuple):
    scope: int  # the session, else the trace
    start: int
    end: int
    state: int
    orphan_key: int | None  # set while the loop has spans but no root: its trace and session


def extent_of(loop: Loop) -> TimeExtent:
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
    stray_owners: dict[int, Owner] = {}
    for extent, owner in sorted(owned, key=lambda pair: (pair[0].scope, pair[0].start)):
        if extent.orphan_key is not None and (first := stray_owners.setdefault(extent.orphan_key, owner)) != owner:
            yield first, owner
        active = [(other, its) for other, its in active if other.scope == extent.scope and other.end >= extent.start]
        for other, other_owner in active:
            # Two roots matter to each other only if one took in a prompt as the *one* interaction that held it.
            if other_owner != owner and (extent.state != other.state or extent.state == PLACED_BY_TIME):
                yield other_owner, owner
        active.append((extent, owner))
