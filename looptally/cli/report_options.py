"""The options that the reports share: where to ask, about what, and how to print."""

from typing import Annotated, Any, NamedTuple

import typer

from looptally.cli.ranges import Realms

_SOURCE, _FILTERS = "Source", "Filters (repeat one to match any of its values)"


def _source(name: str, metavar: str, help: str) -> Any:
    variable = f"LOOPTALLY_{name.upper()}"
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help, rich_help_panel=_SOURCE)


def only(name: str, metavar: str, help: str) -> Any:
    """The variable has a prefix of its own, so that one meant for `serve` never narrows a report."""
    variable = f"LOOPTALLY_ONLY_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help, rich_help_panel=_FILTERS)


class Source(NamedTuple):
    db: Annotated[
        str | None, _source("db", "PATH_OR_URL", "A SQLite file or postgresql:// URL. Default: your own store.")
    ] = None
    url: Annotated[str | None, _source("url", "URL", "Ask this server instead of reading a store.")] = None
    token: Annotated[str | None, _source("token", "TOKEN", "A read token, if that server wants one.")] = None
    realm: Realms = None


class Filters(NamedTuple):
    session: Annotated[list[str] | None, only("session", "ID", "Its id, or the first 8 characters.")] = None
    model: Annotated[list[str] | None, only("model", "NAME", "Such as claude-sonnet-4-6.")] = None
    project: Annotated[list[str] | None, only("project", "NAME", "Stored with `--keep project`.")] = None
    workspace: Annotated[list[str] | None, only("workspace", "PATH", "Stored with `--keep workspace`.")] = None
    branch: Annotated[list[str] | None, only("branch", "NAME", "Stored with `--keep branch`.")] = None
    agent: Annotated[list[str] | None, only("agent", "NAME", "A type of subagent, such as Explore.")] = None
    skill: Annotated[list[str] | None, only("skill", "NAME", "Stored with `--keep skill`.")] = None
    mcp: Annotated[list[str] | None, only("mcp", "SERVER", "Stored with `--keep mcp`.")] = None
    label: Annotated[list[str] | None, only("label", "KEY=VALUE", "Stored with `--label KEY`.")] = None
