"""uvicorn's server, with our own handling of TLS and of signals."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn

from looptally.server.handshakes import accept_tls


class HttpServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, tls: ssl.SSLContext | None, max_handshakes: int) -> None:
        super().__init__(config)
        self._tls, self._max_handshakes = tls, max_handshakes
        self._accepting: list[asyncio.Task[None]] = []

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([] if self._tls else sockets)
        if self._tls:
            protocol: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
            new_protocol = partial(protocol, self.config, self.server_state, {})
            for listener in sockets or ():
                accepting = accept_tls(listener, self._tls, new_protocol, self._max_handshakes)
                self._accepting.append(asyncio.create_task(accepting))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for accepting in self._accepting:
            accepting.cancel()
        await asyncio.gather(*self._accepting, return_exceptions=True)
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own handling raises the signal again afterwards, and a clean stop must exit with 0."""
        yield
