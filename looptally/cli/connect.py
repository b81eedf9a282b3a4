"""`looptally connect` and `looptally run`: turn Claude Code's telemetry on, for good or for one process."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from looptally import config
from looptally.claude_code import variables as names
from looptally.claude_code.connection import Changes, Connection
from looptally.claude_code.hazards import client_warnings, credential_leak, diversions, hazards
from looptally.claude_code.launch import RunOptions, become_client, find_program, prepare_launch
from looptally.claude_code.settings import Configuration
from looptally.claude_code.shells import render_variables
from looptally.claude_code.variables import DEFAULT_ENDPOINT, checked_endpoint, shown
from looptally.cli.command import command, confirm, flag, option
from looptally.cli.options import CLAUDE_DIR, EVENTS_ONLY, INGEST_TOKEN, YES
from looptally.cli.terminal.screen import BLANK, Styled, write
from looptally.config import claude_folder, receiver_address
from looptally.text import one_line, warn
from mapping.filter.names import Keep
from mapping.model.errors import UserError

_FORMS = click.Choice(["bash", "fish", "powershell", "managed"])
_ENDPOINT_HELP = f"The receiver's HTTP address. Default: this machine's, usually {names.DEFAULT_ENDPOINT}."
_KEEP_HELP = "The names that the receiver keeps. With project, Claude Code is asked for the repository's name."
_PRINT_HELP = "Only print the variables, for bash, fish, powershell or managed."


@command(
    option("endpoint", _ENDPOINT_HELP, "URL"),
    INGEST_TOKEN,
    EVENTS_ONLY,
    option("keep", _KEEP_HELP, "NAMES", multiple=True),
    option("print", _PRINT_HELP, "FORM", "form", type=_FORMS, envvar="LOOPTALLY_CONNECT_PRINT"),
    flag("undo", "Restore the earlier values."),
    YES,
    CLAUDE_DIR,
)
def connect(
    endpoint: str | None,
    token: str | None,
    events_only: bool,
    keep: Sequence[str],
    form: str | None,
    undo: bool,
    yes: bool,
    claude_dir: Path | None,
) -> None:
    """Point Claude Code at looptally, in its settings file.

    Shows the change and asks first.

    Examples:
      looptally connect
      looptally connect --endpoint https://tally.example.com --token TOKEN
      looptally connect --events-only
      eval "$(looptally connect --print bash)"
      looptally connect --undo
    """
    if undo and form:
        raise UserError("give --undo or --print, not both")
    folder = claude_folder(claude_dir)
    if undo:
        _undo(Connection(folder), yes)
        return
    endpoint = checked_endpoint(endpoint or receiver_address())
    token = token or config.local_token(config.LOCAL_INGEST_TOKEN, endpoint)
    variables = names.telemetry_variables(endpoint, token, Keep.parse(keep, ()).kinds, events_only=events_only)
    configuration = Configuration(folder)
    # The managed form is for other machines, so this one's settings say nothing about it.
    if form == "managed":
        if not events_only:
            warn("tracing keeps Code Mode from starting for everyone under these settings; --events-only leaves it off")
        print(render_variables(variables, form))
    elif leak := credential_leak(configuration, endpoint):
        raise UserError(leak)
    elif form:
        for warning in client_warnings(configuration, variables):
            warn(warning)
        print(render_variables(variables, form))
    else:
        _connect(configuration, Connection(folder), variables, yes)


def _connect(configuration: Configuration, connection: Connection, variables: dict[str, str], yes: bool) -> None:
    endpoint = variables[names.ENDPOINT]
    changes = connection.changes_to_connect(variables)
    _propose(connection, changes, hazards(configuration, connection.env(), variables), yes)
    if not changes:
        print(f"Already connected to {endpoint}. `looptally doctor` checks that telemetry arrives.")
        return
    connection.connect(changes)
    if any(diversions(configuration, endpoint)):
        print(f"Saved, but only what managed settings do not send elsewhere will reach {endpoint}.")
    else:
        print(f"Connected to {endpoint}. Claude Code sessions that start from now on send their telemetry there.")
    print("`looptally doctor` checks that it arrives, and `looptally connect --undo` takes this back.")


def _undo(connection: Connection, yes: bool) -> None:
    changes, warnings = connection.changes_to_undo()
    _propose(connection, changes, warnings, yes)
    connection.undo(changes)
    print("Restored the earlier values." if changes else "There was nothing left to restore.")


def _propose(connection: Connection, changes: Changes, warnings: Iterable[str], yes: bool) -> None:
    env = connection.env()
    lines = [
        [Styled("  " + one_line(f"{sign} {name}={shown(name, str(value))}"), colour)]
        for name, new in changes.items()
        for sign, value, colour in (("-", env.get(name), "red"), ("+", new, "green"))
        if value is not None
    ]
    if changes:
        write([[Styled(f'In the "env" block of {one_line(str(connection.settings_file))}:')], BLANK, *lines, BLANK])
    for warning in warnings:
        warn(warning)
    if changes and not yes:
        confirm("Make this change?")


_PROJECT_HELP = "Book the spend to this project. The receiver keeps it with `--keep project`."
_RUN_ENDPOINT_HELP = f"The receiver's HTTP address. Default: the one you are connected to, else {DEFAULT_ENDPOINT}."


@command(
    click.argument("arguments", metavar="[CLAUDE_ARGUMENT]...", nargs=-1),
    option("project", _PROJECT_HELP, "NAME", envvar="LOOPTALLY_RUN_PROJECT"),
    option("endpoint", _RUN_ENDPOINT_HELP, "URL"),
    INGEST_TOKEN,
    EVENTS_ONLY,
    allow_interspersed_args=False,
    ignore_unknown_options=True,
)
def run(
    arguments: Sequence[str], project: str | None, endpoint: str | None, token: str | None, events_only: bool
) -> None:
    """Start Claude Code with telemetry on, for this one process.

    It changes none of your settings. Our options come first, and the rest is passed to `claude` as it is.

    Examples:
      looptally run
      looptally run --project shop -p "fix the failing test"
      looptally run --events-only --resume
    """
    options = RunOptions(
        keep=Keep.parse([config.setting("keep") or ""], ()),
        events_only=events_only,
        endpoint=checked_endpoint(endpoint) if endpoint else None,
        token=token,
        project=project,
    )
    program = find_program("claude")
    launch = prepare_launch(Configuration(claude_folder(None)), list(arguments), options)
    become_client(program, launch.arguments, launch.environment)
