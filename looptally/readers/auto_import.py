"""Imports new transcripts before a report, so that the store that `setup` made is current with no receiver running."""

import os
from contextlib import nullcontext
from pathlib import Path

from looptally import config
from looptally.config import default_store
from looptally.display.text import counted, warn
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.selection import Progress, assign_realms, unread
from storage.store import Store

FOLDERS_KEY = "import-first"


def followed_folders() -> list[Path]:
    folders = config.read().get(FOLDERS_KEY, [])
    return [Path(folder) for folder in ([folders] if isinstance(folders, str) else folders) if folder]


def catch_up(store: Store, location: str, progress: Progress = lambda _: nullcontext(lambda _: None)) -> None:
    """Import only into the store that the settings file names. A failure is a warning, since old totals still help."""
    folders = followed_folders()
    if not folders or _real(location) != _real(str(config.read().get("db") or default_store())):
        return
    try:
        keep = Keep.parse([config.setting("keep") or ""], [])
        for folder in folders:
            import_new(store, folder, keep, progress)
    except UserError as error:
        warn(f"new transcripts were not imported, so this may be out of date: {error}")


def import_new(store: Store, folder: Path, keep: Keep, progress: Progress) -> int:
    """Return how many transcripts were new or had grown."""
    transcripts, unreadable = find_transcripts(folder)
    by_realm = assign_realms(store, transcripts, config.setting("history-realm"))
    files_read = 0
    if any(any(unread(own, store.file_stamps(realm), keep)) for realm, own in by_realm.items()):
        # Loaded late, since mostly there is nothing to read.
        from receiver.transcripts.parallel import import_all

        report = import_all(store, by_realm, keep, progress)
        files_read, unreadable = report.files_read, unreadable + report.unreadable_files
        for damage in report.damage:
            warn(f"skipped {damage}")
    if files_read or store.left_to_rebuild():
        store.catch_up(list(by_realm))
    if unreadable:
        warn(f"{counted(unreadable, 'item')} under {folder} could not be read, so this may be short")
    return files_read


def _real(location: str) -> str:
    return os.path.realpath(Path(location).expanduser())
