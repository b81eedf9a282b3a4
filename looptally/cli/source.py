"""Where a command gets its answers: the store that `--db` names, or the server at `--url`."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from looptally import config
from looptally.cli.command import option, several
from looptally.cli.options import DB, READ_TOKEN, query_of, realms
from looptally.cli.terminal.progress import finish_rebuild, progress_bar
from looptally.config import store_location
from looptally.readers.reader import LocalReader, Reader
from looptally.readers.warnings import use_prices
from looptally.text import complain, counted, one_line, warn
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.selection import assign_realms, unread
from storage.prices.lists import PriceList
from storage.reports.parameters import UsageQuery
from storage.reports.report import Q
from storage.reports.usage import USAGE
from storage.store import Store, StoreReader


@contextmanager
def open_store(db: str | None, realms: Sequence[str] = (), *, only_reading: bool = False) -> Iterator[Store]:
    """Open an existing store. A misspelt realm is an error, since that would look like an empty realm."""
    with Store(store_location(db), create=False, only_reading=only_reading) as store:
        known = store.realms()
        if unknown := [realm for realm in realms if realm not in known]:
            raise UserError(f"the store has no realm {one_line(unknown[0])}; it has: {', '.join(known) or 'none'}")
        yield store


def import_what_is_new(store: Store, db: str | None) -> None:
    """Import new transcripts, if this is the store that `setup` made. A failure only warns: old totals still help."""
    folders = config.followed_folders()
    if not folders or _real(store_location(db)) != _real(str(config.read().get("db") or config.default_store())):
        return
    try:
        keep = Keep.parse([config.setting("keep") or ""], [])
        for folder in folders:
            import_new(store, folder, keep)
    except UserError as error:
        warn(f"new transcripts were not imported, so this may be out of date: {error}")


def import_new(store: Store, folder: Path, keep: Keep) -> int:
    """Return how many transcripts were new or had grown."""
    transcripts, unreadable = find_transcripts(folder)
    by_realm = assign_realms(store, transcripts, config.setting("history-realm"))
    files_read = 0
    if any(any(unread(own, store.file_stamps(realm), keep)) for realm, own in by_realm.items()):
        # Loaded late, since mostly there is nothing to read.
        from receiver.transcripts.importer import TranscriptImport

        report = TranscriptImport(store, keep).run(by_realm, progress_bar)
        files_read, unreadable = report.files_read, unreadable + report.unreadable_files
        for damage in report.damage:
            warn(f"skipped {damage}")
    if files_read or store.left_to_rebuild():
        store.catch_up(list(by_realm))
    tell_unreadable(folder, unreadable)
    return files_read


def tell_unreadable(folder: Path, count: int) -> None:
    if count:
        warn(f"{counted(count, 'item')} under {folder} could not be read, so totals may be short; check permissions")


def existing_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise UserError(f"{one_line(str(folder))} is not a folder; name Claude Code's folder with --claude-dir")
    return folder


def _real(location: str) -> str:
    return os.path.realpath(Path(location).expanduser())


START_OF_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f-]{0,26})?")
WHERE_TO_FIND = "`looptally usage --group-by session` lists them"


def only_session(given: str, known: Collection[str]) -> str:
    if given in known:
        return given
    found = [session for session in known if session.startswith(given)]
    if not found or not START_OF_UUID.fullmatch(given):
        raise UserError(f"the store has no session {given}; {WHERE_TO_FIND}")
    if len(found) > 1:
        raise UserError(f"{len(found)} sessions start with {given}; give more of the id")
    return found[0]


@dataclass(frozen=True)
class Source:
    db: str | None
    url: str | None
    token: str | None
    realms: list[str]

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        if self.url is not None:
            from looptally.readers.remote import RemoteReader

            token = self.token or config.local_token(config.LOCAL_READ_TOKEN, self.url)
            with closing(RemoteReader(self.url, token)) as remote:
                yield remote
            return
        with open_store(self.db, self.realms, only_reading=True) as store:
            finish_rebuild(store)
            import_what_is_new(store, self.db)
            yield LocalReader(store, kept_labels=(config.setting("label") or "").replace(",", " ").split())

    def query(self, kind: type[Q], /, **options: Any) -> Q:
        return query_of(kind, options | {"realm": self.realms})

    def selection(
        self, kind: type[Q], reader: Reader, /, *, session: Sequence[str], model: Sequence[str], **rest: Any
    ) -> Q:
        """Make a query from names as tables show them: a session's id cut short, and a model without `claude-`."""
        if any(map(START_OF_UUID.fullmatch, session)):
            groups = reader.ask(USAGE, self.query(UsageQuery, group_by=["session"]))["groups"]
            known = [id for group in groups if (id := group["key"]["session"])]
            session = [only_session(each, known) if START_OF_UUID.fullmatch(each) else each for each in session]
        models = [*model, *(f"claude-{name}" for name in model if name and not name.startswith("claude-"))]
        return self.query(kind, session=session, model=models, **rest)


def source_options(function: Callable[..., None]) -> Callable[..., None]:
    """Hand the function a `Source`. Of --db and --url, what was typed beats a variable, which beats the settings."""

    @wraps(function)
    def with_source(db: str | None, url: str | None, token: str | None, realm: Sequence[str], **rest: Any) -> None:
        db_origin, url_origin = _origin("db"), _origin("url")
        if db_origin == url_origin == click.ParameterSource.COMMANDLINE:
            raise UserError("give --db or --url, not both")
        function(source=Source(db, url if url_origin <= db_origin else None, token, list(realm)), **rest)

    url_option = option("url", "Ask this server instead of reading a store.", "URL")
    return several(DB, url_option, READ_TOKEN, realms())(with_source)


def _origin(name: str) -> click.ParameterSource:
    """Return where an option's value came from. Click sorts the most explicit origin first."""
    return click.get_current_context().get_parameter_source(name) or click.ParameterSource.DEFAULT


def set_prices(store: Store, prices: PriceList | None, keep: Keep) -> None:
    for warning in use_prices(store, prices, keep):
        complain(one_line(warning))


def tell_unpriced(store: StoreReader, realms: Sequence[str]) -> None:
    for model in store.unpriced_models(realms):
        name = one_line(model["model"] or "an unknown model")
        if unpriced := model["requests"] - model["estimated"]:
            print(f"No price for {name} ({counted(unpriced, 'request')}): {model['remedy']}.")
        else:
            print(f"No list has the prices of {name} yet, so they are estimated from the client's own figures.")


@contextmanager
def store_for_import(location: str, prices: PriceList | None, keep: Keep) -> Iterator[Store]:
    """Open or create the store, with the prices set and no rebuild left to do."""
    with Store(location) as store:
        set_prices(store, prices, keep)
        finish_rebuild(store)
        yield store
