"""Where a command gets its answers: the store that `--db` names, or the server at `--url`."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click
from click.core import ParameterSource

from looptally.cli.command import option, several
from looptally.cli.options import DB, READ_TOKEN, query_of, realms
from looptally.cli.terminal.progress import finish_rebuild, progress_bar
from looptally.config import store_location
from looptally.display.text import one_line
from looptally.readers.auto_import import catch_up
from looptally.readers.reader import LocalReader, Reader
from looptally.reports import registry as reports
from mapping.model.errors import UserError
from storage.reports.parameters import UsageQuery
from storage.reports.report import Q
from storage.store import Store


@contextmanager
def open_store(db: str | None, realms: Sequence[str] = (), *, only_reading: bool = False) -> Iterator[Store]:
    """Never creates one. A misspelt realm is an error, since it would look like an empty one."""
    with Store(store_location(db), create=False, only_reading=only_reading) as store:
        known = store.realms()
        if unknown := [realm for realm in realms if realm not in known]:
            raise UserError(f"the store has no realm {one_line(unknown[0])}; it has: {', '.join(known) or 'none'}")
        yield store


def import_what_is_new(store: Store, db: str | None) -> None:
    """It does nothing to a store that `setup` did not make."""
    catch_up(store, store_location(db), progress_bar)


START_OF_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f-]{0,26})?")
_TYPED = 2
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

            with closing(RemoteReader(self.url, self.token)) as remote:
                yield remote
            return
        with open_store(self.db, self.realms, only_reading=True) as store:
            finish_rebuild(store)
            import_what_is_new(store, self.db)
            yield LocalReader(store)

    def query(self, kind: type[Q], /, **options: Any) -> Q:
        return query_of(kind, options | {"realm": self.realms})

    def selection(
        self, kind: type[Q], reader: Reader, /, *, session: Sequence[str], model: Sequence[str], **rest: Any
    ) -> Q:
        """It takes sessions and models as tables show them: by the start of the id, and without `claude-`."""
        if any(map(START_OF_UUID.fullmatch, session)):
            groups = reader.ask(reports.USAGE, self.query(UsageQuery, group_by=["session"]))["groups"]
            known = [id for group in groups if (id := group["key"]["session"])]
            session = [only_session(each, known) if START_OF_UUID.fullmatch(each) else each for each in session]
        models = [*model, *(f"claude-{name}" for name in model if name and not name.startswith("claude-"))]
        return self.query(kind, session=session, model=models, **rest)


def source_options(function: Callable[..., None]) -> Callable[..., None]:
    """Hand the function a `Source`. Of --db and --url, what was typed beats a variable, which beats the settings."""

    @wraps(function)
    def with_source(db: str | None, url: str | None, token: str | None, realm: Sequence[str], **rest: Any) -> None:
        db_rank, url_rank = _rank("db"), _rank("url")
        if db_rank == url_rank == _TYPED:
            raise UserError("give --db or --url, not both")
        function(source=Source(db, url if url_rank >= db_rank else None, token, list(realm)), **rest)

    url_option = option("url", "Ask this server instead of reading a store.", "URL")
    return several(DB, url_option, READ_TOKEN, realms())(with_source)


def _rank(name: str) -> int:
    ranks = {ParameterSource.COMMANDLINE: _TYPED, ParameterSource.ENVIRONMENT: 1}
    return ranks.get(click.get_current_context().get_parameter_source(name) or ParameterSource.DEFAULT, 0)
