"""Completes the command's own store from transcripts, and copies it to a store that is kept."""

from collections.abc import Iterator, Set
from itertools import islice
from pathlib import Path

from looptally.display.text import warn
from looptally.places import default_store
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from mapping.model.record import Batch
from receiver.pacing import ImportWriter
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.importer import ImportReport, Order, TranscriptImport
from receiver.transcripts.realm import realm_for
from storage.delivery import DEFAULT_REALM, Delivery
from storage.store import Store


def fill_in(store: Store, claude_folder: Path, sessions: Set[str], keep: Keep) -> ImportReport:
    """A resumed session is read whole, since its earlier turns explain the context of the new ones."""
    job = TranscriptImport(store, Order(DEFAULT_REALM, keep))
    job.run(
        [
            each
            for each in find_transcripts(claude_folder).transcripts
            # A subagent's file is in a folder that is named after the session.
            if not sessions.isdisjoint((each.session, *Path(each.path).parts))
        ]
    )
    store.catch_up()
    return job.report


def copy_or_set_aside(start: int, source: Store, location: str) -> None:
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


def _copy_since(start: int, source: Store, target: Store) -> None:
    writer, realm = ImportWriter(target), realm_for(target, [])
    for batch in _batches(source, start, writer):
        writer.write(Delivery(realm, batch))
    target.catch_up([realm])


def _batches(source: Store, start: int, writer: ImportWriter) -> Iterator[Batch]:
    records = source.every_record(DEFAULT_REALM, start)
    while some_records := list(islice(records, writer.records_a_commit)):
        yield Batch(records=some_records)
    points = source.every_point(DEFAULT_REALM, start)
    while some_points := list(islice(points, writer.records_a_commit)):
        yield Batch(points=some_points)
