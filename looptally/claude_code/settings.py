"""Claude Code's settings files, and which of them decides each variable."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn

from looptally.claude_code import variables as names
from mapping.model.errors import UserError
from receiver.transcripts.projects import repository_root
from storage.files import read_text

_MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": r"C:\Program Files\ClaudeCode"}
MANAGED_FOLDER = Path(_MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"))

Scope = Literal["shell", "user", "project", "managed"]
_EXPORTERS = tuple(map(names.exporter_variable, names.SIGNALS))
_MAY_BE_TURNED_OFF = ("OTEL_LOG_USER_PROMPTS", "OTEL_LOG_TOOL_CONTENT", "OTEL_LOG_TOOL_DETAILS")
_DESTINATION = re.compile(
    r"OTEL_EXPORTER_(OTLP_(\w+_)?(ENDPOINT|HEADERS|PROTOCOL|CERTIFICATE|CLIENT_KEY|INSECURE)|PROMETHEUS_(HOST|PORT))"
)
CODE_MODE_CLASH = "Code Mode is turned on, but while tracing is on it neither starts nor resumes its sessions"


def read_settings(path: Path) -> dict[str, Any]:
    """A missing or empty file has no settings. No error quotes the file, which may hold keys."""
    text = read_text(path, max_mebibytes=16, missing_ok=True)
    try:
        document = json.loads(text, parse_constant=_refuse) if text.strip() else {}
    except json.JSONDecodeError as error:
        fault = f"is not valid JSON (line {error.lineno}, column {error.colno})"
    except (ValueError, RecursionError):
        fault = "is not valid JSON"
    else:
        if isinstance(document, dict) and isinstance(document.get("env", {}), dict):
            return document
        fault = 'has an "env" that is not an object' if isinstance(document, dict) else "is not a JSON object"
    raise UserError(f"{path} {fault}")


def _refuse(constant: str) -> NoReturn:
    """Python reads NaN and Infinity, but the client does not."""
    raise ValueError(constant)


def env_of(document: Mapping[str, Any]) -> dict[str, str]:
    env = document.get("env", {})
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in env.items()}


@dataclass(frozen=True)
class Layer:
    scope: Scope
    origin: str
    env: Mapping[str, str]  # with names.HEADERS_HELPER, which locks variables as a credential does
    document: Mapping[str, Any] = field(default_factory=dict)
    fault: str | None = None  # why the file is of no use to the client


def file_layer(scope: Scope, path: Path) -> Layer:
    try:
        document = read_settings(path)
    except UserError as error:
        return Layer(scope, str(path), {}, fault=str(error))
    helper = {name: str(value or "") for name, value in document.items() if name == names.HEADERS_HELPER}
    return Layer(scope, str(path), env_of(document) | helper, document)


class Configuration:
    """What a client would see if it were started here and now."""

    def __init__(self, claude_folder: Path) -> None:
        self.user_file = claude_folder / "settings.json"
        project = _project_files()
        drop_ins = sorted(MANAGED_FOLDER.glob("managed-settings.d/[!.]*.json"))
        self.shell = Layer("shell", "the shell", dict(os.environ))
        self.layers = [  # weakest first
            self.shell,
            file_layer("user", self.user_file),
            # In the home directory, the project's file is the user's.
            *(file_layer("project", path) for path in project if not same_file(path, self.user_file)),
            *(file_layer("managed", path) for path in (MANAGED_FOLDER / "managed-settings.json", *drop_ins)),
        ]
        # The file that decides each managed variable.
        self.managed = {name: layer for layer in self.layers if layer.scope == "managed" for name in layer.env}

    def managed_value(self, name: str) -> str:
        return self.managed[name].env[name] if name in self.managed else ""

    def locker(self, name: str) -> str | None:
        """Name the managed setting that makes the client remove the developer's own value of this variable."""
        return next((each for each in self.managed if name in _removed_by(each, self.managed_value(each))), None)

    def applies(self, layer: Layer, name: str) -> bool:
        if name not in layer.env or (layer.scope != "managed" and self.locker(name)):
            return False
        return layer.scope != "project" or project_may_set(name, layer.env[name], is_in_shell=name in self.shell.env)

    def decider(self, name: str) -> Layer | None:
        return next((layer for layer in reversed(self.layers) if self.applies(layer, name)), None)

    def get(self, name: str) -> str:
        layer = self.decider(name)
        return layer.env[name] if layer else ""

    def origin(self, name: str) -> str:
        layer = self.decider(name)
        return layer.origin if layer else "Claude Code's defaults"

    def name_for(self, general: str, signal: str) -> str:
        """Name the form of PROTOCOL or ENDPOINT that decides for this signal."""
        specific = names.for_signal(general, signal)
        return specific if self.get(specific) else general

    def exports(self, signal: str) -> bool:
        return "otlp" in map(str.strip, self.get(names.exporter_variable(signal)).split(","))

    def has_headers_helper(self) -> bool:
        return any(layer.document.get(names.HEADERS_HELPER) for layer in self.layers)

    def is_on(self, name: str) -> bool:
        return names.is_on(self.get(name))

    def tracing_switch(self) -> str:
        """Name the variable that decides. The second spelling counts only if the first is not even set to nothing."""
        return next(filter(self.decider, (names.TRACES_BETA, names.OTHER_TRACES_BETA)), names.TRACES_BETA)

    def wants_code_mode(self) -> bool:
        """Only the shell and the user's file can turn Code Mode on, and a 0 in any layer keeps Code Mode off."""
        values = [(layer.scope, layer.env.get(names.CODE_MODE, "")) for layer in self.layers]
        is_asked_for = any(scope in ("shell", "user") and names.is_on(value) for scope, value in values)
        return is_asked_for and not any(names.is_off(value) for _, value in values)

    def is_events_only(self) -> bool:
        """Say whether tracing is off on purpose: nothing asks for traces, or Code Mode needs tracing off."""
        return not self.is_on(self.tracing_switch()) and (not self.exports("traces") or self.wants_code_mode())

    def expected_signals(self) -> list[str]:
        return [signal for signal in names.SIGNALS if signal != "traces" or not self.is_events_only()]


def same_file(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _removed_by(managed_name: str, value: str) -> list[str]:
    """Name the developer's variables that one managed variable, or the setting HEADERS_HELPER, removes.

    See "How managed settings lock the OTLP destination" at https://code.claude.com/docs/en/monitoring-usage.
    """
    if managed_name == names.TELEMETRY:
        return [] if names.is_on(value) else [names.BETA_ENDPOINT]
    if managed_name in map(names.exporter_variable, ("traces", "logs")):
        return [] if "otlp" in value else [names.BETA_ENDPOINT]
    if not value:
        return []
    if managed_name == names.PROTOCOL:
        return names.for_each_signal(names.PROTOCOL)
    # The documentation does not say so, but 2.1.280 and 2.1.358 treat the helper as a credential.
    if managed_name in (names.ENDPOINT, *names.CREDENTIALS, names.HEADERS_HELPER):
        return [*names.for_each_signal(managed_name, names.ENDPOINT), names.ENDPOINT, names.BETA_ENDPOINT]
    for signal in names.SIGNALS:
        if managed_name in (names.for_signal(name, signal) for name in (names.ENDPOINT, *names.CREDENTIALS)):
            # The general endpoint stays, and so gets a credential that is managed for one signal.
            endpoint = names.for_signal(names.ENDPOINT, signal)
            return [endpoint] if signal == "metrics" else [endpoint, names.BETA_ENDPOINT]
    return []


def _project_files() -> list[Path]:
    """Return the project's settings files, weakest first."""
    here = Path(".claude").absolute()
    files = [here / "settings.json", here / "settings.local.json"]
    root = None if sys.platform == "win32" else repository_root(here.parent)
    if root and root not in (here.parent, Path.home().resolve()):
        files.append(root / ".claude" / "settings.local.json")
    return files


def project_may_set(name: str, value: str, *, is_in_shell: bool = False) -> bool:
    """A repository must never choose our proxy or certificates. It may turn things off that the shell does not set.

    See "Variables Claude Code ignores in env" at https://code.claude.com/docs/en/settings-reference.
    """
    if name in _EXPORTERS:
        return value == "none" and not is_in_shell
    if name in names.CONTENT_SWITCHES:
        return name in _MAY_BE_TURNED_OFF and names.is_off(value) and not is_in_shell
    return name.startswith("OTEL_") and not _DESTINATION.fullmatch(name)
