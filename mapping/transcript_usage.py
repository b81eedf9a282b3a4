"""Gathers the unchecked facts about a request or a tool result from one transcript line."""

import re
from typing import Any

import msgspec

from mapping import checks
from mapping.lenient_json import try_decode
from mapping.transcript import Block, Line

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


def is_made_up(line: Line) -> bool:
    """The client writes some answers itself. Only one that reports an error stands for a request."""
    return line.message is not None and line.message.model == "<synthetic>" and line.isApiErrorMessage is not True


def output_of(line: Line) -> int:
    usage = line.message and line.message.usage
    tokens = checks.count(usage.get("output_tokens")) if isinstance(usage, dict) else None
    return -1 if tokens is None else tokens


def response_fields(line: Line, stop_reason: object) -> dict[str, Any]:
    message = line.message
    assert message is not None
    if line.isApiErrorMessage is True:
        # Its message id, model and zero usage are all placeholders.
        failure = {"apiErrorStatus": line.apiErrorStatus, "error": None if line.error == "unknown" else line.error}
        return {"requestId": line.requestId, "outcome": "failure", **failure}
    return {
        "message.id": message.id,
        "requestId": line.requestId,
        "model": message.model,
        "requestedModel": line.requestedModel,
        "stop_reason": stop_reason,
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
    get = usage.get
    uncached, read, written = get("input_tokens"), get("cache_read_input_tokens"), get("cache_creation_input_tokens")
    # A response that mentions no cache at all used none. With only one of the two, the other stays unknown.
    if uncached is not None and read is None and written is None:
        read = written = 0
    by_lifetime = found if isinstance(found := get("cache_creation"), dict) else {}
    return {
        "input_tokens": uncached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "ephemeral_5m_input_tokens": by_lifetime.get("ephemeral_5m_input_tokens"),
        "ephemeral_1h_input_tokens": by_lifetime.get("ephemeral_1h_input_tokens"),
        "output_tokens": get("output_tokens"),
        "speed": get("speed"),
    }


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
