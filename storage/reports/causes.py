"""The reports on causes: of a selection, of one loop, and of the context of one session."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.model.durations import MILLISECOND, QUARTER_HOUR
from storage.causes.context import CAUSE_NAMES, ROUGH, ROUGH_CAUSES, Costs, Rebuild
from storage.causes.segments import fixed_costs_of, thread_of
from storage.causes.threads import SEGMENT_COLUMNS, ResultCosts, SegmentRow, by_position, first_starts, segments_with
from storage.engines.protocol import Transaction
from storage.ledger.calls import Call
from storage.ledger.intervals import TimeRange
from storage.ledger.tool_calls import ToolCall
from storage.reports.loops import hex_id
from storage.reports.parameters import ContextQuery, Selection
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.sql import Select, rows_within
from storage.reports.totals import Totals, totals_of, usd
from storage.reports.usage import whole_sums
from storage.updating.rollups import DAY_WIDTH, HOUR_WIDTH, QUARTER_WIDTH, block_of, cover

# The causes that rest on the sizes of responses are marked as rough if more than this share of their cost is in doubt.
_ROUGH_SHARE = 0.1
_MOST_POINTS = 500
PackedColumn = Literal["causes", "indicators"]


class SegmentPart(NamedTuple):
    """The packed causes or indicators that one segment has within a selection."""

    realm: str
    loop: int | None
    start: int
    session: str
    packed: str | None


def packed_by_day(context: ReadContext, selection: Selection, column: PackedColumn) -> dict[int, list[str | None]]:
    """Read the widest rollups that fit, and single segments for the rest. The days are UTC's, in order."""
    table = "dimension_cause_sums" if selection.dimensions() else "cause_sums"
    widths = [DAY_WIDTH] if selection.dimensions() else [HOUR_WIDTH, DAY_WIDTH]
    if selection.session or selection.trace_id:
        widths = []  # these rollups know no sessions or traces
    days: defaultdict[int, list[str | None]] = defaultdict(list)
    for width, start, end in cover(selection.start, selection.end, widths):
        if width:
            blocks = rows_within(table, width, start, end, selection)
            for _, time, packed in blocks.rows(context, f"s.start, s.{column}"):
                days[block_of(time, DAY_WIDTH)].append(packed)
        else:
            for part in segment_parts(context, selection, column, TimeRange(start, end)):
                days[block_of(part.start, DAY_WIDTH)].append(part.packed)
    return dict(sorted(days.items()))


def segment_parts(
    context: ReadContext, selection: Selection, column: PackedColumn, within: TimeRange, containing: str = ""
) -> Iterator[SegmentPart]:
    """A segment lies in one quarter hour, so only the segments of a partly selected quarter have to be replayed.

    `containing` only saves work: a part that lacks this text may be left out.
    """
    for width, start, end in cover(max(within.start, selection.start), min(within.end, selection.end), [QUARTER_WIDTH]):
        if width:
            whole = rows_within("segments", 0, start, end, selection)
            if containing:
                whole.where(f"instr(s.{column}, ?) > 0", containing)
            yield from map(SegmentPart._make, whole.rows(context, f"s.loop, s.start, s.session, s.{column}"))
            continue
        first, after = block_of(start, QUARTER_WIDTH), block_of(end - 1, QUARTER_WIDTH) + QUARTER_HOUR
        for realm, *columns in rows_within("segments", 0, first, after, selection).rows(context, SEGMENT_COLUMNS):
            row = SegmentRow(*columns)
            replay = row.segment().replay(row.state_before(), TimeRange(start, end))
            yield SegmentPart(realm, row.loop, row.start, row.session, getattr(replay, column).packed())


class CausePart(TypedDict):
    """`requests` is the number of requests that paid for this part."""

    key: str
    usd: str
    requests: int


class Cause(TypedDict):
    """`rough`: a source had only a lower bound of some outputs, so `responses` is low and its neighbours are high."""

    cause: str
    usd: str
    rough: bool
    parts: list[CausePart]


class Causes(TypedDict):
    """The causes add up to the cost in `totals`. The largest comes first."""

    causes: list[Cause]
    totals: Totals
    pending: int


def causes(context: ReadContext, query: Selection) -> Causes:
    """The cost by cause: output, the starting context, what entered it later, and rebuilds of the cache."""
    totals = totals_of(whole_sums(context, query))
    return {"causes": causes_of(costs_of(context, query)), "totals": totals, "pending": context.pending}


def costs_of(context: ReadContext, selection: Selection) -> Costs:
    return Costs.unpacked(*(packed for day in packed_by_day(context, selection, "causes").values() for packed in day))


def causes_of(paid: Costs) -> list[Cause]:
    parts = {cause: Costs() for cause in CAUSE_NAMES}
    for key, amount in paid.items():
        if key != ROUGH:
            parts[key.cause][key] = amount
    costs = {cause: own.total().nanodollars for cause, own in parts.items()}
    is_rough = paid[ROUGH].nanodollars > _ROUGH_SHARE * sum(costs[cause] for cause in ROUGH_CAUSES)
    return [
        {"cause": cause, "usd": usd(cost), "rough": is_rough and cause in ROUGH_CAUSES, "parts": _listed(parts[cause])}
        for cause, cost in sorted(costs.items(), key=lambda pair: -pair[1])
        if cost or (cause == "cache_rebuild" and parts[cause])
    ]


def _listed(parts: Costs) -> list[CausePart]:
    ordered = sorted(parts.items(), key=lambda pair: (-pair[1].nanodollars, pair[0]))
    return [
        {"key": key.part, "usd": usd(amount.nanodollars), "requests": amount.count}
        for key, amount in ordered
        if key.part
    ]


CAUSES = Report("causes", causes)


class CacheRebuild(TypedDict):
    """`usd` is the extra, above reading the tokens. `pause_ms` is since the request before was sent."""

    reason: str
    tokens: int
    usd: str
    pause_ms: int


class CallCauses(TypedDict):
    causes: list[Cause]
    cache_rebuild: CacheRebuild | None


class ResultCost(TypedDict):
    """`usd` is for writing the result once and reading it ever after, in later turns too. `tokens` is an estimate."""

    tokens: int
    usd: str


class LoopCauses:
    """Why one loop cost what it did: its causes, each request's, and what each tool result went on to cost."""

    def __init__(self, tx: Transaction, realm: str, unit: int, loop_id: int) -> None:
        rows = [row for row in segments_with(tx, realm, "unit", [unit]) if row.loop == loop_id]
        self._paid = Costs.unpacked(*(row.causes for row in rows))
        self._paid_by_call: dict[int, Costs] = {}
        self._rebuilds: dict[int, Rebuild | None] = {}
        for row in rows:
            state = row.state_before()
            for step, split in row.segment().splits(state):
                self._paid_by_call.setdefault(step.id, Costs()).add_split(split, is_rough=state.is_rough)
                self._rebuilds[step.id] = split.rebuild
        later = ResultCosts(tx, realm, first_starts(rows))
        # The result of a turn's last tool call enters with the next turn's first request.
        asked_here = {result.id for row in rows for step in row.segment().steps for result in step.results}
        entering = [row for row in later.rows if row.loop == loop_id or _follows_one_of(row, asked_here)]
        self._tokens: dict[int, int] = {}
        self._result_costs: Counter[int] = Counter()
        for carried in later.results_entered_in(entering):
            self._tokens[carried.result.id] = carried.tokens
            self._result_costs[carried.result.id] += carried.nanodollars

    def of_loop(self) -> list[Cause]:
        return causes_of(self._paid)

    def of_call(self, call: Call) -> CallCauses:
        paid = Costs(self._paid_by_call.get(call.id, Costs()).items())
        paid.add(fixed_costs_of(call, is_in_a_thread=call.id in self._paid_by_call))
        rebuild = self._rebuilds.get(call.id)
        return {"causes": causes_of(paid), "cache_rebuild": _described(rebuild) if rebuild else None}

    def of_result(self, tool: ToolCall) -> ResultCost | None:
        id = tool.observations[0].digest if tool.observations else 0
        cost = self._result_costs[id]
        return {"tokens": self._tokens[id], "usd": usd(cost)} if cost else None


def _follows_one_of(row: SegmentRow, results: set[int]) -> bool:
    last = row.state_before().last
    return last is not None and any(result.id in results for result in last.results)


def _described(rebuild: Rebuild) -> CacheRebuild:
    pause_ms = rebuild.pause // MILLISECOND
    return {"reason": rebuild.reason, "tokens": rebuild.tokens, "usd": usd(rebuild.nanodollars), "pause_ms": pause_ms}


class ContextPoint(TypedDict):
    """`request` counts from 1. `tokens` is by origin, and adds up to the context. `cache_rebuild` is a reason."""

    request: int
    time: Timestamp
    loop_id: str | None
    tokens: dict[str, int]
    cache_rebuild: str | None
    cache_rebuild_usd: str | None
    compacted: bool


class SessionContext(TypedDict):
    """Of a long session, `points` has an even sample, with every rebuild and both sides of every compaction."""

    requests: int
    points: list[ContextPoint]
    pending: int


def session_context(context: ReadContext, query: ContextQuery) -> SessionContext:
    """The context of a session's main thread over time, by origin, with its rebuilds and compactions."""
    # A session that several realms have is read from the first.
    found = Select("segments s").where("s.thread = ?", thread_of(query.session).id).rows(context, SEGMENT_COLUMNS)
    first = min((realm for realm, *_ in found), default=None)
    rows = [SegmentRow(*columns) for realm, *columns in found if realm == first]
    points = list(_points(sorted(rows, key=by_position)))
    every = -(-len(points) // _MOST_POINTS)
    marked = {point["request"] for point in points if point["cache_rebuild"] or point["compacted"]}
    marked |= {point["request"] - 1 for point in points if point["compacted"]} | {1, len(points)}
    kept = [point for point in points if point["request"] % every == 0 or point["request"] in marked]
    return {"requests": len(points), "points": kept, "pending": context.pending}


def _points(rows: Sequence[SegmentRow]) -> Iterator[ContextPoint]:
    number = 0
    for row in rows:
        state = row.state_before()
        for step, split in row.segment().splits(state):
            number += 1
            tokens: Counter[str] = Counter()
            for origin, count in state.tokens.items():
                tokens[origin.cause] += count
            yield {
                "request": number,
                "time": rfc3339(step.time),
                "loop_id": None if row.loop is None else hex_id(row.loop),
                "tokens": dict(tokens),
                "cache_rebuild": split.rebuild.reason if split.rebuild else None,
                "cache_rebuild_usd": usd(split.rebuild.nanodollars) if split.rebuild else None,
                "compacted": split.is_restart and split.pause is not None,
            }


CONTEXT = Report("context", session_context)
