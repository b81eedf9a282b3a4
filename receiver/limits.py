"""The limits on a request, and the reasons for refusing one.

Past a limit, input is refused quickly; below it, work grows only with the input.
"""

from enum import Enum
from typing import Final

MAX_BODY_BYTES: Final = 64 * 2**20  # before and after inflation
MAX_RECORDS: Final = 20_000  # spans, span events, log records and data points in one request
MAX_RECORD_BYTES: Final = 2**20  # of an exported record
MAX_ATTRIBUTES: Final = 512  # of one record or resource
MAX_TEXT_BYTES: Final = 8 * 2**10  # far more than any check accepts, so a longer text need not be built
MAX_JSON_VALUES: Final = 2_000_000  # counted by commas, before anything is built
MAX_WAITING_BYTES: Final = 16 * 2**20
MAX_WAITING_REQUESTS: Final = 512
LARGE_BODIES_AT_ONCE: Final = 2  # beside the queue; a gRPC message counts as large until it has been read
BODY_SECONDS: Final = 30.0
HURRIED_BODY_SECONDS: Final = 3.0  # once another request needs the room


_INVALID_ARGUMENT, _NOT_FOUND, _PERMISSION_DENIED, _RESOURCE_EXHAUSTED = 3, 5, 7, 8
_UNIMPLEMENTED, _INTERNAL, _UNAVAILABLE, _UNAUTHENTICATED = 12, 13, 14, 16


class Refusal(Enum):
    """An HTTP status, a gRPC code and a message. The message is fixed, so it cannot quote a payload."""

    NOT_PROTOBUF = 400, _INVALID_ARGUMENT, "the body is not an OTLP protobuf request; check OTEL_EXPORTER_OTLP_PROTOCOL"
    NOT_JSON = 400, _INVALID_ARGUMENT, "the body is not an OTLP/JSON request; check OTEL_EXPORTER_OTLP_PROTOCOL"
    NOT_RECORDS = 400, _INVALID_ARGUMENT, "the body is not a JSON array of exported records"
    BAD_COMPRESSION = 400, _INVALID_ARGUMENT, "the body cannot be inflated; send it plain, or with gzip or deflate"
    UNREADABLE_MESSAGE = 400, _INVALID_ARGUMENT, "the export held no message, or one that was too large or cut off"
    WRONG_PORT = 400, _UNIMPLEMENTED, "this port takes OTLP over HTTP/1.1; gRPC goes to the gRPC port, 4317 by default"
    UPGRADE = 400, _UNIMPLEMENTED, "this port takes OTLP over HTTP/1.1; send the request with no Upgrade header"
    TLS_FAILED = 400, _INVALID_ARGUMENT, "the TLS handshake failed"
    NO_TOKEN = 401, _UNAUTHENTICATED, "a token is needed; send the header Authorization: Bearer TOKEN"
    WRONG_TOKEN = 401, _UNAUTHENTICATED, "the token is not known"
    WRONG_ROLE = 403, _PERMISSION_DENIED, "the token may not do this: ingest tokens write, read tokens read"
    FOREIGN_HOST = 403, _PERMISSION_DENIED, "on loopback, Host must be localhost or a loopback address"
    FOREIGN_ORIGIN = 403, _PERMISSION_DENIED, "requests from another site's pages are refused"
    OTHER_USER = 403, _PERMISSION_DENIED, "this receiver lets in only the user who runs it; see `serve --any-user`"
    UNKNOWN_USER = 403, _PERMISSION_DENIED, "the system does not tell whose connection this is; see `serve --any-user`"
    WRONG_PATH = 404, _NOT_FOUND, "exports go to /v1/traces, /v1/logs and /v1/metrics"
    WRONG_METHOD = 405, _UNIMPLEMENTED, "exports are sent with POST"
    TOO_LARGE = 413, _RESOURCE_EXHAUSTED, f"the body exceeds {MAX_BODY_BYTES >> 20} MiB; send smaller batches"
    TOO_MANY_RECORDS = 413, _RESOURCE_EXHAUSTED, f"the request exceeds {MAX_RECORDS} records; send fewer"
    TOO_MANY_VALUES = 413, _RESOURCE_EXHAUSTED, "the request holds too many separate values; send smaller batches"
    WRONG_CONTENT_TYPE = 415, _INVALID_ARGUMENT, "Content-Type must be application/x-protobuf or application/json"
    WRONG_CONTENT_ENCODING = 415, _UNIMPLEMENTED, "Content-Encoding must be gzip or deflate, or be left out"
    INTERNAL_FAULT = 500, _INTERNAL, "looptally failed on this request; its log names the fault"
    TOO_SLOW = 503, _UNAVAILABLE, "the body did not arrive in time; send it again"
    BUSY = 503, _UNAVAILABLE, "the queue is full; send it again"
    STORE_UNAVAILABLE = 503, _UNAVAILABLE, "the store cannot be written just now; send it again"

    def __init__(self, http_status: int, grpc_code: int, message: str) -> None:
        self.http_status, self.grpc_code, self.message = http_status, grpc_code, message

    @property
    def reason(self) -> str:
        return self.name.lower()


class RefusedError(Exception):
    def __init__(self, refusal: Refusal, realm: str | None = None) -> None:
        """`realm` is the sender's realm, if the refused token names one."""
        super().__init__(refusal.message)
        self.refusal, self.realm = refusal, realm
