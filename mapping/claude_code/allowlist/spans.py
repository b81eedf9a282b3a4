"""Spans, by their native name without `claude_code.`, and the one span event that is kept."""

from mapping.claude_code import vocabulary
from mapping.claude_code.allowlist import common
from mapping.filter.checks import amount, count, flag, milliseconds, one_of, opaque_id, tool_use_id
from mapping.filter.rules import Field, Rule, under
from mapping.model import keys, record

SAFE_FIELDS_VERSION = "2.1.268"  # the first client whose spans have fields that never hold content
FIRST_CONTENT = "agent_harness.latency.first_content_ms"

_ERROR = (
    Field("error_class", keys.ERROR_TYPE, vocabulary.error_class, since=SAFE_FIELDS_VERSION),
    Field("error.type", keys.ERROR_TYPE, vocabulary.error_class, fallback=True),
)
_TOOL_CALL = (
    *common.SESSION,
    common.DURATION,
    Field("tool_name_safe", keys.TOOL, vocabulary.tool_name, since=SAFE_FIELDS_VERSION),
    # Older clients have no safe field. Their raw name passes the same closed list.
    common.TOOL_NAME,
    common.TOOL_USE_ID,
    Field("gen_ai.tool.call.id", keys.TOOL_CALL_ID, tool_use_id),
)

SPANS = {
    "interaction": Rule(
        record.INTERACTION,
        *common.SESSION,
        common.ENTRYPOINT,
        *_ERROR,
        Field("interaction.duration_ms", keys.DURATION, milliseconds),
        Field("interaction.sequence", "agent_harness.interaction.sequence", count),
        Field("user_prompt_length", keys.PROMPT_LENGTH, count),
        Field("parent.source", "agent_harness.interaction.parent_source", one_of("env none")),
        *under("interaction", count, "queued_sends"),
        expected=(keys.SESSION,),
    ),
    "llm_request": Rule(
        record.CHAT,
        *common.SESSION,
        *common.AGENT,
        common.WORKFLOW,
        *common.REQUEST,
        *common.USAGE,
        common.SUCCESS,
        *_ERROR,
        Field("model", keys.REQUEST_MODEL, vocabulary.model),
        Field("gen_ai.request.model", keys.REQUEST_MODEL, vocabulary.model),
        Field("gen_ai.response.model", keys.RESPONSE_MODEL, vocabulary.model),
        Field("gen_ai.response.id", keys.MESSAGE_ID, opaque_id),
        # Only compared with the sum of the three components.
        Field("gen_ai.usage.input_tokens", keys.INPUT, count),
        Field("gen_ai.provider.name", keys.PROVIDER, vocabulary.provider, fallback=True),
        Field("gen_ai.system", keys.PROVIDER, vocabulary.provider, fallback=True),
        Field("query_source_safe", keys.QUERY_SOURCE, vocabulary.query_source, since=SAFE_FIELDS_VERSION),
        Field("first_content_ms", FIRST_CONTENT, milliseconds, since=SAFE_FIELDS_VERSION),
        Field("effort", keys.EFFORT, vocabulary.effort, since="2.1.274"),
        Field("stop_reason", keys.STOP_REASON, vocabulary.stop_reason),
        Field("llm_request.context", "agent_harness.request.context", one_of("interaction tool standalone")),
        Field("response.has_tool_call", "agent_harness.response.has_tool_call", flag),
        Field("gen_ai.request.max_tokens", "gen_ai.request.max_tokens", count),
        Field("gen_ai.request.stream", "gen_ai.request.stream", flag),
        Field("gen_ai.conversation.compacted", "gen_ai.conversation.compacted", flag),
        Field("gen_ai.output.type", "gen_ai.output.type", one_of("text json")),
        Field("gen_ai.response.time_to_first_chunk", "gen_ai.response.time_to_first_chunk", amount),
        names=(Field("gen_ai.response.model", keys.MODEL_NAME, vocabulary.private_model), common.MODEL_NAME),
        expected=(
            *common.USAGE_KEYS,
            keys.SESSION,
            keys.REQUEST_ID,
            keys.MESSAGE_ID,
            keys.RESPONSE_MODEL,
            keys.COST,
            keys.QUERY_SOURCE,
            keys.EFFORT,
            FIRST_CONTENT,
        ),
    ),
    "tool": Rule(
        record.TOOL,
        *_TOOL_CALL,
        *common.AGENT,
        common.WORKFLOW,
        *under("tool", count, "result_tokens"),
        *under("tool", vocabulary.command_class, "bash_command_class"),
        names=common.TOOL_NAMES,
        expected=(keys.SESSION, keys.TOOL, keys.TOOL_CALL_ID),
    ),
    "tool.execution": Rule(record.EXECUTION, *_TOOL_CALL, common.SUCCESS, *_ERROR),
    "tool.blocked_on_user": Rule(record.PERMISSION_WAIT, *_TOOL_CALL, *common.PERMISSION),
    "hook": Rule(record.HOOK, *common.SESSION, common.DURATION, *common.HOOK_RUN),
}
# A span with no row may still be a parent.
UNLISTED_SPAN = Rule(record.OTHER, *common.SESSION)

SPAN_EVENTS = {
    "gen_ai.request.attempt": Rule(record.ATTEMPT, *under("request", count, "attempt"), common.CLIENT_REQUEST_ID)
}
