"""`looptally prune` and `looptally forget`."""

import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from looptally import config
from looptally.cli.command import command, flag, option, several
from looptally.cli.options import DB, PERSON_KEY_FILE, ZONE, announced_range, realms, zone_of
from looptally.cli.people import digest_for
from looptally.cli.source import WHERE_TO_FIND, import_what_is_new, only_session, open_store
from looptally.text import counted, one_line, warn
from mapping.filter.checks import opaque_id
from mapping.filter.names import person_digest
from mapping.model import keys
from mapping.model.durations import DAY, SECOND
from mapping.model.errors import UserError
from receiver.spool import Spool, spool_file
from storage.errors import DataRejectedError, StoreError
from storage.reports.time_ranges import age_in_seconds, moment
from storage.store import Erased, KeptName, Store, StoreUpkeep

_SCRUB_TRIES = 3
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DOUBTFUL_GAP = 30 * DAY
_SESSION_HELP = "Its id, or the first 8 characters. It can be repeated."
_PERSON_HELP = "A digest, or with --person-key-file an address. It can be repeated."
_LABEL_HELP = "Such as team.id=payments. It can be repeated."

# Here --yes has no variable or setting, since one that was meant for `setup` would then erase unasked.
_CONSENT = several(flag("dry-run", "Only say what would go."), flag("yes", "Do not ask.", "-y", envvar=None))


@command(
    option("older-than", "Such as 90d, 12w or 12h; or a date.", "AGE", required=True),
    ZONE,
    DB,
    realms("LOOPTALLY_PRUNE_"),
    _CONSENT,
)
def prune(older_than: str, tz: str | None, db: str | None, realm: Sequence[str], dry_run: bool, yes: bool) -> None:
    """Remove old records for good.

    A later import does not bring them back.

    Examples:
      looptally prune --older-than 90d --dry-run
      looptally prune --older-than 90d --yes
    """
    if config.setting("realm") and not realm:
        # A user who counts on that setting would lose the old records of every other realm.
        raise UserError(
            "LOOPTALLY_REALM, or `realm` in the settings, limits only reports; give --realm, or unset it to prune all"
        )
    announced_range(realms=realm)
    now, zone, is_date = time.time_ns(), zone_of(tz), _DATE.fullmatch(older_than)
    before = _midnight(older_than, zone) if is_date else now - age_in_seconds(older_than, "--older-than") * SECOND
    before = min(max(0, before), now)
    local = datetime.fromtimestamp(before // SECOND, zone)
    subject = f"from before {local:%Y-%m-%d %H:%M} ({zone.key})"
    with open_store(db, realm) as store:
        _empty_spool(store)
        known = store.last_known_time(now, counting_writes=True) or now
        if yes and not dry_run and not is_date and now - known > _DOUBTFUL_GAP:
            raise UserError(
                f"the clock is {(now - known) // DAY:,} days past all that the store knows, so nothing was removed;"
                f" if it is right, give the date: --older-than {local:%Y-%m-%d}"
            )
        # Otherwise nothing old might be found here, and the next report would import it.
        import_what_is_new(store, db)
        _erase(store, partial(store.prune, before, realm), subject, dry_run=dry_run, yes=yes)
        if not dry_run and now - known <= _DOUBTFUL_GAP:
            store.advance_trusted_time(now)


def _midnight(date: str, zone: ZoneInfo) -> int:
    try:
        return moment(date, zone, time.time_ns())
    except ValueError:
        raise UserError("--older-than takes an age such as 90d, or a date such as 2026-01-31") from None


@command(
    option("session", _SESSION_HELP, "ID", multiple=True, envvar="LOOPTALLY_FORGET_SESSION"),
    option("person", _PERSON_HELP, "WHO", multiple=True, envvar="LOOPTALLY_FORGET_PERSON"),
    option("label", _LABEL_HELP, "KEY=VALUE", multiple=True, envvar="LOOPTALLY_FORGET_LABEL"),
    PERSON_KEY_FILE,
    DB,
    realms("LOOPTALLY_FORGET_"),
    _CONSENT,
)
def forget(
    session: Sequence[str],
    person: Sequence[str],
    label: Sequence[str],
    person_key_file: Path | None,
    db: str | None,
    realm: Sequence[str],
    dry_run: bool,
    yes: bool,
) -> None:
    """Remove a session for good, or all those of a person or a label.

    A later import does not bring them back. Claude Code's own transcripts are left alone.

    Examples:
      looptally forget --session 5248b9a0 --dry-run
      looptally forget --session 5248b9a0
      looptally forget --person someone@example.com --person-key-file person.key
      looptally forget --label team.id=payments
    """
    if not (session or person or label):
        raise UserError("say what to forget, with --session, --person or --label")
    subjects: dict[str | KeptName, str] = {}
    for digest in (person_digest(given.lower()) or digest_for(given, person_key_file) for given in person):
        subjects[KeptName(keys.PERSON, digest)] = f"of person {digest}"
    subjects.update((_label(given), f"with the label {one_line(given)}") for given in label)
    announced_range(realms=realm)
    with open_store(db, realm) as store:
        # A session that is not imported yet would be unknown here, and the next report would import it.
        import_what_is_new(store, db)
        _empty_spool(store)
        # All sessions are looked up first, so that a misspelt id stops the command before anything is removed.
        for whole_id in (_whole_id(store, given, realm) for given in session):
            subjects[whole_id] = f"of session {whole_id}"
        for forgotten, subject in subjects.items():
            _erase(store, partial(store.forget, forgotten, realm), subject, dry_run=dry_run, yes=yes)


def _empty_spool(store: Store) -> None:
    """Store what a receiver on this machine has left waiting, so that the erasure finds those records too."""
    if (path := spool_file(config.data_folder(), store)).exists():
        with closing(Spool(path)) as spool:
            for realm in spool.records():
                try:
                    list(spool.replay(realm, store))
                except DataRejectedError as error:
                    warn(f"an export stays in {path} and is not erased, since {error}")


def _label(given: str) -> KeptName:
    key, _, value = given.partition("=")
    if not key or not value or not given.isprintable():
        raise UserError("--label takes KEY=VALUE, such as team.id=payments")
    return KeptName(keys.LABEL_PREFIX + key, value)


def _whole_id(store: StoreUpkeep, given: str, realms: Sequence[str]) -> str:
    if not (given := opaque_id(given) or ""):
        raise UserError(f"--session takes a session id; {WHERE_TO_FIND}")
    return given if store.was_forgotten(given, realms) else only_session(given, store.sessions_starting(given, realms))


def _erase(store: StoreUpkeep, erase: Callable[..., Erased], subject: str, *, dry_run: bool, yes: bool) -> None:
    found = erase(dry_run=True)
    if not found.records and not found.points:
        if not dry_run:
            # An earlier run may have deleted the rows, and been interrupted before wiping their bytes.
            _scrub(store, subject)
        print(f"The store holds nothing {subject}.")
        return
    for copy in store.damaged_copies():
        print(f"Erasing also deletes {one_line(str(copy))}, a copy of the store from before a repair.")
    if dry_run:
        print(f"Would remove {_amounts(found)} {subject}.")
        return
    if not yes:
        if not sys.stdin.isatty():
            raise UserError(f"this would remove {_amounts(found)}, and there is no terminal to ask on; add --yes")
        print(f"This removes {_amounts(found)} {subject}.\nStore: {store.location}")
        if not click.confirm("It cannot be undone. Go on?"):
            print("Nothing was removed.")
            sys.exit(1)
    _delete_damaged_copies(store)
    erased = erase()
    # The erasure itself may have met damage.
    _delete_damaged_copies(store)
    _scrub(store, subject)
    print(f"Removed {_amounts(erased)} {subject}.")


def _delete_damaged_copies(store: StoreUpkeep) -> None:
    for copy in store.damaged_copies():
        try:
            copy.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"cannot delete {one_line(str(copy))}: {error.strerror}") from None


def _scrub(store: StoreUpkeep, subject: str) -> None:
    for _ in range(_SCRUB_TRIES):
        try:
            return store.scrub(while_serving=False)
        except StoreError as error:
            fault = str(error)
    raise UserError(f"the bytes of the records {subject} are left until you repeat this: {fault}")


def _amounts(erased: Erased) -> str:
    loops, records = counted(erased.loops, "turn"), counted(erased.records, "record")
    return f"{loops} ({records}, {counted(erased.points, 'counter point')})"
