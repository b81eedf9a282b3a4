"""Keeps the ledger in step with the records. Late roots, conflicts, forks, erasure and rebuild are all one step."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from mapping.checks import MAX_TIME
from storage import records
from storage.database import Database, StoreError, Transaction
from storage.ledger_change import LEDGER_TABLES, LedgerChange
from storage.prices import Estimator
from storage.rollups import DAY_WIDTH
from storage.units import Gathering

# Small enough that the write lock is held for a few milliseconds.
RECORDS_A_STEP = 500
# Where nobody waits for it, larger steps cost less for each record.
BULK_RECORDS_A_STEP = 6000
_MARKS_A_STEP = 1000
_RETRY_SECONDS = 0.02

# Chooses what a step folds, and returns what else to write with it; or None if there is nothing to do.
Chooser = Callable[[Transaction, Gathering], Callable[[Transaction, LedgerChange], None] | None]


class Folder:
    def __init__(self, database: Database, fresh: records.FreshRecords) -> None:
        self._database, self._fresh = database, fresh
        self._lock = threading.Lock()
        self.largest_unit = 0  # in the last step

    def backlog(self, realms: Sequence[str] | None = None, up_to: int = MAX_TIME) -> dict[str, tuple[int, int]]:
        """Return, for each realm that is behind, the number of records to fold and its newest mark."""
        with self._database.reading() as tx:
            rows = tx.rows(
                "SELECT realm, SUM(size), MAX(id) FROM marks WHERE id <= ? GROUP BY realm"
                " UNION ALL SELECT realm, 1, 0 FROM realms WHERE rebuild_time IS NOT NULL ORDER BY 3",
                [up_to],
            )
        return {realm: (size, newest) for realm, size, newest in rows if realms is None or realm in realms}

    def settle(
        self, realms: Sequence[str] | None = None, seconds: float | None = None, records_a_step: int = RECORDS_A_STEP
    ) -> int:
        """Fold what was acknowledged before this call, and return how many such records are still not counted.

        With a time limit, a store that cannot be written is no error: the answer is just behind.
        """
        deadline = None if seconds is None else time.monotonic() + seconds
        behind = self.backlog(realms)
        newest = max((mark for _, mark in behind.values()), default=0)
        while behind:
            left = -1 if deadline is None else deadline - time.monotonic()
            if deadline is not None and left <= 0:
                break
            try:
                folded = [self.step(realm, partial(self._next, realm, records_a_step), left) for realm in behind]
                if not any(folded):
                    time.sleep(_RETRY_SECONDS)
            except StoreError:
                if deadline is None:
                    raise
                deadline = 0
            behind = self.backlog(realms, newest)
        return sum(size for size, _ in behind.values())

    def step(self, realm: str, choose: Chooser | None = None, wait: float = -1) -> bool:
        """Do one step, by default on the oldest marks. Return False if there was none, or another folder did it."""
        if not self._lock.acquire(timeout=wait):
            return False
        try:
            with self._database.folding(realm) as is_free:
                return is_free and self._step(realm, choose or partial(self._next, realm, RECORDS_A_STEP))
        finally:
            self._lock.release()

    def start_rebuild(self, realm: str) -> None:
        """Any folder goes on with a rebuild, so it survives an interruption."""
        with self._lock, self._database.writing() as tx:
            tx.run(
                "UPDATE realms SET epoch = epoch + 1, rebuild_time = ?, rebuild_digest = ? WHERE realm = ?",
                [*records.BEFORE_ALL, realm],
            )
            for table in LEDGER_TABLES:
                tx.run(f"DELETE FROM {table} WHERE realm = ?", [realm])

    def _step(self, realm: str, choose: Chooser) -> bool:
        with self._database.reading() as tx:
            [(epoch, next_unit)] = tx.rows("SELECT epoch, next_unit FROM realms WHERE realm = ?", [realm])
            estimator = Estimator(tx, realm)
            gathering = Gathering(tx, realm, estimator)
            finish = choose(tx, gathering)
            if finish is None:
                return False
            units = gathering.fold()
            change = LedgerChange(tx, realm, next_unit, units)
            change.prices = estimator.first_used
        self.largest_unit = max((len(unit.ledger.evidence.observations) for unit in units if unit.ledger), default=0)
        # If a power cut undoes this commit, the marks come back with it.
        with self._database.writing(durable=False) as tx:
            if not tx.run(
                "UPDATE realms SET epoch = epoch + 1, next_unit = ? WHERE realm = ? AND epoch = ?",
                [change.next_unit, realm, epoch],
            ):
                return False
            finish(tx, change)
            change.apply(tx, epoch + 1)
        return True

    def _next(
        self, realm: str, records_a_step: int, tx: Transaction, gathering: Gathering
    ) -> Callable[[Transaction, LedgerChange], None] | None:
        # Steps grow with a huge unit, so that folding it costs a constant multiple of its size, not the square.
        room = max(records_a_step, self.largest_unit)
        taken: list[tuple[int]] = []
        for mark, size in tx.rows(
            "SELECT id, size FROM marks WHERE realm = ? ORDER BY id LIMIT ?", [realm, _MARKS_A_STEP]
        ):
            if taken and size > room:
                break
            taken.append((mark,))
            room -= size
        if not taken:
            return self._next_of_rebuild(tx, gathering, realm, room)
        chosen, parameters = tx.integers(("id",), taken)
        where = (f"FROM marks WHERE realm = ? AND id IN {chosen}", [realm, *parameters])
        refs = records.unpack_refs(b"".join(packed for (packed,) in tx.rows(f"SELECT refs {where[0]}", where[1])))
        gathering.add_arrivals(self._fresh.load(tx, realm, list(dict.fromkeys(refs))))

        def delete_marks(tx: Transaction, change: LedgerChange) -> None:
            tx.run(f"DELETE {where[0]}", where[1])

        return delete_marks

    @staticmethod
    def _next_of_rebuild(
        tx: Transaction, gathering: Gathering, realm: str, room: int
    ) -> Callable[[Transaction, LedgerChange], None] | None:
        [after] = tx.rows("SELECT rebuild_time, rebuild_digest FROM realms WHERE realm = ?", [realm])
        if after[0] is None:
            return None
        page = records.scan(tx, realm, (after[0], after[1]), MAX_TIME + 1, room)
        gathering.add_arrivals(page)
        reached = page[-1].ref if len(page) == room else (None, None)

        def move_cursor(tx: Transaction, change: LedgerChange) -> None:
            # These spans are old, and were offered for forwarding when they first came.
            change.new_spans.clear()
            tx.run("UPDATE realms SET rebuild_time = ?, rebuild_digest = ? WHERE realm = ?", [*reached, realm])

        return move_cursor

    def drop_unused_dimensions(self, realm: str) -> None:
        """They hold kept names, which must not outlive the records that had them."""
        with self._lock, self._database.writing() as tx:
            tx.run("UPDATE realms SET epoch = epoch + 1 WHERE realm = ?", [realm])
            tx.run(
                "DELETE FROM dimensions WHERE realm = ? AND id NOT IN"
                " (SELECT dimensions FROM sums WHERE realm = ? AND width = ?)",
                [realm, realm, DAY_WIDTH],
            )
