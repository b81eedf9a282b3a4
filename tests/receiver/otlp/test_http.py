"""OTLP/HTTP as the specification asks for it, over real sockets."""

import gzip
import json
import socket
import zlib
from contextlib import closing

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support import otlp, wire
from tests.support.server import JSON, PROTOBUF

every_signal = pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
both_encodings = pytest.mark.parametrize("headers", [PROTOBUF, JSON], ids=["protobuf", "json"])


def encoded(signal, document, headers):
    return json.dumps(document).encode() if headers is JSON else otlp.as_protobuf(signal, document)


def failure_in(reply):
    """Return the google.rpc.Status of a reply, read as its own Content-Type says."""
    is_json = reply.headers["content-type"] == JSON["content-type"]
    return Status(**reply.json()) if is_json else Status.FromString(reply.body)


@every_signal
@both_encodings
def test_an_export_is_stored_and_answered_in_its_own_encoding(sender, signal, headers):
    reply = sender.post(encoded(signal, sender.document(signal), headers), headers, signal)
    assert (reply.status, reply.headers["content-type"]) == (200, headers["content-type"])
    assert reply.body == (b"{}" if headers is JSON else b"")
    assert sender.has_stored_one(signal)


@pytest.mark.parametrize("content_type", ["application/json; charset=utf-8", "APPLICATION/JSON", "application/json ;a"])
def test_case_and_parameters_of_the_content_type_are_ignored(sender, content_type):
    assert sender.post(json.dumps(sender.document("traces")), {"content-type": content_type}).status == 200
    assert sender.has_stored_one()


@pytest.mark.parametrize("headers", [{}, {"content-type": "text/plain"}, {"content-type": "application/CANARY"}])
def test_another_content_type_or_none_gets_415(sender, headers):
    with sender.server.counting("refusals", wrong_content_type=1):
        reply = sender.post(sender.protobuf(), headers)
    assert reply.status == 415
    assert "application/x-protobuf" in reply.json()["message"]
    assert sender.records() == []


@every_signal
@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "OPTIONS"])
def test_another_method_gets_405_with_allow(sender, signal, method):
    reply = sender.server.request(method, f"/v1/{signal}")
    assert (reply.status, reply.headers["allow"]) == (405, "POST")
    assert "POST" in failure_in(reply).message


@pytest.mark.parametrize("path", ["/", "/v1/traces/", "/v1/traces/v1/traces", "//v1/logs", "/v1/CANARY"])
def test_an_export_to_a_wrong_path_is_told_the_right_ones(sender, path):
    with sender.server.counting("refusals", wrong_path=1):
        reply = wire.exchange(sender.server, wire.head(path, content_length=0))
    assert reply.status == 404
    assert failure_in(reply).message == "exports go to /v1/traces, /v1/logs and /v1/metrics"


@every_signal
@pytest.mark.parametrize(("body", "headers"), [(b"", PROTOBUF), (b"", JSON), (b"{}", JSON), (b" \r\n", JSON)])
def test_an_empty_request_succeeds_and_is_counted(sender, signal, body, headers):
    with sender.server.counting("drops", empty_request=1):
        reply = sender.post(body, headers, signal)
    assert (reply.status, reply.body) == (200, b"{}" if headers is JSON else b"")


@both_encodings
@pytest.mark.parametrize(
    ("signal", "response", "field", "key"),
    [
        ("traces", ExportTraceServiceResponse, "rejected_spans", "rejectedSpans"),
        ("logs", ExportLogsServiceResponse, "rejected_log_records", "rejectedLogRecords"),
        ("metrics", ExportMetricsServiceResponse, "rejected_data_points", "rejectedDataPoints"),
    ],
)
def test_a_bad_record_is_rejected_alone(sender, headers, signal, response, field, key):
    good, bad = {
        "traces": (sender.chat(), sender.chat(3, trace="ab" * 32)),
        "logs": (sender.event(), sender.event(1) | {"timeUnixNano": str(2**63)}),
        "metrics": (sender.counter(), sender.counter(-1.0, type="output")),
    }[signal]
    reply = sender.post(encoded(signal, getattr(otlp, signal)(bad, good, bad), headers), headers, signal)
    assert reply.status == 200
    if headers is JSON:
        partial = reply.json()["partialSuccess"]
        rejected, message = int(partial[key]), partial["errorMessage"]
    else:
        partial = response.FromString(reply.body).partial_success
        rejected, message = getattr(partial, field), partial.error_message
    assert rejected == 2
    assert message.startswith("rejected: 2 invalid_")
    assert sender.has_stored_one(signal)


def test_duplicates_dropped_attributes_and_other_producers_are_not_rejections(sender):
    span = sender.chat(user_prompt="CANARY", ttft_ms="CANARY")
    document = otlp.traces(span, span)
    document["resourceSpans"].append({"scopeSpans": [{"spans": [sender.chat(3) | {"name": "GET /CANARY"}]}]})
    with sender.server.counting("drops", foreign_record=2):
        assert [sender.post_json(document) for _ in range(2)] == [{}, {}]
    assert sender.has_stored_one()


@every_signal
@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"CANARY", JSON),
        (b'["CANARY"]', JSON),
        (b'{"resourceSpans": "CANARY"}', JSON),
        (b'{"resourceSpans": [{"CANARY', JSON),
        (b'{"resourceSpans": [], "CANARY": 1}', PROTOBUF),
        (b"\x0a\x7fCANARY", PROTOBUF),
    ],
)
def test_an_undecodable_body_gets_400_with_fixed_text(sender, signal, body, headers):
    reply = sender.post(body, headers, signal)
    assert (reply.status, reply.headers["content-type"]) == (400, headers["content-type"])
    assert failure_in(reply).code == 3
    assert failure_in(reply).message.endswith("request; check OTEL_EXPORTER_OTLP_PROTOCOL")


@both_encodings
def test_nothing_is_stored_from_a_body_that_breaks_off(sender, headers):
    document = otlp.traces(sender.chat())
    document["resourceSpans"] += otlp.traces(sender.chat(3))["resourceSpans"]
    assert sender.post(encoded("traces", document, headers)[:-9], headers).status == 400
    assert sender.records() == []


def in_two_members(body):
    return gzip.compress(body[:50]) + gzip.compress(body[50:])


@both_encodings
@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("none", bytes),
        ("identity", bytes),
        ("gzip", gzip.compress),
        ("GZIP", gzip.compress),
        ("gzip", in_two_members),
        ("deflate", zlib.compress),
    ],
)
def test_compressed_bodies_are_read(sender, headers, name, compress):
    body = compress(encoded("traces", sender.document("traces"), headers))
    assert sender.post(body, headers | {"content-encoding": name}).status == 200
    assert sender.has_stored_one()


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("gzip", bytes),
        ("gzip", lambda body: gzip.compress(body)[:-4]),
        ("gzip", lambda body: gzip.compress(body)[:-8] + bytes(8)),
        ("gzip", lambda body: gzip.compress(body) + b"CANARY"),
        ("deflate", gzip.compress),
    ],
    ids=["plain", "cut off", "wrong checksum", "trailing bytes", "misnamed"],
)
def test_damaged_compression_gets_400(sender, name, spoil):
    reply = sender.post(spoil(sender.protobuf()), PROTOBUF | {"content-encoding": name})
    assert reply.status == 400
    assert "gzip or deflate" in failure_in(reply).message
    assert sender.records() == []


@pytest.mark.parametrize("name", ["zstd", "snappy", "CANARY"])
def test_unknown_compression_gets_415(sender, name):
    reply = sender.post(sender.protobuf(), PROTOBUF | {"content-encoding": name})
    assert reply.status == 415
    assert "gzip or deflate" in failure_in(reply).message
    assert sender.records() == []


@both_encodings
def test_a_stated_length_past_the_limit_gets_413_before_the_body_is_sent(sender, headers):
    request = wire.head(content_type=headers["content-type"], content_length=64 * 2**20 + 1)
    reply = wire.exchange(sender.server, request)
    assert (reply.status, reply.headers["content-type"]) == (413, headers["content-type"])
    assert "64 MiB" in failure_in(reply).message


@every_signal
@pytest.mark.parametrize(("name", "compress"), [("identity", bytes), ("gzip", gzip.compress)])
def test_a_body_in_three_chunks_is_read(sender, signal, name, compress):
    body = compress(sender.protobuf(signal))
    chunks = iter([body[:1], body[1:90], body[90:]])
    assert sender.post(chunks, PROTOBUF | {"content-encoding": name}, signal).status == 200
    assert sender.has_stored_one(signal)


def test_a_sender_that_expects_100_continue_gets_it(sender):
    body = sender.protobuf()
    with wire.connect(sender.server.http_port, wire.head(expect="100-continue", content_length=len(body))) as socket:
        assert socket.recv(100).startswith(b"HTTP/1.1 100 ")
        socket.sendall(body)
        assert wire.reply_on(socket).status == 200
    assert sender.has_stored_one()


def test_an_export_that_offers_an_upgrade_is_never_taken_for_an_empty_one(sender):
    # What `curl --http2` and Java's client send. The HTTP parser skips the body of such a request.
    body = sender.protobuf()
    request = wire.head(connection="Upgrade, HTTP2-Settings", upgrade="h2c", content_length=len(body)) + body
    reply = wire.exchange(sender.server, request)
    assert reply.status == 400
    assert "HTTP/1.1" in failure_in(reply).message


def test_a_connection_goes_on_after_a_refusal(sender):
    statuses = []
    with closing(sender.server.connection()) as connection:
        for headers in ({"content-type": "text/plain"}, JSON, PROTOBUF):
            connection.request("POST", "/v1/traces", sender.protobuf(), headers)
            reply = connection.getresponse()
            reply.read()
            statuses.append((reply.status, connection.sock.getsockname()))
    assert statuses == [(status, statuses[0][1]) for status in (415, 400, 200)]


def test_a_sender_that_hangs_up_halfway_stores_nothing(sender):
    body = sender.protobuf()
    half = wire.head(content_length=2 * len(body)) + body
    with sender.server.counting("refusals", too_slow=1), wire.connect(sender.server.http_port, half) as connection:
        # A socket that is closed outright has no owner, and would be refused for that.
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
    assert sender.records() == []


def test_grpc_sent_to_the_http_port_is_told_which_port_takes_what(sender):
    with sender.server.counting("refusals", wrong_port=1):
        reply = wire.exchange(sender.server, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    assert reply.status == 400
    assert b"gRPC goes to the gRPC port, 4317" in reply.body


@pytest.mark.main_job
def test_an_address_past_the_limit_gets_a_400_that_says_so_and_is_documented(shared_server):
    reply = wire.exchange(shared_server, wire.head("/api/v1/usage?" + f"session={'a' * 100}&" * 700, "GET"))
    assert (reply.status, reply.body) == (400, b"the address exceeds 64 KiB; ask with fewer values")
    documented = shared_server.request("GET", "/openapi.json").json()["paths"]["/api/v1/usage"]["get"]["responses"]
    assert list(documented["400"]["content"]) == [reply.headers.get_content_type()]


@pytest.mark.parametrize(
    "data",
    [
        b"CANARY\r\n\r\n",
        b"\x16\x03\x01\x02\x00CANARY",
        wire.head(content_length="CANARY"),
        wire.head(content_length=5, transfer_encoding="chunked"),
        wire.head(transfer_encoding="chunked") + b"CANARY\r\n",
        wire.head("CANARY:443", "CONNECT"),
    ],
)
def test_what_is_not_http_gets_400_and_no_echo(sender, data):
    reply = wire.exchange(sender.server, data)
    assert reply.status == 400
    assert b"CANARY" not in reply.body
