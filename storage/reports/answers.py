"""Types that the answers of many reports share."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired

from typing_extensions import TypedDict


class _DateTimeFormat:
    """Gives a text its format in the OpenAPI document. This is pydantic's hook, and needs no import of it."""

    def __get_pydantic_json_schema__(self, schema: object, handler: Callable[[object], dict[str, Any]]) -> object:
        return handler(schema) | {"format": "date-time"}


Timestamp = Annotated[str, _DateTimeFormat()]


class _Envelope(TypedDict):
    name: str
    attributes: dict[str, Any]


class Record(_Envelope):
    """A canonical record. A span has the fields from `span_kind` to `duration_ms`, and an event has `time`."""

    record_kind: Literal["span", "event"]
    realm: NotRequired[str]
    trace_id: NotRequired[str]
    span_id: NotRequired[str]
    parent_span_id: NotRequired[str | None]
    span_kind: NotRequired[Literal["CLIENT", "INTERNAL"]]
    status: NotRequired[Literal["UNSET", "OK", "ERROR"]]
    start_time: NotRequired[Timestamp]
    end_time: NotRequired[Timestamp]
    duration_ms: NotRequired[float]
    time: NotRequired[Timestamp]


class Span(_Envelope):
    """A canonical span of a loop."""

    id: str
    record_kind: Literal["span"]
    trace_id: str
    span_id: str
    parent_span_id: str | None
    span_kind: Literal["CLIENT", "INTERNAL"]
    status: Literal["UNSET", "OK", "ERROR"]
    start_time: Timestamp
    end_time: Timestamp
    duration_ms: float
    conflicting: bool


class Event(_Envelope):
    """A canonical event of a loop. It has ids only if its source gave them."""

    id: str
    record_kind: Literal["event"]
    trace_id: NotRequired[str]
    span_id: NotRequired[str]
    parent_span_id: NotRequired[str]
    time: Timestamp
    conflicting: bool
