"""The largest requests, alone and together, and what they cost in memory."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc
import pytest

from receiver.limits import MAX_ATTRIBUTES, MAX_TEXT_BYTES
from tests.support import otlp
from tests.support.server import JSON, PROTOBUF, eventually
from tests.support.wire import field
from tests.system.faults.memory import growing_at_most, resident_mebibytes

MIX_MIB, BODY_MIB, SMALLER_MIB = 512, 60, 16
EMOJI = "\U0001f600"
GZIP = {"content-encoding": "gzip"}


def encoded(span, headers):
    if headers is JSON:
        return json.dumps(otlp.traces(span), ensure_ascii=False).encode()
    return otlp.as_protobuf("traces", otlp.traces(span))


def wide_text(size):
    return "x" * size + EMOJI


@pytest.mark.parametrize("headers", [PROTOBUF, JSON], ids=["protobuf", "json"])
@pytest.mark.parametrize("place", ["value", "key", "event name"])
def test_a_long_text_is_never_built_and_its_record_still_counts(shared_server, headers, place):
    session, text = f"long-{place[0]}-{len(headers['content-type'])}", wide_text(SMALLER_MIB << 20)
    span = otlp.chat(session=session, trace=session.encode().hex().zfill(32))
    if place == "event name":
        span["events"] = [{"name": text}]
    else:
        span["attributes"] += otlp.attributes({"prompt": text} if place == "value" else {text: 1})
    with growing_at_most(shared_server, 2 * SMALLER_MIB):
        assert shared_server.request("POST", "/v1/traces", encoded(span, headers), headers).status == 200
    assert shared_server.get(f"usage?session={session}")["totals"]["requests"] == 1


def test_many_texts_below_the_limit_are_not_all_held(shared_server):
    def attribute(number):
        return field(1, b"%d" % number) + field(2, field(1, wide_text(MAX_TEXT_BYTES - 100).encode()))

    record = b"".join(field(6, attribute(number)) for number in range(MAX_ATTRIBUTES))
    body = field(1, field(2, field(2, record) * ((BODY_MIB << 20) // len(record))))
    with growing_at_most(shared_server, 2 * BODY_MIB):
        assert shared_server.request("POST", "/v1/logs", body, PROTOBUF).status == 200


@pytest.mark.parametrize("headers", [PROTOBUF, JSON], ids=["protobuf", "json"])
def test_a_large_request_gives_the_same_record_as_a_small_one(pipeline, headers):
    def stored(padding):
        span = otlp.chat(model='quoted \\" and long' + padding, prompt=padding + "\\")
        span["attributes"].reverse()
        if headers is JSON:
            return pipeline.spans(span).records
        return pipeline.send_protobuf("traces", encoded(span, headers)).records

    (small,), (large,) = stored(""), stored('\\"\n' * 2**21)
    assert large == small


def test_a_mix_of_the_largest_requests_stays_within_512_mib(server):
    span = otlp.chat(prompt=wide_text(BODY_MIB << 20))
    as_protobuf, as_json = encoded(span, PROTOBUF), encoded(span, JSON)

    def over_grpc(compression):
        with suppress(grpc.RpcError):  # on a busy machine a message may miss its time
            return server.send_grpc("traces", as_protobuf, compression=compression, timeout=60) == b""

    def over_http(body, headers):
        return server.request("POST", "/v1/traces", body, headers).status == 200

    def until_taken(send):
        return eventually(send, 120, pause=0.5)

    sends = [
        *[partial(over_grpc, grpc.Compression.Gzip), partial(over_grpc, None)] * 4,
        partial(over_http, as_json, JSON),
        partial(over_http, gzip.compress(as_json, 1), JSON | GZIP),
        partial(over_http, as_protobuf, PROTOBUF),
    ]
    with growing_at_most(server, MIX_MIB - resident_mebibytes(server)), ThreadPoolExecutor(len(sends)) as pool:
        assert all(pool.map(until_taken, sends))
    assert server.totals()["requests"] == 1
