"""`looptally sessions` and `looptally resume`: find a local session, and go back to it."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from looptally.claude_code.catalog import LocalSession, find_session, list_sessions
from looptally.claude_code.launch import become_client, find_program
from looptally.claude_code.running import running_sessions
from looptally.claude_code.shells import render_command
from looptally.cli.command import command, flag
from looptally.cli.options import CLAUDE_DIR, DB, LIMIT, OUTPUT, TABLE_LIMIT, ZONE, zone_of
from looptally.cli.source import Source
from looptally.cli.terminal import screen, table
from looptally.cli.terminal.output import write_text
from looptally.cli.terminal.screen import Styled, TextLine
from looptally.config import claude_folder, store_location
from looptally.display.clock import Clock
from looptally.display.figures import DASH
from looptally.display.files import to_csv
from looptally.display.sections import Column, Figure, Table, Text, field
from looptally.display.totals import cost
from looptally.display.wording import telling_length
from looptally.text import complain, one_line, warn
from mapping.canonical import rfc3339
from mapping.model.errors import UserError
from storage.reports.parameters import SessionsQuery
from storage.reports.sessions import SESSIONS
from storage.reports.totals import Totals
from storage.store import store_exists

_IDS_PER_QUERY = 250  # leaves room in a page for sessions that several realms hold
_FIELDS = (
    *map(field, ("id", "title")),
    Column("", lambda item: one_line(item["directory"] or ""), key="directory"),
    *map(field, ("started", "last_activity", "state")),
    Column("", lambda item: next(iter(item["recent_prompts"]), ""), key="last_prompt"),
    field("requests", "totals", "requests"),
    *(field(f"{kind}_tokens", "totals", "tokens", kind) for kind in ("input", "output")),
    field("cost_usd", "totals", "cost", "usd"),
    field("cost_basis", "totals", "cost", "basis"),
    field("bound", "totals", "bound"),
)


@command(LIMIT, ZONE, OUTPUT, CLAUDE_DIR, DB)
def sessions(limit: int | None, tz: str | None, output: str, claude_dir: Path | None, db: str | None) -> None:
    """List this machine's Claude Code sessions, the latest first.

    Titles and recent prompts come straight from the transcripts, and are never stored. Totals come from the store.

    Examples:
      looptally sessions
      looptally sessions --limit 100
      looptally sessions --format json
    """
    folder, clock = claude_folder(claude_dir), Clock(zone_of(tz))
    listing = list_sessions(folder, limit or (TABLE_LIMIT if output == "table" else None))
    try:
        totals = _stored_totals(db, [session.id for session in listing.sessions])
    except UserError as error:
        totals = {}
        warn(f"no totals: {error}")
    running = running_sessions(folder).values()
    rows = [_session_item(each, totals.get(each.id), is_running=each.id in running) for each in listing.sessions]
    if output != "table":
        write_text(to_csv(Table(_FIELDS, rows)) if output == "csv" else json.dumps({"items": rows}, indent=2) + "\n")
    elif rows:
        screen.write(_lines(rows, clock))

    for session_id in listing.unreadable:
        warn(f"the transcript of session {session_id} cannot be read")
    if not rows:
        complain(f"No sessions found in {folder / 'projects'}. --claude-dir names another folder.")
    elif output == "table":
        if not totals:
            complain("None of these has stored totals yet: `looptally import` reads them from the transcripts.")
        if listing.has_more:
            complain("There are older sessions: --limit lists more.")


@command(
    click.argument("session_id", metavar="ID"),
    flag("print", "Only show the command.", "print_only", envvar="LOOPTALLY_RESUME_PRINT"),
    CLAUDE_DIR,
)
def resume(session_id: str, print_only: bool, claude_dir: Path | None) -> None:
    """Go back to a session.

    ID is a session id, or enough of its start to be unique.
    It starts `claude --resume` in the directory where the session began.

    Examples:
      looptally resume 5248b9a0
      looptally resume 5248b9a0 --print
    """
    folder = claude_folder(claude_dir)
    session = find_session(folder, session_id)
    directory = session.directory
    if directory is None or not Path(directory).is_absolute():
        raise UserError(f"session {session.id} names no directory of this machine")
    if session.id in running_sessions(folder).values():
        warn("this session is still running, and both processes will write to its transcript")
    # The client must look for the session in the folder where we found it.
    variables = {} if folder == claude_folder(None) else {"CLAUDE_CONFIG_DIR": str(folder.absolute())}
    arguments = ["--resume", session.id]
    if print_only:
        if not directory.isprintable():
            raise UserError("the session's directory has unprintable characters in its name; resume it without --print")
        print(render_command(directory, variables, ["claude", *arguments], powershell=sys.platform == "win32"))
        return
    program = find_program("claude")
    try:
        os.chdir(directory)
    except (OSError, ValueError):
        raise UserError(f"cannot enter {one_line(directory)}, where the session began; restore it first") from None
    become_client(program, arguments, {**os.environ, **variables, "PWD": directory})


def _stored_totals(db: str | None, session_ids: list[str]) -> dict[str, Totals]:
    """Sessions that the store does not know are left out. A missing store is not created."""
    if not session_ids or not store_exists(store_location(db)):
        return {}
    found = []
    with Source(db, url=None, token=None, realms=[]).reader() as reader:
        for start in range(0, len(session_ids), _IDS_PER_QUERY):
            query = SessionsQuery(session=session_ids[start : start + _IDS_PER_QUERY], limit=1000)
            found += reader.ask(SESSIONS, query)["items"]
    # A session that several realms hold would count twice in a sum, so the realm with the most requests is used.
    return {item["id"]: item["totals"] for item in sorted(found, key=lambda item: item["totals"]["requests"])}


def _session_item(session: LocalSession, totals: Totals | None, *, is_running: bool) -> dict[str, Any]:
    return {
        "id": session.id,
        "title": session.name,
        "directory": session.directory,
        "started": rfc3339(session.started),
        "last_activity": rfc3339(session.last_activity),
        "state": "running" if is_running else "ended",
        "recent_prompts": session.recent_prompts,
        "totals": totals,
    }


def _lines(items: Sequence[Mapping[str, Any]], clock: Clock) -> list[TextLine]:
    """Under each row of the table stand the session's directory and its recent prompts."""
    id_length, width = telling_length([item["id"] for item in items]), screen.width()
    columns = [
        Column("ID", lambda item: item["id"][:id_length], kind="text"),
        Column("Last active", lambda item: clock.minute(item["last_activity"]), kind="text"),
        Column("State", lambda item: Text(item["state"], "good" if item["state"] == "running" else ""), kind="text"),
        Column("Requests", lambda item: Figure(item["totals"] and item["totals"]["requests"]), is_main=True),
        Column("Cost", lambda item: cost(item["totals"]) if item["totals"] else DASH, is_main=True),
        Column("Title", lambda item: item["title"], kind="name"),
    ]
    kept = table.fitted(Table(columns, items), width)
    lines, indent = table.headings(kept), " " * (id_length + 2)
    for item, line in zip(items, table.rows(kept), strict=True):
        lines += [line, [Styled(screen.cut(indent + _from_home(item["directory"]), width), "cyan")]]
        lines += [[Styled(screen.cut(f"{indent}> {prompt}", width), "dim")] for prompt in item["recent_prompts"]]
    return lines


def _from_home(directory: str | None) -> str:
    if directory is None:
        return DASH
    home = str(Path.home())
    is_at_home = (directory + os.sep).startswith(home + os.sep)
    return one_line("~" + directory.removeprefix(home) if is_at_home else directory)
