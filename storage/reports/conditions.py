"""Builds the WHERE clause of a report. Values only ever travel as parameters."""

from collections.abc import Sequence

from storage.engines.protocol import EACH_REALM
from storage.reports.parameters import Selection

# `jsonb` is a function in SQLite, and a cast in PostgreSQL.
DIMENSION = "jsonb(d.body) ->> CAST(? AS TEXT)"


def any_row(rest_of_select: str) -> str:
    """Return a test for a row. With EXISTS, PostgreSQL may read the whole table instead of looking each row up."""
    return f"(SELECT 1 FROM {rest_of_select} LIMIT 1) = 1"


class WhereClause:
    """Clauses that are joined by AND, with the values of their `?` in order."""

    def __init__(self, clause: str, *parameters: object) -> None:
        self._clauses = [clause]
        self.parameters = list(parameters)

    def __str__(self) -> str:
        return " AND ".join(self._clauses)

    def add(self, clause: str, *parameters: object) -> None:
        self._clauses.append(clause)
        self.parameters += parameters

    def any_of(self, expression: str, values: Sequence[object], *expression_parameters: object) -> None:
        """Require one of the values. An empty list adds no condition."""
        if values:
            self.add(f"{expression} IN ({', '.join('?' * len(values))})", *expression_parameters, *values)

    def select(self, selection: Selection, *, join_dimensions: bool = False) -> str:
        """Narrow the facts or sums `s` to a selection, and return what has to follow them in FROM."""
        wanted = selection.dimensions()
        self.any_of("s.session", selection.session)
        if traces := selection.trace_id:
            # No rollup knows traces, so `s` must be single facts or segments.
            of_traces = f"FROM loops t WHERE t.realm = ? AND t.trace_id IN ({', '.join('?' * len(traces))})"
            self.add(f"s.unit IN (SELECT t.unit {of_traces})", EACH_REALM, *traces)
            self.add(f"s.loop IN (SELECT t.id {of_traces})", EACH_REALM, *traces)
        if not wanted and not join_dimensions:
            return ""
        self.add("d.realm = s.realm AND d.id = s.dimensions")
        for name, values in wanted.items():
            self.any_of(DIMENSION, values, name)
        return " CROSS JOIN dimensions d"
