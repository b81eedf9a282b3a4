"""Every span arrives, whatever the destination, the store or the process do in between."""

import socket
import ssl
import subprocess
import threading
import time
from contextlib import closing
from itertools import pairwise

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from looptally.forwarding import Destination, Forwarder
from mapping.model.errors import UserError
from storage.store import Store
from tests.looptally.forwarding.viewer import Reply, Viewer
from tests.support.records import chat, deliver
from tests.support.server import eventually

pytestmark = pytest.mark.slow

SECRET = "Bearer CANARY-key"
NO_PAUSES = {"max_backoff_seconds": 0.002}


@pytest.fixture
def store(tmp_path):
    with Store(str(tmp_path / "store.db")) as store:
        yield store


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, tmp_path):
    location = request.getfixturevalue("postgres_url") if request.param == "postgres" else str(tmp_path / "store.db")
    with Store(location) as store:
        yield store


def add(store, numbers, realm="default", **fields):
    deliver(store, [chat(number, **fields) for number in numbers], realm)
    store.catch_up()


def forwarding(store, url, reply_seconds=15, **timing):
    destination = Destination(url, [f"Authorization={SECRET}"], "cache_creation", reply_seconds)
    return closing(Forwarder(store, destination, poll_seconds=0.1, **timing))


def drain(store, url, **timing):
    with forwarding(store, url, **timing) as forwarder:
        return drained(forwarder)


def drained(forwarder):
    eventually(lambda: forwarder.status()["pending_spans"] == 0 and not forwarder.status()["last_error"])
    return forwarder.status()


def error_of(forwarder):
    return eventually(lambda: forwarder.status()["last_error"])


def test_spans_go_once_despite_resends_restarts_and_a_rebuild(either_store, viewer):
    add(either_store, range(1, 1201))
    add(either_store, [2000], "other")
    assert drain(either_store, viewer.url)["sent_spans"] == 1201
    add(either_store, range(1100, 1301))
    either_store.start_rebuild()
    assert drain(either_store, viewer.url)["sent_spans"] == 100
    assert viewer.numbers() == [*range(1, 1301), 2000]
    assert max(len(request.spans) for request in viewer.requests) <= 512
    assert {(sent.path, sent.headers["Authorization"]) for sent in viewer.requests} == {("/v1/traces", SECRET)}


def test_an_outage_across_a_restart_loses_nothing_and_shows_its_lag(either_store, viewer, caplog):
    viewer.answer = lambda spans: Reply(503, body=b"CANARY-reply")
    add(either_store, [1, 2])
    with forwarding(either_store, f"{viewer.url}/CANARY-path?key=CANARY-query") as forwarder:
        assert "503" in error_of(forwarder)
        add(either_store, [3])
        status = forwarder.status()
    assert status["pending_spans"] == 3
    assert status["lag_seconds"] > 0
    assert "503" in caplog.text
    assert "CANARY" not in f"{status} {caplog.text}"
    viewer.answer = lambda spans: Reply()
    assert drain(either_store, f"{viewer.url}/CANARY-path?key=rotated")["lag_seconds"] == 0
    assert viewer.numbers() == [1, 2, 3]


def test_it_backs_off_and_obeys_retry_after(store, viewer):
    replies = iter([Reply(500), Reply(502), Reply(429, (("Retry-After", "1"),))])
    viewer.answer = lambda spans: next(replies, Reply())
    add(store, [1])
    drain(store, viewer.url)
    pauses = [later.time - earlier.time for earlier, later in pairwise(viewer.requests)]
    assert all(pause >= least for pause, least in zip(pauses, [0.07, 0.14, 1], strict=True))


def test_a_retry_does_not_repeat_what_was_taken(store, viewer):
    viewer.answer = lambda spans: Reply(503 if len(viewer.requests) == 2 else 200)
    add(store, range(1, 1001))
    drain(store, viewer.url)
    assert viewer.numbers() == list(range(1, 1001))


def test_a_hung_destination_holds_up_neither_writes_nor_closing(either_store, viewer):
    released = threading.Event()
    viewer.answer = lambda spans: Reply(503 if released.wait(60) else 200)
    add(either_store, [1])
    with forwarding(either_store, viewer.url, closing_seconds=0.2) as forwarder:
        eventually(lambda: viewer.requests)
        add(either_store, [2])
    assert forwarder.status()["pending_spans"] == 2
    assert forwarder.status()["last_error"] is None, "the request has timed out"
    released.set()


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nx: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["head", "body"])
def test_a_reply_that_trickles_for_ever_times_out(store, start):
    add(store, [1])
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        forwarding(
            store, f"http://127.0.0.1:{listener.getsockname()[1]}", reply_seconds=0.5, closing_seconds=0
        ) as forwarder,
        listener.accept()[0] as connection,
    ):
        connection.sendall(start)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                connection.sendall(b"a")
                time.sleep(0.02)
        assert "does not answer" in error_of(forwarder)


def test_closing_sends_even_what_was_not_folded_yet(store, viewer):
    with forwarding(store, viewer.url):
        deliver(store, [chat(1)])
    assert viewer.numbers() == [1]


def test_receivers_on_one_database_share_the_work(postgres_url, viewer):
    with (
        Store(postgres_url) as one,
        Store(postgres_url) as other,
        forwarding(one, viewer.url) as first,
        forwarding(other, viewer.url) as second,
    ):
        # Slow enough that each finds the other at work.
        viewer.answer = lambda spans: Reply(500 if threading.Event().wait(0.3) else 200)
        for at in range(1, 2001, 500):
            add(one, range(at, at + 500))
        assert drained(first)["sent_spans"] + drained(second)["sent_spans"] == 2000
    assert viewer.numbers() == list(range(1, 2001))


def test_it_outlasts_the_database(postgres, postgres_url, viewer):
    with Store(postgres_url) as store, forwarding(store, viewer.url) as forwarder:
        with postgres.stopped():
            assert forwarder.status()["pending_spans"] is None
            assert "cannot be reached" in error_of(forwarder)
        add(store, [1])
        drained(forwarder)
    assert viewer.numbers() == [1]


def test_each_destination_has_a_position_of_its_own(store, viewer):
    add(store, [1])
    drain(store, f"{viewer.url}/one")
    drain(store, f"{viewer.url}/other")
    assert [request.path for request in viewer.requests] == ["/one", "/other"]


def test_a_session_forgotten_during_an_outage_is_not_sent(store, viewer):
    viewer.answer = lambda spans: Reply(503)
    deliver(store, [chat(1, session="forgotten"), chat(2)])
    store.catch_up()
    with forwarding(store, viewer.url) as forwarder:
        error_of(forwarder)
        store.forget("forgotten")
        viewer.answer = lambda spans: Reply()
        drained(forwarder)
    assert viewer.numbers() == [2]


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(store, viewer, status):
    add(store, [1])
    with Viewer() as elsewhere:
        viewer.answer = lambda spans: Reply(status, (("Location", f"{elsewhere.url}/v1/traces"),))
        with forwarding(store, viewer.url) as forwarder:
            assert "redirects are not followed" in error_of(forwarder)
    assert not elsewhere.requests
    assert forwarder.status()["pending_spans"] == 1


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Reply(400), "answered 400"),
        (Reply(401), "--forward-header"),
        (Reply(404), "/v1/traces"),
        (Reply(200, (("Content-Type", "text/html"),), b"<p>Sign in"), "web page"),
    ],
)
def test_a_wrong_setting_drops_nothing(store, viewer, reply, advice):
    viewer.answer = lambda spans: reply
    add(store, [1, 2])
    with forwarding(store, viewer.url) as forwarder:
        assert advice in error_of(forwarder)
    assert (forwarder.status()["pending_spans"], forwarder.status()["rejected_spans"]) == (2, 0)


def test_a_size_limit_or_one_bad_span_does_not_block_the_rest(store, viewer):
    bad = chat(7).span_id
    viewer.answer = lambda spans: Reply(413 if len(spans) > 9 else 400 if bad in [s.span_id for s in spans] else 200)
    add(store, range(1, 41))
    status = drain(store, viewer.url)
    assert (status["sent_spans"], status["rejected_spans"]) == (39, 1)
    assert viewer.numbers() == [number for number in range(1, 41) if number != 7]


def failing_on(number, status):
    return lambda spans: Reply(status if chat(number).span_id in [span.span_id for span in spans] else 200)


@pytest.mark.parametrize(("status", "poison"), [(500, 1), (500, 7), (500, 40), (403, 20)])
def test_a_span_that_always_fails_among_spans_that_pass_is_passed_over(store, viewer, status, poison):
    viewer.answer = failing_on(poison, status)
    add(store, range(1, 41))
    status = drain(store, viewer.url, **NO_PAUSES)
    assert (status["sent_spans"], status["rejected_spans"]) == (39, 1)
    assert viewer.numbers() == [number for number in range(1, 41) if number != poison]


def test_later_spans_of_any_number_overtake_a_lone_span_that_fails(store, viewer):
    viewer.answer = failing_on(1, 500)
    add(store, [1])
    with forwarding(store, viewer.url, **NO_PAUSES) as forwarder:
        eventually(lambda: len(viewer.requests) > 9)
        assert forwarder.status()["rejected_spans"] == 0, "nothing shows yet that the span is to blame"
        for first, last in [(2, 1100), (1101, 1101), (1102, 1102)]:
            add(store, range(first, last + 1))
            eventually(lambda last=last: len(viewer.spans) == last - 1)
        assert drained(forwarder)["rejected_spans"] == 1
    assert viewer.numbers() == list(range(2, 1103))


def test_a_destination_that_fails_on_every_span_for_a_while_loses_none(store, viewer):
    # As one whose database is away: an empty request still passes, and so did the first.
    viewer.answer = lambda spans: Reply(500 if spans and 1 < len(viewer.requests) < 60 else 200)
    add(store, range(1, 521))
    assert drain(store, viewer.url, **NO_PAUSES)["rejected_spans"] == 0
    assert viewer.numbers() == list(range(1, 521))


@pytest.mark.parametrize(
    ("body", "rejected"),
    [(ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString(), 2), (b"{}", 0)],
)
def test_a_partial_success_is_counted_and_not_retried(store, viewer, body, rejected):
    viewer.answer = lambda spans: Reply(body=body)
    add(store, [1, 2, 3])
    assert drain(store, viewer.url)["rejected_spans"] == rejected
    assert len(viewer.requests) == 1


def test_tls_is_verified(store, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=viewer -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    add(store, [1])
    with Viewer(tls) as viewer:
        with forwarding(store, viewer.url) as forwarder:
            assert "not trusted" in error_of(forwarder)
        assert not viewer.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        drain(store, viewer.url)
    assert viewer.numbers() == [1]


@pytest.mark.parametrize(
    ("url", "headers", "advice"),
    [
        ("127.0.0.1:6006", [], "http://"),
        ("grpc://127.0.0.1:4317", [], "http://"),
        ("http://127.0.0.1:CANARY", [], "http://"),
        ("http://127.0.0.1:1/a CANARY", [], "http://"),
        ("http://user:CANARY@127.0.0.1:1", [], "no user or password"),
        ("http://127.0.0.1:1", ["Authorization: Basic CANARY=="], "NAME=VALUE"),
        ("http://127.0.0.1:1", ["CANARY"], "NAME=VALUE"),
        ("http://127.0.0.1:1", ["Key=CANARY\r\nOther: 1"], "NAME=VALUE"),
        ("http://127.0.0.1:1", ["content-type=application/json"], "protobuf"),
    ],
)
def test_bad_settings_are_refused_at_start(url, headers, advice):
    with pytest.raises(UserError, match=advice) as failure:
        Destination(url, headers, "cache_creation")
    assert "CANARY" not in str(failure.value)
