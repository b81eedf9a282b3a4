"""The status, with what only the running server knows: what fails just now, and which realms it waits for."""

import time
from collections.abc import Iterator

from starlette.requests import Request

from looptally.readers.reader import Reader
from looptally.reports.diagnoses import Diagnosis, Health, current_first, is_recent, losses, problem, warning
from looptally.reports.status import STATUS, Status
from looptally.web.state import state_of
from storage.delivery import NO_REALM
from storage.errors import StoreError
from storage.reports.parameters import Query
from storage.reports.status import IngestCount

_FAILURES = {
    "store_unwritable": problem(
        "The store cannot be written, so exports get 503.",
        "It recovers once the cause is gone. Clients soon give up, and `looptally import` then fills the hole.",
    ),
    "ledger_failing": problem(
        "Records are stored, but not counted.", "Nothing is lost: the totals catch up once the cause is gone."
    ),
    "transcripts_failing": problem(
        "Transcripts are not imported.", "Nothing is lost: they are read once the cause is gone."
    ),
    "forwarding_failing": problem(
        "Spans are not forwarded.", "They wait in the store, and are sent once the cause is gone."
    ),
}
_UNREADABLE = problem("The store cannot be read.", "This page comes back by itself once the cause is gone.")
_NOT_RESENT = "They are not sent again. Its own log says why; its words are not kept here, since they may quote a key."
_NOTHING_YET = problem(
    "No telemetry has come.",
    "Run `looptally connect` where Claude Code runs, and start a new session. There, `looptally doctor` tests the way.",
)
_NO_SENDER = problem(
    "No ingest token has this realm's name, so nothing can come.",
    "Check the name before the read token, or start the server with `--ingest-token REALM=TOKEN`.",
)


def server_status(request: Request, reader: Reader, query: Query) -> Status:
    state = state_of(request)
    state.receiver.commits.flush_refusals()
    status = reader.ask(STATUS, query)
    sees_all = request.state.readable is None
    if sees_all and state.forwarder:
        status["forwarding"] = state.forwarder.status()
    unstored = [
        IngestCount(realm, "refusal", reason, count, time.time_ns())
        for (realm, reason), count in state.receiver.commits.unstored_refusals().items()
        if realm == NO_REALM or ((sees_all or realm in request.state.readable) and realm in (query.realm or [realm]))
    ]
    status["diagnoses"] += losses(unstored, {}, sees_all)
    heard_from = {*status["signals_by_realm"], *(each["realm"] for each in status["diagnoses"])}
    senders = state.receiver.access.ingest_realms
    waiting = [
        _NOTHING_YET.diagnosis("nothing_yet", realm) if realm in senders else _NO_SENDER.diagnosis("no_sender", realm)
        for realm in awaited_realms(request)
        if realm not in heard_from and (not query.realm or realm in query.realm)
    ]
    status["diagnoses"] = [*failures(request), *current_first([*status["diagnoses"], *waiting])]
    return status


def awaited_realms(request: Request) -> list[str]:
    """Return the realms in which this reader expects data, whether or not the store has any."""
    readable = request.state.readable
    return sorted(state_of(request).receiver.access.ingest_realms if readable is None else readable)


def failures(request: Request) -> Iterator[Diagnosis]:
    """Work without the store."""
    state, sees_all = state_of(request), request.state.readable is None
    for name, log in list(state.failures.items()):
        if (reason := log.reason) and (sees_all or name != "forwarding_failing"):
            yield _with_reason(request, _FAILURES[name], reason).diagnosis(name, since=log.since)
    yield from spooled(request)
    if state.forwarder and sees_all:
        for why, (count, last) in list(state.forwarder.rejections.items()):
            health = problem(f"The destination of `--forward` rejected spans: {why}.", _NOT_RESENT)
            yield health.diagnosis("forwarding_rejected", is_current=is_recent(last), count=count, last_seen=last)


def spooled(request: Request) -> Iterator[Diagnosis]:
    state = state_of(request)
    if state.spooling and (records := state.spooled(request.state.readable)):
        cause = f"Records wait in the spool ({records:,}), and totals lack them."
        log, health = state.spooling.failures, warning(cause, "They are stored once the cause is gone.")
        if log.reason:
            health = _with_reason(request, health, log.reason)
        yield health.diagnosis("spooling", count=records, since=log.since)


def unreadable(request: Request, error: StoreError) -> Diagnosis:
    return _with_reason(request, _UNREADABLE, str(error)).diagnosis("store_unreadable")


def _with_reason(request: Request, health: Health, reason: str) -> Health:
    """Only a reader of every realm sees a reason, which names the store or a destination."""
    sees_all = request.state.readable is None
    detail = f"{reason[:1].upper()}{reason[1:]}." if sees_all else "Whoever runs the server can see why."
    return health._replace(remedy=f"{detail} {health.remedy}")
