"""One loop in full. It is folded again from its records, so its parts take no room in the store."""

import re
from collections.abc import Sequence
from typing import Any

from mapping.canonical import to_json
from storage.database import Transaction
from storage.ledger import loops as ledger_loops
from storage.ledger.evidence import Seen
from storage.ledger.fold import Ledger, fold
from storage.ledger_change import loop_id
from storage.prices import Estimator
from storage.queries import cursors
from storage.queries.loop_work import CallDetail, LoopWork, Subagent, ToolCallDetail
from storage.queries.loops import Loop, describe, hex_id
from storage.queries.parameters import LoopQuery, NotFoundError
from storage.units import load_units, posts_of

_ID = re.compile(r"[0-9a-f]{16}")
_START_OF_ID = re.compile(r"[0-9a-f]{8,15}")


class LoopDetail(Loop):
    """`next_cursor` pages all five lists together. Spans and events are canonical records with an `id`."""

    calls: list[CallDetail]
    tool_calls: list[ToolCallDetail]
    subagents: list[Subagent]
    spans: list[dict[str, Any]]
    events: list[dict[str, Any]]
    next_cursor: str | None
    pending: int


def loop_detail(
    tx: Transaction, realms: Sequence[str], id: str, query: LoopQuery, pending: int, *, whole: bool = False
) -> LoopDetail:
    start = cursors.offset(query)
    realm, ledger, loop = _find(tx, realms, _whole_id(tx, realms, id) if _START_OF_ID.fullmatch(id) else id)
    work = LoopWork(loop, ledger.tree)
    spans = [seen for seen in loop.group.members if seen.record.end]
    events = [seen for seen in loop.group.members if not seen.record.end]
    longest = max(len(loop.calls), len(work.tools), len(spans), len(events))
    page = slice(None) if whole else slice(start, start + query.limit)
    return {
        **describe(tx, realm, loop.summary),
        "calls": [work.call(call) for call in loop.calls[page]],
        "tool_calls": [work.tool_call(tool) for tool in work.tools[page]],
        "subagents": work.subagents()[page],
        "spans": [_canonical(seen) for seen in spans[page]],
        "events": [_canonical(seen) for seen in events[page]],
        "next_cursor": cursors.encode(page.stop) if not whole and page.stop < longest else None,
        "pending": pending,
    }


def _canonical(seen: Seen) -> dict[str, Any]:
    return {"id": hex_id(seen.digest), **to_json(seen.record), "conflicting": seen.conflicted}


def _whole_id(tx: Transaction, realms: Sequence[str], start: str) -> str:
    ends = [_number(start.ljust(16, digit)) for digit in "0f"]
    sql = "SELECT id FROM loops WHERE realm = ? AND id >= ? AND id <= ? LIMIT 2"
    found = {id for realm in realms for (id,) in tx.rows(sql, [realm, *ends])}
    if len(found) != 1:
        raise NotFoundError("no single loop has an id that starts so")
    return hex_id(found.pop())


def _number(id: str) -> int:
    return int.from_bytes(bytes.fromhex(id), signed=True)


def _find(tx: Transaction, realms: Sequence[str], id: str) -> tuple[str, Ledger, ledger_loops.Loop]:
    """An id is one of the loop's links, so it still leads there after the loop has merged and taken another id."""
    for realm in realms if _ID.fullmatch(id) else ():
        link = loop_id(realm, _number(id))
        units = [unit for (unit,) in tx.rows("SELECT unit FROM links WHERE realm = ? AND link = ?", [realm, link])]
        estimator = Estimator(tx, realm, stored_only=True)
        ledgers = [fold(unit.members, estimator) for unit in load_units(tx, realm, units)]
        candidates = [(ledger, loop) for ledger in ledgers for loop in ledger.loops]
        matches = [pair for pair in candidates if pair[1].summary.link == link]
        matches = matches or [pair for pair in candidates if link in posts_of(pair[1].group.members)]
        if matches:
            return realm, *matches[0]
    raise NotFoundError("there is no loop with this id")
