"""Keeps the ledger (the derived tables) current with the records. To fold is to count a unit of linked records.

Each write leaves dirty batches in the table `marks`: a session's records that are stored but not yet counted. A step
takes the batches of some sessions, folds the units that they touch again, and replaces those units' rows. The step
commits only if the realm's epoch is unchanged, so of two processes that fold at once, one wins. Erasures and rebuilds
use the same step.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from mapping.filter.checks import MAX_TIME
from mapping.model.durations import MILLISECOND
from storage.engines.protocol import EACH_REALM, Database, Transaction, delete_by_keys, select_by_keys
from storage.engines.schema import LEDGER_VERSION
from storage.errors import newer_store
from storage.ledger.evidence import Address, StoredRecord
from storage.ledger.time_extents import ROOT_SPAN_DELAY, ROOTLESS
from storage.prices.pricing import Pricing, model_key
from storage.records import reading as records
from storage.records.realms import reachable_realms
from storage.records.writing import COUNTED_END, LONGEST_DELAY, NO_SESSION
from storage.updating.changes import LedgerChange
from storage.updating.rebuilding import RebuildPage, left_of_rebuilds, mark_for_repricing
from storage.updating.units import UnitLoader

# Small enough that the write lock is held for a few milliseconds.
RECORDS_A_STEP = 500
# Where nobody waits for the write lock, larger steps cost less for each record.
BULK_RECORDS_A_STEP = 6000
_BATCHES_A_STEP = 1000
_MOST_REMEMBERED = 8000
_RETRY_SECONDS = 0.1
# The pause before the next optional step, for each record folded: about a hundred times the time that folding took.
_REST_A_RECORD = 10 * MILLISECOND


class FoldTask(Protocol):
    """What one step folds."""

    def load(self, tx: Transaction, loader: UnitLoader) -> bool:
        """Return False if there is nothing to do."""

    def finish(self, tx: Transaction, change: LedgerChange) -> None:
        """Write what must be committed together with the change."""


class Backlog(NamedTuple):
    """A realm's records that wait to be counted."""

    marked: int = 0  # in dirty batches
    new: int = 0  # of those, the ones that were never counted
    newest_batch: int = 0
    rebuilding: int = 0  # left of a rebuild

    @property
    def records(self) -> int:
        return self.marked + self.rebuilding


class Wanted(NamedTuple):
    """Which dirty batches to fold. A batch with no session may belong to any, and so is always among `scopes`."""

    scopes: tuple[int, ...] | None = None  # the hashes of some sessions, or None for all
    due_by: int = MAX_TIME

    def condition(self, tx: Transaction) -> tuple[str, list[object]]:
        if self.scopes is None:
            return "due <= ?", [self.due_by]
        scopes, parameters = tx.as_table(("scope",), [(scope,) for scope in (NO_SESSION, *self.scopes)])
        return f"due <= ? AND scope IN {scopes}", [self.due_by, *parameters]


EVERYTHING = Wanted()


class _OldestSessions:
    """A session's batches are taken together, since each step would fold its running turn once more."""

    def __init__(self, realm: str, room: int, wanted: Wanted) -> None:
        self._realm, self._room, self._wanted = realm, room, wanted
        self._taken: list[tuple[int]] = []
        self._counted_ends: list[tuple[int, int]] = []  # a session's hash and a time

    def load(self, tx: Transaction, loader: UnitLoader) -> bool:
        is_wanted, parameters = self._wanted.condition(tx)
        oldest = (
            "SELECT id, size, id = oldest FROM (SELECT id, size, scope, MIN(id) OVER own AS oldest,"
            " MIN(due) OVER own AS due FROM marks WHERE realm = ? WINDOW own AS (PARTITION BY scope)) m"
            f" WHERE {is_wanted} ORDER BY oldest, id LIMIT ?"
        )
        total = 0
        for batch, size, opens_session in tx.rows(oldest, [self._realm, *parameters, _BATCHES_A_STEP]):
            total += size
            if self._taken and total > (self._room if opens_session else 2 * self._room):
                break
            self._taken.append((batch,))
        batches = select_by_keys(tx, "marks", self._realm, ("id",), self._taken, "scope, refs")
        listed = [(scope, address) for scope, refs in batches for address in records.unpack_addresses(refs)]
        self._counted_ends = [(scope, at) for scope, (at, digest) in listed if digest == COUNTED_END]
        loader.add_new_records(dict.fromkeys(address for _, address in listed))
        return bool(self._taken)

    def finish(self, tx: Transaction, change: LedgerChange) -> None:
        delete_by_keys(tx, "marks", self._realm, ("id",), self._taken)
        # A counter changes no row of the loop that it ends, so the feed of changes must be told.
        for scope, at in self._counted_ends:
            tx.run(
                "UPDATE loops SET epoch = ? WHERE realm = ? AND scope = ? AND state = ?"
                " AND extent_end >= ? AND extent_start <= ?",
                [change.epoch, self._realm, scope, ROOTLESS, at - ROOT_SPAN_DELAY, at],
            )


class LedgerUpdater:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._just_written: dict[Address, StoredRecord] = {}
        self.largest_unit = 0  # in the last step
        self.rests_until = 0  # on the monotonic clock; resting keeps early folds to about 1% of a core

    def remember(self, written: Mapping[Address, StoredRecord]) -> None:
        """Keep records until they are folded. Unpacking them again would add a tenth to the cost of taking them in."""
        if len(self._just_written) + len(written) > _MOST_REMEMBERED:
            self._just_written = {}
        if len(written) <= _MOST_REMEMBERED:
            self._just_written.update(written)

    def backlog(
        self, realms: Sequence[str] | None = None, wanted: Wanted = EVERYTHING, up_to: int = MAX_TIME
    ) -> dict[str, Backlog]:
        """Return the realms that are behind, the longest waiting first."""
        realms = reachable_realms(self._database) if realms is None else realms
        with self._database.reading(realms) as tx:
            is_wanted, parameters = wanted.condition(tx)
            marks = f"FROM marks WHERE realm = ? AND (id <= ? OR again = 1) AND {is_wanted} HAVING COUNT(*) > 0"
            select = f"SELECT SUM(size), SUM(size * (1 - again)), MAX(id) {marks}"
            dirty = tx.rows_of_each(realms, select, [EACH_REALM, up_to, *parameters])
            rebuilds = left_of_rebuilds(tx, realms)
        behind = {realm: Backlog(*counts) for realm, *counts in sorted(dirty, key=lambda row: row[-1])}
        for realm, left in rebuilds.items():
            behind[realm] = behind.get(realm, Backlog())._replace(rebuilding=left)
        return behind

    def catch_up(
        self,
        realms: Sequence[str] | None = None,
        seconds: float | None = None,
        records_a_step: int = RECORDS_A_STEP,
        wanted: Wanted = EVERYTHING,
    ) -> int:
        """Fold what was acknowledged before this call, and return how many such records are still not counted."""
        deadline = None if seconds is None else time.monotonic() + seconds
        behind = self.backlog(realms, wanted)
        newest = max((backlog.newest_batch for backlog in behind.values()), default=0)
        while behind and (deadline is None or time.monotonic() < deadline):
            wait = -1 if deadline is None else max(0, deadline - time.monotonic())
            # Steps grow with a huge unit, so that folding it costs a constant multiple of its size, not the square.
            room = max(records_a_step, self.largest_unit)
            stepped = False
            for realm, backlog in behind.items():
                # New records go before a rebuild.
                task = _OldestSessions(realm, room, wanted) if backlog.marked else RebuildPage(realm, room)
                stepped |= self.step(realm, task, wait)
            if not stepped:
                time.sleep(_RETRY_SECONDS)
            behind = self.backlog(realms, wanted, newest)
        return sum(backlog.records for backlog in behind.values())

    def step(self, realm: str, task: FoldTask, wait: float = -1) -> bool:
        """Return False if there was nothing to do, or another updater did it."""
        if not self._lock.acquire(timeout=wait):
            return False
        try:
            with self._database.folding(realm) as is_free:
                return is_free and self._step(realm, task)
        finally:
            self._lock.release()

    def _step(self, realm: str, task: FoldTask) -> bool:
        with self._database.reading([realm]) as tx:
            if not (rows := tx.rows("SELECT epoch, next_unit FROM realms WHERE realm = ?", [realm])):
                return False
            [(epoch, next_unit)] = rows
            if tx.rows("SELECT version FROM ledger_version") != [(LEDGER_VERSION,)]:
                raise newer_store(self._database.location)
            pricing = Pricing(tx, realm)
            loader = UnitLoader(tx, realm, pricing, self._just_written)
            if not task.load(tx, loader):
                return False
            units = loader.fold()
            change = LedgerChange(tx, realm, epoch, next_unit, loader, units)
            new_rates = pricing.learn_from(unit.ledger for unit in units)
        # A change early in a long thread replays every later segment, which costs like a huge unit of that size.
        self.largest_unit = max([change.threads.stored_replayed, *(len(unit.members) for unit in units)])
        now = time.monotonic_ns()
        self.rests_until = min(max(self.rests_until, now) + len(loader.links) * _REST_A_RECORD, now + LONGEST_DELAY)
        # If a power cut undoes this commit, the dirty batches come back too.
        with self._database.writing([realm], durable=False) as tx:
            if not tx.run(
                "UPDATE realms SET epoch = ?, next_unit = ? WHERE realm = ? AND epoch = ?",
                [change.epoch, change.next_unit, realm, epoch],
            ):
                return False
            task.finish(tx, change)
            change.apply(tx)
            pricing.save(tx)
            if new_rates:
                mark_for_repricing(tx, realm, lambda model: model_key(model) in new_rates, by_operator=False)
        return True
