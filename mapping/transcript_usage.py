"""Gathers the unchecked facts about a request or a tool result from one transcript line."""

import re
from typing import Any

import msgspec

from mapping.lenient_json import try_decode
from mapping.transcript import Block, Line

_CACHE_KEYS = ("cache_read_input_tokens", "cache_creation_input_tokens")
# Clients with no `toolDenialKind` say it only in the result's text.
_INTERRUPTED = b"[Request interrupted by user"
_REFUSALS = (
    b"The user doesn't want to proceed",
    b"The user doesn't want to take this action",
    b"User rejected tool use",
    b"Permission to use ",
    b"Claude requested permissions to ",
)
_TEXT_START = re.compile(rb'(?:\[.*?"text":\s*)?"(.*)')
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def response_fields(line: Line) -> dict[str, Any] | None:
    """Return None for a line that the client made up and that stands for no request."""
    message = line.message
    if message is None:
        return None
    if line.isApiErrorMessage is True:
        # Its message id, model and zero usage are all placeholders.
        failure = {"apiErrorStatus": line.apiErrorStatus, "error": None if line.error == "unknown" else line.error}
        return {"requestId": line.requestId, "outcome": "failure", **failure}
    if message.model == "<synthetic>":
        return None
    return {
        "message.id": message.id,
        "requestId": line.requestId,
        "model": message.model,
        "requestedModel": line.requestedModel,
        "stop_reason": message.stop_reason,
        "effort": line.effort,
        "outcome": "success",
        "attributionSkill": line.attributionSkill,
        "attributionMcpServer": line.attributionMcpServer,
        "attributionMcpTool": line.attributionMcpTool,
        **_usage_fields(message.usage),
    }


def side_request_fields(line: Line) -> tuple[object, dict[str, Any] | None]:
    """Read a `model_call` attachment. One line names the model that was asked; a later one holds the answer."""
    assert line.attachment is not None
    sent = try_decode(_decode_object, line.attachment.sent) or {}
    came = try_decode(_decode_object, line.attachment.came)
    if came is None:
        return sent.get("model"), None
    failed = "failure" if came.get("isAnswered") is False else "success"
    return sent.get("model"), {
        "requestId": came.get("requestId"),
        "stop_reason": came.get("stop_reason"),
        "querySource": line.attachment.source,
        "outcome": "cancelled" if came.get("isAborted") is True else failed,
        **_usage_fields(came.get("usage")),
    }


def _usage_fields(usage: object) -> dict[str, Any]:
    if not isinstance(usage, dict):
        return {}
    fields = {key: usage.get(key) for key in ("input_tokens", "output_tokens", "speed", *_CACHE_KEYS)}
    # A response that mentions no cache at all used none. With only one of the two, the other stays unknown.
    if fields["input_tokens"] is not None and all(fields[key] is None for key in _CACHE_KEYS):
        fields.update(dict.fromkeys(_CACHE_KEYS, 0))
    if isinstance(by_lifetime := usage.get("cache_creation"), dict):
        fields.update({key: by_lifetime.get(key) for key in ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")})
    return fields


def tool_outcome(line: Line, result: Block) -> str:
    if line.toolCallEnded == "stopped_during_run":
        return "cancelled"
    if line.toolDenialKind:
        return "denied"
    if result.is_error is not True:
        return "success"
    text = _start_of(result.content)
    if text.startswith(_REFUSALS) or _start_of(line.toolUseResult).startswith(_REFUSALS):
        return "denied"
    return "cancelled" if _INTERRUPTED in text else "failure"


def _start_of(content: msgspec.Raw) -> bytes:
    """Return the first bytes of a text or of a first text block, without decoding what may be megabytes."""
    found = _TEXT_START.match(memoryview(content)[:200])
    return bytes(found[1]) if found else b""
