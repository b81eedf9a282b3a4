"""The protobuf encoding of OTLP. The official classes would fail a whole request for one bad record."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import chain
from typing import Any, Final, TypeVar

from google.protobuf.message import DecodeError, Message

from mapping.model.native import (
    UNUSABLE,
    Attributes,
    NativeLog,
    NativePoint,
    NativeRecord,
    NativeScope,
    NativeSpan,
    NativeSpanEvent,
)
from receiver.limits import MAX_ATTRIBUTES, MAX_RECORDS, MAX_TEXT_BYTES, Refusal, RefusedError
from receiver.otlp import messages_pb2 as messages
from receiver.otlp.encoding import LONG_TEXT, UNREADABLE_EVENT, AttributeCache, DecodedRequest, Encoding, Signal

M = TypeVar("M", bound=Message)
# The field numbers of the messages around the records, which are the same for every signal.
RESOURCES = 1  # of a request
RESOURCE, SCOPES = 1, 2  # of ResourceSpans, ResourceLogs and ResourceMetrics
SCOPE, RECORDS = 1, 2  # of ScopeSpans, ScopeLogs and ScopeMetrics
NAME, GAUGE, SUM, DISTRIBUTIONS = 1, 5, 7, (9, 10, 11)  # of a metric
POINTS, TEMPORALITY = 1, 2  # of a gauge, sum or distribution
# The library builds a list entry for every two bytes that ask for one, so a larger message is walked first.
_TRUSTED_BYTES = 2**16
# https://protobuf.dev/programming-guides/encoding/#structure
_WIRE_TYPES = 8
_VARINT, _FIXED64, _LENGTH, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_MAX_WALKED_FIELDS = 16 * MAX_RECORDS
# The messages in the fields that messages.proto declares as bytes.
_UNDECODED = {"attributes": messages.KeyValue.DESCRIPTOR, "events": messages.SpanEvent.DESCRIPTOR}


class ProtobufRequest(DecodedRequest):
    """The library parses the records. The messages around them are walked here, which copies nothing."""

    _faults = (DecodeError,)

    def __init__(self, signal: Signal, body: bytes) -> None:
        self._signal, self._body = signal, body
        self._cached_attribute = AttributeCache(_attribute).__getitem__
        self._fields_left = _MAX_WALKED_FIELDS

    def __iter__(self) -> Iterator[NativeScope]:
        for of_resource in map(self._split, self._split(memoryview(self._body))[RESOURCES]):
            resource: Attributes = {}
            with suppress(DecodeError):
                resource = self._attributes(self._parse(messages.Resource, _merged(of_resource[RESOURCE])))
            for of_scope in map(self._split, of_resource[SCOPES]):
                scope = messages.InstrumentationScope()
                with suppress(DecodeError):
                    scope = self._parse(messages.InstrumentationScope, _merged(of_scope[SCOPE]))
                yield NativeScope(resource, _text(scope.name), _text(scope.version), self._records(of_scope[RECORDS]))

    def _records(self, encoded: list[memoryview]) -> Iterator[NativeRecord]:
        if self._signal == "metrics":
            return chain.from_iterable(map(self._points, encoded))
        return self._decode_each(self._span if self._signal == "traces" else self._log, encoded)

    def _span(self, data: memoryview) -> NativeSpan:
        span = self._parse(messages.Span, data)
        events = span.events
        self._count(events)
        return NativeSpan(
            _text(span.name),
            span.trace_id,
            span.span_id,
            span.parent_span_id,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            span.status.code,
            self._attributes(span),
            map(self._span_event, events[:]),  # a list is quicker to iterate than the library's container
        )

    def _span_event(self, data: bytes) -> NativeSpanEvent:
        with suppress(DecodeError):
            event = self._parse(messages.SpanEvent, memoryview(data))
            return NativeSpanEvent(_text(event.name), event.time_unix_nano, self._attributes(event))
        return UNREADABLE_EVENT

    def _log(self, data: memoryview) -> NativeLog:
        log = self._parse(messages.LogRecord, data)
        name = _text((log.event_name or log.body.string_value)[:128])
        time = log.time_unix_nano or log.observed_time_unix_nano
        return NativeLog(name, log.trace_id, log.span_id, time, self._attributes(log))

    def _points(self, data: memoryview) -> Iterator[NativeRecord]:
        metric = self._split(data)
        name = _text(_merged(metric[NAME])[:256].tobytes())
        for kind in (GAUGE, SUM, *DISTRIBUTIONS):
            for series in metric[kind]:
                given = self._split(series, _VARINT)[TEMPORALITY] if kind == SUM else []
                temporality = _read_varint(given[-1], 0)[0] if given else 0
                yield from self._decode_each(partial(self._point, name, kind, temporality), self._split(series)[POINTS])

    def _point(self, name: str, kind: int, temporality: int, data: memoryview) -> NativePoint:
        # A distribution's point has other fields, and is only counted.
        point = messages.NumberDataPoint() if kind in DISTRIBUTIONS else self._parse(messages.NumberDataPoint, data)
        start, time = point.start_time_unix_nano, point.time_unix_nano
        return NativePoint(name, temporality, start, time, _value(point), self._attributes(point))

    def _attributes(self, message: Any) -> Attributes:
        if len(encoded := message.attributes) > MAX_ATTRIBUTES:
            raise DecodeError
        return dict(map(self._cached_attribute, encoded[:]))

    def _parse(self, message: type[M], data: memoryview) -> M:
        is_large = len(data) > _TRUSTED_BYTES
        return message.FromString(self._without_long_texts(message.DESCRIPTOR, data) if is_large else data.tobytes())

    def _without_long_texts(self, descriptor: Any, data: memoryview) -> bytes:
        shortened = BytesIO()
        for number, _, content, whole in self._walk(data):
            if len(content) <= MAX_TEXT_BYTES:
                shortened.write(whole)
            elif field := descriptor.fields_by_number.get(number):
                inner = _UNDECODED.get(field.name, field.message_type)
                value = self._without_long_texts(inner, content) if inner else LONG_TEXT.encode()
                shortened.writelines((_varint(number * _WIRE_TYPES + _LENGTH), _varint(len(value)), value))
        return shortened.getvalue()

    def _split(self, data: memoryview, wanted_type: int = _LENGTH) -> defaultdict[int, list[memoryview]]:
        """Return the fields of a message around the records, by number. Its damage fails the whole request."""
        fields = defaultdict(list)
        try:
            for number, wire_type, content, _ in self._walk(data):
                if wire_type == wanted_type:
                    fields[number].append(content)
        except DecodeError:
            raise RefusedError(Refusal.NOT_PROTOBUF) from None
        return fields

    def _walk(self, data: memoryview) -> Iterator[tuple[int, int, memoryview, memoryview]]:
        """Yield each field's number, its wire type, its content, and its bytes including the tag."""
        start, size = 0, len(data)
        while start < size:
            self._fields_left -= 1
            if self._fields_left < 0:
                raise RefusedError(Refusal.TOO_MANY_VALUES)
            tag, content_start = _read_varint(data, start)
            number, wire_type = divmod(tag, _WIRE_TYPES)
            if wire_type == _LENGTH:
                length, content_start = _read_varint(data, content_start)
                end = content_start + length
            elif wire_type == _VARINT:
                _, end = _read_varint(data, content_start)
            elif wire_type in _FIXED_BYTES:
                end = content_start + _FIXED_BYTES[wire_type]
            else:
                raise DecodeError
            if end > size or not number:
                raise DecodeError
            yield number, wire_type, data[content_start:end], data[start:end]
            start = end


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """Return the value and where it ends."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _merged(parts: Sequence[memoryview]) -> memoryview:
    """Protobuf merges the fields of a message that is given several times."""
    return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def _value(message: messages.AnyValue | messages.NumberDataPoint) -> object:
    kind = message.WhichOneof("value")
    try:
        value = getattr(message, kind) if kind else UNUSABLE
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return UNUSABLE


def _attribute(data: bytes) -> tuple[str, object]:
    try:
        attribute = messages.KeyValue.FromString(data)
    except DecodeError:
        return "", UNUSABLE
    return _text(attribute.key), _value(attribute.value)


def _partial_success(signal: Signal, rejected: int, message: str) -> bytes:
    return messages.ExportResponse(partial_success={"rejected": rejected, "error_message": message}).SerializeToString()


def _failure(refusal: Refusal) -> bytes:
    return messages.RpcStatus(code=refusal.grpc_code, message=refusal.message).SerializeToString()


PROTOBUF: Final = Encoding("application/x-protobuf", ProtobufRequest, b"", _partial_success, _failure)
