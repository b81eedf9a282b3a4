"""Imports the transcripts that are new or have grown: once, or again and again beside a server."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mapping.filter.checks import MAX_TIME
from mapping.filter.names import Keep
from mapping.model import keys
from mapping.model.errors import UserError
from mapping.model.record import Batch, Drop
from receiver.background import BackgroundThread, FailureLog
from receiver.import_writer import ImportWriter, WriteLock
from receiver.transcripts.discovery import Transcript, find_transcripts
from receiver.transcripts.reading import DAMAGE_LISTED, Chunk, last_activity, read_transcript
from receiver.transcripts.selection import assign_realms, file_id, unread
from storage.delivery import Delivery
from storage.store import Store, StoreWriter

_FILES_A_COMMIT = 100
_MIN_PAUSE_SECONDS = 2.0
_MAX_PAUSE_SECONDS = 30.0
# Looking through a large folder is done less often, so that it takes about this share of a core.
_IDLE_SHARE = 0.003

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

    def add(self, other: "ImportReport") -> None:
        self.files_read += other.files_read
        self.unreadable_files += other.unreadable_files
        self.unfinished_files += other.unfinished_files
        self.records_read += other.records_read
        self.records_added += other.records_added
        self.sessions |= other.sessions
        self.dropped += other.dropped
        self.damage = (self.damage + other.damage)[:DAMAGE_LISTED]


class ImportOptions(NamedTuple):
    """What to import, and where to."""

    realm: str
    keep: Keep
    since: int = 0
    until: int = MAX_TIME + 1


def to_be_read(store: StoreWriter, options: ImportOptions, transcripts: Iterable[Transcript]) -> list[Transcript]:
    """The newest come first, so that today's figures are there long before a first import ends."""
    in_range = (transcript for transcript in transcripts if transcript.modified >= options.since)
    return sorted(unread(in_range, store.file_stamps(options.realm), options.keep), key=last_activity, reverse=True)


class TranscriptImport:
    """One pass over some files. Nothing is lost by a StoreError or an interruption: the next pass reads the rest."""

    def __init__(self, store: StoreWriter, options: ImportOptions, write_lock: WriteLock | None = None) -> None:
        self.report = ImportReport()
        self._store, self._options = store, options
        self._delivery = Delivery(options.realm, Batch(), "history")
        self._writer = ImportWriter(store, write_lock)

    def run(self, transcripts: Iterable[Transcript], stopping: Callable[[], bool] = lambda: False) -> ImportReport:
        """The last records are left unfolded, since a turn that is still running would be folded at every line."""
        for chunk in self._chunks(transcripts):
            self._add(chunk)
            if stopping():
                break
        self._commit()
        return self.report

    def _chunks(self, transcripts: Iterable[Transcript]) -> Iterator[Chunk]:
        for transcript in transcripts:
            stored = self._store.file_state(self._options.realm, file_id(transcript))
            try:
                yield from read_transcript(transcript, stored, self._options.keep)
                self.report.files_read += 1
            except FileNotFoundError:
                pass  # Claude Code deletes old transcripts
            except OSError:
                self.report.unreadable_files += 1

    def _add(self, chunk: Chunk) -> None:
        delivery, records = self._delivery, chunk.batch.records
        if self._options.since or self._options.until <= MAX_TIME:
            # No bookmark is left, so that a later import still finds what this one left out.
            records = [item for item in records if self._options.since <= item.time < self._options.until]
        else:
            delivery.files.append(chunk.progress)
        delivery.batch.records += records
        delivery.batch.dropped += chunk.batch.dropped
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
        self._delivery = Delivery(self._options.realm, Batch(), "history")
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
        unreadable_files = 0
        for realm, own in assign_realms(self._store, transcripts, self._realm, log.info).items():
            options = ImportOptions(realm, self._keep)
            changed = to_be_read(self._store, options, own)
            report = TranscriptImport(self._store, options).run(changed, stopping=self._closing.is_set)
            for damage in report.damage:
                log.warning("skipped %s", damage)
            unreadable_files += report.unreadable_files
        return not unreadable_files
