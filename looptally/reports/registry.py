"""Every report, for the API and the MCP server, which offer them all.

Each report is defined in its own module, so code that asks for one report can import just that module.
"""

from typing import Any, Final

from looptally.reports.advice.report import ADVICE as ADVICE
from looptally.reports.status import STATUS as STATUS
from storage.reports.activity import ACTIVITY as ACTIVITY
from storage.reports.causes import CAUSES as CAUSES
from storage.reports.causes import CONTEXT as CONTEXT
from storage.reports.changes import CHANGES as CHANGES
from storage.reports.comparison import COMPARE as COMPARE
from storage.reports.counters import COUNTERS as COUNTERS
from storage.reports.limits import LIMITS as LIMITS
from storage.reports.loop_detail import LOOP as LOOP
from storage.reports.loops import LOOPS as LOOPS
from storage.reports.records import CONFLICTS as CONFLICTS
from storage.reports.records import IDENTITY as IDENTITY
from storage.reports.records import RECORDS as RECORDS
from storage.reports.report import Report as Report
from storage.reports.sessions import SESSIONS as SESSIONS
from storage.reports.statusline import STATUSLINE as STATUSLINE
from storage.reports.tools import TOOLS as TOOLS
from storage.reports.usage import LABELS as LABELS
from storage.reports.usage import USAGE as USAGE

_ALL: Final[tuple[Report[Any, Any], ...]] = (
    LOOPS,
    LOOP,
    CHANGES,
    USAGE,
    ACTIVITY,
    CAUSES,
    ADVICE,
    COMPARE,
    CONTEXT,
    SESSIONS,
    TOOLS,
    LIMITS,
    STATUSLINE,
    LABELS,
    COUNTERS,
    RECORDS,
    IDENTITY,
    CONFLICTS,
    STATUS,
)
REPORTS: Final = {report.route: report for report in _ALL}
