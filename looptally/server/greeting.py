"""What `serve` says once it listens."""

import logging
import socket

from looptally.claude_code.variables import connection_advice
from looptally.server.listeners import bracketed
from looptally.server.settings import Settings

log = logging.getLogger("looptally")


def greet(settings: Settings, location: str, http_port: int, grpc_port: int) -> None:
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else bracketed(settings.host)
    endpoint = f"{'https' if settings.tls_cert else 'http'}://{host}:{http_port}"
    if settings.json_logs:
        fields = {"host": settings.host, "http_port": http_port, "grpc_port": grpc_port, "store": location}
        log.info("listening", extra={"fields": fields})
    elif settings.is_demo:
        print(
            f"looptally is serving generated demo data on {endpoint}\nPress Ctrl+C to stop and remove it.", flush=True
        )
    else:
        print("\n".join(_lines(settings, location, endpoint, f"{host}:{grpc_port}")), flush=True)
    access = settings.access
    if not access.is_open and all(grant.writes_to for grant in access.grants):
        log.warning("nobody can read the pages or the API, since there is no --read-token")
    elif not access.ingest_realms:
        log.warning("nobody can send telemetry, since there is no --ingest-token")
    if access.is_exposed and not settings.is_demo:
        log.warning("every user of this machine may read and write; `looptally setup` makes tokens against that")
    elif not settings.on_loopback and settings.no_auth:
        log.warning("anyone who can reach %s may read and write", settings.host)
    elif not settings.on_loopback and not settings.tls_cert:
        log.warning("tokens travel in the clear unless a proxy adds TLS; see --tls-cert")


def _lines(settings: Settings, location: str, endpoint: str, grpc_target: str) -> list[str]:
    connect, exports = connection_advice(
        endpoint, needs_token=not settings.access.is_open, keeps_projects="project" in settings.keep.kinds
    )
    kept = [*sorted(settings.keep.kinds), *settings.keep.labels]
    return [
        "looptally is listening",
        f"  Pages, API, OTLP/HTTP  {endpoint}",
        f"  OTLP/gRPC              {grpc_target}",
        f"  Data                   {location}",
        *([f"  Names kept             {', '.join(kept)}"] if kept else []),
        *([f"  Transcripts            {settings.transcripts_folder}"] if settings.transcripts_folder else []),
        "",
        f"If Claude Code is not connected yet, run `{connect}` once, or start it with:",
        *(f"  {line}" for line in exports),
    ]
