"""The environment variables that make Claude Code send its telemetry to a receiver."""

import shlex

DEFAULT_ENDPOINT = "http://127.0.0.1:4318"
SIGNALS = ("traces", "logs", "metrics")

TELEMETRY = "CLAUDE_CODE_ENABLE_TELEMETRY"
TRACES_BETA = "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA"
PROTOCOL = "OTEL_EXPORTER_OTLP_PROTOCOL"
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
HEADERS = "OTEL_EXPORTER_OTLP_HEADERS"
RESOURCE = "OTEL_RESOURCE_ATTRIBUTES"
CONTENT_SWITCHES = (
    "OTEL_LOG_USER_PROMPTS",
    "OTEL_LOG_ASSISTANT_RESPONSES",
    "OTEL_LOG_TOOL_DETAILS",
    "OTEL_LOG_TOOL_CONTENT",
    "OTEL_LOG_RAW_API_BODIES",
    "OTEL_LOG_MANAGED_SETTINGS",
)


def exporter_variable(signal: str) -> str:
    return f"OTEL_{signal.upper()}_EXPORTER"


def for_signal(variable: str, signal: str) -> str:
    """Name the form of PROTOCOL, ENDPOINT or HEADERS that applies to one signal and beats the general one."""
    return variable.replace("_OTLP_", f"_OTLP_{signal.upper()}_")


def essential_variables(endpoint: str) -> dict[str, str]:
    """Return the fewest variables with which every client version sends all three signals."""
    return {
        TELEMETRY: "1",
        TRACES_BETA: "1",
        **{exporter_variable(signal): "otlp" for signal in SIGNALS},
        # Over gRPC the client never resends a batch, and with no protocol older clients send nothing.
        PROTOCOL: "http/protobuf",
        ENDPOINT: endpoint,
    }


def connection_advice(endpoint: str, *, needs_token: bool) -> tuple[str, list[str]]:
    """Return the `connect` command for a receiver, and the shell lines that do the same for one session."""
    variables, connect = essential_variables(endpoint), "looptally connect"
    if endpoint != DEFAULT_ENDPOINT:
        connect += f" --endpoint {shlex.quote(endpoint)}"
    if needs_token:
        variables[HEADERS] = "Authorization=Bearer TOKEN"
        connect += " --token TOKEN"
    return connect, [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def telemetry_variables(endpoint: str, token: str | None = None) -> dict[str, str]:
    """Return the essential variables, the token's header, and every content switch turned off."""
    header = {HEADERS: f"Authorization=Bearer {token}"} if token else {}
    return essential_variables(endpoint) | header | dict.fromkeys(CONTENT_SWITCHES, "0")
