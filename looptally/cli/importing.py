"""`looptally import`."""

from typing import Annotated

import typer

from looptally.cli.options import ClaudeDir, Db, KeptLabels, KeptNames, Prices
from looptally.places import claude_folder, store_location


def import_(
    db: Db = None,
    claude_dir: ClaudeDir = None,
    since: Annotated[
        str | None, typer.Option(envvar="LOOPTALLY_SINCE", help="Only from then on: 7d, yesterday or a date.")
    ] = None,
    until: Annotated[str | None, typer.Option(envvar="LOOPTALLY_UNTIL", help="Only before then.")] = None,
    keep: KeptNames = None,
    label: KeptLabels = None,
    prices: Prices = None,
) -> None:
    """Read Claude Code's transcripts into the store. It is safe to repeat, to interrupt, and beside a server.

    \b
    Examples:
      looptally import
      looptally import --since 30d --keep project
    """
    from tzlocal import get_localzone_name

    from looptally.problems import make_query
    from looptally.terminal.import_history import import_history
    from mapping.names import Keep
    from storage.prices import read_price_file
    from storage.queries.parameters import Range

    wanted = make_query(Range, {"since": since, "until": until, "tz": get_localzone_name() or "UTC"})
    kept, price_list = Keep.parse(keep or (), label or ()), read_price_file(prices) if prices else None
    import_history(store_location(db), claude_folder(claude_dir), kept, wanted, price_list)
