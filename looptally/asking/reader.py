"""The one way to ask for a report, of a store or of a server."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from storage.reports import table as reports
from storage.reports.loop_detail import LoopDetail
from storage.reports.loops import Loop, Loops
from storage.reports.parameters import MAX_LIMIT, LoopLookup, LoopsQuery
from storage.reports.table import A, Q, Report


class Reader(Protocol):
    location: str  # where the answers come from; safe to print

    def ask(self, report: Report[Q, A], query: Q) -> A:
        """Raises UserError: a StoreError, a ParameterError or a NotFoundError where it is one of those."""


def whole_loop(reader: Reader, id: str, realms: Sequence[str] = ()) -> LoopDetail:
    """A store gives it at once, and a server in pages."""
    query = LoopLookup(id=id, realm=list(realms), limit=sys.maxsize)
    loop = reader.ask(reports.LOOP, query)
    while loop["next_cursor"]:
        page = reader.ask(reports.LOOP, replace(query, cursor=loop["next_cursor"]))
        for name in ("calls", "tool_calls", "subagents", "spans", "events"):
            loop[name].extend(page[name])  # type: ignore[arg-type]
        loop["next_cursor"] = page["next_cursor"]
    return loop


def many_loops(reader: Reader, query: LoopsQuery, limit: int | None, is_wanted: Callable[[Loop], bool] = bool) -> Loops:
    """Join pages into one answer. With no limit, it holds them all."""
    items: list[Loop] = []
    cursor = None
    while True:
        size = MAX_LIMIT if limit is None else min(limit - len(items), MAX_LIMIT)
        page = reader.ask(reports.LOOPS, replace(query, limit=size, cursor=cursor))
        items += filter(is_wanted, page["items"])
        cursor = page["next_cursor"]
        if cursor is None or len(items) == limit:
            return {**page, "items": items}
