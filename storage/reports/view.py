"""What a report is made from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from storage.engines.protocol import Transaction
from storage.reports.answers import Timestamp


class ForwardStatus(TypedDict):
    destination: str  # scheme, host and port only, since a path or query may hold a key
    pending_spans: int | None  # of all receivers on the store; null while the store cannot be read
    lag_seconds: float | None  # how long the oldest of them has waited
    sent_spans: int  # by this process
    rejected_spans: int  # by this process: the destination will never take them
    counted_since: Timestamp  # the start of this process
    last_error: str | None  # null once it works again


class Rejections(NamedTuple):
    spans: int
    last: int


class Server(NamedTuple):
    """The last two are for a reader of every realm alone."""

    engine: str
    size: Callable[[], int | None] | None
    forwarding: Callable[[], ForwardStatus] | None


class View(NamedTuple):
    """One snapshot of the realms that a reader asked for and may see."""

    tx: Transaction
    realms: Sequence[str]
    pending: int  # records that were acknowledged and are not counted yet
    server: Server
