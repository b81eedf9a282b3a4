"""What a figure can be grouped and filtered by, apart from time, session and realm."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from mapping.claude_code.vocabulary import SURFACE_OF_ENTRYPOINT, SURFACE_OF_HOST_APP
from mapping.filter.checks import OTHER
from mapping.model import keys
from storage.ledger.calls import Call
from storage.ledger.evidence import TRANSCRIPT, StoredRecord, merged_attributes
from storage.ledger.tool_calls import ToolCall

Dimensions = tuple[tuple[str, str], ...]  # names with their values, sorted
LABEL_PREFIX: Final = "label:"
_SURFACE_OF_QUERY_SOURCE = {"repl_main_thread": "terminal", "sdk": "sdk"}


class Dimension(NamedTuple):
    """One row yields the grouping, the filter of the API, the option of the terminal and their help."""

    name: str
    title: str
    help: str
    of_call: Callable[[Call], str | None] | None = None  # None for a dimension that holds for a whole loop
    kept_as: str | None = None  # the attribute, if the operator has to keep the name


def agent_of(call: Call) -> str | None:
    source = call.fields.query_source or ""
    from_source = source.rpartition(".")[2] if source.startswith("agent.") else None
    return call.fields.agent_name or call.fields.agent_type or from_source


def _agent_or_stand_in(call: Call) -> str | None:
    """None stands for the main thread, so a subagent of no known type must not pass for it."""
    return agent_of(call) or (OTHER if call.fields.agent_id else None)


def _mcp_server_of(call: Call) -> str | None:
    """A request names a server as it was configured, `Team Wiki`, and a tool call as in `mcp__Team_Wiki__search`."""
    name = call.fields.mcp_server
    return name and (re.sub(r"[^A-Za-z0-9_-]+", "_", name).rstrip("_") or name)


DIMENSIONS: Final = (
    Dimension("model", "Model", "The model that answered", lambda call: call.model),
    Dimension(
        "query_source", "Query source", "What a request was for, such as compact", lambda call: call.fields.query_source
    ),
    Dimension("client_version", "Client version", "The version of Claude Code", lambda call: call.version),
    Dimension("surface", "Surface", "Where the client ran: terminal, sdk, desktop, cowork, editor, slack or cloud"),
    Dimension("effort", "Effort", "The reasoning level that was asked for", lambda call: call.fields.effort),
    Dimension("speed", "Speed", "fast or normal", lambda call: call.fields.speed),
    Dimension("project", "Project", "The repository or folder", kept_as=keys.PROJECT),
    Dimension("workspace", "Workspace", "The folder's whole path", kept_as=keys.WORKSPACE),
    Dimension("branch", "Branch", "The git branch", kept_as=keys.BRANCH),
    Dimension("person", "Person", "The digest of a person, from `looptally person`", kept_as=keys.PERSON),
    Dimension(
        "agent",
        "Agent",
        "A built-in subagent, such as Explore, or the name of your own",
        _agent_or_stand_in,
        keys.AGENT_NAME,
    ),
    Dimension("skill", "Skill", "The skill in use", lambda call: call.fields.skill, keys.SKILL),
    Dimension("mcp", "MCP server", "The MCP server in use", _mcp_server_of, keys.MCP_SERVER),
)
# One loop can span several values of these dimensions, so loops are not counted by them.
WITHIN_LOOPS: Final = frozenset(each.name for each in DIMENSIONS if each.of_call) - {"client_version"}
NAMES: Final = tuple(dimension.name for dimension in DIMENSIONS)
_OF_CALLS = {dimension.name: dimension.of_call for dimension in DIMENSIONS if dimension.of_call}
_OF_LOOPS = {each.name: each.kept_as for each in DIMENSIONS if each.kept_as and not each.of_call}


def of_loop(members: Sequence[StoredRecord]) -> Dimensions:
    """Return the surface, the kept names and the labels. Telemetry wins over a transcript."""
    trusted = sorted((member for member in members if not member.conflicted), key=lambda m: m.source == TRANSCRIPT)
    return changed((), **of_attributes(merged_attributes(trusted)), surface=_surface(trusted))


def of_attributes(attributes: Mapping[str, object]) -> dict[str, str]:
    """Return the kept names that hold for a whole loop, and the labels."""
    labels = [key for key in attributes if key.startswith(keys.LABEL_PREFIX)]
    key_of = _OF_LOOPS | {LABEL_PREFIX + key.removeprefix(keys.LABEL_PREFIX): key for key in labels}
    return {name: str(attributes[key]) for name, key in key_of.items() if key in attributes}


def _surface(members: Sequence[StoredRecord]) -> str | None:
    """Telemetry names its entry point only if configured to. Otherwise an editor or an app looks like the SDK."""
    guess = None
    for member in members:
        fields = member.fields
        if fields.host_app or fields.entrypoint:
            known = SURFACE_OF_HOST_APP.get(fields.host_app or "") or SURFACE_OF_ENTRYPOINT.get(fields.entrypoint or "")
            if known:
                return known
        elif guess is None and fields.query_source:
            guess = _SURFACE_OF_QUERY_SOURCE.get(fields.query_source)
    return guess


def of_call(call: Call, of_its_loop: Dimensions) -> Dimensions:
    return changed(of_its_loop, **{name: read(call) for name, read in _OF_CALLS.items()})


def of_tool_call(tool: ToolCall, of_asker: Dimensions) -> Dimensions:
    """A tool call counts under the request that asked for it, with its own MCP server and skill."""
    fields = tool.fields
    return changed(of_asker, mcp=fields.mcp_server, **({"skill": fields.skill} if tool.name == "Skill" else {}))


@lru_cache(maxsize=4096)
def changed(dimensions: Dimensions, **values: str | None) -> Dimensions:
    """Set some dimensions. None removes one."""
    return tuple(sorted((name, value) for name, value in (dict(dimensions) | values).items() if value is not None))
