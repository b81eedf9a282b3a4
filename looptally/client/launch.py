"""Prepares the arguments and variables with which `looptally run` starts one client process."""

import json
import os
import socket
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import psutil
from platformdirs import user_cache_path

from looptally.client import variables as names
from looptally.client.atomic import write_atomically
from looptally.client.destination import REDIRECTS, is_loopback, parse_url, same_endpoint
from looptally.client.settings import Configuration, env_of, parse_settings, read_settings
from mapping import keys
from mapping.errors import UserError
from mapping.names import chosen_name


class Launch(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    warnings: list[str]


def prepare_launch(
    configuration: Configuration, arguments: list[str], endpoint: str | None, token: str | None, project: str | None
) -> Launch:
    if project is not None and chosen_name(project) is None:
        raise UserError("--project takes a short, printable name that looks like no credential or e-mail address")
    endpoint = endpoint or _connected_endpoint(configuration) or names.DEFAULT_ENDPOINT
    other_arguments, own_settings = _split_settings_option(arguments)
    own_env = env_of(own_settings)
    wanted = names.telemetry_variables(endpoint, token)
    if not token:
        # Another receiver's credentials must not reach this one.
        is_ours = same_endpoint(configuration.get(names.ENDPOINT), endpoint)
        wanted[names.HEADERS] = configuration.get(names.HEADERS) if is_ours else ""
    wanted[names.RESOURCE] = _resource(own_env.get(names.RESOURCE, configuration.get(names.RESOURCE)), project)

    # A settings file beats the environment, and only `--settings` beats a settings file.
    files = [own_env, *(layer.env for layer in configuration.layers if layer.scope in ("user", "project"))]
    pinned = wanted | _neutral_redirects(wanted)
    overridden = {name: value for name, value in pinned.items() if any(env.get(name, value) != value for env in files)}
    warnings = _managed_warnings(configuration, pinned) + _receiver_warnings(endpoint)
    if overridden:
        try:
            path = _write_settings(own_settings | {"env": own_env | overridden})
            arguments = ["--settings", str(path), *other_arguments]
        except OSError as error:
            warnings.append(f"your settings files decide {', '.join(overridden)}: no room for ours ({error.strerror})")
    environment = {name: value for name, value in os.environ.items() if name not in pinned}
    return Launch(arguments, environment | {name: value for name, value in wanted.items() if value}, warnings)


def _connected_endpoint(configuration: Configuration) -> str | None:
    """Return the endpoint if the client is set up as `connect` does it. Any other set-up is for another receiver."""
    endpoint = configuration.get(names.ENDPOINT)
    matches = all(configuration.get(name) == value for name, value in names.essential_variables(endpoint).items())
    return endpoint.rstrip("/") if matches else None


def _resource(existing: str, project: str | None) -> str:
    # The token is always new, even in a nested client: two processes that shared one would conflict.
    ours = {keys.INSTANCE: str(uuid.uuid4())} | ({keys.PROJECT: quote(project, safe="")} if project else {})
    kept = [pair for pair in existing.split(",") if pair.strip() and pair.partition("=")[0].strip() not in ours]
    return ",".join([*kept, *(f"{key}={value}" for key, value in ours.items())])


def _neutral_redirects(wanted: Mapping[str, str]) -> dict[str, str]:
    """One settings file cannot unset what another sets, so give each redirect the value that changes nothing."""
    neutral = dict.fromkeys(REDIRECTS, "")
    for signal in names.SIGNALS:
        neutral[names.for_signal(names.ENDPOINT, signal)] = f"{wanted[names.ENDPOINT]}/v1/{signal}"
        neutral[names.for_signal(names.PROTOCOL, signal)] = wanted[names.PROTOCOL]
    return neutral


def _split_settings_option(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The client reads one `--settings`, so ours has to carry the user's."""
    others: list[str] = []
    value = None
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            others += [argument, *remaining]
        elif argument == "--settings":
            value = next(remaining, "")
        elif argument.startswith("--settings="):
            value = argument.removeprefix("--settings=")
        else:
            others.append(argument)
    if value is None:
        return others, {}
    if value.lstrip().startswith("{"):
        return others, parse_settings(value, "the value of --settings")
    if not value or not Path(value).exists():
        raise UserError("--settings takes a JSON object or a file that exists")
    return others, read_settings(Path(value))


def _write_settings(settings: Mapping[str, Any]) -> Path:
    """Use a private file, since everyone can read a command line. The client keeps our pid, which names the file."""
    folder = user_cache_path("looptally", appauthor=False) / "run"
    for old in folder.glob("*.json"):
        if old.stem.isdecimal() and not psutil.pid_exists(int(old.stem)):
            old.unlink(missing_ok=True)
    path = folder / f"{os.getpid()}.json"
    write_atomically(path, json.dumps(settings).encode())
    return path


def _managed_warnings(configuration: Configuration, pinned: Mapping[str, str]) -> list[str]:
    return [
        f"{layer.place} decides {', '.join(clashes)}, and nothing overrides managed settings"
        for layer in configuration.layers
        if layer.scope == "managed"
        and (clashes := [name for name, value in pinned.items() if layer.env.get(name, value) != value])
    ]


def _receiver_warnings(endpoint: str) -> list[str]:
    """Only this machine is asked: its answer is immediate, and the client must not wait for a network."""
    url = parse_url(endpoint)
    if url is None or url.port is None or not is_loopback(url):
        return []
    with suppress(OSError), socket.create_connection((url.hostname, url.port), timeout=0.2):
        return []
    return [f"nothing listens at {endpoint}; start `looptally serve`, or catch up later with `looptally import`"]
