"""Closed lists of the vendor's own words, and the grammar of public model ids."""

import re
from functools import lru_cache
from http import HTTPStatus
from typing import Final, Literal, NamedTuple

from mapping.filter.checks import OTHER, one_of
from mapping.filter.names import chosen_name

MCP_OTHER: Final = "mcp_other"
EDITING_TOOLS: Final = frozenset({"Edit", "MultiEdit", "NotebookEdit", "Write"})
AGENT_TOOLS: Final = frozenset({"Agent", "Task"})
# These tools too can set agents to work: a message resumes one, and a workflow runs any number.
MESSAGE_TOOL, WORKFLOW_TOOL = "SendMessage", "Workflow"
# These tools only wait for a person's answer.
QUESTION_TOOLS: Final = frozenset({"AskUserQuestion", "ExitPlanMode"})
FINAL_STOP_REASONS: Final = ("end_turn", "stop_sequence", "refusal")
ACTIVE_TIME: Final = "claude_code.active_time.total"
_BUILT_IN_AGENTS = "Explore Plan general-purpose claude statusline-setup claude-code-guide fork workflow-subagent"

_built_in_tool = one_of(
    """Agent Artifact AskUserQuestion Bash BashOutput CronCreate CronDelete CronList DesignSync Edit EndConversation
    EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree Glob Grep KillBash KillShell ListAgents ListMcpResourcesTool
    LS LSP Monitor MultiEdit NotebookEdit NotebookRead PowerShell PushNotification Read ReadMcpResourceTool
    RemoteTrigger ReportFindings ScheduleWakeup SendMessage SendUserFile ShareOnboardingGuide Skill SlashCommand
    SubagentHandback Task TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TeamCreate TeamDelete TodoRead
    TodoWrite ToolSearch WaitForMcpServers WebFetch WebSearch Workflow Write ListPlugins ListSkills propose_skills REPL
    SearchPlugins SearchSkills SendFeedback StructuredOutput SuggestPluginInstall SuggestSkills""",
    mcp_tool=MCP_OTHER,
    skill_tool="Skill",
)
_error_class = one_of(
    """aborted api_error api_timeout authentication_error authentication_failed auth_error billing_error client_error
    connection_error invalid_request invalid_request_error max_output_tokens model_not_found not_found_error
    oauth_org_not_allowed overloaded overloaded_error permission_error prompt_too_long rate_limit rate_limit_error
    credit_balance_low usage_cap_reached invalid_api_key
    request_too_large server_error server_overload timeout_error tool_error AbortError Error McpToolCallError RangeError
    ShellError SyntaxError TelemetrySafeError TimeoutError TypeError Error_EACCES Error_ECONNREFUSED Error_ECONNRESET
    Error_EEXIST Error_EISDIR Error_ENOENT Error_ENOSPC Error_ENOTDIR Error_EPERM Error_EPIPE Error_ETIMEDOUT"""
)
_query_source = one_of(
    """repl_main_thread sdk compact generate_session_title prompt_suggestion away_summary web_fetch_apply
    advisor plugin_model_classify plugin_model_complete web_search_tool auto_mode model_validation agent_classifier
    agent.custom agent.default main subagent auxiliary """
    + " ".join(f"agent.builtin.{name}" for name in _BUILT_IN_AGENTS.split())
)
_built_in_agent = one_of(_BUILT_IN_AGENTS)

outcome = one_of("success failure cancelled denied unknown")
turn_outcome = one_of("finished interrupted error limit stopped")
cache_miss_reason = one_of(
    "tools_changed system_changed messages_changed model_changed previous_message_not_found unavailable"
)
decision = one_of("accept reject cancelled sent_back unknown")
decision_source = one_of("config hook user_permanent user_temporary user_abort user_reject unknown other")
permission_mode = one_of("default plan acceptEdits bypassPermissions dontAsk auto")
speed = one_of("fast normal", standard="normal")
effort = one_of("low medium high xhigh max")
stop_reason = one_of("end_turn tool_use max_tokens stop_sequence pause_turn refusal model_context_window_exceeded")
provider = one_of(
    "anthropicAws mantle gateway",
    firstParty="anthropic",
    bedrock="aws.bedrock",
    vertex="gcp.vertex_ai",
    foundry="azure.ai.foundry",
)
# Where the client runs, by its entry point or by the `service.name` of the app that hosts it.
SURFACE_OF_ENTRYPOINT: Final = {
    "cli": "terminal",
    **dict.fromkeys(("sdk-cli", "sdk-ts", "sdk-py"), "sdk"),
    **dict.fromkeys(("claude-desktop", "claude-desktop-3p"), "desktop"),
    "local-agent": "cowork",
    "claude-vscode": "editor",
    "claude-in-slack": "slack",
    **dict.fromkeys(("remote", "remote_desktop", "remote_mobile"), "cloud"),
}
SURFACE_OF_HOST_APP: Final = {"claude-code-desktop": "desktop", "cowork": "cowork"}
entrypoint = one_of(" ".join(SURFACE_OF_ENTRYPOINT))
host_app = one_of(" ".join(SURFACE_OF_HOST_APP))
region = one_of("us")
setting_source = one_of(
    """built-in builtin bundled plugin userSettings projectSettings localSettings flagSettings policySettings
    pluginHook merged"""
)
hook_event = one_of(
    """PreToolUse PostToolUse PostToolUseFailure PermissionRequest PermissionDenied Notification UserPromptSubmit
    SessionStart SessionEnd Stop StopFailure SubagentStart SubagentStop PreCompact PostCompact Setup TeammateIdle
    TaskCreated TaskCompleted ConfigChange CwdChanged FileChanged InstructionsLoaded WorktreeCreate WorktreeRemove
    Elicitation ElicitationResult UserPromptExpansion MessageDisplay PostToolBatch DirectoryAdded PreModelSwitch
    PostModelSwitch PreSkillShellCommand"""
)
command = one_of(
    """add-dir advisor agents autocompact autofix-pr background batch branch btw bug cd chrome claude-api clear
    code-review color compact config context copy cost custom dataviz debug deep-research design-login design-sync
    desktop diff doctor effort exit export extra-usage fast feedback fewer-permission-prompts focus fork goal heapdump
    help hooks ide import init insights install-github-app install-slack-app keybindings list-agents login logout loop
    mcp memory mobile model passes permissions plan plugin powerup pr-comments privacy-settings radio recap
    release-notes reload-plugins reload-skills remote-control remote-env rename resume review rewind run
    run-skill-generator sandbox schedule scroll-speed security-review setup-bedrock setup-vertex simplify skills stats
    status statusline stickers stop subtask tasks team-onboarding teleport terminal-setup theme tui ultraplan
    ultrareview upgrade usage usage-credits verify vim voice web-setup workflows"""
)
command_class = one_of("shell_builtin fs_mutation vcs package_manager lang_runtime other unparsed")
safety_category = one_of(
    """permission_rule managed_policy permission_mode hook auto_mode_block auto_mode_no_verdict safety_check
    static_analysis sandbox_override user_rejected sandbox_network sandbox_other hook_review other"""
)
sweep_skip_reason = one_of(
    "user_source_disabled settings_unknowable settings_invalid_key_set remote_settings_unknowable"
)
helper_state = one_of(
    "ok none bad_path not_a_file exit_nonzero timed_out oversize parse_failed envelope_invalid schema_rejected"
)
settings_error = one_of(
    """helper_failed policy_invalid provider_not_allowed consent_rejected force_refresh_failed gateway_rejected
    version_below_minimum"""
)
error_code = one_of("EACCES ECONNREFUSED ECONNRESET ENOENT ENOSPC ENOTFOUND EPERM EPIPE ETIMEDOUT")
language = one_of(
    """C C# C++ CSS Dart Dockerfile Elixir Go Haskell HTML Java JavaScript JSON Kotlin Lua Makefile Markdown Perl PHP
    Python R Ruby Rust Scala Shell SQL Swift TOML TypeScript XML YAML unknown""",
    **{"Plain text": "Plain text"},
)

_FAMILY = "(?:opus|sonnet|haiku|fable|mythos|instant)"
_NUMBERS = r"\d{1,2}(?:[-.]\d{1,2}){0,2}"
_MODEL = re.compile(
    rf"""(?:(?:(?:(?P<region>us|us-gov|eu|apac|jp|au|ca)|global)\.)?anthropic\.)?
    (?P<core>claude-(?:{_FAMILY}-(?:{_NUMBERS}|preview)|{_NUMBERS}-{_FAMILY}))
    (?:-v\d(?=@))?(?:[-@]20\d{{6}}|-latest)?(?:-v\d(?::\d)?)?
    |{_FAMILY}|opusplan""",
    re.VERBOSE | re.ASCII,
)
# How routers and Vertex spell the way to a model.
_ROUTE = re.compile(
    r"""(?:(?:anthropic|azure|azure_ai|bedrock|converse|github_copilot|google|invoke|litellm|models|openrouter
    |publishers|vertex|vertex_ai|(?:projects|locations)/[^/]+)/)*
    (?P<model>[^/]+?)(?:@default|@latest|:beta|:thinking|:nitro|:floor)?""",
    re.VERBOSE | re.IGNORECASE,
)
LONG_CONTEXT_SUFFIX: Final = "[1m]"

NO_LIMIT: Final = "none"
LimitKind = Literal["five_hour", "seven_day", "model", "spend", "credit", "plan", "throttle", "unknown"]
# Every limit of a plan has the same status and class of error, so only the message tells the kinds apart.
# The first pattern that matches wins.
_LIMIT_MESSAGES: Final[dict[LimitKind, str]] = {
    "five_hour": r"(session|5-hour) limit",
    "model": rf"{_FAMILY}[\d. ]*(weekly )?limit",
    "seven_day": r"weekly limit",
    "spend": r"(spend|monthly|monthly usage) limit|specified (workspace )?API usage limit",
    "credit": r"credit balance is too low|out of (extra usage|usage credits)",
    "plan": r"You.ve hit your |usage limit reached",
    "throttle": r"temporarily limiting requests|Request rejected \(429\)|(tokens|requests) per minute",
}
_LIMIT_OF_ERROR: Final[dict[object, LimitKind]] = {
    "credit_balance_low": "credit",
    "billing_error": "credit",
    "usage_cap_reached": "spend",
    "rate_limit": "unknown",
    "rate_limit_error": "unknown",
    HTTPStatus.PAYMENT_REQUIRED: "credit",
    HTTPStatus.TOO_MANY_REQUESTS: "unknown",
}


def tool_name(value: object) -> str | None:
    """a built-in tool, else `mcp_other` or `_OTHER`"""
    return MCP_OTHER if isinstance(value, str) and value.startswith("mcp__") else _built_in_tool(value)


def error_class(value: object) -> str | None:
    """a listed error class, else `_OTHER`"""
    return _error_class(value.replace(":", "_") if isinstance(value, str) else value)


def named_limit(value: object) -> str:
    """the kind of limit that the message names, from a closed list, else `none`; never the text"""
    start = value[:300] if isinstance(value, str) else ""
    named = (kind for kind, words in _LIMIT_MESSAGES.items() if start == kind or re.search(words, start, re.IGNORECASE))
    return next(named, NO_LIMIT)


def limit_kind(named: object, error: object, status_code: int | None) -> LimitKind | None:
    """Return the kind of limit that refused a request, or None if the failure had another cause."""
    by_message = next((kind for kind in _LIMIT_MESSAGES if kind == named), None)
    return by_message or _LIMIT_OF_ERROR.get(error) or _LIMIT_OF_ERROR.get(status_code)


def retry_reason_of(status_code: int | None) -> Literal["server_error"] | None:
    """Only an error of the server, such as an overload, makes the client turn to a fallback model."""
    return "server_error" if (status_code or 0) >= 500 else None


def outcome_of_failure(named: object, error: object, status_code: int | None) -> Literal["error", "limit"]:
    """Return the outcome of a turn whose last request failed. A throttle soon passes, so it counts as an error."""
    return "error" if limit_kind(named, error, status_code) in (None, "throttle") else "limit"


def query_source(value: object) -> str | None:
    """a listed source, in the spelling that spans use"""
    if not isinstance(value, str):
        return None
    dotted = value.replace(":", ".")
    # A chosen agent or output style may follow these prefixes, and is cut off.
    for prefix in ("agent.custom", "repl_main_thread"):
        if dotted.startswith(prefix):
            return prefix
    return _query_source(dotted)


def agent_type(value: object) -> str | None:
    """a built-in subagent, else `custom`"""
    listed = _built_in_agent(value)
    return "custom" if listed == OTHER else listed


def model(value: object) -> str | None:
    """a public model id, else `_OTHER`"""
    if not isinstance(value, str):
        return None
    return _public_model(value) if len(value) <= 256 else OTHER


@lru_cache(maxsize=256)
def _public_model(text: str) -> str:
    routed = _ROUTE.fullmatch(bare_model(text))
    return routed["model"] if routed and _MODEL.fullmatch(routed["model"]) else OTHER


def names_a_family(text: str) -> bool:
    return re.search(_FAMILY, text) is not None


def bare_model(text: str) -> str:
    """Remove the long-context suffix, and everything of an ARN but its last part, so no account number remains."""
    text = text.removesuffix(LONG_CONTEXT_SUFFIX)
    if text.startswith("arn:"):
        return text.rpartition("/")[2] if "/" in text else ""
    return text


class ModelIdentity(NamedTuple):
    """Equal for every spelling of the very same model."""

    family: str
    numbers: tuple[int, ...]


@lru_cache(maxsize=256)
def model_identity(model_id: str) -> ModelIdentity | None:
    found = _MODEL.fullmatch(model(model_id) or "")
    if not found or not found["core"]:
        return None
    parts = re.split(r"[-.]", found["core"])[1:]
    numbers = [int(part) for part in parts if part.isdigit()]
    if numbers[1:] == [0]:
        numbers.pop()
    return ModelIdentity(next(part for part in parts if part.isalpha()), tuple(numbers))


@lru_cache(maxsize=256)
def is_regional(model_id: str) -> bool:
    """Whether the id names one of Bedrock's regional endpoints."""
    found = _MODEL.fullmatch(model(model_id) or "")
    return bool(found and found["region"])


def private_model(value: object) -> str | None:
    """a chosen name that is no public model id; of an ARN, only its last part"""
    if isinstance(value, str) and model(value) == OTHER:
        return chosen_name(bare_model(value))
    return None


def mcp_server(value: object) -> str | None:
    """the server in `mcp__server__tool`, as a chosen name"""
    return _mcp_part(value, 1)


def mcp_tool(value: object) -> str | None:
    """the tool in `mcp__server__tool`, as a chosen name"""
    return _mcp_part(value, 2)


def _mcp_part(value: object, index: int) -> str | None:
    parts = value.split("__", 2) if isinstance(value, str) and value.startswith("mcp__") else []
    return chosen_name(parts[index]) if len(parts) == 3 else None
