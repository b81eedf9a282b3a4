"""What can be asked. Each query is a dataclass, and its fields are the parameters of the API, under the same names.

Types and the bounds of numbers are checked where text is parsed: in `looptally.web.queries`, and by the command line.
The rest is checked here, when a query is made.
"""

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Final, Literal, Self, dataclass_transform
from zoneinfo import ZoneInfo

from mapping.canonical import rfc3339
from mapping.filter.checks import MAX_TIME
from mapping.model.durations import SECOND
from mapping.model.errors import UserError
from storage.ledger.dimensions import DIMENSIONS, LABEL_PREFIX, NAMES, WITHIN_LOOPS
from storage.ledger.measures import Gap, Outcome
from storage.ledger.turns import TurnOutcome
from storage.reports.time_ranges import ALL_TIME, PERIODS, WAYS, moment, normalised

MAX_LIMIT: Final = 1000
GROUPINGS: Final = (*PERIODS, "session", "realm", *NAMES)
# The client's counters belong to no one request, so they cannot be told apart by model and the like.
_ACTIVITY_GROUPINGS: Final = tuple(name for name in GROUPINGS if name != "session" and name not in WITHIN_LOOPS)
_LABEL = re.compile(LABEL_PREFIX + r"[A-Za-z][A-Za-z0-9_.-]{0,63}")
_PRINTABLE = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,1000}")
_MAX_GROUPINGS = 8
_LABEL_HELP = "KEY=VALUE, for a label kept with --label KEY"

Parameter = Field[Any]
State = Literal["running", "ended", "unknown"]


class ParameterError(UserError):
    def __init__(self, parameter: str, problem: str) -> None:
        super().__init__(f"{parameter}: {problem}")
        self.parameter, self.problem = parameter, problem


class NotFoundError(UserError):
    pass


class CursorExpiredError(UserError):
    pass


def single(help: str, default: Any = MISSING, *, ge: int | None = None, le: int | None = None) -> Any:
    return field(default=default, metadata={"help": help, "ge": ge, "le": le})


def repeated(help: str, *, most: int = 100) -> Any:
    """Declare a list. Its length is bounded, since each value becomes a clause, and SQLite limits their depth."""
    return field(default_factory=list, metadata={"help": help, "most": most})


def is_list(parameter: Parameter) -> bool:
    return "most" in parameter.metadata


def is_required(parameter: Parameter) -> bool:
    return parameter.default is MISSING and not is_list(parameter)


def _limit(default: int, help: str = "The most items on a page") -> Any:
    return single(help, default, ge=1, le=MAX_LIMIT)


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
@dataclass(kw_only=True, repr=False, eq=False)
class Query:
    """The parameter that every report takes. Making a query with a bad value raises ParameterError."""

    realm: list[str] = repeated("A realm, of those that the token may read")

    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True, repr=False, eq=False)(cls)

    def __post_init__(self) -> None:
        for name, parameter in self.parameters().items():
            values = getattr(self, name) if is_list(parameter) else [getattr(self, name)]
            if len(values) > (most := parameter.metadata.get("most", 1)):
                raise ParameterError(name, f"must be given at most {most:,} times")
            # A cursor is checked when it is decoded. The feed's cursor grows with the number of realms.
            if name != "cursor" and not all(_PRINTABLE.fullmatch(each) for each in values if isinstance(each, str)):
                raise ParameterError(name, "must be printable text of 1 to 1,000 characters")

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        return {each.name: each for each in fields(cls) if "help" in each.metadata}

    def forces_fold(self) -> bool:
        """Whether new records are counted before the answer. False for what a program asks again and again."""
        return True

    def given(self) -> dict[str, Any]:
        """Return the values that are not the defaults."""
        values = {name: (getattr(self, name), each.default) for name, each in self.parameters().items()}
        return {name: value for name, (value, default) in values.items() if value not in (default, [])}


class Paging(Query):
    limit: int = _limit(100)
    cursor: str | None = single("`next_cursor` of the page before", None)


class Range(Query):
    tz: str = single("The time zone of dates and periods", "UTC")
    since: str | None = single(f"From this moment on: {WAYS}", None)
    until: str | None = single("Only before this moment, which is written like `since`", None)
    # A copy keeps this moment, so that `since=1h` means the same on every page of a list.
    now: int = field(default_factory=time.time_ns)
    zone: ZoneInfo = field(init=False)
    start: int = field(init=False)
    end: int = field(init=False)  # exclusive, so the end may be one past the latest time that a store can hold

    def __post_init__(self) -> None:
        super().__post_init__()
        self.zone = zone_named(self.tz)
        self.since, self.until = _unless_all_time(self.since), _unless_all_time(self.until)
        start = self._moment("since", self.since) if self.since else 0
        end = self._moment("until", self.until) if self.until else MAX_TIME + 1
        if start > end:
            raise ParameterError("until", "must not be before since")
        self.start, self.end = min(start, MAX_TIME), end

    @classmethod
    def like(cls, other: "Range", **own: Any) -> Self:
        """Make a query with those parameters of another that both kinds have, such as the range and the filters."""
        shared = cls.parameters().keys() & other.parameters().keys()
        return cls(now=other.now, **{name: getattr(other, name) for name in shared} | own)

    def local(self, nanoseconds: int) -> datetime:
        return datetime.fromtimestamp(nanoseconds // SECOND, self.zone)

    def between(self, start: int, end: int) -> Self:
        """Return the same question about another range."""
        return replace(self, since=rfc3339(start), until=rfc3339(max(start, end)))

    def _moment(self, name: str, text: str) -> int:
        try:
            return moment(text, self.zone, self.now)
        except ValueError as error:
            raise ParameterError(name, str(error)) from None


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        raise ParameterError("tz", "must be a time zone name, such as UTC or Europe/Berlin") from None


def _unless_all_time(text: str | None) -> str | None:
    return text if text and normalised(text) != ALL_TIME else None


class _ByLabel(Range):
    label: list[str] = repeated(_LABEL_HELP, most=64)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all("=" in label and _LABEL.fullmatch(LABEL_PREFIX + label.partition("=")[0]) for label in self.label):
            raise ParameterError("label", "must be KEY=VALUE, such as team.id=platform")


def _with_filters(names: Collection[str]) -> type:
    """Return a query with a parameter for each of these dimensions."""
    filters = {
        each.name: repeated(each.help + (f". Stored with --keep {each.name}" if each.kept_as else ""))
        for each in DIMENSIONS
        if each.name in names
    }
    return type("Filtered", (_ByLabel,), filters | {"__annotations__": dict.fromkeys(filters, list[str])})


# A type checker cannot follow a base class that is made at run time.
if TYPE_CHECKING:
    _ByDimension = _ByLabel
    _ByDimensionOfActivity = _ByLabel
else:
    _ByDimension, _ByDimensionOfActivity = _with_filters(NAMES), _with_filters(_ACTIVITY_GROUPINGS)


class Selection(_ByDimension):
    session: list[str] = repeated("A session's id", most=MAX_LIMIT)
    trace_id: list[str] = repeated("A trace's id, as in TRACEPARENT")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(re.fullmatch("[0-9a-f]{32}", id) for id in self.trace_id):
            raise ParameterError("trace_id", "must be 32 hexadecimal digits in lower case")

    def dimensions(self) -> dict[str, list[str]]:
        """Return the wanted values of each dimension that is filtered."""
        wanted = {name: values for name in NAMES if (values := getattr(self, name))}
        for key, _, value in (label.partition("=") for label in self.label):
            wanted.setdefault(LABEL_PREFIX + key, []).append(value)
        return wanted


def is_grouping(name: str, known: Sequence[str] = GROUPINGS) -> bool:
    return name in known or bool(_LABEL.fullmatch(name))


class Grouped(Range):
    """A query whose answer comes in groups."""

    groupings: ClassVar[Sequence[str]]
    group_by: list[str]

    def __post_init__(self) -> None:
        names = list(dict.fromkeys(name for part in ",".join(self.group_by).split(",") if (name := part.strip())))
        if len(names) > _MAX_GROUPINGS or not all(is_grouping(name, self.groupings) for name in names):
            known = ", ".join(self.groupings)
            raise ParameterError("group_by", f"must be up to {_MAX_GROUPINGS} of {known}, label:KEY")
        self.group_by = names
        super().__post_init__()


class UsageQuery(Grouped, Selection):
    groupings = GROUPINGS
    group_by: list[str] = repeated(f"Comma-separated, from: {', '.join(groupings)}, label:KEY")


class ActivityQuery(Grouped, _ByDimensionOfActivity):
    groupings = _ACTIVITY_GROUPINGS
    group_by: list[str] = repeated(f"Comma-separated, from: {', '.join(groupings)}, label:KEY")


class LoopFilters(Selection, Paging):
    kind: list[Literal["prompt", "command", "unknown"]] = repeated("What opened the turn: prompt, command or unknown")
    tool: list[str] = repeated("Turns that called this tool", most=32)
    outcome: list[Outcome] = repeated("Turns with a step that ended so; with `tool`, such a tool call", most=5)
    gap: list[Gap] = repeated("Turns with this gap, such as unpriced")
    worked: bool | None = single("Whether the turn made any request or tool call", None)
    waited: bool | None = single("Whether the turn is known to have waited for a person", None)
    by_step: bool | None = single("Whether one request or tool call must meet the range and the filters together", None)
    turn_outcome: list[Literal[TurnOutcome, "unknown"]] = repeated(
        "How the turn itself ended: finished, interrupted, error, limit or stopped"
    )
    state: list[State] = repeated("Whether the turn is over: running, ended or unknown")
    complete: bool | None = single("Whether all of the turn's work has arrived", None)


class LoopsQuery(LoopFilters):
    sort: Literal["time", "cost", "duration", "wait"] = single("The largest or newest comes first", "time")


class ChangesQuery(LoopFilters):
    cursor: str | None = single("`cursor` of the answer before. Without one, the feed starts with every turn", None)
    wait: int = single("For how many seconds to hold an empty answer back", 0, ge=0, le=30)

    def forces_fold(self) -> bool:
        return not self.wait


class OneLoop(Query):
    id: str = single("A turn's id, or eight or more of its first characters")

    def __post_init__(self) -> None:
        if not _PRINTABLE.fullmatch(self.id):
            raise NotFoundError("there is no turn with this id")
        super().__post_init__()


class LoopLookup(OneLoop, Paging):
    limit: int = _limit(MAX_LIMIT, "For each nested list")


class ContextQuery(Query):
    session: str = single("A session's id")


class SessionsQuery(Selection, Paging):
    sort: Literal["time", "cost"] = single("The latest or the dearest comes first", "time")


class ToolsQuery(Selection, Paging):
    limit: int = _limit(MAX_LIMIT)


class CountersQuery(Range, Paging):
    limit: int = _limit(MAX_LIMIT)
    session: list[str] = repeated("A session's id", most=MAX_LIMIT)
    name: list[str] = repeated("A counter, such as claude_code.cost.usage")


class LimitsQuery(Range):
    limit: int = _limit(10, "For the blocks, and for the limit hits")


class StatuslineQuery(Range):
    session: str | None = single("The session whose own totals are wanted", None)
    model: str | None = single("The model whose prices are wanted", None)
    speed: Literal["normal", "fast"] = single("The speed whose prices are wanted", "normal")

    def forces_fold(self) -> bool:
        return False


class RecordsQuery(Range, Paging):
    pass


class IdentityQuery(Query):
    kind: Literal["span", "event"] | None = single("Only spans, or only events", None)
