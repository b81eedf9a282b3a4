"""What the routes need from the running server."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from starlette.requests import Request

from looptally.answers import Answers
from looptally.forwarding.status import ForwardStatus
from receiver.ingest import Receiver
from storage.store import Store
from storage.writer import Writer


@dataclass(frozen=True)
class Site:
    store: Store
    writer: Writer
    receiver: Receiver
    on_loopback: bool
    render_metrics: Callable[[], bytes]
    forwarding: Callable[[], ForwardStatus] | None = None
    titles_folder: Path | None = None  # Claude Code's folder, if pages may show titles
    is_demo: bool = False


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def answers_for(request: Request) -> Answers:
    """The gate has put the reader's realms on the request. A route that it leaves open has none, and fails here."""
    site = site_of(request)
    return Answers(site.store, request.state.readable, site.forwarding)
