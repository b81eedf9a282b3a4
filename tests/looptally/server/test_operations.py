"""Probes, Prometheus metrics and log lines."""

import json
import logging
import re
import sys
from datetime import datetime

import pytest
from grpc._cython.cygrpc import ExecuteBatchError
from prometheus_client.parser import text_string_to_metric_families

from looptally.server.logs import Formatter
from mapping.model.record import Drop
from receiver.limits import Refusal
from receiver.otlp.grpc import is_worth_logging
from tests.support import otlp, wire
from tests.support.captures import Capture
from tests.support.server import JSON


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_probes_answer(shared_server, method, path):
    assert shared_server.request(method, path).status == 200


def test_metrics_count_records_drops_refusals_and_replies(sender):
    before = sender.server.metrics()
    sender.post_json(otlp.traces(sender.chat(2), sender.chat(3), sender.chat(4, trace="CANARY")))
    sender.server.send_grpc("logs", sender.protobuf("logs"))
    sender.post(b"CANARY", JSON)
    assert sender.totals()["requests"] == 3
    after = sender.server.metrics()
    grown = {name: value - before.get(name, 0) for name, value in after.items() if value != before.get(name, 0)}
    assert {name: value for name, value in grown.items() if re.match(r"looptally_\w+_(total|count)\b", name)} == {
        'looptally_records_total{signal="traces"}': 2,
        'looptally_records_total{signal="logs"}': 1,
        'looptally_drops_total{reason="invalid_id"}': 1,
        'looptally_refusals_total{reason="not_json"}': 1,
        'looptally_reply_seconds_count{transport="http"}': 1,
        'looptally_reply_seconds_count{transport="grpc"}': 1,
    }
    gauges = ("queue_depth", "ledger_lag_records", "store_writable")
    assert [after[f"looptally_{name}"] for name in gauges] == [0, 0, 1]


def test_every_label_of_the_process_comes_from_a_closed_list(sender):
    sender.server.replay(Capture("2.1.358-contenton-protobuf"))
    allowed = {
        "signal": {"traces", "logs", "metrics", "history"},
        "transport": {"http", "grpc"},
        "reason": {*Drop, *(refusal.reason for refusal in Refusal)},
    }
    families = text_string_to_metric_families(sender.server.request("GET", "/metrics").body.decode())
    samples = [sample for family in families for sample in family.samples if "period" not in sample.labels]
    labels = {label for sample in samples for label in sample.labels.items()}
    assert {key for key, _ in labels} == {*allowed, "le"}
    assert all(value in allowed[key] for key, value in labels if key != "le")


@pytest.mark.posix
def test_json_logs_are_an_object_a_line_and_bad_requests_add_none(start_server):
    server = start_server(env={"LOOPTALLY_LOG_FORMAT": "json"})
    server.request("POST", "/v1/traces", b"CANARY", JSON)
    wire.exchange(server, b"CANARY\r\n\r\n")
    wire.grpc_failure(server, "traces", b"CANARY")
    with wire.connect(server.grpc_port, b"CANARY" * 10) as connection:
        wire.rest_of(connection)
    assert server.stop() == 0
    (line,) = map(json.loads, server.log.read_text().splitlines())
    assert datetime.fromisoformat(line.pop("time")).utcoffset().total_seconds() == 0
    ports = {"http_port": server.http_port, "grpc_port": server.grpc_port}
    assert line == {"level": "info", "message": "listening", "host": "127.0.0.1", "store": server.db} | ports


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("logger", "message", "arguments"),
    [("looptally", "a fault", ()), ("uvicorn.error", "a fault in %s", ("CANARY",)), ("asyncio", "a fault\nCANARY", ())],
)
def test_a_fault_is_logged_by_its_type_and_place_never_its_text(as_json, logger, message, arguments):
    try:
        int("CANARY")
    except ValueError:
        record = logging.LogRecord(logger, logging.ERROR, "", 0, message, arguments, sys.exc_info())
    (line,) = Formatter(as_json).format(record).splitlines()
    assert re.search(r"a fault.*\(ValueError at test_operations\.py:\d+\)", line)
    assert "CANARY" not in line


@pytest.mark.parametrize(("kind", "is_logged"), [(ExecuteBatchError, False), (ValueError, True)])
def test_a_grpc_call_that_ends_before_its_reply_is_no_fault(kind, is_logged):
    # Over a socket this is a rare race, seen with messages past the limit.
    record = logging.LogRecord("grpc", logging.ERROR, "", 0, "", (), (kind, kind(), None))
    assert is_worth_logging(record) == is_logged
