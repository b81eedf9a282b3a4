"""Removes what is older than `--retain`, at start and then every hour."""

import logging
import sys
import time

from receiver.background import BackgroundThread, FailureLog
from storage.store import StoreUpkeep

_PAUSE_SECONDS = 3600
_RETRY_SECONDS = 60
_DAY = 86_400 * 10**9

log = logging.getLogger("looptally")


class Retention(BackgroundThread):
    """A clock that jumps ahead must not erase everything, so only elapsed time and newer records move the cut-off."""

    def __init__(self, store: StoreUpkeep, seconds: int) -> None:
        self._store, self._seconds = store, seconds
        self._believed = store.last_known_time(time.time_ns(), counting_writes=False) or time.time_ns()
        self._believed_at = _time_awake_or_asleep()
        self.first_cut_off = max(0, self._believed - seconds * 10**9)
        super().__init__("retention")

    def _run(self) -> None:
        failures, unscrubbed = FailureLog("old records are not removed just now: %s"), False
        while not self._closing.is_set():
            pause = min(_PAUSE_SECONDS, self._seconds)
            try:
                erased = self._store.prune(max(0, self._now() - self._seconds * 10**9), stopping=self._closing.is_set)
                if erased.records or erased.points:
                    log.info("removed %d records and %d counter points by --retain", erased.records, erased.points)
                    unscrubbed = True
                if unscrubbed:
                    self._store.scrub(while_serving=True)
                    unscrubbed = False
                failures.worked()
            except Exception as error:
                failures.failed(error)
                pause, unscrubbed = _RETRY_SECONDS, True
            self._closing.wait(pause)

    def _now(self) -> int:
        clock, elapsed = time.time_ns(), _time_awake_or_asleep() - self._believed_at
        self._store.advance_trusted_time(min(clock, self._believed + elapsed))
        self._believed = self._store.last_known_time(clock, counting_writes=False) or clock
        self._believed_at += elapsed
        if clock - self._believed > _DAY:
            days = (clock - self._believed) // _DAY
            log.warning("the clock is %d days past all that the store knows; --retain waits for a newer record", days)
        return self._believed


def _time_awake_or_asleep() -> int:
    """On Linux and macOS, `time.monotonic` stands still while a laptop sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    return time.monotonic_ns()
