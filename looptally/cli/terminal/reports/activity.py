"""`looptally activity`."""

from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import BLANK, TextLine, paragraph
from looptally.cli.terminal.table import Column, table
from looptally.display import sheets
from looptally.display.activity import activity_sheet, known_measures, notes
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from storage.reports.activity import ActivityFigures
from storage.reports.parameters import PERIODS, ActivityQuery, selection_of

# For want of room, the highest goes first.
_DROP_ORDER = {"edits_rejected": 5, "lines_removed": 4, "pull_requests": 3, "edits_accepted": 2, "commits": 1}


class ActivityReport:
    def __init__(self, reader: Reader, query: ActivityQuery) -> None:
        self._query = query
        self.answer = reader.ask(reports.ACTIVITY, query)

    def sheet(self) -> sheets.Sheet:
        return activity_sheet(self.answer, self._query)

    def lines(self) -> list[TextLine]:
        names, selection = self._query.group_by, selection_of(self._query)
        if not self.answer["groups"]:
            return parts.nothing("sessions", selection)
        return [
            *parts.title(f"Activity by {' and '.join(', '.join(names).rsplit(', ', 1))}", selection),
            *table(self._columns(), screen.width(), has_total=True),
            *parts.legend([self.answer["totals"]]),
            *(line for note in notes(self.answer, self._query) for line in (BLANK, *paragraph(note, "dim"))),
        ]

    def _columns(self) -> list[Column]:
        rows: list[ActivityFigures] = [*self.answer["groups"], self.answer]
        return [
            *map(self._key_column, self._query.group_by),
            *(
                parts.marked(measure.title.replace(" ", "\n"), list(map(measure.text, rows)), _DROP_ORDER.get(name, 0))
                for name, measure in known_measures(self.answer).items()
            ),
            parts.cost_column(row["totals"] for row in rows),
        ]

    def _key_column(self, name: str) -> Column:
        cells = [parts.key_cell(name, group["key"][name], self._query) for group in self.answer["groups"]]
        cells.append("Total" if name == self._query.group_by[0] else "")
        return Column(parts.key_heading(name), cells, is_name=name not in PERIODS)
