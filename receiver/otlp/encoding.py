"""The interface of an OTLP encoding, and what the protobuf and JSON encodings share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, Literal, NamedTuple

from mapping.model.native import Malformed, NativeRecord, NativeScope, NativeSpanEvent
from receiver.limits import MAX_RECORDS, Refusal, RefusedError

Signal = Literal["traces", "logs", "metrics"]
SIGNALS: Final[tuple[Signal, ...]] = ("traces", "logs", "metrics")
GRPC_SERVICES: Final = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
# Takes the place of a text past MAX_TEXT_BYTES. The filter accepts neither as an id, a name or a listed word.
LONG_TEXT: Final = "\0"
UNREADABLE_EVENT: Final = NativeSpanEvent("", 0, {})
_CACHED_ATTRIBUTES = 8192
_MAX_CACHED_BYTES = 512


class DecodedRequest(ABC):
    """Decodes one record at a time, so that a bad record spares its neighbours and memory stays small.

    Creating or iterating raises RefusedError if the messages around the records are broken, or a limit is passed.
    """

    record_count = 0  # so far
    is_for_another_signal = False
    _faults: tuple[type[Exception], ...]  # what a subclass raises for one bad record

    @abstractmethod
    def __iter__(self) -> Iterator[NativeScope]: ...

    def _count(self, records: Sequence[object]) -> None:
        self.record_count += len(records)
        if self.record_count > MAX_RECORDS:
            raise RefusedError(Refusal.TOO_MANY_RECORDS)

    def _decode_each(self, decode: Callable[[Any], NativeRecord], records: Sequence[object]) -> Iterator[NativeRecord]:
        self._count(records)
        for record in records:
            try:
                yield decode(record)
            except self._faults:
                yield Malformed()


class Encoding(NamedTuple):
    """A reply has the encoding of its request, and holds only counts and fixed text."""

    content_type: str
    decode: Callable[[Signal, bytes], DecodedRequest]
    success: bytes
    partial_success: Callable[[Signal, int, str], bytes]  # from the number of rejected records and the reasons
    failure: Callable[[Refusal], bytes]


class AttributeCache(dict[bytes, tuple[str, object]]):
    """Maps an encoded attribute to its key and value. Most attributes of a request repeat byte for byte."""

    def __init__(self, decode: Callable[[bytes], tuple[str, object]]) -> None:
        self._decode = decode

    def __missing__(self, encoded: bytes) -> tuple[str, object]:
        if len(encoded) > _MAX_CACHED_BYTES:
            return self._decode(encoded)
        if len(self) > _CACHED_ATTRIBUTES:
            self.clear()
        self[encoded] = pair = self._decode(encoded)
        return pair
