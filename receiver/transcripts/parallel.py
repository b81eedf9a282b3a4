"""Spreads a large import over several processes, which write one at a time.

Each process reads, maps and folds its own files. Folding is most of the work, so one writer for all would be slower.
"""

import multiprocessing
import os
import signal
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.import_writer import is_beside_a_receiver
from receiver.transcripts.discovery import Transcript
from receiver.transcripts.importer import ImportOptions, ImportReport, TranscriptImport, to_be_read
from receiver.tuning import collect_garbage_rarely
from storage.store import Store

# Start a process only for each 32 MiB: its start costs as much time as reading 16 MiB.
_BYTES_A_PROCESS = 32 * 2**20
# Almost a third of the work is writing, so more processes would only wait for the write lock.
_MOST_PROCESSES = 4
_LOCK_WAIT_SECONDS = 10
# A child may not inherit an open SQLite connection.
_spawning = multiprocessing.get_context("spawn")
# A spawned Python first imports from the folder in which it starts. PYTHONSAFEPATH is no cure, since pipx passes -E.
_START_FOLDER = sysconfig.get_path("stdlib")
# A progress display takes the number of bytes to read, and yields a function that advances the display.
Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]


def import_all(
    store: Store, by_realm: Mapping[str, list[Transcript]], keep: Keep, progress: Progress, *period: int
) -> ImportReport:
    """`period` is a start and an end. After a UserError or an interruption, the next import reads the rest."""
    report = ImportReport()
    for realm, own in by_realm.items():
        options = ImportOptions(realm, keep, *period)
        unread = to_be_read(store, options, own)
        size = sum(transcript.size for transcript in unread)
        processes = min(os.cpu_count() or 1, _MOST_PROCESSES, size // _BYTES_A_PROCESS)
        with progress(size) as advance:
            if processes > 1 and store.location_for_writers and not is_beside_a_receiver(store):
                report.add(import_together(store, options, unread, advance, processes))
            else:
                report.add(TranscriptImport(store, options).run(_with_progress(unread, advance)))
    return report


def _with_progress(transcripts: Sequence[Transcript], advance: Callable[[int], object]) -> Iterator[Transcript]:
    for transcript in transcripts:
        yield transcript
        advance(transcript.size)


def import_together(
    store: Store,
    options: ImportOptions,
    transcripts: Sequence[Transcript],
    advance: Callable[[int], object],
    processes: int,
) -> ImportReport:
    """`processes` includes this one."""
    try:
        folder = Path.cwd()
        with chdir(_START_FOLDER):  # the first lock starts a process that cleans up
            work = _SharedWork(transcripts)
    except OSError:  # such as a read-only /dev/shm, where locks live
        return TranscriptImport(store, options).run(_with_progress(transcripts, advance))
    pipes: list[Any] = []  # their class depends on the system
    workers = []
    try:
        for _ in range(processes - 1):
            from_worker, to_parent = _spawning.Pipe(duplex=False)
            worker = _spawning.Process(
                target=_work, args=(folder, store.location_for_writers, options, work, to_parent)
            )
            with chdir(_START_FOLDER):
                worker.start()
            to_parent.close()
            pipes.append(from_worker)
            workers.append(worker)
        job = TranscriptImport(store, options, work.write_lock)
        report = job.run(work.untaken(advance), stopping=lambda: any(worker.exitcode for worker in workers))
        for pipe in pipes:
            report.add(_report_from(pipe))
        return report
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


class _SharedWork:
    """What the processes share: the next file to take, and the write lock."""

    def __init__(self, transcripts: Sequence[Transcript]) -> None:
        self._transcripts = transcripts
        self._taken, self._writing = _spawning.Value("q"), _spawning.Lock()

    def untaken(self, advance: Callable[[int], object] = lambda size: None) -> Iterator[Transcript]:
        """`advance` is told the sizes of the files that all the processes have taken."""
        shown = 0
        while True:
            with self._taken.get_lock():
                number = self._taken.value
                self._taken.value += 1
            advance(sum(each.size for each in self._transcripts[shown:number]))
            shown = number
            if number >= len(self._transcripts):
                return
            yield self._transcripts[number]

    @contextmanager
    def write_lock(self) -> Iterator[None]:
        """The lock only spares wasted folds, and the store is safe without it. So a killed holder blocks nobody."""
        is_locked = self._writing.acquire(timeout=_LOCK_WAIT_SECONDS)
        try:
            yield
        finally:
            if is_locked:
                self._writing.release()


def _work(folder: Path, location: str, options: ImportOptions, work: _SharedWork, to_parent: Connection) -> None:
    os.chdir(folder)  # the store's path may be relative
    # Ctrl-C reaches the whole group, and the parent handles the signal.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_garbage_rarely()
    parent = multiprocessing.parent_process()
    assert parent is not None
    outcome: ImportReport | str
    try:
        with Store(location) as store:
            job = TranscriptImport(store, options, work.write_lock)
            outcome = job.run(work.untaken(), stopping=lambda: not parent.is_alive())
    except UserError as error:
        outcome = str(error)
    if parent.is_alive():
        to_parent.send(outcome)


def _report_from(pipe: Connection) -> ImportReport:
    try:
        outcome: ImportReport | str = pipe.recv()
    except EOFError:
        outcome = "a process of this import was ended from outside; import again to read the rest"
    if isinstance(outcome, str):
        raise UserError(outcome)
    return outcome
