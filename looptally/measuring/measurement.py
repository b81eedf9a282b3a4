"""Runs a command beside a temporary receiver and store, so that every record in that store is the command's."""

import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import uvicorn

from looptally.claude_code.launch import RunOptions, client_command, find_program, prepare_launch
from looptally.claude_code.settings import Configuration
from looptally.config import claude_folder, default_store, local_address
from looptally.measuring.processes import ClientWatch, run_to_its_end
from looptally.measuring.summary import Hole, Run, Summary, stored_sessions, summarise
from looptally.readers.reader import LocalReader
from looptally.text import warn
from mapping.filter.names import Keep
from mapping.model.durations import MILLISECOND
from mapping.model.errors import UserError
from mapping.model.record import Batch
from receiver.access import Access
from receiver.commits import CommitQueue
from receiver.import_writer import ImportWriter
from receiver.otlp.http import UVICORN_OPTIONS, OtlpHttp
from receiver.otlp.ingest import Receiver
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.importer import TranscriptImport
from receiver.transcripts.selection import realm_for
from storage.delivery import DEFAULT_REALM, Delivery
from storage.store import Store, StoreReader, StoreWriter

_DRAIN_SECONDS = 2
# A client that is killed loses what it has not sent, which is otherwise five seconds' worth.
_PROMPT_EXPORTS = {"OTEL_LOGS_EXPORT_INTERVAL": "1000", "OTEL_TRACES_EXPORT_INTERVAL": "1000"}
_CLIENT_NAMES = ("claude", "claude.exe", "claude.cmd")


@contextmanager
def receiving(store: StoreWriter, keep: Keep) -> Iterator[tuple[str, Receiver]]:
    """Run a receiver on a free port, and yield its endpoint. Afterwards, all that was acknowledged is in the store."""
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(CommitQueue(store.write, lambda _: None)) as queue:
        receiver = Receiver(queue, keep, Access())
        config = uvicorn.Config(OtlpHttp(receiver), timeout_graceful_shutdown=_DRAIN_SECONDS, **UVICORN_OPTIONS)
        server, endpoint = uvicorn.Server(config), local_address(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],), name="receiver")
        thread.start()
        try:
            yield endpoint, receiver
        finally:
            server.should_exit = True
            thread.join()


def run_command(command: Sequence[str], store: StoreWriter, keep: Keep, *, events_only: bool) -> Run:
    folder, is_client = claude_folder(None), Path(command[0]).name in _CLIENT_NAMES
    program = _program(command[0])
    with receiving(store, keep) as (endpoint, receiver), closing(ClientWatch(folder)) as clients:
        options = RunOptions(keep, events_only, endpoint, is_client=is_client)
        launch = prepare_launch(Configuration(folder), list(command[1:]), options)
        # Transcripts give whole milliseconds.
        start, started = time.time_ns() // MILLISECOND * MILLISECOND, time.monotonic_ns()
        words = client_command(program, launch.arguments) if is_client else [program, *launch.arguments]
        exit_code = run_to_its_end(words, _PROMPT_EXPORTS | launch.environment | {clients.marker: "1"})
        duration_ms = (time.monotonic_ns() - started) // MILLISECOND
        holes = clients.wait_for_the_last()
    holes[Hole.REFUSED_EXPORTS] = receiver.refusals.total()
    return Run(start, duration_ms, exit_code, clients.sessions, holes)


def run_unmeasured(command: Sequence[str]) -> int:
    return run_to_its_end([_program(command[0]), *command[1:]], os.environ)


def _program(name: str) -> str:
    # On Windows, a process cannot be started from a name such as `npx` alone.
    return find_program("claude") if name == "claude" else shutil.which(name) or name


def summary_of(run: Run, store: Store, keep: Keep) -> Summary:
    store.catch_up()
    sessions = run.sessions | stored_sessions(LocalReader(store))
    transcripts = find_transcripts(claude_folder(None)).transcripts
    # A subagent's file is in a folder that is named after the session.
    own = [each for each in transcripts if not sessions.isdisjoint((each.session, *Path(each.path).parts))]
    # The transcripts are imported whole, since a resumed session's earlier turns explain its context.
    report = TranscriptImport(store, keep).run({DEFAULT_REALM: own})
    store.catch_up()
    return summarise(LocalReader(store), run._replace(sessions=sessions), report.unreadable_files)


def copy_or_set_aside(start: int, source: StoreReader, location: str) -> None:
    """The source is temporary, so what the target cannot take goes to a spare store in the user's data folder."""
    try:
        with Store(location) as target:
            _copy_since(start, source, target)
    except UserError as error:
        warn(f"the records were not added to --db: {error}")
        spare = str(Path(default_store()).with_name("measured.db"))
        with Store(spare) as target:
            _copy_since(start, source, target)
        warn(f"they are kept in {spare}; give it to `looptally export --db`, and the result to `looptally import`")


def _copy_since(start: int, source: StoreReader, target: StoreWriter) -> None:
    writer, realm = ImportWriter(target), realm_for(target, [])
    records, points = source.every_record(DEFAULT_REALM, start), source.every_point(DEFAULT_REALM, start)
    while some_records := list(islice(records, writer.records_a_commit)):
        writer.write(Delivery(realm, Batch(records=some_records)))
    while some_points := list(islice(points, writer.records_a_commit)):
        writer.write(Delivery(realm, Batch(points=some_points)))
    target.catch_up([realm])
