"""Writes what an import reads: in large steps when the import is alone, and in small ones beside a receiver."""

import time
from typing import NamedTuple

from mapping.model.durations import MINUTE
from storage.delivery import Delivery
from storage.store import BULK_RECORDS_A_STEP, StoreWriter

_RECENT = 5 * MINUTE


class _Pace(NamedTuple):
    records_a_commit: int
    records_a_fold: int
    pause_seconds: float


_ALONE = _Pace(1500, BULK_RECORDS_A_STEP, 0.002)
# A sender's reply waits for whoever holds the write lock.
_BESIDE_A_RECEIVER = _Pace(100, 200, 0.005)


def is_beside_a_receiver(store: StoreWriter) -> bool:
    return time.time_ns() - max(store.live_realms().values(), default=0) < _RECENT


class ImportWriter:
    def __init__(self, store: StoreWriter) -> None:
        self._store = store
        self._pace = _BESIDE_A_RECEIVER
        self._unfolded = 0
        self._realms: set[str] = set()

    @property
    def records_a_commit(self) -> int:
        return self._pace.records_a_commit

    def write(self, delivery: Delivery) -> int:
        """Write all but what was pruned or forgotten, and return how many records the store did not have."""
        self._pace = _BESIDE_A_RECEIVER if is_beside_a_receiver(self._store) else _ALONE
        self._realms.add(delivery.realm)
        added = self._store.write_import(delivery)
        self._unfolded += added
        if self._unfolded >= max(self._pace.records_a_fold // 2, self._store.largest_unit):
            self._store.catch_up(sorted(self._realms), records_a_step=self._pace.records_a_fold)
            self._unfolded = 0
        time.sleep(self._pace.pause_seconds)
        return added
