"""Transcript events. The native keys are those that the mapper gathers from the lines of a file."""

from mapping.claude_code import vocabulary
from mapping.claude_code.allowlist import common
from mapping.filter import checks, names
from mapping.filter.checks import Check, one_of
from mapping.filter.rules import Field, Rule
from mapping.model import keys, record

MAX_TOOLS_A_MESSAGE = 1000


def _list_of(accept: Check) -> Check:
    def check(value: object) -> tuple[object, ...] | None:
        if not isinstance(value, list | tuple) or len(value) > MAX_TOOLS_A_MESSAGE:
            return None
        items = tuple(map(accept, value))
        return None if None in items else items

    check.__doc__ = f"a list; each {accept.__doc__}"
    return check


def _unix_ms(value: object) -> int | None:
    """a time"""
    return checks.count(value, most=2**53 - 1) or None


_FILE = (
    Field("sessionId", keys.SESSION, checks.opaque_id),
    Field("entrypoint", keys.ENTRYPOINT, vocabulary.entrypoint),
    Field("fileStart", keys.FILE_START, _unix_ms),
)
_TURN = (
    *_FILE,
    Field("turn", keys.TURN_ID, checks.opaque_id),
    Field("turnKind", keys.TURN_KIND, one_of("prompt command unknown")),
    Field("promptId", keys.TRANSCRIPT_PROMPT_ID, checks.opaque_id),
    Field("copied", keys.IS_COPY, checks.flag),
    Field("agentId", keys.AGENT_ID, checks.agent_id),
    Field("agentType", keys.AGENT_TYPE, vocabulary.agent_type),
    Field("toolUseId", keys.LAUNCHED_BY, checks.tool_use_id),
    Field("relayed", keys.IS_RELAYED, checks.flag),
    Field("resumedAt", keys.RESUMED_AT, _unix_ms),
)
_USAGE = (
    Field("input_tokens", keys.UNCACHED_INPUT, checks.count),
    Field("cache_read_input_tokens", keys.CACHE_READ, checks.count),
    Field("cache_creation_input_tokens", keys.CACHE_WRITE, checks.count),
    Field("ephemeral_5m_input_tokens", keys.CACHE_WRITE_5M, checks.count),
    Field("ephemeral_1h_input_tokens", keys.CACHE_WRITE_1H, checks.count),
    Field("output_tokens", keys.OUTPUT, checks.count),
    Field("web_search_requests", keys.WEB_SEARCHES, checks.count),
)
CONTEXT_NAMES = (
    Field("project", keys.PROJECT, names.chosen_name),
    Field("cwd", keys.WORKSPACE, names.chosen_name),
    Field("gitBranch", keys.BRANCH, names.chosen_name),
)
_LINE_ID = Field("uuid", keys.LINE_ID, checks.opaque_id)
_MODEL = Field("model", keys.RESPONSE_MODEL, vocabulary.model)
_AGENT_NAME = Field("agentType", keys.AGENT_NAME, names.chosen_name)

SESSION_STARTED = Rule(record.SESSION_STARTED, *_FILE, names=CONTEXT_NAMES)
SESSION_ENDED = Rule(record.SESSION_ENDED, *_FILE, names=CONTEXT_NAMES)
PROMPT_SUBMITTED = Rule(record.PROMPT_SUBMITTED, *_TURN, _LINE_ID, names=CONTEXT_NAMES)
MESSAGE_COMPLETED = Rule(
    record.MESSAGE_COMPLETED,
    *_TURN,
    Field("message.id", keys.MESSAGE_ID, checks.opaque_id),
    Field("requestId", keys.REQUEST_ID, checks.opaque_id),
    _MODEL,
    Field("requestedModel", keys.REQUEST_MODEL, vocabulary.model),
    Field("querySource", keys.QUERY_SOURCE, vocabulary.query_source),
    Field("stop_reason", keys.STOP_REASON, vocabulary.stop_reason),
    *_USAGE,
    Field("largestPass", keys.LARGEST_PASS, checks.count),
    Field("firstPassRead", keys.FIRST_PASS_READ, checks.count),
    Field("inference_geo", keys.REGION, vocabulary.region),
    Field("partOf", keys.PART_OF, checks.chosen_id),
    Field("mayBeSeveral", keys.MAY_BE_SEVERAL, checks.flag),
    common.DURATION,
    Field("attempts", keys.ATTEMPTS, checks.count),
    Field("retry_ms", keys.RETRY_TIME, checks.milliseconds),
    Field("retry_reason", keys.RETRY_REASON, one_of("server_error model_fallback")),
    Field("follows", keys.FOLLOWS, checks.chosen_id),
    Field("prompt_length", keys.PROMPT_LENGTH, checks.count),
    Field("after_compaction", keys.AFTER_COMPACTION, checks.flag),
    Field("cache_miss_reason", keys.CACHE_MISS, vocabulary.cache_miss_reason),
    Field("speed", keys.SPEED, vocabulary.speed),
    Field("effort", keys.EFFORT, vocabulary.effort),
    Field("outcome", keys.OUTCOME, vocabulary.outcome),
    Field("apiErrorStatus", keys.STATUS_CODE, checks.status_code),
    Field("error", keys.ERROR_TYPE, vocabulary.error_class),
    Field("limit", keys.LIMIT, vocabulary.named_limit),
    Field("tool_use.id", keys.ASKED_TOOL_IDS, _list_of(checks.tool_use_id)),
    Field("tool_use.name", keys.ASKED_TOOLS, _list_of(vocabulary.tool_name)),
    names=(
        *CONTEXT_NAMES,
        common.MODEL_NAME,
        _AGENT_NAME,
        Field("attributionSkill", keys.SKILL, names.chosen_name),
        Field("attributionMcpServer", keys.MCP_SERVER, names.chosen_name),
        Field("attributionMcpTool", keys.MCP_TOOL, names.chosen_name),
    ),
    expected=common.USAGE_KEYS,
)
TOOL_COMPLETED = Rule(
    record.TOOL_COMPLETED,
    *_TURN,
    common.TOOL_USE_ID,
    common.TOOL_NAME,
    Field("outcome", keys.OUTCOME, vocabulary.outcome),
    common.DURATION,
    Field("result_size", keys.RESULT_SIZE, checks.count),
    Field("toolUseResult.agentId", keys.LAUNCHED_AGENT, checks.agent_id),
    names=(
        *CONTEXT_NAMES,
        _AGENT_NAME,
        Field("mcp_server", keys.MCP_SERVER, names.chosen_name),
        Field("mcp_tool", keys.MCP_TOOL, names.chosen_name),
        Field("skill", keys.SKILL, names.chosen_name),
    ),
    expected=(keys.TOOL,),
)
# A running total of the session, which forks inherit. The total is never counted, and only shows the client's prices.
COST_REPORTED = Rule(record.COST_REPORTED, *_FILE, *_USAGE, _MODEL, Field("costUSD", keys.COST, checks.dollars))
# A turn as of its last line so far. A later reading replaces the record.
TURN_ENDED = Rule(
    record.TURN_ENDED,
    *_TURN,
    common.DURATION,
    Field("turn_duration", keys.ACTIVE_TIME, checks.milliseconds),
    Field("outcome", keys.TURN_OUTCOME, vocabulary.turn_outcome),
)
HOOK_RAN = Rule(
    record.HOOK_RAN, *_TURN, common.DURATION, common.HOOK_EVENT, Field("failed_hooks", keys.FAILED_HOOKS, checks.count)
)
COMPACTED = Rule(record.COMPACTED, *_TURN, common.DURATION)
HISTORY = (
    *(SESSION_STARTED, SESSION_ENDED, PROMPT_SUBMITTED, MESSAGE_COMPLETED, TOOL_COMPLETED),
    *(COST_REPORTED, TURN_ENDED, HOOK_RAN, COMPACTED),
)
