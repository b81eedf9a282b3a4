"""Starts Claude Code for `run` and `resume`, and prepares the variables of any command for `measure`."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn
from urllib.parse import quote

import psutil
from platformdirs import user_cache_path

from looptally import config
from looptally.claude_code import variables as names
from looptally.claude_code.hazards import clashes, client_warnings, credential_leak, diversions, overruled, pinned
from looptally.claude_code.settings import Configuration
from looptally.claude_code.variables import same_endpoint
from looptally.config import receiver_address
from looptally.text import warn
from looptally.urls import is_listening, is_loopback, parse_url
from mapping.filter.names import Keep, chosen_name
from mapping.model import keys
from mapping.model.errors import UserError
from storage.files import replace_file

_WINDOWS_ENDINGS = ".COM;.EXE;.BAT;.CMD"
# Finds the program's relative path in the batch file that npm or pnpm writes for the program.
_BATCH_TARGET = re.compile(r'"%~?dp0%?\\([^"]+\.(?:exe|[cm]?js))"\s+%\*')
_SPECIAL_IN_BATCH = re.compile(r'[\r\n"%&|<>^]')


class Launch(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


class RunOptions(NamedTuple):
    keep: Keep
    events_only: bool
    endpoint: str | None
    token: str | None = None
    project: str | None = None
    is_client: bool = True  # any other program takes no --settings, and may start several clients


def prepare_launch(configuration: Configuration, arguments: list[str], options: RunOptions) -> Launch:
    """Return how to start the client with telemetry on, and warn of whatever will get in the way."""
    if options.project is not None and chosen_name(options.project) is None:
        raise UserError("--project takes a short, printable name that looks like no credential or e-mail address")
    connected = _connected_endpoint(configuration)
    endpoint = options.endpoint or connected or receiver_address()
    if leak := credential_leak(configuration, endpoint):
        warn(leak)
        warn("the client starts with its telemetry left as it is")
        return Launch(arguments, dict(os.environ))
    events_only = options.events_only or (connected is not None and configuration.is_events_only())
    token = options.token or config.local_token(config.LOCAL_INGEST_TOKEN, endpoint)
    wanted = names.telemetry_variables(endpoint, token, options.keep.kinds, events_only=events_only)
    if token:
        if any(diversions(configuration, endpoint)) or configuration.managed_value(names.BETA_ENDPOINT):
            wanted[names.HEADERS] = ""  # the token would go to another receiver
    elif names.HEADERS not in configuration.managed:
        # Another receiver's credentials must not reach this one.
        is_ours = same_endpoint(configuration.get(names.ENDPOINT), endpoint)
        wanted[names.HEADERS] = configuration.get(names.HEADERS) if is_ours else ""
    wanted[names.RESOURCE] = _resource(configuration.get(names.RESOURCE), options)

    # A settings file beats the environment. `--settings` beats every file but the managed ones.
    # Project files count, since older clients obey them.
    lost, values = clashes(configuration, wanted, "user", "project"), pinned(wanted)
    may_add = options.is_client and _lacks_settings_option(arguments)
    if lost and may_add and (settings_file := _write_settings({name: values[name] for name in lost})):
        arguments, lost = ["--settings", str(settings_file), *arguments], {}
    for name, layer in lost.items():
        warn(overruled(name, layer))
    for warning in client_warnings(configuration, wanted):
        warn(warning)
    if token and any("ENDPOINT" in name for name in lost):
        wanted[names.HEADERS] = ""
    if _is_down(endpoint):
        warn(f"nothing listens at {endpoint}; start `looptally serve`, or catch up later with `looptally import`")
    environment = {name: value for name, value in os.environ.items() if name not in values}
    environment |= {name: value for name, value in wanted.items() if value}
    return Launch(arguments, environment)


def _connected_endpoint(configuration: Configuration) -> str | None:
    """Return the endpoint if the client is set up as `connect` does it. Any other set-up is for another receiver."""
    endpoint = configuration.get(names.ENDPOINT)
    usual = names.essential_variables(endpoint)
    if configuration.is_events_only() and configuration.get(names.exporter_variable("traces")):
        del usual[names.TRACES_BETA], usual[names.exporter_variable("traces")]
    return endpoint.rstrip("/") if all(configuration.get(name) == value for name, value in usual.items()) else None


def _resource(existing: str, options: RunOptions) -> str:
    # The instance id is new even in a nested client, since the records of two processes with one id would conflict.
    ours = {keys.INSTANCE: str(uuid.uuid4()) if options.is_client else ""}
    ours |= {keys.PROJECT: quote(options.project, safe="")} if options.project else {}
    kept = [pair for pair in existing.split(",") if pair.strip() and pair.partition("=")[0].strip() not in ours]
    return ",".join([*kept, *(f"{key}={value}" for key, value in ours.items() if value)])


def _lacks_settings_option(arguments: list[str]) -> bool:
    """The client reads one `--settings`, and the user's file cannot be copied, since it may hold relative paths."""
    return all(argument.partition("=")[0] != "--settings" for argument in arguments)


def _write_settings(env: Mapping[str, str]) -> Path | None:
    """Use a private file, since everyone can read a command line. The client keeps our pid, which names the file."""
    path = user_cache_path("looptally", appauthor=False) / "run" / f"{os.getpid()}.json"
    try:
        for old in path.parent.glob("*.json"):
            if old.stem.isdecimal() and not psutil.pid_exists(int(old.stem)):
                old.unlink(missing_ok=True)
        replace_file(path, json.dumps({"env": env}).encode())
    except (OSError, UserError):
        return None
    return path


def _is_down(endpoint: str) -> bool:
    """Only this machine is asked: its answer is immediate, and the client must not wait for a network."""
    url = parse_url(endpoint)
    return bool(url and url.port and is_loopback(url.hostname) and not is_listening(str(url.hostname), url.port))


def find_program(name: str) -> str:
    """A cloned repository may hold a `claude` of its own, so the current folder is never searched.

    `shutil.which` does search it: always on Windows, and elsewhere for an empty or relative entry of PATH.
    """
    endings = [""]
    if sys.platform == "win32":
        endings = [ending for ending in (os.environ.get("PATHEXT") or _WINDOWS_ENDINGS).split(";") if ending]
    folders = [Path(entry.strip('"')) for entry in os.get_exec_path()]
    for program in (folder / f"{name}{ending}" for folder in folders if folder.is_absolute() for ending in endings):
        if os.access(program, os.X_OK) and program.is_file():
            return str(program)
    raise UserError(f"there is no `{name}` on PATH; install it, or add its folder's absolute path to PATH")


def client_command(program: str, arguments: list[str]) -> list[str]:
    """Go around npm's claude.cmd: cmd.exe would cut a prompt at its first line break, and run what follows an `&`."""
    path = Path(program)
    if path.suffix.lower() not in (".cmd", ".bat") or not path.is_file():
        return [program, *arguments]
    if found := _BATCH_TARGET.search(path.read_text(encoding="utf-8", errors="replace")):
        target = path.parent.joinpath(*found[1].split("\\"))
        interpreter = [] if target.suffix == ".exe" else [find_program("node")]
        return [*interpreter, str(target), *arguments]
    if any(map(_SPECIAL_IN_BATCH.search, arguments)):
        raise UserError(f"{program} is a batch file, which would change these arguments; give the prompt on stdin")
    return [program, *arguments]


def become_client(program: str, arguments: list[str], environment: Mapping[str, str]) -> NoReturn:
    """The client takes over the pid, so the terminal, signals and the exit code are its own."""
    sys.stdout.flush()
    try:
        if sys.platform == "win32":
            # Windows has no true exec. Ctrl+C reaches every process of the console, and is the client's to handle.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call(client_command(program, arguments), env=environment))
        # Python ignores these two, and an ignored signal stays ignored across exec.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execve(program, [program, *arguments], environment)
    except OSError as error:
        raise UserError(f"cannot start {program} ({error.strerror})") from None
