"""Requests that no well-behaved library would send."""

import http.client
import socket
from contextlib import suppress

import grpc
import pytest

from tests.support.server import Reply


def varint(value):
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])


def field(number, data):
    """A protobuf field that holds bytes or a message."""
    return varint(number << 3 | 2) + varint(len(data)) + data


def head(path="/v1/traces", method="POST", **headers):
    """None leaves a header out."""
    usual = {"host": "localhost", "content_type": "application/x-protobuf"}
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in (usual | headers).items() if value is not None]
    return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""]).encode()


def connect(port, data=b""):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    connection.sendall(data)
    return connection


def reply_on(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return Reply(reply.status, reply.headers, reply.read())


def exchange(server, data):
    with connect(server.http_port, data) as connection:
        return reply_on(connection)


def rest_of(connection):
    """Wait until the server ends the connection, and return what it still sent."""
    received = b""
    with suppress(ConnectionError):
        while data := connection.recv(65536):
            received += data
    return received


def grpc_failure(server, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        server.send_grpc(*arguments, **options)
    return raised.value
