"""Checks on the variables that the client would see, and the routes that its signals would take."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from looptally.client import variables as names
from looptally.client.destination import REDIRECTS, parse_url
from looptally.client.doctor.finding import Finding
from looptally.client.settings import Configuration

PROTOCOLS = ("http/protobuf", "http/json", "grpc")

_CONNECT = "Run `looptally connect`."
_OTHER_TRACES_BETA = "ENABLE_ENHANCED_TELEMETRY_BETA"
_SPELLINGS = (*names.telemetry_variables(""), *REDIRECTS, names.HEADERS, names.RESOURCE, _OTHER_TRACES_BETA)


class Route(NamedTuple):
    signal: str
    protocol: str
    url: SplitResult
    headers: dict[str, str]
    authorities: str  # a file of certificates that the client trusts, or empty


def is_on(value: str) -> bool:
    return value.strip().lower() in ("1", "true", "yes", "on")


def check_values(configuration: Configuration) -> Iterator[Finding]:
    yield from _check_spelling(configuration)
    if not any(map(configuration.get, names.essential_variables(""))):
        yield Finding(
            "problem", f"Claude Code is not set up to send telemetry: {names.TELEMETRY} is not set.", _CONNECT
        )
        return
    if not is_on(configuration.get(names.TELEMETRY)):
        yield _wrong_value(configuration, names.TELEMETRY, "1", "nothing is sent")
    if not is_on(configuration.get(names.TRACES_BETA)) and not is_on(configuration.get(_OTHER_TRACES_BETA)):
        yield _wrong_value(configuration, names.TRACES_BETA, "1", "no traces are sent")
    for signal in names.SIGNALS:
        yield from _check_signal(configuration, signal)
    yield from _check_extras(configuration)


def routes(configuration: Configuration) -> Iterator[Route]:
    """Yield a route for each signal that the client would try to send."""
    for signal in names.SIGNALS if is_on(configuration.get(names.TELEMETRY)) else ():
        protocol = configuration.get(_name_for(configuration, names.PROTOCOL, signal)) or "http/protobuf"
        endpoint_name = _name_for(configuration, names.ENDPOINT, signal)
        endpoint = configuration.get(endpoint_name) or f"http://localhost:{4317 if protocol == 'grpc' else 4318}"
        if protocol != "grpc" and endpoint_name == names.ENDPOINT:
            endpoint = f"{endpoint.rstrip('/')}/v1/{signal}"
        if _is_exported(configuration, signal) and protocol in PROTOCOLS and (url := parse_url(endpoint)):
            authorities = configuration.get(authorities_variable(protocol))
            yield Route(signal, protocol, url, _headers(configuration, signal), authorities)


def authorities_variable(protocol: str) -> str:
    return "OTEL_EXPORTER_OTLP_CERTIFICATE" if protocol == "grpc" else "NODE_EXTRA_CA_CERTS"


def _check_spelling(configuration: Configuration) -> Iterator[Finding]:
    for layer in configuration.layers:
        for name in layer.env:
            close = [] if name in _SPELLINGS else get_close_matches(name.upper(), _SPELLINGS, n=1, cutoff=0.88)
            if close and not configuration.get(close[0]):
                yield Finding("warning", f"{name} in {layer.place} looks misspelt.", f"Rename it to {close[0]}.")


def _check_signal(configuration: Configuration, signal: str) -> Iterator[Finding]:
    if not _is_exported(configuration, signal):
        yield _wrong_value(configuration, names.exporter_variable(signal), "otlp", f"no {signal} are sent")
        return
    protocol_name = _name_for(configuration, names.PROTOCOL, signal)
    protocol = configuration.get(protocol_name)
    if protocol not in PROTOCOLS:
        effect = "nothing is sent" if protocol else "older clients send nothing and say nothing"
        yield _wrong_value(configuration, protocol_name, "http/protobuf", effect)
    elif protocol == "grpc":
        yield Finding("warning", "Over grpc, Claude Code never resends a batch that failed.", "Prefer http/protobuf.")
        if has_headers_helper(configuration):
            text = "The headers from otelHeadersHelper are never sent over grpc."
            yield Finding("warning", text, f"Put the token in {names.HEADERS}: `looptally connect --token TOKEN`.")
    endpoint_name = _name_for(configuration, names.ENDPOINT, signal)
    if configuration.get(endpoint_name) and not parse_url(configuration.get(endpoint_name)):
        text = f"{endpoint_name} in {configuration.place(endpoint_name)} is not an http:// or https:// URL."
        yield Finding("problem", text, f"Write it like {names.DEFAULT_ENDPOINT}.")
    elif endpoint_name != names.ENDPOINT:
        text = f"{endpoint_name} in {configuration.place(endpoint_name)} beats {names.ENDPOINT} for {signal}."
        yield Finding("warning", text, "Remove it, unless you mean that.")


def _check_extras(configuration: Configuration) -> Iterator[Finding]:
    for name in names.CONTENT_SWITCHES:
        if is_on(configuration.get(name)) or configuration.get(name).startswith("file:"):
            text = f"{name} is on in {configuration.place(name)}. looptally drops the content, but the client sends it."
            yield Finding("warning", text, "Set it to 0.")
    elsewhere = "BETA_TRACING_ENDPOINT"
    if configuration.get(elsewhere) and is_on(configuration.get("ENABLE_BETA_TRACING_DETAILED")):
        text = f"{elsewhere} in {configuration.place(elsewhere)} takes the logs and traces, with content."
        yield Finding("problem", text, "Remove it.")
    session_id = "OTEL_METRICS_INCLUDE_SESSION_ID"
    if configuration.get(session_id) and not is_on(configuration.get(session_id)):
        text = f"{session_id} is off in {configuration.place(session_id)}, so no signal names its session."
        yield Finding("warning", text, "Remove it.")


def _wrong_value(configuration: Configuration, name: str, right: str, effect: str) -> Finding:
    layer = configuration.decider(name)
    if layer is None:
        return Finding("problem", f"{name} is not set, so {effect}.", f"Set it to {right}, or run `looptally connect`.")
    mend = f"Ask your administrator to set it to {right}." if layer.scope == "managed" else f"Set it to {right} there."
    return Finding("problem", f"{name} is {layer.env[name]!r} in {layer.place}, so {effect}.", mend)


def _is_exported(configuration: Configuration, signal: str) -> bool:
    return "otlp" in map(str.strip, configuration.get(names.exporter_variable(signal)).split(","))


def _name_for(configuration: Configuration, general: str, signal: str) -> str:
    specific = names.for_signal(general, signal)
    return specific if configuration.get(specific) else general


def _headers(configuration: Configuration, signal: str) -> dict[str, str]:
    text = ",".join(map(configuration.get, (names.HEADERS, names.for_signal(names.HEADERS, signal))))
    pairs = (pair.split("=", 1) for pair in text.split(",") if "=" in pair)
    return {name.strip().lower(): unquote(value.strip()) for name, value in pairs}


def has_headers_helper(configuration: Configuration) -> bool:
    return any("otelHeadersHelper" in layer.document for layer in configuration.layers)
