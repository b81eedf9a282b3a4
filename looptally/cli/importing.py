"""`looptally import`: reads transcripts or record files, and says what was read and what was left out."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path

import click

from looptally.cli.command import command, option
from looptally.cli.options import CLAUDE_DIR_HELP, DB, INGEST_TOKEN, KEPT_NAMES, PATH, PRICES, announced_range, period
from looptally.cli.people import kept_names
from looptally.cli.source import existing_folder, store_for_import, tell_unpriced, tell_unreadable
from looptally.cli.terminal.progress import finish_rebuild, progress_bar
from looptally.config import claude_folder, store_location
from looptally.text import complain, counted, one_line
from mapping.filter.names import KIND_OF_KEY, KINDS, Keep, chosen_name
from mapping.model import keys
from mapping.model.errors import UserError
from mapping.model.record import Drop
from receiver.access import REALM
from receiver.files.documents import FileFault
from receiver.files.importer import FileImport, FileReport
from receiver.transcripts.discovery import Transcript, find_transcripts
from receiver.transcripts.importer import TranscriptImport
from receiver.transcripts.selection import assign_realms
from storage.delivery import DEFAULT_REALM
from storage.prices.lists import PriceList
from storage.reports.parameters import Range
from storage.store import Store

_REALM_HELP = "Put it all in this realm. Default: an exported line's own, else where the telemetry goes."
_NAMES_HINT = "Names were left out. To keep some, import again with, say: --keep project,agent,skill,mcp"
_URL_HELP = "Send the filtered records to this server instead of a store."
_STANDARD_INPUT = Path("-")


@command(
    click.argument("files", metavar="[FILE]...", type=PATH, nargs=-1),
    DB,
    # LOOPTALLY_URL is for reports, and must not make an import leave the machine.
    option("url", _URL_HELP, "URL", envvar="LOOPTALLY_IMPORT_URL"),
    INGEST_TOKEN,
    option("claude-dir", f"{CLAUDE_DIR_HELP} It can be repeated.", "DIR", type=PATH, multiple=True),
    period("LOOPTALLY_IMPORT_"),
    option("realm", _REALM_HELP, "NAME", envvar="LOOPTALLY_IMPORT_REALM"),
    KEPT_NAMES,
    PRICES,
    name="import",
)
def import_(
    files: Sequence[Path],
    db: str | None,
    url: str | None,
    token: str | None,
    claude_dir: Sequence[Path],
    since: str | None,
    until: str | None,
    tz: str | None,
    realm: str | None,
    keep: Sequence[str],
    label: Sequence[str],
    person_key_file: Path | None,
    prices: PriceList | None,
) -> None:
    """Read past sessions, or the given files, into the store.

    Past sessions come from Claude Code's transcripts. A FILE is from `export`, or OTLP/JSON, or - for standard input.
    It is safe to repeat, to interrupt, and beside a server.

    Examples:
      looptally import
      looptally import --since 30d --keep project
      looptally import --url https://tally.example.com:4318
      looptally import records.jsonl
      gunzip -c week.jsonl.gz | looptally import -
    """
    if realm is not None and not REALM.fullmatch(realm):
        raise UserError("--realm takes a name of up to 64 letters, digits and . _ -")
    origins = map(click.get_current_context().get_parameter_source, ("db", "realm", "prices"))
    if url and click.ParameterSource.COMMANDLINE in origins:
        raise UserError("with --url, the server has the store and the prices, and the token decides the realm")
    wanted = announced_range(since, until, tz)
    kept = kept_names(keep, label, person_key_file, needs_key=False)
    # The paths are checked first, so that a misspelt or empty one makes no store.
    total_bytes = sum(_size(path) for path in files if path != _STANDARD_INPUT)
    found = {} if files else _transcripts_by_folder(claude_dir or [claude_folder(None)])
    if not files and not found:
        return
    destination: AbstractContextManager[Store] = store_for_import(store_location(db), prices, kept)
    if url:
        # Loaded late, since the HTTP client is slow to load.
        from looptally.cli.upload import Upload

        destination, realm = Upload(url, token, store_location(db), sends_files=bool(files)), DEFAULT_REALM
    with destination as store:
        for folder, transcripts in found.items():
            _import_transcripts(store, folder, transcripts, realm, kept, wanted, is_upload=bool(url))
        if files:
            report = _read_files(FileImport(store, realm, kept, wanted.start, wanted.end), files, total_bytes)
            store.catch_up(sorted(report.realms), seconds=60)
            _summarise_files(report, len(files), kept, wanted, is_upload=bool(url))
            tell_unpriced(store, sorted(report.realms))
            if report.bad_line_count:
                sys.exit(1)


def _transcripts_by_folder(folders: Sequence[Path]) -> dict[Path, list[Transcript]]:
    """A folder with no transcripts is left out."""
    found = {}
    for folder in map(Path.expanduser, folders):
        transcripts, unreadable = find_transcripts(existing_folder(folder))
        tell_unreadable(folder, unreadable)
        if transcripts:
            found[folder] = transcripts
        else:
            print(f"No transcripts were found under {one_line(str(folder / 'projects'))}, so nothing was imported.")
            print("Claude Code deletes them after 30 days by default, and writes none if session persistence is off.")
    return found


def _import_transcripts(
    store: Store,
    folder: Path,
    transcripts: list[Transcript],
    chosen_realm: str | None,
    keep: Keep,
    wanted: Range,
    *,
    is_upload: bool,
) -> None:
    by_realm = assign_realms(store, transcripts, chosen_realm, complain)
    finish_rebuild(store)
    for realm, own in by_realm.items():
        if own and realm != (chosen_realm or DEFAULT_REALM):
            print(f"Using the realm {realm} for {counted(len(own), 'transcript')}, so that nothing counts twice.")
    report = TranscriptImport(store, keep, wanted.start, wanted.end).run(by_realm, progress_bar)
    store.catch_up(list(by_realm), seconds=60)

    for damage in report.damage:
        complain(f"skipped {damage}")
    if (unlisted := report.dropped[Drop.DAMAGED_LINE] - len(report.damage)) > 0:
        complain(f"skipped {counted(unlisted, 'more damaged line')}")
    if unfinished := report.unfinished_files:
        complain(f"left an unfinished last line for the next import in {counted(unfinished, 'transcript')}")
    tell_unreadable(folder, report.unreadable_files)
    found = counted(len(transcripts), "transcript")
    origin = f"of {counted(len(report.sessions), 'session')}, from {report.files_read:,} of {found}"
    if report.records_added and is_upload:
        print(f"Sent {counted(report.records_added, 'record')} {origin}.")
    elif report.records_added:
        print(f"Imported {counted(report.records_added, 'new record')} {origin}.")
        print("See them with `looptally usage` or `looptally loops`.")
    elif (wanted.since or wanted.until) and not report.records_read:
        print(f"Nothing to import in that range from {found}.")
    else:
        print(f"Nothing new in {found}.")
    _tell_erased(report.dropped)
    if report.records_added and not keep.kinds:
        print(_NAMES_HINT)
    tell_unpriced(store, list(by_realm))


def _tell_erased(dropped: Counter[Drop]) -> None:
    if erased := dropped[Drop.ERASED]:
        print(f"Left out {counted(erased, 'record')} of what was pruned or forgotten.")


def _read_files(job: FileImport, paths: Sequence[Path], total_bytes: int) -> FileReport:
    with closing(job), progress_bar(total_bytes) as advance:
        for path in paths:
            with _reading(path), nullcontext(sys.stdin.buffer) if path == _STANDARD_INPUT else path.open("rb") as file:
                job.read("standard input" if path == _STANDARD_INPUT else one_line(str(path)), file, advance)
    return job.report


def _size(path: Path) -> int:
    if path.is_dir():
        raise UserError(f"{one_line(str(path))} is a folder; name files, or Claude Code's folder with --claude-dir")
    with _reading(path):
        return path.stat().st_size


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {one_line(str(path))}: {error.strerror}") from None


def _summarise_files(report: FileReport, file_count: int, keep: Keep, wanted: Range, *, is_upload: bool) -> None:
    for bad in report.bad_lines:
        complain(f"{bad.file}, line {bad.line}: {bad.fault}")
    files, points = counted(file_count, "file"), counted(report.points_read, "counter point")
    if report.records_read or report.points_read:
        records = counted(report.records_read, "record")
        done = f"Sent {records}" if is_upload else f"Read {records} ({report.records_added:,} new)"
        print(f"{done} and {points} from {files}.")
    else:
        print(f"Nothing to import {'in that range ' if wanted.since or wanted.until else ''}from {files}.")
    if report.bad_line_count:
        print(f"Could not read {counted(report.bad_line_count, 'line')} in full.")
    if not report.records_read and any(bad.fault is FileFault.UNKNOWN_SHAPE for bad in report.bad_lines):
        print("Transcripts are not named one by one: run `looptally import`, with --claude-dir for another folder.")
    if invalid := report.dropped[Drop.INVALID_VALUE]:
        print(f"Left out {counted(invalid, 'value')} that failed the checks.")
    if foreign := report.dropped[Drop.FOREIGN_RECORD]:
        print(f"Left out {counted(foreign, 'record')} of other programs than Claude Code.")
    _tell_erased(report.dropped)
    if report.has_otlp and "person" in keep.kinds and keep.person_key is None:
        print("People were left out of the OTLP requests. To keep them, import again with --person-key-file.")
    if flags := _flags_that_keep(report.names_left_out):
        print(f"Names were left out. To keep them, import again with: {flags}")
    elif report.has_otlp and report.records_added and not keep.kinds:
        print(_NAMES_HINT)


def _flags_that_keep(left_out: Collection[str]) -> str:
    kinds = [kind for kind in KINDS if any(KIND_OF_KEY.get(key) == kind for key in left_out)]
    flags = [f"--keep {','.join(kinds)}"] if kinds else []
    for label in sorted(key.removeprefix(keys.LABEL_PREFIX) for key in left_out if key not in KIND_OF_KEY):
        # The key comes from the file, so it is shown only if the option would take it.
        with suppress(UserError):
            if chosen_name(label) and Keep.parse((), [label]).labels == (label,):
                flags.append(f"--label {label}")
    return " ".join(flags)
