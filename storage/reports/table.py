"""Every report. A row yields its API route, and is the one way to ask for it, of a store or of a server."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, Generic, TypeVar

from storage.reports import (
    activity,
    causes,
    counters,
    evidence,
    labels,
    limits,
    loop_detail,
    loops,
    parameters,
    session_context,
    sessions,
    status,
    statusline,
    tools,
    usage,
)
from storage.reports.advice import report as advice
from storage.reports.view import View

Q = TypeVar("Q", bound=parameters.Query)
A = TypeVar("A")
REPORTS: Final[dict[str, "Report[Any, Any]"]] = {}


@dataclass(frozen=True)
class Report(Generic[Q, A]):
    route: str  # below /api/v1/
    query: type[Q]
    answer: type[A]
    run: Callable[[View, Q], A]
    help: str

    def __post_init__(self) -> None:
        REPORTS[self.route] = self

    @property
    def name(self) -> str:
        """The id of its operation in the API, and the name of its MCP tool."""
        return self.route.replace("s/{id}", "").replace("/", "_")


LOOPS = Report(
    "loops",
    parameters.LoopsQuery,
    loops.Loops,
    loops.loops,
    "Each turn with its cost, time split and tools. The range applies to `first_seen`.",
)
LOOP = Report(
    "loops/{id}",
    parameters.LoopLookup,
    loop_detail.LoopDetail,
    loop_detail.loop_detail,
    "One turn with its calls, tool calls, subagents and records. An id keeps resolving after loops merge.",
)
USAGE = Report("usage", parameters.UsageQuery, usage.Usage, usage.usage, "Totals, whole and in groups.")
ACTIVITY = Report(
    "activity",
    parameters.ActivityQuery,
    activity.Activity,
    activity.activity,
    "Active people and sessions, with their time, lines, commits, pull requests and edits, beside the cost.",
)
CAUSES = Report(
    "causes",
    parameters.Selection,
    causes.Causes,
    causes.causes,
    "The cost by cause: output, the starting context, what entered it later, and rebuilds of the cache.",
)
ADVICE = Report(
    "advice",
    parameters.Selection,
    advice.Advice,
    advice.advice,
    "What cost most that could be changed, each finding with one action and the turns that show it.",
)
CONTEXT = Report(
    "context",
    parameters.ContextQuery,
    session_context.SessionContext,
    session_context.session_context,
    "The context of a session's main thread over time, by origin, with its rebuilds and compactions.",
)
SESSIONS = Report(
    "sessions",
    parameters.SessionsQuery,
    sessions.Sessions,
    sessions.sessions,
    "Sessions that were active in the range, with their totals in it.",
)
TOOLS = Report(
    "tools", parameters.ToolsQuery, tools.Tools, tools.tools, "Each tool's outcomes, and how long it ran and waited."
)
LIMITS = Report(
    "limits",
    parameters.LimitsQuery,
    limits.Limits,
    limits.limits,
    "How much of the plan's five-hour and weekly limits is used and by what, spend by five-hour block, and limit hits.",
)
STATUSLINE = Report(
    "statusline",
    parameters.StatuslineQuery,
    statusline.Statusline,
    statusline.statusline,
    "What `looptally statusline` asks: the totals of a range and of one session in it, and the price of cache writes.",
)
LABELS = Report("labels", parameters.Query, labels.Labels, labels.labels, "The keys of the labels that are stored.")
COUNTERS = Report(
    "counters",
    parameters.CountersQuery,
    counters.Counters,
    counters.counters,
    "The client's own metrics. They never enter the totals.",
)
RECORDS = Report(
    "records",
    parameters.RecordsQuery,
    evidence.Records,
    evidence.list_records,
    "Canonical records. A duplicate appears once, and each conflicting variant once.",
)
IDENTITY = Report(
    "identity",
    parameters.IdentityQuery,
    evidence.Identity,
    evidence.identity,
    "How many OTLP records were consistent, duplicates, conflicting or without a key.",
)
CONFLICTS = Report(
    "conflicts",
    parameters.Paging,
    evidence.Conflicts,
    evidence.conflicts,
    "Keys under which different records came, the newest first, with their variants.",
)
STATUS = Report(
    "status",
    parameters.Query,
    status.Status,
    status.status,
    "What arrives, what was dropped, and what the ledger lacks.",
)
