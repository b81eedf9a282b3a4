"""Checks on where the variables are written: places that the client ignores, and files that beat the shell."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from looptally.claude_code.doctor.finding import Finding
from looptally.claude_code.settings import Configuration, Layer, file_layer, may_set_freely, same_file, turns_off
from looptally.claude_code.variables import TELEMETRY, TRACES_BETA, shown


def check_files(configuration: Configuration) -> Iterator[Finding]:
    for layer in configuration.layers:
        if layer.fault:
            yield Finding("problem", f"{layer.fault}, so Claude Code cannot use it.", "Mend the file.")
        yield from _check_shape(layer)
        if layer.scope == "project" and (ignored := _ignored_in_project(layer)):
            yield Finding(
                "warning",
                f"{layer.origin} sets {', '.join(ignored)}. Current clients ignore that in a project; older ones obey.",
                f"Move them to {configuration.user_file}.",
            )
    yield from _check_unread_files(configuration)
    yield from _check_overrides(configuration)


def _ignored_in_project(layer: Layer) -> list[str]:
    names = _telemetry_names(layer.env)
    return [name for name in names if not may_set_freely(name) and not turns_off(name, layer.env[name])]


def _check_shape(layer: Layer) -> Iterator[Finding]:
    mend = "Remove that, and run `looptally connect` to write the right block."
    if "telemetry" in layer.document:
        yield Finding("warning", f'{layer.origin} has a "telemetry" block, but Claude Code reads only "env".', mend)
    if stray := _telemetry_names(layer.document):
        yield Finding("warning", f'{layer.origin} has {", ".join(stray)} outside "env", where it does nothing.', mend)


def _check_unread_files(configuration: Configuration) -> Iterator[Finding]:
    user_file = configuration.user_file
    read = [Path(layer.origin) for layer in configuration.layers if layer.scope != "shell"]
    for path in (user_file.with_name("settings.local.json"), Path.home() / ".claude" / "settings.json"):
        if not any(same_file(path, other) for other in read) and _telemetry_names(file_layer("user", path).env):
            yield Finding(
                "warning",
                f"{path} has telemetry variables, but Claude Code does not read that file here.",
                f"Move them to {user_file}.",
            )


def _check_overrides(configuration: Configuration) -> Iterator[Finding]:
    shell = configuration.shell.env
    for name in _telemetry_names(shell):
        if (value := configuration.get(name)) != shell[name] and not configuration.locker(name):
            yield Finding(
                "warning",
                f"{configuration.origin(name)} overrides the shell: {name} is {shown(name, value)!r}, "
                f"not {shown(name, shell[name])!r}.",
                "Change it in that file, or stop setting it in the shell.",
            )


def _telemetry_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith("OTEL_") or name in (TELEMETRY, TRACES_BETA)]
