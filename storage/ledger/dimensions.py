"""What a figure can be grouped and filtered by, apart from time, session and realm."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Final

from mapping import keys
from mapping.record import Record
from storage.ledger.calls import Call
from storage.ledger.evidence import Seen
from storage.ledger.tool_calls import ToolCall

Dimensions = tuple[tuple[str, str], ...]
# The values of `_OWN`: what a call or tool call says about itself, apart from its loop's context.
Own = tuple[str | None, str | None, str | None, str | None, str | None, str | None]

_OWN = ("model", "query_source", "client_version", "agent", "skill", "mcp")
LABEL_PREFIX: Final = "label:"
_CONTEXT_KEYS = {keys.PROJECT: "project", keys.WORKSPACE: "workspace", keys.BRANCH: "branch"}
NAMED: Final = (*_CONTEXT_KEYS.values(), "agent", "skill", "mcp")
DIMENSIONS: Final = ("model", "query_source", "client_version", *NAMED)


def context_of(observations: Iterable[Seen]) -> Dimensions:
    """Return the project, workspace, branch and labels. A live record's win over a transcript's."""
    found: dict[str, str] = {}
    # Records of one type and size nearly always have the same keys, and most stores keep no names at all.
    samples: dict[tuple[str, int], Record] = {}
    for seen in observations:
        if not seen.conflicted:
            item = seen.named if seen.other_readings else seen.record
            samples.setdefault((item.type, len(item.attributes)), item)
    for item in sorted(samples.values(), key=lambda item: item.identity == "history_record"):
        for key, name in _context_keys(*item.attributes):
            found.setdefault(name, item.attributes[key])
    return tuple(sorted(found.items()))


@lru_cache(maxsize=1024)
def _context_keys(*present: str) -> list[tuple[str, str]]:
    labels = [key for key in present if key.startswith(keys.LABEL_PREFIX)]
    named = [(key, name) for key, name in _CONTEXT_KEYS.items() if key in present]
    return named + [(key, LABEL_PREFIX + key.removeprefix(keys.LABEL_PREFIX)) for key in labels]


def agent_of(call: Call) -> str | None:
    get = call.values.get
    source = get(keys.QUERY_SOURCE, "")
    from_source = source.rpartition(".")[2] if source.startswith("agent.") else None
    agent: str | None = get(keys.AGENT_NAME) or get(keys.AGENT_TYPE) or from_source
    return agent


def of_call(call: Call) -> Own:
    get = call.values.get
    version = call.observations[0].record.version
    return call.model, get(keys.QUERY_SOURCE), version, agent_of(call), get(keys.SKILL), get(keys.MCP_SERVER)


def of_client(version: str | None) -> Own:
    return None, None, version, None, None, None


def of_tool_call(tool: ToolCall, of_asker: Own | None) -> Own:
    """A tool call counts under the request that asked for it, but under its own MCP server or skill."""
    of_asker = of_asker or of_client(tool.observations[0].record.version if tool.observations else None)
    model, source, version, agent, skill, _ = of_asker
    return model, source, version, agent, tool.value(keys.SKILL) or skill, tool.value(keys.MCP_SERVER)


@lru_cache(maxsize=4096)
def frozen(own: Own, context: Dimensions) -> Dimensions:
    return (*((name, value) for name, value in zip(_OWN, own, strict=True) if value is not None), *context)
