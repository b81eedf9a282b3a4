"""Exports that were refused, and records that were dropped whole."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from mapping.model.record import Drop
from storage.delivery import NO_REALM
from storage.records.ingest_counts import IngestCount
from storage.reports.diagnoses.diagnosis import Diagnosis, Explanation, is_recent
from storage.reports.diagnoses.signals import TELEMETRY

_CONNECT = "Run `looptally connect --endpoint URL --token INGEST_TOKEN` on that machine, and start a new session."
_PROTOCOL = "Set `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf` on the client, and see that no proxy changes the request."
_SMALLER = "Turn the client's content switches off. If a collector sends them, make its batches smaller."
_RESENT = (
    "Over HTTP the client tries again for a short while; `looptally import` recovers the rest from its transcripts."
)
_NOT_OURS = "Claude Code sends none such. Look at what stands between it and this server, such as a collector."

REFUSALS: Final = {
    "no_token": Explanation("Exports came without a token.", _CONNECT),
    "wrong_token": Explanation("Exports came with a token that this server does not know.", _CONNECT),
    "wrong_role": Explanation("Exports came with a read token. Sending needs an ingest token.", _CONNECT),
    "wrong_path": Explanation(
        "Exports went to a path other than `/v1/traces`, `/v1/logs` and `/v1/metrics`.",
        "Give `OTEL_EXPORTER_OTLP_ENDPOINT` no path, and have a proxy remove its own prefix.",
    ),
    "wrong_port": Explanation(
        "A client spoke gRPC to the HTTP port.",
        "Set `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf` on it, or give it the gRPC port, 4317 by default.",
    ),
    "tls_failed": Explanation(
        "Connections failed the TLS handshake.",
        "Start the client's endpoint with `https://`. Give it a private authority in `NODE_EXTRA_CA_CERTS`.",
    ),
    "wrong_method": Explanation(
        "A path for exports was asked without POST.",
        "A browser does no harm so. If a proxy redirects exports, give the client the final address.",
    ),
    "wrong_content_type": Explanation("Exports were marked as neither protobuf nor JSON.", _PROTOCOL),
    "not_protobuf": Explanation("Exports were marked as protobuf, but held no OTLP request.", _PROTOCOL),
    "not_json": Explanation("Exports were marked as JSON, but held no OTLP request.", _PROTOCOL),
    "bad_compression": Explanation("Exports could not be inflated.", "Send them plain, or with gzip or deflate."),
    "wrong_content_encoding": Explanation("Exports had an unknown compression.", "Send them plain, or with gzip."),
    "unreadable_message": Explanation("gRPC calls held no message, or one that was too large or cut off.", _PROTOCOL),
    "upgrade": Explanation("Exports had an `Upgrade` header.", "Have the sender or its proxy use plain HTTP/1.1."),
    "foreign_host": Explanation(
        "Exports named another host than localhost, to which alone this server answers.",
        "Send to `http://127.0.0.1`. For other machines or containers, start `serve` with `--host` and tokens.",
    ),
    "other_user": Explanation(
        "Exports came from another user of this machine.",
        "If your agent runs as another user, start `serve` with tokens or with `--any-user`.",
    ),
    "unknown_user": Explanation(
        "Senders hung up before their user could be identified, or came from outside this system.",
        "The status line hangs up on a busy machine, and sends again. A sender outside needs tokens or `--any-user`.",
    ),
    "foreign_origin": Explanation(
        "A web page of another site tried to export.", "Nothing was lost: Claude Code sends no `Origin` header."
    ),
    "too_large": Explanation("Exports were too large.", _SMALLER),
    "too_many_records": Explanation("Exports held too many records.", _SMALLER),
    "too_many_values": Explanation("Exports held too many values.", _SMALLER),
    "too_slow": Explanation("Exports did not arrive whole in time.", f"Check the network and any proxy. {_RESENT}"),
    "busy": Explanation("Exports found the queue full.", f"If it goes on, add receivers or a faster disk. {_RESENT}"),
    "store_unavailable": Explanation(
        "Exports came while the store could not be written.", f"The server's log says why. {_RESENT}"
    ),
    "internal_fault": Explanation(
        "looptally failed on exports.", "Report the fault that its log names. `looptally import` recovers the requests."
    ),
}
_DROPS: Final[dict[str, Explanation]] = {
    Drop.WRONG_SIGNAL: Explanation(
        "Exports went to the path of another signal, and were dropped.",
        "Correct the client's endpoints for single signals, or set `OTEL_EXPORTER_OTLP_ENDPOINT` alone.",
    ),
    Drop.MALFORMED_RECORD: Explanation("Records could not be decoded.", _NOT_OURS),
    Drop.INVALID_ID: Explanation("Records had an unusable trace or span id.", _NOT_OURS),
    Drop.INVALID_TIME: Explanation("Records had no usable time.", "Check the clock of the client's machine."),
    Drop.INVALID_POINT: Explanation("Counter points had no usable value.", _NOT_OURS),
    Drop.DAMAGED_LINE: Explanation(
        "Lines of a file could not be read.", "The rest of it counts. The import, or the server's log, named the file."
    ),
}
# Such an export could be anyone's, so the reader of any realm has to hear of it.
_BEFORE_THE_REALM_IS_KNOWN = ("no_token", "wrong_token", "wrong_role", "wrong_port", "tls_failed", "foreign_host")


def losses(
    tallies: Sequence[IngestCount], arrivals: Mapping[str, Mapping[str, int]], sees_all: bool
) -> Iterator[Diagnosis]:
    """`arrivals` has the last time of each signal, by realm. A loss lasts until its realm gets telemetry again."""
    latest = {realm: max(own.get(name, 0) for name in TELEMETRY) for realm, own in arrivals.items()}
    latest[NO_REALM] = max(latest.values(), default=0)
    for realm, kind, name, amount, last in tallies:
        explanation = {"refusal": REFUSALS, "drop": _DROPS}.get(kind, {}).get(name)
        is_counted = sees_all or realm != NO_REALM
        if explanation and (is_counted or name in _BEFORE_THE_REALM_IS_KNOWN):
            is_current = is_recent(last) or (name != Drop.DAMAGED_LINE and last > latest.get(realm, 0))
            count = amount if is_counted else None
            yield explanation.diagnosis(name, realm, is_current=is_current, count=count, last_seen=last)
