"""Imports the transcripts that are new or have grown: once, or again and again beside a server."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from mapping.filter.checks import MAX_TIME
from mapping.filter.names import Keep
from mapping.model import keys
from mapping.model.errors import UserError
from mapping.model.record import Batch, Drop
from receiver.background import BackgroundThread, FailureLog
from receiver.import_writer import ImportWriter, is_beside_a_receiver
from receiver.transcripts.discovery import Transcript, find_transcripts
from receiver.transcripts.parallel import read_in_another_process
from receiver.transcripts.reading import DAMAGE_LISTED, Bookmarked, Chunk, last_activity, read_all
from receiver.transcripts.selection import assign_realms, file_id, unread
from storage.delivery import Delivery
from storage.store import Store, StoreWriter

_FILES_A_COMMIT = 100
# The start of a process costs as much time as reading 16 MiB.
_BYTES_WORTH_A_PROCESS = 64 * 2**20
_MIN_PAUSE_SECONDS = 2.0
_MAX_PAUSE_SECONDS = 30.0
# Looking through a large folder is done less often, so that it takes about this share of a core.
_IDLE_SHARE = 0.003

# A progress display takes the number of bytes to read, and yields a function that advances the display.
Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]

log = logging.getLogger("looptally")


@dataclass
class ImportReport:
    files_read: int = 0
    unreadable_files: int = 0
    unfinished_files: int = 0
    records_read: int = 0
    records_added: int = 0
    sessions: set[str] = field(default_factory=set)
    dropped: Counter[Drop] = field(default_factory=Counter)
    damage: list[str] = field(default_factory=list)  # the first few; `dropped` counts them all


class TranscriptImport:
    """One pass over some files. Nothing is lost by a StoreError or an interruption: the next pass reads the rest."""

    def __init__(self, store: StoreWriter, keep: Keep, since: int = 0, until: int = MAX_TIME + 1) -> None:
        self.report = ImportReport()
        self._store, self._keep, self._since, self._until = store, keep, since, until
        self._writer = ImportWriter(store)

    def run(
        self,
        by_realm: Mapping[str, Sequence[Transcript]],
        progress: Progress = lambda size: nullcontext(lambda size: None),
        stopping: Callable[[], bool] = lambda: False,
    ) -> ImportReport:
        """The last records are left unfolded, since a turn that is still running would be folded at every line."""
        for realm, own in by_realm.items():
            self._delivery = Delivery(realm, Batch(), "history")
            in_range, stamps = (each for each in own if each.modified >= self._since), self._store.file_stamps(realm)
            # The newest come first, so that today's figures are there long before a first import ends.
            transcripts = sorted(unread(in_range, stamps, self._keep), key=last_activity, reverse=True)
            files = (Bookmarked(each, self._store.file_state(realm, file_id(each))) for each in transcripts)
            # Of a known file, mostly just the last lines are read.
            new_bytes = sum(each.size for each in transcripts if file_id(each) not in stamps)
            is_large = new_bytes >= _BYTES_WORTH_A_PROCESS and not is_beside_a_receiver(self._store)
            with progress(sum(each.size for each in transcripts)) as advance:
                for chunk in (read_in_another_process if is_large else read_all)(files, self._keep):
                    if chunk is None:
                        self.report.unreadable_files += 1
                    else:
                        self._add(chunk)
                        advance(chunk.size)
                    if stopping():
                        break
            self._commit()
        return self.report

    def _add(self, chunk: Chunk) -> None:
        delivery, records = self._delivery, chunk.batch.records
        if self._since or self._until <= MAX_TIME:
            # No bookmark is left, so that a later import still finds what this one left out.
            records = [item for item in records if self._since <= item.time < self._until]
        else:
            delivery.files.append(chunk.progress)
        delivery.batch.records += records
        delivery.batch.dropped += chunk.batch.dropped
        self.report.files_read += bool(chunk.progress.stamp)
        self.report.unfinished_files += chunk.unfinished
        self.report.damage += chunk.damage[: DAMAGE_LISTED - len(self.report.damage)]
        # A turn that lies in two commits is folded twice, so the end of a file is worth some waiting.
        enough = self._writer.records_a_commit * (1 if chunk.progress.stamp else 2)
        if len(delivery.batch.records) >= enough or len(delivery.files) >= _FILES_A_COMMIT:
            self._commit()

    def _commit(self) -> None:
        delivery, report = self._delivery, self.report
        if not delivery.batch.records and not delivery.files and not delivery.batch.dropped:
            return
        self._delivery = Delivery(delivery.realm, Batch(), "history")
        report.records_read += len(delivery.batch.records)
        report.records_added += self._writer.write(delivery)
        report.dropped += delivery.batch.dropped
        report.sessions.update(filter(None, (item.attributes.get(keys.SESSION) for item in delivery.batch.records)))


class TranscriptFollower(BackgroundThread):
    """Keeps importing transcripts as they grow, so that the hole of an outage fills by itself."""

    def __init__(self, store: Store, claude_folder: Path, realm: str, keep: Keep) -> None:
        self._store, self._claude_folder, self._realm, self._keep = store, claude_folder, realm, keep
        self.failures = FailureLog("transcripts are not imported just now: %s")
        super().__init__("transcripts")

    def _run(self) -> None:
        imported: list[Transcript] = []
        if not find_transcripts(self._claude_folder).transcripts:
            log.warning("no transcripts are in %s yet; --claude-dir names another folder", self._claude_folder)
        while not self._closing.is_set():
            started = time.thread_time()
            transcripts, unreadable_folders = find_transcripts(self._claude_folder)
            pause = (time.thread_time() - started) / _IDLE_SHARE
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
        by_realm = assign_realms(self._store, transcripts, self._realm, log.info)
        report = TranscriptImport(self._store, self._keep).run(by_realm, stopping=self._closing.is_set)
        for damage in report.damage:
            log.warning("skipped %s", damage)
        return not report.unreadable_files
