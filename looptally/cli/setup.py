"""`looptally setup`, the one step after installing, and the help of the status line that it installs."""

from collections.abc import Sequence
from pathlib import Path

from looptally import config
from looptally.cli.command import command, confirm, flag, option, switch
from looptally.cli.options import CLAUDE_DIR, DB, YES, port
from looptally.cli.people import read_key
from looptally.cli.source import existing_folder, import_new, store_for_import
from looptally.cli.terminal.output import lines_of
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph, write
from looptally.config import GRPC_PORT, HTTP_PORT, claude_folder, followed_folders, store_location
from looptally.display import figures
from looptally.display.causes import finding_list
from looptally.display.sections import Note, Section
from looptally.display.totals import cost
from looptally.readers.reader import LocalReader
from looptally.reports import registry as reports
from looptally.setup import plan
from looptally.setup.plan import Choices, SetupStep, usable_port
from looptally.statusline.command import run as print_status_line
from looptally.text import counted, one_line, safe_location, warn
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.transcripts.discovery import find_transcripts
from storage.prices.lists import read_price_file
from storage.reports.parameters import Selection, UsageQuery
from storage.reports.time_ranges import RECENT
from storage.store import Store

_TITLE_WIDTH = 13
_KEEP_HELP = "The names to store, as for `serve`, or none. Default: project."
_EVENTS_ONLY_HELP = "Have Claude Code send no traces. Default: only if you use Code Mode, which needs that."
_RANGES = (
    (RECENT, "The last 7 days", "looptally why"),
    (None, "Nothing ran in the last 7 days. All your history", "looptally why --since all"),
)
_UNDO = "`looptally setup --undo` takes the set-up back."


@command(
    YES,
    flag("undo", "Take everything back but the data."),
    option("keep", _KEEP_HELP, "NAMES", multiple=True),
    switch("service", "Run the receiver at every login.", True),
    switch("statusline", "Add the status line, if you have none.", True),
    switch("events-only", _EVENTS_ONLY_HELP),
    DB,
    CLAUDE_DIR,
    port("http-port", f"Default: {HTTP_PORT}, or a free one if that is taken.", lowest=1),
    port("grpc-port", f"Default: {GRPC_PORT}, or a free one if that is taken.", lowest=1),
)
def setup(
    yes: bool,
    undo: bool,
    keep: Sequence[str],
    service: bool,
    statusline: bool,
    events_only: bool | None,
    db: str | None,
    claude_dir: Path | None,
    http_port: int | None,
    grpc_port: int | None,
) -> None:
    """Import your history, connect Claude Code, and keep receiving.

    It shows what it will do and asks once. Run it again to change a choice, or after an upgrade.

    Examples:
      looptally setup
      looptally setup --yes --no-service --keep none
      looptally setup --undo
    """
    location, folder = store_location(db), claude_folder(claude_dir).absolute()
    if undo:
        # This folder too, in case the settings file no longer names it.
        folders = list(dict.fromkeys([*followed_folders(), folder]))
        _undo(list(plan.undoing_steps(folders)), location, yes)
        plan.tidy(folders)
        return
    may_take_usual = plan.may_take_usual_ports(folder)
    choices = Choices(
        db=location if "://" in location else str(Path(location).expanduser().absolute()),
        claude_folder=folder,
        names_folder=claude_dir is not None,
        keep=Keep.parse(keep or ["project"], ()),
        http_port=usable_port(http_port, HTTP_PORT, "--http-port", may_take_usual=may_take_usual),
        grpc_port=usable_port(grpc_port, GRPC_PORT, "--grpc-port", may_take_usual=may_take_usual),
        events_only=events_only,
        service=service,
        statusline=statusline,
        tokens=plan.new_tokens(),
    )
    _check(choices)
    # The later steps need the store and the settings, so a failure of the first two ends the set-up.
    first = [SetupStep("History", _history_text(choices), lambda: _import(choices)), plan.settings_step(choices)]
    rest = [plan.service_step(choices), plan.connection_step(choices), plan.status_line_step(choices)]
    _propose([*first, *rest], yes)
    for step in first:
        _take(step)
    has_failed = False
    for step in rest:
        try:
            _take(step)
        except UserError as error:
            write(_row(step, f"Failed: {error}", "red"))
            has_failed = True
    with Store(choices.db) as store:
        write([BLANK, *_welcome(LocalReader(store))])
    if has_failed:
        raise UserError("not everything is set up; mend what failed, and run `looptally setup` again")


def _check(choices: Choices) -> None:
    """Refuse choices that, once saved, would keep the service from starting or from finding transcripts."""
    if choices.http_port == choices.grpc_port:
        raise UserError("--http-port and --grpc-port must differ")
    if choices.names_folder:
        existing_folder(choices.claude_folder)
    if "person" in choices.keep.kinds:
        if not (key_file := config.setting("person-key-file")):
            raise UserError(f"--keep person needs a line person-key-file in {config.settings_file()}")
        read_key(Path(key_file))


def _history_text(choices: Choices) -> str:
    transcripts = find_transcripts(choices.claude_folder).transcripts
    size = figures.size(sum(transcript.size for transcript in transcripts))
    found = f"{counted(len(transcripts), 'transcript')} ({size})" if transcripts else "transcripts (none yet)"
    kinds = ", ".join(sorted(choices.keep.kinds))
    names = f"Keep {kinds} names (--keep none leaves them out)" if kinds else "Keep no names"
    places = f"from {choices.claude_folder} into {safe_location(choices.db)}"
    return f"Import {found} {places}. {names}. No prompt, answer or command is stored."


def _import(choices: Choices) -> str:
    prices = config.setting("prices")
    with store_for_import(choices.db, read_price_file(Path(prices)) if prices else None, choices.keep) as store:
        files_read = import_new(store, choices.claude_folder, choices.keep)
    return f"Imported {counted(files_read, 'transcript')}." if files_read else "Nothing new."


def _undo(steps: Sequence[SetupStep], location: str, yes: bool) -> None:
    if not steps:
        print("There is nothing to undo: `looptally setup` has left nothing here.")
        return
    _propose(steps, yes)
    for step in steps:
        _take(step)
    print(f"\nYour data stays in {one_line(safe_location(location))}.")


def _propose(steps: Sequence[SetupStep], yes: bool) -> None:
    lines = [line for step in steps for line in _row(step, step.text, "" if step.run else "dim")]
    write([[Styled("looptally will do this:", "bold")], BLANK, *lines, BLANK])
    for warning in (warning for step in steps for warning in step.warnings):
        warn(warning)
    if not yes:
        confirm("Go ahead?", default=True)
        print()


def _take(step: SetupStep) -> None:
    if step.run:
        write(_row(step, step.run() or step.done, "green"))


def _row(step: SetupStep, text: str, style: str) -> list[TextLine]:
    """Words are never split, so that a path can be copied."""
    return paragraph(one_line(text), style, Styled(f"  {step.title:{_TITLE_WIDTH}}", "bold"), split_words=False)


def _welcome(reader: LocalReader) -> list[TextLine]:
    """Return last week's cost and its top finding."""
    for since, period, next_command in _RANGES:
        usage = reader.ask(reports.USAGE, UsageQuery(since=since))
        if requests := usage["totals"]["requests"]:
            findings = reader.ask(reports.ADVICE, Selection(since=since))["findings"]
            spent = cost(usage["totals"]) if usage["totals"]["cost"]["usd"] else "an unknown amount"
            work = f"{counted(usage['loops'], 'turn')} and {counted(requests, 'request')}"
            summary = Section(f"{period} cost {spent}, in {work}.", finding_list(findings[:1], usage["totals"]))
            return lines_of([summary, Section("", [Note(f"`{next_command}` says more. {_UNDO}")])])
    return paragraph(f"There is nothing to count yet. Work in Claude Code, then run `looptally why`. {_UNDO}")


@command()
def statusline() -> None:
    """Print Claude Code's status line: cost, context, cache and limits.

    Claude Code runs it, with the session as JSON on stdin. `looptally setup` offers to install it.

    Examples:
      echo '{"cost": {"total_cost_usd": 1.5}}' | looptally statusline
    """
    print_status_line()
