"""The status report: what arrives, what is dropped and what the ledger lacks, each fault with its remedy."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from typing_extensions import TypedDict

from looptally.reports.diagnoses import TELEMETRY, Diagnosis, current_first, losses, missing_signals
from mapping.canonical import rfc3339
from mapping.filter.checks import OTHER, version_numbers
from storage.reports.parameters import Query
from storage.reports.report import ForwardStatus, ReadContext, Report, Timestamp
from storage.reports.status import (
    DamageCount,
    IngestCount,
    UnpricedCount,
    damage,
    ingest_totals,
    left_to_rebuild,
    status_facts,
    unpriced_models,
)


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


class UnpricedModel(TypedDict):
    """No list has its price. `estimated` of the requests have a cost all the same, from the client's own figures."""

    model: str | None
    requests: int
    estimated: int
    remedy: str


class Damage(TypedDict):
    """`what` is `records`, another table of the store, or `uncounted` for records on which counting failed."""

    what: str
    count: int
    last_seen: Timestamp | None
    remedy: str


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
    tx, realms, server = context.tx, context.realms, context.server
    facts, sees_all = status_facts(tx, realms), server.size is not None
    # Counts with no realm are the whole server's, so they belong only in the answer about every realm.
    shown = [each for each in facts.ingest_counts if each.realm or (sees_all and not query.realm)]
    versions = ingest_totals(shown, "version")
    counts = sum(facts.ledger_counts.values(), Counter[str]())
    signals: defaultdict[str, list[IngestCount]] = defaultdict(list)
    for each in sorted(each for each in facts.ingest_counts if each.kind == "signal"):
        signals[each.realm].append(each)
    last_seen = {realm: {each.name: each.last for each in own} for realm, own in signals.items()}
    live_realms = {realm for realm, own in facts.ledger_counts.items() if own["requests"] > own["gap_history_only"]}
    return {
        "version": own_version(),
        "store": {"engine": server.engine, "size_bytes": server.size() if server.size else None},
        "forwarding": server.forwarding() if server.forwarding else None,
        "realms": list(realms),
        "signals": _arrivals(facts.ingest_counts),
        "signals_by_realm": {realm: _arrivals(own) for realm, own in signals.items()},
        "diagnoses": current_first(
            [*losses(facts.ingest_counts, last_seen, sees_all), *missing_signals(context, last_seen, live_realms)]
        ),
        "client_versions": [
            {"version": version, "last_seen": rfc3339(versions[version].last)}
            for version in sorted(versions, key=version_numbers, reverse=True)
        ],
        "content_switches": [
            {"name": name, "last_seen": rfc3339(total.last)} for name, total in ingest_totals(shown, "switch").items()
        ],
        "drops": {reason: total.amount for reason, total in ingest_totals(shown, "drop").items()},
        "refusals": {reason: total.amount for reason, total in ingest_totals(shown, "refusal").items()},
        "lost_events": facts.lost_events,
        "duplicate_records": counts["span.duplicate"] + counts["event.duplicate"],
        "conflicting_keys": counts["span.conflicting_keys"] + counts["event.conflicting_keys"],
        "calls": {
            "live_only": counts["live_only"],
            "history_only": counts["gap_history_only"],
            "both": counts["requests"] - counts["live_only"] - counts["gap_history_only"],
        },
        "unpriced_models": [explain_unpriced(each) for each in unpriced_models(tx, realms)],
        "damage": [explain_damage(each) for each in damage(tx, realms)],
        "rebuilding": left_to_rebuild(tx, realms) > 0,
        "pending": context.pending,
    }


def _arrivals(counts: Iterable[IngestCount]) -> dict[str, Arrivals]:
    arrivals = {signal: Arrivals(last_arrival=None, records=None) for signal in (*TELEMETRY, "history")}
    for signal, total in ingest_totals(counts, "signal").items():
        arrivals[signal] = {"last_arrival": rfc3339(total.last), "records": total.amount}
    return arrivals


def explain_damage(found: DamageCount) -> Damage:
    if found.is_derived:
        remedy = "it was derived again, and nothing is lost; check the disk"
    elif found.what == "uncounted":
        remedy = "report the error that the log shows, and run `looptally rebuild` after an upgrade"
    elif found.what == "records":
        remedy = "the rest still counts; check the disk, and import the transcripts or an export to bring them back"
    else:
        remedy = "the rest still counts; check the disk, and restore a backup if you have one"
    last_seen = None if found.last is None else rfc3339(found.last)
    return {"what": found.what, "count": found.amount, "last_seen": last_seen, "remedy": remedy}


def explain_unpriced(found: UnpricedCount) -> UnpricedModel:
    if found.model in (None, OTHER):
        remedy = "keep its name with --keep model, and give its prices with --prices FILE"
    else:
        remedy = "upgrade genai-prices and run `looptally rebuild`, or give its prices with --prices FILE"
    return {"model": found.model, "requests": found.requests, "estimated": found.estimated, "remedy": remedy}


STATUS = Report("status", status, "What arrives, what was dropped, and what the ledger lacks.")
