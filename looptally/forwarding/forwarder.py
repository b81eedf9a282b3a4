"""The thread that sends the spans in the store's outbox to a destination. It shares only the store with ingest."""

import logging
import random
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from looptally.forwarding.destination import Destination, NotDeliveredError
from looptally.reports.status import ForwardStatus
from mapping.canonical import rfc3339
from mapping.model.record import SafeRecord
from receiver.background import BackgroundThread, FailureLog
from storage.errors import StoreError
from storage.store import SpanBatch, StoreReader

_SPANS_A_REQUEST = 512
_STRIKES_TO_BLAME = 3
_BAD_REQUEST = (400, 413, 422)
# OTLP says to retry these, and no answer at all: https://opentelemetry.io/docs/specs/otlp/#retryable-response-codes
_TEMPORARY = (None, 429, 502, 503, 504)

log = logging.getLogger("looptally")


class Rejections(NamedTuple):
    spans: int
    last: int


@dataclass(frozen=True)
class _UnsentSpans:
    spans: list[SafeRecord]
    taken_at_failure: int | None = None  # how many parts had been taken when these spans last failed
    strikes: int = 0  # failures with other spans taken in between, which an outage does not explain


class SendQueue:
    """What is left to send of one realm's batch, one request's spans to a part.

    A part that fails is halved and sent again later, until a single span is to blame. The queue lives in memory, so
    after a restart the batch is sent from its start.
    """

    def __init__(self) -> None:
        self.batch_size = _SPANS_A_REQUEST  # how large a batch to ask for
        self._spans: list[SafeRecord] = []
        self._parts: deque[_UnsentSpans] = deque()
        self._taken = 0

    def update(self, batch: SpanBatch) -> None:
        """Keep the progress made, though the batch grows as spans arrive and shrinks when a session is forgotten."""
        is_wanted, is_known = _among(batch.spans), _among(self._spans)
        kept = (replace(part, spans=list(filter(is_wanted, part.spans))) for part in self._parts)
        self._parts = deque(part for part in kept if part.spans)
        new = [span for span in batch.spans if not is_known(span)]
        self._parts += (_UnsentSpans(new[at : at + _SPANS_A_REQUEST]) for at in range(0, len(new), _SPANS_A_REQUEST))
        self._spans = batch.spans

    def grow_past_failing_spans(self, waiting_spans: int) -> None:
        """Ask for later spans once only single spans that have failed are left."""
        has_failed_alone = [len(part.spans) == 1 and part.taken_at_failure is not None for part in self._parts]
        if has_failed_alone and all(has_failed_alone) and waiting_spans > self.batch_size:
            self.batch_size *= 2

    def first(self) -> list[SafeRecord]:
        return self._parts[0].spans if self._parts else []

    def remove_first(self, *, was_taken: bool) -> None:
        self._parts.popleft()
        self._taken += was_taken

    def halve_first(self) -> None:
        self._parts.extendleft(reversed(_halves(self._parts.popleft())))

    def blame_or_postpone_first(self) -> bool:
        """Record a failure. Return True if one span is to blame; else the part goes to the back, in halves."""
        part = self._parts[0]
        strikes = part.strikes + (part.taken_at_failure not in (None, self._taken))
        if len(part.spans) == 1 and strikes > part.strikes and strikes >= _STRIKES_TO_BLAME:
            return True
        self._parts.popleft()
        self._parts += _halves(_UnsentSpans(part.spans, self._taken, strikes))
        return False


def _halves(part: _UnsentSpans) -> list[_UnsentSpans]:
    middle = len(part.spans) // 2
    return [replace(part, spans=spans) for spans in (part.spans[:middle], part.spans[middle:]) if spans]


def _among(spans: list[SafeRecord]) -> Callable[[SafeRecord], bool]:
    """A record cannot be hashed, and conflicting variants share an id."""
    by_id = defaultdict(list)
    for span in spans:
        by_id[span.trace_id, span.span_id].append(span)
    return lambda span: span in by_id.get((span.trace_id, span.span_id), ())


class Forwarder(BackgroundThread):
    """Delivers at least once: the position moves only after the destination has answered."""

    def __init__(
        self,
        store: StoreReader,
        destination: Destination,
        poll_seconds: float = 0.5,
        max_backoff_seconds: float = 30.0,
        closing_seconds: float = 3.0,
    ) -> None:
        self._store, self._destination, self._closing_seconds = store, destination, closing_seconds
        self._poll_seconds, self._max_backoff_seconds = poll_seconds, max_backoff_seconds
        self._outbox = store.outbox(self._destination.id)
        self._queues: dict[str, SendQueue] = {}
        self._sent, self._started = 0, time.time_ns()
        self.rejections: dict[str, Rejections] = {}
        self.failures = FailureLog("forwarding is behind, and spans wait in the store: %s", "forwarding works again")
        self._is_abandoned = False
        super().__init__("forwarder")

    def status(self) -> ForwardStatus:
        """Figures that the store cannot give just now are None."""
        pending = lag = None
        error = self.failures.reason
        try:
            waiting = self._outbox.waiting().values()
            now = time.time_ns()
            pending = sum(realm.spans for realm in waiting)
            lag = round(max([0, *(now - realm.since for realm in waiting)]) / 1e9, 3)
        except StoreError as failure:
            error = str(failure)
        return ForwardStatus(
            destination=self._destination.name,
            pending_spans=pending,
            lag_seconds=lag,
            sent_spans=self._sent,
            rejected_spans=sum(each.spans for each in list(self.rejections.values())),
            counted_since=rfc3339(self._started),
            last_error=error,
        )

    def close(self) -> None:
        """Spend a moment on what is left, since a sidecar's store may end with it. Close the store afterwards."""
        self._closing.set()
        self._thread.join(self._closing_seconds)
        self._is_abandoned = True

    def _run(self) -> None:
        pause = backoff = 0.0
        while not self._closing.wait(pause):
            sent_before = self._sent
            try:
                pause = 0.0 if self._round() else self._poll_seconds
                backoff = 0.0
                self.failures.worked()
            except Exception as error:
                # A destination that still takes some spans is not down.
                backoff = backoff if self._sent == sent_before else 0.0
                backoff = min(self._max_backoff_seconds, backoff * 2 or self._poll_seconds)
                asked = error.retry_after if isinstance(error, NotDeliveredError) else 0.0
                pause = max(asked, backoff * random.uniform(0.75, 1.0))
                self._report(error)
        try:
            self._store.catch_up(seconds=1.0)
            while self._round():
                pass
        except Exception as error:
            self._report(error)
        self._destination.close()

    def _round(self) -> bool:
        """Give each realm one turn, and return whether anything was sent."""
        progressed = False
        waiting = self._outbox.waiting()
        self._queues = {realm: self._queues.get(realm) or SendQueue() for realm in waiting}
        # In random order, so that a realm that always fails does not starve those behind it.
        for realm in random.sample(list(waiting), len(waiting)):
            queue = self._queues[realm]
            queue.grow_past_failing_spans(waiting[realm].spans)
            with self._outbox.turn(realm) as is_ours:
                if is_ours and (batch := self._outbox.next_batch(realm, queue.batch_size)):
                    self._deliver(batch, queue)
                    progressed = True
        return progressed

    def _deliver(self, batch: SpanBatch, queue: SendQueue) -> None:
        queue.update(batch)
        while queue.first():
            self._send_first(batch.realm, queue)
            if self._is_abandoned:
                raise NotDeliveredError("stopped")
        self._outbox.mark_done(batch)
        del self._queues[batch.realm]

    def _send_first(self, realm: str, queue: SendQueue) -> None:
        spans = queue.first()
        try:
            rejected, why = self._destination.send(realm, spans), "it took only part of a request"
        except NotDeliveredError as error:
            if error.status in _BAD_REQUEST and len(spans) > 1:
                queue.halve_first()
                return
            # One span must not block the rest for ever. But most such answers mean a wrong setting or a broken
            # destination, for which no span may be lost.
            is_to_blame = error.status in _BAD_REQUEST and self._takes_an_empty_request(realm)
            if error.status in _TEMPORARY or not (is_to_blame or queue.blame_or_postpone_first()):
                raise
            rejected, why = 1, f"it answered {error.status}"
        queue.remove_first(was_taken=rejected < len(spans))
        self._sent += len(spans) - rejected
        if rejected:
            if why not in self.rejections:
                log.warning("%s rejects some spans: %s; /status counts them", self._destination.name, why)
            earlier = self.rejections.get(why, Rejections(0, 0))
            self.rejections[why] = Rejections(earlier.spans + rejected, time.time_ns())

    def _takes_an_empty_request(self, realm: str) -> bool:
        with suppress(NotDeliveredError):
            self._destination.send(realm, [])
            return True
        return False

    def _report(self, error: Exception) -> None:
        if not self._is_abandoned:
            self.failures.failed(error)
