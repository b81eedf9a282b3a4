"""The one way to ask for a report, of a store or of a server."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from storage.reports.loop_detail import LOOP, LoopDetail
from storage.reports.loops import LOOPS, Loop, Loops
from storage.reports.parameters import MAX_LIMIT, LoopLookup, LoopsQuery
from storage.reports.report import A, ForwardStatus, Q, Report
from storage.store import StoreReader

# How long an answer waits for the ledger to count what has arrived.
CATCH_UP_SECONDS = 2.0


class Reader(Protocol):
    location: str  # where the answers come from; safe to print

    def ask(self, report: Report[Q, A], query: Q) -> A:
        """Raises a UserError, such as a StoreError, a ParameterError or a NotFoundError."""


def whole_loop(reader: Reader, id: str, realms: Sequence[str] = ()) -> LoopDetail:
    """Return a loop with its nested lists complete. A server gives the lists in pages."""
    query = LoopLookup(id=id, realm=list(realms), limit=sys.maxsize)
    loop = reader.ask(LOOP, query)
    while loop["next_cursor"]:
        page = reader.ask(LOOP, replace(query, cursor=loop["next_cursor"]))
        for name in ("calls", "tool_calls", "subagents", "spans", "events"):
            loop[name].extend(page[name])  # type: ignore[arg-type]
        loop["next_cursor"] = page["next_cursor"]
    return loop


def many_loops(reader: Reader, query: LoopsQuery, limit: int | None, is_wanted: Callable[[Loop], bool] = bool) -> Loops:
    """Join pages into one answer. With no limit, the answer has every loop."""
    items: list[Loop] = []
    cursor = None
    while True:
        size = MAX_LIMIT if limit is None else min(limit - len(items), MAX_LIMIT)
        page = reader.ask(LOOPS, replace(query, limit=size, cursor=cursor))
        items += filter(is_wanted, page["items"])
        cursor = page["next_cursor"]
        if cursor is None or len(items) == limit:
            return {**page, "items": items}


class LocalReader:
    """A store's answers, limited to the realms that one reader may see."""

    def __init__(
        self,
        store: StoreReader,
        readable: Sequence[str] | None = None,
        forwarding: Callable[[], ForwardStatus] | None = None,
        *,
        waits_once: bool = False,
    ) -> None:
        """`readable` is None for every realm. A page asks several questions, and so `waits_once` for the ledger."""
        self._store, self._readable, self._forwarding, self._waits_once = store, readable, forwarding, waits_once
        self._pending: dict[tuple[str, ...], int] = {}
        self.location = store.location

    def ask(self, report: Report[Q, A], query: Q) -> A:
        realms = tuple(realm for realm in self.realms() if not query.realm or realm in query.realm)
        if not self._waits_once or realms not in self._pending:
            self._pending[realms] = self._store.pending_after(CATCH_UP_SECONDS, realms)
        sees_all = self._readable is None
        return self._store.ask(
            report, query, realms, self._pending[realms], sees_all=sees_all, forwarding=self._forwarding
        )

    def revision(self) -> int:
        """Return a number that changes whenever the ledger does. The call is cheap, and does not wait."""
        return sum(self._store.revisions(self.realms()).values())

    def realms(self) -> list[str]:
        return [realm for realm in self._store.realms() if self._readable is None or realm in self._readable]
