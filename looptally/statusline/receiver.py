"""Talks to the receiver on this machine, within a few milliseconds.

This module writes HTTP to a socket itself, since loading a client library takes longer than all the rest of a run.
"""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlencode

from looptally import config
from looptally.statusline.client_input import MAX_BYTES, ClientInput, Limit, at, decoded
from looptally.urls import is_loopback, parse_url
from mapping.claude_code.plan_limits import METRIC, WINDOW_SECONDS
from mapping.model.durations import SECOND
from receiver.peers import is_another_users_port

_CUMULATIVE = 2
_HOLD_SECONDS = 5
_DOWN = "receiver down"


class Replies(NamedTuple):
    trouble: str | None = None
    answer: object = None  # of /api/v1/statusline, if it came in time
    took_limits: bool = False


def consult(seen: ClientInput, midnight: str, limits_time: float | None, timeout: float) -> Replies:
    """Ask for today's cost and send the limits. A remote receiver is skipped, being slow and shared by a team."""
    address = _address()
    url = parse_url(address)
    if url is None or url.scheme != "http" or not url.hostname or not is_loopback(url.hostname):
        return Replies()
    if not config.setting("endpoint") and is_another_users_port(url.hostname, url.port or 80):
        return Replies(_DOWN)
    question = {"since": midnight, "session": seen.session, "model": seen.model, "speed": seen.is_fast and "fast"}
    query = urlencode({name: value for name, value in question.items() if value})
    host, base = url.netloc.rpartition("@")[2], url.path.rstrip("/")
    read_token = config.setting("token") or config.local_token(config.LOCAL_READ_TOKEN, address)
    requests = [_request(f"GET {base}/api/v1/statusline?{query}", host, read_token)]
    limits = [limit for limit in seen.limits if limit.resets and limit.name in WINDOW_SECONDS]
    if limits and limits_time:
        ingest_token = config.setting("client-token") or config.local_token(config.LOCAL_INGEST_TOKEN, address)
        requests.append(_request(f"POST {base}/v1/metrics", host, ingest_token, _export(limits, limits_time)))
    deadline = time.monotonic() + timeout
    try:
        # As bytes, the host needs no IDNA codec.
        connections = [_send(request, url.hostname.encode(), url.port or 80, timeout) for request in requests]
    except OSError as error:
        # A time-out only shows a busy machine, except on Windows, which takes seconds to refuse a connection.
        return Replies(_DOWN if isinstance(error, ConnectionRefusedError) or os.name == "nt" else None)
    answer, *receipts = (_answer(connection, deadline) for connection in connections)
    if time.monotonic() >= deadline and sys.platform == "linux":
        _hold_open(connections)
    for connection in connections:
        connection.close()
    return Replies(answer=answer, took_limits=receipts == [{}])


def _address() -> str:
    """The client hides its OTEL_* variables from a status line, but `connect` has put them in its settings."""
    if not (config.setting("endpoint") or config.setting("http-port")):
        with suppress(OSError):
            settings = decoded((config.claude_folder(None) / "settings.json").read_bytes())
            if isinstance(endpoint := at(settings, "env", "OTEL_EXPORTER_OTLP_ENDPOINT"), str):
                return endpoint
    return config.receiver_address()


def _export(limits: list[Limit], moment: float) -> bytes:
    points = [
        {
            "attributes": [{"key": "window", "value": {"stringValue": name}}],
            "startTimeUnixNano": str((round(resets or 0) - WINDOW_SECONDS[name]) * SECOND),
            "timeUnixNano": str(int(moment * SECOND)),
            "asDouble": percent,
        }
        for name, percent, resets in limits
    ]
    metric = {"name": METRIC, "sum": {"aggregationTemporality": _CUMULATIVE, "dataPoints": points}}
    return json.dumps({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}).encode()


def _request(method_and_target: str, host: str, token: str | None, body: bytes = b"") -> bytes:
    """In HTTP/1.0 the reply is never chunked, and ends when the connection does."""
    lines = [f"{method_and_target} HTTP/1.0", f"Host: {host}", f"Content-Length: {len(body)}"]
    lines += ["Content-Type: application/json"] if body else []
    lines += [f"Authorization: Bearer {token}"] if token and token.isascii() and token.isprintable() else []
    return "\r\n".join([*lines, "", ""]).encode() + body


def _send(request: bytes, host: bytes, port: int, timeout: float) -> socket.socket:
    connection = socket.create_connection((host, port), timeout)  # type: ignore[arg-type]
    connection.sendall(request)
    return connection


def _answer(connection: socket.socket, deadline: float) -> object:
    reply = b""
    with suppress(OSError):
        while len(reply) < MAX_BYTES:
            # With no time left, a socket still gives what has already come.
            connection.settimeout(max(deadline - time.monotonic(), 0))
            if not (more := connection.recv(65536)):
                head, _, body = reply.partition(b"\r\n\r\n")
                return decoded(body) if head.split(b" ")[1:2] == [b"200"] else None
            reply += more
    return None


def _hold_open(connections: list[socket.socket]) -> None:
    """Leave a child process to wait for late replies. A closed socket has no owner, so the receiver would refuse it."""
    with suppress(OSError):
        if os.fork() == 0:
            try:
                os.closerange(0, 3)  # the client reads the line until its pipes close
                deadline = time.monotonic() + _HOLD_SECONDS
                for connection in connections:
                    _answer(connection, deadline)
            finally:
                os._exit(0)
