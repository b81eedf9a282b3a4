"""Removes what is older than `--retain`, at start and then every hour."""

import logging
import threading
import time

from storage.database import StoreError
from storage.store import Store

_PAUSE_SECONDS = 3600
_RETRY_SECONDS = 60

log = logging.getLogger("looptally")


class Retention:
    def __init__(self, store: Store, seconds: int) -> None:
        self._store, self._seconds = store, seconds
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="retention", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        # Counted on from the start, so that a clock that jumps ahead cannot make everything old at once.
        started, started_at = time.time_ns(), time.monotonic_ns()
        unscrubbed = False
        while not self._closing.is_set():
            pause = min(_PAUSE_SECONDS, self._seconds)
            now = min(time.time_ns(), started + 2 * (time.monotonic_ns() - started_at))
            try:
                erased = self._store.prune(max(0, now - self._seconds * 10**9), stopping=self._closing.is_set)
                if erased.records or erased.points:
                    log.info("removed %d records and %d counter points by --retain", erased.records, erased.points)
                    unscrubbed = True
                if unscrubbed:
                    self._store.database.scrub(while_serving=True)
                    unscrubbed = False
            except StoreError as error:
                log.error("old records are not removed just now: %s", error)
                pause, unscrubbed = _RETRY_SECONDS, True
            self._closing.wait(pause)
