"""OTLP/HTTP, as a bare ASGI application: an export needs none of a framework's work."""

import io
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from receiver import limits
from receiver.limits import Refusal, RefusedError
from receiver.otlp.admission import Reservation
from receiver.otlp.encoding import SIGNALS, Encoding
from receiver.otlp.ingest import WINDOW_BITS, Export, Receiver, Source
from receiver.otlp.json import JSON
from receiver.otlp.protobuf import PROTOBUF
from storage.delivery import NO_REALM

_SIGNAL_OF_PATH: dict[str, Source] = {f"/v1/{signal}": signal for signal in SIGNALS} | {"/v1/records": "history"}
_ENCODINGS = {each.content_type: each for each in (JSON, PROTOBUF)}
# The queue's budget stands for work too, and a compressed byte is several times the work.
_COMPRESSED_WEIGHT = 8
_EXTRA_HEADERS = {401: {"www-authenticate": "Bearer"}, 405: {"allow": "POST"}, 503: {"retry-after": "1"}}
# With `proxy_headers`, a header could name another user's socket as the client.
UVICORN_OPTIONS: dict[str, Any] = {
    "ws": "none",
    "lifespan": "off",
    "log_config": None,
    "access_log": False,
    "proxy_headers": False,
}


def is_export(scope: Scope, other_routes: tuple[str, ...]) -> bool:
    """Also true of an export to any wrong path, so that the export is counted and its sender told the right path."""
    path: str = scope["path"]
    if scope["method"] == "POST":
        return path.endswith(tuple(_SIGNAL_OF_PATH)) or not path.startswith(other_routes)
    return path.startswith(("/v1/", "//v1/"))


def refusal_response(headers: Headers, refusal: Refusal) -> Response:
    encoding, status = _encoding(headers) or JSON, refusal.http_status
    return Response(encoding.failure(refusal), status, _EXTRA_HEADERS.get(status), encoding.content_type)


def _encoding(headers: Headers) -> Encoding | None:
    return _ENCODINGS.get(headers.get("content-type", "").partition(";")[0].strip().lower())


class OtlpHttp:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, realm = Headers(scope=scope), NO_REALM
        try:
            if scope["method"] != "POST" and scope["path"] in _SIGNAL_OF_PATH:
                raise RefusedError(Refusal.WRONG_METHOD)
            self._receiver.access.check_user(scope["client"], scope["server"])
            realm = self._receiver.access.realm_of_sender(headers.get("authorization"))
            response = await self._answer(realm, scope["path"], headers, receive)
        except RefusedError as error:
            self._receiver.count_refusal(error.refusal, error.realm or realm)
            response = refusal_response(headers, error.refusal)
        await response(scope, receive, send)

    async def _answer(self, realm: str, path: str, headers: Headers, receive: Receive) -> Response:
        signal, encoding = _SIGNAL_OF_PATH.get(path), _encoding(headers)
        window_bits = WINDOW_BITS.get(headers.get("content-encoding", "").strip().lower())
        if signal is None:
            raise RefusedError(Refusal.WRONG_PATH)
        if "upgrade" in headers and "upgrade" in headers.get("connection", "").lower():
            # The HTTP parser skips the body of such a request, which would then pass for an empty one.
            raise RefusedError(Refusal.UPGRADE)
        if encoding is None:
            raise RefusedError(Refusal.WRONG_CONTENT_TYPE)
        if window_bits is None:
            raise RefusedError(Refusal.WRONG_CONTENT_ENCODING)
        if int(headers.get("content-length", 0)) > limits.MAX_BODY_BYTES:
            raise RefusedError(Refusal.TOO_LARGE)
        with self._receiver.admission.reserve() as reservation:
            body = await self._body(receive, reservation, _COMPRESSED_WEIGHT if window_bits else 1)
            reply = await self._receiver.ingest(Export(realm, signal, body, encoding, window_bits), "http")
        return Response(reply, media_type=encoding.content_type)

    async def _body(self, receive: Receive, reservation: Reservation, weight: int) -> bytes:
        body = io.BytesIO()
        async with self._receiver.admission.reading(reservation):
            while (message := await receive())["type"] == "http.request":
                added = body.write(message.get("body", b""))
                if body.tell() > limits.MAX_BODY_BYTES:
                    raise RefusedError(Refusal.TOO_LARGE)
                self._receiver.admission.grow(reservation, added * weight)
                if not message.get("more_body"):
                    return body.getvalue()
        raise RefusedError(Refusal.TOO_SLOW)
