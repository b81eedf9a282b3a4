"""The bill, split by cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.model.durations import MILLISECOND
from storage.causes.breakdown import Amount, Breakdown
from storage.causes.context import CAUSES as CAUSE_NAMES
from storage.causes.context import Rebuild
from storage.causes.cutting import main_thread, own_causes
from storage.causes.segments import ROUGH, ROUGH_CAUSES, add_causes
from storage.causes.threads import SELECT_SEGMENTS, SegmentRow, decode_context, segments_with
from storage.engines.protocol import EACH_REALM, Transaction
from storage.ledger.calls import Call
from storage.ledger.tool_calls import ToolCall
from storage.reports.breakdowns import Breakdowns
from storage.reports.carrying import Descendants
from storage.reports.loops import hex_id
from storage.reports.parameters import ContextQuery, Selection
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.totals import Totals, totals_of, usd
from storage.reports.usage import whole_sums

# Where less than this share of them is in doubt, the causes that come from growth are not marked.
_ROUGH_SHARE = 0.1


class CausePart(TypedDict):
    """`requests` is how many paid for it."""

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


def causes(view: ReadContext, query: Selection) -> Causes:
    paid = Breakdown.sum_of(Breakdowns(view, query, "causes").by_day().values())
    totals = totals_of(whole_sums(view.tx, view.realms, query))
    return {"causes": causes_of(paid), "totals": totals, "pending": view.pending}


def causes_of(paid: Breakdown) -> list[Cause]:
    parts = {cause: paid.under(cause) for cause in CAUSE_NAMES}
    costs = {cause: own.total().nanodollars for cause, own in parts.items()}
    is_rough = paid[ROUGH].nanodollars > _ROUGH_SHARE * sum(costs[cause] for cause in ROUGH_CAUSES)
    return [
        {"cause": cause, "usd": usd(cost), "rough": is_rough and cause in ROUGH_CAUSES, "parts": _listed(parts[cause])}
        for cause, cost in sorted(costs.items(), key=lambda pair: -pair[1])
        if cost or (cause == "cache_rebuild" and parts[cause])
    ]


def _listed(parts: Breakdown) -> list[CausePart]:
    ordered = sorted(parts.items(), key=lambda pair: (-pair[1].nanodollars, pair[0]))
    return [{"key": key, "usd": usd(amount.nanodollars), "requests": amount.count} for key, amount in ordered if key]


CAUSES = Report(
    "causes",
    causes,
    "The cost by cause: output, the starting context, what entered it later, and rebuilds of the cache.",
)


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
    """`usd` is for writing it once and reading it ever after, later turns included. Its tokens are an estimate."""

    tokens: int
    usd: str


class LoopCauses:
    def __init__(self, tx: Transaction, realm: str, unit: int, loop_id: int) -> None:
        rows = [row for row in segments_with(tx, realm, "unit", [unit]) if row.loop == loop_id]
        self._paid = Breakdown()
        self._paid_by_call: dict[int, Breakdown] = {}
        self._rebuilds: dict[int, Rebuild | None] = {}
        for row in rows:
            self._paid.add_packed(row.causes)
            context = decode_context(row.context)
            for step, split in row.segment().splits(context):
                add_causes(self._paid_by_call.setdefault(step.id, Breakdown()), split, is_rough=context.is_rough)
                self._rebuilds[step.id] = split.rebuild
        starts = {row.thread: row.start for row in sorted(rows, key=lambda row: -row.start)}
        later = Descendants(tx, realm, starts)
        # The result of a turn's last tool call enters with the next turn's first request.
        asked_here = {result.id for row in rows for step in row.segment().steps for result in step.results}
        entering = [row for row in later.rows if row.loop == loop_id or _follows_one_of(row.context, asked_here)]
        self._tokens: dict[int, int] = {}
        self._result_costs: Counter[int] = Counter()
        for carried in later.results_entered_in(entering):
            self._tokens[carried.entered.result.id] = carried.entered.tokens
            self._result_costs[carried.entered.result.id] += carried.nanodollars

    def of_loop(self) -> list[Cause]:
        return causes_of(self._paid)

    def of_call(self, call: Call) -> CallCauses:
        paid = Breakdown.sum_of([self._paid_by_call.get(call.id, Breakdown())])
        for name, nanodollars in own_causes(call, is_in_a_thread=call.id in self._paid_by_call):
            paid[name].add(Amount(1, nanodollars))
        rebuild = self._rebuilds.get(call.id)
        return {"causes": causes_of(paid), "cache_rebuild": _described(rebuild) if rebuild else None}

    def of_result(self, tool: ToolCall) -> ResultCost | None:
        id = tool.observations[0].digest if tool.observations else 0
        cost = self._result_costs[id]
        return {"tokens": self._tokens[id], "usd": usd(cost)} if cost else None


def _follows_one_of(stored_context: bytes, results: set[int]) -> bool:
    last = decode_context(stored_context).last
    return last is not None and any(result.id in results for result in last.results)


def _described(rebuild: Rebuild) -> CacheRebuild:
    pause_ms = rebuild.pause // MILLISECOND
    return {"reason": rebuild.reason, "tokens": rebuild.tokens, "usd": usd(rebuild.nanodollars), "pause_ms": pause_ms}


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
    select = f"{SELECT_SEGMENTS} FROM segments s WHERE s.realm = ? AND s.thread = ?"
    found = view.tx.rows_of_each(view.realms, select, [EACH_REALM, main_thread(query.session).id])
    first = min((realm for realm, *_ in found), default=None)
    rows = [SegmentRow(*columns) for realm, *columns in found if realm == first]
    points = list(_points(sorted(rows, key=attrgetter("position"))))
    every = -(-len(points) // _MOST_POINTS)
    marked = {point["request"] for point in points if point["cache_rebuild"] or point["compacted"]}
    marked |= {point["request"] - 1 for point in points if point["compacted"]} | {1, len(points)}
    kept = [point for point in points if point["request"] % every == 0 or point["request"] in marked]
    return {"requests": len(points), "points": kept, "pending": view.pending}


def _points(rows: Sequence[SegmentRow]) -> Iterator[ContextPoint]:
    number = 0
    for row in rows:
        context = decode_context(row.context)
        for step, split in row.segment().splits(context):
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
