"""The list of loops, from their stored summaries."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NotRequired, cast

import msgspec
from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.claude_code.vocabulary import ACTIVE_TIME
from mapping.model.durations import MILLISECOND
from storage.engines.protocol import EACH_REALM, Transaction, unindexed
from storage.ledger.links import loop_id, text_link
from storage.ledger.loops import LoopSummary, tag
from storage.ledger.measures import AT, OUTCOMES, TIME_PARTS
from storage.ledger.time_extents import ABANDONED_AFTER, ROOT_SPAN_DELAY, ROOTLESS
from storage.ledger.turns import TURN_PARTS, Basis, TurnOutcome, TurnTime
from storage.reports import cursors
from storage.reports.parameters import MAX_LIMIT, LoopFilters, LoopsQuery, ParameterError, Selection, State
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.sql import Select, any_row
from storage.reports.totals import TimeParts, Totals, TurnParts, cache_read_ratio, totals_of
from storage.reports.usage import Loss, losses, with_lost_events

_SORT_COLUMNS = {"time": "first_seen", "cost": "cost", "duration": "duration", "wait": "wait"}
# The lost events that may be a loop's, by the same rule as in `_lost_in`.
_HOLES_OF_LOOP = (
    "FROM holes h WHERE h.realm = ? AND h.scope = loops.scope"
    " AND h.first <= loops.extent_end AND h.last >= loops.first_seen"
    f" AND (h.first >= loops.first_seen OR instr(loops.tags, '{tag('kind', 'unknown')}') > 0)"
)
# The points of one counter and type of a session, from a time on.
_POINTS = (
    "FROM series s CROSS JOIN points p WHERE s.realm = ? AND s.session = ? AND s.name = ?"
    " AND instr(s.attributes, ?) > 0 AND p.realm = ? AND p.series = s.id AND p.start >= ?"
)
_Position = tuple[int, int]  # in a sorted list: the value that is sorted by, and the loop's id
decode_summary = msgspec.msgpack.Decoder(LoopSummary).decode


class Time(TypedDict):
    """It is an estimate unless the basis is `spans`. `tool_includes_wait` says that tool time may hide a wait."""

    total_ms: int
    basis: Basis
    parts: TurnParts
    tool_includes_wait: bool


class Loop(TypedDict):
    """One turn of the agent. From `start_time` to `after_ms` is what spans measured, and null without a root span."""

    id: str
    realm: str
    kind: str
    command: str | None
    state: State
    complete: bool
    outcome: TurnOutcome | None
    session_id: str | None
    prompt_line_id: str | None
    trace_id: str | None
    parent_span_id: str | None
    client_version: str | None
    sources: list[str]
    first_seen: Timestamp
    last_seen: Timestamp
    start_time: Timestamp | None
    end_time: Timestamp | None
    duration_ms: float | None
    time_ms: TimeParts | None
    after_ms: float | None
    time: Time | None
    compactions: int
    totals: Totals
    cache_read_ratio: float | None
    models: list[str]
    tool_names: dict[str, int]
    names: dict[str, str]
    step_wait_ms: NotRequired[int]


class Loops(TypedDict):
    items: list[Loop]
    next_cursor: str | None
    pending: int


def hex_id(number: int) -> str:
    return number.to_bytes(8, signed=True).hex()


def loops(context: ReadContext, query: LoopsQuery) -> Loops:
    """Each turn with its cost, time split and tools. The range applies to `first_seen`."""
    after = cursors.decode(query.cursor, tuple[str, cursors.Int64, cursors.Int64])
    if after and after[0] != query.sort:
        raise ParameterError("cursor", "belongs to another sort")
    wanted = (pair for pair in _in_order(context, query, after and after[1:]) if has_wanted_state(query, pair[1]))
    page = list(islice(wanted, query.limit))
    next_cursor = cursors.encode(query.sort, *page[-1][0]) if next(wanted, None) else None
    return {"items": [loop for _, loop in page], "next_cursor": next_cursor, "pending": context.pending}


def _in_order(context: ReadContext, query: LoopsQuery, after: _Position | None) -> Iterator[tuple[_Position, Loop]]:
    """Read one page and a loop more, and then further batches for as long as the caller wants them."""
    size = query.limit + 1
    while len(batch := _batch(context, query, after, size)) == size:
        yield from batch
        after, size = batch[-1][0], MAX_LIMIT
    yield from batch


def _batch(context: ReadContext, query: LoopsQuery, after: _Position | None, size: int) -> list[tuple[_Position, Loop]]:
    column, select = _SORT_COLUMNS[query.sort], Select("loops")
    if query.sort == "wait" and query.by_step and query.waited:
        column, steps = "step_wait", _matching_steps(query)
        waited = f"SELECT CAST(SUM(s.wait_ms) AS BIGINT) {steps}"
        select = Select(f"(SELECT loops.*, ({waited}) AS {column} FROM loops) loops", *steps.parameters)
    # Sorting the few loops of a session or trace is quicker than walking the sorted index.
    are_few = query.session or query.trace_id
    value, first_seen = (unindexed(name) if are_few else name for name in (column, "first_seen"))
    narrow_loops(select, query, first_seen)
    if after:
        select.where(f"({value}, id) < (?, ?)", *after)
    found = select.rows(context, f"{column}, id, summary", ending=f"ORDER BY {value} DESC, id DESC LIMIT {size}")
    rows = sorted(found, key=lambda row: row[1:3], reverse=True)[:size]
    described = describe(context, [(realm, decode_summary(summary)) for realm, _, _, summary in rows])
    batch = [((sorted_by, id), loop) for (_, sorted_by, id, _), loop in zip(rows, described, strict=True)]
    if column == "step_wait":
        for (step_wait, _), loop in batch:
            loop["step_wait_ms"] = step_wait
    return batch


def has_wanted_state(query: LoopFilters, loop: Loop) -> bool:
    """`state` and `complete` depend on the clock and on other tables, so they filter the loops once described."""
    return query.complete in (None, loop["complete"]) and (not query.state or loop["state"] in query.state)


def narrow_loops(select: Select, query: LoopFilters, first_seen: str) -> Select:
    """Keep the loops that meet the range and the filters, apart from `has_wanted_state`."""
    if query.since or query.until:
        reaches_range = unindexed("last_seen") if query.by_step else first_seen
        select.where(f"{reaches_range} >= ? AND {first_seen} <= ?", query.start, query.end - 1)
    select.any_of("scope", [text_link(session) for session in query.session])
    select.any_of("trace_id", query.trace_id)
    if query.state == ["running"]:
        select.where("state = ? AND extent_end > ?", ROOTLESS, query.now - ABANDONED_AFTER)
    wanted: dict[str, Sequence[str]] = {**query.dimensions(), "kind": query.kind, "gap": query.gap}
    wanted["turn_outcome"] = query.turn_outcome
    if query.tool:
        wanted["tool"] = [f"{tool} {outcome}" for tool in query.tool for outcome in query.outcome or OUTCOMES]
    else:
        wanted["outcome"] = query.outcome
    for name, values in wanted.items():
        if tags := sorted({tag(name, value) for value in values}):
            tagged = " OR ".join(["instr(tags, ?) > 0"] * len(tags))
            if name == "gap" and "events_lost" in values:
                select.where(f"({tagged} OR {any_row(_HOLES_OF_LOOP)})", *tags, EACH_REALM)
            else:
                select.where(f"({tagged})", *tags)
    # With `by_step`, the matching step itself must have waited, which is checked below.
    a_step_waited = query.by_step and query.waited
    for name, is_wanted in (("work", query.worked), ("waited", None if a_step_waited else query.waited)):
        if is_wanted is not None:
            select.where(f"instr(tags, ?) {'>' if is_wanted else '='} 0", tag(name, "yes"))
    if query.by_step:
        steps = _matching_steps(query)
        select.where(any_row(steps), *steps.parameters)
    return select


def _matching_steps(query: LoopFilters) -> Select:
    """Search the same facts that the other reports count, so that a count links to exactly its loops."""
    steps = Select("facts s").where("s.unit = loops.unit AND s.loop = loops.id AND s.loops = 0")
    # Reading a unit's few facts is quicker than the index of times.
    steps.where(f"{unindexed('s.start')} BETWEEN ? AND ?", query.start, query.end - 1)
    if query.waited:
        steps.where("s.wait_ms >= 0")
    return steps.any_of("s.tool", query.tool).any_of("s.outcome", query.outcome).narrow(query)


def describe(context: ReadContext, in_realms: Sequence[tuple[str, LoopSummary]]) -> list[Loop]:
    sessions = sorted({summary.session for _, summary in in_realms if summary.session})
    found = losses(context.within(*{realm for realm, _ in in_realms}), Selection(session=sessions))
    return [_described(context.tx, realm, summary, _lost_in(realm, summary, found)) for realm, summary in in_realms]


def _headless_end(tx: Transaction, realm: str, summary: LoopSummary) -> int | None:
    """No event ends a turn, but a headless client counts its active time only then. Return when it sent that counter.

    The counter may overtake the turn's spans, so it is proof only after their delay.
    """
    is_headless = ("surface", "sdk") in summary.context and "event" in summary.sources
    if not is_headless or time.time_ns() - summary.last_seen < ROOT_SPAN_DELAY:
        return None
    counter = (realm, summary.session, ACTIVE_TIME, '"type":"cli"', realm)
    times = (summary.first_seen, summary.last_seen + ROOT_SPAN_DELAY)
    [(sent,)] = tx.rows(f"SELECT MIN(p.time) {_POINTS} AND p.start <= ?", [*counter, *times])
    return cast(int | None, sent)


def _has_counted_tokens(tx: Transaction, realm: str, summary: LoopSummary, until: int) -> bool:
    """The last events leave no hole when they are late or lost, but the client's token counter then shows more."""
    times = (summary.first_seen, until)
    counted = tx.rows(
        f"SELECT MAX(p.value) {_POINTS} AND p.time <= ? GROUP BY p.series, p.start",
        [realm, summary.session, "claude_code.token.usage", '"type":"output"', realm, *times],
    )
    stored = tx.rows(
        "SELECT summary FROM loops WHERE realm = ? AND scope = ? AND extent_end >= ? AND extent_start <= ?",
        [realm, text_link(summary.session or ""), *times],
    )
    arrived = sum(decode_summary(packed).measures[AT["output_tokens"]] for (packed,) in stored)
    return bool(arrived >= sum(tokens for (tokens,) in counted))


def _lost_in(realm: str, summary: LoopSummary, found: Sequence[Loss]) -> int:
    """Count the lost events that may be the loop's. Events lost before its prompt belong to an earlier loop."""
    hole, outage = {"realm": realm, "session": summary.session}, {"realm": realm}
    return sum(
        loss.events
        for loss in found
        if loss.first <= summary.last_seen and loss.last >= summary.first_seen
        if loss.belongs_to == outage
        or (loss.belongs_to == hole and (loss.first >= summary.first_seen or summary.kind == "unknown"))
    )


def _described(tx: Transaction, realm: str, summary: LoopSummary, lost_events: int) -> Loop:
    interval, split = summary.interval, summary.measured
    counted_end = None if interval else _headless_end(tx, realm, summary)
    has_all = _has_counted_tokens(tx, realm, summary, counted_end) if counted_end else summary.sources == ["transcript"]
    return {
        "id": hex_id(loop_id(realm, summary.link)),
        "realm": realm,
        "kind": summary.kind,
        "command": summary.command,
        "state": "ended" if interval or counted_end else _inferred_state(tx, realm, summary),
        "complete": summary.settled and (bool(interval) or has_all) and not lost_events,
        "outcome": summary.outcome,
        "session_id": summary.session,
        "prompt_line_id": summary.prompt_line,
        "trace_id": summary.trace_id,
        "parent_span_id": summary.parent_span_id,
        "client_version": summary.version,
        "sources": summary.sources,
        "first_seen": rfc3339(summary.first_seen),
        "last_seen": rfc3339(summary.last_seen),
        "start_time": rfc3339(interval.start) if interval else None,
        "end_time": rfc3339(interval.end) if interval else None,
        "duration_ms": milliseconds(interval.end - interval.start) if interval else None,
        "time_ms": cast(TimeParts, {part: milliseconds(getattr(split, part)) for part in TIME_PARTS})
        if split
        else None,
        "after_ms": milliseconds(split.after) if split else None,
        "time": _time(summary.time) if summary.time else None,
        "compactions": summary.compactions,
        "totals": totals_of(with_lost_events(summary.measures, lost_events)),
        "cache_read_ratio": cache_read_ratio(summary.measures),
        "models": summary.models,
        "tool_names": summary.tools,
        "names": {name: value for name, value in summary.context if name != "surface"},
    }


def _time(time: TurnTime) -> Time:
    parts = cast(TurnParts, {part: getattr(time, part) for part in TURN_PARTS})
    return {"total_ms": time.total, "basis": time.basis, "parts": parts, "tool_includes_wait": time.tool_includes_wait}


def milliseconds(nanoseconds: int) -> float:
    return round(nanoseconds / MILLISECOND, 3)


def _inferred_state(tx: Transaction, realm: str, summary: LoopSummary) -> State:
    """With no proof of an end, the state follows from the last record and its age."""
    quiet = time.time_ns() - summary.last_seen
    if abs(quiet) < ROOT_SPAN_DELAY:
        return "running"
    if summary.outcome or (summary.kind == "command" and not summary.measures[AT["requests"]]):
        return "ended"
    # Events give no stop reason, so a last answer looks like a response whose tool call waits for permission.
    at_rest: State = "ended" if summary.answered else "unknown"
    if not 0 < quiet < ABANDONED_AFTER:
        return at_rest
    followed = summary.session and tx.rows(
        "SELECT 1 FROM loops WHERE realm = ? AND scope = ? AND extent_end > ? AND extent_start > ? LIMIT 1",
        [realm, text_link(summary.session), summary.last_seen, summary.last_seen],
    )
    return at_rest if followed else "running"


LOOPS = Report("loops", loops)
