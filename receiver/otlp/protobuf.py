"""Decodes OTLP protobuf one record at a time, so that a bad record spares its neighbours and memory stays small."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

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
from receiver.limits import MAX_ATTRIBUTES, MAX_RECORDS, MAX_TEXT_BYTES, Refusal, RefusedError
from receiver.otlp import messages_pb2 as messages
from receiver.otlp.encoding import LONG_TEXT, UNREADABLE_EVENT, AttributeReader, RecordCount, Signal
from receiver.otlp.messages_pb2 import Attribute, SpanEvent

# https://protobuf.dev/programming-guides/encoding/#structure
_WIRE_TYPES = 8
_VARINT, _FIXED64, _LENGTH, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_MAX_WALKED_FIELDS = 16 * MAX_RECORDS
# The messages in the fields that messages.proto declares as bytes.
_UNDECODED = {"attributes": Attribute.DESCRIPTOR, "events": SpanEvent.DESCRIPTOR}


class WireFields(NamedTuple):
    """By field number. Of a number that is given twice, the last counts."""

    nested: defaultdict[int, list[memoryview]]
    numbers: dict[int, int]


class FieldWalker:
    """It lives for one request. Raises DecodeError for a broken message, and RefusedError past the limit on fields."""

    def __init__(self) -> None:
        self._fields_left = _MAX_WALKED_FIELDS

    def split(self, data: memoryview) -> WireFields:
        fields = WireFields(defaultdict(list), {})
        for number, wire_type, content, _ in self._walk(data):
            if wire_type == _LENGTH:
                fields.nested[number].append(content)
            elif wire_type == _VARINT:
                fields.numbers[number], _ = _read_varint(content, 0)
        return fields

    def without_long_texts(self, descriptor: Any, data: memoryview) -> bytes:
        shortened = BytesIO()
        for number, _, content, whole in self._walk(data):
            if len(content) <= MAX_TEXT_BYTES:
                shortened.write(whole)
            elif field := descriptor.fields_by_number.get(number):
                inner = _UNDECODED.get(field.name, field.message_type)
                value = self.without_long_texts(inner, content) if inner else LONG_TEXT.encode()
                shortened.writelines((_varint(number * _WIRE_TYPES + _LENGTH), _varint(len(value)), value))
        return shortened.getvalue()

    def _walk(self, data: memoryview) -> Iterator[tuple[int, int, memoryview, memoryview]]:
        """Yield each field's number, its wire type, its content, and the whole of it."""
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


M = TypeVar("M", bound=Message)
# The field numbers of the messages around the records, which are the same for every signal.
_RESOURCES = 1  # of a request
_RESOURCE, _SCOPES = 1, 2  # of ResourceSpans and its kin
_SCOPE, _RECORDS = 1, 2  # of ScopeSpans and its kin
_NAME, _GAUGE, _SUM, _DISTRIBUTIONS = 1, 5, 7, (9, 10, 11)  # of a metric
_POINTS, _TEMPORALITY = 1, 2  # of a gauge, sum or distribution
# The library builds a list entry for every two bytes that ask for one, so a larger message is walked first.
_TRUSTED_BYTES = 2**16


class ProtobufRequest:
    """Iterating raises RefusedError if the request's frame is broken or past a limit."""

    for_another_signal = False  # the three requests have one frame, so it cannot be told

    def __init__(self, signal: Signal, body: bytes) -> None:
        self.records = RecordCount()
        self._signal, self._body = signal, body
        self._read_attributes = AttributeReader(_attribute).read
        self._walker = FieldWalker()

    def __iter__(self) -> Iterator[NativeScope]:
        for resource_data in self._fields(memoryview(self._body)).nested[_RESOURCES]:
            of_resource = self._fields(resource_data).nested
            resource = self._resource(_merged(of_resource[_RESOURCE]))
            for scope_data in of_resource[_SCOPES]:
                of_scope = self._fields(scope_data).nested
                name, version = self._scope(of_scope[_SCOPE])
                yield NativeScope(resource, name, version, self._records(of_scope[_RECORDS]))

    def _records(self, encoded: list[memoryview]) -> Iterator[NativeRecord]:
        if self._signal == "metrics":
            for metric in encoded:
                yield from self._points(self._fields(metric))
            return
        self.records.add(len(encoded))
        decode = self._span if self._signal == "traces" else self._log
        for data in encoded:
            try:
                yield decode(data)
            except DecodeError:
                yield Malformed()

    def _resource(self, data: memoryview) -> Attributes:
        try:
            return self._attributes(self._parse(messages.Resource, data))
        except DecodeError:
            return {}

    def _span(self, data: memoryview) -> NativeSpan:
        span = self._parse(messages.Span, data)
        events = span.events
        if events:
            self.records.add(len(events))
        return NativeSpan(
            _text(span.name),
            span.trace_id,
            span.span_id,
            span.parent_span_id,
            span.start,
            span.end,
            span.status.code,
            self._attributes(span),
            map(self._span_event, events) if events else (),
        )

    def _span_event(self, data: bytes) -> NativeSpanEvent:
        try:
            event = self._parse(messages.SpanEvent, memoryview(data))
            return NativeSpanEvent(_text(event.name), event.time, self._attributes(event))
        except DecodeError:
            return UNREADABLE_EVENT

    def _log(self, data: memoryview) -> NativeLog:
        log = self._parse(messages.Log, data)
        name = _text((log.event_name or log.body.text)[:128])
        return NativeLog(name, log.trace_id, log.span_id, log.time or log.observed_time, self._attributes(log))

    def _points(self, metric: WireFields) -> Iterator[NativeRecord]:
        name = _text(_merged(metric.nested[_NAME])[:256].tobytes())
        for kind in (_GAUGE, _SUM, *_DISTRIBUTIONS):
            for series in map(self._fields, metric.nested[kind]):
                points = series.nested[_POINTS]
                self.records.add(len(points))
                temporality = series.numbers.get(_TEMPORALITY, 0) if kind == _SUM else 0
                for data in points:
                    try:
                        # A distribution's point has other fields, and is only counted.
                        point = messages.Point() if kind in _DISTRIBUTIONS else self._parse(messages.Point, data)
                        value = next((getattr(point, key) for key in ("real", "whole") if point.HasField(key)), None)
                        yield NativePoint(name, temporality, point.start, point.time, value, self._attributes(point))
                    except DecodeError:
                        yield Malformed()

    def _parse(self, message: type[M], data: memoryview) -> M:
        if len(data) > _TRUSTED_BYTES:
            return message.FromString(self._walker.without_long_texts(message.DESCRIPTOR, data))
        return message.FromString(data.tobytes())

    def _attributes(self, message: Any) -> Attributes:
        attributes = message.attributes
        if len(attributes) > MAX_ATTRIBUTES:
            raise DecodeError
        return self._read_attributes(attributes[:])

    def _fields(self, data: memoryview) -> WireFields:
        try:
            return self._walker.split(data)
        except DecodeError:
            raise RefusedError(Refusal.NOT_PROTOBUF) from None

    def _scope(self, parts: Sequence[memoryview]) -> tuple[str, str]:
        try:
            scope = self._parse(messages.Scope, _merged(parts))
        except DecodeError:
            return "", ""
        return _text(scope.name), _text(scope.version)


def _merged(parts: Sequence[memoryview]) -> memoryview:
    """A message that is given several times is one, with the fields of them all."""
    return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def _attribute(data: bytes) -> tuple[str, object]:
    try:
        attribute = messages.Attribute.FromString(data)
    except DecodeError:
        return "", UNUSABLE
    key, value = attribute.key.decode("utf-8", "replace"), attribute.value
    if text := value.text:
        try:
            return key, text.decode()
        except UnicodeDecodeError:
            return key, UNUSABLE
    kind = value.WhichOneof("kind")
    return key, "" if kind == "text" else getattr(value, kind) if kind else UNUSABLE
