"""The context of a session's main thread, request by request."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from storage.engines.protocol import EACH_REALM
from storage.ledger.causes.threads import main_thread
from storage.reports.loops import hex_id
from storage.reports.parameters import ContextQuery
from storage.reports.report import ReadContext, Report, Timestamp
from storage.updating.stretch_rows import SELECT_STRETCHES, StretchRow, decode_context

_MOST_POINTS = 500


class ContextPoint(TypedDict):
    """`request` counts from 1. `tokens` is by origin, and adds up to the context. `cache_rebuild` is a reason."""

    request: int
    time: Timestamp
    loop_id: str | None
    tokens: dict[str, int]
    cache_rebuild: str | None
    compacted: bool


class SessionContext(TypedDict):
    """Of a long session, `points` has an even sample, with every rebuild and both sides of every compaction."""

    requests: int
    points: list[ContextPoint]
    pending: int


def session_context(view: ReadContext, query: ContextQuery) -> SessionContext:
    """A session that several realms have is read from the first."""
    select = f"{SELECT_STRETCHES} FROM stretches s WHERE s.realm = ? AND s.thread = ?"
    found = view.tx.rows_of_each(view.realms, select, [EACH_REALM, main_thread(query.session).id])
    first = min((realm for realm, *_ in found), default=None)
    rows = [StretchRow(*columns) for realm, *columns in found if realm == first]
    points = list(_points(sorted(rows, key=attrgetter("position"))))
    every = -(-len(points) // _MOST_POINTS)
    marked = {point["request"] for point in points if point["cache_rebuild"] or point["compacted"]}
    marked |= {point["request"] - 1 for point in points if point["compacted"]} | {1, len(points)}
    kept = [point for point in points if point["request"] % every == 0 or point["request"] in marked]
    return {"requests": len(points), "points": kept, "pending": view.pending}


def _points(rows: Sequence[StretchRow]) -> Iterator[ContextPoint]:
    number = 0
    for row in rows:
        context = decode_context(row.context)
        for step, split in row.stretch().splits(context):
            number += 1
            tokens: Counter[str] = Counter()
            for origin, count in context.tokens.items():
                tokens[origin.partition(" ")[0]] += count
            yield {
                "request": number,
                "time": rfc3339(step.time),
                "loop_id": None if row.loop is None else hex_id(row.loop),
                "tokens": dict(tokens),
                "cache_rebuild": split.rebuild.reason if split.rebuild else None,
                "compacted": split.is_restart and split.pause is not None,
            }


CONTEXT = Report(
    "context",
    session_context,
    "The context of a session's main thread over time, by origin, with its rebuilds and compactions.",
)
