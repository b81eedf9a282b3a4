"""Decodes OTLP protobuf one record at a time, so that a bad record spares its neighbours and memory stays small."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from mapping.native import (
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
from receiver.limits import MAX_ATTRIBUTES, MAX_RECORDS
from receiver.otlp import protobuf_messages as messages
from receiver.otlp.decoding import AttributeReader, RecordCount, Signal
from receiver.refusals import Refusal, RefusedError

_VARINT, _FIXED64, _LENGTH, _FIXED32 = 0, 1, 2, 5
_GAUGE, _SUM, _DISTRIBUTIONS = 5, 7, (9, 10, 11)
_MAX_WALKED_FIELDS = 16 * MAX_RECORDS
# The library builds a list entry for every two bytes that ask for one, so a larger message is counted first.
_TRUSTED_BYTES = 2**16
_Fields = dict[int, list[Any]]
_parse_attribute = messages.Attribute.FromString


class ProtobufRequest:
    """Iterating raises RefusedError if the request's frame is broken or past a limit."""

    for_another_signal = False  # the three requests have one frame, so it cannot be told

    def __init__(self, signal: Signal, body: bytes) -> None:
        self.records = RecordCount()
        self._signal, self._body = signal, body
        self._read_attributes = AttributeReader(_attribute).read
        self._fields_left = _MAX_WALKED_FIELDS

    def __iter__(self) -> Iterator[NativeScope]:
        for resource_data in self._fields(memoryview(self._body)).get(1, ()):
            of_resource = self._fields(resource_data)
            resource = self._resource(b"".join(of_resource.get(1, ())))
            for scope_data in of_resource.get(2, ()):
                of_scope = self._fields(scope_data)
                name, version = _scope(b"".join(of_scope.get(1, ())))
                yield NativeScope(resource, name, version, self._records(of_scope.get(2, [])))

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

    def _resource(self, data: bytes) -> Attributes:
        try:
            return self._attributes(self._parse(messages.Resource, memoryview(data)))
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
            [self._span_event(event) for event in events] if events else (),
        )

    def _span_event(self, data: bytes) -> NativeSpanEvent:
        event = self._parse(messages.SpanEvent, memoryview(data))
        return NativeSpanEvent(_text(event.name), event.time, self._attributes(event))

    def _log(self, data: memoryview) -> NativeLog:
        log = self._parse(messages.Log, data)
        name = _text((log.event_name or log.body.text)[:128])
        return NativeLog(name, log.trace_id, log.span_id, log.time or log.observed_time, self._attributes(log))

    def _points(self, metric: _Fields) -> Iterator[NativeRecord]:
        name = _text(b"".join(metric.get(1, ()))[:256])
        for kind in (_GAUGE, _SUM, *_DISTRIBUTIONS):
            for series in map(self._fields, metric.get(kind, ())):
                points = series.get(1, ())
                self.records.add(len(points))
                temporality = series.get(-2, [0])[-1] if kind == _SUM else 0
                for data in points:
                    try:
                        point = self._parse(messages.Point, data if kind in (_GAUGE, _SUM) else data[:0])
                        value = next((getattr(point, key) for key in ("real", "whole") if point.HasField(key)), None)
                        yield NativePoint(name, temporality, point.start, point.time, value, self._attributes(point))
                    except DecodeError:
                        yield Malformed()

    def _parse(self, message: Any, data: memoryview) -> Any:
        if len(data) > _TRUSTED_BYTES and self._try_fields(data) is None:
            raise DecodeError
        return message.FromString(data.tobytes())

    def _attributes(self, message: Any) -> Attributes:
        attributes = message.attributes
        if len(attributes) > MAX_ATTRIBUTES:
            raise DecodeError
        return self._read_attributes(attributes[:])

    def _fields(self, data: memoryview) -> _Fields:
        fields = self._try_fields(data)
        if fields is None:
            raise RefusedError(Refusal.NOT_PROTOBUF)
        return fields

    def _try_fields(self, data: memoryview) -> _Fields | None:
        """Split one message. Nested messages stand under their field number, and whole numbers under its negative."""
        fields: _Fields = {}
        at, end = 0, len(data)
        try:
            while at < end:
                self._fields_left -= 1
                if self._fields_left < 0:
                    raise RefusedError(Refusal.TOO_MANY_VALUES)
                key, at = _varint(data, at)
                number, kind = key >> 3, key & 7
                if kind == _LENGTH and number:
                    size, at = _varint(data, at)
                    fields.setdefault(number, []).append(data[at : at + size])
                    at += size
                elif kind == _VARINT and number:
                    value, at = _varint(data, at)
                    fields.setdefault(-number, []).append(value)
                elif kind in (_FIXED64, _FIXED32) and number:
                    at += 8 if kind == _FIXED64 else 4
                else:
                    return None
        except IndexError:
            return None
        return fields if at == end else None


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = data[at]
    if value < 0x80:
        return value, at + 1
    value &= 0x7F
    for shift in range(7, 70, 7):
        at += 1
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return value, at + 1
    raise IndexError


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def _scope(data: bytes) -> tuple[str, str]:
    try:
        scope = messages.Scope.FromString(data)
    except DecodeError:
        return "", ""
    return _text(scope.name), _text(scope.version)


def _attribute(data: bytes) -> tuple[str, object]:
    try:
        attribute = _parse_attribute(data)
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
