"""Keeps each session's first and last moment and the holes in its event numbers, so no report reads all presence."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from storage.engines.protocol import Row, Transaction
from storage.ledger.intervals import Interval
from storage.ledger.links import text_link
from storage.ledger.presence import Hole, Run, holes
from storage.updating.presence_rows import SELECT_PRESENCE, PresenceRow


class SessionChange:
    """While a session only grows, the work does not depend on how long it is."""

    def __init__(self, tx: Transaction, realm: str, replaced: Sequence[tuple[int]], new: Sequence[PresenceRow]) -> None:
        self._tx, self._realm = tx, realm
        old = self._of_units(replaced)
        self._removed, self._added = old.difference(new), set(new) - old
        self._rows: list[Row] = []
        self._gone: list[tuple[int]] = []
        self._move_extents()
        self._lowest = _lowest_numbers(self._added | self._removed)
        # Whether a run continues another shows in the runs from just below it. Only a break needs the whole sequence.
        broken = {sequence for sequence, _ in self._holes_from(self._lowest)}
        self._holes = self._holes_from(dict.fromkeys(broken, 0))

    def apply(self, tx: Transaction) -> None:
        moving = "ON CONFLICT (realm, id) DO UPDATE SET first = excluded.first, last = excluded.last"
        tx.insert("sessions", ("realm", "id", "session", "first", "last"), self._rows, moving)
        if self._gone:
            chosen, parameters = tx.integers(("id",), self._gone)
            tx.run(f"DELETE FROM sessions WHERE realm = ? AND id IN {chosen}", [self._realm, *parameters])
        if self._lowest:
            wanted, parameters = tx.integers(("sequence", "lowest"), list(self._lowest.items()))
            redone = f"SELECT 1 FROM {wanted} w WHERE w.sequence = holes.sequence AND w.lowest <= holes.number"
            sequences = f"SELECT sequence FROM {wanted} w"
            tx.run(
                f"DELETE FROM holes WHERE realm = ? AND sequence IN ({sequences}) AND EXISTS ({redone})",
                [self._realm, *parameters, *parameters],
            )
        rows = [
            (self._realm, sequence, text_link(hole.session), *hole) for sequence, hole in self._holes if hole.events
        ]
        tx.insert("holes", ("realm", "sequence", "scope", "number", "session", "first", "last", "events"), rows)

    def _move_extents(self) -> None:
        added, removed = _extents(self._added), _extents(self._removed)
        sessions = sorted({*added, *removed} - {""})
        stored = self._stored_extents(sessions)
        for session in sessions:
            was, new = stored.get(session), added.get(session)
            if was and session in removed and _may_shrink(was, removed[session], new):
                rows = self._presence("presence p WHERE p.realm = ? AND p.session = ?", self._realm, session)
                now = _extents(self._changed(rows)).get(session)
            else:
                now = _hull([was, new]) if was and new else was or new
            if now is None:
                self._gone.append((text_link(session),))
            elif now != was:
                self._rows.append((self._realm, text_link(session), session, now.start, now.end))

    def _stored_extents(self, sessions: Collection[str]) -> dict[str, Interval]:
        if not sessions:
            return {}
        wanted, parameters = self._tx.integers(("id",), [(text_link(session),) for session in sessions])
        rows = self._tx.rows(
            f"SELECT session, first, last FROM {wanted} w CROSS JOIN sessions s WHERE s.realm = ? AND s.id = w.id",
            [*parameters, self._realm],
        )
        return {session: Interval(first, last) for session, first, last in rows}

    def _holes_from(self, first_numbers: Mapping[int, int]) -> list[tuple[int, Hole]]:
        """Read each sequence from a number on. No hole below its lowest changed number can have changed."""
        if not first_numbers:
            return []
        wanted, parameters = self._tx.integers(("sequence", "number"), list(first_numbers.items()))
        stored = self._presence(
            f"{wanted} w CROSS JOIN presence p"
            " WHERE p.realm = ? AND p.sequence = w.sequence AND p.last_number >= w.number - 1",
            *parameters,
            self._realm,
        )
        runs: dict[int, list[tuple[Run, str]]] = {sequence: [] for sequence in first_numbers}
        for row in self._changed(stored):
            if row.sequence in runs:
                runs[row.sequence] += [(run, row.session) for run in row.decoded_runs()]
        return [
            (sequence, hole)
            for sequence in runs
            for hole in holes(runs[sequence])
            if hole.number >= self._lowest[sequence]
        ]

    def _of_units(self, units: Sequence[tuple[int]]) -> set[PresenceRow]:
        if not units:
            return set()
        wanted, parameters = self._tx.integers(("unit",), units)
        return self._presence(
            f"{wanted} w CROSS JOIN presence p WHERE p.realm = ? AND p.unit = w.unit", *parameters, self._realm
        )

    def _presence(self, rest_of_select: str, *parameters: object) -> set[PresenceRow]:
        rows = self._tx.rows(f"{SELECT_PRESENCE} FROM {rest_of_select}", parameters)
        return {PresenceRow(self._realm, *row) for row in rows}

    def _changed(self, stored: set[PresenceRow]) -> set[PresenceRow]:
        return stored - self._removed | self._added


def _lowest_numbers(rows: Iterable[PresenceRow]) -> dict[int, int]:
    lowest: dict[int, int] = {}
    for row in rows:
        if row.sequence is not None:
            number = row.decoded_runs()[0].first
            lowest[row.sequence] = min(number, lowest.get(row.sequence, number))
    return lowest


def _extents(rows: Iterable[PresenceRow]) -> dict[str, Interval]:
    parts: defaultdict[str, list[Interval]] = defaultdict(list)
    for row in rows:
        parts[row.session].append(Interval(row.first, row.last))
    return {session: _hull(intervals) for session, intervals in parts.items()}


def _hull(intervals: Sequence[Interval]) -> Interval:
    return Interval(min(each.start for each in intervals), max(each.end for each in intervals))


def _may_shrink(whole: Interval, removed: Interval, added: Interval | None) -> bool:
    loses_start = removed.start == whole.start and (added is None or added.start > whole.start)
    loses_end = removed.end == whole.end and (added is None or added.end < whole.end)
    return loses_start or loses_end
