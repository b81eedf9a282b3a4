"""The status report: what arrives, what is dropped and what the ledger lacks, each fault with its remedy."""

from collections.abc import Iterable
from functools import cache

from typing_extensions import TypedDict

from looptally.reports.diagnoses import TELEMETRY, Diagnosis, current_first, losses, missing_signals
from mapping.canonical import rfc3339
from mapping.filter.checks import version_numbers
from storage.delivery import NO_REALM
from storage.ledger.intervals import grouped
from storage.reports import status as stored
from storage.reports.parameters import Query
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.status import Damage, IngestCount, UnpricedModel, ingest_totals


class Arrivals(TypedDict):
    """Both are null for a signal that was never seen."""

    last_arrival: Timestamp | None
    records: int | None


class ClientVersion(TypedDict):
    version: str
    last_seen: Timestamp


class ContentSwitch(TypedDict):
    """A client sent content under this switch. None of it was stored."""

    name: str
    last_seen: Timestamp


class CallsBySource(TypedDict):
    live_only: int
    history_only: int
    both: int


class ForwardStatus(TypedDict):
    destination: str  # scheme, host and port only, since a path or query may hold a key
    pending_spans: int | None  # of all receivers on the store; null while the store cannot be read
    lag_seconds: float | None  # how long the oldest of them has waited
    sent_spans: int  # by this process
    rejected_spans: int  # by this process: the destination will never take them
    counted_since: Timestamp  # the start of this process
    last_error: str | None  # null once forwarding works again


class StoreFacts(TypedDict):
    engine: str
    size_bytes: int | None


class Status(TypedDict):
    """A reader of only some realms sees, of the server as a whole, only what may keep their own data out."""

    version: str
    store: StoreFacts
    forwarding: ForwardStatus | None
    realms: list[str]
    signals: dict[str, Arrivals]
    signals_by_realm: dict[str, dict[str, Arrivals]]
    diagnoses: list[Diagnosis]
    client_versions: list[ClientVersion]
    content_switches: list[ContentSwitch]
    drops: dict[str, int]
    refusals: dict[str, int]
    lost_events: int
    duplicate_records: int
    conflicting_keys: int
    calls: CallsBySource
    unpriced_models: list[UnpricedModel]
    damage: list[Damage]
    rebuilding: bool
    pending: int


@cache
def own_version() -> str:
    from importlib.metadata import version

    return version("looptally")


def status(context: ReadContext, query: Query) -> Status:
    """What arrives, what was dropped, and what the ledger lacks."""
    tx, realms, sees_all = context.tx, context.realms, context.size is not None
    arrived, counts = stored.ingest_counts_of(tx, [*realms, NO_REALM]), stored.ledger_counts(tx, realms)
    # Counts with no realm are the whole server's, so they belong only in the answer about every realm.
    shown = [each for each in arrived if each.realm or (sees_all and not query.realm)]
    versions = ingest_totals(shown, "version")
    signals = grouped(sorted(each for each in arrived if each.kind == "signal"), lambda each: each.realm)
    last_seen = {realm: {each.name: each.last for each in own} for realm, own in signals.items()}
    return {
        "version": own_version(),
        "store": {"engine": context.engine, "size_bytes": context.size() if context.size else None},
        "forwarding": None,  # only a running server knows
        "realms": list(realms),
        "signals": _arrivals(arrived),
        "signals_by_realm": {realm: _arrivals(own) for realm, own in signals.items()},
        "diagnoses": current_first([*losses(arrived, last_seen, sees_all), *missing_signals(context, last_seen)]),
        "client_versions": [
            {"version": version, "last_seen": rfc3339(versions[version].last)}
            for version in sorted(versions, key=version_numbers, reverse=True)
        ],
        "content_switches": [
            {"name": name, "last_seen": rfc3339(total.last)} for name, total in ingest_totals(shown, "switch").items()
        ],
        "drops": {reason: total.amount for reason, total in ingest_totals(shown, "drop").items()},
        "refusals": {reason: total.amount for reason, total in ingest_totals(shown, "refusal").items()},
        "lost_events": stored.lost_events(context),
        "duplicate_records": counts["span.duplicate"] + counts["event.duplicate"],
        "conflicting_keys": counts["span.conflicting_keys"] + counts["event.conflicting_keys"],
        "calls": {
            "live_only": counts["live_only"],
            "history_only": counts["gap_history_only"],
            "both": counts["requests"] - counts["live_only"] - counts["gap_history_only"],
        },
        "unpriced_models": stored.unpriced_models(tx, realms),
        "damage": stored.damage(tx, realms),
        "rebuilding": stored.left_to_rebuild(tx, realms) > 0,
        "pending": context.pending,
    }


def _arrivals(counts: Iterable[IngestCount]) -> dict[str, Arrivals]:
    arrivals = {signal: Arrivals(last_arrival=None, records=None) for signal in (*TELEMETRY, "history")}
    for signal, total in ingest_totals(counts, "signal").items():
        arrivals[signal] = {"last_arrival": rfc3339(total.last), "records": total.amount}
    return arrivals


STATUS = Report("status", status)
