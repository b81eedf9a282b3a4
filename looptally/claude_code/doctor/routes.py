"""Works out the route that each signal would take from the client, and tries the route with an empty export."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from looptally.claude_code import variables as names
from looptally.claude_code.settings import Configuration
from looptally.http_client import Fault, HttpClient, NoReplyError
from looptally.reports.diagnoses import Health, ok, problem, warning
from looptally.urls import is_loopback, parse_url
from receiver.otlp.encoding import GRPC_SERVICES
from receiver.peers import is_another_users_port

DEFAULT_HTTP_ENDPOINT, DEFAULT_GRPC_ENDPOINT = "http://localhost:4318", "http://localhost:4317"
_TIMEOUT_SECONDS = 3
_LARGEST_REPLY_BYTES = 2**20
_STATUS_OF_GRPC_CODE = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "UNIMPLEMENTED": 404}
# Over gRPC the client reads only the lower-case names. Over HTTP it never takes a proxy to loopback.
_GRPC_PROXIES = ("grpc_proxy", "https_proxy", "http_proxy")
_GET_A_TOKEN = "Get an ingest token from its operator, then run `looptally connect --endpoint URL --token TOKEN`."

Status = int | Fault  # an HTTP status, or why there is none


class Route(NamedTuple):
    signal: str
    protocol: str
    url: SplitResult  # without any password
    headers: dict[str, str]  # only the headers that a probe may send
    withholds_headers: bool  # managed headers are left out, since managed settings did not choose this endpoint
    authorities: str  # a file of certificates that the client trusts, or empty


def routes(configuration: Configuration) -> Iterator[Route]:
    """Yield a route for each signal that the client would try to send."""
    for signal in configuration.expected_signals() if configuration.is_on(names.TELEMETRY) else ():
        protocol = configuration.get(configuration.name_for(names.PROTOCOL, signal)) or "http/protobuf"
        endpoint_name = configuration.name_for(names.ENDPOINT, signal)
        default = DEFAULT_GRPC_ENDPOINT if protocol == "grpc" else DEFAULT_HTTP_ENDPOINT
        endpoint = configuration.get(endpoint_name) or default
        if protocol != "grpc" and endpoint_name == names.ENDPOINT:
            endpoint = f"{endpoint.rstrip('/')}/v1/{signal}"
        if configuration.exports(signal) and protocol in names.PROTOCOLS and (url := parse_url(endpoint)):
            url = url._replace(netloc=url.netloc.rpartition("@")[2])
            sources = (names.HEADERS, names.for_signal(names.HEADERS, signal))
            headers = _parse_headers(*map(configuration.get, sources))
            is_organisations = bool(configuration.managed_value(endpoint_name))
            withheld = {} if is_organisations else _parse_headers(*map(configuration.managed_value, sources))
            sendable = {name: value for name, value in headers.items() if name not in withheld}
            authorities = configuration.get(_authorities_variable(protocol))
            yield Route(signal, protocol, url, sendable, bool(withheld), authorities)


def _authorities_variable(protocol: str) -> str:
    return "OTEL_EXPORTER_OTLP_CERTIFICATE" if protocol == "grpc" else "NODE_EXTRA_CA_CERTS"


def _parse_headers(*lists: str) -> dict[str, str]:
    pairs = (pair.split("=", 1) for pair in ",".join(lists).split(",") if "=" in pair)
    return {name.strip().lower(): unquote(value.strip()) for name, value in pairs}


def check_proxy(configuration: Configuration, route: Route) -> Iterator[Health]:
    proxy, host = next(filter(configuration.get, _GRPC_PROXIES), None), route.url.hostname
    exempt = (configuration.get("no_grpc_proxy") or configuration.get("no_proxy")).split(",")
    if proxy and route.protocol == "grpc" and is_loopback(host) and host not in exempt:
        text = f"Over grpc, Claude Code sends even to {host} through {proxy}; these checks do not."
        yield warning(text, f"Add {host} to no_proxy (lower case), or use http/protobuf.")


def check_route(configuration: Configuration, route: Route) -> Health:
    where, is_grpc, has_token = route.url.netloc, route.protocol == "grpc", "authorization" in route.headers
    host = route.url.hostname or ""
    match status := _export_nothing(route):
        # A token shows that the receiver was chosen on purpose.
        case 200 | 403 if not has_token and is_loopback(host) and is_another_users_port(host, route.url.port or 80):
            remedy = "Run `looptally setup`, which starts a receiver of your own on a free port."
            if status == 200:
                return warning(f"{where} belongs to another user, who gets your telemetry.", remedy)
            return problem(f"{where} belongs to another user, and refuses your telemetry.", remedy)
        case 200:
            return ok(f"{where} accepts {route.protocol}.")
        case 401 | 403 if route.withholds_headers:
            text = f"{where} wants a token. The managed one was not tried, as managed settings name no such endpoint."
            return warning(text, "Ask your administrator to set the endpoint there.")
        case 401 | 403 if has_token:
            fault = "refused the token" if status == 401 else "refused the token: it may not send telemetry"
            return problem(f"{where} {fault}.", _GET_A_TOKEN)
        case 401 | 403 if configuration.has_headers_helper() and not is_grpc:
            text = f"{where} wants a token, which otelHeadersHelper may give; it was not run."
            return warning(text, "Run it yourself: if it fails, Claude Code silently sends nothing.")
        case 401:
            return problem(f"{where} wants a token, and Claude Code sends none.", _GET_A_TOKEN)
        case 403:
            remedy = "A receiver on loopback answers only to the names localhost and 127.0.0.1."
            return problem(f"{where} forbids the export.", remedy)
        case 404 | 405:
            remedy = f"{names.ENDPOINT} takes no /v1/… path, and an endpoint for one signal needs it."
            return problem(f"{where} takes no telemetry at the endpoint's path.", remedy)
        case int():
            return problem(f"{where} answers an export with HTTP {status}.", "See the receiver's log.")
        case "unsendable":
            text = f"{names.HEADERS} or {names.ENDPOINT} has a character that no request can carry."
            return problem(text, "Write them again with `looptally connect --endpoint URL --token TOKEN`.")
        case "tls" | "untrusted":
            remedy = (
                f"If its certificate comes from a private authority, set {_authorities_variable(route.protocol)}"
                " to that authority's PEM file. If the receiver has no TLS, start the endpoint with http://."
            )
            return problem(f"TLS with {where} failed.", remedy)
    if _speaks_the_other_protocol(route):
        text = f"Wrong port: {where} takes {'HTTP' if is_grpc else 'gRPC'}, but the protocol is {route.protocol}."
        return problem(text, "Usually port 4318 takes http/protobuf and http/json, and 4317 takes grpc.")
    remedy = f"Run `looptally setup` or start `looptally serve`, or correct {names.ENDPOINT}."
    return problem(f"No receiver answers at {where}.", remedy)


def _speaks_the_other_protocol(route: Route) -> bool:
    if route.protocol == "grpc":
        status, _ = ask_http(route.url._replace(path="/healthz"), {}, route.authorities)
        return isinstance(status, int)
    return isinstance(_export_over_grpc(route._replace(headers={})), int)


def _export_nothing(route: Route) -> Status:
    """An export with no records passes the same checks as a real one, and stores nothing."""
    if not all(text.isascii() and text.isprintable() for pair in route.headers.items() for text in pair):
        return "unsendable"
    if route.protocol == "grpc":
        return _export_over_grpc(route)
    media_type, body = ("application/json", b"{}") if route.protocol == "http/json" else ("application/x-protobuf", b"")
    status, _ = ask_http(route.url, route.headers | {"content-type": media_type}, route.authorities, body)
    return status


def ask_http(
    url: SplitResult, headers: Mapping[str, str], authorities: str, body: bytes | None = None
) -> tuple[Status, bytes]:
    try:
        with closing(HttpClient(_TIMEOUT_SECONDS, _LARGEST_REPLY_BYTES, authorities=authorities)) as client:
            reply = client.send(url.geturl(), headers, body)
    except NoReplyError as error:
        return error.fault, b""
    return reply.status, reply.body if reply.status == 200 else b""


def _export_over_grpc(route: Route) -> Status:
    import grpc

    options = [("grpc.enable_http_proxy", int(not is_loopback(route.url.hostname)))]
    if route.url.scheme == "https":
        roots = None
        with suppress(OSError):
            roots = Path(route.authorities).read_bytes() if route.authorities else None
        channel = grpc.secure_channel(route.url.netloc, grpc.ssl_channel_credentials(roots), options)
    else:
        channel = grpc.insecure_channel(route.url.netloc, options)
    method = f"/{GRPC_SERVICES[route.signal]}/Export"
    with channel:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
        try:
            export(b"", timeout=_TIMEOUT_SECONDS, metadata=tuple(route.headers.items()))
        except grpc.RpcError as error:
            if route.url.scheme == "https" and "handshake failed" in (error.details() or "").lower():
                return "tls"
            return _STATUS_OF_GRPC_CODE.get(error.code().name) or "down"
        except ValueError:
            return "unsendable"
    return 200
