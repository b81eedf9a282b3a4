"""The steps of a set-up and of its undoing. Making a plan changes nothing, and every step is safe to repeat."""

import os
import secrets
import socket
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from looptally import config
from looptally.claude_code import variables as names
from looptally.claude_code.connection import STATUS_LINE, Connection
from looptally.claude_code.hazards import credential_leak, hazards
from looptally.claude_code.settings import Configuration
from looptally.claude_code.shells import quote_program
from looptally.claude_code.variables import REDIRECTS, checked_endpoint, same_endpoint, shown
from looptally.config import FOLDERS_KEY, GRPC_PORT, HTTP_PORT, followed_folders, local_address, receiver_address
from looptally.http_client import HttpClient, NoReplyError
from looptally.setup import settings_file
from looptally.setup.services import Service, local_service, own_command
from looptally.text import counted
from looptally.urls import is_listening
from mapping.filter.names import NO_NAMES, Keep
from mapping.model.errors import UserError
from receiver.peers import can_identify_peers
from storage.delivery import DEFAULT_REALM
from storage.files import remove_drafts

_USUAL = {"http-port": HTTP_PORT, "grpc-port": GRPC_PORT, "service": True, "statusline": True}
_ACCESS_KEYS = ("ingest-token", "ingest-token-file", "read-token", "read-token-file")
_SPARE_OFFSETS = range(10_000, 28_000, 2)  # below the ports that systems hand to outgoing connections
_PORTS_TRIED = 50
_BY_HAND = (
    "Reports import new transcripts by themselves. For the pages and for live telemetry, keep"
    " `looptally serve --history` running: in a terminal, under tmux or from your login scripts."
)
_RESTART = "restart your `looptally serve` afterwards: it keeps the settings and the version that it started with"


class SetupStep(NamedTuple):
    title: str
    text: str
    run: Callable[[], str | None] | None = None  # None if there is nothing to do
    done: str = ""  # what to say afterwards, unless `run` returns a text
    warnings: Sequence[str] = ()


@dataclass(frozen=True, repr=False)
class Choices:
    db: str
    claude_folder: Path
    names_folder: bool  # an option chose the folder, so other commands need it in the settings file
    keep: Keep
    http_port: int
    grpc_port: int
    events_only: bool | None
    service: bool
    statusline: bool
    tokens: Mapping[str, str]  # by their keys in the settings file

    @property
    def address(self) -> str:
        return local_address(self.http_port)


def may_take_usual_ports(claude_folder: Path) -> bool:
    """Leave the usual ports alone if the client's telemetry goes to another receiver, which may need them."""
    # An earlier setup has decided, and remembers any other ports.
    return bool(followed_folders()) or not _other_telemetry(Configuration(claude_folder), [names.DEFAULT_ENDPOINT])


def usable_port(chosen: int | None, usual: int, option: str, *, may_take_usual: bool = True) -> int:
    """Telemetry must not go to whichever other program holds the usual port."""
    if not chosen and has_own_receiver(usual, in_this_home=True):
        return usual
    # Each settings file has its own spare ports, since a port that nothing holds yet looks free to every user.
    first = zlib.crc32(os.fsencode(config.settings_file())) % (len(_SPARE_OFFSETS) - _PORTS_TRIED)
    spare = [usual + offset for offset in _SPARE_OFFSETS[first : first + _PORTS_TRIED]]
    for port in [chosen] if chosen else [usual, *spare] if may_take_usual else spare:
        if _is_free(port) or (chosen and has_own_receiver(port)):
            return port
    raise UserError(f"port {chosen or usual} is taken by another program; choose one with {option}")


def has_own_receiver(port: int, *, in_this_home: bool = False) -> bool:
    """Say whether this user's `looptally serve` listens there. Another user's does not count."""
    user, home = psutil.Process().username(), os.environ.get("HOME")
    for process in psutil.process_iter(["username", "cmdline"]):
        words = process.info["cmdline"] or []
        if process.info["username"] == user and "serve" in words and any("looptally" in word for word in words):
            with suppress(psutil.Error):
                listening = (each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
                if any(each.laddr and each.laddr.port == port for each in listening):
                    return not (in_this_home and home) or process.environ().get("HOME", home) == home
    return False


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    # Binding also succeeds beside a listener on ::1, and on macOS and Windows beside one on all addresses.
    return not any(is_listening(host, port) for host in ("127.0.0.1", "::1"))


def new_tokens() -> dict[str, str]:
    """Make tokens where the receiver cannot tell which user connects, unless the settings already decide access."""
    settings = config.read()  # the service sees no variable
    if can_identify_peers() or any(map(settings.get, _ACCESS_KEYS)) or settings.get("no-auth") == "true":
        return {}
    sender, reader = (config.setting(key) or secrets.token_hex(24) for key in ("client-token", "token"))
    return {
        "ingest-token": f"{DEFAULT_REALM}={sender}",
        "read-token": reader,
        config.LOCAL_INGEST_TOKEN: sender,
        config.LOCAL_READ_TOKEN: reader,
    }


def settings_step(choices: Choices) -> SetupStep:
    values: dict[str, object] = {
        "db": choices.db,
        "keep": sorted(choices.keep.kinds) or NO_NAMES,
        FOLDERS_KEY: list(map(str, dict.fromkeys([*followed_folders(), choices.claude_folder]))),
        "http-port": choices.http_port,
        "grpc-port": choices.grpc_port,
        "service": choices.service,
        "statusline": choices.statusline,
        **choices.tokens,
    }
    if choices.names_folder:
        values["claude-dir"] = str(choices.claude_folder)
    if choices.events_only is not None:
        values["events-only"] = choices.events_only

    text = f"Remember these choices for every command, in {config.settings_file()}."
    if choices.tokens:
        text += " It also gets tokens that keep other users out; the pages ask for its read-token."
    return SetupStep("Settings", text, partial(settings_file.save, values, _USUAL), "Saved.")


def connection_step(choices: Choices) -> SetupStep:
    configuration, connection = Configuration(choices.claude_folder), Connection(choices.claude_folder)
    endpoint = checked_endpoint(config.setting("endpoint") or choices.address)
    ours = [endpoint, connection.endpoint_from_setup(), receiver_address() if followed_folders() else None]
    if leak := credential_leak(configuration, endpoint):
        return SetupStep("Telemetry", f"Not connected, so only transcripts are read: {leak}.")
    if other := _other_telemetry(configuration, list(filter(None, ours))):
        text = f"Claude Code's is already set up, with {other}. That stays, and reports read the transcripts"
        return SetupStep("Telemetry", f"{text}; `looptally connect` would replace it.")

    events_only = choices.events_only
    if events_only is None:
        chose_it_before = connection.env().get(names.TRACES_BETA) == "0" and configuration.is_events_only()
        events_only = chose_it_before or configuration.wants_code_mode()
    token = config.setting("client-token")
    if not token and same_endpoint(endpoint, choices.address):
        token = choices.tokens.get(config.LOCAL_INGEST_TOKEN) or config.setting(config.LOCAL_INGEST_TOKEN)
    variables = names.telemetry_variables(endpoint, token, choices.keep.kinds, events_only=events_only)
    changes = connection.changes_to_connect(variables)
    warnings = list(hazards(configuration, connection.env(), variables))
    if not changes:
        return SetupStep("Telemetry", f"Claude Code already sends it to {endpoint}.", warnings=warnings)

    what = "events and metrics, but no traces," if events_only else "its telemetry"
    where = f'{counted(len(changes), "variable")} in the "env" block of {connection.settings_file}'
    text = f"Have Claude Code send {what} to {endpoint}, by {where}."
    connect = partial(connection.connect, changes, by_setup=True)
    return SetupStep("Telemetry", text, connect, "Connected. Sessions that start from now on send it.", warnings)


def _other_telemetry(configuration: Configuration, ours: Sequence[str]) -> str | None:
    """Name a variable that sends a signal anywhere but to us, or that will once telemetry is on."""
    foreign = [names.BETA_ENDPOINT] if configuration.get(names.BETA_ENDPOINT) else []
    for signal in names.SIGNALS:
        exporter, name = names.exporter_variable(signal), configuration.name_for(names.ENDPOINT, signal)
        endpoint = configuration.get(name).removesuffix(f"/v1/{signal}")
        if endpoint and not any(same_endpoint(endpoint, each) for each in ours):
            foreign.append(name)
        # With no endpoint, `otlp` means a Collector at the default address.
        harmless = {"", "none", "otlp"} if endpoint else {"", "none"}
        if not harmless.issuperset(map(str.strip, configuration.get(exporter).split(","))):
            foreign.append(exporter)
    is_on = configuration.is_on(names.TELEMETRY)
    for name in foreign:
        # While telemetry is off, the shell's variables are for other programs. Ours override all but the redirects.
        if is_on or name in REDIRECTS or configuration.decider(name) is not configuration.shell:
            return f"{name}={shown(name, configuration.get(name))} ({configuration.origin(name)})"
    return None


def status_line_step(choices: Choices) -> SetupStep:
    connection = Connection(choices.claude_folder)
    if not choices.statusline:
        return _without_status_line(connection) or SetupStep("Status line", "Left out; --statusline adds it.")
    command = " ".join(map(quote_program, [*own_command(), "statusline"]))
    present = connection.status_line_command()
    layers = Configuration(choices.claude_folder).layers
    is_managed = any(layer.scope == "managed" and layer.document.get(STATUS_LINE) for layer in layers)
    if present == command:
        return SetupStep("Status line", "Claude Code already shows looptally's.")
    if is_managed or (present and not connection.added_status_line()):
        return SetupStep("Status line", "You have one, and it stays. Its script can run `looptally statusline`.")

    text = "Show cost, context and limits in Claude Code, in place of most of its footer's hints"
    text += " (--no-statusline leaves it out)."
    return SetupStep("Status line", text, partial(connection.add_status_line, command), "Added.")


def _without_status_line(connection: Connection) -> SetupStep | None:
    if not connection.added_status_line():
        return None
    text = f"Remove looptally's from {connection.settings_file}."
    return SetupStep("Status line", text, connection.remove_status_line, "Removed.")


def service_step(choices: Choices, ready_seconds: float = 30) -> SetupStep:
    service = local_service()
    restart = [_RESTART] if has_own_receiver(choices.http_port) else []
    if not choices.service:
        return _without_service(service) or SetupStep("Service", f"Left out. {_BY_HAND}", warnings=restart)
    if service.file.exists() and not service.is_installed():
        text = f"{service.file} is your own, and it stays. Delete it to have setup write one."
        return SetupStep("Service", text, warnings=restart)
    if not service.is_available():
        text = f"None, since {service.manager} does not run for you here. {_BY_HAND}"
        return SetupStep("Service", text, warnings=restart)
    text = f"Run the receiver now and at every login, by {service.file} (--no-service leaves it out)."
    return SetupStep("Service", text, partial(_start, service, choices, ready_seconds))


def _start(service: Service, choices: Choices, ready_seconds: float) -> str:
    is_run_by_hand = not service.is_running() and has_own_receiver(choices.http_port)
    arguments = ["serve", "--history", "--claude-dir", str(choices.claude_folder)]
    service.install(arguments, config.settings_file().absolute())
    if is_run_by_hand:
        return "Installed. Stop the `looptally serve` that you started, and the service takes over."
    deadline = time.monotonic() + ready_seconds
    while time.monotonic() < deadline:
        with suppress(NoReplyError), closing(HttpClient(seconds=2, max_bytes=100)) as client:
            if client.send(f"{choices.address}/readyz", {}).status == 200:
                return f"Running. The pages are at {choices.address}"
        time.sleep(0.2)
    raise UserError(f"the service is installed, but does not answer at {choices.address}. {service.where_to_look}")


def _without_service(service: Service) -> SetupStep | None:
    text = f"Stop it, and remove {service.file}."
    return SetupStep("Service", text, service.remove, "Stopped and removed.") if service.is_installed() else None


def tidy(claude_folders: Sequence[Path]) -> None:
    """Remove what a killed setup has left."""
    for folder in claude_folders:
        Connection(folder).tidy()
    remove_drafts(config.settings_file())
    remove_drafts(local_service().file)


def undoing_steps(claude_folders: Sequence[Path]) -> Iterator[SetupStep]:
    for folder in claude_folders:
        connection, is_followed = Connection(folder), folder in followed_folders()
        if not is_followed and not connection.undo_file.exists():
            continue
        if step := _without_status_line(connection):
            yield step
        elif is_followed and "looptally" in str(connection.status_line_command()):
            text = f"The one in {connection.settings_file} is yours. It stays, and runs looptally."
            yield SetupStep("Status line", text)
        # Older releases did not record which command had connected.
        has_our_address = same_endpoint(connection.env().get(names.ENDPOINT, ""), receiver_address())
        if connection.record().by_setup or (is_followed and connection.record().written and has_our_address):
            changes, warnings = connection.changes_to_undo()
            text = f"Restore {counted(len(changes), 'variable')} in {connection.settings_file}."
            yield SetupStep("Telemetry", text, partial(connection.undo, changes), "Restored.", warnings)
        elif is_followed and (endpoint := connection.env().get(names.ENDPOINT)):
            text = f"It keeps going to {shown(names.ENDPOINT, endpoint)}, which setup did not choose."
            yield SetupStep("Telemetry", text)
    if step := _without_service(local_service()):
        yield step
    if settings_file.has_lines():
        # Last, since the file tells what there is to undo.
        text = f"Take back what setup wrote in {config.settings_file()}."
        yield SetupStep("Settings", text, settings_file.remove, "Removed.")
