"""The feed of changes: the loops that are new, changed or removed since a cursor.

Each update of the ledger marks what it changed with its epoch, which is a time, and a realm's updates commit in that
order. So the position of a follower (a program that reads the feed) is one epoch for each realm.
"""

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

import msgspec
from typing_extensions import TypedDict

from storage.engines.protocol import EACH_REALM, unindexed
from storage.ledger.time_extents import ABANDONED_AFTER, ROOT_SPAN_DELAY, ROOTLESS
from storage.records.realms import epochs_of
from storage.reports import cursors
from storage.reports.loops import Loop, decode_summary, describe, has_wanted_state, hex_id, narrow_loops
from storage.reports.parameters import ChangesQuery, CursorExpiredError
from storage.reports.report import ReadContext, Report
from storage.reports.sql import Select

_LAST_ID: Final = 2**63 - 1
# The ages at which the state of a loop with no root span changes without a new record.
_QUIET_PERIODS = (ROOT_SPAN_DELAY, ABANDONED_AFTER)
# This looks a realm's number up in a JSON object, so that one statement serves all realms.
# With a bare CAST, SQLite would search the index by the epoch alone.
_OF_REALM = "CAST(jsonb(CAST(? AS TEXT)) ->> CAST(? AS TEXT) AS BIGINT) + 0"


class Changes(TypedDict):
    items: list[Loop]
    removed: list[str]
    cursor: str
    pending: int


class _Position(NamedTuple):
    """Changes are ordered by time, and then by the loop's id."""

    time: cursors.Count
    id: cursors.Int64 = _LAST_ID


class _RealmProgress(NamedTuple):
    """How far a follower has read one realm. A new follower needs every loop, but no earlier removal."""

    loops: _Position
    removals: _Position


class _Cursor(NamedTuple):
    clock: _Position  # up to here, the follower knows which loops have fallen quiet
    realms: dict[str, _RealmProgress]

    def advanced(self, reached: _Position, newest: Mapping[str, _Position], now: int) -> "_Cursor":
        """No realm moves past its newest epoch, since its next update may have begun before `reached`."""
        realms = {
            realm: _RealmProgress(*(max(position, min(reached, newest[realm])) for position in progress))
            for realm, progress in self.realms.items()
        }
        return _Cursor(max(self.clock, min(reached, _Position(now))), realms)


class _LoopChange(NamedTuple):
    position: _Position
    realm: str
    summary: bytes | None  # None for a removal


def changes(context: ReadContext, query: ChangesQuery) -> Changes:
    """The turns that are new, changed or removed since a cursor."""
    newest = {realm: _Position(epoch) for realm, epoch in epochs_of(context.tx, context.realms).items()}
    cursor = _checked_cursor(context, query, newest)
    while True:
        found = [*_stored_changes(context, query, cursor, newest), *_fallen_quiet(context, query, cursor.clock)]
        page = sorted(found, key=lambda change: change.position)[: query.limit]
        is_full = len(page) == query.limit
        cursor = cursor.advanced(page[-1].position if is_full else _Position(_LAST_ID), newest, query.now)
        # An id that was removed may have come back since, and a loop may be found twice. The last change counts.
        latest = {change.position.id: change for change in page}
        summaries = [(change.realm, decode_summary(change.summary)) for change in latest.values() if change.summary]
        items = [loop for loop in describe(context, summaries) if has_wanted_state(query, loop)]
        removed = [hex_id(id) for id, change in latest.items() if not change.summary]
        if items or removed or not is_full:
            return {"items": items, "removed": removed, "cursor": cursors.encode(*cursor), "pending": context.pending}


def _checked_cursor(context: ReadContext, query: ChangesQuery, newest: Mapping[str, _Position]) -> _Cursor:
    """Return the query's cursor, with the realms that are new to the follower. Raises CursorExpiredError."""
    cursor: _Cursor = cursors.decode(query.cursor, _Cursor) or _Cursor(_Position(query.now), {})
    starts = {realm: _Position(start) for realm, start in Select("feeds").rows(context, "start")}
    for realm, progress in cursor.realms.items():
        if realm not in starts or not starts[realm] <= progress.removals <= newest[realm]:
            raise CursorExpiredError("the changes since this cursor are no longer known; start again without one")
    return cursor._replace(
        realms={realm: _RealmProgress(_Position(0), newest[realm]) for realm in starts} | cursor.realms
    )


def _stored_changes(
    context: ReadContext, query: ChangesQuery, cursor: _Cursor, newest: Mapping[str, _Position]
) -> list[_LoopChange]:
    def after(positions: Mapping[str, _Position], select: Select, summary: str) -> list[_LoopChange]:
        behind = {realm: position for realm, position in positions.items() if position < newest[realm]}
        epochs = msgspec.json.encode({realm: position.time for realm, position in behind.items()}).decode()
        ids = msgspec.json.encode({realm: position.id for realm, position in behind.items()}).decode()
        select.where(f"(epoch, id) > ({_OF_REALM}, {_OF_REALM})", epochs, EACH_REALM, ids, EACH_REALM)
        oldest_first = f"ORDER BY epoch, id LIMIT {query.limit}"
        rows = select.rows(context.within(*behind), f"epoch, id, {summary}", ending=oldest_first)
        return [_LoopChange(_Position(epoch, id), realm, summary) for realm, epoch, id, summary in rows]

    loops = {realm: progress.loops for realm, progress in cursor.realms.items()}
    removals = {realm: progress.removals for realm, progress in cursor.realms.items()}
    return after(loops, _wanted_loops(query), "summary") + after(removals, Select("removed_loops"), "NULL")


def _fallen_quiet(context: ReadContext, query: ChangesQuery, clock: _Position) -> Iterator[_LoopChange]:
    oldest_first = f"ORDER BY last_seen, id LIMIT {query.limit}"
    for quiet in _QUIET_PERIODS:
        select = _wanted_loops(query).where(f"state = {ROOTLESS} AND last_seen <= ?", query.now - quiet)
        select.where("(last_seen, id) > (?, ?)", clock.time - quiet, clock.id)
        for realm, last_seen, id, summary in select.rows(context, "last_seen, id, summary", ending=oldest_first):
            yield _LoopChange(_Position(last_seen + quiet, id), realm, summary)


def _wanted_loops(query: ChangesQuery) -> Select:
    return narrow_loops(Select("loops"), query, unindexed("first_seen"))


CHANGES = Report("changes", changes)
