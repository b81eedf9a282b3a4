"""`looptally doctor`: checks looptally's own settings, service and store, and finds out why nothing arrives."""

import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import cast
from urllib.parse import SplitResult, urlsplit

import click
import msgspec

from looptally import config
from looptally.claude_code import variables as names
from looptally.claude_code.doctor.configuration import check_files, check_lock, check_values
from looptally.claude_code.doctor.routes import Route, Status, ask_http, check_proxy, check_route, routes
from looptally.claude_code.settings import Configuration
from looptally.cli.command import Command, command, option
from looptally.cli.options import CLAUDE_DIR, DB, READ_TOKEN
from looptally.cli.source import open_store
from looptally.cli.terminal.screen import Styled, paragraph, write
from looptally.display import wording
from looptally.reports.diagnoses import Health, ok, problem, warning
from looptally.reports.status import Arrivals, ContentSwitch, own_version
from looptally.setup.services import local_service
from looptally.text import one_line, safe_location
from looptally.urls import base_url
from mapping.lenient_json import try_decode
from mapping.model.errors import UserError
from storage.reports.status import Damage
from storage.store import store_exists

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_URL_HELP = "The server to ask what has arrived. Default: the one that Claude Code sends to."
_NEVER_SEEN = {
    "traces": "A turn's spans leave about 5 s after it ends. An inbound TRACEPARENT that is not sampled stops them.",
    "logs": "Logs leave about 5 s after a prompt.",
    "metrics": "Metrics leave once a minute, and at exit.",
}
_RESTART = "Claude Code reads its variables when it starts: start a new session and send a prompt."


class _ReceiverStatus(msgspec.Struct):
    """The part of the status report that is checked, which servers of older versions give too."""

    signals: dict[str, Arrivals]
    version: str = ""
    content_switches: list[ContentSwitch] = []
    refusals: dict[str, int] = {}
    damage: list[Damage] = []


@command(option("url", _URL_HELP, "URL"), READ_TOKEN, CLAUDE_DIR, DB)
def doctor(url: str | None, token: str | None, claude_dir: Path | None, db: str | None) -> None:
    """Check the set-up, and find out why telemetry does not arrive.

    Run it in the shell and directory where you start Claude Code. Exits with 1 if it finds a problem.

    Examples:
      looptally doctor
      looptally doctor --token READ_TOKEN
    """
    api_url = urlsplit(base_url(url, "--url")) if url else None
    of_client = _check_client(Configuration(config.claude_folder(claude_dir)), api_url, token)
    # Each is said once: the signals mostly share their faults, and the receiver may have told of the same store.
    findings = dict.fromkeys([*_check_settings(), *_check_service(token), *of_client, *_check_store(db)])
    for level, cause, remedy in findings:
        # A path stays whole, so that it can be copied.
        write(paragraph(one_line(cause), lead=Styled(f"{level:9}", _COLOURS[level]), split_words=False))
        if remedy:
            write(paragraph(one_line(remedy), "dim", Styled(" " * 9), split_words=False))
    if any(finding.level == "problem" for finding in findings):
        sys.exit(1)


def _check_settings() -> Iterator[Health]:
    path, settings = config.settings_file(), config.read()
    known_keys = _keys_of_settings() if settings else set()
    if known := [f"{key} = {_shown(key, value)}" for key, value in settings.items() if key in known_keys]:
        yield ok(f"{path} sets {'; '.join(known)}.")
    for key in sorted(settings.keys() - known_keys):
        close = get_close_matches(key, known_keys, n=1)
        remedy = f"Rename it to {close[0]}." if close else "Remove it."
        yield warning(f"{path} sets {key}, which no command reads.", remedy)


def _keys_of_settings() -> set[str]:
    root = click.get_current_context().find_root()
    group = cast(click.Group, root.command)
    commands = (cast(Command, group.get_command(root, name)) for name in group.list_commands(root))
    without_option = {config.FOLDERS_KEY, config.LOCAL_READ_TOKEN, config.LOCAL_INGEST_TOKEN, config.TURN_WARNING}
    return without_option.union(*(each.options_by_key() for each in commands))


def _shown(key: str, value: config.Value) -> str:
    values = [value] if isinstance(value, str) else value
    return "(hidden)" if key.endswith(("token", "header")) else ", ".join(map(safe_location, values))


def _check_service(read_token: str | None) -> Iterator[Health]:
    service = local_service()
    if not service.file.exists():
        return
    name = f"The {service.manager} service ({service.file})"
    restart = "Run `looptally setup`, which restarts it." if service.is_installed() else "Restart it."
    if not service.is_running():
        yield problem(f"{name} is not running.", f"{restart} {service.where_to_look}")
        return
    address = config.local_address(config.setting("http-port") or config.HTTP_PORT)
    code, status = _ask_status(urlsplit(address), read_token or config.local_token(config.LOCAL_READ_TOKEN, address))
    if status and status.version != own_version():
        yield warning(f"{name} runs looptally {status.version}, but {own_version()} is installed.", restart)
    elif status or code in (401, 403):
        yield ok(f"{name} is running{f' looptally {status.version}' if status else ''}.")
    else:
        text = f"{name} is running, but {address} does not tell its status."
        yield warning(text, f"{restart} {service.where_to_look}")


def _check_client(configuration: Configuration, api_url: SplitResult | None, token: str | None) -> Iterator[Health]:
    """Check in the order in which telemetry travels: the variables, the routes, and what has arrived."""
    yield from check_files(configuration)
    signals = configuration.expected_signals()
    of_values = [*check_values(configuration), *check_lock(configuration)]
    if all(finding.level != "problem" for finding in of_values):
        what = "Traces, logs and metrics" if "traces" in signals else "Logs and metrics, but no traces,"
        yield ok(f"{what} are turned on in {configuration.origin(names.TELEMETRY)}.")
    yield from of_values

    live_routes = list(routes(configuration))
    for route in live_routes:
        yield from check_proxy(configuration, route)
    # Side by side, since each try at a silent address takes the whole timeout.
    with ThreadPoolExecutor() as pool:
        of_routes = list(pool.map(partial(check_route, configuration), live_routes))
    yield from of_routes
    if api_url is None and live_routes and of_routes[0].level != "problem":
        api_url = _status_url(live_routes[0])
        if api_url is None:
            yield warning("What has arrived is unknown.", "Give the receiver's HTTP address with --url.")
    if api_url:
        authorities = live_routes[0].authorities if live_routes else ""
        yield from _check_arrivals(api_url, token, authorities, signals)


def _status_url(route: Route) -> SplitResult | None:
    """The API shares the HTTP port, which a gRPC route gives away only if it uses the usual ports."""
    if route.protocol != "grpc":
        return route.url._replace(path=route.url.path.removesuffix(f"/v1/{route.signal}"), query="")
    host, _, port = route.url.netloc.rpartition(":")
    return route.url._replace(netloc=f"{host}:4318") if port == "4317" else None


def _ask_status(url: SplitResult, token: str | None, authorities: str = "") -> tuple[Status, _ReceiverStatus | None]:
    """Return the HTTP status, and the report if the answer is one."""
    headers = {"authorization": f"Bearer {token}"} if token else {}
    code, body = ask_http(url._replace(path=url.path.rstrip("/") + "/api/v1/status"), headers, authorities)
    return code, try_decode(msgspec.json.Decoder(_ReceiverStatus).decode, body)


def _check_arrivals(url: SplitResult, read_token: str | None, authorities: str, signals: list[str]) -> Iterator[Health]:
    read_token = read_token or config.local_token(config.LOCAL_READ_TOKEN, url.geturl())
    code, status = _ask_status(url, read_token, authorities)
    if code in (401, 403):
        fault = "refused the read token" if read_token else "tells what has arrived only to a read token"
        yield warning(f"{url.netloc} {fault}.", "Give one with --token.")
    elif code == 503:
        remedy = "If looptally was upgraded since it started, restart it; `looptally setup` restarts the service."
        yield problem(f"{url.netloc} cannot read its store.", f"{remedy} Otherwise its log says why.")
    elif status is None:
        text = f"{url.netloc} does not answer as looptally, so what has arrived is unknown."
        yield warning(text, "Run `looptally connect`, or give --url if it passes the data on to looptally.")
    else:
        yield from _judge_status(status, signals)
        yield from _check_damage(status.damage)


def _judge_status(status: _ReceiverStatus, signals: list[str]) -> Iterator[Health]:
    arrivals = {signal: each["last_arrival"] for signal, each in status.signals.items() if signal in signals}
    if not any(arrivals.values()):
        yield warning("Nothing has arrived yet.", _RESTART)
    for signal, arrival in arrivals.items():
        if arrival:
            yield ok(f"The last {signal} arrived at {_in_utc(arrival)}.")
        elif any(arrivals.values()):
            yield problem(f"No {signal} have ever arrived.", f"{_NEVER_SEEN[signal]} {_RESTART}")
    for switch in status.content_switches:
        text = f"A client had {switch['name']} on at {_in_utc(switch['last_seen'])}. Its content was dropped."
        yield warning(text, "Set it to 0 on that client.")
    # The counts never fall, so they are news only while something is missing.
    if status.refusals and not all(arrivals.values()):
        refusals = ", ".join(f"{reason} ({count:,})" for reason, count in status.refusals.items())
        yield warning(f"The receiver has refused requests: {refusals}.", "Earlier checks count too.")


def _check_damage(damages: Iterable[Damage]) -> Iterator[Health]:
    for damage in damages:
        when = f", last seen at {_in_utc(damage['last_seen'])}" if damage["last_seen"] else ""
        text = f"{wording.damage(damage['what'], damage['count'])}{when}."
        yield problem(text, damage["remedy"])


def _in_utc(timestamp: str) -> str:
    return f"{timestamp[:19].replace('T', ' ')} UTC"


def _check_store(db: str | None) -> Iterator[Health]:
    """A store on this machine can be damaged while no receiver runs to say so. Having none is no fault."""
    try:
        if store_exists(config.store_location(db)):
            with open_store(db, only_reading=True) as store:
                yield from _check_damage(store.damage())
    except UserError as error:
        yield problem(f"The store cannot be checked: {error}.", "")
