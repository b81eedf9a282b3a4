"""The catalog as a table, JSON or CSV."""

import json
import os
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from looptally.claude_code.catalog.sessions import LocalSession
from looptally.cli.terminal import screen, table
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import Styled
from looptally.cli.terminal.table import Column, counts
from looptally.display import figures
from looptally.display.names import telling_length
from looptally.display.text import one_line, to_csv
from mapping.canonical import rfc3339
from storage.reports.totals import Totals

_CSV_TEXTS = ("id", "title", "directory", "started", "last_activity", "state")
_CSV_TOTALS = ("requests", "input_tokens", "output_tokens", "cost_usd", "cost_basis", "bound")


class ListedSession(NamedTuple):
    session: LocalSession
    running: bool
    totals: Totals | None

    @property
    def state(self) -> str:
        return "running" if self.running else "ended"


def as_json(rows: list[ListedSession]) -> str:
    return json.dumps({"items": [_item(row) for row in rows]}, indent=2) + "\n"


def as_csv(rows: list[ListedSession]) -> str:
    return to_csv((*_CSV_TEXTS, "last_prompt", *_CSV_TOTALS), map(_csv_cells, rows))


def print_table(rows: list[ListedSession], zone: ZoneInfo) -> None:
    id_length, width = telling_length([row.session.id for row in rows]), screen.width()
    columns = [
        Column("ID", [row.session.id[:id_length] for row in rows]),
        Column("Last active", [_age(row.session.last_activity, zone) for row in rows]),
        Column("State", [Styled(row.state, "green" if row.running else "") for row in rows]),
        counts("Requests", [row.totals["requests"] if row.totals else None for row in rows]),
        parts.marked("Cost", [figures.cost(row.totals) if row.totals else figures.DASH for row in rows]),
        Column("Title", [row.session.title for row in rows], is_name=True),
    ]
    columns = table.fitted(columns, width)
    lines, indent, home = table.headings(columns), " " * (id_length + 2), str(Path.home())
    for row, line in zip(rows, table.rows(columns), strict=True):
        lines += [line, [Styled(screen.cut(indent + _from_home(row.session.directory, home), width), "cyan")]]
        lines += [[Styled(screen.cut(f"{indent}> {prompt}", width), "dim")] for prompt in row.session.recent_prompts]
    screen.write(lines)


def _item(row: ListedSession) -> dict[str, Any]:
    session = row.session
    return {
        "id": session.id,
        "title": session.title,
        "directory": session.directory,
        "started": rfc3339(session.started),
        "last_activity": rfc3339(session.last_activity),
        "state": row.state,
        "recent_prompts": session.recent_prompts,
        "totals": row.totals,
    }


def _csv_cells(row: ListedSession) -> list[object]:
    item, totals = _item(row), row.totals
    cells: list[object] = [one_line(item[name] or "") for name in _CSV_TEXTS]
    cells.append(next(iter(row.session.recent_prompts), None))
    if totals is None:
        return cells + [None] * len(_CSV_TOTALS)
    tokens, cost = totals["tokens"], totals["cost"]
    return [*cells, totals["requests"], tokens["input"], tokens["output"], cost["usd"], cost["basis"], totals["bound"]]


def _from_home(directory: str | None, home: str) -> str:
    if directory is None:
        return figures.DASH
    is_at_home = (directory + os.sep).startswith(home + os.sep)
    return one_line("~" + directory.removeprefix(home) if is_at_home else directory)


def _age(nanoseconds: int, zone: ZoneInfo) -> str:
    minutes = (time.time_ns() - nanoseconds) // 60_000_000_000
    if not -1 <= minutes < 7 * 24 * 60:
        return datetime.fromtimestamp(nanoseconds // 10**9, zone).date().isoformat()
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return f"{minutes // 60} h ago" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days ago"
