"""Wires the parts together, serves until a signal, and then drains."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

import anyio.to_thread

from looptally.claude_code.variables import connection_advice
from looptally.config import data_folder
from looptally.forwarding import Forwarder
from looptally.readers.warnings import damage_warnings, use_prices
from looptally.server import listeners
from looptally.server.http_server import DRAIN_SECONDS, HttpServer
from looptally.server.listeners import bracketed
from looptally.server.logs import configure_logs
from looptally.server.settings import Settings
from looptally.server.upkeep import BackgroundUpdater, Retention
from looptally.web.state import AppState
from mapping.model.record import Erasure
from receiver.commits import CommitQueue
from receiver.otlp.grpc import add_services, create_server, is_worth_logging
from receiver.otlp.ingest import Receiver
from receiver.spool import Spool, SpoolingWriter, spool_file
from receiver.transcripts.importer import TranscriptFollower
from receiver.tuning import prepare_for_serving
from storage.delivery import DEFAULT_REALM
from storage.errors import StoreAwayError, StoreError
from storage.store import Store

_QUERY_THREADS = 8

log = logging.getLogger("looptally")


def serve(settings: Settings) -> None:
    configure_logs(as_json=settings.json_logs).addFilter(is_worth_logging)
    tls = listeners.tls_context(settings)
    prepare_for_serving()
    with ExitStack() as opened:
        http_socket = opened.enter_context(listeners.bind(settings.host, settings.http_port, "--http-port"))
        state = _open_state(settings, opened)
        http = HttpServer(state, tls)
        # uvicorn raises the signal again once it has stopped, and a clean stop must exit with 0.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, http.handle_exit)
        with asyncio.Runner(loop_factory=http.config.get_loop_factory()) as runner:
            runner.run(_listen(settings, state, http, http_socket, opened))


def _open_state(settings: Settings, opened: ExitStack) -> AppState:
    store = opened.enter_context(Store(settings.db, may_be_away=True))
    spool = _open_spool(settings, store, opened)
    forwarder = spooling = None
    if settings.destination:
        forwarder = opened.enter_context(closing(Forwarder(store, settings.destination)))
    updater = opened.enter_context(closing(BackgroundUpdater(store)))
    if spool:
        spooling = opened.enter_context(closing(SpoolingWriter(store, spool, settings.spool_bytes, updater.notice)))
    writer = spooling or store
    commits = opened.enter_context(closing(CommitQueue(writer.write, (spooling or updater).notice, writer.node_of)))
    receiver = Receiver(commits, settings.keep, settings.access)
    failures = {"store_unwritable": commits.failures, "ledger_failing": updater.failures}
    if forwarder:
        failures["forwarding_failing"] = forwarder.failures
    return AppState(
        store, receiver, spooling, forwarder, failures, settings.on_loopback, settings.titles_folder, settings.is_demo
    )


def _open_spool(settings: Settings, store: Store, opened: ExitStack) -> Spool | None:
    if "://" not in settings.db:
        return None
    path = spool_file(data_folder(), store)
    if not os.access(path, os.W_OK):
        # A database that has never answered may be misspelt, and its spool would never be emptied.
        store.realms()
    try:
        return opened.enter_context(closing(Spool(path))) if settings.spool_bytes else None
    except StoreError as error:
        log.warning("%s, so an outage of the database will lose exports", error)
        return None


async def _listen(
    settings: Settings, state: AppState, http: HttpServer, http_socket: socket.socket, opened: ExitStack
) -> None:
    anyio.to_thread.current_default_thread_limiter().total_tokens = _QUERY_THREADS
    address, http_port = http_socket.getsockname()[:2]
    grpc_server = create_server(http.max_connections)
    grpc_port = listeners.add_grpc_port(grpc_server, settings, address)
    add_services(grpc_server, state.receiver, (address, grpc_port))
    await grpc_server.start()
    # Pruning and importing change the store, so they start only once both ports are open.
    start_upkeep, retrying = partial(_start_upkeep, settings, state, opened), None
    try:
        start_upkeep()
    except StoreAwayError as error:
        if not state.spooling:
            raise
        state.spooling.note_failure(error)
        retrying = asyncio.create_task(_once_the_store_answers(start_upkeep))
    _greet(settings, state.store.location, http_port, grpc_port)
    try:
        await http.serve([http_socket])
    finally:
        if retrying:
            retrying.cancel()
        await grpc_server.stop(DRAIN_SECONDS)


async def _once_the_store_answers(action: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(1)
        with suppress(StoreError):
            return await asyncio.to_thread(action)


def _start_upkeep(settings: Settings, state: AppState, opened: ExitStack) -> None:
    store = state.store
    for warning in [*use_prices(store, settings.prices, settings.keep), *damage_warnings(store)]:
        log.warning("%s", warning)
    realm, senders = settings.own_realm or DEFAULT_REALM, settings.access.ingest_realms
    if realm in senders and DEFAULT_REALM not in senders:
        store.expect_telemetry(realm)
    if settings.retain_seconds:
        retention = opened.enter_context(closing(Retention(store, settings.retain_seconds)))
        if settings.transcripts_folder:
            store.remember_erasure(realm, Erasure(horizon=retention.first_cut_off))
    if settings.transcripts_folder:
        follower = TranscriptFollower(store, settings.transcripts_folder, realm, settings.keep)
        state.failures["transcripts_failing"] = opened.enter_context(closing(follower)).failures


def _greet(settings: Settings, location: str, http_port: int, grpc_port: int) -> None:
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
        print("\n".join(_greeting(settings, location, endpoint, f"{host}:{grpc_port}")), flush=True)
    access = settings.access
    if not access.is_open and not access.readers:
        log.warning("nobody can read the pages or the API, since there is no --read-token")
    elif not access.ingest_realms:
        log.warning("nobody can send telemetry, since there is no --ingest-token")
    if access.is_exposed and not settings.is_demo:
        log.warning("every user of this machine may read and write; `looptally setup` makes tokens against that")
    elif not settings.on_loopback and settings.no_auth:
        log.warning("anyone who can reach %s may read and write", settings.host)
    elif not settings.on_loopback and not settings.tls_cert:
        log.warning("tokens travel in the clear unless a proxy adds TLS; see --tls-cert")


def _greeting(settings: Settings, location: str, endpoint: str, grpc_target: str) -> list[str]:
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
