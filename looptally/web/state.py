"""What the routes need from the running server."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request

from looptally.readers.reader import LocalReader
from receiver.background import FailureLog
from receiver.commits import CommitQueue
from receiver.otlp.ingest import Receiver
from receiver.spool import SpoolingWriter
from storage.errors import StoreError
from storage.reports.report import ForwardStatus, Rejections
from storage.store import Store


@dataclass(frozen=True)
class AppState:
    store: Store
    commits: CommitQueue
    receiver: Receiver
    on_loopback: bool
    render_metrics: Callable[[], bytes]
    forwarding: Callable[[], ForwardStatus] | None = None
    spooling: SpoolingWriter | None = None
    titles_folder: Path | None = None  # Claude Code's folder, if pages may show titles
    is_demo: bool = False
    failures: dict[str, FailureLog] = field(default_factory=dict)  # by the reason of their diagnosis
    rejections: Mapping[str, Rejections] = field(default_factory=dict)  # of forwarded spans, by reason
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def spooled(self, realms: Sequence[str] | None) -> int:
        """Return how many records wait in the spool for these realms, or for all."""
        with suppress(StoreError):
            waiting = self.spooling.spool.records() if self.spooling else {}
            return sum(records for realm, records in waiting.items() if realms is None or realm in realms)
        return 0


def state_of(request: Request) -> AppState:
    state: AppState = request.app.state.shared
    return state


def reader_for(request: Request, *, waits_once: bool = False) -> LocalReader:
    """`AccessMiddleware` has put the readable realms on the request. An open route has none, and fails here."""
    state = state_of(request)
    return LocalReader(
        state.store,
        request.state.readable,
        state.spooled,
        kept_labels=state.receiver.keep.labels,
        waits_once=waits_once,
        is_refresh=waits_once and "x-revision" in request.headers,
    )
