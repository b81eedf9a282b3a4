"""Options that several commands share, and the queries that they make."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click
from tzlocal import get_localzone_name

from looptally.cli.command import Decorator, flag, option, several
from looptally.display.wording import narrowings, scope
from looptally.text import complain
from mapping.model.errors import UserError
from storage.prices.lists import read_price_file
from storage.reports.parameters import ParameterError, Range, Selection
from storage.reports.report import Q

TABLE_LIMIT = 20
PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)
_KEEP_HELP = (
    "Also store these names: project, workspace, branch, mcp, skill, agent, model, person. Separate with commas."
)
_PERSON_KEY_HELP = "The secret key that people's digests are made with. Keep it away from the store."
CLAUDE_DIR_HELP = "Claude Code's folder. Default: $CLAUDE_CONFIG_DIR, else ~/.claude."

OUTPUT = several(
    option("format", "How to print.", None, "output", type=click.Choice(["table", "json", "csv"]), default="table"),
    click.option("--json", "output", flag_value="json", help="Short for --format json."),
    click.option("--csv", "output", flag_value="csv", help="Short for --format csv."),
)
LIMIT = option("limit", f"List N at most. Default: {TABLE_LIMIT} in a table, else all.", "N", type=POSITIVE)
DB = option("db", "A SQLite file or a postgresql:// URL. Default: a file in your data folder.", "PATH_OR_URL")
READ_TOKEN = option("token", "A read token, if the server wants one.", "TOKEN")
INGEST_TOKEN = option("token", "An ingest token, if the receiver wants one.", "TOKEN", envvar="LOOPTALLY_CLIENT_TOKEN")
EVENTS_ONLY = flag("events-only", "Send log events and metrics, but no traces. Code Mode needs tracing off.")
CLAUDE_DIR = option("claude-dir", CLAUDE_DIR_HELP, "DIR", type=PATH)
YES = flag("yes", "Do not ask.", "-y")
PERSON_KEY_FILE = option("person-key-file", _PERSON_KEY_HELP, "FILE", type=PATH)
KEPT_NAMES = several(
    option("keep", _KEEP_HELP, "NAMES", multiple=True),
    option("label", "Also store this resource attribute, such as team.id.", "KEY", multiple=True),
    PERSON_KEY_FILE,
)
PRICES = option(
    "prices",
    "Your own prices for estimates, as JSON.",
    "FILE",
    type=PATH,
    callback=lambda context, parameter, path: path and read_price_file(path),
)
ZONE = option("tz", "Such as Europe/Berlin. Default: the local zone.", "ZONE")


def period(prefix: str = "LOOPTALLY_") -> Decorator:
    """A command that moves or removes data has its own `prefix`, so that a report's variable never limits it."""
    since = "From then on: 7d, monday, week, month, 2026-11, a date, a time or all."
    return several(
        option("since", since, "WHEN", envvar=f"{prefix}SINCE"),
        option("until", "Only before then.", "WHEN", envvar=f"{prefix}UNTIL"),
        ZONE,
    )


def realms(prefix: str = "LOOPTALLY_") -> Decorator:
    return option("realm", "Only this realm. It can be repeated.", "NAME", multiple=True, envvar=f"{prefix}REALM")


def port(name: str, help: str, *, lowest: int = 0, **details: Any) -> Decorator:
    return option(name, help, "PORT", type=click.IntRange(lowest, 65535), **details)


def announced_range(
    since: str | None = None, until: str | None = None, tz: str | None = None, realms: Sequence[str] = ()
) -> Range:
    """Return what a command that moves or removes data is limited to, and say so if it is not everything."""
    options = {"since": since, "until": until, "tz": tz if since or until else "UTC", "realm": realms}
    wanted = query_of(Selection, options)
    if (has_ends := wanted.since or wanted.until) or realms:
        complain(f"only {scope(wanted) if has_ends else narrowings(wanted)[0]}")
    return wanted


def local_zone() -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return get_localzone_name() or "UTC"
    except (KeyError, ValueError, OSError):
        raise UserError("the local time zone has no known name; set TZ or --tz to one, such as Europe/Berlin") from None


def zone_of(name: str | None) -> ZoneInfo:
    return query_of(Range, {"tz": name}).zone


def query_of(kind: type[Q], options: Mapping[str, Any]) -> Q:
    """Make a query of the options that were given. An error names the option."""
    given = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
    values = {name: value for name, value in given.items() if value not in (None, [])}
    if "tz" in kind.parameters() and "tz" not in values:
        values["tz"] = local_zone()
    try:
        return kind(**values)
    except ParameterError as error:
        raise UserError(f"--{error.parameter.replace('_', '-')} {error.problem}") from None
