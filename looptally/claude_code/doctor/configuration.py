"""Checks the variables that Claude Code would see: where they are written, their values, and what overrides them."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path

from looptally.claude_code import variables as names
from looptally.claude_code.settings import CODE_MODE_CLASH, Configuration, Layer, file_layer, project_may_set, same_file
from looptally.claude_code.variables import REDIRECTS, TELEMETRY, TRACES_BETA, same_endpoint, shown
from looptally.reports.diagnoses import Health, problem, warning
from looptally.urls import parse_url

_CONNECT = "Run `looptally setup`, or for another machine's receiver `looptally connect --endpoint URL`."
_USUAL_NAMES = names.telemetry_variables("", kept_kinds=["project"])
_SPELLINGS = (*_USUAL_NAMES, *REDIRECTS, names.HEADERS, names.RESOURCE, names.OTHER_TRACES_BETA)


def check_files(configuration: Configuration) -> Iterator[Health]:
    for layer in configuration.layers:
        yield from _check_layer(configuration, layer)
    user_file, shell = configuration.user_file, configuration.shell.env
    read = [Path(layer.origin) for layer in configuration.layers if layer.scope != "shell"]
    for path in (user_file.with_name("settings.local.json"), Path.home() / ".claude" / "settings.json"):
        if not any(same_file(path, other) for other in read) and _telemetry_names(file_layer("user", path).env):
            text = f"{path} has telemetry variables, but Claude Code does not read that file here."
            yield warning(text, f"Move them to {user_file}.")
    for name in _telemetry_names(shell):
        if (value := configuration.get(name)) != shell[name] and not configuration.locker(name):
            change = f"{name} is {shown(name, value)!r}, not {shown(name, shell[name])!r}"
            text = f"{configuration.origin(name)} overrides the shell: {change}."
            yield warning(text, "Change it in that file, or stop setting it in the shell.")


def _check_layer(configuration: Configuration, layer: Layer) -> Iterator[Health]:
    if layer.fault:
        yield problem(f"{layer.fault}, so Claude Code cannot use it.", "Mend the file.")
    remedy = "Remove that, and run `looptally connect` to write the right block."
    if "telemetry" in layer.document:
        yield warning(f'{layer.origin} has a "telemetry" block, but Claude Code reads only "env".', remedy)
    if stray := _telemetry_names(layer.document):
        yield warning(f'{layer.origin} has {", ".join(stray)} outside "env", where it does nothing.', remedy)
    reserved = [name for name in _telemetry_names(layer.env) if not project_may_set(name, layer.env[name])]
    if layer.scope == "project" and reserved:
        text = f"{layer.origin} sets {', '.join(reserved)}. Current clients ignore that in a project; older ones obey."
        yield warning(text, f"Move them to {configuration.user_file}.")
    for name in layer.env:
        close = [] if name in _SPELLINGS else get_close_matches(name.upper(), _SPELLINGS, n=1, cutoff=0.88)
        if close and not configuration.get(close[0]):
            yield warning(f"{name} in {layer.origin} looks misspelt.", f"Rename it to {close[0]}.")


def _telemetry_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith("OTEL_") or name in (TELEMETRY, TRACES_BETA)]


def check_values(configuration: Configuration) -> Iterator[Health]:
    if not any(map(configuration.get, names.essential_variables(""))):
        yield problem(f"Claude Code is not set up to send telemetry: {TELEMETRY} is not set.", _CONNECT)
        return
    if not configuration.is_on(TELEMETRY):
        yield _wrong_value(configuration, TELEMETRY, "1", "nothing is sent")
    yield from _check_tracing(configuration)
    for signal in configuration.expected_signals():
        yield from _check_signal(configuration, signal)
    yield from _check_extras(configuration)


def _check_tracing(configuration: Configuration) -> Iterator[Health]:
    switch, leave_off = configuration.tracing_switch(), "`looptally connect --events-only`"
    if not configuration.is_on(switch) and not configuration.is_events_only():
        finding = _wrong_value(configuration, switch, "1", "no traces are sent")
        yield finding._replace(remedy=f"{finding.remedy} To do without traces, run {leave_off}.")
    elif configuration.is_on(switch) and configuration.wants_code_mode():
        remedy = "Ask your administrator to set it to 0." if switch in configuration.managed else f"Run {leave_off}."
        yield warning(f"{CODE_MODE_CLASH} ({switch} in {configuration.origin(switch)}).", remedy)


def _check_signal(configuration: Configuration, signal: str) -> Iterator[Health]:
    if not configuration.exports(signal):
        yield _wrong_value(configuration, names.exporter_variable(signal), "otlp", f"no {signal} are sent")
        return
    protocol_name = configuration.name_for(names.PROTOCOL, signal)
    protocol = configuration.get(protocol_name)
    if protocol not in names.PROTOCOLS:
        effect = "nothing is sent" if protocol else "older clients send nothing and say nothing"
        yield _wrong_value(configuration, protocol_name, "http/protobuf", effect)
    elif protocol == "grpc":
        yield warning("Over grpc, Claude Code never resends a batch that failed.", "Prefer http/protobuf.")
        if configuration.has_headers_helper():
            text = "The headers from otelHeadersHelper are never sent over grpc."
            yield warning(text, f"Put the token in {names.HEADERS}: `looptally connect --token TOKEN`.")
    name = configuration.name_for(names.ENDPOINT, signal)
    subject = f"{name} in {configuration.origin(name)}"
    if configuration.get(name) and not parse_url(configuration.get(name)):
        yield problem(f"{subject} is not an http:// or https:// URL.", f"Write it like {names.DEFAULT_ENDPOINT}.")
    elif name != names.ENDPOINT:
        is_managed = name in configuration.managed
        remedy = "Only your administrator can change that." if is_managed else "Remove it, unless you mean that."
        yield warning(f"{subject} beats {names.ENDPOINT} for {signal}.", remedy)


def _check_extras(configuration: Configuration) -> Iterator[Health]:
    for name in names.CONTENT_SWITCHES:
        if configuration.is_on(name) or configuration.get(name).startswith("file:"):
            text = f"{name} is on in {configuration.origin(name)}."
            yield warning(f"{text} looptally drops the content, but the client sends it.", "Set it to 0.")
    elsewhere = names.BETA_ENDPOINT
    if configuration.get(elsewhere) and configuration.is_on("ENABLE_BETA_TRACING_DETAILED"):
        text = f"{elsewhere} in {configuration.origin(elsewhere)} takes the logs and traces, with content."
        yield problem(text, "Remove it.")
    session_id = "OTEL_METRICS_INCLUDE_SESSION_ID"
    if configuration.get(session_id) and not configuration.is_on(session_id):
        text = f"{session_id} is off in {configuration.origin(session_id)}, so no signal names its session."
        yield warning(text, "Remove it.")


def _wrong_value(configuration: Configuration, name: str, right: str, effect: str) -> Health:
    layer = configuration.decider(name)
    if layer is None:
        return problem(f"{name} is not set, so {effect}.", f"Set it to {right}, or run `looptally connect`.")
    is_managed = layer.scope == "managed"
    remedy = f"Ask your administrator to set it to {right}." if is_managed else f"Set it to {right} there."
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
