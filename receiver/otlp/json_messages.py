"""Decoders for the OTLP/JSON messages, cut down to the fields that are read. Lists of messages stay undecoded."""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

_Scalar = str | int | float | bool
_Raws = list[Raw]


@cache
def _spellings(field: str) -> tuple[str, str]:
    first, *rest = field.split("_")
    return first + "".join(map(str.title, rest)), field


def _message(**fields: Any) -> Any:
    """Senders write `traceId` or `trace_id`, so the struct has both fields."""
    types = {key: type for field, type in fields.items() for key in _spellings(field)}
    optional = [(key, Raw, Raw()) if type is Raw else (key, type | None, None) for key, type in types.items()]
    return msgspec.defstruct("Message", optional, gc=False)


def _decoder(**fields: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(_message(**fields)).decode


def either(message: Any, field: str) -> Any:
    """Return a field in either spelling, or an empty tuple."""
    camel, snake = _spellings(field)
    return getattr(message, camel, None) or getattr(message, snake, None) or ()


_Series = _message(data_points=_Raws, aggregation_temporality=_Scalar)

request = _decoder(resource_spans=_Raws, resource_logs=_Raws, resource_metrics=_Raws)
of_resource = _decoder(resource=_message(attributes=_Raws), scope_spans=_Raws, scope_logs=_Raws, scope_metrics=_Raws)
of_scope = _decoder(scope=_message(name=str, version=str), spans=_Raws, log_records=_Raws, metrics=_Raws)
attribute = _decoder(
    key=str, value=_message(string_value=str, bool_value=bool, int_value=_Scalar, double_value=_Scalar)
)
attribute_key = _decoder(key=str)
text_value = _decoder(string_value=str)
span = _decoder(
    name=str,
    trace_id=_Scalar,
    span_id=_Scalar,
    parent_span_id=_Scalar,
    start_time_unix_nano=_Scalar,
    end_time_unix_nano=_Scalar,
    status=_message(code=_Scalar),
    attributes=_Raws,
    events=_Raws,
)
span_event = _decoder(name=str, time_unix_nano=_Scalar, attributes=_Raws)
log = _decoder(
    event_name=str,
    body=Raw,
    trace_id=_Scalar,
    span_id=_Scalar,
    time_unix_nano=_Scalar,
    observed_time_unix_nano=_Scalar,
    attributes=_Raws,
)
metric = _decoder(
    name=str, sum=_Series, gauge=_Series, histogram=_Series, exponential_histogram=_Series, summary=_Series
)
point = _decoder(
    start_time_unix_nano=_Scalar, time_unix_nano=_Scalar, as_double=_Scalar, as_int=_Scalar, attributes=_Raws
)
number: Callable[[bytes], int | float] = msgspec.json.Decoder(int | float).decode
