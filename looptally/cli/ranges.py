"""The options that choose a stretch of time and some realms, and the query that they make."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from mapping.errors import UserError

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from storage.queries.parameters import Query

Q = TypeVar("Q", bound="Query")

Since = Annotated[
    str | None,
    typer.Option(envvar="LOOPTALLY_SINCE", metavar="WHEN", help="From then on: 7d, 12h, yesterday, a date or a time."),
]
Until = Annotated[str | None, typer.Option(envvar="LOOPTALLY_UNTIL", metavar="WHEN", help="Only before then.")]
Zone = Annotated[
    str | None,
    typer.Option("--tz", envvar="LOOPTALLY_TZ", metavar="ZONE", help="Such as Europe/Berlin. Default: the local zone."),
]
Realms = Annotated[
    list[str] | None,
    typer.Option("--realm", envvar="LOOPTALLY_REALM", metavar="NAME", help="Only this realm. It can be repeated."),
]


def local_zone() -> str:
    import warnings

    from tzlocal import get_localzone_name

    try:
        with warnings.catch_warnings(action="ignore"):
            return get_localzone_name() or "UTC"
    except (KeyError, ValueError, OSError):
        raise UserError("the local time zone has no known name; set TZ or --tz to one, such as Europe/Berlin") from None


def zone_of(name: str | None) -> "ZoneInfo":
    from storage.queries.parameters import Range

    return query_of(Range, {"tz": name}).zone


def query_of(kind: type[Q], options: Mapping[str, Any]) -> Q:
    """Options that were not given are left out. An error names the option."""
    from looptally.problems import make_query
    from storage.queries.parameters import ParameterError

    values = {name: value for name, value in options.items() if value is not None and value not in ([], ())}
    if "tz" in kind.model_fields and "tz" not in values:
        values["tz"] = local_zone()
    try:
        return make_query(kind, values)
    except ParameterError as error:
        raise UserError(f"--{error.parameter.replace('_', '-')} {error.problem}") from None
