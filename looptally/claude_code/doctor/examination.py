"""Runs the checks in the order in which telemetry travels: the variables, the routes, and what has arrived."""

from collections.abc import Iterable, Iterator
from urllib.parse import SplitResult

from looptally import config
from looptally.claude_code import variables as names
from looptally.claude_code.doctor.configuration import check_files, check_lock, check_proxy, check_values
from looptally.claude_code.doctor.routes import (
    Answer,
    ReceiverStatus,
    Route,
    address,
    ask_http,
    ask_status,
    authorities_variable,
    expected_signals,
    export_nothing,
    export_over_grpc,
    routes,
)
from looptally.claude_code.settings import Configuration
from looptally.display import wording
from looptally.reports.diagnoses import Health, ok, problem, warning
from looptally.urls import is_loopback
from receiver.peers import is_another_users_port
from storage.reports.status import Damage

_NEVER_SEEN = {
    "traces": "A turn's spans leave about 5 s after it ends. An inbound TRACEPARENT that is not sampled stops them.",
    "logs": "Logs leave about 5 s after a prompt.",
    "metrics": "Metrics leave once a minute, and at exit.",
}
_RESTART = "Claude Code reads its variables when it starts: start a new session and send a prompt."


def examine(configuration: Configuration, api_url: SplitResult | None, read_token: str | None) -> list[Health]:
    # The three signals mostly share their faults, and each is said once.
    return list(dict.fromkeys(_findings(configuration, api_url, read_token)))


def _findings(configuration: Configuration, api_url: SplitResult | None, read_token: str | None) -> Iterator[Health]:
    yield from check_files(configuration)
    signals = expected_signals(configuration)
    of_values = [*check_values(configuration), *check_lock(configuration)]
    if all(finding.level != "problem" for finding in of_values):
        what = "Traces, logs and metrics" if "traces" in signals else "Logs and metrics, but no traces,"
        yield ok(f"{what} are turned on in {configuration.origin(names.TELEMETRY)}.")
    yield from of_values

    live_routes = list(routes(configuration))
    for route in live_routes:
        yield from check_proxy(configuration, route)
    of_routes = _check_routes(live_routes, configuration.has_headers_helper())
    yield from of_routes
    if api_url is None and live_routes and of_routes[0].level != "problem":
        api_url = _status_url(live_routes[0])
        if api_url is None:
            yield warning("What has arrived is unknown.", "Give the receiver's HTTP address with --url.")
    if api_url:
        authorities = live_routes[0].authorities if live_routes else ""
        yield from _check_arrivals(api_url, read_token, authorities, signals)


def _check_routes(routes: list[Route], has_headers_helper: bool) -> list[Health]:
    findings: list[Health] = []
    silent = set()
    for route in routes:
        # Each try at a silent address can take the whole timeout.
        if (route.protocol, route.url.netloc) not in silent:
            answer = export_nothing(route)
            findings.append(_judge(route, answer, has_headers_helper))
            if not isinstance(answer.status, int):
                silent.add((route.protocol, route.url.netloc))
    return findings


def _status_url(route: Route) -> SplitResult | None:
    """The API shares the HTTP port, which a gRPC route gives away only if it uses the usual ports."""
    if route.protocol != "grpc":
        return route.url._replace(path=route.url.path.removesuffix(f"/v1/{route.signal}"), query="")
    host, _, port = address(route.url).rpartition(":")
    return route.url._replace(netloc=f"{host}:4318") if port == "4317" else None


def _check_arrivals(url: SplitResult, read_token: str | None, authorities: str, signals: list[str]) -> Iterator[Health]:
    read_token = read_token or config.local_token(config.LOCAL_READ_TOKEN, url.geturl())
    code, status = ask_status(url, read_token, authorities)
    if code in (401, 403):
        fault = "refused the read token" if read_token else "tells what has arrived only to a read token"
        yield warning(f"{address(url)} {fault}.", "Give one with --token.")
    elif code == 503:
        remedy = "If looptally was upgraded since it started, restart it; `looptally setup` restarts the service."
        yield problem(f"{address(url)} cannot read its store.", f"{remedy} Otherwise its log says why.")
    elif status is None:
        text = f"{address(url)} does not answer as looptally, so what has arrived is unknown."
        yield warning(text, "Run `looptally connect`, or give --url if it passes the data on to looptally.")
    else:
        yield from _judge_status(status, signals)
        yield from check_damage(status.damage)


def _judge(route: Route, answer: Answer, has_headers_helper: bool) -> Health:
    where, is_grpc = address(route.url), route.protocol == "grpc"
    match answer.status:
        case 200 | 403 if _goes_to_another_user(route):
            remedy = "Run `looptally setup`, which starts a receiver of your own on a free port."
            if answer.status == 200:
                return warning(f"{where} belongs to another user, who gets your telemetry.", remedy)
            return problem(f"{where} belongs to another user, and refuses your telemetry.", remedy)
        case 200:
            return ok(f"{where} accepts {route.protocol}.")
        case 401 | 403 if route.withholds_headers:
            text = f"{where} wants a token. The managed one was not tried, as managed settings name no such endpoint."
            return warning(text, "Ask your administrator to set the endpoint there.")
        case 401 | 403 if has_headers_helper and not is_grpc and "authorization" not in route.headers:
            text = f"{where} wants a token, which otelHeadersHelper may give; it was not run."
            return warning(text, "Run it yourself: if it fails, Claude Code silently sends nothing.")
        case 401 | 403:
            return _refusal(route, answer)
        case "unsendable":
            text = f"{names.HEADERS} or {names.ENDPOINT} has a character that no request can carry."
            return problem(text, "Write them again with `looptally connect --endpoint URL --token TOKEN`.")
        case "tls" | "untrusted":
            remedy = (
                f"If its certificate comes from a private authority, set {authorities_variable(route.protocol)}"
                " to that authority's PEM file. If the receiver has no TLS, start the endpoint with http://."
            )
            return problem(f"TLS with {where} failed.", remedy)
        case "down" | "timeout" | "garbled" if _speaks_the_other_protocol(route):
            text = f"Wrong port: {where} takes {'HTTP' if is_grpc else 'gRPC'}, but the protocol is {route.protocol}."
            return problem(text, "Usually port 4318 takes http/protobuf and http/json, and 4317 takes grpc.")
        case "down" | "timeout" | "garbled":
            remedy = f"Run `looptally setup` or start `looptally serve`, or correct {names.ENDPOINT}."
            return problem(f"No receiver answers at {where}.", remedy)
        case 404 | 405:
            remedy = f"{names.ENDPOINT} takes no /v1/… path, and an endpoint for one signal needs it."
            return problem(f"{where} takes no telemetry at the endpoint's path.", remedy)
    return problem(f"{where} answers an export with HTTP {answer.status}.", "See the receiver's log.")


def _goes_to_another_user(route: Route) -> bool:
    """A token shows that the receiver was chosen on purpose."""
    host = route.url.hostname or ""
    return (
        "authorization" not in route.headers and is_loopback(host) and is_another_users_port(host, route.url.port or 80)
    )


def _refusal(route: Route, answer: Answer) -> Health:
    if "authorization" in route.headers:
        fault = "refused the token" if answer.status == 401 else "refused the token: it may not send telemetry"
    elif answer.status == 401:
        fault = "wants a token, and Claude Code sends none"
    else:
        remedy = "A receiver on loopback answers only to the names localhost and 127.0.0.1."
        return problem(f"{address(route.url)} forbids the export.", remedy)
    remedy = "Get an ingest token from its operator, then run `looptally connect --endpoint URL --token TOKEN`."
    return problem(f"{address(route.url)} {fault}.", remedy)


def _speaks_the_other_protocol(route: Route) -> bool:
    if route.protocol == "grpc":
        return isinstance(ask_http(route.url._replace(path="/healthz"), {}, route.authorities).status, int)
    return isinstance(export_over_grpc(route.url, {}, route.authorities, route.signal).status, int)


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
