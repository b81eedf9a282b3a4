"""Why one loop cost what it did: its causes, each request's, and what each tool call's result went on to cost."""

from collections import Counter

from typing_extensions import TypedDict

from mapping.model.durations import MILLISECOND
from storage.engines.protocol import Transaction
from storage.ledger.calls import Call
from storage.ledger.causes.breakdown import Amount, Breakdown
from storage.ledger.causes.context import Rebuild
from storage.ledger.causes.cutting import own_causes
from storage.ledger.causes.stretches import add_causes
from storage.ledger.tool_calls import ToolCall
from storage.reports.carrying import Descendants
from storage.reports.causes import Cause, causes_of
from storage.reports.totals import usd
from storage.updating.stretch_rows import decode_context, stretches_with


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
        rows = [row for row in stretches_with(tx, realm, "unit", [unit]) if row.loop == loop_id]
        self._paid = Breakdown()
        self._paid_by_call: dict[int, Breakdown] = {}
        self._rebuilds: dict[int, Rebuild | None] = {}
        for row in rows:
            self._paid.add_packed(row.causes)
            context = decode_context(row.context)
            for step, split in row.stretch().splits(context):
                add_causes(self._paid_by_call.setdefault(step.id, Breakdown()), split, is_rough=context.is_rough)
                self._rebuilds[step.id] = split.rebuild
        starts = {row.thread: row.start for row in sorted(rows, key=lambda row: -row.start)}
        later = Descendants(tx, realm, starts)
        # The result of a turn's last tool call enters with the next turn's first request.
        asked_here = {result.id for row in rows for step in row.stretch().steps for result in step.results}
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
