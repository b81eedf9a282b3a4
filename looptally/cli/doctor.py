"""`looptally doctor`: says why nothing arrives, and how to fix it."""

import sys
from pathlib import Path
from typing import cast

import click

from looptally import config
from looptally.claude_code.doctor.examination import check_damage, examine
from looptally.claude_code.settings import Configuration
from looptally.cli.command import Command, command, option
from looptally.cli.options import CLAUDE_DIR, DB, READ_TOKEN
from looptally.cli.source import open_store
from looptally.cli.terminal import screen
from looptally.cli.terminal.screen import Styled, TextLine, paragraph
from looptally.config import FOLDERS_KEY, claude_folder, store_location
from looptally.display.text import one_line
from looptally.reports.diagnoses import Health, problem
from looptally.urls import parse_url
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
    api_url = parse_url(url) if url else None
    if url and not api_url:
        raise UserError("--url takes a URL such as http://127.0.0.1:4318")
    # Loaded late, since the list of commands would wait for it.
    from looptally.setup.checks import check_service, check_settings

    findings = [*check_settings(_keys_of_settings() if config.read() else ()), *check_service(token)]
    findings += examine(Configuration(claude_folder(claude_dir)), api_url, token)
    # The receiver may have told of the same store.
    findings += [finding for finding in _check_store(db) if finding not in findings]
    screen.write(line for finding in findings for line in _lines(finding))
    if any(finding.level == "problem" for finding in findings):
        sys.exit(1)


def _keys_of_settings() -> set[str]:
    root = click.get_current_context().find_root()
    group = cast(click.Group, root.command)
    commands = (cast(Command, group.get_command(root, name)) for name in group.list_commands(root))
    without_option = {FOLDERS_KEY, config.LOCAL_READ_TOKEN, config.LOCAL_INGEST_TOKEN, config.TURN_WARNING}
    return without_option.union(*(each.options_by_key() for each in commands))


def _check_store(db: str | None) -> list[Health]:
    """A store on this machine can be damaged while no receiver runs to say so. Having none is no fault."""
    try:
        if not store_exists(store_location(db)):
            return []
        with open_store(db, only_reading=True) as store:
            damage = store.damage()
    except UserError as error:
        return [problem(f"The store cannot be checked: {error}.", "")]
    return list(check_damage(damage))


def _lines(finding: Health) -> list[TextLine]:
    """A path stays whole, so that it can be copied."""
    level = Styled(f"{finding.level:9}", _COLOURS[finding.level])
    remedy = paragraph(one_line(finding.remedy), "dim", Styled(" " * 9), split_words=False) if finding.remedy else []
    return [*paragraph(one_line(finding.cause), lead=level, split_words=False), *remedy]
