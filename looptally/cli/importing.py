"""`looptally import`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from looptally.cli.command import command, option
from looptally.cli.import_files import import_files
from looptally.cli.import_transcripts import import_transcripts
from looptally.cli.options import CLAUDE_DIR_HELP, DB, KEPT_NAMES, PATH, PRICES, announced_range, period
from looptally.cli.people import kept_names
from looptally.places import claude_folder, store_location
from mapping.model.errors import UserError
from receiver.access import REALM
from storage.prices.lists import read_price_file

_REALM_HELP = "Put it all in this realm. Default: an exported line's own, else where the telemetry goes."


@command(
    click.argument("files", metavar="[FILE]...", type=PATH, nargs=-1),
    DB,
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
    claude_dir: Sequence[Path],
    since: str | None,
    until: str | None,
    tz: str | None,
    realm: str | None,
    keep: Sequence[str],
    label: Sequence[str],
    person_key_file: Path | None,
    prices: Path | None,
) -> None:
    """Read past sessions, or the given files, into the store.

    Past sessions come from Claude Code's transcripts. A FILE is from `export`, or OTLP/JSON, or - for standard input.
    It is safe to repeat, to interrupt, and beside a server.

    Examples:
      looptally import
      looptally import --since 30d --keep project
      looptally import records.jsonl
      gunzip -c week.jsonl.gz | looptally import -
    """
    if realm is not None and not REALM.fullmatch(realm):
        raise UserError("--realm takes a name of up to 64 letters, digits and . _ -")
    wanted = announced_range(since, until, tz)
    kept = kept_names(keep, label, person_key_file, needs_key=False)
    price_list = read_price_file(prices) if prices else None
    if not files:
        for folder in [claude_folder(each) for each in claude_dir] or [claude_folder(None)]:
            import_transcripts(store_location(db), folder, realm, kept, wanted, price_list)
    elif not import_files(store_location(db), files, realm, kept, wanted, price_list):
        sys.exit(1)
