"""Builds small OTLP/JSON exports in the shape that Claude Code sends."""

import base64
import json
import time

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

START = 1_780_000_000 * 10**9  # 2026-05-28T20:26:40Z
SESSION = "0b6f3a52-7c1e-4d0a-9a41-5d2f8e6c1b90"
TRACE = "ab" * 16
USAGE = {"input_tokens": 300, "cache_read_tokens": 600, "cache_creation_tokens": 100, "output_tokens": 200}
REQUESTS = {
    "traces": ExportTraceServiceRequest,
    "logs": ExportLogsServiceRequest,
    "metrics": ExportMetricsServiceRequest,
}
_KINDS = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}


def at(milliseconds):
    return str(START + milliseconds * 10**6)


def ms_ago(milliseconds):
    return (time.time_ns() - START) // 10**6 - milliseconds


def attributes(values):
    """None leaves a key out, and a dictionary is taken as the wire's own value."""
    return [
        {"key": key, "value": value if isinstance(value, dict) else {_KINDS[type(value)]: value}}
        for key, value in values.items()
        if value is not None
    ]


def span(name, number, parent=0, ms=(0, 100), *, trace=TRACE, session=SESSION, **values):
    return {
        "name": f"claude_code.{name}",
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": at(ms[0]),
        "endTimeUnixNano": at(ms[1]),
        "attributes": attributes({"session.id": session} | values),
    }


def interaction(number=1, ms=(0, 1000), **values):
    return span("interaction", number, 0, ms, **values)


def chat(number=2, ms=(0, 100), parent=1, **values):
    usual = {"model": "claude-opus-5", "request_id": f"req_{number}", "success": True, "attempt": 1} | USAGE
    return span("llm_request", number, parent, ms, **usual | values)


def tool(number=3, ms=(0, 100), parent=1, **values):
    return span("tool", number, parent, ms, **{"tool_name": "Bash", "tool_use_id": f"toolu_{number}"} | values)


def event(name, sequence, ms=0, *, session=SESSION, **values):
    return {
        "timeUnixNano": at(ms),
        "body": {"stringValue": f"claude_code.{name}"},
        "attributes": attributes({"session.id": session, "event.name": name, "event.sequence": sequence} | values),
    }


def counter(name, value, ms=(0, 1000), *, temporality=1, session=SESSION, **values):
    point = {"startTimeUnixNano": at(ms[0]), "timeUnixNano": at(ms[1]), "asDouble": value}
    point["attributes"] = attributes({"session.id": session} | values)
    return {"name": f"claude_code.{name}", "sum": {"aggregationTemporality": temporality, "dataPoints": [point]}}


def _request(plural, key, scope, records, resource):
    origin = {"service.name": "claude-code", "service.version": "2.1.280"} | (resource or {})
    scoped = {"scope": {"name": f"com.anthropic.claude_code{scope}"}, key: list(records)}
    return {f"resource{plural}": [{"resource": {"attributes": attributes(origin)}, f"scope{plural}": [scoped]}]}


def traces(*spans, resource=None):
    return _request("Spans", "spans", ".tracing", spans, resource)


def logs(*events, resource=None):
    return _request("Logs", "logRecords", ".events", events, resource)


def metrics(*counters, resource=None):
    return _request("Metrics", "metrics", "", counters, resource)


def as_protobuf(signal, document):
    """Encode with the official messages, whose JSON form has base64 ids."""

    def with_base64_ids(node):
        ids = {key: node[key] for key in ("traceId", "spanId", "parentSpanId") if key in node}
        return node | {key: base64.b64encode(bytes.fromhex(text)).decode() for key, text in ids.items()}

    converted = json.loads(json.dumps(document), object_hook=with_base64_ids)
    return json_format.ParseDict(converted, REQUESTS[signal]()).SerializeToString()
