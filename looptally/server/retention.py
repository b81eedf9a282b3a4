"""Removes what is older than `--retain`, at start and then every hour."""

import logging
import sys
import time
from collections.abc import Callable

from mapping.model.durations import DAY, SECOND
from receiver.background import BackgroundThread, FailureLog
from storage.store import StoreUpkeep

_RETRY_SECONDS = 60

log = logging.getLogger("looptally")


def uptime_with_sleep() -> int:
    """On Linux and macOS, `time.monotonic` stands still while a laptop sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    return time.monotonic_ns()


class Retention(BackgroundThread):
    """A clock that jumps ahead must not erase everything, so only elapsed time and newer records move the cut-off."""

    def __init__(
        self,
        store: StoreUpkeep,
        seconds: int,
        pause_seconds: float = 3600,
        uptime: Callable[[], int] = uptime_with_sleep,
    ) -> None:
        self._store, self._age, self._uptime = store, seconds * SECOND, uptime
        self._pause_seconds = min(pause_seconds, seconds)
        self._trusted_time = store.last_known_time(time.time_ns(), counting_writes=False) or time.time_ns()
        self._uptime_at_trusted_time = uptime()
        self.first_cut_off = max(0, self._trusted_time - self._age)
        super().__init__("retention")

    def _run(self) -> None:
        failures, needs_scrub = FailureLog("old records are not removed just now: %s"), False
        while not self._closing.is_set():
            pause = self._pause_seconds
            try:
                erased = self._store.prune(max(0, self._now() - self._age), stopping=self._closing.is_set)
                if erased.records or erased.points:
                    log.info("removed %d records and %d counter points by --retain", erased.records, erased.points)
                    needs_scrub = True
                if needs_scrub:
                    self._store.scrub(while_serving=True)
                    needs_scrub = False
                failures.worked()
            except Exception as error:
                failures.failed(error)
                pause, needs_scrub = _RETRY_SECONDS, True
            self._closing.wait(pause)

    def _now(self) -> int:
        clock, elapsed = time.time_ns(), self._uptime() - self._uptime_at_trusted_time
        self._store.advance_trusted_time(min(clock, self._trusted_time + elapsed))
        self._trusted_time = self._store.last_known_time(clock, counting_writes=False) or clock
        self._uptime_at_trusted_time += elapsed
        if days := (clock - self._trusted_time) // DAY:
            log.warning("the clock is %d days past all that the store knows; --retain waits for a newer record", days)
        return self._trusted_time
