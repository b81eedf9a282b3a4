"""One loop in full. It is folded again from its records, so its parts take no room in the store."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mapping.canonical import to_json
from storage.delivery import DEFAULT_REALM
from storage.engines.protocol import EACH_REALM, Transaction
from storage.ledger import loops as ledger_loops
from storage.ledger.evidence import StoredRecord
from storage.ledger.fold import Ledger, fold
from storage.ledger.links import links_of, loop_id
from storage.prices.pricing import Pricing
from storage.reports import cursors
from storage.reports.causes import CallCauses, Cause, LoopCauses, ResultCost
from storage.reports.loop_work import CallDetail, LoopWork, Subagent, ToolCallDetail
from storage.reports.loops import Loop, describe, hex_id
from storage.reports.parameters import LoopLookup, NotFoundError
from storage.reports.records import Event, Span
from storage.reports.report import ReadContext, Report
from storage.updating.units import load_units

_ID = re.compile(r"[0-9a-f]{16}")
_START_OF_ID = re.compile(r"[0-9a-f]{8,15}")


_COSTLIEST_RESULTS = 5


class ExplainedCall(CallDetail, CallCauses):
    pass


class ExplainedToolCall(ToolCallDetail):
    result: ResultCost | None


class CostlyResult(ResultCost):
    tool_call_id: str
    name: str


class _Found(NamedTuple):
    realm: str
    unit: int
    ledger: Ledger
    loop: ledger_loops.Loop


class LoopDetail(Loop):
    """`next_cursor` pages all five lists together. Spans and events are canonical records with an `id`."""

    causes: list[Cause]
    costliest_results: list[CostlyResult]
    calls: list[ExplainedCall]
    tool_calls: list[ExplainedToolCall]
    subagents: list[Subagent]
    spans: list[Span]
    events: list[Event]
    next_cursor: str | None
    pending: int


def loop_detail(view: ReadContext, query: LoopLookup) -> LoopDetail:
    id = query.id
    start = cursors.offset(query)
    realm, unit, ledger, loop = _find(
        view.tx, view.realms, _whole_id(view.tx, view.realms, id) if _START_OF_ID.fullmatch(id) else id
    )
    work = LoopWork(loop, ledger.tree)
    why = LoopCauses(view.tx, realm, unit, loop_id(realm, loop.summary.link))
    tool_calls: list[ExplainedToolCall] = [
        {**work.tool_call(tool), "result": why.of_result(tool)} for tool in work.tools
    ]
    spans = [stored for stored in loop.group.members if stored.record.end]
    events = [stored for stored in loop.group.members if not stored.record.end]
    longest = max(len(loop.calls), len(work.tools), len(spans), len(events))
    page = slice(start, start + query.limit)
    return {
        **describe(view.tx, [(realm, loop.summary)])[0],
        "causes": why.of_loop(),
        "costliest_results": _costliest(tool_calls),
        "calls": [{**work.call(call), **why.of_call(call)} for call in loop.calls[page]],
        "tool_calls": tool_calls[page],
        "subagents": work.subagents()[page],
        "spans": [_canonical(stored) for stored in spans[page]],
        "events": [_canonical(stored) for stored in events[page]],
        "next_cursor": cursors.encode(page.stop) if page.stop < longest else None,
        "pending": view.pending,
    }


def _costliest(tool_calls: Sequence[ExplainedToolCall]) -> list[CostlyResult]:
    results: list[CostlyResult] = [
        {"tool_call_id": tool["id"], "name": tool["name"], **result}
        for tool in tool_calls
        if (result := tool["result"])
    ]
    return sorted(results, key=lambda result: -float(result["usd"]))[:_COSTLIEST_RESULTS]


def _canonical(stored: StoredRecord) -> Any:
    return {"id": hex_id(stored.digest), **to_json(stored.record), "conflicting": stored.conflicted}


def _whole_id(tx: Transaction, realms: Sequence[str], start: str) -> str:
    ends = [_number(start.ljust(16, digit)) for digit in "0f"]
    sql = "SELECT id FROM loops WHERE realm = ? AND id >= ? AND id <= ? LIMIT 2"
    found = {id for _, id in tx.rows_of_each(realms, sql, [EACH_REALM, *ends])}
    if len(found) != 1:
        raise NotFoundError("no single loop has an id that starts so")
    return hex_id(found.pop())


def _number(id: str) -> int:
    return int.from_bytes(bytes.fromhex(id), signed=True)


def _find(tx: Transaction, realms: Sequence[str], id: str) -> _Found:
    """An id is one of the loop's links, so it still leads there after the loop has merged and taken another id."""
    # The default realm may have been moved into another since the id was shown.
    shown_in = [*((realm, realm) for realm in realms), *((realm, DEFAULT_REALM) for realm in realms)]
    sought = [(realm, loop_id(former, _number(id))) for realm, former in dict.fromkeys(shown_in) if _ID.fullmatch(id)]
    chosen, parameters = tx.integers(("link",), list({(link,) for _, link in sought}))
    select = f"SELECT link, unit FROM links WHERE realm = ? AND link IN {chosen}"
    linked = tx.rows_of_each(realms, select, [EACH_REALM, *parameters])
    for realm, link in sought:
        units = [unit for *key, unit in linked if key == [realm, link]]
        pricing = Pricing(tx, realm, stored_only=True)
        ledgers = {unit.id: fold(unit.members, pricing) for unit in load_units(tx, realm, units)}
        candidates = [_Found(realm, unit, ledger, loop) for unit, ledger in ledgers.items() for loop in ledger.loops]
        matches = [each for each in candidates if each.loop.summary.link == link]
        if matches := matches or [each for each in candidates if _has_link(each.loop, link)]:
            return matches[0]
    raise NotFoundError("there is no loop with this id")


def _has_link(loop: ledger_loops.Loop, link: int) -> bool:
    readings = (reading for member in loop.group.members for reading in (member, *member.other_readings))
    return any(link in links_of(reading).shared for reading in readings)


LOOP = Report(
    "loops/{id}",
    loop_detail,
    "One turn with its calls, tool calls, subagents and records. An id keeps resolving after loops merge.",
)
