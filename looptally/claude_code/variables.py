"""The environment variables that make Claude Code send its telemetry to a receiver."""

import re
import shlex
from collections.abc import Collection, Mapping

from looptally.config import HTTP_PORT, local_address
from looptally.urls import base_url
from mapping.model.errors import UserError

DEFAULT_ENDPOINT = local_address(HTTP_PORT)
SIGNALS = ("traces", "logs", "metrics")
PROTOCOLS = ("http/protobuf", "http/json", "grpc")

TELEMETRY = "CLAUDE_CODE_ENABLE_TELEMETRY"
TRACES_BETA = "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA"
OTHER_TRACES_BETA = "ENABLE_ENHANCED_TELEMETRY_BETA"
BETA_ENDPOINT = "BETA_TRACING_ENDPOINT"
CODE_MODE = "CLAUDE_CODE_EXPERIMENTAL_CODE_MODE"
PROTOCOL = "OTEL_EXPORTER_OTLP_PROTOCOL"
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
HEADERS = "OTEL_EXPORTER_OTLP_HEADERS"
CREDENTIALS = (HEADERS, "OTEL_EXPORTER_OTLP_CLIENT_KEY", "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE")
HEADERS_HELPER = "otelHeadersHelper"  # a setting beside "env", not a variable
RESOURCE = "OTEL_RESOURCE_ATTRIBUTES"
ENTRYPOINT = "OTEL_METRICS_INCLUDE_ENTRYPOINT"  # despite its name, it also marks spans and log events
REPOSITORY = "OTEL_METRICS_INCLUDE_REPOSITORY"  # likewise
CONTENT_SWITCHES = (
    "OTEL_LOG_USER_PROMPTS",
    "OTEL_LOG_ASSISTANT_RESPONSES",
    "OTEL_LOG_TOOL_DETAILS",
    "OTEL_LOG_TOOL_CONTENT",
    "OTEL_LOG_RAW_API_BODIES",
    "OTEL_LOG_MANAGED_SETTINGS",
)
_TOKEN = re.compile(r"[^\s,;%]+")
_PASSWORD_OR_QUERY = re.compile(r"[^/]*@|\?.*")


def is_on(value: str) -> bool:
    return value.strip().lower() in ("1", "true", "yes", "on")


def is_off(value: str) -> bool:
    return value.strip().lower() in ("0", "false", "no", "off")


def exporter_variable(signal: str) -> str:
    return f"OTEL_{signal.upper()}_EXPORTER"


def for_signal(variable: str, signal: str) -> str:
    """Name the form of PROTOCOL, ENDPOINT or a credential that applies to one signal and beats the general one."""
    return variable.replace("_OTLP_", f"_OTLP_{signal.upper()}_")


def for_each_signal(*variables: str) -> list[str]:
    return [for_signal(variable, signal) for variable in variables for signal in SIGNALS]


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


def connection_advice(endpoint: str, *, needs_token: bool, keeps_projects: bool = False) -> tuple[str, list[str]]:
    """Return the `connect` command for a receiver, and the shell lines that do the same for one session."""
    variables, connect = essential_variables(endpoint), "looptally connect"
    if endpoint != DEFAULT_ENDPOINT:
        connect += f" --endpoint {shlex.quote(endpoint)}"
    if needs_token:
        variables[HEADERS] = "Authorization=Bearer TOKEN"
        connect += " --token TOKEN"
    if keeps_projects:
        variables[REPOSITORY] = "true"
        connect += " --keep project"
    return connect, [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def telemetry_variables(
    endpoint: str, token: str | None = None, kept_kinds: Collection[str] = (), *, events_only: bool = False
) -> dict[str, str]:
    """Return the essential variables, the token's header, the switches for names, and every content switch off."""
    if token and not (_TOKEN.fullmatch(token) and token.isascii() and token.isprintable()):
        raise UserError(f"{HEADERS} cannot carry this token: use printable ASCII with no space, comma, ; or %")
    # Turned off rather than left out, so that the values beat an earlier connection and the shell.
    no_traces = {TRACES_BETA: "0", exporter_variable("traces"): "none"} if events_only else {}
    header = {HEADERS: f"Authorization=Bearer {token}"} if token else {}
    repository = {REPOSITORY: "true"} if "project" in kept_kinds else {}
    no_content = dict.fromkeys(CONTENT_SWITCHES, "0")
    return essential_variables(endpoint) | no_traces | header | {ENTRYPOINT: "true"} | repository | no_content


# A signal's own variable beats the general one, and BETA_ENDPOINT sends logs and traces elsewhere.
REDIRECTS = (*for_each_signal(ENDPOINT, PROTOCOL, HEADERS), BETA_ENDPOINT)


def checked_endpoint(text: str) -> str:
    endpoint = base_url(text, "--endpoint")
    if endpoint.endswith(tuple(f"/v1/{signal}" for signal in SIGNALS)):
        raise UserError("leave /v1/… off --endpoint: Claude Code adds that part itself")
    return endpoint


def same_endpoint(one: str, other: str) -> bool:
    return len({text.rstrip("/").replace("//localhost", "//127.0.0.1") for text in (one, other)}) == 1


def foreign_variables(env: Mapping[str, str], endpoint: str) -> list[str]:
    """Name the variables that would divert a signal from the endpoint, or hand it another receiver's credentials."""
    names = list(REDIRECTS) if same_endpoint(env.get(ENDPOINT, ""), endpoint) else [*REDIRECTS, HEADERS]
    return [name for name in names if env.get(name)]


def shown(name: str, value: str) -> str:
    """Return a variable's value without the parts that may be secret."""
    if "HEADERS" in name and value:
        return "(hidden)"
    return _PASSWORD_OR_QUERY.sub("", value) if "ENDPOINT" in name else value
