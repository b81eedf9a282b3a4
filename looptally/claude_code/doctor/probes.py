"""Small requests to a receiver. An export with no records passes the same checks as a real one, and stores nothing."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult

from looptally.http_client import Fault, HttpClient, NoReplyError
from looptally.urls import is_loopback
from receiver.otlp.encoding import GRPC_SERVICES

TIMEOUT_SECONDS = 3
_LARGEST_REPLY_BYTES = 2**20
_STATUS_OF_GRPC_CODE = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "UNIMPLEMENTED": 404}


class Answer(NamedTuple):
    status: int | Fault  # an HTTP status, or why there is none
    body: bytes = b""


def ask_http(url: SplitResult, headers: Mapping[str, str], authorities: str, body: bytes | None = None) -> Answer:
    client = HttpClient(TIMEOUT_SECONDS, _LARGEST_REPLY_BYTES, authorities=authorities)
    try:
        reply = client.send(url._replace(netloc=address(url)).geturl(), headers, body)
    except NoReplyError as error:
        return Answer(error.fault)
    return Answer(reply.status, reply.body if reply.status == 200 else b"")


def export_over_grpc(url: SplitResult, headers: Mapping[str, str], authorities: str, signal: str) -> Answer:
    import grpc

    options = [("grpc.enable_http_proxy", int(not is_loopback(url.hostname)))]
    if url.scheme == "https":
        roots = None
        with suppress(OSError):
            roots = Path(authorities).read_bytes() if authorities else None
        channel = grpc.secure_channel(address(url), grpc.ssl_channel_credentials(roots), options)
    else:
        channel = grpc.insecure_channel(address(url), options)
    with channel:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{GRPC_SERVICES[signal]}/Export")
        try:
            export(b"", timeout=TIMEOUT_SECONDS, metadata=tuple(headers.items()))
        except grpc.RpcError as error:
            if url.scheme == "https" and "handshake failed" in (error.details() or "").lower():
                return Answer("tls")
            return Answer(_STATUS_OF_GRPC_CODE.get(error.code().name) or "down")
        except ValueError:
            return Answer("unsendable")
    return Answer(200)


def address(url: SplitResult) -> str:
    """Return the host and port, without any password."""
    return url.netloc.rpartition("@")[2]
