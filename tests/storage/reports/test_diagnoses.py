import time
from collections import Counter

import pytest

from looptally.readers.reader import LocalReader
from looptally.reports import registry as reports
from mapping.model.record import Batch
from receiver.limits import Refusal
from storage.delivery import NO_REALM, OF_A_READER, Delivery
from storage.reports.parameters import Query
from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.pipeline import Pipeline

MINUTE_MS = 60_000


@pytest.fixture
def at(monkeypatch):
    """Set the server's clock to so many minutes after the start of the authored records."""
    return lambda minutes: monkeypatch.setattr(time, "time_ns", lambda: otlp.START + round(minutes * 60e9))


@pytest.fixture
def store(location, at):
    at(0)
    with Pipeline(location) as pipeline:
        yield pipeline


def work(pipeline, minute, *signals, realm="default"):
    ms, own = minute * MINUTE_MS, {"request_id": f"req_{minute}"}
    records = {
        "traces": otlp.chat(2, (ms - 1000, ms), trace=f"{minute + 1:032x}", **own),
        "logs": otlp.event("api_request", minute, ms, model="claude-opus-5", **own, **otlp.USAGE),
        "metrics": otlp.counter("token.usage", 5.0, (ms - 1000, ms), type="input"),
    }
    for signal in signals:
        pipeline.send(signal, getattr(otlp, signal)(records[signal]), realm=realm)


def refuse(pipeline, realm, reason, count=1):
    pipeline.store.write([Delivery(realm, Batch(), refusals=Counter({reason: count}))])


def found(pipeline, *fields, readable=None):
    diagnoses = LocalReader(pipeline.store, readable).ask(reports.STATUS, Query())["diagnoses"]
    return [(each["reason"], *(each[name] for name in fields)) if fields else each["reason"] for each in diagnoses]


def test_every_refusal_has_a_cause_and_a_remedy(pipeline):
    for refusal in Refusal:
        refuse(pipeline, "red", refusal.reason)
    diagnoses = found(pipeline, "cause", "remedy")
    assert {reason for reason, cause, remedy in diagnoses if cause and remedy} == {each.reason for each in Refusal}
    assert len({cause for _, cause, _ in diagnoses}) == len(Refusal)


def test_a_refusal_is_current_until_it_is_old_and_its_own_realm_has_sent_again(store, at):
    refuse(store, "red", "not_json", 16)
    at(60)
    work(store, 60, "traces", "logs", "metrics", realm="blue")
    assert found(store, "realm", "count", "last_seen", "is_current") == [
        ("not_json", "red", 16, "2026-05-28T20:26:40.000Z", True)
    ]
    work(store, 60, "traces", "logs", "metrics", realm="red")
    assert found(store, "is_current") == [("not_json", False)]
    refuse(store, "red", "not_json")
    at(61)
    work(store, 61, "traces", realm="red")
    assert found(store, "count", "is_current") == [("not_json", 17, True)]


def test_a_realms_reader_hears_of_refused_tokens_but_not_of_other_realms(store):
    for realm, reason in ((NO_REALM, "wrong_token"), (NO_REALM, "foreign_origin"), ("blue", "not_json")):
        refuse(store, realm, reason, 5)
    assert found(store, "realm", "count", readable=["red"]) == [("wrong_token", None, None)]
    assert found(store, "count") == [("foreign_origin", 5), ("not_json", 5), ("wrong_token", 5)]


def test_a_refused_reader_is_no_refused_export(store):
    refuse(store, NO_REALM, "no_token" + OF_A_READER, 2)
    assert (found(store), store.get("status")["refusals"]) == ([], {"no_token": 2})


@pytest.mark.parametrize(
    ("signals", "at_once", "later"),
    [
        (("traces", "logs", "metrics"), [], []),
        (("logs", "metrics"), ["no_traces"], ["no_traces"]),
        (("traces", "metrics"), ["no_logs"], ["no_logs"]),
        (("traces", "logs"), [], ["no_metrics"]),
        (("metrics",), ["only_metrics"], ["only_metrics"]),
    ],
)
def test_a_signal_that_never_came_is_missed_once_it_is_due(store, at, signals, at_once, later):
    work(store, 0, *signals)
    work(store, 0, "traces", "logs", "metrics", realm="sound")
    assert found(store, "realm") == [(reason, "default") for reason in at_once]
    at(5)
    assert found(store) == later


def test_a_signal_that_stops_is_missed_since_its_last_arrival(store, at):
    work(store, 0, "traces", "logs", "metrics")
    at(60)
    work(store, 60, "logs")
    assert found(store) == []
    at(61)
    work(store, 60, "metrics")
    at(65)
    assert found(store, "since", "last_seen") == [("no_traces", "2026-05-28T20:26:40.000Z", "2026-05-28T21:27:40.000Z")]
    work(store, 65, "traces")
    assert found(store) == []


def test_a_client_that_starts_and_does_nothing_misses_nothing(store, at):
    work(store, 0, "traces", "logs", "metrics")
    at(600)
    for realm in ("default", "new"):
        store.send("logs", otlp.logs(otlp.event("user_prompt", 9, 600 * MINUTE_MS)), realm=realm)
    store.counters(otlp.counter("session.count", 1.0), realm="newer")
    at(700)
    assert found(store) == []


def test_transcripts_that_go_on_without_telemetry(store, at):
    a_century = 100 * 365 * 1440
    store.import_history(BASIC.folder)
    assert found(store) == []
    work(store, 0, "traces", "logs", "metrics")
    at(a_century)
    store.import_history(Capture("2.1.358-interactive-protobuf").folder)
    assert found(store, "since") == [("no_telemetry", "2026-05-28T20:26:40.000Z")]


def test_records_that_are_dropped_whole(store):
    store.send("traces", otlp.logs(otlp.event("user_prompt", 0)))
    store.spans(otlp.chat(trace="0" * 32))
    assert found(store, "count") == [("invalid_id", 1), ("wrong_signal", 1)]
