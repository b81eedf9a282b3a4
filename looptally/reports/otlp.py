"""Canonical spans as OTLP: unchanged for the API, and for the forwarder in the form that trace viewers read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from typing_extensions import TypedDict

from mapping.canonical import canonical_attributes, record_name
from mapping.model import keys, record
from mapping.model.record import SafeRecord
from storage.reports.loop_lookup import find_loop, scopes_of_loop
from storage.reports.parameters import OneLoop
from storage.reports.report import ReadContext, Report

# Viewers take any span with the standard keys for a tool call, and would show each tool three times.
_RENAMED_BELOW_A_TOOL = {keys.TOOL: "agent_harness.tool.name", keys.TOOL_CALL_ID: "agent_harness.tool.call.id"}


class TraceExport(TypedDict):
    resourceSpans: list[dict[str, Any]]


def loop_otlp(context: ReadContext, query: OneLoop) -> TraceExport:
    """A turn's spans as an OTLP/JSON export request."""
    found = find_loop(context, query.id)
    spans = [member.record for member in found.loop.group.members if member.record.end]
    request = _export_request(found.realm, spans, canonical_attributes)
    resource = MessageToDict(request.resource_spans[0], use_integers_for_enums=True)
    # OTLP/JSON writes ids in hexadecimal, where protobuf's own JSON has base64.
    for span, item in zip(resource["scopeSpans"][0].setdefault("spans", []), spans, strict=True):
        span.update(traceId=item.trace_id.hex(), spanId=item.span_id.hex(), parentSpanId=item.parent_span_id.hex())
    return {"resourceSpans": [resource]}


def encode(realm: str, spans: Sequence[SafeRecord], cache_write_key: str) -> bytes:
    return _export_request(realm, spans, lambda item: _for_viewers(item, cache_write_key)).SerializeToString()


def _export_request(
    realm: str, spans: Sequence[SafeRecord], attributes_of: Callable[[SafeRecord], Mapping[str, Any]]
) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    _fill(resource.resource.attributes, {"service.name": "claude-code", "looptally.realm": realm})
    scope = resource.scope_spans.add()
    scope.scope.name = "looptally"
    for item in spans:
        span = scope.spans.add(
            trace_id=item.trace_id,
            span_id=item.span_id,
            parent_span_id=item.parent_span_id,
            name=record_name(item),
            kind="SPAN_KIND_CLIENT" if item.type == record.CHAT else "SPAN_KIND_INTERNAL",
            start_time_unix_nano=item.time,
            end_time_unix_nano=item.end,
            status={"code": f"STATUS_CODE_{item.status}"},
        )
        _fill(span.attributes, attributes_of(item))
    return request


def _for_viewers(item: SafeRecord, cache_write_key: str) -> dict[str, Any]:
    values = canonical_attributes(item)
    if item.type != record.TOOL:
        values = {_RENAMED_BELOW_A_TOOL.get(key, key): value for key, value in values.items()}
    if keys.CACHE_WRITE in values:
        # One name only: Langfuse would count the other as a further kind of token.
        values[f"gen_ai.usage.{cache_write_key}.input_tokens"] = values.pop(keys.CACHE_WRITE)
    if keys.COST in values:
        values["llm.cost.total"] = float(values[keys.COST])
    return values


def _fill(pairs: Any, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        _set(pairs.add(key=key).value, value)


def _set(target: Any, value: object) -> None:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, Mapping):
        target.kvlist_value.SetInParent()
        _fill(target.kvlist_value.values, value)
    elif isinstance(value, Sequence):
        for element in value:
            _set(target.array_value.values.add(), element)


LOOP_OTLP = Report("loops/{id}/otlp", loop_otlp, scopes=scopes_of_loop)
