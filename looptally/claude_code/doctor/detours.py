"""Checks for what takes a signal elsewhere than the user's variables say: the managed lock, and a proxy."""

from collections.abc import Iterator

from looptally.claude_code import variables as names
from looptally.claude_code.doctor.finding import Finding
from looptally.claude_code.doctor.routes import Route
from looptally.claude_code.settings import Configuration
from looptally.claude_code.variables import REDIRECTS, same_endpoint, shown
from looptally.urls import is_loopback

# Over gRPC the client reads only the lower-case names. Over HTTP it never takes a proxy to loopback.
_GRPC_PROXIES = ("grpc_proxy", "https_proxy", "http_proxy")


def check_lock(configuration: Configuration) -> Iterator[Finding]:
    for name in (names.ENDPOINT, *REDIRECTS):
        locker = configuration.locker(name)
        own = [layer for layer in configuration.layers if layer.scope in ("shell", "user") and layer.env.get(name)]
        if locker is None or not own:
            continue
        managed, value, in_force = configuration.managed[locker], own[-1].env[name], configuration.get(name)
        text = f"{managed.origin} sets {locker}, so Claude Code ignores {name} in {own[-1].origin}"
        if name == names.ENDPOINT and not in_force:
            if not same_endpoint(value, names.DEFAULT_ENDPOINT):
                mend = "Ask your administrator to set the endpoint there. Without one, the client sends to localhost."
                yield Finding("problem", f"{text}, and sends nothing to {shown(name, value)}.", mend)
        elif not same_endpoint(value, in_force):
            yield Finding("warning", f"{text}.", "Remove it, or ask your administrator.")


def check_proxy(configuration: Configuration, route: Route) -> Iterator[Finding]:
    proxy = next(filter(configuration.get, _GRPC_PROXIES), None)
    exempt = (configuration.get("no_grpc_proxy") or configuration.get("no_proxy")).split(",")
    if proxy and route.protocol == "grpc" and is_loopback(route.url.hostname) and route.url.hostname not in exempt:
        text = f"Over grpc, Claude Code sends even to {route.url.hostname} through {proxy}; these checks do not."
        yield Finding("warning", text, f"Add {route.url.hostname} to no_proxy (lower case), or use http/protobuf.")
