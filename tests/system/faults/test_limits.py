"""Input at and past each stated limit, under a cap on memory."""

import gzip
import json
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from mapping.claude_code.transcript.lines import MAX_LINE_BYTES
from receiver.limits import MAX_ATTRIBUTES, MAX_BODY_BYTES, MAX_JSON_VALUES, MAX_RECORDS
from tests.support import otlp, wire
from tests.support import titled_transcripts as transcripts
from tests.support.pipeline import Pipeline
from tests.support.server import COMMAND, JSON, PROTOBUF
from tests.support.wire import field
from tests.system.faults import turns
from tests.system.faults.memory import growing_at_most

GZIP = {"content-encoding": "gzip"}
BODY_MIB = MAX_BODY_BYTES >> 20


@pytest.fixture
def capped(shared_server):
    with growing_at_most(shared_server, 4 * BODY_MIB):
        yield shared_server
    assert shared_server.request("POST", "/v1/traces", turns.whole(1), PROTOBUF).status == 200
    assert "error" not in shared_server.log.read_text()


def padding(size):
    """An unknown field of exactly this many bytes, for sizes around the limit."""
    return field(15, bytes(size - 5))


def in_scope(records):
    return field(1, field(2, records))


def squeezed(start, unit, times, end=b""):
    """Return the gzip of a long body without ever holding it."""
    stream, block = zlib.compressobj(1, wbits=31), unit * 2**16
    parts = [stream.compress(start), *(stream.compress(block) for _ in range(times >> 16)), stream.compress(end)]
    return b"".join([*parts, stream.flush()])


@pytest.mark.parametrize("way", ["length", "chunked", "gzip", "grpc", "grpc gzip"])
def test_the_size_limit_is_exact(capped, way):
    def is_taken(body):
        if way.startswith("grpc"):
            try:
                return capped.send_grpc("traces", body, compression=grpc.Compression(2 * ("gzip" in way))) == b""
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
                return False
        sent = {"length": bytes, "chunked": lambda body: iter([body]), "gzip": lambda body: gzip.compress(body, 1)}
        status = capped.request(
            "POST", "/v1/traces", sent[way](body), PROTOBUF | (GZIP if way == "gzip" else {})
        ).status
        assert status in (200, 413)
        return status == 200

    assert [is_taken(padding(size)) for size in (MAX_BODY_BYTES, MAX_BODY_BYTES + 1)] == [True, False]


def test_a_bomb_over_http_is_inflated_only_to_the_limit(capped):
    bomb = gzip.compress(bytes(2**25)) * 60
    assert capped.request("POST", "/v1/traces", bomb, PROTOBUF | GZIP).status == 413


@pytest.mark.main_job
def test_a_bomb_over_grpc_is_inflated_only_to_the_limit(shared_server):
    with growing_at_most(shared_server, 2 * BODY_MIB):
        bomb = bytes(3 * MAX_BODY_BYTES)
        failure = wire.grpc_failure(shared_server, "traces", bomb, compression=grpc.Compression.Gzip)
    assert failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_body_of_countless_gzip_members_is_refused(capped):
    assert capped.request("POST", "/v1/traces", gzip.compress(b"") * 10**5, PROTOBUF | GZIP).status == 400


@pytest.mark.parametrize("signal", ["traces", "logs"])
@pytest.mark.parametrize("headers", [PROTOBUF, JSON], ids=["protobuf", "json"])
def test_the_limit_on_records_is_exact(capped, signal, headers):
    def status(records):
        as_json = json.dumps(getattr(otlp, signal)(*[{}] * records))
        body = as_json if headers is JSON else in_scope(field(2, b"") * records)
        return capped.request("POST", f"/v1/{signal}", body, headers).status

    with capped.counting("refusals", too_many_records=1):
        assert [status(MAX_RECORDS), status(MAX_RECORDS + 1)] == [200, 413]


@pytest.mark.parametrize("headers", [PROTOBUF, JSON], ids=["protobuf", "json"])
def test_a_record_with_too_many_attributes_is_rejected_alone(capped, headers):
    session = f"attributes-{len(headers['content-type'])}"
    spans = [otlp.chat(number, session=session, trace=f"{len(headers['content-type']):032x}") for number in (2, 3)]
    for span, size in zip(spans, (MAX_ATTRIBUTES, MAX_ATTRIBUTES + 1), strict=True):
        span["attributes"] += otlp.attributes({f"key{n}": n for n in range(size - len(span["attributes"]))})
    body = json.dumps(otlp.traces(*spans)) if headers is JSON else otlp.as_protobuf("traces", otlp.traces(*spans))
    with capped.counting("drops", malformed_record=1):
        assert capped.request("POST", "/v1/traces", body, headers).status == 200
    assert capped.get(f"usage?session={session}")["totals"]["requests"] == 1


@pytest.mark.parametrize("headers", [PROTOBUF, JSON], ids=["protobuf", "json"])
def test_a_resource_with_too_many_attributes_is_ignored_and_its_records_are_kept(capped, headers):
    own = {"session": f"resource-{len(headers['content-type'])}", "trace": f"{len(headers['content-type']):031x}f"}
    document = otlp.traces(otlp.chat(**own), resource={f"key{n}": n for n in range(MAX_ATTRIBUTES)})
    body = json.dumps(document) if headers is JSON else otlp.as_protobuf("traces", document)
    assert capped.request("POST", "/v1/traces", body, headers).status == 200
    (loop,) = capped.items(f"loops?session={own['session']}")
    assert (loop["client_version"], loop["totals"]["requests"]) == (None, 1)


MANY = 2**24
SPAN_START, SPAN_END = b'{"resourceSpans":[{"scopeSpans":[{"spans":[{', b"}]}]}]}"
TINY_PARTS = {
    "resources": ("traces", lambda: field(1, b"") * MANY),
    "scopes": ("traces", lambda: field(1, field(2, b"") * MANY)),
    "spans": ("traces", lambda: in_scope(field(2, b"") * MANY)),
    "attributes": ("traces", lambda: in_scope(field(2, field(9, b"") * MANY))),
    "resource attributes": ("traces", lambda: field(1, field(1, field(1, b"") * MANY))),
    "span events": ("traces", lambda: in_scope(field(2, field(11, b"") * MANY))),
    "points": ("metrics", lambda: in_scope(field(2, field(7, field(1, b"") * MANY)))),
}


@pytest.mark.parametrize("name", TINY_PARTS)
def test_millions_of_empty_protobuf_parts_are_refused(capped, name):
    signal, make = TINY_PARTS[name]
    assert capped.request("POST", f"/v1/{signal}", make(), PROTOBUF).status == 413


@pytest.mark.parametrize("times", [MAX_JSON_VALUES - 2**16, MANY], ids=["below the limit", "past it"])
@pytest.mark.parametrize(
    ("start", "end"),
    [(b'{"resourceSpans":[', b"{}]}"), (SPAN_START + b'"events":[', b"{}]" + SPAN_END)],
    ids=["resources", "span events"],
)
def test_millions_of_empty_json_parts_are_refused(capped, start, end, times):
    assert capped.request("POST", "/v1/traces", squeezed(start, b"{},", times, end), JSON | GZIP).status == 413


def test_json_nested_a_million_deep_is_refused(capped):
    body = SPAN_START + b'"future":' + b"[" * 10**6 + b"]" * 10**6 + SPAN_END
    assert capped.request("POST", "/v1/traces", body, JSON).status == 400


def test_a_large_json_body_full_of_half_emoji_is_read(capped):
    body = squeezed(b'{"future":"', rb"\ud83d", MAX_BODY_BYTES // 12, b'"}')
    assert capped.request("POST", "/v1/traces", body, JSON | GZIP).status == 200


def test_a_protobuf_value_nested_very_deep_costs_only_that_value(capped):
    value = b""
    for _ in range(5000):
        value = field(5, field(1, value))
    request = otlp.REQUESTS["traces"].FromString(turns.part(2, "calls"))
    span = request.resource_spans[0].scope_spans[0].spans[0].SerializeToString()
    body = in_scope(field(2, span + field(9, field(1, b"ttft_ms") + field(2, value))))
    assert capped.request("POST", "/v1/traces", body, PROTOBUF).body == b""
    assert capped.get(f"usage?session=turn-{2:012}")["totals"]["tokens"]["output"] == 200


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_many_large_requests_at_once_are_not_all_held(shared_server, transport):
    body = padding(2**23)

    def send(_):
        if transport == "grpc":
            return 200 if shared_server.send_grpc("traces", body, timeout=60) == b"" else None
        return shared_server.request("POST", "/v1/traces", body, PROTOBUF).status

    with growing_at_most(shared_server, 200), ThreadPoolExecutor(48) as pool:
        assert {200} <= set(pool.map(send, range(48))) <= {200, 503}


def test_a_transcript_line_past_the_limit_is_passed_over_without_being_held(tmp_path, home):
    project = tmp_path / "projects" / "app"
    project.mkdir(parents=True)
    own = {"sessionId": otlp.SESSION, "timestamp": "2026-01-01T00:00:00Z"}
    with (project / f"{otlp.SESSION}.jsonl").open("wb") as file:
        file.seek(8 * MAX_LINE_BYTES)  # a hole, which takes no room on disk
        file.write(b"\n" + json.dumps(transcripts.answer() | own).encode() + b"\n")
    command = ["prlimit", f"--data={5 * MAX_LINE_BYTES}", *COMMAND, "import", "--claude-dir", tmp_path]
    ended = subprocess.run([*command, "--db", home / "store.db"], capture_output=True, text=True, timeout=120)
    assert "longer than 64 MiB" in ended.stdout + ended.stderr
    with Pipeline(home / "store.db") as stored:
        assert stored.totals()["requests"] == 1
