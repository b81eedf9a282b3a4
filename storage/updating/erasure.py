"""Removes old records (prune) and chosen sessions (forget), in short steps so that exports go on being stored.

Records are erased a unit at a time. A unit is the records that are counted together, normally one turn.
"""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec

from mapping.filter.checks import MAX_TIME
from mapping.model import record
from mapping.model.durations import DAY
from mapping.model.record import Erasure
from storage.delivery import NO_REALM
from storage.engines.protocol import EACH_REALM, Database, Row, Transaction, select_by_keys
from storage.ledger.evidence import TRANSCRIPT, StoredRecord
from storage.ledger.fold import Ledger
from storage.ledger.links import text_link
from storage.ledger.loops import FoldedLoop
from storage.ledger.measures import UNCOUNTED
from storage.records import reading as records
from storage.records import tombstones
from storage.records.realms import advance_epoch
from storage.records.tombstones import history_key, request_keys, turn_key
from storage.updating.changes import LedgerChange
from storage.updating.rebuilding import left_of_rebuilds
from storage.updating.rollups import DAY_WIDTH
from storage.updating.units import UnitLoader, fold_or_leave_uncounted
from storage.updating.updater import LedgerUpdater

_UNITS_A_STEP = 16
_SERIES_A_STEP = 200
_ROWS_A_PAGE = 1000
_REMOVALS_KEPT = 7 * DAY
# What is remembered of a transcript holds ids. With its stamp kept, an unchanged file is not read again.
_CLEAR_FILES = "UPDATE files SET session = '', state = ? WHERE realm = ? AND session <> ''"


class KeptName(NamedTuple):
    """A name that the operator chose to keep, such as a person or a label."""

    attribute: str
    value: str

    def is_on(self, member: StoredRecord) -> bool:
        return member.record.attributes.get(self.attribute) == self.value


@dataclass
class Erased:
    records: int = 0
    loops: int = 0
    points: int = 0


class _Forgotten(NamedTuple):
    sessions: Collection[str]
    name: KeptName | None = None  # set if records without a session have the name

    def owns(self, member: StoredRecord) -> bool:
        return member.fields.session in self.sessions or bool(self.name and self.name.is_on(member))

    def owns_loop(self, loop: FoldedLoop) -> bool:
        has_name = self.name is not None and any(map(self.name.is_on, loop.group.members))
        return has_name or loop.summary.session in self.sessions


class _ToErase(NamedTuple):
    records: set[StoredRecord]
    tombstones: Collection[int] = ()


_Picker = Callable[[Ledger, list[StoredRecord]], _ToErase]


class _ErasingStep:
    """A step of the ledger's updater that counts some units again without the records that `pick` chooses."""

    def __init__(self, ids: Sequence[int], pick: _Picker, remember: Callable[[Transaction, Erasure], None]) -> None:
        self._ids, self._pick, self._remember = ids, pick, remember

    def load(self, tx: Transaction, loader: UnitLoader) -> bool:
        units = loader.add_stored(self._ids)
        self.found_all, self.erased, self._tombstones = len(units) == len(self._ids), Erased(), set[int]()
        for unit in units:
            ledger = fold_or_leave_uncounted(unit.members, lambda calls: None).ledger
            picked, keys = self._pick(ledger, unit.members)
            loader.erased |= picked
            self._tombstones.update(keys)
            self.erased.records += len(picked)
            self.erased.loops += sum(picked.issuperset(loop.group.members) for loop in ledger.loops)
        return True

    def finish(self, tx: Transaction, change: LedgerChange) -> None:
        self._remember(tx, Erasure(self._tombstones))


@dataclass
class Eraser:
    """The caller scrubs the store's files afterwards."""

    database: Database
    updater: LedgerUpdater
    whole_store: bool  # if so, the realms that come later inherit the erasure
    dry_run: bool
    stopping: Callable[[], bool] = lambda: False
    erased: Erased = field(default_factory=Erased)

    def prune(self, realm: str, before: int) -> None:
        self._block_writes(realm, Erasure(horizon=before))
        self._erase_units(realm, partial(_units_before, realm, before), partial(_older_than, before))
        has_old = "SELECT 1 FROM points p WHERE p.realm = ? AND p.realm = s.realm AND p.series = s.id AND p.time < ?"
        with self.database.reading() as tx:
            series = tx.rows(f"SELECT id FROM series s WHERE realm = ? AND EXISTS ({has_old})", [realm, realm, before])
        self._erase_points(realm, series, before)
        self._write("DELETE FROM arrivals WHERE realm = ? AND last < ?", [realm, before])
        self._expire_removals(realm, time.time_ns() - _REMOVALS_KEPT)
        # A copied transcript has a recent date, however old its lines are.
        remains = (
            "SELECT 1 FROM session_activity p WHERE p.realm = ? AND p.realm = files.realm AND p.session = files.session"
        )
        self._write(f"{_CLEAR_FILES} AND (last < ? OR NOT EXISTS ({remains}))", [b"", realm, before, realm])

    def forget(self, realm: str, what: str | KeptName) -> None:
        """Erase one session id, or every session that has this person or label, which transcripts do not show."""
        if isinstance(what, str):
            self._forget(realm, _Forgotten({what}))
            return
        sessions, series = _sessions_with(self.database, realm, what), _series_with(self.database, realm, what)
        if sessions or series:
            named = sessions.union(series.values()) - {""}
            self._forget(realm, _Forgotten(named, what if "" in sessions else None))
            self._erase_points(realm, [(id,) for id, session in series.items() if not session], MAX_TIME)

    def _forget(self, realm: str, forgotten: _Forgotten) -> None:
        sessions = forgotten.sessions
        self._block_writes(realm, Erasure(set(map(tombstones.session_key, sessions))))
        with self.database.reading() as tx:
            files = _files_that_name(tx, realm, sessions)
            series = select_by_keys(tx, "series", realm, ("session",), list(zip(sessions)), "id")
        for file in files:
            self._write(f"{_CLEAR_FILES} AND id = ?", [b"", realm, file])
        self._erase_units(realm, partial(_units_of, realm, forgotten), partial(_records_of, forgotten))
        self._erase_points(realm, series, MAX_TIME)

    def _expire_removals(self, realm: str, before: int) -> None:
        """The feed first stops serving the cursors that need these rows."""
        old = "FROM removed_loops WHERE realm = ? AND epoch < ?"
        start = f"COALESCE((SELECT MAX(epoch) {old}), start)"
        self._write(f"UPDATE feeds SET start = {start} WHERE realm = ?", [realm, before, realm])
        self._write(f"DELETE {old}", [realm, before])

    def _block_writes(self, realm: str, erasure: Erasure) -> None:
        """After this call, every writer has either finished or will see the erasure."""
        if not self.dry_run:
            with self.database.writing() as tx:
                tx.wait_for_readers_of("tombstones")
                self._remember(realm, tx, erasure)

    def _remember(self, realm: str, tx: Transaction, erasure: Erasure) -> None:
        tombstones.add_erasure(tx, realm, erasure)
        if self.whole_store:
            tombstones.add_erasure(tx, NO_REALM, erasure)

    def _erase_units(self, realm: str, find: Callable[[Transaction], Sequence[int]], pick: _Picker) -> None:
        """Units may merge, split or be rebuilt meanwhile, so go on until an up-to-date ledger has nothing to erase."""
        while not self.stopping():
            if self.updater.catch_up([realm], seconds=1.0):
                continue
            with self.database.reading() as tx:
                if left_of_rebuilds(tx, [realm]):
                    continue
                ids = find(tx)
            is_clean = True
            for at in range(0, len(ids), _UNITS_A_STEP):
                if self.stopping():
                    return
                step = _ErasingStep(ids[at : at + _UNITS_A_STEP], pick, partial(self._remember, realm))
                self._run(realm, step)
                is_clean &= step.found_all and not step.erased.records
            if self.dry_run or is_clean:
                return

    def _run(self, realm: str, step: _ErasingStep) -> None:
        if self.dry_run:
            with self.database.reading() as tx:
                step.load(tx, UnitLoader(tx, realm, lambda calls: None, just_written={}))
        else:
            while not self.updater.step(realm, step):
                time.sleep(0.02)
        self.erased.records += step.erased.records
        self.erased.loops += step.erased.loops

    def _erase_points(self, realm: str, series: Sequence[Row], before: int) -> None:
        for at in range(0, len(series), _SERIES_A_STEP):
            with self.database.reading() if self.dry_run else self.database.writing() as tx:
                chosen, ids = tx.as_table(("id",), series[at : at + _SERIES_A_STEP])
                old = f"FROM points WHERE realm = ? AND series IN {chosen} AND time < ?"
                if self.dry_run:
                    self.erased.points += tx.rows(f"SELECT COUNT(*) {old}", [realm, *ids, before])[0][0]
                    continue
                self.erased.points += tx.run(f"DELETE {old}", [realm, *ids, before])
                tx.run(
                    f"DELETE FROM series WHERE realm = ? AND id IN {chosen} AND NOT EXISTS"
                    " (SELECT 1 FROM points p WHERE p.realm = ? AND p.realm = series.realm AND p.series = series.id)",
                    [realm, *ids, realm],
                )

    def _write(self, sql: str, parameters: list[object]) -> None:
        if not self.dry_run:
            with self.database.writing() as tx:
                tx.run(sql, parameters)


def drop_unused_dimensions(tx: Transaction, realm: str) -> None:
    """Dimensions hold kept names, which must not outlive the records that had them."""
    advance_epoch(tx, realm)
    days = f"WHERE realm = ? AND width = {DAY_WIDTH}"
    used = f"SELECT dimensions FROM sums {days} UNION SELECT dimensions FROM dimension_cause_sums {days}"
    tx.run(f"DELETE FROM dimensions WHERE realm = ? AND id NOT IN ({used})", [realm] * 3)


def _sessions_with(database: Database, realm: str, name: KeptName) -> set[str]:
    """Read every record, since the ledger knows only the names that were counted. No session is the empty text."""
    found, after, encoded = set[str](), records.BEFORE_ALL, name.value.encode()
    while True:
        with database.reading() as tx:
            if not (page := records.raw_page(tx, realm, after)):
                return found
            after = page[-1][:2]
            likely = records.load(tx, realm, [(time, digest) for time, digest, *_, body in page if encoded in body])
        found.update(member.fields.session or "" for member in likely if name.is_on(member))


def _series_with(database: Database, realm: str, name: KeptName) -> dict[int, str]:
    """Return the session of each counter series that has the name, by the id of the series."""
    select = "SELECT id, session, attributes FROM series WHERE realm = ? AND attributes LIKE ?"
    with database.reading() as tx:
        rows = tx.rows(select, [realm, f"%{name.attribute}%"])
    return {id: session for id, session, text in rows if msgspec.json.decode(text).get(name.attribute) == name.value}


def sessions_starting(tx: Transaction, realms: Sequence[str], prefix: str) -> list[str]:
    found: set[str] = set()
    for table in ("sessions", "series"):
        select = f"SELECT DISTINCT session FROM {table} WHERE realm = ? AND substr(session, 1, {len(prefix)}) = ?"
        found.update(session for _, session in tx.rows_of_each(realms, select, [EACH_REALM, prefix]))
    return sorted(found)


def _units_before(realm: str, before: int, tx: Transaction) -> list[int]:
    """Return the newest first, since erasing a request recomputes the causes of all later requests in its thread."""
    rows = tx.rows("SELECT unit FROM units WHERE realm = ? AND first < ? ORDER BY first DESC", [realm, before])
    return [unit for (unit,) in rows]


def _units_of(realm: str, forgotten: _Forgotten, tx: Transaction) -> list[int]:
    sessions = [*forgotten.sessions, *([""] if forgotten.name else [])]
    rows = select_by_keys(tx, "session_activity", realm, ("session",), list(zip(sessions)), "unit")
    # A fork's copies are hidden behind the originals, so they have no rows in `session_activity`.
    hidden = tx.rows("SELECT time, digest FROM records WHERE realm = ? AND hidden = 1", [realm])
    for at in range(0, len(hidden), _ROWS_A_PAGE):
        page = records.load(tx, realm, hidden[at : at + _ROWS_A_PAGE])
        copies = [each.fields for each in page if each.source == TRANSCRIPT and forgotten.owns(each)]
        links = {(text_link(copy.record_id or ""),) for copy in copies}
        rows += select_by_keys(tx, "links", realm, ("link",), links, "unit")
    newest_first = sorted(select_by_keys(tx, "units", realm, ("unit",), set(rows), "first, unit"), reverse=True)
    return [unit for _, unit in newest_first]


def _files_that_name(tx: Transaction, realm: str, sessions: Collection[str]) -> list[int]:
    """A fork's transcript may start with lines of the session that it came from."""
    found: list[int] = []
    encoded = [session.encode() for session in sessions]
    select = "SELECT id, session, state FROM files WHERE realm = ?"
    page = tx.rows(f"{select} ORDER BY id LIMIT ?", [realm, _ROWS_A_PAGE])
    while page:
        found += [file for file, own, state in page if own in sessions or any(id in state for id in encoded)]
        page = tx.rows(f"{select} AND id > ? ORDER BY id LIMIT ?", [realm, page[-1][0], _ROWS_A_PAGE])
    return found


def _older_than(before: int, ledger: Ledger, members: list[StoredRecord]) -> _ToErase:
    """A loop that went on past the cut-off stays whole."""
    spared = {each for loop in ledger.loops if loop.summary.last_seen >= before for each in loop.group.members}
    spared.update([reading for each in spared for reading in each.other_readings])
    return _ToErase({member for member in members if member.time < before and member not in spared})


def _records_of(forgotten: _Forgotten, ledger: Ledger, members: list[StoredRecord]) -> _ToErase:
    """Pick the forgotten sessions' records, the sessionless records in their loops, and all copies of both."""
    in_own_loops = [each for loop in ledger.loops if forgotten.owns_loop(loop) for each in loop.group.members]
    sessions = {member.fields.session for member in members} - {None}
    if ledger.evidence.counts[UNCOUNTED] and sessions and sessions.issubset(forgotten.sessions):
        in_own_loops = members
    own = {each for each in in_own_loops if each.fields.session is None}
    own.update(filter(forgotten.owns, members))
    # A fork's copy would take the place of the original, so copies go too: now, and in later imports.
    originals = own.intersection(ledger.evidence.observations)
    own.update([reading for each in originals for reading in each.other_readings])
    own.update(each for call in ledger.calls if call.observations[0] in own for each in call.observations)
    openings = [each for each in in_own_loops if each in originals]
    turns = {turn for each in openings for turn in (each.fields.turn_id, _opening_line(each)) if turn}
    own.update(member for member in members if member.fields.turn_id in turns)
    keys = set(map(turn_key, turns))
    for each in originals:
        if each.source != TRANSCRIPT:
            keys |= request_keys(each)
        elif each.fields.turn_id is None:
            keys.add(history_key(each) or 0)
    return _ToErase(own, keys)


def _opening_line(member: StoredRecord) -> str | None:
    return member.fields.line_id if member.record.type == record.USER_PROMPT else None
