"""Gathers the unchecked facts about a request or a tool result from one transcript line."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from mapping.claude_code.transcript.lines import Attachment, ContentBlock, Line, Message, member, objects_in, texts
from mapping.claude_code.vocabulary import model_identity, named_limit
from mapping.filter import checks
from mapping.lenient_json import try_decode

# Clients with no `toolDenialKind` show a refusal only in the result's text.
_REFUSED = re.compile(
    rb"""The\ user\ doesn't\ want\ to\ (proceed|take\ this\ action) | User\ rejected\ tool\ use
    | Permission\ to\ use\  | Permission\ for\ this\ (action|tool\ use)\ (was|has\ been)\ denied
    | Claude\ requested\ permissions\ to\  | Tool\ permission\ request\ (was\ )?(denied|rejected)
    | This\ (\w+\ )?command\ (requires\ approval|contains\ multiple\ operations)
    | (Hook\ )?PreToolUse:\S+\ (hook\ (blocking\ )?error|denied\ this\ tool)
    | [^"]{0,160}\ was\ blocked\.\ For\ security""",
    re.VERBOSE,
)
_CANCELLED = re.compile(
    rb"""Sibling\ tool\ call\ errored | Cancelled:\ parallel\ tool\ call | Interrupted\ by\ user
    | Streaming\ fallback\ -\ tool\ execution\ discarded | .*\[Request\ interrupted\ by\ user""",
    re.VERBOSE,
)
# A picture takes about as many tokens as this much text, however large its file is.
_IMAGE_BYTES = 6000
# Passes of one request that its top-level usage leaves out, and the source that each counts under.
_SEPARATE_PASSES = {"advisor_message": "advisor", "compaction": "compact"}
_MAX_PASSES = 64
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_REPORTED_FIELDS = {
    "inputTokens": "input_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheCreationInputTokens": "cache_creation_input_tokens",
    "cacheCreationEphemeral1hInputTokens": "ephemeral_1h_input_tokens",
    "outputTokens": "output_tokens",
    "webSearchRequests": "web_search_requests",
    "costUSD": "costUSD",
}
_TEXT_START = re.compile(rb'(?:\[.*?"text":\s*)?"(?:<tool_use_error>)?(?:Error: )?(.*)')
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def output_of(message: Message) -> int:
    """Return -1 for an unknown output, so that any known output is larger."""
    tokens = checks.count(member(message.usage, "output_tokens"))
    return -1 if tokens is None else tokens


def whole_input(usage: object) -> int:
    return sum(checks.count(member(usage, field)) or 0 for field in _INPUT_FIELDS)


def separate_passes(line: Line, message: Message, stop_reason: object) -> Iterator[dict[str, Any]]:
    """Yield the inferences that ran inside a request and are billed beside it, such as the advisor's."""
    for usage in _passes(message.usage):
        if isinstance(kind := usage.get("type"), str) and kind in _SEPARATE_PASSES:
            yield {
                "model": usage.get("model") or (message.model if kind == "compaction" else line.advisorModel),
                "querySource": _SEPARATE_PASSES[kind],
                "stop_reason": stop_reason,
                "outcome": "success",
                **_usage_fields({"inference_geo": message.usage.get("inference_geo")} | usage),
            }


def _passes(usage: object) -> list[dict[str, Any]]:
    return objects_in(member(usage, "iterations"))[:_MAX_PASSES]


def reported_costs(line: Line) -> Iterator[dict[str, Any]]:
    """Yield each public model's running totals in a `cost-state` line, unless the client says that it guessed."""
    if isinstance(line.modelUsage, dict) and line.hasUnknownModelCost is not True:
        for model, usage in islice(line.modelUsage.items(), _MAX_PASSES):
            if isinstance(usage, dict) and model_identity(model):
                yield {"model": model} | {ours: usage.get(theirs) for theirs, ours in _REPORTED_FIELDS.items()}


def response_fields(line: Line, message: Message, stop_reason: object) -> dict[str, Any]:
    if line.isApiErrorMessage is True:
        # An error line's message id, model and zero usage are all placeholders.
        error = None if line.error == "unknown" else line.error
        failure = {"apiErrorStatus": line.apiErrorStatus, "error": error, "limit": limit_of(line)}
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


def limit_of(line: Line) -> str:
    return named_limit(" ".join(texts(line)))


def side_request_fields(call: Attachment) -> tuple[object, dict[str, Any] | None]:
    """Read a `model_call` attachment. One line names the model that was asked; a later one holds the answer."""
    sent = try_decode(_decode_object, call.sent) or {}
    came = try_decode(_decode_object, call.came)
    if came is None:
        return sent.get("model"), None
    failed = "failure" if came.get("isAnswered") is False else "success"
    return sent.get("model"), {
        "requestId": came.get("requestId"),
        "stop_reason": came.get("stop_reason"),
        "querySource": call.source,
        "outcome": "cancelled" if came.get("isAborted") is True else failed,
        **_usage_fields(came.get("usage")),
    }


def _usage_fields(usage: object) -> dict[str, Any]:
    if not isinstance(usage, dict):
        return {}
    get = usage.get
    uncached, read, written = get("input_tokens"), get("cache_read_input_tokens"), get("cache_creation_input_tokens")
    own_passes = [each for each in _passes(usage) if each.get("type") == "message"]
    # Endpoints with no cache, or with no charge for writing it, leave those counts out.
    if uncached is not None:
        read, written = 0 if read is None else read, 0 if written is None else written
    return {
        "input_tokens": uncached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "ephemeral_5m_input_tokens": member(get("cache_creation"), "ephemeral_5m_input_tokens"),
        "ephemeral_1h_input_tokens": member(get("cache_creation"), "ephemeral_1h_input_tokens"),
        "output_tokens": get("output_tokens"),
        "speed": get("speed"),
        "inference_geo": None if get("inference_geo") in ("", "global", "not_available") else get("inference_geo"),
        "web_search_requests": member(get("server_tool_use"), "web_search_requests") or None,
        # The top level adds the passes up, but a price tier applies to each.
        "largestPass": max(map(whole_input, own_passes)) if len(own_passes) > 1 else None,
        "firstPassRead": own_passes[0].get("cache_read_input_tokens") if len(own_passes) > 1 else None,
    }


def tool_outcome(line: Line, result: ContentBlock) -> str:
    if line.toolCallEnded == "stopped_during_run":
        return "cancelled"
    if line.toolDenialKind:
        return "denied"
    if result.is_error is not True:
        return "success"
    text = _start_of(result.content)
    if _REFUSED.match(text) or _REFUSED.match(_start_of(line.toolUseResult)):
        return "denied"
    return "cancelled" if _CANCELLED.match(text) else "failure"


def size_of(result: ContentBlock) -> int:
    size = len(result.content)
    return _IMAGE_BYTES if size > _IMAGE_BYTES and b'"image"' in bytes(memoryview(result.content)[:32]) else size


def _start_of(content: msgspec.Raw) -> bytes:
    """Return the first bytes of a text or of a first text block, without decoding what may be megabytes."""
    found = _TEXT_START.match(memoryview(content)[:300])
    return bytes(found[1]) if found else b""
