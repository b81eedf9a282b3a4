"""OTLP/gRPC. The client never resends over gRPC, so a request waits for room until its deadline."""

import asyncio
import logging
import time
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc

from receiver import limits
from receiver.limits import Refusal, RefusedError
from receiver.otlp.admission import Admission, Reservation
from receiver.otlp.encoding import GRPC_SERVICES, SIGNALS, Signal
from receiver.otlp.ingest import Export, Receiver
from receiver.peers import Address
from storage.delivery import NO_REALM

_Call = grpc.aio.ServicerContext[Any, bytes]
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_MAX_WAIT_SECONDS = 30.0
_REPLY_SECONDS = 0.25
_RETRY_SECONDS = 0.25
_OPTIONS = (
    ("grpc.max_receive_message_length", limits.MAX_BODY_BYTES),
    # Otherwise a second server would share the port in silence.
    ("grpc.so_reuseport", 0),
    # Probing widens each stream's window until it holds whole messages.
    ("grpc.http2.bdp_probe", 0),
    # A call past this is reset, not queued, and a proxy puts many senders on one connection.
    ("grpc.max_concurrent_streams", 2 * limits.MAX_WAITING_REQUESTS),
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 75_000),
)


def create_server(max_connections: int) -> grpc.aio.Server:
    return grpc.aio.server(options=(*_OPTIONS, ("grpc.max_allowed_incoming_connections", max_connections)))


def add_services(server: grpc.aio.Server, receiver: Receiver, address: Address) -> None:
    """`address` is where the server listens, which a call does not tell."""
    for signal in SIGNALS:
        # On the wire a stream of one is a unary call. As a stream, the message is read only when we ask for it.
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Export": grpc.stream_unary_rpc_method_handler(partial(_export, receiver, address, signal))
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(GRPC_SERVICES[signal], methods)])


def is_worth_logging(record: logging.LogRecord) -> bool:
    """The library logs an internal error when a call ends before its reply, which any sender can bring about."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


def _client_address(peer: str) -> Address | None:
    """Read `ipv4:127.0.0.1:50000` or `ipv6:%5B::1%5D:50000`."""
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    return (host.strip("[]"), int(port)) if port.isdecimal() else None


async def _export(receiver: Receiver, address: Address, signal: Signal, _: object, call: _Call) -> bytes:
    # Shielded, because a client that gives up or exits after sending would otherwise lose its batch.
    outcome = await asyncio.shield(_outcome(receiver, address, signal, call))
    if isinstance(outcome, Refusal):
        await call.abort(_STATUS_CODES[outcome.grpc_code], outcome.message)
    return outcome


async def _outcome(receiver: Receiver, address: Address, signal: Signal, call: _Call) -> bytes | Refusal:
    realm = NO_REALM
    authorization = next((str(v) for key, v in call.invocation_metadata() or () if key == "authorization"), None)
    left = call.time_remaining() or _MAX_WAIT_SECONDS
    deadline = time.monotonic() + min(left, _MAX_WAIT_SECONDS) - min(_REPLY_SECONDS, left / 4)
    try:
        receiver.access.check_user(_client_address(call.peer()), address)
        realm = receiver.access.realm_of_sender(authorization)
        with receiver.admission.reserve() as reservation:
            body = await _message(call, receiver.admission, reservation, deadline)
            return await _stored(receiver, Export(realm, signal, body), deadline)
    except RefusedError as error:
        receiver.count_refusal(error.refusal, error.realm or realm)
        return error.refusal


async def _message(call: _Call, admission: Admission, reservation: Reservation, deadline: float) -> bytes:
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            # Flow control keeps a message with its sender until it is read, so a call that waits holds little.
            await admission.wait_for_slot(reservation)
            async with admission.reading(reservation):
                body = await call.read()
    except TimeoutError:
        raise RefusedError(Refusal.BUSY) from None
    except grpc.aio.BaseError:
        raise RefusedError(Refusal.TOO_SLOW) from None
    if not isinstance(body, bytes):
        # The library has already ended the call, and does not say why.
        raise RefusedError(Refusal.UNREADABLE_MESSAGE)
    admission.grow(reservation, len(body))
    return body


async def _stored(receiver: Receiver, export: Export, deadline: float) -> bytes:
    while True:
        started = time.monotonic()
        try:
            return await receiver.ingest(export, "grpc")
        except RefusedError as error:
            next_try_ends = 2 * time.monotonic() - started + _RETRY_SECONDS
            if error.refusal is not Refusal.STORE_UNAVAILABLE or next_try_ends > deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)
