"""The lines of a Claude Code transcript, and which of them a person typed.

The format is internal to the client, so scalar fields are untyped: a bad value costs only that value.
A `Line` holds content and is never stored.
"""

import codecs
import re
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from mapping.filter import checks
from mapping.lenient_json import decode_document, try_decode

MAX_LINE_BYTES = 64 * 2**20
INTERRUPTION = "[Request interrupted by user"


class ContentBlock(Struct, gc=False):
    type: Any = None
    text: Any = None
    id: Any = None
    name: Any = None
    input: Raw = Raw()
    tool_use_id: Any = None
    is_error: Any = None
    content: Raw = Raw()


class Message(Struct, gc=False):
    id: Any = None
    model: Any = None
    stop_reason: Any = None
    usage: Any = None
    diagnostics: Any = None
    content: str | list[ContentBlock | str] | None = None


class Attachment(Struct, gc=False):
    type: Any = None
    source: Any = None
    source_uuid: Any = None
    commandMode: Any = None
    hookEvent: Any = None
    durationMs: Any = None
    isMeta: Any = None
    origin: Any = None
    prompt: Raw = Raw()
    sent: Raw = Raw()  # in a `model_call`: the request
    came: Raw = Raw()  # in a `model_call`: the response


class Line(Struct, gc=False):
    type: Any = None
    subtype: Any = None
    uuid: Any = None
    parentUuid: Any = None
    timestamp: Any = None
    sessionId: Any = None
    requestSessionId: Any = None
    forkedFrom: Any = None
    version: Any = None
    entrypoint: Any = None
    cwd: Any = None
    gitBranch: Any = None
    isSidechain: Any = None
    agentId: Any = None
    isMeta: Any = None
    isCompactSummary: Any = None
    origin: Any = None
    promptId: Any = None
    promptSource: Any = None
    requestId: Any = None
    requestedModel: Any = None
    advisorModel: Any = None
    effort: Any = None
    isApiErrorMessage: Any = None
    apiErrorStatus: Any = None
    error: Any = None
    attributionAgent: Any = None
    attributionSkill: Any = None
    attributionMcpServer: Any = None
    attributionMcpTool: Any = None
    toolDenialKind: Any = None
    toolCallEnded: Any = None
    parentToolUseID: Any = None
    hasUnknownModelCost: Any = None
    modelUsage: Any = None
    durationMs: Any = None
    retryInMs: Any = None
    hookInfos: Any = None
    hookErrors: Any = None
    compactMetadata: Any = None
    data: Raw = Raw()
    toolUseResult: Raw = Raw()
    message: Message | None = None
    attachment: Attachment | None = None


class _Progress(Struct):
    agentId: Any = None
    message: Line | None = None


class _AnyLine(Struct):
    type: Any = None


class ToolDetails(Struct):
    """The little that is read of a tool's input or result."""

    skill: Any = None
    subagent_type: Any = None
    agentId: Any = None


class Opening(NamedTuple):
    """A line that starts work: `prompt` if a person wrote it, `unknown` if the client did."""

    kind: Literal["prompt", "command", "unknown"]
    text: str
    mid_turn: bool = False


_decode_line = msgspec.json.Decoder(Line).decode
_decode_progress = msgspec.json.Decoder(_Progress).decode
_decode_any_line = msgspec.json.Decoder(_AnyLine).decode
_decode_details = msgspec.json.Decoder(ToolDetails).decode
_decode_content = msgspec.json.Decoder(str | list[ContentBlock | str]).decode

_COMMANDS = ("<command-name>", "<command-message>", "<bash-input>")
_NOTICES = ("<task-notification>", "<teammate-message")
_INJECTED = (
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
    "<system-reminder",
    "<ide_",
    "<user-prompt-submit-hook>",
    INTERRUPTION,
    "Caveat: The messages below",
    "This session is being continued from a previous conversation",
)
# The client may put these in front of a prompt, in the same string.
_LEADING_CONTEXT = re.compile(r"(?:<(system-reminder|ide_\w+|user-prompt-submit-hook)\b.*?</\1>\s*)*", re.DOTALL)
_BARE_COMMAND = re.compile(r"/[a-z][\w:-]*(\s|$)")


def parse_line(data: bytes) -> Line | None:
    """Return None for a damaged line."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if line := decode_document(_decode_line, data):
        return line
    # Line types that we do not read may use our keys for other shapes.
    other = decode_document(_decode_any_line, data)
    is_blank = not data.replace(codecs.BOM_UTF8, b"").strip()
    return Line() if is_blank or (other and other.type not in ("user", "assistant")) else None


def member(value: object, key: str) -> Any:
    """Return a member of an untyped value, or None if the value is no JSON object."""
    return value.get(key) if isinstance(value, dict) else None


def objects_in(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def tool_details(data: Raw) -> ToolDetails:
    return try_decode(_decode_details, data) or ToolDetails()


def relayed_line(line: Line) -> Line | None:
    """Return the subagent's line that a `progress` line of its parent holds, as its own file would have it."""
    progress = decode_document(_decode_progress, bytes(line.data))
    inner = progress.message if progress else None
    if progress is None or inner is None or inner.type not in ("user", "assistant"):
        return None
    inner.agentId = progress.agentId or line.parentToolUseID
    inner.timestamp = inner.timestamp or line.timestamp
    inner.uuid = inner.uuid or line.uuid
    for field in ("sessionId", "requestSessionId", "forkedFrom", "entrypoint", "gitBranch", "parentToolUseID"):
        setattr(inner, field, getattr(line, field))
    return inner


def blocks(line: Line) -> list[ContentBlock]:
    content = line.message.content if line.message else None
    return [block for block in content if isinstance(block, ContentBlock)] if isinstance(content, list) else []


def texts(line: Line) -> list[str]:
    return _texts(line.message.content if line.message else None)


def _texts(content: str | list[ContentBlock | str] | None) -> list[str]:
    parts = [content] if isinstance(content, str) else content or []
    return [
        text.strip() for part in parts if isinstance(text := part.text if isinstance(part, ContentBlock) else part, str)
    ]


def opening(line: Line, last_prompt_id: str | None = None) -> Opening | None:
    """Return how a main-thread line starts work: as a prompt, a command or a notice. Any other line gives None."""
    if line.isSidechain is True or line.agentId:
        return None
    if line.subtype == "scheduled_task_fire":
        return Opening("unknown", "")
    queued = line.attachment
    if queued and queued.type == "queued_command":
        if queued.commandMode not in (None, "prompt") or queued.isMeta is True:
            return None
        found = _classify(decode_document(_decode_content, bytes(queued.prompt)), queued.origin, None)
        return found._replace(mid_turn=True) if found and found.kind == "prompt" else None
    if line.type != "user" or line.message is None or line.isCompactSummary is True:
        return None
    if line.isMeta is True:
        # A chat message or a timer's prompt is hidden like a skill's text, but has a sender or a new prompt id.
        is_new = line.origin is not None or checks.opaque_id(line.promptId) not in (None, last_prompt_id)
        opens = _sender(line.origin, line.promptSource) == "client" or (is_new and _own_texts(texts(line)))
        return Opening("unknown", "") if opens else None
    return _classify(line.message.content, line.origin, line.promptSource)


def _own_texts(all_texts: list[str]) -> list[str]:
    """Leave out what the client added."""
    stripped = (_LEADING_CONTEXT.sub("", text, count=1) for text in all_texts)
    return [text for text in stripped if text and not text.startswith(_INJECTED)]


def _sender(origin: Any, prompt_source: Any) -> Literal["person", "client"] | None:
    """Return who sent a line, if the line says so. Old clients never do."""
    author = member(origin, "kind")
    if author == "human" or prompt_source in ("typed", "queued"):
        return "person"
    return "client" if author is not None or prompt_source == "system" else None


def _classify(content: str | list[ContentBlock | str] | None, origin: Any, prompt_source: Any) -> Opening | None:
    kinds = [part.type for part in content if isinstance(part, ContentBlock)] if isinstance(content, list) else []
    if not content or "tool_result" in kinds:
        return None
    all_texts, sender = _texts(content), _sender(origin, prompt_source)
    own_texts = _own_texts(all_texts)
    has_file = "image" in kinds or "document" in kinds
    if any(all_texts) and not (own_texts or has_file or sender):
        return None
    text = next(iter(own_texts if has_file else own_texts or all_texts), "")
    if text.startswith(_COMMANDS):
        return Opening("command", text)
    if sender == "person":
        return Opening("prompt", text)
    if sender == "client" or text.startswith(_NOTICES):
        return Opening("unknown", text)
    return Opening("command" if prompt_source is None and _BARE_COMMAND.match(text) else "prompt", text)
