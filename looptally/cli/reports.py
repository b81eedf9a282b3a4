"""The commands that ask for a report. Each imports its own report and layout, so that none loads the others'."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import click

from looptally.cli.command import Command, Decorator, command, flag, option, several, switch
from looptally.cli.options import CLAUDE_DIR, LIMIT, OUTPUT, POSITIVE, TABLE_LIMIT, ZONE, period, zone_of
from looptally.cli.source import Source, source_options
from looptally.cli.terminal import screen
from looptally.cli.terminal.output import emit, lines_of
from looptally.config import claude_folder
from looptally.display import usage as layout
from looptally.display.clock import Clock
from looptally.display.sections import Section, Table
from looptally.display.totals import unpriced
from looptally.readers.reader import Reader
from mapping.model.errors import UserError
from storage.reports.activity import ACTIVITY
from storage.reports.parameters import MAX_LIMIT, Grouped, LoopsQuery, NotFoundError, Query, Selection, is_list
from storage.reports.time_ranges import RECENT
from storage.reports.usage import USAGE

_FINDINGS_ON_A_SCREEN = 3
_GROUPS_IN_A_TABLE = 31  # a month of days
_GROUPS_HELP = f"List the N costliest groups, or the latest. Default: {_GROUPS_IN_A_TABLE} in a table, else all."


def _filters(query: type[Query]) -> Decorator:
    """An option for each filter of the API. A prefix keeps the variables of `serve` from narrowing a report."""
    filters = []
    for name, parameter in query.parameters().items():
        spelling, help = name.replace("_", "-"), f"{parameter.metadata['help']}."
        details: dict[str, Any] = {"envvar": f"LOOPTALLY_ONLY_{name.upper()}", "show_envvar": False}
        if parameter.type == bool | None:
            filters.append(switch(spelling, help, **details))
        elif is_list(parameter) and name not in ("realm", "group_by"):
            choices = get_args(get_args(parameter.type)[0])
            details["type"] = click.Choice(choices) if choices else str
            filters.append(option(spelling, help, "VALUE", multiple=True, **details))
    return several(*filters)


def _report(query: type[Query], *own_options: Decorator) -> Callable[..., Command]:
    """Make a command with what every report of a period takes: a source, the query's filters and a format."""
    return command(period(), source_options, _filters(query), *own_options, OUTPUT)


def _group_by(query: type[Grouped], default: str, **details: Any) -> Decorator:
    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        earlier, comma, last = typed.rpartition(",")
        return [earlier + comma + name for name in query.groupings if name.startswith(last)]

    def or_default(ctx: click.Context, parameter: click.Parameter, given: Sequence[str]) -> Sequence[str]:
        return given if "".join(given).strip(", ") else [default]

    help = f"Some of {', '.join(query.groupings)} and label:KEY, separated by commas. Default: {default}."
    return option("group-by", help, "NAMES", multiple=True, shell_complete=complete, callback=or_default, **details)


@_report(
    Selection,
    _group_by(USAGE.query, "day"),
    option("limit", _GROUPS_HELP, "N", type=POSITIVE, envvar="LOOPTALLY_USAGE_LIMIT"),
    CLAUDE_DIR,
)
def usage(source: Source, limit: int | None, claude_dir: Path | None, output: str, **given: Any) -> None:
    """Add up tokens and cost: by day, model, project and more.

    Examples:
      looptally usage
      looptally usage --since 7d --group-by model
      looptally usage --since month --group-by session --limit 10
      looptally usage --group-by month,project --format csv
    """
    with source.reader() as reader:
        query = source.selection(USAGE.query, reader, **given)
        answer = reader.ask(USAGE, query)
        groups = layout.Groups(query, answer["groups"], limit or (_GROUPS_IN_A_TABLE if output == "table" else None))

        def sections() -> list[Section]:
            if sessions := [id for group in groups.shown if (id := group["key"].get("session"))]:
                from looptally.claude_code.catalog import read_titles

                texts = read_titles(claude_folder(claude_dir), sessions)
                groups.session_names = {id: f"{id[:8]} {text.title}" for id, text in texts.items() if text.title}
            without_price = _unpriced_requests(reader, query) if "unpriced" in answer["totals"]["gaps"] else {}
            found = layout.usage_sections(answer, query, groups)
            if query.group_by in layout.UPGRADE_GROUPINGS:
                from looptally.display.comparison import upgrade_sections
                from storage.reports.comparison import COMPARE

                found += upgrade_sections(answer, query, lambda sides: reader.ask(COMPARE, sides))
            return [*found, *unpriced(without_price)]

        emit(output, {**answer, "groups": groups.shown}, layout.usage_csv(groups.shown, query), sections)


def _unpriced_requests(reader: Reader, query: Selection) -> dict[str | None, int]:
    groups = reader.ask(USAGE, USAGE.query.like(query, group_by=["model"]))["groups"]
    return {group["key"]["model"]: group["totals"]["gaps"].get("unpriced", 0) for group in groups}


@_report(
    LoopsQuery,
    option("sort", "The newest or largest comes first.", type=click.Choice(["time", "cost", "duration", "wait"])),
    LIMIT,
)
def loops(source: Source, limit: int | None, output: str, **given: Any) -> None:
    """List turns, each with its cost, its time and what failed.

    A turn is a prompt and all the work that it caused.

    Examples:
      looptally loops
      looptally loops --since yesterday --sort cost
      looptally loops --tool Bash --outcome failure
    """
    from looptally.display.loops import LOOP_FIELDS, loops_sections
    from looptally.display.wording import is_idle
    from looptally.readers.loops import many_loops
    from storage.reports.loops import Loop

    with source.reader() as reader:
        query = source.selection(LoopsQuery, reader, **given)
        hides_idle, hidden = output == "table" and not query.kind and query.worked is None, []

        def is_listed(loop: Loop) -> bool:
            if hides_idle and is_idle(loop):
                hidden.append(loop)
                return False
            return True

        answer = many_loops(reader, query, limit or (TABLE_LIMIT if output == "table" else None), is_listed)
    listed, has_more = answer["items"], bool(answer["next_cursor"])
    csv = Table(LOOP_FIELDS, listed)
    emit(output, answer, csv, lambda: loops_sections(listed, query, has_more=has_more, idle=len(hidden)))


@command(
    click.argument("loop_id", metavar="[ID]", default="last"),
    source_options,
    flag("all", "Show every step of a long turn.", "whole"),
    ZONE,
    OUTPUT,
)
def show(source: Source, loop_id: str, whole: bool, tz: str | None, output: str) -> None:
    """Show why one turn cost and took what it did, and its steps.

    ID is from `looptally loops`, or last: the latest turn that did work. If Claude runs it, last is
    the turn before the one that asks.

    Examples:
      looptally show last
      looptally show c9e2379d9124a01e --format json
    """
    from looptally.display.loops import loop_sections, steps_csv
    from looptally.display.outline import rows_of
    from looptally.readers.loops import Asker, last_turn, whole_loop

    zone, query = zone_of(tz), source.query(Query)
    if loop_id == "last":
        loop_id = last_turn(source.reader, Asker.here(), query.realm)["id"]
    with source.reader() as reader:
        try:
            loop = whole_loop(reader, loop_id.lower(), query.realm)
        except NotFoundError:
            raise UserError("there is no turn with this id; `looptally loops` lists them") from None
    rows = rows_of(loop)
    emit(output, loop, steps_csv(rows), lambda: loop_sections(loop, rows, Clock(zone), whole=whole))


@_report(Selection)
def tools(source: Source, output: str, **given: Any) -> None:
    """Count tool calls and failures by tool, and say how long each ran.

    Examples:
      looptally tools --since 7d
      looptally tools --mcp github --format csv
    """
    from looptally.display.tools import tool_rows, tools_csv, tools_sections
    from storage.reports.tools import TOOLS

    with source.reader() as reader:
        query = source.selection(TOOLS.query, reader, **given)
        # Tool names come from a closed list, so one page holds them all.
        answer = reader.ask(TOOLS, query)
    emit(output, answer, tools_csv(answer), lambda: tools_sections(answer, tool_rows(answer["items"]), query))


@command(source_options, ZONE, OUTPUT)
def status(source: Source, tz: str | None, output: str) -> None:
    """Say what has arrived, what was dropped and what is missing.

    Examples:
      looptally status
      looptally status --url https://tally.example.com --token READ_TOKEN
    """
    from looptally.display.status import status_csv, status_sections
    from looptally.reports.status import STATUS

    zone, query = zone_of(tz), source.query(Query)
    with source.reader() as reader:
        answer = reader.ask(STATUS, query)
    emit(output, answer, status_csv(answer), lambda: status_sections(answer, Clock(zone), reader.location))


@command(
    source_options,
    _filters(LoopsQuery),
    option("lines", "Start with the last N. Default: 5.", "N", "-n", type=click.IntRange(0, 1000), default=5),
    ZONE,
    OUTPUT,
)
def tail(source: Source, lines: int, output: str, **given: Any) -> None:
    """Print each turn as it ends, until Ctrl+C.

    As JSON, each turn is one line.

    Examples:
      looptally tail
      looptally tail --outcome failure
      looptally tail -n 0 --format json | jq .totals.cost.usd
    """
    from looptally.cli.terminal.tail import follow

    with source.reader() as reader:
        follow(reader, source.selection(LoopsQuery, reader, **given), lines, output)


@_report(
    Selection,
    flag("all", "Show every finding.", "whole"),
    option("versus", "Compare: previous (the period before), a moment, or values as in branch=main,next.", "SIDES"),
)
def why(source: Source, whole: bool, versus: str | None, output: str, **given: Any) -> None:
    """Split the cost by cause, and say what to change.

    It looks at the last 7 days, unless you give a range or a session. If they are empty, a table covers all time.
    With --versus, a moment or two values divide all time.

    Examples:
      looptally why
      looptally why --since all --all
      looptally why --since week --versus previous
      looptally why --session 4f0c2a9e --format json
    """
    from looptally.display.causes import causes_csv, why_sections
    from looptally.reports.advice.report import ADVICE
    from storage.reports.causes import CAUSES

    if versus:
        _compare(source, versus, output, given)
        return
    with source.reader() as reader:
        if not (given["since"] or given["until"] or given["session"]):
            recent = source.selection(USAGE.query, reader, **given | {"since": RECENT})
            # Only a table says which range it covers, so only there may it widen.
            if output != "table" or reader.ask(USAGE, recent)["totals"]["requests"]:
                given["since"] = RECENT
        query = source.selection(Selection, reader, **given)
        causes, findings = reader.ask(CAUSES, query), reader.ask(ADVICE, query)["findings"]

    def sections() -> list[Section]:
        """List as many findings as fit the screen, and at least one."""
        for listed in [None] if whole else range(_FINDINGS_ON_A_SCREEN, 0, -1):
            found = why_sections(causes, findings, query, listed)
            if len(lines_of(found)) <= screen.height():
                break
        return found

    emit(output, {**causes, "findings": findings}, causes_csv(causes), sections)


def _compare(source: Source, versus: str, output: str, given: dict[str, Any]) -> None:
    from looptally.display.comparison import comparison_csv, comparison_sections, query_versus, sides_named
    from storage.reports.comparison import COMPARE

    sides = sides_named(versus)
    given["since"] = given["since"] or (None if sides else RECENT)
    with source.reader() as reader:
        if (by := sides.get("by")) in ("session", "model"):
            # These may be cut short, as in the filters of the same names.
            sides |= {
                side: getattr(source.selection(Selection, reader, **given | {by: sides[side]}), by) for side in "ab"
            }
        query = query_versus(source.selection(Selection, reader, **given), sides)
        answer = reader.ask(COMPARE, query)
    emit(output, answer, comparison_csv(answer), lambda: comparison_sections(answer, query))


@_report(ACTIVITY.query, _group_by(ACTIVITY.query, "week", envvar="LOOPTALLY_ACTIVITY_GROUP_BY"))
def activity(source: Source, output: str, **given: Any) -> None:
    """Count people, sessions, lines and commits, beside the cost.

    Examples:
      looptally activity
      looptally activity --since 30d --group-by label:team.id
      looptally activity --group-by month,realm --format csv
    """
    query = source.query(ACTIVITY.query, **given)
    with source.reader() as reader:
        answer = reader.ask(ACTIVITY, query)
    groups = layout.Groups(query, answer["groups"])
    emit(output, answer, layout.activity_csv(answer, query), lambda: layout.activity_sections(answer, query, groups))


@command(
    period(),
    source_options,
    option("limit", "List N blocks and N limit hits at most. Default: 10.", "N", type=click.IntRange(1, MAX_LIMIT)),
    OUTPUT,
)
def limits(source: Source, output: str, **given: Any) -> None:
    """Show how much of your plan's limits is used, and by what.

    The percentages come from `looptally statusline`. Without them, it shows spend by five-hour block.

    Examples:
      looptally limits
      looptally limits --since 30d --limit 200 --format csv
    """
    from looptally.display.limits import limits_csv, limits_sections
    from storage.reports.limits import LIMITS

    query = source.query(LIMITS.query, **given)
    with source.reader() as reader:
        answer = reader.ask(LIMITS, query)
    sections = limits_sections(answer, query, lambda loop: loop["id"], with_blocks=bool(query.since))
    emit(output, answer, limits_csv(answer), lambda: sections)


@command(source_options, ZONE)
def mcp(source: Source, tz: str | None) -> None:
    """Let Claude ask the reports, as a read-only MCP server on stdio.

    Examples:
      claude mcp add --scope user looptally -- looptally mcp
    """
    # The SDK takes a second to load, and --help should not wait for that.
    from looptally.mcp_server.server import Toolbox, serve

    # The store is opened for each question, so it may be made, upgraded or replaced while the client runs.
    serve(Toolbox(source.reader, source.query(Query).realm, zone_of(tz).key))
