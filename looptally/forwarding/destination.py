"""One OTLP/HTTP endpoint. Its replies may quote our headers, so only their status is ever passed on."""

import gzip
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from looptally.http_client import Fault, HttpClient, NoReplyError, Reply
from looptally.reports.otlp import encode
from looptally.urls import parse_url
from mapping.model.errors import UserError
from mapping.model.record import SafeRecord
from storage.hashing import hash64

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


class NotDeliveredError(UserError):
    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after


class Destination:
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
