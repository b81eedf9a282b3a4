"""The server's background work on the store: folding new records into the ledger, and removing old ones."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import DAY, SECOND
from receiver.background import BackgroundThread, FailureLog
from storage.errors import StoreError
from storage.store import BULK_RECORDS_A_STEP, RECORDS_A_STEP, BaseStore, StoreUpkeep, Wanted

_PAUSE_SECONDS = 1.0
_BULK_COMMIT = 256
_BACKLOG_WORTH_A_STEP = BULK_RECORDS_A_STEP // 2
_PRUNE_RETRY_SECONDS = 60

log = logging.getLogger("looptally")


class BackgroundUpdater(BackgroundThread):
    """Folds the batches that are due. The others are folded too while that is cheap, or once too many records wait.

    Several receivers can store faster than one of them folds. So commits pause while a realm has more than
    `max_backlog` records to fold. `hold_seconds` keeps a pause within a client's timeout.
    """

    def __init__(self, store: BaseStore, max_backlog: int = 80_000, hold_seconds: float = 4.0) -> None:
        self._store, self._max_backlog, self._hold_seconds = store, max_backlog, hold_seconds
        self._written_since_fold = self._written_since_check = 0
        self._rounds = 0  # a change tells the thread that `notice` has folded meanwhile
        self.failures = FailureLog("%s; totals are behind until it works again")
        super().__init__("ledger")

    def notice(self, records: int) -> None:
        """The commit queue calls this after its replies. Under bulk load, the fold runs here, on the queue's thread.

        The ledger then cannot fall behind, and two busy threads would cost a third more CPU than one.
        """
        self._written_since_fold += records
        if records >= _BULK_COMMIT and self._written_since_fold >= max(_BACKLOG_WORTH_A_STEP, self._store.largest_unit):
            self._fold(BULK_RECORDS_A_STEP)
        self._written_since_check += records
        if self._written_since_check >= self._max_backlog // 10:
            self._hold_senders_while_behind()

    def _hold_senders_while_behind(self) -> None:
        """The next commit waits for this. A ledger that cannot be folded at all is no reason to lose exports."""
        deadline = time.monotonic() + self._hold_seconds
        with suppress(StoreError):
            while self._store.longest_queue() > self._max_backlog and self._fold(BULK_RECORDS_A_STEP):
                if time.monotonic() > deadline or self._closing.is_set():
                    return
        self._written_since_check = 0

    def _run(self) -> None:
        with suppress(StoreError):
            if left := self._store.left_to_rebuild():
                log.info("rebuilding the ledger: %d records to read; /status shows how many are left", left)
        pause, rounds = 0.0, self._rounds
        while not self._closing.wait(pause):
            is_behind = rounds == self._rounds and self._fold(RECORDS_A_STEP, self._due_by())
            # What arrives meanwhile waits for the next round, so that it is folded in larger steps.
            pause, rounds = 0.05 if is_behind else _PAUSE_SECONDS, self._rounds

    def _due_by(self) -> int:
        with suppress(Exception):  # the fold meets the same failure, and reports it
            if self._store.is_rested or self._store.longest_queue() > self._max_backlog // 2:
                return MAX_TIME
        return time.time_ns()

    def _fold(self, records_a_step: int, due_by: int = MAX_TIME) -> bool:
        """Return whether records are left to fold."""
        self._written_since_fold = 0
        self._rounds += 1
        try:
            left = self._store.catch_up(seconds=1.0, records_a_step=records_a_step, wanted=Wanted(due_by=due_by))
        except Exception as error:
            self.failures.failed(error)
            return False
        self.failures.worked()
        return left > 0


def uptime_with_sleep() -> int:
    """On Linux and macOS, `time.monotonic` stands still while a laptop sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    return time.monotonic_ns()


class Retention(BackgroundThread):
    """Removes what is older than `--retain`, at start and then every hour.

    A clock that jumps ahead must not erase everything, so only elapsed time and newer records move the cut-off.
    """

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
                pause, needs_scrub = _PRUNE_RETRY_SECONDS, True
            self._closing.wait(pause)

    def _now(self) -> int:
        clock, elapsed = time.time_ns(), self._uptime() - self._uptime_at_trusted_time
        self._store.advance_trusted_time(min(clock, self._trusted_time + elapsed))
        self._trusted_time = self._store.last_known_time(clock, counting_writes=False) or clock
        self._uptime_at_trusted_time += elapsed
        if days := (clock - self._trusted_time) // DAY:
            log.warning("the clock is %d days past all that the store knows; --retain waits for a newer record", days)
        return self._trusted_time
