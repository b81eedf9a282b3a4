"""Builds the SELECT of a report. Values only ever travel as parameters."""

from collections.abc import Sequence
from typing import Self

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import QUARTER_HOUR
from storage.engines.protocol import EACH_REALM, Row, unindexed
from storage.reports.parameters import Selection
from storage.reports.report import ReadContext

# The value of the dimension that the parameter names. `jsonb` is a function in SQLite, and a cast in PostgreSQL.
DIMENSION = "jsonb(d.body) ->> CAST(? AS TEXT)"


def any_row(from_and_where: object) -> str:
    """Return a test for a row. With EXISTS, PostgreSQL may read the whole table instead of looking each row up."""
    return f"(SELECT 1 {from_and_where} LIMIT 1) = 1"


class Select:
    """Some rows of each realm. As text, it is a FROM and a WHERE, and `parameters` has the values of their `?`."""

    def __init__(self, source: str, *parameters: object) -> None:
        """The last word of `source` names the table whose rows are meant."""
        self._sources, self._realm = [source], f"{source.split()[-1]}.realm"
        self._conditions = [f"{self._realm} = ?"]
        self.parameters = [*parameters, EACH_REALM]

    def __str__(self) -> str:
        return f"FROM {' CROSS JOIN '.join(self._sources)} WHERE {' AND '.join(self._conditions)}"

    def rows(self, context: ReadContext, columns: str, *of_columns: object, ending: str = "") -> list[Row]:
        return context.rows(f"SELECT {columns} {self} {ending}", *of_columns, *self.parameters)

    def where(self, condition: str, *parameters: object) -> Self:
        self._conditions.append(condition)
        self.parameters += parameters
        return self

    def any_of(self, expression: str, values: Sequence[object], *of_expression: object) -> Self:
        """Require one of the values. An empty list adds no condition."""
        if values:
            self.where(f"{expression} IN ({', '.join('?' * len(values))})", *of_expression, *values)
        return self

    def join(self, table: str, alias: str, condition: str) -> Self:
        """Joining a table again changes nothing."""
        if f"{table} {alias}" not in self._sources:
            self._sources.append(f"{table} {alias}")
            self.where(f"{alias}.realm = {self._realm} AND {condition}")
        return self

    def join_dimensions(self) -> Self:
        """Make DIMENSION available for the rows `s`."""
        return self.join("dimensions", "d", "d.id = s.dimensions")

    def narrow(self, selection: Selection) -> Self:
        """Keep the rows `s` that meet the filters. The range is left to the caller."""
        self.any_of("s.session", selection.session)
        if selection.trace_id:
            # No rollup knows traces, so `s` must be single facts or segments.
            loops = Select("loops t").any_of("t.trace_id", selection.trace_id)
            self.where(f"s.unit IN (SELECT t.unit {loops})", *loops.parameters)
            self.where(f"s.loop IN (SELECT t.id {loops})", *loops.parameters)
        for name, values in selection.dimensions().items():
            self.join_dimensions().any_of(DIMENSION, values, name)
        return self


def rows_within(table: str, width: int, start: int, end: int, selection: Selection | None = None) -> Select:
    """Select the rows `s` that start in [start, end): a rollup's blocks of this width, or with 0, facts or segments."""
    select, time = Select(f"{table} s"), "s.start"
    if width:
        select.where("s.width = ?", width)
    elif selection and selection.session and end - start > 2 * QUARTER_HOUR:
        # Over a long range, a session's few units lead to its rows sooner than the index of times does.
        active, time = Select("session_activity").any_of("session", selection.session), unindexed(time)
        select.where(f"s.unit IN (SELECT unit {active})", *active.parameters)
    select.where(f"{time} BETWEEN ? AND ?", start, min(end - 1, MAX_TIME))
    return select.narrow(selection) if selection else select
