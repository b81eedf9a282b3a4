import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from looptally.http_client import HttpClient, NoReplyError


class KeepAliveHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.connections.append(self.connection)
        if self.path == "/silent":
            return
        body = bytes(2**18) if self.path == "/long" else b"ok"
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepAliveHandler) as server:
        server.connections, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_requests_share_one_connection_until_the_server_closes_it(server):
    with closing(HttpClient(seconds=30, max_bytes=100)) as client:
        assert [client.send(server.url, {}).body for _ in range(3)] == [b"ok"] * 3
        (connection,) = set(server.connections)
        connection.shutdown(socket.SHUT_RDWR)
        assert client.send(server.url, {}).body == b"ok"


def test_a_reply_that_is_cut_or_never_comes_does_not_spoil_the_next(server):
    with closing(HttpClient(seconds=1, max_bytes=100)) as client:
        assert client.send(f"{server.url}/long", {}).body == bytes(100)
        with pytest.raises(NoReplyError, match="timeout"):
            client.send(f"{server.url}/silent", {})
        assert client.send(server.url, {}).body == b"ok"
