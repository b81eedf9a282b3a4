"""What is known to have been sent and never stored: holes in a session's event numbers, and the server's outages."""

from collections.abc import Sequence
from typing import NamedTuple

from storage.engines.protocol import EACH_REALM, Transaction
from storage.ledger.links import text_link
from storage.ledger.measures import AT, Vector
from storage.records.ingest_counts import outages_of
from storage.reports.conditions import DIMENSION, WhereClause
from storage.reports.parameters import Selection
from storage.updating.rollups import DAY_WIDTH


class Loss(NamedTuple):
    """A hole or an outage. The sessions and events of an outage are unknown, so an outage counts as one event."""

    first: int
    last: int
    events: int
    belongs_to: dict[str, str | None]  # the realm, and for a hole the session and its dimensions


def losses(tx: Transaction, realms: Sequence[str], selection: Selection, dimensions: Sequence[str] = ()) -> list[Loss]:
    """A hole may concern any work of its session, so a hole is listed once for each of the session's groups."""
    where, tables = WhereClause(), "holes h"
    where.add("h.realm = ? AND h.first <= ? AND h.last >= ?", EACH_REALM, selection.end - 1, selection.start)
    where.any_of("h.scope", [text_link(session) for session in selection.session])
    if dimensions or selection.dimensions():
        where.add("s.realm = ? AND s.realm = h.realm AND s.session = h.session AND s.width = ?", EACH_REALM, DAY_WIDTH)
        tables += " CROSS JOIN session_sums s" + where.select(selection, join_dimensions=True)
    columns = ", ".join(["h.number, h.first, h.last, h.events, NULLIF(h.session, '')", *[DIMENSION] * len(dimensions)])
    select = f"SELECT DISTINCT {columns} FROM {tables} WHERE {where}"
    found = [
        Loss(first, last, events, dict(zip(("realm", "session", *dimensions), (realm, *values), strict=True)))
        for realm, _, first, last, events, *values in tx.rows_of_each(realms, select, [*dimensions, *where.parameters])
    ]
    for realm, first, last in outages_of(tx, realms):
        if first < selection.end and last >= selection.start:
            found.append(Loss(first, last, 1, {"realm": realm}))
    return found


def with_lost_events(measures: Vector, events: int) -> Vector:
    marked = list(measures)
    marked[AT["gap_events_lost"]] = events
    return marked
