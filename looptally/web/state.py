"""What the routes need from the running server."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request

from looptally.forwarding import Forwarder
from looptally.readers.reader import LocalReader
from receiver.background import FailureLog
from receiver.otlp.ingest import Receiver
from receiver.spool import SpoolingWriter
from storage.errors import StoreError
from storage.store import Store


@dataclass(frozen=True)
class AppState:
    store: Store
    receiver: Receiver
    spooling: SpoolingWriter | None
    forwarder: Forwarder | None
    failures: dict[str, FailureLog]  # by the reason of their diagnosis
    on_loopback: bool
    titles_folder: Path | None  # Claude Code's folder, if pages may show titles
    is_demo: bool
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
