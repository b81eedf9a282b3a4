"""Keeps each session's first and last moment and the holes in its event numbers, so no report reads all presence."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple, Self

import msgspec

from mapping.model import record
from storage.engines.protocol import Row, Transaction
from storage.ledger.evidence import StoredRecord
from storage.ledger.intervals import Interval
from storage.ledger.links import text_link


class Run(msgspec.Struct, array_like=True, gc=False):
    """Consecutive sequence numbers."""

    first: int
    last: int
    start: int  # the time of its first event
    end: int
    headless: bool  # the numbers below `first` belonged to this session too


class Hole(NamedTuple):
    """Events that never came. They were sent between `start` and `end`, before the event with this `number`."""

    number: int
    session: str
    start: int
    end: int
    events: int


class SessionActivity(NamedTuple):
    session: str  # empty when the client sent none
    process: str | None
    first: int
    last: int
    runs: list[Run]


def presences(observations: Sequence[StoredRecord]) -> list[SessionActivity]:
    owners: dict[tuple[str, str | None], list[StoredRecord]] = {}
    for observation in observations:
        owners.setdefault((observation.fields.session or "", observation.fields.process), []).append(observation)
    opened = {each.fields.prompt_id for each in observations if each.record.type == record.USER_PROMPT}
    return [
        SessionActivity(
            session,
            process,
            own[0].record.time,
            max(each.record.end or each.record.time for each in own),
            _runs(own, opened) if session or process else [],
        )
        for (session, process), own in owners.items()
    ]


def _runs(observations: list[StoredRecord], opened_prompts: set[str | None]) -> list[Run]:
    numbered = [(number, each) for each in observations if (number := each.fields.sequence) is not None]
    runs: list[Run] = []
    for number, event in sorted(numbered, key=lambda pair: pair[0]):
        if runs and number <= runs[-1].last + 1:
            runs[-1].last, runs[-1].end = number, event.record.time
        else:
            # `/clear` starts a session mid-sequence, but always with a prompt whose opening event is there.
            # An event with no prompt comes before all requests.
            headless = event.fields.prompt_id is not None and event.fields.prompt_id not in opened_prompts
            runs.append(Run(number, number, event.record.time, event.record.time, headless))
    return runs


def holes(runs_with_sessions: Sequence[tuple[Run, str]]) -> Iterator[Hole]:
    """Yield one for each run of a sequence that continues no other run. Some prove no loss, and have 0 events.

    A resumed session counts from 0 again, so a number can occur once for each process.
    """
    next_numbers = Counter(run.last + 1 for run, _ in runs_with_sessions)
    lower: list[Run] = []  # earlier runs, each with lower numbers than the next
    for run, session in sorted(
        runs_with_sessions, key=lambda pair: (pair[0].start, pair[0].first, pair[0].last, pair[1])
    ):
        while lower and lower[-1].first >= run.first:
            lower.pop()
        if next_numbers[run.first]:
            next_numbers[run.first] -= 1
        elif lower:
            yield Hole(
                run.first, session, min(lower[-1].end, run.start), run.start, max(0, run.first - lower[-1].last - 1)
            )
        elif run.first:
            yield Hole(run.first, session, run.start, run.start, run.first if run.headless else 0)
        lower.append(run)


_decode_runs = msgspec.msgpack.Decoder(list[Run]).decode


class ActivityRow(NamedTuple):
    """A row of `presence`. The last three are None without log events."""

    realm: str
    unit: int
    n: int
    session: str
    first: int
    last: int
    sequence: int | None
    last_number: int | None
    runs: bytes | None

    @classmethod
    def of(cls, realm: str, unit: int, n: int, presence: SessionActivity) -> Self:
        where = (realm, unit, n, presence.session, presence.first, presence.last)
        if not presence.runs:
            return cls(*where, None, None, None)
        # One process numbers the events of all its sessions.
        sequence = text_link(f"process {presence.process}" if presence.process else f"session {presence.session}")
        return cls(*where, sequence, presence.runs[-1].last, msgspec.msgpack.encode(presence.runs))

    def decoded_runs(self) -> list[Run]:
        return _decode_runs(self.runs) if self.runs else []


SELECT_PRESENCE: Final = f"SELECT {', '.join(f'p.{column}' for column in ActivityRow._fields[1:])}"


class SessionChange:
    """While a session only grows, the work does not depend on how long it is."""

    def __init__(self, tx: Transaction, realm: str, replaced: Sequence[tuple[int]], new: Sequence[ActivityRow]) -> None:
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
                rows = self._presence("session_activity p WHERE p.realm = ? AND p.session = ?", self._realm, session)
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
            f"{wanted} w CROSS JOIN session_activity p"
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

    def _of_units(self, units: Sequence[tuple[int]]) -> set[ActivityRow]:
        if not units:
            return set()
        wanted, parameters = self._tx.integers(("unit",), units)
        return self._presence(
            f"{wanted} w CROSS JOIN session_activity p WHERE p.realm = ? AND p.unit = w.unit", *parameters, self._realm
        )

    def _presence(self, rest_of_select: str, *parameters: object) -> set[ActivityRow]:
        rows = self._tx.rows(f"{SELECT_PRESENCE} FROM {rest_of_select}", parameters)
        return {ActivityRow(self._realm, *row) for row in rows}

    def _changed(self, stored: set[ActivityRow]) -> set[ActivityRow]:
        return stored - self._removed | self._added


def _lowest_numbers(rows: Iterable[ActivityRow]) -> dict[int, int]:
    lowest: dict[int, int] = {}
    for row in rows:
        if row.sequence is not None:
            number = row.decoded_runs()[0].first
            lowest[row.sequence] = min(number, lowest.get(row.sequence, number))
    return lowest


def _extents(rows: Iterable[ActivityRow]) -> dict[str, Interval]:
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
