"""Decodes and commits exports, several in one transaction when senders overlap.

Large exports have a thread of their own, so that no small export waits while a large one is decoded and folded.
"""

import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from mapping.model.durations import SECOND
from mapping.model.record import Batch
from receiver.background import FailureLog
from storage.delivery import Delivery
from storage.errors import DataRejectedError, StoreError, WorkerAwayError
from storage.ledger.intervals import grouped

_RECORDS_A_GROUP = 2000
# The longest that a group waits in all, and for its next export.
_GATHER_SECONDS, _GAP_SECONDS = 0.08, 0.03
_REFUSAL_FLUSH_SECONDS = 2.0
# One client sends its three signals at once, so only more overlapping exports than that show several senders.
_OVERLAPS_OF_A_CROWD = 4
_CROWD_SECONDS = 1.0
# The client gives an export up after about this long.
_CLIENT_TIMEOUT = 10 * SECOND


class _Job(NamedTuple):
    prepare: Callable[[], Delivery]
    future: Future[Batch]


class _Prepared(NamedTuple):
    delivery: Delivery
    future: Future[Batch] | None  # None for a count of refusals, for which nobody waits


_Lane = queue.SimpleQueue[_Job | None]  # None ends the lane's thread


class Gathering:
    """Decides how long a group waits for more exports, since a commit costs several times what a small export adds.

    A few senders that each wait for their reply can bring no more than one export each. So once a second, a group
    waits as long as exports keep coming, and the groups after that trial wait only until they are as large.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._overlaps = deque([-math.inf], maxlen=_OVERLAPS_OF_A_CROWD)
        self._opened = self._trial_opened = -math.inf
        self._trial_size = 0

    def note_overlap(self) -> None:
        self._overlaps.append(self._clock())

    def seconds_to_wait(self, group_size: int) -> float:
        """Call this whenever an export has joined the group."""
        now = self._clock()
        if group_size == 1:
            self._opened = now
        if now - self._overlaps[0] > _CROWD_SECONDS:
            return 0
        if self._opened - self._trial_opened > _CROWD_SECONDS:
            self._trial_opened = self._opened
        if self._opened == self._trial_opened:
            self._trial_size = group_size
        elif group_size >= self._trial_size:
            return 0
        return max(0, min(_GAP_SECONDS, self._opened + _GATHER_SECONDS - now))


class CommitQueue:
    """Callers bound the queue, since they know the size of what they hold: see `receiver.otlp.admission`."""

    def __init__(
        self,
        write: Callable[[list[Delivery]], object],
        on_commit: Callable[[int], None],
        node_of: Callable[[str], int] = lambda realm: 0,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        self._write, self._on_commit, self._node_of = write, on_commit, node_of
        self._clock = clock
        self._refused_since: dict[str, int] = {}  # by realm, while the store takes none of its exports
        self._small, self._large = _Lane(), _Lane()
        self._gathering = Gathering()
        self._unanswered: set[Future[Batch]] = set()
        self._refusals: Counter[tuple[str, str]] = Counter()  # until they are stored
        self._refusals_lock, self._committing_refusals = threading.Lock(), threading.Lock()
        self.failures = FailureLog("%s; senders are told to retry", "the store is writable again")
        self._threads = [
            threading.Thread(target=self._run, args=[lane], name="commits", daemon=True)
            for lane in (self._small, self._large)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def depth(self) -> int:
        return len(self._unanswered)

    def submit(self, prepare: Callable[[], Delivery], *, is_large: bool = False) -> Future[Batch]:
        """The future holds the batch once it is durable, or a StoreError, or a fault that is this export's own."""
        future: Future[Batch] = Future()
        if self._unanswered:
            self._gathering.note_overlap()
        self._unanswered.add(future)
        future.add_done_callback(self._unanswered.discard)
        (self._large if is_large else self._small).put(_Job(prepare, future))
        return future

    def count_refusal(self, realm: str, reason: str) -> None:
        """The count is written with the next commit, so that a flood of refusals costs no writes."""
        with self._refusals_lock:
            self._refusals[realm, reason] += 1

    def unstored_refusals(self) -> Counter[tuple[str, str]]:
        """Return the counts that the store lacks so far, by realm and reason."""
        with self._refusals_lock:
            return +self._refusals

    def flush_refusals(self) -> None:
        # While commits fail, a reader would only wait for one more to fail.
        if self._refusals and not self.failures.reason:
            self._commit_with_refusals([])

    def close(self) -> None:
        """Commit what is queued, then stop."""
        self._small.put(None)
        self._large.put(None)
        for thread in self._threads:
            thread.join()

    def _run(self, lane: _Lane) -> None:
        running = True
        while running:
            group: list[_Prepared] = []
            records, wait = 0, _REFUSAL_FLUSH_SECONDS
            while running and records < _RECORDS_A_GROUP:
                try:
                    job = lane.get(timeout=wait)
                except queue.Empty:
                    break
                running = job is not None
                if job and (delivery := _prepare(job)):
                    group.append(_Prepared(delivery, job.future))
                    records += 1 + len(delivery.batch.records) + len(delivery.batch.points)
                    wait = self._gathering.seconds_to_wait(len(group)) if lane is self._small else 0
                del job  # frees the request's body before the commit
            if lane is self._small and (self._refusals or self.failures.reason):
                self._commit_with_refusals(group)
            elif group:
                self._commit(group)

    def _commit_with_refusals(self, group: list[_Prepared]) -> None:
        with self._committing_refusals:
            for (realm, why), count in self.unstored_refusals().items():
                group.append(_Prepared(Delivery(realm, Batch(), refusals=Counter({why: count})), None))
            self._commit(group)

    def _commit(self, group: list[_Prepared]) -> None:
        """In a cluster, each worker has a transaction of its own, so that a hung worker holds no lock on another."""
        try:
            by_node = grouped(group, lambda member: self._node_of(member.delivery.realm))
        except StoreError as error:
            self._fail(group, error)
            return
        # Even an empty group is written, to learn whether the store works again.
        if records := sum(map(self._commit_together, by_node.values() or [[]])):
            self._on_commit(records)

    def _commit_together(self, group: list[_Prepared]) -> int:
        """Return how many records were written."""
        for delivery, _ in group:
            since = self._refused_since.get(delivery.realm)
            if since and self._clock() - since > _CLIENT_TIMEOUT:
                # An export holds the events of the seconds before it.
                delivery.lost_since = since - _CLIENT_TIMEOUT
        try:
            self._write([delivery for delivery, _ in group])
        except Exception as error:
            if len(group) > 1 and (isinstance(error, DataRejectedError) or not isinstance(error, StoreError)):
                # The fault lies in one of the exports, and must not cost the others.
                return sum(self._commit_together([member]) for member in group)
            self._fail(group, error)
            return 0
        self.failures.worked()
        for delivery, future in group:
            self._refused_since.pop(delivery.realm, None)
            if future:
                future.set_result(delivery.batch)
            else:
                with self._refusals_lock:
                    self._refusals -= Counter({(delivery.realm, why): n for why, n in delivery.refusals.items()})
        return sum(len(delivery.batch.records) for delivery, _ in group)

    def _fail(self, group: list[_Prepared], error: Exception) -> None:
        # With one worker away, the receiver is still of use to the other realms.
        if isinstance(error, StoreError) and not isinstance(error, WorkerAwayError):
            self.failures.failed(error)
        for delivery, future in group:
            if future is None:
                continue
            # An upload keeps its bookmark, and so loses nothing.
            if isinstance(error, StoreError) and not delivery.is_import:
                self._refused_since.setdefault(delivery.realm, self._clock())
            future.set_exception(StoreError(str(error)) if isinstance(error, StoreError) else error)


def _prepare(job: _Job) -> Delivery | None:
    if not job.future.set_running_or_notify_cancel():
        return None
    try:
        return job.prepare()
    except Exception as error:
        job.future.set_exception(error)
        return None
