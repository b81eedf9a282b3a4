"""Health as `doctor`, `status` and the pages tell it, and the diagnoses of why data does not arrive."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final, Literal, NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.model.durations import MINUTE
from mapping.model.record import Drop
from storage.delivery import NO_REALM
from storage.reports import status as stored
from storage.reports.report import ReadContext, Timestamp
from storage.reports.status import IngestCount, LatestRequest

# A client that is set up wrongly sends every few seconds while it works, and then pauses with its user.
_RECENT = 15 * MINUTE


class Diagnosis(TypedDict):
    """One way in which data fails, or once failed, to arrive."""

    reason: str
    realm: str | None
    is_current: bool
    count: int | None
    since: Timestamp | None
    last_seen: Timestamp | None
    cause: str
    remedy: str


class Health(NamedTuple):
    """The texts are whole sentences, with commands between backticks."""

    level: Literal["ok", "warning", "problem"]  # a problem loses telemetry, and a warning deserves a look
    cause: str
    remedy: str

    def diagnosis(
        self,
        reason: str,
        realm: str | None = None,
        *,
        is_current: bool = True,
        count: int | None = None,
        since: int | None = None,
        last_seen: int | None = None,
    ) -> Diagnosis:
        """Return the form that the API gives, which also says where, when and how often the fault was seen."""
        return {
            "reason": reason,
            "realm": realm or None,
            "is_current": is_current,
            "count": count,
            "since": rfc3339(since) if since else None,
            "last_seen": rfc3339(last_seen) if last_seen else None,
            "cause": self.cause,
            "remedy": self.remedy,
        }


def ok(cause: str) -> Health:
    return Health("ok", cause, "")


def warning(cause: str, remedy: str) -> Health:
    return Health("warning", cause, remedy)


def problem(cause: str, remedy: str) -> Health:
    return Health("problem", cause, remedy)


def is_recent(moment: int) -> bool:
    return time.time_ns() - moment < _RECENT


def current_first(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Faults with a count of losses come next. The order ignores times, so that an open page does not reshuffle."""
    return sorted(
        diagnoses, key=lambda each: (not each["is_current"], not each["count"], each["reason"], each["realm"] or "")
    )


_CONNECT = "Run `looptally connect --endpoint URL --token INGEST_TOKEN` on that machine, and start a new session."
_PROTOCOL = "Set `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf` on the client, and see that no proxy changes the request."
_SMALLER = "Turn the client's content switches off. If a collector sends them, make its batches smaller."
_RESENT = (
    "Over HTTP the client tries again for a short while; `looptally import` recovers the rest from its transcripts."
)
_NOT_OURS = "Claude Code sends none such. Look at what stands between it and this server, such as a collector."

REFUSALS: Final = {
    "no_token": problem("Exports came without a token.", _CONNECT),
    "wrong_token": problem("Exports came with a token that this server does not know.", _CONNECT),
    "wrong_role": problem("Exports came with a read token. Sending needs an ingest token.", _CONNECT),
    "wrong_path": problem(
        "Exports went to a path other than `/v1/traces`, `/v1/logs` and `/v1/metrics`.",
        "Give `OTEL_EXPORTER_OTLP_ENDPOINT` no path, and have a proxy remove its own prefix.",
    ),
    "wrong_port": problem(
        "A client spoke gRPC to the HTTP port.",
        "Set `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf` on it, or give it the gRPC port, 4317 by default.",
    ),
    "tls_failed": problem(
        "Connections failed the TLS handshake.",
        "Start the client's endpoint with `https://`. Give it a private authority in `NODE_EXTRA_CA_CERTS`.",
    ),
    "wrong_method": problem(
        "A path for exports was asked without POST.",
        "A browser does no harm so. If a proxy redirects exports, give the client the final address.",
    ),
    "wrong_content_type": problem("Exports were marked as neither protobuf nor JSON.", _PROTOCOL),
    "not_protobuf": problem("Exports were marked as protobuf, but held no OTLP request.", _PROTOCOL),
    "not_json": problem("Exports were marked as JSON, but held no OTLP request.", _PROTOCOL),
    "not_records": problem("Uploads held no array of records.", "Send them with `looptally import --url`."),
    "bad_compression": problem("Exports could not be inflated.", "Send them plain, or with gzip or deflate."),
    "wrong_content_encoding": problem("Exports had an unknown compression.", "Send them plain, or with gzip."),
    "unreadable_message": problem("gRPC exports held no message, or one that was too large or cut off.", _PROTOCOL),
    "upgrade": problem("Exports had an `Upgrade` header.", "Have the sender or its proxy use plain HTTP/1.1."),
    "foreign_host": problem(
        "Exports named another host than localhost, to which alone this server answers.",
        "Send to `http://127.0.0.1`. For other machines or containers, start `serve` with `--host` and tokens.",
    ),
    "other_user": problem(
        "Exports came from another user of this machine.",
        "If your agent runs as another user, start `serve` with tokens or with `--any-user`.",
    ),
    "unknown_user": problem(
        "Senders hung up before their user could be identified, or came from outside this system.",
        "The status line hangs up on a busy machine, and sends again. A sender outside needs tokens or `--any-user`.",
    ),
    "foreign_origin": problem(
        "A web page of another site tried to export.", "Nothing was lost: Claude Code sends no `Origin` header."
    ),
    "too_large": problem("Exports were too large.", _SMALLER),
    "too_many_records": problem("Exports held too many records.", _SMALLER),
    "too_many_values": problem("Exports held too many values.", _SMALLER),
    "too_slow": problem("Exports did not arrive whole in time.", f"Check the network and any proxy. {_RESENT}"),
    "busy": problem("Exports found the queue full.", f"If it goes on, add receivers or a faster disk. {_RESENT}"),
    "store_unavailable": problem(
        "Exports came while the store could not be written.", f"The server's log says why. {_RESENT}"
    ),
    "internal_fault": problem(
        "looptally failed on exports.", "Report the fault that its log names. `looptally import` recovers the requests."
    ),
}
_DROPS: Final[dict[str, Health]] = {
    Drop.WRONG_SIGNAL: problem(
        "Exports went to the path of another signal, and were dropped.",
        "Correct the client's endpoints for single signals, or set `OTEL_EXPORTER_OTLP_ENDPOINT` alone.",
    ),
    Drop.MALFORMED_RECORD: problem("Records could not be decoded.", _NOT_OURS),
    Drop.INVALID_ID: problem("Records had an unusable trace or span id.", _NOT_OURS),
    Drop.INVALID_TIME: problem("Records had no usable time.", "Check the clock of the client's machine."),
    Drop.INVALID_POINT: problem("Counter points had no usable value.", _NOT_OURS),
    Drop.DAMAGED_LINE: problem(
        "Lines of a file could not be read.", "The rest of it counts. The import, or the server's log, named the file."
    ),
}
# An export that is refused for these reasons could be anyone's, so the reader of any realm hears of the refusal.
_BEFORE_THE_REALM_IS_KNOWN = ("no_token", "wrong_token", "wrong_role", "wrong_port", "tls_failed", "foreign_host")


TELEMETRY: Final = ("traces", "logs", "metrics")
# The client sends its counters once a minute, so a newer request may not have been reported yet.
_GRACE = 3 * MINUTE
# A request is dated by the client's clock, and an arrival by the server's.
_LEEWAY = 10 * MINUTE
_AGAIN = "Run `looptally connect` again, or set {}. Then start a new session."
_MISSING = {
    "traces": problem(
        "Requests come without traces, so their turns have only an estimated time split.",
        _AGAIN.format("`CLAUDE_CODE_ENHANCED_TELEMETRY_BETA=1` and `OTEL_TRACES_EXPORTER=otlp`")
        + " An unsampled `TRACEPARENT` also stops them, and so does `connect --events-only`.",
    ),
    "logs": problem(
        "Requests come without log events, so they may lack the client's own cost.",
        _AGAIN.format("`OTEL_LOGS_EXPORTER=otlp`"),
    ),
    "metrics": problem(
        "Requests come without counters, so activity lacks their time, lines and commits.",
        _AGAIN.format("`OTEL_METRICS_EXPORTER=otlp`"),
    ),
}
_STOPPED = problem(
    "Transcripts show requests of which no telemetry came.",
    "Run `looptally doctor` on that machine. A session that began before `looptally connect` sends none.",
)
_ONLY_COUNTERS = problem(
    "Tokens are counted, but neither log events nor traces come, so no turn can be shown.",
    _AGAIN.format("`OTEL_LOGS_EXPORTER=otlp`"),
)


# The time at which each signal last came, by realm.
LastSeen = Mapping[str, Mapping[str, int]]


def losses(counts: Sequence[IngestCount], last_seen: LastSeen, sees_all: bool) -> Iterator[Diagnosis]:
    """Diagnose refusals and drops. A loss stays current until its realm gets telemetry again."""
    latest = {realm: max(signals.get(name, 0) for name in TELEMETRY) for realm, signals in last_seen.items()}
    latest[NO_REALM] = max(latest.values(), default=0)
    for realm, kind, name, amount, last in counts:
        health = {"refusal": REFUSALS, "drop": _DROPS}.get(kind, {}).get(name)
        may_see_count = sees_all or realm != NO_REALM
        if health and (may_see_count or name in _BEFORE_THE_REALM_IS_KNOWN):
            is_current = is_recent(last) or (name != Drop.DAMAGED_LINE and last > latest.get(realm, 0))
            count = amount if may_see_count else None
            yield health.diagnosis(name, realm, is_current=is_current, count=count, last_seen=last)


def missing_signals(context: ReadContext, last_seen: LastSeen) -> Iterator[Diagnosis]:
    """Diagnose signals that never came or have stopped. Silence is a fault only if there was work to report."""
    connected = {realm: signals for realm, signals in last_seen.items() if signals.keys() - {"history"}}
    behind = context.within(*(realm for realm, signals in connected.items() if _late_signals(signals)))
    requests = stored.latest_requests(behind, before=time.time_ns() - _GRACE)
    live_realms = stored.realms_with_live_requests(behind)
    for realm in behind.realms:
        yield from _missing_in(realm, last_seen[realm], requests.get(realm), has_live_requests=realm in live_realms)
    only_counters = [realm for realm, signals in connected.items() if signals.keys() <= {"metrics", "history"}]
    for realm in stored.realms_with_token_counter(context.within(*only_counters)):
        yield _ONLY_COUNTERS.diagnosis("only_metrics", realm, last_seen=last_seen[realm]["metrics"])


def _late_signals(signals: Mapping[str, int]) -> list[str]:
    return [name for name in TELEMETRY if signals.get(name, 0) + _LEEWAY < max(signals.values())]


def _missing_in(
    realm: str, signals: Mapping[str, int], request: LatestRequest | None, *, has_live_requests: bool
) -> Iterator[Diagnosis]:
    late, last = _late_signals(signals), max(signals.values())
    stopped = [name for name in late if name in signals and request and request.time > signals[name] + _LEEWAY]
    if stopped and set(stopped) == signals.keys() - {"history"}:
        yield _STOPPED.diagnosis("no_telemetry", realm, since=max(signals[name] for name in stopped), last_seen=last)
        return
    never_came = [name for name in late if name not in signals and has_live_requests]
    if "metrics" in never_came and not (request and request.is_live):
        never_came.remove("metrics")
    for name in (*stopped, *never_came):
        yield _MISSING[name].diagnosis(f"no_{name}", realm, since=signals.get(name), last_seen=last)
