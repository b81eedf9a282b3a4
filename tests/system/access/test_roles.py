"""Every route and gRPC method, with no token, a wrong one and the wrong role."""

import json
import socket
from http.client import HTTPException
from http.cookies import SimpleCookie

import grpc
import pytest

from tests.support import otlp, wire
from tests.support.server import JSON, PROTOBUF
from tests.system.access import team
from tests.system.access.team import as_holder_of

REFUSED_READERS = [(None, 401, "no_token"), (team.UNKNOWN, 401, "wrong_token"), (team.INGEST["red"], 403, "wrong_role")]
REFUSED_SENDERS = [*REFUSED_READERS[:2], (team.READ_ALL, 403, "wrong_role"), (team.READ_RED, 403, "wrong_role")]
GRPC_CODES = {401: grpc.StatusCode.UNAUTHENTICATED, 403: grpc.StatusCode.PERMISSION_DENIED}
HTML = {"accept": "text/html"}


def test_the_routes_are_those_of_the_whole_application():
    paths = {path for _, path in team.ROUTES}
    assert paths > {"/", "/loops/{id}", "/api/v1/loops/{id}", "/metrics", "/openapi.json", *team.OPEN_PATHS}


@pytest.mark.parametrize(("method", "path"), team.CLOSED_ROUTES)
def test_a_route_takes_a_read_token_and_nothing_else(plain, method, path):
    address = path.format(id="0" * 16)
    assert plain.request(method, address).status == (
        404 if "{id}" in path else 422 if path.endswith(("/context", "/v1/compare")) else 200
    )
    for token, status, reason in REFUSED_READERS:
        with plain.counting("refusals", **{reason: 1}):
            reply = as_holder_of(plain, token).request(method, address)
        assert (reply.status, reply.headers["www-authenticate"]) == (status, "Bearer" if status == 401 else None)
        assert b"SECRET" not in reply.body
    in_browser = as_holder_of(plain, None).request(method, address, headers=HTML)
    assert in_browser.status == 401 or in_browser.headers["location"].startswith("/sign-in?next=%2F")


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
@pytest.mark.parametrize(("token", "status", "reason"), REFUSED_SENDERS)
def test_an_export_takes_an_ingest_token_and_nothing_else(plain, signal, token, status, reason):
    record = {"traces": otlp.chat(), "logs": otlp.event("user_prompt", 0), "metrics": otlp.counter("commit.count", 1.0)}
    document = getattr(otlp, signal)(record[signal])
    body, sender, before = otlp.as_protobuf(signal, document), as_holder_of(plain, token), plain.get("status")
    with plain.counting("refusals", **{reason: 3}):
        assert sender.request("POST", f"/v1/{signal}", json.dumps(document), JSON).status == status
        assert sender.request("POST", f"/v1/{signal}", body, PROTOBUF).status == status
        failure = wire.grpc_failure(sender, signal, body)
    assert failure.code() == GRPC_CODES[status]
    assert "SECRET" not in failure.details()
    assert plain.get("status")["signals"] == before["signals"]


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/sign-in"])
def test_probes_and_the_sign_in_need_no_token(plain, path):
    assert as_holder_of(plain, None).request("GET", path).status == 200


def test_the_servers_own_metrics_need_a_token_for_every_realm(plain):
    assert as_holder_of(plain, team.READ_RED).request("GET", "/metrics").status == 403


@pytest.mark.parametrize(
    "path",
    [
        "/static/../api/v1/records",
        "/static/%2e%2e/api/v1/records",
        "/static/..%2froutes.py",
        "/static//etc/passwd",
        "/healthz/../api/v1/records",
        "/v1/../api/v1/records",
        "//api/v1/records",
        "/%61pi/v1/records",
        "http://localhost/api/v1/records",
        f"/api/v1/records?token={team.READ_ALL}",
    ],
)
def test_no_spelling_of_an_address_gets_around_the_gate(plain, path):
    assert wire.exchange(plain, wire.head(path, "GET")).status in (401, 404)


@pytest.mark.parametrize(
    ("value", "status"),
    [
        (f"bearer  {team.READ_ALL} ", 200),
        (team.READ_ALL, 401),
        (f"Basic {team.READ_ALL}", 401),
        ("Bearer", 401),
        (f"Bearer {team.READ_ALL[:-1]}", 401),
        (f"Bearer {team.READ_ALL}0", 401),
        (f"Bearer {team.READ_ALL.lower()}", 401),
        (f"Bearer red={team.READ_RED}", 401),
        ("Bearer \xff\xe9", 401),
    ],
)
def test_only_the_very_token_counts(plain, value, status):
    assert plain.request("GET", "/api/v1/usage", headers={"authorization": value}).status == status


def sign_in(server, token):
    reply = as_holder_of(server, None).request("POST", "/sign-in", f"token={token}")
    return reply.status, SimpleCookie(reply.headers["set-cookie"] or "").get(f"looptally_{server.http_port}")


@pytest.mark.parametrize(("token", "status", "reason"), REFUSED_READERS)
def test_only_a_read_token_earns_a_cookie(plain, token, status, reason):
    metric = f'looptally_refusals_total{{reason="{reason}"}}'
    refusals, guesses = plain.get("status")["refusals"], plain.metrics()[metric]
    assert sign_in(plain, token or "") == (status, None)
    assert (plain.get("status")["refusals"], plain.metrics()[metric]) == (refusals, guesses + 1)


def test_a_cookie_has_the_rights_of_its_token_and_cannot_be_altered(plain):
    for realm in ("red", "blue"):
        as_holder_of(plain, team.INGEST[realm]).send("traces", {})
    _, cookie = sign_in(plain, team.READ_RED)
    assert "SECRET" not in cookie.value

    def with_cookie(value, method="GET", path="/api/v1/status"):
        return as_holder_of(plain, None).request(method, path, b"", JSON | {"cookie": f"{cookie.key}={value}"})

    assert with_cookie(cookie.value).json()["realms"] == ["red"]
    assert with_cookie(cookie.value, "POST", "/v1/traces").status == 401
    for other_name in ("looptally", "looptally_1"):
        headers = {"cookie": f"{other_name}={cookie.value}"}
        assert as_holder_of(plain, None).request("GET", "/api/v1/status", b"", headers).status == 401
    for forged in (f"9{cookie.value}", cookie.value[:-1], ".", "", "\xe9.\xe9", team.READ_ALL):
        assert with_cookie(forged).status == 401


def test_over_tls_the_cookie_is_secure(secure):
    _, cookie = sign_in(secure, team.READ_ALL)
    assert (cookie["secure"], cookie["httponly"], cookie["samesite"]) == (True, True, "lax")


def test_a_sender_that_speaks_no_tls_is_counted_and_a_probe_is_not(secure):
    in_the_clear = as_holder_of(secure, team.INGEST["red"])
    in_the_clear.tls = None
    with secure.counting("refusals", tls_failed=1):
        socket.create_connection(("127.0.0.1", secure.http_port)).close()
        with pytest.raises((OSError, HTTPException)):
            in_the_clear.request("POST", "/v1/traces", b"{}", JSON)
