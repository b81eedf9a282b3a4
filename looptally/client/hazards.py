"""What a user should know before `looptally connect` changes the settings file."""

from collections.abc import Iterator, Mapping

from looptally.client import variables as names
from looptally.client.destination import REDIRECTS, foreign_variables, is_loopback, parse_url, same_endpoint, shown
from looptally.client.settings import Configuration


def hazards(
    configuration: Configuration, user_env: Mapping[str, str], endpoint: str, token: str | None
) -> Iterator[str]:
    shell = configuration.shell.env
    old_endpoints = {name: user_env[name] for name in REDIRECTS if "ENDPOINT" in name and user_env.get(name)}
    old_endpoints[names.ENDPOINT] = user_env.get(names.ENDPOINT) or shell.get(names.ENDPOINT) or endpoint
    for name, old in old_endpoints.items():
        if not same_endpoint(old, endpoint):
            yield f"this replaces another endpoint: {shown(name, old)} ({name}) will no longer get the telemetry"

    wanted = names.telemetry_variables(endpoint, token)
    if kept := [name for name in foreign_variables(shell, endpoint) if name not in wanted]:
        yield f"the shell sets {', '.join(kept)}, which will still apply; unset what is meant for another receiver"
    for layer in configuration.layers:
        clashes = [
            name for name in (*wanted, *REDIRECTS) if layer.applies(name) and layer.env[name] != wanted.get(name)
        ]
        if clashes and layer.scope in ("project", "managed"):
            yield f"{layer.place} sets {', '.join(clashes)} otherwise, and beats your settings"

    url = parse_url(endpoint)
    if url and url.port == 4317:
        yield "port 4317 usually takes gRPC, but these variables send HTTP, which usually goes to 4318"
    if url and token and url.scheme == "http" and not is_loopback(url):
        yield "over http:// the token crosses the network unencrypted"
