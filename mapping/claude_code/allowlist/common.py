"""Rows of the allowlist that several kinds of record share."""

from mapping.claude_code import vocabulary
from mapping.filter import checks, names
from mapping.filter.checks import one_of
from mapping.filter.rules import Field, under
from mapping.model import keys


def success(value: object) -> str | None:
    """true or false, as `success` or `failure`"""
    known = checks.flag(value)
    return None if known is None else "success" if known else "failure"


SESSION = (
    Field("session.id", keys.SESSION, checks.opaque_id),
    Field("gen_ai.conversation.id", keys.SESSION, checks.opaque_id, fallback=True),
)
AGENT = (
    Field("agent_id", keys.AGENT_ID, checks.agent_id),
    Field("parent_agent_id", keys.PARENT_AGENT_ID, checks.agent_id),
)
WORKFLOW = Field("workflow.run_id", keys.WORKFLOW_RUN, checks.opaque_id)
ENTRYPOINT = Field("app.entrypoint", keys.ENTRYPOINT, vocabulary.entrypoint)
SUCCESS = Field("success", keys.OUTCOME, success)
DURATION = Field("duration_ms", keys.DURATION, checks.milliseconds)
STATUS_CODE = Field("status_code", keys.STATUS_CODE, checks.status_code)
# This names the HTTP request, not the completion, so it is not gen_ai.response.id.
REQUEST_ID = Field("request_id", keys.REQUEST_ID, checks.opaque_id)
CLIENT_REQUEST_ID = Field("client_request_id", keys.CLIENT_REQUEST_ID, checks.opaque_id)
REQUEST = (
    REQUEST_ID,
    CLIENT_REQUEST_ID,
    DURATION,
    STATUS_CODE,
    ENTRYPOINT,
    Field("attempt", keys.ATTEMPTS, checks.count),
    Field("speed", keys.SPEED, vocabulary.speed),
    Field("anthropic.provider", keys.PROVIDER, vocabulary.provider),
    Field("anthropic.custom_base_url", "agent_harness.provider.custom_base_url", checks.flag),
)
USAGE = (
    Field("input_tokens", keys.UNCACHED_INPUT, checks.count),
    Field("cache_read_tokens", keys.CACHE_READ, checks.count),
    Field("cache_creation_tokens", keys.CACHE_WRITE, checks.count),
    Field("output_tokens", keys.OUTPUT, checks.count),
    Field("cost_usd", keys.COST, checks.dollars),
    Field("ttft_ms", keys.FIRST_TOKEN, checks.milliseconds),
    *under("request", one_of("cold hit miss partial expected"), "cache_outcome"),
    Field("cache_ttl", keys.CACHE_TTL, one_of("5m 1h")),
)
USAGE_KEYS = (keys.INPUT, keys.UNCACHED_INPUT, keys.CACHE_READ, keys.CACHE_WRITE, keys.OUTPUT)
TOOL_NAME = Field("tool_name", keys.TOOL, vocabulary.tool_name, fallback=True)
TOOL_USE_ID = Field("tool_use_id", keys.TOOL_CALL_ID, checks.tool_use_id)
PERMISSION = (
    Field("decision", keys.DECISION, vocabulary.decision),
    Field("source", keys.DECIDED_BY, vocabulary.decision_source),
)
HOOK_EVENT = Field("hook_event", keys.HOOK_EVENT, vocabulary.hook_event)
HOOK_RUN = (
    HOOK_EVENT,
    *under("hook", checks.count, "num_hooks num_success num_blocking num_non_blocking_error num_cancelled"),
)

MODEL_NAME = Field("model", keys.MODEL_NAME, vocabulary.private_model)
SKILL_NAME = Field("skill.name", keys.SKILL, names.chosen_name)
ATTRIBUTION = (
    MODEL_NAME,
    SKILL_NAME,
    Field("agent.name", keys.AGENT_NAME, names.chosen_name),
    Field("mcp_server.name", keys.MCP_SERVER, names.chosen_name),
    Field("mcp_tool.name", keys.MCP_TOOL, names.chosen_name),
)
TOOL_NAMES = (
    Field("tool_name", keys.MCP_SERVER, vocabulary.mcp_server),
    Field("tool_name", keys.MCP_TOOL, vocabulary.mcp_tool),
    Field("skill_name", keys.SKILL, names.chosen_name),
    Field("subagent_type", keys.AGENT_NAME, names.chosen_name),
)
