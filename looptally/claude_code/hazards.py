"""What a user should know before looptally changes the client's variables, above all under managed settings."""

from collections.abc import Iterator, Mapping

from looptally.claude_code import variables as names
from looptally.claude_code.settings import CODE_MODE_CLASH, Configuration, Layer, Scope
from looptally.claude_code.variables import REDIRECTS, foreign_variables, same_endpoint, shown
from looptally.urls import is_loopback, parse_url


def hazards(configuration: Configuration, user_env: Mapping[str, str], wanted: Mapping[str, str]) -> Iterator[str]:
    shell, endpoint = configuration.shell.env, wanted[names.ENDPOINT]
    old_endpoints = {name: user_env[name] for name in REDIRECTS if "ENDPOINT" in name and user_env.get(name)}
    old_endpoints[names.ENDPOINT] = user_env.get(names.ENDPOINT) or shell.get(names.ENDPOINT) or endpoint
    for name, old in old_endpoints.items():
        if not same_endpoint(old, endpoint):
            yield f"this replaces another endpoint: {shown(name, old)} ({name}) will no longer get the telemetry"

    if kept := [name for name in foreign_variables(shell, endpoint) if name not in wanted]:
        yield f"the shell sets {', '.join(kept)}, which will still apply; unset what is meant for another receiver"
    yield from client_warnings(configuration, wanted)
    sends_token = names.HEADERS in wanted
    if sends_token and not configuration.managed_value(names.HEADERS) and any(diversions(configuration, endpoint)):
        yield "your token goes to that managed endpoint too"
    for name, value in pinned(wanted).items():
        if (layer := configuration.decider(name)) and layer.scope == "project" and _differ(layer.env[name], value):
            yield overruled(name, layer)

    url = parse_url(endpoint)
    if url and url.port == 4317:
        yield "port 4317 usually takes gRPC, but these variables send HTTP, which usually goes to 4318"
    if url and sends_token and url.scheme == "http" and not is_loopback(url.hostname):
        yield "over http:// the token crosses the network unencrypted"


def client_warnings(configuration: Configuration, wanted: Mapping[str, str]) -> Iterator[str]:
    """Yield the warnings that hold however the variables reach the client."""
    if names.is_on(wanted[names.TRACES_BETA]) and configuration.wants_code_mode():
        yield f"{CODE_MODE_CLASH}; --events-only leaves tracing off"
    endpoint = wanted[names.ENDPOINT]
    yield from diversions(configuration, endpoint)
    told_already = [_managed_endpoint(configuration, signal) for signal in names.SIGNALS]
    for variable, layer in clashes(configuration, wanted, "managed").items():
        is_empty_redirect = variable not in wanted and not layer.env[variable]
        if variable not in told_already and not is_empty_redirect:
            yield overruled(variable, layer)
    if name := _credential_without_endpoint(configuration):
        origin = configuration.managed[name].origin
        yield f"{origin} sets {name} without an endpoint, so Claude Code will present that credential to {endpoint}"


def pinned(wanted: Mapping[str, str]) -> dict[str, str]:
    """One settings file cannot unset what another sets, so add each redirect with the value that changes nothing."""
    neutral = dict.fromkeys(REDIRECTS, "")
    for signal in names.SIGNALS:
        neutral[names.for_signal(names.ENDPOINT, signal)] = f"{wanted[names.ENDPOINT]}/v1/{signal}"
        neutral[names.for_signal(names.PROTOCOL, signal)] = wanted[names.PROTOCOL]
    return {**wanted, **neutral}


def clashes(configuration: Configuration, wanted: Mapping[str, str], *scopes: Scope) -> dict[str, Layer]:
    """Map each variable that a file of these scopes sets otherwise to the strongest such file."""
    return {
        name: layer
        for layer in configuration.layers
        for name, value in pinned(wanted).items()
        if layer.scope in scopes and _differ(layer.env.get(name, value), value)
    }


def _differ(theirs: str, ours: str) -> bool:
    return theirs != ours and not any(means(theirs) and means(ours) for means in (names.is_on, names.is_off))


def overruled(name: str, layer: Layer) -> str:
    return f"{layer.origin} sets {name} otherwise, which cannot be overridden here"


def credential_leak(configuration: Configuration, endpoint: str) -> str | None:
    """Say why choosing this endpoint could hand it the organisation's credential.

    Clients before 2.1.217 would send any such credential there, and later ones a credential for one signal.
    The default endpoint is safe to choose: it is on this machine, and the client falls back to it anyway.
    """
    name = _credential_without_endpoint(configuration)
    if name is None or same_endpoint(endpoint, names.DEFAULT_ENDPOINT):
        return None
    return (
        f"{configuration.managed[name].origin} sets {name} without an endpoint, so Claude Code would ignore {endpoint}"
        " or send it your organisation's credential; ask your administrator to set the endpoint there"
    )


def diversions(configuration: Configuration, endpoint: str) -> Iterator[str]:
    """Say where the signals go that managed settings keep from this endpoint."""
    diverted: dict[str, list[str]] = {}
    for signal in names.SIGNALS:
        name = _managed_endpoint(configuration, signal)
        ours = endpoint if name == names.ENDPOINT else f"{endpoint}/v1/{signal}"
        if name and not same_endpoint(configuration.get(name), ours):
            diverted.setdefault(name, []).append(signal)
    for name, signals in diverted.items():
        theirs = shown(name, configuration.get(name))
        yield f"{configuration.origin(name)} sends {', '.join(signals)} to {theirs} ({name}), not to {endpoint}"


def _managed_endpoint(configuration: Configuration, signal: str) -> str | None:
    name = configuration.name_for(names.ENDPOINT, signal)
    return name if configuration.managed_value(name) else None


def _credential_without_endpoint(configuration: Configuration) -> str | None:
    for signal in names.SIGNALS:
        credentials = [*names.CREDENTIALS, *(names.for_signal(name, signal) for name in names.CREDENTIALS)]
        held = [name for name in (*credentials, names.HEADERS_HELPER) if configuration.managed_value(name)]
        if held and not _managed_endpoint(configuration, signal):
            return held[0]
    return None
