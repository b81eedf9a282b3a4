"""The route that each signal would take from the client, and small requests that try a route out."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, TypedDict
from urllib.parse import SplitResult, unquote

import msgspec

from looptally.claude_code import variables as names
from looptally.claude_code.settings import Configuration, is_events_only
from looptally.http_client import Fault, HttpClient, NoReplyError
from looptally.reports.status import ContentSwitch
from looptally.urls import is_loopback, parse_url
from mapping.lenient_json import try_decode
from receiver.otlp.encoding import GRPC_SERVICES
from storage.reports.status import Damage

PROTOCOLS = ("http/protobuf", "http/json", "grpc")
DEFAULT_HTTP_ENDPOINT, DEFAULT_GRPC_ENDPOINT = "http://localhost:4318", "http://localhost:4317"
TIMEOUT_SECONDS = 3
_LARGEST_REPLY_BYTES = 2**20
_STATUS_OF_GRPC_CODE = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "UNIMPLEMENTED": 404}


class Route(NamedTuple):
    signal: str
    protocol: str
    url: SplitResult
    headers: dict[str, str]  # only the headers that a probe may send
    withholds_headers: bool  # managed headers are left out, since managed settings did not choose this endpoint
    authorities: str  # a file of certificates that the client trusts, or empty


def expected_signals(configuration: Configuration) -> list[str]:
    return [signal for signal in names.SIGNALS if signal != "traces" or not is_events_only(configuration)]


def routes(configuration: Configuration) -> Iterator[Route]:
    """Yield a route for each signal that the client would try to send."""
    for signal in expected_signals(configuration) if names.is_on(configuration.get(names.TELEMETRY)) else ():
        protocol = configuration.get(configuration.name_for(names.PROTOCOL, signal)) or "http/protobuf"
        endpoint_name = configuration.name_for(names.ENDPOINT, signal)
        default = DEFAULT_GRPC_ENDPOINT if protocol == "grpc" else DEFAULT_HTTP_ENDPOINT
        endpoint = configuration.get(endpoint_name) or default
        if protocol != "grpc" and endpoint_name == names.ENDPOINT:
            endpoint = f"{endpoint.rstrip('/')}/v1/{signal}"
        if configuration.exports(signal) and protocol in PROTOCOLS and (url := parse_url(endpoint)):
            sources = (names.HEADERS, names.for_signal(names.HEADERS, signal))
            headers = _parse_headers(*map(configuration.get, sources))
            is_organisations = bool(configuration.managed_value(endpoint_name))
            withheld = {} if is_organisations else _parse_headers(*map(configuration.managed_value, sources))
            sendable = {name: value for name, value in headers.items() if name not in withheld}
            authorities = configuration.get(authorities_variable(protocol))
            yield Route(signal, protocol, url, sendable, bool(withheld), authorities)


def authorities_variable(protocol: str) -> str:
    return "OTEL_EXPORTER_OTLP_CERTIFICATE" if protocol == "grpc" else "NODE_EXTRA_CA_CERTS"


def _parse_headers(*lists: str) -> dict[str, str]:
    pairs = (pair.split("=", 1) for pair in ",".join(lists).split(",") if "=" in pair)
    return {name.strip().lower(): unquote(value.strip()) for name, value in pairs}


class Answer(NamedTuple):
    status: int | Fault  # an HTTP status, or why there is none
    body: bytes = b""


def ask_http(url: SplitResult, headers: Mapping[str, str], authorities: str, body: bytes | None = None) -> Answer:
    try:
        with closing(HttpClient(TIMEOUT_SECONDS, _LARGEST_REPLY_BYTES, authorities=authorities)) as client:
            reply = client.send(url._replace(netloc=address(url)).geturl(), headers, body)
    except NoReplyError as error:
        return Answer(error.fault)
    return Answer(reply.status, reply.body if reply.status == 200 else b"")


class _Signal(TypedDict, total=False):
    last_arrival: str | None


class ReceiverStatus(msgspec.Struct):
    """The part of the status report that is checked, which servers of older versions give too."""

    signals: dict[str, _Signal]
    version: str = ""
    content_switches: list[ContentSwitch] = []
    refusals: dict[str, int] = {}
    damage: list[Damage] = []


def ask_status(
    base_url: SplitResult, read_token: str | None, authorities: str = ""
) -> tuple[int | Fault, ReceiverStatus | None]:
    """Return the HTTP status, and the report if the answer is one."""
    headers = {"authorization": f"Bearer {read_token}"} if read_token else {}
    answer = ask_http(base_url._replace(path=base_url.path.rstrip("/") + "/api/v1/status"), headers, authorities)
    return answer.status, try_decode(msgspec.json.Decoder(ReceiverStatus).decode, answer.body)


def export_nothing(route: Route) -> Answer:
    """An export with no records passes the same checks as a real one, and stores nothing."""
    if not all(text.isascii() and text.isprintable() for pair in route.headers.items() for text in pair):
        return Answer("unsendable")
    if route.protocol == "grpc":
        return export_over_grpc(route.url, route.headers, route.authorities, route.signal)
    content_type, body = ("json", b"{}") if route.protocol == "http/json" else ("x-protobuf", b"")
    headers = route.headers | {"content-type": f"application/{content_type}"}
    return ask_http(route.url, headers, route.authorities, body)


def export_over_grpc(url: SplitResult, headers: Mapping[str, str], authorities: str, signal: str) -> Answer:
    import grpc

    options = [("grpc.enable_http_proxy", int(not is_loopback(url.hostname)))]
    if url.scheme == "https":
        roots = None
        with suppress(OSError):
            roots = Path(authorities).read_bytes() if authorities else None
        channel = grpc.secure_channel(address(url), grpc.ssl_channel_credentials(roots), options)
    else:
        channel = grpc.insecure_channel(address(url), options)
    with channel:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{GRPC_SERVICES[signal]}/Export")
        try:
            export(b"", timeout=TIMEOUT_SECONDS, metadata=tuple(headers.items()))
        except grpc.RpcError as error:
            if url.scheme == "https" and "handshake failed" in (error.details() or "").lower():
                return Answer("tls")
            return Answer(_STATUS_OF_GRPC_CODE.get(error.code().name) or "down")
        except ValueError:
            return Answer("unsendable")
    return Answer(200)


def address(url: SplitResult) -> str:
    """Return the host and port, without any password."""
    return url.netloc.rpartition("@")[2]
