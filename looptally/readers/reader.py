"""The one way to ask for a report, of a store or of a server."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from mapping.model.durations import SECOND
from storage.reports.parameters import LoopLookup, ParameterError, Query
from storage.reports.report import A, Q, Report
from storage.reports.usage import LABELS
from storage.store import StoreReader, Wanted

# How long an answer waits for the ledger to count what has arrived.
CATCH_UP_SECONDS = 2.0
_OVERDUE = 5 * SECOND


class Reader(Protocol):
    location: str  # where the answers come from; safe to print

    def ask(self, report: Report[Q, A], query: Q) -> A:
        """Raises a UserError, such as a StoreError, a ParameterError or a NotFoundError."""


class LocalReader:
    """A store's answers, limited to the realms that one reader may see."""

    def __init__(
        self,
        store: StoreReader,
        readable: Sequence[str] | None = None,
        spooled: Callable[[Sequence[str] | None], int] = lambda realms: 0,
        *,
        kept_labels: Sequence[str] = (),
        waits_once: bool = False,
        is_refresh: bool = False,
    ) -> None:
        """`readable` is None for every realm. A page asks several questions, and so `waits_once` for the ledger.

        When a page refreshes itself, only a single loop is brought up to date, and only what is overdue is pending.
        """
        self._store, self._readable, self._waits_once = store, readable, waits_once
        self._spooled, self._kept_labels, self._is_refresh = spooled, kept_labels, is_refresh
        self._pending: dict[tuple[tuple[str, ...], Wanted], int] = {}
        self.location = store.location

    def ask(self, report: Report[Q, A], query: Q) -> A:
        # A record leaves the spool only once it is stored, so the spool is read first. Its realm may be a new one.
        asked = [realm for realm in query.realm if self._readable is None or realm in self._readable]
        spooled = self._spooled(asked if query.realm else self._readable)
        realms = tuple(realm for realm in self.realms() if not query.realm or realm in asked)
        pending, sees_all = spooled + self._catch_up(report, query, realms), self._readable is None
        # With a misspelt key, an empty answer would read as a job that has not begun.
        if unknown := {label.partition("=")[0] for label in getattr(query, "label", ())} - set(self._kept_labels):
            stored = self._store.ask(LABELS, Query(), self.realms(), pending, sees_all=sees_all)
            if key := min(unknown.difference(stored["keys"]), default=None):
                raise ParameterError("label", f"{key} is neither kept nor stored; `serve --label {key}` would keep it")
        return self._store.ask(report, query, realms, pending, sees_all=sees_all)

    def _catch_up(self, report: Report[Q, A], query: Q, realms: tuple[str, ...]) -> int:
        if not query.forces_fold():
            return self._store.backlog(realms)
        if self._is_refresh and not isinstance(query, LoopLookup):
            return self._store.backlog(realms, Wanted(due_by=time.time_ns() - _OVERDUE))
        wanted = self._store.needed_by(report, query, realms)
        if not self._waits_once or (realms, wanted) not in self._pending:
            self._pending[realms, wanted] = self._store.pending_after(CATCH_UP_SECONDS, realms, wanted)
        return self._pending[realms, wanted]

    def revision(self) -> str:
        """Return a text that changes whenever records arrive or are folded. The call is cheap, and does not wait."""
        realms = self.realms()
        return f"{sum(self._store.revisions(realms).values())}+{self._store.backlog(realms)}"

    def realms(self) -> list[str]:
        return [realm for realm in self._store.realms() if self._readable is None or realm in self._readable]
