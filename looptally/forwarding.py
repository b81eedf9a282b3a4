"""Sends the spans in the store's outbox to an OTLP endpoint, from a thread that shares only the store with ingest."""

import gzip
import logging
import random
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from looptally.http_client import Fault, HttpClient, NoReplyError, Reply
from looptally.reports.otlp import encode
from looptally.reports.status import ForwardStatus
from looptally.urls import parse_url
from mapping.canonical import rfc3339
from mapping.model.errors import UserError
from mapping.model.record import SafeRecord
from receiver.background import BackgroundThread, FailureLog
from storage.errors import StoreError
from storage.hashing import hash64
from storage.ledger.intervals import grouped
from storage.store import SpanBatch, StoreReader

_MAX_REPLY_BYTES = 65536
_MAX_RETRY_AFTER_SECONDS = 300.0
_HEADER = re.compile(r"(?P<name>[A-Za-z0-9!#$%&'*+.^_`|~-]+)\s*=\s*(?P<value>[ -~]*)")
_OWN_HEADERS = {"content-type", "content-encoding", "content-length", "transfer-encoding"}
_ADVICE = {
    **dict.fromkeys((301, 302, 303, 307, 308), "; redirects are not followed, so give --forward the final URL"),
    **dict.fromkeys((401, 403), "; check --forward-header"),
    **dict.fromkeys((404, 405), "; give --forward the whole URL for traces, which mostly ends in /v1/traces"),
    415: "; it has to take OTLP as protobuf with gzip",
}
_FAULTS: dict[Fault, str] = {
    "down": "cannot be reached",
    "timeout": "does not answer",
    "garbled": "gave no HTTP answer; give --forward its OTLP/HTTP port, not the gRPC one",
    "tls": "failed the TLS handshake",
    "untrusted": "has a certificate that is not trusted; name its authority in SSL_CERT_FILE",
    "unsendable": "cannot be sent a request; check --forward and --forward-header",
}
_SPANS_A_REQUEST = 512
_STRIKES_TO_BLAME = 3
_BAD_REQUEST = (400, 413, 422)
# OTLP says to retry these, and no answer at all: https://opentelemetry.io/docs/specs/otlp/#retryable-response-codes
_TEMPORARY = (None, 429, 502, 503, 504)

log = logging.getLogger("looptally")


class NotDeliveredError(UserError):
    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after


class Destination:
    """One OTLP/HTTP endpoint. Its replies may quote our headers, so only their status is ever passed on."""

    def __init__(self, url: str, headers: Sequence[str], cache_write_key: str, reply_seconds: float = 15.0) -> None:
        """Each header is given as NAME=VALUE."""
        parts = parse_url(url)
        if parts is None:
            raise UserError("--forward takes an http:// or https:// URL, such as http://127.0.0.1:6006/v1/traces")
        if "@" in parts.netloc:
            raise UserError("--forward takes no user or password; send them with --forward-header Authorization=...")
        path = parts.path if parts.path.strip("/") else "/v1/traces"
        self._url, self._headers = parts._replace(path=path).geturl(), _parse_headers(headers)
        self._cache_write_key = cache_write_key
        self._client = HttpClient(reply_seconds, _MAX_REPLY_BYTES, use_proxy=False)
        self.name = f"{parts.scheme}://{parts.netloc.lower()}"
        # Keys in the query or the headers get rotated, which must not send everything again.
        self.id = f"{hash64((self.name + path).encode()) % 2**64:016x}"

    def close(self) -> None:
        self._client.close()

    def send(self, realm: str, spans: Sequence[SafeRecord]) -> int:
        """Return how many spans the endpoint rejected for good. Raises NotDeliveredError."""
        request = gzip.compress(encode(realm, spans, self._cache_write_key), 1)
        try:
            reply = self._client.send(self._url, self._headers, request)
        except NoReplyError as error:
            raise NotDeliveredError(f"{self.name} {_FAULTS[error.fault]}") from None
        if not 200 <= reply.status < 300:
            reason = f"{self.name} answered {reply.status}{_ADVICE.get(reply.status, '')}"
            raise NotDeliveredError(reason, reply.status, _retry_after(reply))
        if reply.headers.get("content-type", "").lower().startswith("text/html") and reply.body:
            # A sign-in page, or a viewer's own front page, says 200 to anything.
            raise NotDeliveredError(f"{self.name} answered with a web page{_ADVICE[404]}")
        # Some servers answer in JSON whatever they were sent.
        with suppress(DecodeError):
            rejected: int = ExportTraceServiceResponse.FromString(reply.body).partial_success.rejected_spans
            return min(max(0, rejected), len(spans))
        return 0


def _parse_headers(given: Sequence[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for entry in filter(str.strip, given):
        # The error quotes neither name nor value: after a typing slip, the secret may be in either.
        if not (header := _HEADER.fullmatch(entry.strip())):
            raise UserError("--forward-header takes NAME=VALUE in printable ASCII, with no space or colon in NAME")
        name = header["name"]
        if name.lower() in _OWN_HEADERS:
            raise UserError(f"--forward-header cannot set {name}: spans are always sent as protobuf with gzip")
        if name.lower() in map(str.lower, headers):
            raise UserError("--forward-header names one header twice; join its values with a comma")
        headers[name] = header["value"]
    return {**headers, "Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}


def _retry_after(reply: Reply) -> float:
    text, seconds = reply.headers.get("Retry-After", ""), 0.0
    with suppress(ValueError, OverflowError):
        seconds = float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    return min(seconds, _MAX_RETRY_AFTER_SECONDS)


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
    by_id = grouped(spans, lambda span: (span.trace_id, span.span_id))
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
