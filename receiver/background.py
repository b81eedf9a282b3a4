"""A base class for the server's background threads, and a log for their failures."""

import logging
import threading
import time
from abc import ABC, abstractmethod

from mapping.model.errors import UserError

log = logging.getLogger("looptally")


class BackgroundThread(ABC):
    def __init__(self, name: str) -> None:
        """This starts the thread, so a subclass calls it last."""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    @abstractmethod
    def _run(self) -> None:
        """Return soon after `_closing` is set."""


class FailureLog:
    """Logs a failure once for as long as it lasts. `message` has a %s for the reason."""

    def __init__(self, message: str, recovery: str = "") -> None:
        self._message, self._recovery = message, recovery
        self.reason: str | None = None
        self.since = 0

    def failed(self, error: Exception) -> None:
        # A library's text could quote a record or a header.
        reason = str(error) if isinstance(error, UserError) else f"it failed with {type(error).__name__}"
        if not self.reason:
            self.since = time.time_ns()
        if reason != self.reason:
            log.error(self._message, reason)
        self.reason = reason

    def worked(self) -> None:
        if self.reason and self._recovery:
            log.info(self._recovery)
        self.reason = None
