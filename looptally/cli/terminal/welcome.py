"""What `setup` ends with: last week's cost and its top finding."""

from looptally.cli.terminal.output import lines_of
from looptally.cli.terminal.screen import TextLine, paragraph
from looptally.display.causes import finding_list
from looptally.display.sections import Note, Section
from looptally.display.text import counted
from looptally.display.totals import cost
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from storage.reports.parameters import Selection, UsageQuery
from storage.reports.time_ranges import RECENT

_RANGES = (
    (RECENT, "The last 7 days", "looptally why"),
    (None, "Nothing ran in the last 7 days. All your history", "looptally why --since all"),
)
_UNDO = "`looptally setup --undo` takes the set-up back."


def welcome(reader: Reader) -> list[TextLine]:
    for since, period, command in _RANGES:
        usage = reader.ask(reports.USAGE, UsageQuery(since=since))
        if requests := usage["totals"]["requests"]:
            findings = reader.ask(reports.ADVICE, Selection(since=since))["findings"]
            spent = cost(usage["totals"]) if usage["totals"]["cost"]["usd"] else "an unknown amount"
            work = f"{counted(usage['loops'], 'turn')} and {counted(requests, 'request')}"
            summary = Section(f"{period} cost {spent}, in {work}.", finding_list(findings[:1]))
            return lines_of([summary, Section("", [Note(f"`{command}` says more. {_UNDO}")])])
    return paragraph(f"There is nothing to count yet. Work in Claude Code, then run `looptally why`. {_UNDO}")
