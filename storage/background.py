"""Folds in the background, so that readers rarely have to wait."""

import logging
import threading

from storage.database import StoreError
from storage.folder import Folder

_PAUSE_SECONDS = 1.0
# How often to look for what other processes wrote.
_IDLE_SECONDS = 5.0
_MAX_PAUSE_SECONDS = 30.0
_PAUSE_A_RECORD = 0.002
_BACKLOG_WORTH_A_STEP = 4000

log = logging.getLogger("looptally")


class BackgroundFolder:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._written = 0
        self._wake, self._hurry = threading.Event(), threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="folder", daemon=True)
        self._thread.start()

    def notice(self, records: int) -> None:
        self._written += records
        if records:
            self._wake.set()
        if self._written >= max(_BACKLOG_WORTH_A_STEP, self._folder.largest_unit):
            self._hurry.set()

    def close(self) -> None:
        """What is left stays marked for the next reader."""
        self._closing = True
        self._wake.set()
        self._hurry.set()
        self._thread.join()

    def _run(self) -> None:
        failure = None
        while not self._closing:
            self._written = 0
            try:
                # What arrives meanwhile waits for the next round, so that it is folded in larger steps.
                if self._folder.settle(seconds=1.0):
                    self._hurry.wait(0.05)
                    continue
                failure = None
            except Exception as error:
                # A library's text could quote a record.
                reason = str(error) if isinstance(error, StoreError) else f"folding failed with {type(error).__name__}"
                if reason != failure:
                    log.error("%s; totals are behind until it works again", reason)
                failure = reason
            self._wake.wait(_IDLE_SECONDS)
            self._wake.clear()
            # A huge unit is refolded less often. A reader does not wait for this pause: it folds for itself.
            self._hurry.wait(min(_MAX_PAUSE_SECONDS, _PAUSE_SECONDS + self._folder.largest_unit * _PAUSE_A_RECORD))
            self._hurry.clear()
