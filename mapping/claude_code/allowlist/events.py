"""Log events, by their native name without `claude_code.`."""

from mapping.claude_code import vocabulary
from mapping.claude_code.allowlist import common
from mapping.filter import names
from mapping.filter.checks import count, flag, microdollars, milliseconds, one_of, opaque_id, tool_use_id
from mapping.filter.rules import Field, Rule, under
from mapping.model import keys, record

EVERY_EVENT = (
    *common.SESSION,
    Field("event.sequence", keys.SEQUENCE, count),
    Field("prompt.id", keys.PROMPT_ID, opaque_id),
)
_LINE_ID = Field("message.uuid", keys.LINE_ID, opaque_id)
_QUERY_SOURCE = Field("query_source", keys.QUERY_SOURCE, vocabulary.query_source)
_REQUEST = (
    *common.REQUEST,
    common.WORKFLOW,
    _QUERY_SOURCE,
    Field("model", keys.REQUEST_MODEL, vocabulary.model),
    Field("effort", keys.EFFORT, vocabulary.effort),
    Field("agent.name", keys.AGENT_TYPE, vocabulary.agent_type),
)
_TOOL_CALL = (common.TOOL_NAME, common.TOOL_USE_ID, common.REQUEST_ID)
_PERMISSION_MODE = Field("permission_mode", "agent_harness.permission.mode", vocabulary.permission_mode)
_DECIDED_BY = Field("decision_source", keys.DECIDED_BY, vocabulary.decision_source)
_TOOL_SOURCE = Field("tool_source", "agent_harness.tool.tool_source", one_of("builtin mcp sdk_host_builtin_mcp"))
_MCP_SCOPE = one_of("local user project dynamic enterprise claudeai managed")
_HOOK_SOURCE = (*under("hook", vocabulary.setting_source, "hook_source"), *under("hook", flag, "safe_mode"))
_HOOK_EXECUTION = (*common.HOOK_RUN, *_HOOK_SOURCE, *under("hook", flag, "managed_only"))


def _event(type: str, *fields: Field, names: tuple[Field, ...] = (), expected: tuple[str, ...] = ()) -> Rule:
    return Rule(type, *EVERY_EVENT, *common.AGENT, *fields, names=names, expected=expected)


EVENTS = {
    "user_prompt": _event(
        record.USER_PROMPT,
        _LINE_ID,
        common.ENTRYPOINT,
        Field("prompt_length", keys.PROMPT_LENGTH, count),
        Field("command_name", keys.COMMAND, vocabulary.command),
        Field("command_source", keys.COMMAND_SOURCE, one_of("builtin custom mcp")),
        Field("delivery.mode", keys.DELIVERY, one_of("mid_turn")),
    ),
    "assistant_response": _event(
        record.ASSISTANT_RESPONSE,
        _LINE_ID,
        _QUERY_SOURCE,
        common.REQUEST_ID,
        Field("model", keys.RESPONSE_MODEL, vocabulary.model),
        Field("response_length", "agent_harness.response.length", count),
    ),
    "api_request": _event(
        record.API_REQUEST,
        *_REQUEST,
        *common.USAGE,
        Field("cost_usd_micros", keys.COST, microdollars, fallback=True),
        Field("cache_creation_5m_tokens", keys.CACHE_WRITE_5M, count),
        Field("cache_creation_1h_tokens", keys.CACHE_WRITE_1H, count),
        Field("request_status", keys.OUTCOME, one_of("cancelled", failed="failure", completed="success")),
        *under("request", count, "context_window_size"),
        names=common.ATTRIBUTION,
        expected=(*common.USAGE_KEYS, keys.REQUEST_ID, keys.COST),
    ),
    "api_error": _event(
        record.API_ERROR, *_REQUEST, Field("error", keys.LIMIT, vocabulary.named_limit), names=common.ATTRIBUTION
    ),
    "api_retries_exhausted": _event(
        "agent_harness.api.retries_exhausted",
        *_REQUEST,
        Field("total_attempts", keys.ATTEMPTS, count, fallback=True),
        Field("total_retry_duration_ms", keys.DURATION, milliseconds, fallback=True),
    ),
    "api_refusal": _event(
        "agent_harness.api.refusal",
        *_REQUEST,
        *under("refusal", flag, "has_category has_explanation server_fallback_hop"),
    ),
    "tool_decision": _event(
        record.TOOL_DECISION,
        *_TOOL_CALL,
        *common.PERMISSION,
        _PERMISSION_MODE,
        _TOOL_SOURCE,
        *under("permission", one_of("allow block no_verdict unavailable"), "classifier_verdict"),
    ),
    "tool_result": _event(
        record.TOOL_RESULT,
        *_TOOL_CALL,
        common.SUCCESS,
        common.DURATION,
        _DECIDED_BY,
        # Cowork sends a result for a rejected call too.
        Field("decision_type", keys.DECISION, vocabulary.decision),
        # 2.1.100 spells the id this way, on failed results only.
        Field("use_id", keys.TOOL_CALL_ID, tool_use_id, fallback=True),
        Field("error_type", keys.ERROR_TYPE, vocabulary.error_class),
        Field("tool_input_size_bytes", "agent_harness.tool.input_size_bytes", count),
        Field("tool_result_size_bytes", keys.RESULT_SIZE, count),
        Field("mcp_server_scope", "agent_harness.mcp.server_scope", _MCP_SCOPE),
    ),
    "safety_event": _event(
        "agent_harness.safety.event",
        *_TOOL_CALL,
        _PERMISSION_MODE,
        _DECIDED_BY,
        Field("decision", keys.DECISION, vocabulary.decision),
        common.HOOK_EVENT,
        _TOOL_SOURCE,
        *under("safety", vocabulary.safety_category, "category"),
        *under("safety", one_of("bash powershell file web mcp other"), "tool_class"),
        *under("safety", one_of("once session"), "grant_scope"),
        *under("safety", count, "sandbox_violation_count"),
        *under("safety", flag, "sandbox_enabled"),
    ),
    "subagent_completed": _event(
        record.SUBAGENT_COMPLETED,
        common.DURATION,
        Field("agent_type", keys.AGENT_TYPE, vocabulary.agent_type),
        Field("agent.source", "agent_harness.subagent.source", vocabulary.setting_source),
        # The last request only: never a usage figure.
        Field("total_tokens", "agent_harness.subagent.final_request_tokens", count),
        *under("subagent", count, "total_tool_uses"),
        *under("subagent", flag, "is_built_in is_async model_swapped"),
        *under("subagent", vocabulary.model, "model final_model"),
        names=(Field("agent_type", keys.AGENT_NAME, names.chosen_name),),
    ),
    "compaction": _event(
        record.COMPACTION,
        common.SUCCESS,
        common.DURATION,
        *under("compaction", one_of("auto manual"), "trigger"),
        *under("compaction", count, "pre_tokens post_tokens"),
        *under("compaction", one_of("hit miss_custom_instructions miss_hook miss_not_ready"), "precompute_reuse"),
    ),
    "permission_mode_changed": _event(
        "agent_harness.permission.mode_changed",
        *under("permission", vocabulary.permission_mode, "from_mode to_mode"),
        *under("permission", one_of("shift_tab exit_plan_mode auto_gate_denied auto_opt_in"), "trigger"),
    ),
    "auth": _event(
        "agent_harness.auth", common.SUCCESS, common.STATUS_CODE, *under("auth", one_of("login logout"), "action")
    ),
    "mcp_server_connection": _event(
        "agent_harness.mcp.connection",
        common.DURATION,
        *under("mcp", one_of("connected failed disconnected"), "status"),
        *under("mcp", one_of("stdio sse http ws sdk"), "transport_type"),
        *under("mcp", _MCP_SCOPE, "server_scope"),
        *under("mcp", vocabulary.error_code, "error_code"),
        *under("mcp", flag, "is_plugin"),
        names=(Field("server_name", keys.MCP_SERVER, names.chosen_name),),
    ),
    "internal_error": _event(
        "agent_harness.internal_error",
        Field("error_name", keys.ERROR_TYPE, vocabulary.error_class),
        *under("internal_error", vocabulary.error_code, "error_code"),
    ),
    "plugin_installed": _event(
        "agent_harness.plugin.installed",
        *under("plugin", flag, "marketplace.is_official"),
        *under("plugin", one_of("cli ui"), "install.trigger"),
    ),
    "plugin_loaded": _event(
        "agent_harness.plugin.loaded",
        Field("plugin.scope", "agent_harness.plugin.scope", one_of("official community org user-local default-bundle")),
        *under("plugin", one_of("default-enable org-policy admin-install seed-mount user-install"), "enabled_via"),
        *under("plugin", flag, "has_hooks has_mcp host_owned_mcp safe_mode"),
        *under("plugin", count, "skill_path_count command_path_count agent_path_count"),
    ),
    "skill_activated": _event(
        "agent_harness.skill.activated",
        *under("skill", one_of("user-slash claude-proactive nested-skill"), "invocation_trigger"),
        Field("skill.source", "agent_harness.skill.source", vocabulary.setting_source),
        Field("skill.kind", "agent_harness.skill.kind", one_of("workflow")),
        names=(common.SKILL_NAME,),
    ),
    "at_mention": _event(
        "agent_harness.mention",
        common.SUCCESS,
        Field("mention_type", "agent_harness.mention.type", one_of("file directory agent mcp_resource peer")),
    ),
    "hook_registered": _event(
        "agent_harness.hook.registered",
        common.HOOK_EVENT,
        *_HOOK_SOURCE,
        *under("hook", one_of("command prompt mcp_tool http agent"), "hook_type"),
    ),
    "hook_execution_start": _event("agent_harness.hook.started", *_HOOK_EXECUTION),
    "hook_execution_complete": _event(
        record.HOOK_COMPLETED,
        *_HOOK_EXECUTION,
        Field("total_duration_ms", keys.DURATION, milliseconds),
        *under("hook", count, "stdout_chars additional_context_chars system_message_chars initial_user_message_chars"),
        *under("hook", count, "num_outputs_persisted"),
    ),
    "hook_plugin_metrics": _event("agent_harness.hook.plugin_metrics", common.HOOK_EVENT),
    "feedback_survey": _event(
        "agent_harness.feedback_survey",
        *under("survey", one_of("appeared responded"), "event_type"),
        *under("survey", flag, "enabled_via_override"),
    ),
    "retention_sweep": _event(
        "agent_harness.retention.sweep",
        *under("retention", one_of("complete skipped"), "result"),
        *under("retention", vocabulary.sweep_skip_reason, "skip_reason"),
        *under("retention", flag, "used_default"),
        *under("retention", count, "period_days transcripts_deleted transcripts_exempted_desktop"),
        *under("retention", count, "session_files_deleted artifacts_deleted files_retained_fresh files_past_cutoff"),
        *under("retention", count, "error_count history_entries_pruned"),
    ),
    "managed_settings_resolved": _event(
        "agent_harness.managed_settings.resolved",
        *under("settings", one_of("startup change refused"), "managed_settings.trigger"),
        *under("settings", one_of("first-wins merge"), "managed_settings.source_behavior"),
        *under("settings", one_of("output none"), "managed_settings.helper.applied"),
        *under("settings", vocabulary.helper_state, "managed_settings.helper.state"),
        *under("settings", vocabulary.settings_error, "error.type"),
    ),
}
# An event with no row still uses up a sequence number.
UNLISTED_EVENT = Rule(record.OTHER, *EVERY_EVENT)
