"""`looptally measure`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from looptally.cli.command import command, option
from looptally.cli.options import EVENTS_ONLY, KEPT_NAMES, PATH, PRICES
from looptally.cli.people import kept_names
from looptally.cli.source import store_for_import
from looptally.cli.terminal import screen
from looptally.cli.terminal.output import lines_of
from looptally.measuring.measurement import copy_or_set_aside, run_command, run_unmeasured, summary_of
from looptally.measuring.wording import summary_sections, write_summary
from looptally.server.logs import configure_logs
from looptally.text import warn
from mapping.model.errors import UserError
from storage.prices.lists import PriceList

_SUMMARY_HELP = "Also append the summary here as Markdown, or write it as JSON if FILE ends in .json."
_DB_HELP = "Also add the command's records to this store: a SQLite file or a postgresql:// URL."


@command(
    click.argument("words", metavar="COMMAND...", nargs=-1, required=True),
    option("summary", _SUMMARY_HELP, "FILE", "summary_file", type=PATH),
    # The option has its own variable, so that the store in the settings file is not written to unasked.
    option("db", _DB_HELP, "PATH_OR_URL", envvar="LOOPTALLY_MEASURE_DB"),
    EVENTS_ONLY,
    KEPT_NAMES,
    PRICES,
    allow_interspersed_args=False,
)
def measure(
    words: Sequence[str],
    summary_file: Path | None,
    db: str | None,
    events_only: bool,
    keep: Sequence[str],
    label: Sequence[str],
    person_key_file: Path | None,
    prices: PriceList | None,
) -> None:
    """Run a command, and say what its Claude Code clients cost, why, and what failed.

    It needs no running receiver. The summary goes to stderr, and the exit code is the command's own.

    Examples:
      looptally measure -- claude -p "fix the failing test"
      looptally measure --summary "$GITHUB_STEP_SUMMARY" -- ./review.sh
      looptally measure --summary cost.json -- python agent.py
    """
    kept = kept_names(keep, label, person_key_file, needs_key=True)
    configure_logs(as_json=False)
    with ExitStack() as opened:
        store = None
        with _only_a_warning("the command is not measured, since the temporary folder cannot hold a store"):
            folder = opened.enter_context(TemporaryDirectory(prefix="looptally-measure-"))
            store = opened.enter_context(store_for_import(str(Path(folder, "measure.db")), prices, kept))
        if store is None:
            sys.exit(run_unmeasured(words))
        run = run_command(list(words), store, kept, events_only=events_only)
        with _only_a_warning("there is no summary"):
            summary = summary_of(run, store, kept)
            if summary_file:
                with _only_a_warning(f"{summary_file} was not written"):
                    write_summary(summary, summary_file)
            with redirect_stdout(sys.stderr):
                screen.write([screen.BLANK, *lines_of(summary_sections(summary))])
        if db:
            with _only_a_warning("the records are lost"):
                copy_or_set_aside(run.start, store, db)
    sys.exit(run.exit_code)


@contextmanager
def _only_a_warning(consequence: str) -> Iterator[None]:
    """Turn any error into a warning, since measuring must not stop the command or change its exit code."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, UserError) else getattr(error, "strerror", None) or type(error).__name__
        with suppress(OSError):
            warn(f"{consequence}: {cause}")
