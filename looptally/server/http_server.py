"""The HTTP port: its routes, and uvicorn with deadlines and limits, so that idle connections cannot exhaust it."""

import asyncio
import socket
import ssl
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import uvicorn
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from looptally.server import probes
from looptally.web import api
from looptally.web.access import AccessMiddleware
from looptally.web.pages import routes as pages
from looptally.web.state import AppState
from receiver.limits import Refusal
from receiver.otlp.http import UVICORN_OPTIONS
from storage.errors import StoreError
from storage.reports.parameters import CursorExpiredError, NotFoundError, ParameterError

DRAIN_SECONDS: Final = 8
_IDLE_SECONDS = 75
_FIRST_HEAD_SECONDS = 10
_REQUEST_SECONDS = 120
_MAX_HEAD_BYTES = 2**17
_MAX_ADDRESS_BYTES = 2**16 - 1  # what the parser takes
_MAX_CONNECTIONS = 4096
_ACCEPT_RETRY_SECONDS = 0.1
_HTTP2_PREFACE = b"PRI * HTTP/2"


def create_app(state: AppState) -> AccessMiddleware:
    """Put the API, the probes and the pages behind the access check."""
    # FastAPI's own reference pages load scripts from other hosts.
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = api.openapi_document  # type: ignore[method-assign]
    for router in (api.router, probes.router, pages.router):
        app.include_router(router)
    app.mount("/static", pages.STATIC_FILES)
    app.state.shared = state
    for kind in (ParameterError, NotFoundError, CursorExpiredError, StoreError):
        app.add_exception_handler(kind, api.problem_response)
    app.add_exception_handler(HTTPException, pages.no_such_page)
    return AccessMiddleware(app, state)


def _connection_limit() -> int:
    """Raise the limit on open files, and return how many connections each port may have."""
    if sys.platform == "win32":
        return 400
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _MAX_CONNECTIONS + 2048
    if soft != resource.RLIM_INFINITY and soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return soft * 2 // 5
    return _MAX_CONNECTIONS


def _guarded_protocol(max_connections: int, count_refusal: Callable[[Refusal], None]) -> type[asyncio.Protocol]:
    # The connections that wait for their peer and not for this server, the longest wait first.
    waiting: dict[HttpToolsProtocol, None] = {}

    class GuardedProtocol(HttpToolsProtocol):
        _timer: asyncio.TimerHandle | None = None
        _head_bytes = 0  # since the last byte of a body: a chunked body's own lines and trailers count too

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._wait_for_peer(_FIRST_HEAD_SECONDS)
            if len(self.connections) > max_connections:
                # Making room beats refusing: a newcomer may be an export, and the longest idle connection is none.
                longest = next(iter(waiting))
                del waiting[longest]
                longest.transport.abort()

        def connection_lost(self, exc: Exception | None) -> None:
            waiting.pop(self, None)
            if self._timer:
                self._timer.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            if self.cycle is None and data.startswith(_HTTP2_PREFACE):
                count_refusal(Refusal.WRONG_PORT)
                self.send_400_response(Refusal.WRONG_PORT.message)
                return
            self._head_bytes += len(data)
            super().data_received(data)
            if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response("the request's head is too large")

        def on_headers_complete(self) -> None:
            self._head_bytes = 0
            self._wait_for_peer(_REQUEST_SECONDS)
            super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            self._head_bytes = 0
            super().on_body(body)

        def on_message_complete(self) -> None:
            if not self.cycle.response_complete:
                waiting.pop(self, None)
            super().on_message_complete()

        def on_response_complete(self) -> None:
            if self in self.connections:
                self._wait_for_peer(_IDLE_SECONDS + _FIRST_HEAD_SECONDS)
            super().on_response_complete()

        def send_400_response(self, msg: str) -> None:
            is_long = len(getattr(self, "url", b"")) > _MAX_ADDRESS_BYTES
            super().send_400_response("the address exceeds 64 KiB; ask with fewer values" if is_long else msg)

        def shutdown(self) -> None:
            # A sender tries again after a broken connection, but not after the 500 that uvicorn would end with.
            self.loop.call_later(DRAIN_SECONDS, self.transport.abort)
            super().shutdown()

        def _wait_for_peer(self, seconds: float) -> None:
            waiting.pop(self, None)
            waiting[self] = None
            if self._timer:
                self._timer.cancel()
            self._timer = self.loop.call_later(seconds, self.transport.abort)

    return GuardedProtocol


class HttpServer(uvicorn.Server):
    """Accepts TLS connections itself, since uvicorn neither shows nor limits the handshakes that are under way."""

    def __init__(self, state: AppState, tls: ssl.SSLContext | None) -> None:
        self.max_connections = _connection_limit()
        config = uvicorn.Config(
            create_app(state),
            http=_guarded_protocol(self.max_connections, state.receiver.count_refusal),
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS + 1,
            **UVICORN_OPTIONS,
        )
        super().__init__(config)
        self._state, self._tls = state, tls
        self._accepting: list[asyncio.Task[None]] = []
        self._handshakes: dict[asyncio.Task[None], None] = {}  # the oldest first

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([] if self._tls else sockets)
        if self._tls:
            self._accepting = [asyncio.create_task(self._accept(listener)) for listener in sockets or ()]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._state.stopping.set()
        for task in (*self._accepting, *self._handshakes):
            task.cancel()
        await asyncio.gather(*self._accepting, return_exceptions=True)
        await super().shutdown(sockets)

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            if len(self._handshakes) >= self.max_connections // 8:
                next(iter(self._handshakes)).cancel()
            handshake = asyncio.create_task(self._shake_hands(connection))
            self._handshakes[handshake] = None
            handshake.add_done_callback(self._handshakes.pop)
            # The task closes its socket when it is cancelled, but only once it has begun.
            await asyncio.sleep(0)

    async def _shake_hands(self, connection: socket.socket) -> None:
        protocol: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        new_protocol = partial(protocol, self.config, self.server_state, {})
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                new_protocol, connection, ssl=self._tls, ssl_handshake_timeout=_FIRST_HEAD_SECONDS
            )
        except OSError as error:
            # A probe that only connects ends in another error, and is no sender.
            if isinstance(error, ssl.SSLError):
                self._state.receiver.count_refusal(Refusal.TLS_FAILED)
