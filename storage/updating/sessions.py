"""When each session was active, and which of its log events never came.

A client numbers its log events, so a hole in the numbers is lost events. `session_activity` has a row for each
session in each unit of records. `sessions` and `holes` follow from it, with work that does not grow with a session.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from mapping.model import record
from storage.engines.protocol import Transaction, delete_by_keys, select_by_keys, upsert
from storage.ledger.evidence import StoredRecord
from storage.ledger.intervals import grouped
from storage.ledger.links import text_link


class EventRun(msgspec.Struct, array_like=True, gc=False):
    """Log events with consecutive numbers."""

    first: int
    last: int
    start: int  # the time of the first event
    end: int
    expects_earlier_events: bool  # the numbers below `first` belonged to this session too


class Hole(NamedTuple):
    """Events that never came. They were sent between `start` and `end`, before the event with this `number`."""

    number: int
    session: str
    start: int
    end: int
    events: int


class SessionActivity(NamedTuple):
    """A row of `session_activity`, apart from its realm."""

    unit: int
    n: int
    session: str  # empty when the client sent none
    first: int
    last: int
    # These three are None without log events.
    sequence: int | None = None  # the hash of whatever numbered the events: the process, else the session
    last_number: int | None = None
    runs: bytes | None = None  # packed `EventRun`s

    def decoded_runs(self) -> list[EventRun]:
        return _decode_runs(self.runs) if self.runs else []


_decode_runs = msgspec.msgpack.Decoder(list[EventRun]).decode
_COLUMNS = ", ".join(f"a.{column}" for column in SessionActivity._fields)


def activity_in(unit: int, observations: Sequence[StoredRecord]) -> Iterator[SessionActivity]:
    by_sender = grouped(observations, lambda each: (each.fields.session or "", each.fields.process))
    opened_prompts = {each.fields.prompt_id for each in observations if each.record.type == record.USER_PROMPT}
    for n, ((session, process), own) in enumerate(by_sender.items()):
        last = max(each.record.end or each.record.time for each in own)
        activity = SessionActivity(unit, n, session, own[0].record.time, last)
        if (session or process) and (runs := _runs(own, opened_prompts)):
            # One process numbers the events of all its sessions.
            sequence = text_link(f"process {process}" if process else f"session {session}")
            activity = activity._replace(
                sequence=sequence, last_number=runs[-1].last, runs=msgspec.msgpack.encode(runs)
            )
        yield activity


def _runs(observations: list[StoredRecord], opened_prompts: set[str | None]) -> list[EventRun]:
    numbered = [(number, each) for each in observations if (number := each.fields.sequence) is not None]
    runs: list[EventRun] = []
    for number, event in sorted(numbered, key=lambda pair: pair[0]):
        if runs and number <= runs[-1].last + 1:
            runs[-1].last, runs[-1].end = number, event.record.time
        else:
            # `/clear` starts a session mid-sequence, but always with a prompt whose opening event is there.
            # An event with no prompt comes before all requests.
            lacks_opening = event.fields.prompt_id is not None and event.fields.prompt_id not in opened_prompts
            runs.append(EventRun(number, number, event.record.time, event.record.time, lacks_opening))
    return runs


def _holes(runs_with_sessions: Sequence[tuple[EventRun, str]]) -> Iterator[Hole]:
    """Yield a hole before each run of a sequence that continues no other run. A hole that proves no loss has 0 events.

    A resumed session counts from 0 again, so a number can occur once for each process.
    """
    next_numbers = Counter(run.last + 1 for run, _ in runs_with_sessions)
    lower: list[EventRun] = []  # earlier runs, each with lower numbers than the next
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
            yield Hole(run.first, session, run.start, run.start, run.first if run.expects_earlier_events else 0)
        lower.append(run)


class SessionChange:
    """Replaces some units' rows of `session_activity`, and updates `sessions` and `holes` with them."""

    def __init__(
        self, tx: Transaction, realm: str, replaced: Collection[tuple[int]], new: Sequence[SessionActivity]
    ) -> None:
        self._realm = realm
        stored = select_by_keys(tx, "session_activity a", realm, ("unit",), replaced, _COLUMNS)
        old = set(map(SessionActivity._make, stored))
        self._removed, self._added = old.difference(new), set(new) - old
        self._lowest_changed: dict[int, int] = {}  # by sequence; no hole below this number can have changed
        for row in self._added | self._removed:
            if row.sequence is not None:
                number = row.decoded_runs()[0].first
                self._lowest_changed[row.sequence] = min(number, self._lowest_changed.get(row.sequence, number))
        # Whether a run continues another shows in the runs from just below it. Only a break needs the whole sequence.
        broken = {sequence for sequence, _ in self._holes_from(tx, self._lowest_changed)}
        self._holes = self._holes_from(tx, dict.fromkeys(broken, 0))

    def apply(self, tx: Transaction, epoch: int) -> None:
        realm = self._realm
        delete_by_keys(tx, "session_activity", realm, ("unit", "n"), [(row.unit, row.n) for row in self._removed])
        rows = [(realm, *row) for row in sorted(self._added)]
        tx.insert("session_activity", ("realm", *SessionActivity._fields), rows)
        if sessions := {(row.session,) for row in self._added | self._removed if row.session}:
            self._write_sessions(tx, sessions)
        if self._lowest_changed:
            self._write_holes(tx, epoch)

    def _write_holes(self, tx: Transaction, epoch: int) -> None:
        wanted, parameters = tx.as_table(("sequence", "lowest"), self._lowest_changed.items())
        redone = f"SELECT 1 FROM {wanted} w WHERE w.sequence = holes.sequence AND w.lowest <= holes.number"
        old = tx.rows(
            f"DELETE FROM holes WHERE realm = ? AND sequence IN (SELECT sequence FROM {wanted} w) AND EXISTS ({redone})"
            " RETURNING number, session, first, last, events",
            [self._realm, *parameters, *parameters],
        )
        new = [(sequence, hole) for sequence, hole in self._holes if hole.events]
        rows = [(self._realm, sequence, text_link(hole.session), *hole) for sequence, hole in new]
        tx.insert("holes", ("realm", "sequence", "scope", "number", "session", "first", "last", "events"), rows)
        # A hole that opens or closes changes the gaps of the loops around it, also in other units.
        for hole in set(map(Hole._make, old)) ^ {hole for _, hole in new}:
            tx.run(
                "UPDATE loops SET epoch = ? WHERE realm = ? AND scope = ? AND first_seen <= ? AND last_seen >= ?",
                [epoch, self._realm, text_link(hole.session), hole.end, hole.start],
            )

    def _write_sessions(self, tx: Transaction, sessions: Collection[tuple[str]]) -> None:
        """An index of `session_activity` gives each of a session's two ends in one lookup."""
        realm, (wanted, parameters) = self._realm, tx.as_table(("session",), sessions)
        own = "FROM session_activity a WHERE a.realm = ? AND a.session = w.session"
        select = f"SELECT w.session, (SELECT MIN(a.first) {own}), (SELECT MAX(a.last) {own}) FROM {wanted} w"
        ends = tx.rows(select, [realm, realm, *parameters])
        rows = [(realm, text_link(session), session, first, last) for session, first, last in ends if first is not None]
        upsert(tx, "sessions", ("realm", "id"), rows, replaced=("session", "first", "last"))
        emptied = [(text_link(session),) for session, first, _ in ends if first is None]
        delete_by_keys(tx, "sessions", realm, ("id",), emptied)

    def _holes_from(self, tx: Transaction, first_numbers: Mapping[int, int]) -> list[tuple[int, Hole]]:
        """Read each sequence from a number on, and return the holes that may have changed, with their sequences."""
        if not first_numbers:
            return []
        wanted, parameters = tx.as_table(("sequence", "number"), first_numbers.items())
        stored = tx.rows(
            f"SELECT {_COLUMNS} FROM {wanted} w CROSS JOIN session_activity a"
            " WHERE a.realm = ? AND a.sequence = w.sequence AND a.last_number >= w.number - 1",
            [*parameters, self._realm],
        )
        runs: dict[int, list[tuple[EventRun, str]]] = {sequence: [] for sequence in first_numbers}
        for row in set(map(SessionActivity._make, stored)) - self._removed | self._added:
            if row.sequence in runs:
                runs[row.sequence] += [(run, row.session) for run in row.decoded_runs()]
        return [
            (sequence, hole)
            for sequence in runs
            for hole in _holes(runs[sequence])
            if hole.number >= self._lowest_changed[sequence]
        ]
