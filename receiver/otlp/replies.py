"""Replies in the encoding of the request. They hold only counts and fixed text."""

from typing import Final

import msgspec

from mapping.model.record import REJECTIONS, Batch
from receiver.limits import Refusal
from receiver.otlp import messages_pb2 as messages
from receiver.otlp.encoding import Signal

JSON: Final = "application/json"
PROTOBUF: Final = "application/x-protobuf"
_REJECTED_KEYS = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}


def success(signal: Signal, content_type: str, batch: Batch) -> bytes:
    if not batch.rejected:
        return b"{}" if content_type == JSON else b""
    message = "rejected: " + ", ".join(f"{count} {reason}" for reason in REJECTIONS if (count := batch.dropped[reason]))
    if content_type == JSON:
        partial = {_REJECTED_KEYS[signal]: str(batch.rejected), "errorMessage": message}
        return msgspec.json.encode({"partialSuccess": partial})
    return messages.Response(partial_success={"rejected": batch.rejected, "message": message}).SerializeToString()


def failure(content_type: str, refusal: Refusal) -> bytes:
    if content_type == JSON:
        return msgspec.json.encode({"code": refusal.grpc_code, "message": refusal.message})
    return messages.Failure(code=refusal.grpc_code, message=refusal.message).SerializeToString()
