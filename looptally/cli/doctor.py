"""`looptally doctor`: checks looptally's own settings, service and store, and finds out why nothing arrives."""

import sys
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

import click

from looptally import config
from looptally.claude_code.doctor.examination import ask_status, check_damage, examine
from looptally.claude_code.settings import Configuration
from looptally.cli.command import Command, command, option
from looptally.cli.options import CLAUDE_DIR, DB, READ_TOKEN
from looptally.cli.source import open_store
from looptally.cli.terminal.screen import Styled, paragraph, write
from looptally.display.text import one_line, safe_location
from looptally.reports.diagnoses import Health, ok, problem, warning
from looptally.reports.status import own_version
from looptally.setup.services import local_service
from looptally.urls import base_url
from mapping.model.errors import UserError
from storage.store import store_exists

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_URL_HELP = "The server to ask what has arrived. Default: the one that Claude Code sends to."


@command(option("url", _URL_HELP, "URL"), READ_TOKEN, CLAUDE_DIR, DB)
def doctor(url: str | None, token: str | None, claude_dir: Path | None, db: str | None) -> None:
    """Check the set-up, and find out why telemetry does not arrive.

    Run it in the shell and directory where you start Claude Code. Exits with 1 if it finds a problem.

    Examples:
      looptally doctor
      looptally doctor --token READ_TOKEN
    """
    api_url = urlsplit(base_url(url, "--url")) if url else None
    of_client = examine(Configuration(config.claude_folder(claude_dir)), api_url, token)
    # Each is said once: the signals mostly share their faults, and the receiver may have told of the same store.
    findings = dict.fromkeys([*_check_settings(), *_check_service(token), *of_client, *_check_store(db)])
    for level, cause, remedy in findings:
        # A path stays whole, so that it can be copied.
        write(paragraph(one_line(cause), lead=Styled(f"{level:9}", _COLOURS[level]), split_words=False))
        if remedy:
            write(paragraph(one_line(remedy), "dim", Styled(" " * 9), split_words=False))
    if any(finding.level == "problem" for finding in findings):
        sys.exit(1)


def _check_settings() -> Iterator[Health]:
    path, settings = config.settings_file(), config.read()
    known_keys = _keys_of_settings() if settings else set()
    if known := [f"{key} = {_shown(key, value)}" for key, value in settings.items() if key in known_keys]:
        yield ok(f"{path} sets {'; '.join(known)}.")
    for key in sorted(settings.keys() - known_keys):
        close = get_close_matches(key, known_keys, n=1)
        remedy = f"Rename it to {close[0]}." if close else "Remove it."
        yield warning(f"{path} sets {key}, which no command reads.", remedy)


def _keys_of_settings() -> set[str]:
    root = click.get_current_context().find_root()
    group = cast(click.Group, root.command)
    commands = (cast(Command, group.get_command(root, name)) for name in group.list_commands(root))
    without_option = {config.FOLDERS_KEY, config.LOCAL_READ_TOKEN, config.LOCAL_INGEST_TOKEN, config.TURN_WARNING}
    return without_option.union(*(each.options_by_key() for each in commands))


def _shown(key: str, value: config.Value) -> str:
    values = [value] if isinstance(value, str) else value
    return "(hidden)" if key.endswith(("token", "header")) else ", ".join(map(safe_location, values))


def _check_service(read_token: str | None) -> Iterator[Health]:
    service = local_service()
    if not service.file.exists():
        return
    name = f"The {service.manager} service ({service.file})"
    restart = "Run `looptally setup`, which restarts it." if service.is_installed() else "Restart it."
    if not service.is_running():
        yield problem(f"{name} is not running.", f"{restart} {service.where_to_look}")
        return
    address = config.local_address(config.setting("http-port") or config.HTTP_PORT)
    code, status = ask_status(urlsplit(address), read_token or config.local_token(config.LOCAL_READ_TOKEN, address))
    if status and status.version != own_version():
        yield warning(f"{name} runs looptally {status.version}, but {own_version()} is installed.", restart)
    elif status or code in (401, 403):
        yield ok(f"{name} is running{f' looptally {status.version}' if status else ''}.")
    else:
        text = f"{name} is running, but {address} does not tell its status."
        yield warning(text, f"{restart} {service.where_to_look}")


def _check_store(db: str | None) -> Iterator[Health]:
    """A store on this machine can be damaged while no receiver runs to say so. Having none is no fault."""
    try:
        if store_exists(config.store_location(db)):
            with open_store(db, only_reading=True) as store:
                yield from check_damage(store.damage())
    except UserError as error:
        yield problem(f"The store cannot be checked: {error}.", "")
