"""What a figure can be grouped and filtered by, apart from time, session and realm."""

from collections.abc import Iterable
from typing import Final

from mapping import keys
from storage.ledger.calls import Call
from storage.ledger.evidence import Seen
from storage.ledger.tool_calls import ToolCall

Dimensions = tuple[tuple[str, str], ...]

LABEL_PREFIX: Final = "label:"
_CONTEXT_KEYS = {keys.PROJECT: "project", keys.WORKSPACE: "workspace", keys.BRANCH: "branch"}
NAMED: Final = (*_CONTEXT_KEYS.values(), "agent", "skill", "mcp")
DIMENSIONS: Final = ("model", "query_source", "client_version", *NAMED)


def context_of(observations: Iterable[Seen]) -> Dimensions:
    """Return the project, workspace, branch and labels. A live record's win over a transcript's."""
    found: dict[str, str] = {}
    shapes = set()
    for seen in sorted(observations, key=lambda seen: seen.record.identity == "history_record"):
        item = seen.record
        # Records of one type and size nearly always have the same keys, and most stores keep no names at all.
        if seen.conflicted or (shape := (item.type, len(item.attributes))) in shapes:
            continue
        shapes.add(shape)
        for key, value in item.attributes.items():
            if key in _CONTEXT_KEYS:
                found.setdefault(_CONTEXT_KEYS[key], value)
            elif key.startswith(keys.LABEL_PREFIX):
                found.setdefault(LABEL_PREFIX + key.removeprefix(keys.LABEL_PREFIX), value)
    return tuple(sorted(found.items()))


def agent_of(call: Call) -> str | None:
    get = call.values.get
    source = get(keys.QUERY_SOURCE, "")
    from_source = source.rpartition(".")[2] if source.startswith("agent.") else None
    agent: str | None = get(keys.AGENT_NAME) or get(keys.AGENT_TYPE) or from_source
    return agent


def of_call(call: Call) -> dict[str, str | None]:
    get = call.values.get
    return {
        "model": call.model,
        "query_source": get(keys.QUERY_SOURCE),
        "client_version": call.observations[0].record.version,
        "agent": agent_of(call),
        "skill": get(keys.SKILL),
        "mcp": get(keys.MCP_SERVER),
    }


def of_tool_call(tool: ToolCall, of_asker: dict[str, str | None]) -> dict[str, str | None]:
    """A tool call counts under the request that asked for it, but under its own MCP server or skill."""
    own = {"mcp": tool.value(keys.MCP_SERVER), "skill": tool.value(keys.SKILL) or of_asker.get("skill")}
    if not of_asker and tool.observations:
        own["client_version"] = tool.observations[0].record.version
    return of_asker | own


def frozen(values: dict[str, str | None], context: Dimensions) -> Dimensions:
    return (*((name, value) for name, value in values.items() if value is not None), *context)
