"""Every report. The API and the MCP server offer the reports that are imported here, in this order.

Each report is defined in its own module, so code that asks for one report can import just that module.
"""

from typing import Final

from storage.reports.report import Report as Report

# isort: off
from storage.reports.loops import LOOPS as LOOPS
from storage.reports.loop_detail import LOOP as LOOP
from storage.reports.changes import CHANGES as CHANGES
from storage.reports.usage import USAGE as USAGE
from storage.reports.activity import ACTIVITY as ACTIVITY
from storage.reports.causes import CAUSES as CAUSES
from looptally.reports.advice.report import ADVICE as ADVICE
from storage.reports.comparison import COMPARE as COMPARE
from storage.reports.causes import CONTEXT as CONTEXT
from storage.reports.sessions import SESSIONS as SESSIONS
from storage.reports.tools import TOOLS as TOOLS
from storage.reports.limits import LIMITS as LIMITS
from storage.reports.statusline import STATUSLINE as STATUSLINE
from storage.reports.usage import LABELS as LABELS
from storage.reports.counters import COUNTERS as COUNTERS
from storage.reports.records import RECORDS as RECORDS
from storage.reports.records import IDENTITY as IDENTITY
from storage.reports.records import CONFLICTS as CONFLICTS
from looptally.reports.status import STATUS as STATUS

REPORTS: Final = {each.route: each for each in globals().values() if isinstance(each, Report)}
