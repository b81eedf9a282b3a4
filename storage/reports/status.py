"""What arrives, what is dropped, and what the ledger lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.filter.checks import OTHER, version_numbers
from storage.delivery import NO_REALM, OF_A_READER
from storage.engines.protocol import EACH_REALM, Transaction
from storage.engines.schema import LEDGER_TABLES
from storage.ledger.measures import HISTORY_ONLY, IMPLIED_PREFIX, LIVE_ONLY, REQUESTS, UNPRICED_PREFIX
from storage.records.ingest_counts import IngestCount, ingest_counts_of
from storage.reports.diagnoses.diagnosis import Diagnosis, current_first
from storage.reports.diagnoses.losses import losses
from storage.reports.diagnoses.signals import missing_signals
from storage.reports.parameters import Query
from storage.reports.records import census, census_by_realm
from storage.reports.report import ForwardStatus, ReadContext, Report, Timestamp
from storage.updating.rebuilding import left_of_rebuilds
from storage.updating.units import UNCOUNTED

_SIGNALS = ("traces", "logs", "metrics", "history")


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


def status(view: ReadContext, query: Query) -> Status:
    tx, realms, server = view.tx, view.realms, view.server
    every_tally, sees_all = ingest_counts_of(tx, [*realms, NO_REALM]), server.size is not None
    tallies = _added_up(each for each in every_tally if each.realm or (sees_all and not query.realm))
    by_realm = census_by_realm(tx, realms)
    counts = sum(by_realm.values(), Counter[str]())
    live_only, history_only = counts[LIVE_ONLY], counts[HISTORY_ONLY]
    live = {realm for realm, own in by_realm.items() if own[REQUESTS] > own[HISTORY_ONLY]}
    signals: defaultdict[str, list[IngestCount]] = defaultdict(list)
    for each in sorted(each for each in every_tally if each.kind == "signal"):
        signals[each.realm].append(each)
    last_arrivals = {realm: {each.name: each.last for each in own} for realm, own in signals.items()}
    holes = tx.rows_of_each(realms, "SELECT SUM(events) FROM holes WHERE realm = ?", [EACH_REALM])
    return {
        "version": own_version(),
        "store": {"engine": server.engine, "size_bytes": server.size() if server.size else None},
        "forwarding": server.forwarding() if server.forwarding else None,
        "realms": list(realms),
        "signals": _arrivals(every_tally),
        "signals_by_realm": {realm: _arrivals(own) for realm, own in signals.items()},
        "diagnoses": current_first(
            [*losses(every_tally, last_arrivals, sees_all), *missing_signals(tx, last_arrivals, live)]
        ),
        "client_versions": [
            {"version": version, "last_seen": rfc3339(tallies["version"][version][1])}
            for version in sorted(tallies["version"], key=version_numbers, reverse=True)
        ],
        "content_switches": [{"name": name, "last_seen": rfc3339(at)} for name, (_, at) in tallies["switch"].items()],
        "drops": {reason: count for reason, (count, _) in tallies["drop"].items()},
        "refusals": {reason: count for reason, (count, _) in tallies["refusal"].items()},
        "lost_events": sum(events or 0 for _, events in holes),
        "duplicate_records": counts["span.duplicate"] + counts["event.duplicate"],
        "conflicting_keys": counts["span.conflicting_keys"] + counts["event.conflicting_keys"],
        "calls": {
            "live_only": live_only,
            "history_only": history_only,
            "both": counts[REQUESTS] - live_only - history_only,
        },
        "unpriced_models": _unpriced_in(counts),
        "damage": damage(tx, realms),
        "rebuilding": left_to_rebuild(tx, realms) > 0,
        "pending": view.pending,
    }


def _arrivals(tallies: Iterable[IngestCount]) -> dict[str, Arrivals]:
    arrivals: dict[str, Arrivals] = {signal: {"last_arrival": None, "records": None} for signal in _SIGNALS}
    for signal, (records, last) in _added_up(tallies)["signal"].items():
        arrivals[signal] = {"last_arrival": rfc3339(last), "records": records}
    return arrivals


def left_to_rebuild(tx: Transaction, realms: Sequence[str]) -> int:
    return sum(left_of_rebuilds(tx, realms).values())


def damage(tx: Transaction, realms: Sequence[str]) -> list[Damage]:
    found: list[Damage] = [
        {"what": table, "count": count, "last_seen": rfc3339(at), "remedy": _remedy(table)}
        for table, (count, at) in _added_up(ingest_counts_of(tx, [NO_REALM]))["damage"].items()
    ]
    if uncounted := census(tx, realms)[UNCOUNTED]:
        remedy = "report the error that the log shows, and run `looptally rebuild` after an upgrade"
        found.append({"what": "uncounted", "count": uncounted, "last_seen": None, "remedy": remedy})
    return found


def _remedy(table: str) -> str:
    if table in LEDGER_TABLES:
        return "it was derived again, and nothing is lost; check the disk"
    if table == "records":
        return "the rest still counts; check the disk, and import the transcripts or an export to bring them back"
    return "the rest still counts; check the disk, and restore a backup if you have one"


def unpriced_models(tx: Transaction, realms: Sequence[str]) -> list[UnpricedModel]:
    return _unpriced_in(census(tx, realms))


def _unpriced_in(counts: Counter[str]) -> list[UnpricedModel]:
    unpriced: list[UnpricedModel] = []
    for model in {
        name.removeprefix(kind)
        for name in counts
        for kind in (UNPRICED_PREFIX, IMPLIED_PREFIX)
        if name.startswith(kind)
    }:
        estimated = counts[IMPLIED_PREFIX + model]
        remedy = "upgrade genai-prices and run `looptally rebuild`, or give its prices with --prices FILE"
        if model in ("", OTHER):
            remedy = "keep its name with --keep model, and give its prices with --prices FILE"
        requests = counts[UNPRICED_PREFIX + model] + estimated
        unpriced.append({"model": model or None, "requests": requests, "estimated": estimated, "remedy": remedy})
    return sorted(unpriced, key=lambda entry: (-entry["requests"], entry["model"] or ""))


def _added_up(of_realms: Iterable[IngestCount]) -> dict[str, dict[str, tuple[int, int]]]:
    tallies: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for kind, whole_name, count, last in sorted(tally[1:] for tally in of_realms):
        name = whole_name.removesuffix(OF_A_READER)
        earlier_count, earlier_last = tallies[kind].get(name, (0, 0))
        tallies[kind][name] = (earlier_count + count, max(earlier_last, last))
    return tallies


STATUS = Report("status", status, "What arrives, what was dropped, and what the ledger lacks.")
