"""Removes old records and forgotten sessions. It works in short steps, so that exports go on being stored."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mapping import keys
from mapping.checks import MAX_TIME
from storage import records, tombstones
from storage.database import Database, Transaction
from storage.folder import Folder
from storage.ledger.evidence import Seen
from storage.ledger.fold import Ledger, fold
from storage.ledger.links import text_link
from storage.ledger_change import LedgerChange
from storage.tombstones import history_key
from storage.units import Gathering, load_units

_UNITS_A_STEP = 16
_SERIES_A_STEP = 200
_ROWS_A_PAGE = 1000
# What is remembered of a transcript holds ids. With its stamp kept, an unchanged file is not read again.
_CLEAR_FILES = "UPDATE files SET session = '', state = ? WHERE realm = ? AND session <> ''"
# Returns the records to remove from one unit, and the tombstones to leave for them.
_Picker = Callable[[Ledger, list[Seen]], tuple[list[Seen], set[int]]]


@dataclass
class Erased:
    records: int = 0
    loops: int = 0
    points: int = 0


class Eraser:
    """The caller scrubs the store's files afterwards."""

    def __init__(self, database: Database, folder: Folder, *, dry_run: bool, stopping: Callable[[], bool]) -> None:
        self._database, self._folder, self._dry_run, self._stopping = database, folder, dry_run, stopping
        self.erased = Erased()

    def prune(self, realm: str, before: int) -> None:
        self._write("UPDATE realms SET horizon = ? WHERE realm = ? AND horizon < ?", [before, realm, before])
        self._erase_units(realm, partial(_units_before, realm, before), partial(_older_than, before))
        self._erase_points(realm, None, before)
        self._write("DELETE FROM arrivals WHERE realm = ? AND last < ?", [realm, before])
        # A copied transcript has a recent date, however old its lines are.
        remains = "SELECT 1 FROM presence p WHERE p.realm = files.realm AND p.session = files.session"
        self._write(f"{_CLEAR_FILES} AND (last < ? OR NOT EXISTS ({remains}))", [b"", realm, before])
        self._drop_unused_names(realm)

    def forget(self, realm: str, session: str) -> None:
        if not self._dry_run:
            with self._database.writing() as tx:
                tombstones.bury(tx, realm, [tombstones.session_key(session)])
            with self._database.reading() as tx:
                files = _files_that_name(tx, realm, session)
            for file in files:
                self._write(f"{_CLEAR_FILES} AND id = ?", [b"", realm, file])
        self._erase_units(realm, partial(_units_of_session, realm, session), partial(_of_session, session))
        self._erase_points(realm, session, MAX_TIME)
        self._drop_unused_names(realm)

    def _erase_units(self, realm: str, find: Callable[[Transaction], Sequence[int]], pick: _Picker) -> None:
        self._folder.settle([realm])
        while True:
            with self._database.reading() as tx:
                ids = find(tx)
            complete = True
            for at in range(0, len(ids), _UNITS_A_STEP):
                if self._stopping():
                    return
                complete &= self._erase_step(realm, ids[at : at + _UNITS_A_STEP], pick)
            # A unit that has vanished was merged into another meanwhile, so look again.
            if complete or self._dry_run:
                return

    def _erase_step(self, realm: str, ids: Sequence[int], pick: _Picker) -> bool:
        outcomes: list[tuple[list[Seen], set[int], int]] = []

        def judge(members: list[Seen]) -> list[Seen]:
            ledger = fold(members, lambda call: None)
            doomed, buried = pick(ledger, members)
            gone = set(doomed)
            outcomes.append((doomed, buried, sum(gone.issuperset(loop.group.members) for loop in ledger.loops)))
            return doomed

        def choose(tx: Transaction, gathering: Gathering) -> Callable[[Transaction, LedgerChange], None]:
            outcomes.clear()
            for unit in gathering.add_stored(ids):
                unit.erased = {seen.ref for seen in judge(unit.stored[0].members)}
            return lambda tx, _: tombstones.bury(tx, realm, {key for _, buried, _ in outcomes for key in buried})

        if self._dry_run:
            with self._database.reading() as tx:
                for stored in load_units(tx, realm, ids):
                    judge(stored.members)
        else:
            while not self._folder.step(realm, choose):
                time.sleep(0.02)
        self.erased.records += sum(len(doomed) for doomed, _, _ in outcomes)
        self.erased.loops += sum(loops for _, _, loops in outcomes)
        return len(outcomes) == len(ids)

    def _erase_points(self, realm: str, session: str | None, before: int) -> None:
        with self._database.reading() as tx:
            series = tx.rows(
                f"SELECT s.id FROM series s WHERE s.realm = ? {'AND s.session = ?' if session else ''} AND EXISTS"
                " (SELECT 1 FROM points p WHERE p.realm = s.realm AND p.series = s.id AND p.time < ?)",
                [realm, *([session] if session else []), before],
            )
        for at in range(0, len(series), _SERIES_A_STEP):
            with self._database.reading() if self._dry_run else self._database.writing() as tx:
                chosen, ids = tx.integers(("id",), series[at : at + _SERIES_A_STEP])
                old = f"FROM points WHERE realm = ? AND series IN {chosen} AND time < ?"
                if self._dry_run:
                    self.erased.points += tx.rows(f"SELECT COUNT(*) {old}", [realm, *ids, before])[0][0]
                    continue
                self.erased.points += tx.run(f"DELETE {old}", [realm, *ids, before])
                tx.run(
                    f"DELETE FROM series WHERE realm = ? AND id IN {chosen} AND NOT EXISTS"
                    " (SELECT 1 FROM points p WHERE p.realm = series.realm AND p.series = series.id)",
                    [realm, *ids],
                )

    def _drop_unused_names(self, realm: str) -> None:
        if self.erased.records and not self._dry_run:
            self._folder.drop_unused_dimensions(realm)

    def _write(self, sql: str, parameters: list[object]) -> None:
        if not self._dry_run:
            with self._database.writing() as tx:
                tx.run(sql, parameters)


def _units_before(realm: str, before: int, tx: Transaction) -> list[int]:
    rows = tx.rows("SELECT unit FROM units WHERE realm = ? AND first < ? ORDER BY first", [realm, before])
    return [unit for (unit,) in rows]


def _units_of_session(realm: str, session: str, tx: Transaction) -> list[int]:
    rows = tx.rows("SELECT unit FROM presence WHERE realm = ? AND session = ?", [realm, session])
    # A fork's copies are hidden behind the originals, so they leave no presence.
    hidden = tx.rows("SELECT time, digest FROM records WHERE realm = ? AND hidden = 1", [realm])
    for at in range(0, len(hidden), _ROWS_A_PAGE):
        page = [seen.record for seen in records.load(tx, realm, hidden[at : at + _ROWS_A_PAGE])]
        copies = [item.attributes for item in page if item.identity == "history_record"]
        if links := [(text_link(copy[keys.RECORD_ID]),) for copy in copies if copy.get(keys.SESSION) == session]:
            chosen, parameters = tx.integers(("link",), links)
            rows += tx.rows(f"SELECT unit FROM links WHERE realm = ? AND link IN {chosen}", [realm, *parameters])
    return sorted({unit for (unit,) in rows})


def _files_that_name(tx: Transaction, realm: str, session: str) -> list[int]:
    """A fork's transcript may start with lines of the session that it came from."""
    found: list[int] = []
    select = "SELECT id, session, state FROM files WHERE realm = ?"
    page = tx.rows(f"{select} ORDER BY id LIMIT ?", [realm, _ROWS_A_PAGE])
    while page:
        found += [file for file, own, state in page if own == session or session.encode() in state]
        page = tx.rows(f"{select} AND id > ? ORDER BY id LIMIT ?", [realm, page[-1][0], _ROWS_A_PAGE])
    return found


def _older_than(before: int, ledger: Ledger, members: list[Seen]) -> tuple[list[Seen], set[int]]:
    """A loop that went on past the cut-off stays whole."""
    spared = {seen for loop in ledger.loops if loop.summary.last_seen >= before for seen in loop.group.members}
    spared_keys = {history_key(seen.record) for seen in spared} - {None}
    old = (seen for seen in members if (seen.record.end or seen.record.time) < before)
    return [seen for seen in old if seen not in spared and history_key(seen.record) not in spared_keys], set()


def _of_session(session: str, ledger: Ledger, members: list[Seen]) -> tuple[list[Seen], set[int]]:
    in_its_loops = (seen for loop in ledger.loops if loop.summary.session == session for seen in loop.group.members)
    own = {seen for seen in in_its_loops if keys.SESSION not in seen.record.attributes}
    own.update(seen for seen in members if seen.record.attributes.get(keys.SESSION) == session)
    # A fork's copy would take the place of the original, so it goes too.
    originals = {key for seen in ledger.evidence.observations if seen in own and (key := history_key(seen.record))}
    return [seen for seen in members if seen in own or history_key(seen.record) in originals], originals
