"""What the protobuf and JSON decoders share."""

from collections.abc import Callable, Iterable
from typing import Final, Literal

from mapping.model.native import Attributes, NativeSpanEvent
from receiver.limits import MAX_RECORDS, Refusal, RefusedError

Signal = Literal["traces", "logs", "metrics"]
SIGNALS: Final[tuple[Signal, ...]] = ("traces", "logs", "metrics")
GRPC_SERVICES: Final = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
# Takes the place of a long text. The checks treat both alike: neither is an id, a name or a listed word.
LONG_TEXT: Final = "\0"
UNREADABLE_EVENT: Final = NativeSpanEvent("", 0, {})
_ATTRIBUTES_REMEMBERED = 8192
_LONGEST_REMEMBERED = 512


class RecordCount:
    def __init__(self) -> None:
        self.seen = 0

    def add(self, records: int) -> None:
        self.seen += records
        if self.seen > MAX_RECORDS:
            raise RefusedError(Refusal.TOO_MANY_RECORDS)


class AttributeReader(dict[bytes, tuple[str, object]]):
    """Most attributes of a request repeat byte for byte, so each is decoded once. It lives for one request."""

    def __init__(self, decode: Callable[[bytes], tuple[str, object]]) -> None:
        self._decode = decode

    def __missing__(self, encoded: bytes) -> tuple[str, object]:
        if len(encoded) > _LONGEST_REMEMBERED:
            return self._decode(encoded)
        if len(self) > _ATTRIBUTES_REMEMBERED:
            self.clear()
        self[encoded] = pair = self._decode(encoded)
        return pair

    def read(self, encoded: Iterable[bytes]) -> Attributes:
        return dict(map(self.__getitem__, encoded))
