"""The JSON encoding of OTLP. The protobuf library's JSON parser misreads ids and quotes bad values."""

import codecs
import io
import re
from binascii import unhexlify
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import Any, Final

import msgspec
from msgspec import Raw

from mapping.lenient_json import decode_document, try_decode, whole_as_int
from mapping.model.native import (
    UNUSABLE,
    Attributes,
    Malformed,
    NativeLog,
    NativePoint,
    NativeRecord,
    NativeScope,
    NativeSpan,
    NativeSpanEvent,
)
from receiver.limits import MAX_ATTRIBUTES, MAX_JSON_VALUES, MAX_RECORDS, MAX_TEXT_BYTES, Refusal, RefusedError
from receiver.otlp.encoding import (
    LONG_TEXT,
    SIGNALS,
    UNREADABLE_EVENT,
    AttributeCache,
    DecodedRequest,
    Encoding,
    Signal,
)

_BAD_ID, _BAD_TIME = b"?", -1
_STATUS_CODES = {"STATUS_CODE_OK": 1, "STATUS_CODE_ERROR": 2, "1": 1, "2": 2}
_TEMPORALITIES = {"AGGREGATION_TEMPORALITY_DELTA": 1, "AGGREGATION_TEMPORALITY_CUMULATIVE": 2, "1": 1, "2": 2}
# The keys of each signal, from the request down to its records.
_PATHS = {
    "traces": ("resource_spans", "scope_spans", "spans"),
    "logs": ("resource_logs", "scope_logs", "log_records"),
    "metrics": ("resource_metrics", "scope_metrics", "metrics"),
}
_REJECTED_KEYS = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}
_LARGE_BODY_BYTES = 4 * 2**20
_SHORT_TEXT = rb'"(?:[^"\\]{1,128}+|\\.){0,%d}+"' % (MAX_TEXT_BYTES // 128)
_ANY_TEXT = rb'"(?:[^"\\]++|\\.)*+"?'
# The pattern always matches, also in a body that is cut off, so the search never starts again inside a text.
# Other threads run only between matches, so one match skips a bounded number of short texts.
_UP_TO_NEXT_CANDIDATE = re.compile(rb'(?:[^"]++|%b){0,4096}+(%b)?' % (_SHORT_TEXT, _ANY_TEXT), re.DOTALL)
_STAND_IN = msgspec.json.encode(LONG_TEXT)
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


def _decoder(**fields: Any) -> Callable[[bytes | Raw], Any]:
    return msgspec.json.Decoder(_message(**fields)).decode


def _field(message: Any, field: str) -> Any:
    """Return a field in either spelling, or an empty tuple."""
    camel, snake = _spellings(field)
    return getattr(message, camel, None) or getattr(message, snake, None) or ()


# The messages, cut down to the fields that are read. Lists of messages stay undecoded.
_Series = _message(data_points=_Raws, aggregation_temporality=_Scalar)

_decode_request = _decoder(resource_spans=_Raws, resource_logs=_Raws, resource_metrics=_Raws)
_decode_of_resource = _decoder(
    resource=_message(attributes=_Raws), scope_spans=_Raws, scope_logs=_Raws, scope_metrics=_Raws
)
_decode_of_scope = _decoder(scope=_message(name=str, version=str), spans=_Raws, log_records=_Raws, metrics=_Raws)
_decode_attribute = _decoder(
    key=str, value=_message(string_value=str, bool_value=bool, int_value=_Scalar, double_value=_Scalar)
)
_decode_attribute_key = _decoder(key=str)
_decode_text_value = _decoder(string_value=str)
_decode_span = _decoder(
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
_decode_span_event = _decoder(name=str, time_unix_nano=_Scalar, attributes=_Raws)
_decode_log = _decoder(
    event_name=str,
    body=Raw,
    trace_id=_Scalar,
    span_id=_Scalar,
    time_unix_nano=_Scalar,
    observed_time_unix_nano=_Scalar,
    attributes=_Raws,
)
_decode_metric = _decoder(
    name=str, sum=_Series, gauge=_Series, histogram=_Series, exponential_histogram=_Series, summary=_Series
)
_decode_point = _decoder(
    start_time_unix_nano=_Scalar, time_unix_nano=_Scalar, as_double=_Scalar, as_int=_Scalar, attributes=_Raws
)
_decode_number: Callable[[bytes], int | float] = msgspec.json.Decoder(int | float).decode


class JsonRequest(DecodedRequest):
    _faults = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

    def __init__(self, signal: Signal | None, body: bytes) -> None:
        """With no signal named, the records of every signal are read."""
        body = _without_long_texts(body)
        if len(body) > MAX_JSON_VALUES and body.count(b",") > MAX_JSON_VALUES:
            raise RefusedError(Refusal.TOO_MANY_VALUES)
        body = body.removeprefix(codecs.BOM_UTF8)
        self._request = decode_document(_decode_request, body if body and not body.isspace() else b"{}")
        if self._request is None:
            raise RefusedError(Refusal.NOT_JSON)
        self.signals = [found for found in SIGNALS if _field(self._request, _PATHS[found][0])]
        self._wanted = [signal] if signal else self.signals
        self.is_for_another_signal = bool(self.signals) and signal is not None and signal not in self.signals
        self._frames_left = 2 * MAX_RECORDS
        self._cached_attribute = AttributeCache(_attribute).__getitem__

    def __iter__(self) -> Iterator[NativeScope]:
        for signal in self._wanted:
            resources, scopes, records = _PATHS[signal]
            for of_resource in self._frames(_decode_of_resource, _field(self._request, resources)):
                resource: Attributes = {}
                with suppress(msgspec.DecodeError):
                    resource = self._attributes(of_resource.resource)
                for of_scope in self._frames(_decode_of_scope, _field(of_resource, scopes)):
                    name, version = (_field(of_scope.scope, key) or "" for key in ("name", "version"))
                    yield NativeScope(resource, name, version, self._records(signal, _field(of_scope, records)))

    def _frames(self, decode: Callable[[bytes], Any], encoded: Sequence[Raw]) -> Iterator[Any]:
        """Decode messages around the records, whose damage fails the whole request."""
        self._count_frames(encoded)
        for data in encoded:
            if (frame := try_decode(decode, data)) is None:
                raise RefusedError(Refusal.NOT_JSON)
            yield frame

    def _count_frames(self, encoded: Sequence[Raw]) -> None:
        self._frames_left -= len(encoded)
        if self._frames_left < 0:
            raise RefusedError(Refusal.TOO_MANY_VALUES)

    def _records(self, signal: Signal, encoded: Sequence[Raw]) -> Iterator[NativeRecord]:
        if signal == "metrics":
            self._count_frames(encoded)
            return chain.from_iterable(map(self._points, encoded))
        return self._decode_each(self._span if signal == "traces" else self._log, encoded)

    def _span(self, data: Raw) -> NativeSpan:
        span = _decode_span(data)
        events = span.events or ()
        self._count(events)
        return NativeSpan(
            span.name or "",
            _id(span.traceId or span.trace_id),
            _id(span.spanId or span.span_id),
            _id(span.parentSpanId or span.parent_span_id),
            _time(span.startTimeUnixNano or span.start_time_unix_nano),
            _time(span.endTimeUnixNano or span.end_time_unix_nano),
            _STATUS_CODES.get(str(whole_as_int(_field(span.status, "code"))), 0),
            self._attributes(span),
            map(self._span_event, events),
        )

    def _span_event(self, data: Raw) -> NativeSpanEvent:
        with suppress(*self._faults):
            event = _decode_span_event(data)
            return NativeSpanEvent(event.name or "", _time(_field(event, "time_unix_nano")), self._attributes(event))
        return UNREADABLE_EVENT

    def _log(self, data: Raw) -> NativeLog:
        log = _decode_log(data)
        body = try_decode(_decode_text_value, log.body) if len(log.body) < 256 else None
        return NativeLog(
            log.eventName or log.event_name or _field(body, "string_value") or "",
            _id(log.traceId or log.trace_id),
            _id(log.spanId or log.span_id),
            _time(log.timeUnixNano or log.time_unix_nano) or _time(_field(log, "observed_time_unix_nano")),
            self._attributes(log),
        )

    def _points(self, data: Raw) -> Iterable[NativeRecord]:
        if (metric := try_decode(_decode_metric, data)) is None:
            return [Malformed()]
        series = metric.sum or metric.gauge or metric.histogram or metric.summary
        series = series or _field(metric, "exponential_histogram")
        temporality = _TEMPORALITIES.get(str(whole_as_int(_field(metric.sum, "aggregation_temporality"))), 0)
        return self._decode_each(partial(self._point, metric.name or "", temporality), _field(series, "data_points"))

    def _point(self, name: str, temporality: int, data: Raw) -> NativePoint:
        point = _decode_point(data)
        values = (point.asDouble, point.as_double, point.asInt, point.as_int)
        value = next((value for value in values if value is not None), None)
        start, time = _time(_field(point, "start_time_unix_nano")), _time(_field(point, "time_unix_nano"))
        return NativePoint(name, temporality, start, time, value, self._attributes(point))

    def _attributes(self, message: Any) -> Attributes:
        encoded = _field(message, "attributes")
        if len(encoded) > MAX_ATTRIBUTES:
            raise msgspec.DecodeError
        return dict(map(self._cached_attribute, map(bytes, encoded)))


def _attribute(data: bytes) -> tuple[str, object]:
    attribute = try_decode(_decode_attribute, data)
    if attribute is None or (value := attribute.value) is None:
        return _field(try_decode(_decode_attribute_key, data), "key") or "", UNUSABLE
    for scalar in (value.stringValue, value.string_value, value.boolValue, value.bool_value):
        if scalar is not None:
            return attribute.key, scalar
    for scalar in (value.intValue, value.int_value):
        if scalar is not None:
            return attribute.key, whole_as_int(_number(scalar))
    for scalar in (value.doubleValue, value.double_value):
        if scalar is not None:
            return attribute.key, _number(scalar)
    return attribute.key, UNUSABLE


def _number(value: object) -> object:
    """Numbers may come as text. Whole ones never pass through a float."""
    if type(value) is not str:
        return UNUSABLE if isinstance(value, bool) else value
    number = try_decode(_decode_number, value.encode()) if len(value) < 40 else None
    return UNUSABLE if number is None else number


def _id(text: Any) -> bytes:
    try:
        return unhexlify(text or "")
    except (ValueError, TypeError):
        return _BAD_ID


def _time(value: object) -> int:
    if not value:
        return 0
    number = _number(value)
    return int(number) if isinstance(number, int | float) else _BAD_TIME


def _without_long_texts(body: bytes) -> bytes:
    """One emoji makes Python hold a whole text at four bytes a character, so a large body loses its long texts."""
    if len(body) < _LARGE_BODY_BYTES:
        return body
    shortened, view, copied = io.BytesIO(), memoryview(body), 0
    for found in _UP_TO_NEXT_CANDIDATE.finditer(body):
        start, end = found.span(1)
        if end - start > MAX_TEXT_BYTES:
            shortened.writelines((view[copied:start], _STAND_IN))
            copied = end
    if not copied:
        return body
    shortened.write(view[copied:])
    return shortened.getvalue()


def _partial_success(signal: Signal, rejected: int, message: str) -> bytes:
    return msgspec.json.encode({"partialSuccess": {_REJECTED_KEYS[signal]: str(rejected), "errorMessage": message}})


def _failure(refusal: Refusal) -> bytes:
    return msgspec.json.encode({"code": refusal.grpc_code, "message": refusal.message})


JSON: Final = Encoding("application/json", JsonRequest, b"{}", _partial_success, _failure)
