"""Runs the checks in the order in which telemetry travels: the variables, the routes, and what has arrived."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypedDict
from urllib.parse import SplitResult

import msgspec

from looptally import config
from looptally.claude_code import variables as names
from looptally.claude_code.doctor.configuration import check_files, check_lock, check_values
from looptally.claude_code.doctor.routes import Route, Status, ask_http, check_proxy, check_route, routes
from looptally.claude_code.settings import Configuration
from looptally.display import wording
from looptally.reports.diagnoses import Health, ok, problem, warning
from looptally.reports.status import ContentSwitch
from mapping.lenient_json import try_decode
from storage.reports.status import Damage

_NEVER_SEEN = {
    "traces": "A turn's spans leave about 5 s after it ends. An inbound TRACEPARENT that is not sampled stops them.",
    "logs": "Logs leave about 5 s after a prompt.",
    "metrics": "Metrics leave once a minute, and at exit.",
}
_RESTART = "Claude Code reads its variables when it starts: start a new session and send a prompt."


class _Signal(TypedDict, total=False):
    last_arrival: str | None


class ReceiverStatus(msgspec.Struct):
    """The part of the status report that is checked, which servers of older versions give too."""

    signals: dict[str, _Signal]
    version: str = ""
    content_switches: list[ContentSwitch] = []
    refusals: dict[str, int] = {}
    damage: list[Damage] = []


def examine(configuration: Configuration, api_url: SplitResult | None, read_token: str | None) -> Iterator[Health]:
    """A fault that several signals share is yielded for each."""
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
        yield from _check_arrivals(api_url, read_token, authorities, signals)


def _status_url(route: Route) -> SplitResult | None:
    """The API shares the HTTP port, which a gRPC route gives away only if it uses the usual ports."""
    if route.protocol != "grpc":
        return route.url._replace(path=route.url.path.removesuffix(f"/v1/{route.signal}"), query="")
    host, _, port = route.url.netloc.rpartition(":")
    return route.url._replace(netloc=f"{host}:4318") if port == "4317" else None


def ask_status(url: SplitResult, read_token: str | None, authorities: str = "") -> tuple[Status, ReceiverStatus | None]:
    """Return the HTTP status, and the report if the answer is one."""
    headers = {"authorization": f"Bearer {read_token}"} if read_token else {}
    code, body = ask_http(url._replace(path=url.path.rstrip("/") + "/api/v1/status"), headers, authorities)
    return code, try_decode(msgspec.json.Decoder(ReceiverStatus).decode, body)


def _check_arrivals(url: SplitResult, read_token: str | None, authorities: str, signals: list[str]) -> Iterator[Health]:
    read_token = read_token or config.local_token(config.LOCAL_READ_TOKEN, url.geturl())
    code, status = ask_status(url, read_token, authorities)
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
        yield from check_damage(status.damage)


def _judge_status(status: ReceiverStatus, signals: list[str]) -> Iterator[Health]:
    arrivals = {signal: status.signals.get(signal, {}).get("last_arrival") for signal in signals}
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


def check_damage(damages: Iterable[Damage]) -> Iterator[Health]:
    for damage in damages:
        when = f", last seen at {_in_utc(damage['last_seen'])}" if damage["last_seen"] else ""
        text = f"{wording.damage(damage['what'], damage['count'])}{when}."
        yield problem(text, damage["remedy"])


def _in_utc(timestamp: str) -> str:
    return f"{timestamp[:19].replace('T', ' ')} UTC"
