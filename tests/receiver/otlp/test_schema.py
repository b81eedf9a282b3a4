"""The cut-down protobuf schema agrees with opentelemetry-proto's."""

import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.rpc import status_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from opentelemetry.proto.common.v1 import common_pb2 as common
from opentelemetry.proto.logs.v1 import logs_pb2 as logs
from opentelemetry.proto.metrics.v1 import metrics_pb2 as metrics
from opentelemetry.proto.resource.v1 import resource_pb2 as resource
from opentelemetry.proto.trace.v1 import trace_pb2 as trace

from receiver.otlp import messages_pb2, protobuf
from receiver.otlp.encoding import GRPC_SERVICES

OURS = messages_pb2.DESCRIPTOR.message_types_by_name
SERVICES = {"traces": trace_service, "logs": logs_service, "metrics": metrics_service}
OFFICIAL = {
    "AnyValue": [common.AnyValue],
    "KeyValue": [common.KeyValue],
    "InstrumentationScope": [common.InstrumentationScope],
    "Resource": [resource.Resource],
    "Span": [trace.Span],
    "SpanEvent": [trace.Span.Event],
    "SpanStatus": [trace.Status],
    "LogRecord": [logs.LogRecord],
    "NumberDataPoint": [metrics.NumberDataPoint],
    "RpcStatus": [status_pb2.Status],
    "ExportResponse": [
        trace_service.ExportTraceServiceResponse,
        logs_service.ExportLogsServiceResponse,
        metrics_service.ExportMetricsServiceResponse,
    ],
    "ExportPartialSuccess": [
        trace_service.ExportTracePartialSuccess,
        logs_service.ExportLogsPartialSuccess,
        metrics_service.ExportMetricsPartialSuccess,
    ],
}
# An official type, and the plainer type that has the same bytes on the wire.
STAND_INS = {
    FieldDescriptor.TYPE_STRING: FieldDescriptor.TYPE_BYTES,
    FieldDescriptor.TYPE_MESSAGE: FieldDescriptor.TYPE_BYTES,
    FieldDescriptor.TYPE_ENUM: FieldDescriptor.TYPE_INT32,
}


def is_list(field):
    return field.default_value == []


@pytest.mark.parametrize("name", OURS)
def test_every_field_has_the_official_number_name_and_type(name):
    for message in OFFICIAL[name]:
        for field in OURS[name].fields:
            official = message.DESCRIPTOR.fields_by_number[field.number]
            assert field.name == ("rejected" if official.name.startswith("rejected_") else official.name)
            assert field.type in (official.type, STAND_INS.get(official.type))
            assert is_list(field) == is_list(official)
            assert bool(field.containing_oneof) == bool(official.containing_oneof)
            if field.message_type:
                assert official.message_type in [each.DESCRIPTOR for each in OFFICIAL[field.message_type.name]]


@pytest.mark.parametrize(
    ("signal", "kind", "records"),
    [("traces", "spans", "spans"), ("logs", "logs", "log_records"), ("metrics", "metrics", "metrics")],
)
def test_the_way_from_a_service_to_its_records_is_the_official_one(signal, kind, records):
    (service,) = SERVICES[signal].DESCRIPTOR.services_by_name.values()
    assert GRPC_SERVICES[signal] == service.full_name
    resources = service.methods_by_name["Export"].input_type.fields_by_name[f"resource_{kind}"]
    of_resource = resources.message_type.fields_by_name
    of_scope = of_resource[f"scope_{kind}"].message_type.fields_by_name
    assert resources.number == protobuf.RESOURCES
    assert (of_resource["resource"].number, of_resource[f"scope_{kind}"].number) == (protobuf.RESOURCE, protobuf.SCOPES)
    assert (of_scope["scope"].number, of_scope[records].number) == (protobuf.SCOPE, protobuf.RECORDS)


def test_every_official_kind_of_metric_is_known():
    metric = metrics.Metric.DESCRIPTOR
    kinds = {field.name: field for field in metric.oneofs_by_name["data"].fields}
    assert {kind.message_type.fields_by_name["data_points"].number for kind in kinds.values()} == {protobuf.POINTS}
    assert metrics.Sum.AGGREGATION_TEMPORALITY_FIELD_NUMBER == protobuf.TEMPORALITY
    assert metrics.Metric.NAME_FIELD_NUMBER == protobuf.NAME
    assert (kinds.pop("gauge").number, kinds.pop("sum").number) == (protobuf.GAUGE, protobuf.SUM)
    assert {kind.number for kind in kinds.values()} == set(protobuf.DISTRIBUTIONS)
