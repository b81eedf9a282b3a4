"""With no tokens, only the user who runs a receiver gets in. Acting as other users needs root."""

import http.client
import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import grpc
import pytest

from looptally.measuring.measurement import receiving
from mapping.filter.names import Keep
from receiver.access import Access
from receiver.limits import RefusedError
from storage.store import Store
from tests.support import otlp
from tests.support.commands import looptally
from tests.support.server import COMMAND, Server, export_method

pytestmark = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")

OWNER, STRANGER = 4001, 4002
EXPORT = json.dumps(otlp.logs(otlp.event("api_request", 0, model="claude-opus-5", request_id="req_1", **otlp.USAGE)))


@contextmanager
def acting_as(user):
    """A socket belongs to the user who made it."""
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


def curl(url, *options):
    """Return the status that the stranger gets."""
    command = ["curl", "--disable", "--silent", "--noproxy", "*", "--write-out", "%{http_code}", *options, url]
    return int(subprocess.run(command, user=STRANGER, capture_output=True, timeout=60).stdout[-3:])


def export_over_http(url, *options):
    return curl(f"{url}/v1/logs", "--header", "content-type: application/json", "--data", EXPORT, *options)


def export_over_grpc(target, user):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(target, options) as channel, acting_as(user):
        return channel.unary_unary(export_method("logs")).future(b"", timeout=30).code()


def test_another_user_can_neither_read_nor_write(server):
    with server.counting("refusals", other_user=2):
        assert export_over_http(server.url) == 403
        assert export_over_grpc(f"127.0.0.1:{server.grpc_port}", STRANGER) == grpc.StatusCode.PERMISSION_DENIED
    for path in ("/", "/api/v1/loops", "/metrics", "/openapi.json"):
        assert curl(server.url + path) == 403
    assert curl(f"{server.url}/readyz") == 200
    assert server.totals()["requests"] == 0
    assert "--any-user" in json.dumps(server.get("status")["diagnoses"])
    assert export_over_grpc(f"127.0.0.1:{server.grpc_port}", 0) == grpc.StatusCode.OK


def test_the_same_holds_over_ipv6(tmp_path):
    server = Server(tmp_path, "--host", "::1")
    server.connection = lambda: http.client.HTTPConnection("::1", server.http_port, timeout=60)
    with server:
        assert curl(f"http://[::1]:{server.http_port}/api/v1/loops") == 403
        assert export_over_grpc(f"[::1]:{server.grpc_port}", STRANGER) == grpc.StatusCode.PERMISSION_DENIED
        assert export_over_grpc(f"[::1]:{server.grpc_port}", 0) == grpc.StatusCode.OK
        assert server.totals()["requests"] == 0


@pytest.mark.parametrize("variable", ["LOOPTALLY_ANY_USER", "LOOPTALLY_NO_AUTH"])
def test_the_operator_may_let_every_user_in(start_server, variable):
    server = start_server(env={variable: "1"})
    assert (export_over_http(server.url), curl(f"{server.url}/api/v1/loops")) == (200, 200)
    assert export_over_grpc(f"127.0.0.1:{server.grpc_port}", STRANGER) == grpc.StatusCode.OK
    assert server.totals()["requests"] == 1


def test_a_token_works_for_any_user(start_server):
    server = start_server("--ingest-token", "a=0123456789abcdef")
    assert export_over_http(server.url, "--header", "authorization: Bearer 0123456789abcdef") == 200


def test_the_receiver_of_measure_takes_no_header_for_the_client(tmp_path):
    with (
        Store(str(tmp_path / "store.db")) as store,
        receiving(store, Keep()) as (endpoint, _),
        socket.create_connection(("127.0.0.1", urlsplit(endpoint).port)) as own,
    ):
        forwarded = f"x-forwarded-for: 127.0.0.1:{own.getsockname()[1]}"
        assert (export_over_http(endpoint), export_over_http(endpoint, "--header", forwarded)) == (403, 403)


@pytest.mark.parametrize(
    ("user", "hangs_up", "refusal"),
    [(OWNER, False, None), (0, False, None), (STRANGER, False, "only the user"), (STRANGER, True, "does not tell")],
)
def test_the_owner_and_root_get_in_and_a_closed_socket_does_not_pass_for_roots(user, hangs_up, refusal):
    access = Access()
    with acting_as(user):
        client = socket.socket()
    with client, socket.create_server(("127.0.0.1", 0)) as listener:
        client.connect(listener.getsockname())
        accepted, address = listener.accept()
        if hangs_up:
            client.close()
        with accepted, acting_as(OWNER), pytest.raises(RefusedError, match=refusal) if refusal else nullcontext():
            access.check_user(address, listener.getsockname())


@pytest.fixture
def strangers_port():
    with acting_as(STRANGER):
        listener = socket.socket()
    with listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        listener.setblocking(False)
        yield listener


def test_the_status_line_contacts_another_users_port_only_if_it_is_the_endpoint(strangers_port):
    port = strangers_port.getsockname()[1]

    def draw(**variables):
        command = [*COMMAND, "statusline"]
        subprocess.run(command, env=os.environ | variables, input=b'{"session_id": "s"}', check=True)

    draw(LOOPTALLY_HTTP_PORT=str(port))
    with pytest.raises(BlockingIOError):
        strangers_port.accept()
    draw(LOOPTALLY_ENDPOINT=f"http://127.0.0.1:{port}")
    strangers_port.accept()[0].close()


@pytest.mark.parametrize(("status", "outcome"), [(200, "who gets your"), (403, "and refuses your")])
def test_doctor_says_when_telemetry_goes_to_another_user(status, outcome):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(status)
            self.end_headers()

    with acting_as(STRANGER):
        server = HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    with server:
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        looptally("connect", "--yes", "--endpoint", f"http://localhost:{server.server_port}")
        said = " ".join(looptally("doctor", code=int(status == 403)).out.split())
        server.shutdown()
    assert f"belongs to another user, {outcome} telemetry" in said
