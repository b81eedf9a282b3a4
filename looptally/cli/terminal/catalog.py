"""`looptally sessions`: this machine's sessions as a table, JSON or CSV."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from looptally.claude_code.catalog.sessions import LocalSession
from looptally.cli.terminal import screen, table
from looptally.cli.terminal.output import write_text
from looptally.cli.terminal.screen import Styled, TextLine
from looptally.display.clock import Clock
from looptally.display.figures import DASH
from looptally.display.files import to_csv
from looptally.display.names import telling_length
from looptally.display.sections import Column, Figure, Table, Text, field
from looptally.display.text import one_line
from looptally.display.totals import cost
from mapping.canonical import rfc3339
from storage.reports.totals import Totals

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


def session_item(session: LocalSession, totals: Totals | None, *, is_running: bool) -> dict[str, Any]:
    return {
        "id": session.id,
        "title": session.title,
        "directory": session.directory,
        "started": rfc3339(session.started),
        "last_activity": rfc3339(session.last_activity),
        "state": "running" if is_running else "ended",
        "recent_prompts": session.recent_prompts,
        "totals": totals,
    }


def print_sessions(items: Sequence[Mapping[str, Any]], output: str, clock: Clock) -> None:
    if output != "table":
        write_text(to_csv(Table(_FIELDS, items)) if output == "csv" else json.dumps({"items": items}, indent=2) + "\n")
    elif items:
        screen.write(_lines(items, clock))


def _lines(items: Sequence[Mapping[str, Any]], clock: Clock) -> list[TextLine]:
    """Under each row of the table stand the session's directory and its recent prompts."""
    id_length, width = telling_length([item["id"] for item in items]), screen.width()
    columns = [
        Column("ID", lambda item: item["id"][:id_length], kind="text"),
        Column("Last active", lambda item: clock.age(item["last_activity"]), kind="text"),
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
