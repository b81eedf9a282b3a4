"""The attributes that counting (`storage.ledger`) reads, by name and with their types."""

from collections.abc import Mapping

from msgspec import Struct, convert, field

from mapping.model import keys


class Fields(Struct, frozen=True, gc=False):
    """None is an attribute that the record does not have."""

    session: str | None = field(default=None, name=keys.SESSION)
    request_id: str | None = field(default=None, name=keys.REQUEST_ID)
    message_id: str | None = field(default=None, name=keys.MESSAGE_ID)
    prompt_id: str | None = field(default=None, name=keys.PROMPT_ID)
    line_id: str | None = field(default=None, name=keys.LINE_ID)
    record_id: str | None = field(default=None, name=keys.RECORD_ID)
    process: str | None = field(default=None, name=keys.INSTANCE)
    sequence: int | None = field(default=None, name=keys.SEQUENCE)
    outcome: str | None = field(default=None, name=keys.OUTCOME)
    error_type: str | None = field(default=None, name=keys.ERROR_TYPE)
    limit: str | None = field(default=None, name=keys.LIMIT)
    duration_ms: int | None = field(default=None, name=keys.DURATION)
    intended_type: str | None = field(default=None, name=keys.INTENDED_TYPE)
    entrypoint: str | None = field(default=None, name=keys.ENTRYPOINT)
    host_app: str | None = field(default=None, name=keys.HOST_APP)

    # Requests
    request_model: str | None = field(default=None, name=keys.REQUEST_MODEL)
    response_model: str | None = field(default=None, name=keys.RESPONSE_MODEL)
    query_source: str | None = field(default=None, name=keys.QUERY_SOURCE)
    input: int | None = field(default=None, name=keys.INPUT)
    uncached_input: int | None = field(default=None, name=keys.UNCACHED_INPUT)
    cache_read: int | None = field(default=None, name=keys.CACHE_READ)
    cache_write: int | None = field(default=None, name=keys.CACHE_WRITE)
    cache_write_1h: int | None = field(default=None, name=keys.CACHE_WRITE_1H)
    cache_ttl: str | None = field(default=None, name=keys.CACHE_TTL)
    output: int | None = field(default=None, name=keys.OUTPUT)
    largest_pass: int | None = field(default=None, name=keys.LARGEST_PASS)
    first_pass_read: int | None = field(default=None, name=keys.FIRST_PASS_READ)
    web_searches: int | None = field(default=None, name=keys.WEB_SEARCHES)
    cost: str | None = field(default=None, name=keys.COST)
    speed: str | None = field(default=None, name=keys.SPEED)
    effort: str | None = field(default=None, name=keys.EFFORT)
    region: str | None = field(default=None, name=keys.REGION)
    stop_reason: str | None = field(default=None, name=keys.STOP_REASON)
    status_code: int | None = field(default=None, name=keys.STATUS_CODE)
    attempts: int | None = field(default=None, name=keys.ATTEMPTS)
    first_token_ms: int | None = field(default=None, name=keys.FIRST_TOKEN)
    part_of: str | None = field(default=None, name=keys.PART_OF)
    follows: str | None = field(default=None, name=keys.FOLLOWS)
    after_compaction: bool = field(default=False, name=keys.AFTER_COMPACTION)
    cache_miss: str | None = field(default=None, name=keys.CACHE_MISS)
    retry_reason: str | None = field(default=None, name=keys.RETRY_REASON)
    retry_ms: int | None = field(default=None, name=keys.RETRY_TIME)
    may_be_several: bool = field(default=False, name=keys.MAY_BE_SEVERAL)
    asked_tool_ids: tuple[str, ...] = field(default=(), name=keys.ASKED_TOOL_IDS)
    asked_tools: tuple[str, ...] = field(default=(), name=keys.ASKED_TOOLS)

    # Tools and subagents
    tool: str | None = field(default=None, name=keys.TOOL)
    tool_use_id: str | None = field(default=None, name=keys.TOOL_CALL_ID)
    result_size: int | None = field(default=None, name=keys.RESULT_SIZE)
    command_class: str | None = field(default=None, name=keys.COMMAND_CLASS)
    hook_event: str | None = field(default=None, name=keys.HOOK_EVENT)
    failed_hooks: int | None = field(default=None, name=keys.FAILED_HOOKS)
    decided_by: str | None = field(default=None, name=keys.DECIDED_BY)
    agent_id: str | None = field(default=None, name=keys.AGENT_ID)
    agent_type: str | None = field(default=None, name=keys.AGENT_TYPE)
    launched_by: str | None = field(default=None, name=keys.LAUNCHED_BY)
    launched_agent: str | None = field(default=None, name=keys.LAUNCHED_AGENT)
    resumed_at_ms: int | None = field(default=None, name=keys.RESUMED_AT)

    # Turns and their files
    command: str | None = field(default=None, name=keys.COMMAND)
    command_source: str | None = field(default=None, name=keys.COMMAND_SOURCE)
    delivery: str | None = field(default=None, name=keys.DELIVERY)
    prompt_length: int | None = field(default=None, name=keys.PROMPT_LENGTH)
    active_ms: int | None = field(default=None, name=keys.ACTIVE_TIME)
    turn_outcome: str | None = field(default=None, name=keys.TURN_OUTCOME)
    turn_id: str | None = field(default=None, name=keys.TURN_ID)
    turn_kind: str | None = field(default=None, name=keys.TURN_KIND)
    transcript_prompt_id: str | None = field(default=None, name=keys.TRANSCRIPT_PROMPT_ID)
    file_start_ms: int | None = field(default=None, name=keys.FILE_START)
    is_copy: bool = field(default=False, name=keys.IS_COPY)
    is_relayed: bool = field(default=False, name=keys.IS_RELAYED)

    # Kept names
    model_name: str | None = field(default=None, name=keys.MODEL_NAME)
    agent_name: str | None = field(default=None, name=keys.AGENT_NAME)
    skill: str | None = field(default=None, name=keys.SKILL)
    mcp_server: str | None = field(default=None, name=keys.MCP_SERVER)


def fields_of(attributes: Mapping[str, object]) -> Fields:
    return convert(attributes, Fields)
