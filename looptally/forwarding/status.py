"""What forwarding says about itself. Nothing here is secret."""

from typing_extensions import TypedDict


class ForwardStatus(TypedDict):
    destination: str  # scheme, host and port only, since a path or query may hold a key
    pending_spans: int | None  # of all receivers on the store; null while the store cannot be read
    lag_seconds: float | None  # how long the oldest of them has waited
    sent_spans: int  # by this process
    rejected_spans: int  # by this process: the destination will never take them
    last_error: str | None  # null once it works again
