"""Prepares the arguments and variables with which `run` starts one client process, and `measure` any command."""

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import psutil
from platformdirs import user_cache_path

from looptally.claude_code import variables as names
from looptally.claude_code.atomic import write_atomically
from looptally.claude_code.destination import REDIRECTS, same_endpoint
from looptally.claude_code.hazards import client_warnings
from looptally.claude_code.organisation import credential_leak, diversions, is_managed_endpoint
from looptally.claude_code.settings import Configuration, Scope
from looptally.claude_code.tracing import is_events_only
from looptally.places import receiver_address
from looptally.urls import is_listening, is_loopback, parse_url
from mapping.filter.names import chosen_name
from mapping.model import keys
from mapping.model.errors import UserError


class Launch(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    warnings: list[str]


class RunOptions(NamedTuple):
    endpoint: str | None
    token: str | None
    project: str | None
    events_only: bool
    repository: bool
    is_client: bool = True  # any other program takes no --settings, and may start several clients


def prepare_launch(configuration: Configuration, arguments: list[str], options: RunOptions) -> Launch:
    if options.project is not None and chosen_name(options.project) is None:
        raise UserError("--project takes a short, printable name that looks like no credential or e-mail address")
    connected = _connected_endpoint(configuration)
    endpoint = options.endpoint or connected or receiver_address()
    if leak := credential_leak(configuration, endpoint):
        return Launch(arguments, dict(os.environ), [leak, "the client starts with its telemetry left as it is"])
    events_only = options.events_only or (connected is not None and is_events_only(configuration))
    wanted = names.telemetry_variables(endpoint, options.token, events_only=events_only, repository=options.repository)
    if options.token:
        if any(diversions(configuration, endpoint)) or configuration.managed_value(names.BETA_ENDPOINT):
            wanted[names.HEADERS] = ""  # it would go to another receiver
    elif names.HEADERS not in configuration.managed:
        # Another receiver's credentials must not reach this one.
        is_ours = same_endpoint(configuration.get(names.ENDPOINT), endpoint)
        wanted[names.HEADERS] = configuration.get(names.HEADERS) if is_ours else ""
    wanted[names.RESOURCE] = _resource(configuration.get(names.RESOURCE), options)

    pinned = wanted | _neutral_redirects(wanted)

    # A settings file beats the environment. `--settings` beats every file but the managed ones.
    clashes = _clashes(configuration, pinned, "user", "project")
    may_add = options.is_client and _may_add(arguments)
    settings_file = _write_settings({name: pinned[name] for name in clashes}) if clashes and may_add else None
    lost = {} if settings_file else clashes
    if settings_file:
        arguments = ["--settings", str(settings_file), *arguments]
    elif options.token and any("ENDPOINT" in name for name in lost):
        wanted[names.HEADERS] = ""
    managed = _clashes(configuration, pinned, "managed")
    lost |= {name: origin for name, origin in managed.items() if not is_managed_endpoint(configuration, name)}
    warnings = [f"{origin} decides {name}, which cannot be overridden here" for name, origin in lost.items()]
    warnings += client_warnings(configuration, wanted)
    environment = {name: value for name, value in os.environ.items() if name not in pinned}
    environment |= {name: value for name, value in wanted.items() if value}
    return Launch(arguments, environment, warnings + _receiver_warnings(endpoint))


def _connected_endpoint(configuration: Configuration) -> str | None:
    """Return the endpoint if the client is set up as `connect` does it. Any other set-up is for another receiver."""
    endpoint = configuration.get(names.ENDPOINT)
    usual = names.essential_variables(endpoint)
    if is_events_only(configuration) and configuration.get(names.exporter_variable("traces")):
        del usual[names.TRACES_BETA], usual[names.exporter_variable("traces")]
    return endpoint.rstrip("/") if all(configuration.get(name) == value for name, value in usual.items()) else None


def _resource(existing: str, options: RunOptions) -> str:
    # The token is always new, even in a nested client: two processes that shared one would conflict.
    ours = {keys.INSTANCE: str(uuid.uuid4()) if options.is_client else ""}
    ours |= {keys.PROJECT: quote(options.project, safe="")} if options.project else {}
    kept = [pair for pair in existing.split(",") if pair.strip() and pair.partition("=")[0].strip() not in ours]
    return ",".join([*kept, *(f"{key}={value}" for key, value in ours.items() if value)])


def _neutral_redirects(wanted: Mapping[str, str]) -> dict[str, str]:
    """One settings file cannot unset what another sets, so give each redirect the value that changes nothing."""
    neutral = dict.fromkeys(REDIRECTS, "")
    for signal in names.SIGNALS:
        neutral[names.for_signal(names.ENDPOINT, signal)] = f"{wanted[names.ENDPOINT]}/v1/{signal}"
        neutral[names.for_signal(names.PROTOCOL, signal)] = wanted[names.PROTOCOL]
    return neutral


def _clashes(configuration: Configuration, pinned: Mapping[str, str], *scopes: Scope) -> dict[str, str]:
    """Map each variable that a file sets otherwise to that file. Project files count, since older clients obey them."""
    return {
        name: layer.origin
        for layer in configuration.layers
        for name, value in pinned.items()
        if layer.scope in scopes and layer.env.get(name, value) != value
    }


def _may_add(arguments: list[str]) -> bool:
    """The client reads one `--settings`. A copy of the user's own would not do: its paths may depend on its place."""
    return all(argument.partition("=")[0] != "--settings" for argument in arguments)


def _write_settings(env: Mapping[str, str]) -> Path | None:
    """Use a private file, since everyone can read a command line. The client keeps our pid, which names the file."""
    path = user_cache_path("looptally", appauthor=False) / "run" / f"{os.getpid()}.json"
    try:
        for old in path.parent.glob("*.json"):
            if old.stem.isdecimal() and not psutil.pid_exists(int(old.stem)):
                old.unlink(missing_ok=True)
        write_atomically(path, json.dumps({"env": env}).encode())
    except OSError:
        return None
    return path


def _receiver_warnings(endpoint: str) -> list[str]:
    """Only this machine is asked: its answer is immediate, and the client must not wait for a network."""
    url = parse_url(endpoint)
    if url is None or url.port is None or not is_loopback(url.hostname) or is_listening(str(url.hostname), url.port):
        return []
    return [f"nothing listens at {endpoint}; start `looptally serve`, or catch up later with `looptally import`"]
