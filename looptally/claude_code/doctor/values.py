"""Checks on the variables that the client would see."""

from collections.abc import Iterator
from difflib import get_close_matches

from looptally.claude_code import variables as names
from looptally.claude_code.doctor.finding import Finding
from looptally.claude_code.doctor.routes import PROTOCOLS, expected_signals
from looptally.claude_code.settings import (
    CODE_MODE_CLASH,
    Configuration,
    is_events_only,
    is_tracing,
    tracing_switch,
    wants_code_mode,
)
from looptally.claude_code.variables import REDIRECTS, is_on
from looptally.urls import parse_url

_CONNECT = "Run `looptally setup`, or for another machine's receiver `looptally connect --endpoint URL`."
_SPELLINGS = (
    *names.telemetry_variables("", repository=True),
    *REDIRECTS,
    names.HEADERS,
    names.RESOURCE,
    names.OTHER_TRACES_BETA,
)


def check_values(configuration: Configuration) -> Iterator[Finding]:
    yield from _check_spelling(configuration)
    if not any(map(configuration.get, names.essential_variables(""))):
        yield Finding(
            "problem", f"Claude Code is not set up to send telemetry: {names.TELEMETRY} is not set.", _CONNECT
        )
        return
    if not is_on(configuration.get(names.TELEMETRY)):
        yield _wrong_value(configuration, names.TELEMETRY, "1", "nothing is sent")
    yield from _check_tracing(configuration)
    for signal in expected_signals(configuration):
        yield from _check_signal(configuration, signal)
    yield from _check_extras(configuration)


def _check_tracing(configuration: Configuration) -> Iterator[Finding]:
    switch, leave_off = tracing_switch(configuration), "`looptally connect --events-only`"
    if not is_tracing(configuration) and not is_events_only(configuration):
        finding = _wrong_value(configuration, switch, "1", "no traces are sent")
        yield finding._replace(mend=f"{finding.mend} To do without traces, run {leave_off}.")
    elif is_tracing(configuration) and wants_code_mode(configuration):
        mend = "Ask your administrator to set it to 0." if switch in configuration.managed else f"Run {leave_off}."
        yield Finding("warning", f"{CODE_MODE_CLASH} ({switch} in {configuration.origin(switch)}).", mend)


def _check_spelling(configuration: Configuration) -> Iterator[Finding]:
    for layer in configuration.layers:
        for name in layer.env:
            close = [] if name in _SPELLINGS else get_close_matches(name.upper(), _SPELLINGS, n=1, cutoff=0.88)
            if close and not configuration.get(close[0]):
                yield Finding("warning", f"{name} in {layer.origin} looks misspelt.", f"Rename it to {close[0]}.")


def _check_signal(configuration: Configuration, signal: str) -> Iterator[Finding]:
    if not configuration.exports(signal):
        yield _wrong_value(configuration, names.exporter_variable(signal), "otlp", f"no {signal} are sent")
        return
    protocol_name = configuration.name_for(names.PROTOCOL, signal)
    protocol = configuration.get(protocol_name)
    if protocol not in PROTOCOLS:
        effect = "nothing is sent" if protocol else "older clients send nothing and say nothing"
        yield _wrong_value(configuration, protocol_name, "http/protobuf", effect)
    elif protocol == "grpc":
        yield Finding("warning", "Over grpc, Claude Code never resends a batch that failed.", "Prefer http/protobuf.")
        if configuration.has_headers_helper():
            text = "The headers from otelHeadersHelper are never sent over grpc."
            yield Finding("warning", text, f"Put the token in {names.HEADERS}: `looptally connect --token TOKEN`.")
    endpoint_name = configuration.name_for(names.ENDPOINT, signal)
    if configuration.get(endpoint_name) and not parse_url(configuration.get(endpoint_name)):
        text = f"{endpoint_name} in {configuration.origin(endpoint_name)} is not an http:// or https:// URL."
        yield Finding("problem", text, f"Write it like {names.DEFAULT_ENDPOINT}.")
    elif endpoint_name != names.ENDPOINT:
        text = f"{endpoint_name} in {configuration.origin(endpoint_name)} beats {names.ENDPOINT} for {signal}."
        is_managed = endpoint_name in configuration.managed
        yield Finding(
            "warning",
            text,
            "Only your administrator can change that." if is_managed else "Remove it, unless you mean that.",
        )


def _check_extras(configuration: Configuration) -> Iterator[Finding]:
    for name in names.CONTENT_SWITCHES:
        if is_on(configuration.get(name)) or configuration.get(name).startswith("file:"):
            text = (
                f"{name} is on in {configuration.origin(name)}. looptally drops the content, but the client sends it."
            )
            yield Finding("warning", text, "Set it to 0.")
    elsewhere = names.BETA_ENDPOINT
    if configuration.get(elsewhere) and is_on(configuration.get("ENABLE_BETA_TRACING_DETAILED")):
        text = f"{elsewhere} in {configuration.origin(elsewhere)} takes the logs and traces, with content."
        yield Finding("problem", text, "Remove it.")
    session_id = "OTEL_METRICS_INCLUDE_SESSION_ID"
    if configuration.get(session_id) and not is_on(configuration.get(session_id)):
        text = f"{session_id} is off in {configuration.origin(session_id)}, so no signal names its session."
        yield Finding("warning", text, "Remove it.")


def _wrong_value(configuration: Configuration, name: str, right: str, effect: str) -> Finding:
    layer = configuration.decider(name)
    if layer is None:
        return Finding("problem", f"{name} is not set, so {effect}.", f"Set it to {right}, or run `looptally connect`.")
    mend = f"Ask your administrator to set it to {right}." if layer.scope == "managed" else f"Set it to {right} there."
    return Finding("problem", f"{name} is {layer.env[name]!r} in {layer.origin}, so {effect}.", mend)
