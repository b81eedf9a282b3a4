"""Accepts TLS connections. The event loop's own server shows none before its handshake, so it cannot bound them."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from looptally.server.connections import FIRST_HEAD_SECONDS

_RETRY_SECONDS = 0.1


async def accept_tls(
    listener: socket.socket, tls: ssl.SSLContext, new_protocol: Callable[[], asyncio.Protocol], max_handshakes: int
) -> None:
    """Runs until it is cancelled."""
    loop = asyncio.get_running_loop()
    handshakes: dict[asyncio.Task[None], None] = {}

    async def shake_hands(connection: socket.socket) -> None:
        with suppress(OSError):
            await loop.connect_accepted_socket(
                new_protocol, connection, ssl=tls, ssl_handshake_timeout=FIRST_HEAD_SECONDS
            )

    listener.setblocking(False)
    try:
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if len(handshakes) >= max_handshakes:
                next(iter(handshakes)).cancel()
            handshake = loop.create_task(shake_hands(connection))
            handshakes[handshake] = None
            handshake.add_done_callback(handshakes.pop)
            # The task closes its socket when it is cancelled, but only once it has begun.
            await asyncio.sleep(0)
    finally:
        for handshake in handshakes:
            handshake.cancel()
