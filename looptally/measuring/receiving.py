"""A receiver for one command, on a thread of this process. It takes exports on a free port, and shows nothing."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from looptally.places import local_address
from mapping.filter.names import Keep
from mapping.model.record import Batch
from receiver.access import Access
from receiver.commits import CommitQueue
from receiver.otlp.ingest import Receiver
from receiver.otlp.over_http import OtlpHttp
from receiver.refusals import Refusal
from storage.store import Store

_DRAIN_SECONDS = 2


class RefusalCount:
    """Kept in memory, since the usual reason for a refusal is that the store cannot be written."""

    count = 0

    def stored(self, signal: str, transport: str, batch: Batch, seconds: float) -> None: ...

    def refused(self, refusal: Refusal) -> None:
        self.count += 1


@contextmanager
def receiving(store: Store, keep: Keep, refusals: RefusalCount) -> Iterator[str]:
    """Yield the endpoint. Afterwards, all that was acknowledged is in the store."""
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(CommitQueue(store.write, lambda _: None)) as queue:
        config = uvicorn.Config(
            OtlpHttp(Receiver(queue, keep, Access(), refusals)),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # or a header could name another user's socket as the client
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server, endpoint = uvicorn.Server(config), local_address(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],), name="receiver")
        thread.start()
        try:
            yield endpoint
        finally:
            server.should_exit = True
            thread.join()
