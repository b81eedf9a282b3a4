"""`looptally export`, `backup`, `rebuild` and `distribute`."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from looptally.cli.command import command
from looptally.cli.options import DB, PATH, PRICES, announced_range, period, realms
from looptally.cli.source import import_what_is_new, open_store, set_prices, tell_unpriced
from looptally.cli.terminal.progress import finish_rebuild
from looptally.display import figures
from looptally.display.totals import cost
from looptally.readers.reader import LocalReader
from looptally.readers.warnings import damage_warnings
from looptally.reports import registry as reports
from looptally.text import complain, counted, one_line
from mapping.canonical import erasure_to_json, point_to_json, to_json
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from mapping.model.record import Erasure
from storage.delivery import NO_REALM
from storage.prices.lists import PriceList
from storage.reports.parameters import Range, UsageQuery
from storage.store import StoreReader


@command(
    click.argument("file", type=PATH, required=False), DB, period("LOOPTALLY_EXPORT_"), realms("LOOPTALLY_EXPORT_")
)
def export(
    file: Path | None, db: str | None, since: str | None, until: str | None, tz: str | None, realm: Sequence[str]
) -> None:
    """Write the records as JSON lines, which `import` reads back.

    FILE is a new file, for you alone. Default: standard output.

    Examples:
      looptally export records.jsonl
      looptally export --since 7d | gzip > week.jsonl.gz
    """
    wanted = announced_range(since, until, tz, realm)
    with open_store(db, wanted.realm, only_reading=True) as store:
        _set_damage_aside(store)
        import_what_is_new(store, db)
        if file is None or file == Path("-"):
            _write_lines(store, wanted, sys.stdout.buffer)
            return
        with _new_private_file(file) as draft, draft.open("wb") as output:
            written = _write_lines(store, wanted, output)
    print(f"Exported {written} to {one_line(str(file))}.")


@command(click.argument("file", type=PATH), DB)
def backup(file: Path, db: str | None) -> None:
    """Copy the store as it is now, also while a server uses it.

    FILE is a new file, for you alone. The copy works as --db.

    Examples:
      looptally backup looptally-2026-05.db
    """
    with open_store(db, only_reading=True) as store, _new_private_file(file) as draft:
        store.backup(draft)
    print(f"Copied the store to {one_line(str(file))} ({figures.size(file.stat().st_size)}).")


@command(DB, PRICES)
def rebuild(db: str | None, prices: PriceList | None) -> None:
    """Count the records again, with today's rules and prices.

    Examples:
      looptally rebuild
      looptally rebuild --prices prices.json
    """
    with open_store(db) as store:
        _set_damage_aside(store)
        finish_rebuild(store)
        before = cost(LocalReader(store).ask(reports.USAGE, UsageQuery())["totals"])
        set_prices(store, prices, Keep())
        store.start_rebuild()
        finish_rebuild(store, announce=False)
        usage = LocalReader(store).ask(reports.USAGE, UsageQuery())
        work = f"{counted(usage['loops'], 'turn')}, {counted(usage['totals']['requests'], 'request')}"
        after = cost(usage["totals"])
        print(f"Rebuilt the ledger: {work}, cost {after} ({'as' if after == before else before} before).")
        tell_unpriced(store, store.realms())


@command(DB)
def distribute(db: str | None) -> None:
    """Spread an empty store over a Citus cluster, by realm.

    Run it before any receiver starts. It is safe to repeat.

    Examples:
      looptally distribute --db postgresql://coordinator/looptally
    """
    with open_store(db) as store:
        workers = store.distribute()
    print(f"The store {store.location} is distributed by realm over {counted(workers, 'worker')}.")


def _set_damage_aside(store: StoreReader) -> None:
    store.repair()
    for warning in damage_warnings(store):
        complain(warning)


def _write_lines(store: StoreReader, wanted: Range, output: BinaryIO) -> str:
    encode = msgspec.json.Encoder().encode
    records = points = 0
    chosen = sorted(set(wanted.realm)) or store.realms()
    for realm in chosen if wanted.realm else [NO_REALM, *chosen]:
        erasure = store.erasure_of(realm)
        # A period's export leaves out the prune cutoff, which would block the import of earlier periods' exports.
        for line in erasure_to_json(Erasure(erasure.tombstones) if wanted.since or wanted.until else erasure):
            output.write(encode(line | {"realm": realm}) + b"\n")
    for realm in chosen:
        for item in store.every_record(realm, wanted.start, wanted.end):
            output.write(encode(to_json(item) | {"realm": realm}) + b"\n")
            records += 1
        for point in store.every_point(realm, wanted.start, wanted.end):
            output.write(encode(point_to_json(point) | {"realm": realm}) + b"\n")
            points += 1
    return f"{counted(records, 'record')} and {counted(points, 'counter point')}"


@contextmanager
def _new_private_file(path: Path) -> Iterator[Path]:
    """Yield a draft that is renamed to `path` once complete, since half a file would pass for a whole one."""
    shown = one_line(str(path))
    # A supervisor's SIGTERM should clean up as Ctrl-C does.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if os.path.lexists(path):
            raise FileExistsError
        with tempfile.TemporaryDirectory(prefix=".looptally-unfinished-", dir=path.absolute().parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(mode=0o600)
            yield draft
            with draft.open("ab") as written:
                os.fsync(written.fileno())
            if os.path.lexists(path):
                raise FileExistsError
            draft.rename(path)
    except FileExistsError:
        raise UserError(f"{shown} exists and was left untouched; name a new file") from None
    except OSError as error:
        raise UserError(f"cannot write {shown}: {error.strerror}") from None
    finally:
        signal.signal(signal.SIGTERM, earlier)
