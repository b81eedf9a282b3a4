"""Checks the variables that Claude Code would see: where they are written, their values, and what overrides them."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path

from looptally.claude_code import variables as names
from looptally.claude_code.doctor.routes import PROTOCOLS, Route, expected_signals
from looptally.claude_code.settings import (
    CODE_MODE_CLASH,
    Configuration,
    Layer,
    file_layer,
    is_events_only,
    is_tracing,
    may_set_freely,
    same_file,
    tracing_switch,
    turns_off,
    wants_code_mode,
)
from looptally.claude_code.variables import REDIRECTS, TELEMETRY, TRACES_BETA, is_on, same_endpoint, shown
from looptally.reports.diagnoses import Health, problem, warning
from looptally.urls import is_loopback, parse_url

_CONNECT = "Run `looptally setup`, or for another machine's receiver `looptally connect --endpoint URL`."
_SPELLINGS = (
    *names.telemetry_variables("", kept_kinds=["project"]),
    *REDIRECTS,
    names.HEADERS,
    names.RESOURCE,
    names.OTHER_TRACES_BETA,
)
# Over gRPC the client reads only the lower-case names. Over HTTP it never takes a proxy to loopback.
_GRPC_PROXIES = ("grpc_proxy", "https_proxy", "http_proxy")


def check_files(configuration: Configuration) -> Iterator[Health]:
    for layer in configuration.layers:
        if layer.fault:
            yield problem(f"{layer.fault}, so Claude Code cannot use it.", "Mend the file.")
        yield from _check_shape(layer)
        if layer.scope == "project" and (ignored := _ignored_in_project(layer)):
            yield warning(
                f"{layer.origin} sets {', '.join(ignored)}. Current clients ignore that in a project; older ones obey.",
                f"Move them to {configuration.user_file}.",
            )
    yield from _check_unread_files(configuration)
    yield from _check_overrides(configuration)


def _ignored_in_project(layer: Layer) -> list[str]:
    names = _telemetry_names(layer.env)
    return [name for name in names if not may_set_freely(name) and not turns_off(name, layer.env[name])]


def _check_shape(layer: Layer) -> Iterator[Health]:
    remedy = "Remove that, and run `looptally connect` to write the right block."
    if "telemetry" in layer.document:
        yield warning(f'{layer.origin} has a "telemetry" block, but Claude Code reads only "env".', remedy)
    if stray := _telemetry_names(layer.document):
        yield warning(f'{layer.origin} has {", ".join(stray)} outside "env", where it does nothing.', remedy)


def _check_unread_files(configuration: Configuration) -> Iterator[Health]:
    user_file = configuration.user_file
    read = [Path(layer.origin) for layer in configuration.layers if layer.scope != "shell"]
    for path in (user_file.with_name("settings.local.json"), Path.home() / ".claude" / "settings.json"):
        if not any(same_file(path, other) for other in read) and _telemetry_names(file_layer("user", path).env):
            yield warning(
                f"{path} has telemetry variables, but Claude Code does not read that file here.",
                f"Move them to {user_file}.",
            )


def _check_overrides(configuration: Configuration) -> Iterator[Health]:
    shell = configuration.shell.env
    for name in _telemetry_names(shell):
        if (value := configuration.get(name)) != shell[name] and not configuration.locker(name):
            yield warning(
                f"{configuration.origin(name)} overrides the shell: {name} is {shown(name, value)!r}, "
                f"not {shown(name, shell[name])!r}.",
                "Change it in that file, or stop setting it in the shell.",
            )


def _telemetry_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith("OTEL_") or name in (TELEMETRY, TRACES_BETA)]


def check_values(configuration: Configuration) -> Iterator[Health]:
    yield from _check_spelling(configuration)
    if not any(map(configuration.get, names.essential_variables(""))):
        yield problem(f"Claude Code is not set up to send telemetry: {names.TELEMETRY} is not set.", _CONNECT)
        return
    if not is_on(configuration.get(names.TELEMETRY)):
        yield _wrong_value(configuration, names.TELEMETRY, "1", "nothing is sent")
    yield from _check_tracing(configuration)
    for signal in expected_signals(configuration):
        yield from _check_signal(configuration, signal)
    yield from _check_extras(configuration)


def _check_tracing(configuration: Configuration) -> Iterator[Health]:
    switch, leave_off = tracing_switch(configuration), "`looptally connect --events-only`"
    if not is_tracing(configuration) and not is_events_only(configuration):
        finding = _wrong_value(configuration, switch, "1", "no traces are sent")
        yield finding._replace(remedy=f"{finding.remedy} To do without traces, run {leave_off}.")
    elif is_tracing(configuration) and wants_code_mode(configuration):
        remedy = "Ask your administrator to set it to 0." if switch in configuration.managed else f"Run {leave_off}."
        yield warning(f"{CODE_MODE_CLASH} ({switch} in {configuration.origin(switch)}).", remedy)


def _check_spelling(configuration: Configuration) -> Iterator[Health]:
    for layer in configuration.layers:
        for name in layer.env:
            close = [] if name in _SPELLINGS else get_close_matches(name.upper(), _SPELLINGS, n=1, cutoff=0.88)
            if close and not configuration.get(close[0]):
                yield warning(f"{name} in {layer.origin} looks misspelt.", f"Rename it to {close[0]}.")


def _check_signal(configuration: Configuration, signal: str) -> Iterator[Health]:
    if not configuration.exports(signal):
        yield _wrong_value(configuration, names.exporter_variable(signal), "otlp", f"no {signal} are sent")
        return
    protocol_name = configuration.name_for(names.PROTOCOL, signal)
    protocol = configuration.get(protocol_name)
    if protocol not in PROTOCOLS:
        effect = "nothing is sent" if protocol else "older clients send nothing and say nothing"
        yield _wrong_value(configuration, protocol_name, "http/protobuf", effect)
    elif protocol == "grpc":
        yield warning("Over grpc, Claude Code never resends a batch that failed.", "Prefer http/protobuf.")
        if configuration.has_headers_helper():
            text = "The headers from otelHeadersHelper are never sent over grpc."
            yield warning(text, f"Put the token in {names.HEADERS}: `looptally connect --token TOKEN`.")
    endpoint_name = configuration.name_for(names.ENDPOINT, signal)
    if configuration.get(endpoint_name) and not parse_url(configuration.get(endpoint_name)):
        text = f"{endpoint_name} in {configuration.origin(endpoint_name)} is not an http:// or https:// URL."
        yield problem(text, f"Write it like {names.DEFAULT_ENDPOINT}.")
    elif endpoint_name != names.ENDPOINT:
        text = f"{endpoint_name} in {configuration.origin(endpoint_name)} beats {names.ENDPOINT} for {signal}."
        is_managed = endpoint_name in configuration.managed
        yield warning(
            text,
            "Only your administrator can change that." if is_managed else "Remove it, unless you mean that.",
        )


def _check_extras(configuration: Configuration) -> Iterator[Health]:
    for name in names.CONTENT_SWITCHES:
        if is_on(configuration.get(name)) or configuration.get(name).startswith("file:"):
            text = (
                f"{name} is on in {configuration.origin(name)}. looptally drops the content, but the client sends it."
            )
            yield warning(text, "Set it to 0.")
    elsewhere = names.BETA_ENDPOINT
    if configuration.get(elsewhere) and is_on(configuration.get("ENABLE_BETA_TRACING_DETAILED")):
        text = f"{elsewhere} in {configuration.origin(elsewhere)} takes the logs and traces, with content."
        yield problem(text, "Remove it.")
    session_id = "OTEL_METRICS_INCLUDE_SESSION_ID"
    if configuration.get(session_id) and not is_on(configuration.get(session_id)):
        text = f"{session_id} is off in {configuration.origin(session_id)}, so no signal names its session."
        yield warning(text, "Remove it.")


def _wrong_value(configuration: Configuration, name: str, right: str, effect: str) -> Health:
    layer = configuration.decider(name)
    if layer is None:
        return problem(f"{name} is not set, so {effect}.", f"Set it to {right}, or run `looptally connect`.")
    remedy = (
        f"Ask your administrator to set it to {right}." if layer.scope == "managed" else f"Set it to {right} there."
    )
    return problem(f"{name} is {layer.env[name]!r} in {layer.origin}, so {effect}.", remedy)


def check_lock(configuration: Configuration) -> Iterator[Health]:
    for name in (names.ENDPOINT, *REDIRECTS):
        locker = configuration.locker(name)
        own = [layer for layer in configuration.layers if layer.scope in ("shell", "user") and layer.env.get(name)]
        if locker is None or not own:
            continue
        managed, value, in_force = configuration.managed[locker], own[-1].env[name], configuration.get(name)
        text = f"{managed.origin} sets {locker}, so Claude Code ignores {name} in {own[-1].origin}"
        if name == names.ENDPOINT and not in_force:
            if not same_endpoint(value, names.DEFAULT_ENDPOINT):
                remedy = "Ask your administrator to set the endpoint there. Without one, the client sends to localhost."
                yield problem(f"{text}, and sends nothing to {shown(name, value)}.", remedy)
        elif not same_endpoint(value, in_force):
            yield warning(f"{text}.", "Remove it, or ask your administrator.")


def check_proxy(configuration: Configuration, route: Route) -> Iterator[Health]:
    proxy = next(filter(configuration.get, _GRPC_PROXIES), None)
    exempt = (configuration.get("no_grpc_proxy") or configuration.get("no_proxy")).split(",")
    if proxy and route.protocol == "grpc" and is_loopback(route.url.hostname) and route.url.hostname not in exempt:
        text = f"Over grpc, Claude Code sends even to {route.url.hostname} through {proxy}; these checks do not."
        yield warning(text, f"Add {route.url.hostname} to no_proxy (lower case), or use http/protobuf.")
