"""Keeps importing transcripts as they grow, so that an outage heals by itself."""

import logging
import time
from pathlib import Path

from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.background import BackgroundThread, FailureLog
from receiver.transcripts.discovery import Transcript, find_transcripts
from receiver.transcripts.importer import Order, TranscriptImport, to_be_read
from receiver.transcripts.realm import assign_realms
from storage.store import Store

_MIN_PAUSE_SECONDS = 2.0
_MAX_PAUSE_SECONDS = 30.0
# Looking through a large folder is done less often, so that it takes about this share of a core.
_IDLE_SHARE = 0.003

log = logging.getLogger("looptally")


class TranscriptFollower(BackgroundThread):
    def __init__(self, store: Store, claude_folder: Path, realm: str, keep: Keep) -> None:
        self._store, self._claude_folder, self._realm, self._keep = store, claude_folder, realm, keep
        self.failures = FailureLog("transcripts are not imported just now: %s")
        super().__init__("transcripts")

    def _run(self) -> None:
        imported: list[Transcript] = []
        is_first_look = True
        while not self._closing.is_set():
            started = time.thread_time()
            transcripts, unreadable_folders = find_transcripts(self._claude_folder)
            pause = (time.thread_time() - started) / _IDLE_SHARE
            if is_first_look and not transcripts:
                log.warning("no transcripts are in %s yet; --claude-dir names another folder", self._claude_folder)
            is_first_look = False
            try:
                if transcripts != imported and self._import(transcripts):
                    imported = transcripts
                if unreadable_folders or transcripts != imported:
                    raise UserError("some files or folders cannot be read; check their permissions")
                self.failures.worked()
            except Exception as error:
                self.failures.failed(error)
            self._closing.wait(min(max(pause, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS))

    def _import(self, transcripts: list[Transcript]) -> bool:
        """Return whether every file could be read."""
        unreadable_files = 0
        for realm, own in assign_realms(self._store, transcripts, self._realm, log.info).items():
            order = Order(realm, self._keep)
            job = TranscriptImport(self._store, order)
            job.run(to_be_read(self._store, order, own), stopping=self._closing.is_set)
            for damage in job.report.damage:
                log.warning("skipped %s", damage)
            unreadable_files += job.report.unreadable_files
        return not unreadable_files
