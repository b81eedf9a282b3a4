"""An import of transcripts, with its progress bar and closing summary."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from looptally.asking.warnings import use_prices
from looptally.cli.terminal.progress import finish_rebuild, progress_bar
from looptally.display.text import complain, counted, one_line
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from mapping.model.record import Drop
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.importer import ImportReport, Order, to_be_read
from receiver.transcripts.realm import assign_realms
from receiver.transcripts.workers import import_all
from storage.delivery import DEFAULT_REALM
from storage.prices.lists import PriceList
from storage.reports.parameters import Range
from storage.store import Store

NAMES_HINT = "Names were left out. To keep some, import again with, say: --keep project,agent,skill,mcp"


def import_transcripts(
    location: str, folder: Path, chosen_realm: str | None, keep: Keep, wanted: Range, prices: PriceList | None
) -> None:
    shown = one_line(str(folder))
    if not folder.is_dir():
        raise UserError(f"{shown} is not a folder; name Claude Code's folder with --claude-dir")
    transcripts, unreadable_folders = find_transcripts(folder)
    if unreadable_folders:
        complain(f"{counted(unreadable_folders, 'folder')} could not be read; check the permissions under {shown}")
    if not transcripts:
        print(f"No transcripts were found under {one_line(str(folder / 'projects'))}, so nothing was imported.")
        print("Claude Code deletes them after 30 days by default, and writes none if session persistence is off.")
        return
    with Store(location) as store:
        set_prices(store, prices, keep)
        finish_rebuild(store)
        by_realm, report = assign_realms(store, transcripts, chosen_realm, complain), ImportReport()
        finish_rebuild(store)
        for realm, own in by_realm.items():
            if realm != (chosen_realm or DEFAULT_REALM):
                print(f"Using the realm {realm} for {counted(len(own), 'transcript')}, so that nothing counts twice.")
            order = Order(realm, keep, wanted.start, wanted.end)
            changed = to_be_read(store, order, own)
            with progress_bar(sum(transcript.size for transcript in changed)) as advance:
                report.add(import_all(store, order, changed, advance))
        store.catch_up(list(by_realm), seconds=60)
        _summarise(report, len(transcripts), ranged=bool(wanted.since or wanted.until))
        if report.records_added and not keep.kinds:
            print(NAMES_HINT)
        tell_unpriced(store, list(by_realm))


def set_prices(store: Store, prices: PriceList | None, keep: Keep) -> None:
    for warning in use_prices(store, prices, keep):
        complain(one_line(warning))


def tell_unpriced(store: Store, realms: Sequence[str]) -> None:
    for model in store.unpriced_models(realms):
        name = one_line(model["model"] or "an unknown model")
        if unpriced := model["requests"] - model["estimated"]:
            print(f"No price for {name} ({counted(unpriced, 'request')}): {model['remedy']}.")
        else:
            print(f"No list has the prices of {name} yet, so they are estimated from the client's own figures.")


def tell_erased(dropped: Counter[Drop]) -> None:
    if erased := dropped[Drop.ERASED]:
        print(f"Left out {counted(erased, 'record')} of what was pruned or forgotten.")


def _summarise(report: ImportReport, found: int, *, ranged: bool) -> None:
    for damage in report.damage:
        complain(f"skipped {damage}")
    if (unlisted := report.dropped[Drop.DAMAGED_LINE] - len(report.damage)) > 0:
        complain(f"skipped {counted(unlisted, 'more damaged line')}")
    if report.unfinished_files:
        complain(
            f"left an unfinished last line for the next import in {counted(report.unfinished_files, 'transcript')}"
        )
    if report.unreadable_files:
        complain(f"{counted(report.unreadable_files, 'transcript')} could not be read; check their permissions")
    if report.records_added:
        added, sessions = counted(report.records_added, "new record"), counted(len(report.sessions), "session")
        print(f"Imported {added} of {sessions}, from {report.files_read:,} of {counted(found, 'transcript')}.")
        print("See them with `looptally usage` or `looptally loops`.")
    elif ranged and not report.records_read:
        print(f"Nothing to import in that range from {counted(found, 'transcript')}.")
    else:
        print(f"Nothing new in {counted(found, 'transcript')}.")
    tell_erased(report.dropped)
