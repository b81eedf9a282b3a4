"""An import of record files, with its closing summary."""

import sys
from collections.abc import Collection, Sequence
from contextlib import closing, nullcontext, suppress
from pathlib import Path

from looptally.cli.import_transcripts import NAMES_HINT, set_prices, tell_erased, tell_unpriced
from looptally.cli.terminal.progress import finish_rebuild, progress_bar
from looptally.display.text import complain, counted, one_line
from mapping.filter.names import KIND_OF_KEY, KINDS, Keep, chosen_name
from mapping.model import keys
from mapping.model.errors import UserError
from mapping.model.record import Drop
from receiver.files.importer import Fault, FileImport, FileReport
from storage.prices.lists import PriceList
from storage.reports.parameters import Range
from storage.store import Store

_STANDARD_INPUT = Path("-")


def import_files(
    location: str, paths: Sequence[Path], realm: str | None, keep: Keep, wanted: Range, prices: PriceList | None
) -> bool:
    """Return whether every line could be read."""
    total_bytes = sum(_size(path) for path in paths if path != _STANDARD_INPUT)
    with Store(location) as store:
        set_prices(store, prices, keep)
        finish_rebuild(store)
        job = FileImport(store, realm, keep, wanted.start, wanted.end)
        with closing(job), progress_bar(total_bytes) as advance:
            for path in paths:
                try:
                    with nullcontext(sys.stdin.buffer) if path == _STANDARD_INPUT else path.open("rb") as file:
                        job.read("standard input" if path == _STANDARD_INPUT else one_line(str(path)), file, advance)
                except OSError as error:
                    raise _unreadable(path, error) from None
        realms = sorted(job.report.realms)
        store.catch_up(realms, seconds=60)
        _summarise(job.report, len(paths), keep, ranged=bool(wanted.since or wanted.until))
        tell_unpriced(store, realms)
    return not job.report.bad_line_count


def _size(path: Path) -> int:
    if path.is_dir():
        raise UserError(f"{one_line(str(path))} is a folder; name files, or Claude Code's folder with --claude-dir")
    try:
        return path.stat().st_size
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> UserError:
    return UserError(f"cannot read {one_line(str(path))}: {error.strerror}")


def _summarise(report: FileReport, file_count: int, keep: Keep, *, ranged: bool) -> None:
    for bad in report.bad_lines:
        complain(f"{bad.file}, line {bad.line}: {bad.fault}")
    files, points = counted(file_count, "file"), counted(report.points_read, "counter point")
    if report.records_read or report.points_read:
        records = counted(report.records_read, "record")
        print(f"Read {records} ({report.records_added:,} new) and {points} from {files}.")
    else:
        print(f"Nothing to import {'in that range ' if ranged else ''}from {files}.")
    if report.bad_line_count:
        print(f"Could not read {counted(report.bad_line_count, 'line')} in full.")
    if not report.records_read and any(bad.fault is Fault.UNKNOWN_SHAPE for bad in report.bad_lines):
        print("Transcripts are not named one by one: run `looptally import`, with --claude-dir for another folder.")
    if invalid := report.dropped[Drop.INVALID_VALUE]:
        print(f"Left out {counted(invalid, 'value')} that failed the checks.")
    if foreign := report.dropped[Drop.FOREIGN_RECORD]:
        print(f"Left out {counted(foreign, 'record')} of other programs than Claude Code.")
    tell_erased(report.dropped)
    if report.has_otlp and "person" in keep.kinds and keep.person_key is None:
        print("People were left out of the OTLP requests. To keep them, import again with --person-key-file.")
    if flags := _flags_that_keep(report.names_left_out):
        print(f"Names were left out. To keep them, import again with: {flags}")
    elif report.has_otlp and report.records_added and not keep.kinds:
        print(NAMES_HINT)


def _flags_that_keep(left_out: Collection[str]) -> str:
    kinds = [kind for kind in KINDS if any(KIND_OF_KEY.get(key) == kind for key in left_out)]
    flags = [f"--keep {','.join(kinds)}"] if kinds else []
    for label in sorted(key.removeprefix(keys.LABEL_PREFIX) for key in left_out if key not in KIND_OF_KEY):
        # The key comes from the file, so it is shown only if the option would take it.
        with suppress(UserError):
            if chosen_name(label) and Keep.parse((), [label]).labels == (label,):
                flags.append(f"--label {label}")
    return " ".join(flags)
