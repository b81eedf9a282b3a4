"""What a store knows of its own state: what arrived, what is damaged, and what the ledger lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from storage.delivery import NO_REALM, OF_A_READER
from storage.engines.protocol import EACH_REALM, Transaction
from storage.engines.schema import LEDGER_TABLES
from storage.ledger.measures import UNCOUNTED
from storage.records.ingest_counts import IngestCount as IngestCount
from storage.records.ingest_counts import ingest_counts_of
from storage.updating.rebuilding import left_of_rebuilds


class IngestTotal(NamedTuple):
    amount: int
    last: int  # the time of the latest one


class StatusFacts(NamedTuple):
    ingest_counts: list[IngestCount]  # of the realms, and of the store as a whole
    ledger_counts: dict[str, Counter[str]]  # by realm
    lost_events: int


class DamageCount(NamedTuple):
    what: str  # a table, or `uncounted` for records on which counting failed
    amount: int
    last: int | None
    is_derived: bool  # the table is made from the records, so nothing was lost


class UnpricedCount(NamedTuple):
    model: str | None
    requests: int
    estimated: int  # of the requests, those that have a cost from the client's own figures


class LatestRequest(NamedTuple):
    time: int
    is_live: bool  # telemetry showed the request, and not only a transcript


def status_facts(tx: Transaction, realms: Sequence[str]) -> StatusFacts:
    holes = tx.rows_of_each(realms, "SELECT SUM(events) FROM holes WHERE realm = ?", [EACH_REALM])
    lost_events = sum(events or 0 for _, events in holes)
    return StatusFacts(ingest_counts_of(tx, [*realms, NO_REALM]), _ledger_counts_by_realm(tx, realms), lost_events)


def ingest_totals(counts: Iterable[IngestCount], kind: str) -> dict[str, IngestTotal]:
    """Add up the counts of one kind over their realms. The names are sorted."""
    totals: dict[str, IngestTotal] = {}
    for each in sorted((each for each in counts if each.kind == kind), key=lambda each: each.name):
        name = each.name.removesuffix(OF_A_READER)
        earlier = totals.get(name, IngestTotal(0, 0))
        totals[name] = IngestTotal(earlier.amount + each.amount, max(earlier.last, each.last))
    return totals


def ledger_counts(tx: Transaction, realms: Sequence[str]) -> Counter[str]:
    return sum(_ledger_counts_by_realm(tx, realms).values(), Counter[str]())


def _ledger_counts_by_realm(tx: Transaction, realms: Sequence[str]) -> dict[str, Counter[str]]:
    counts = {realm: Counter[str]() for realm in realms}
    select = "SELECT name, count FROM ledger_counts WHERE realm = ?"
    for realm, name, count in tx.rows_of_each(realms, select, [EACH_REALM]):
        counts[realm][name] += count
    return counts


def left_to_rebuild(tx: Transaction, realms: Sequence[str]) -> int:
    return sum(left_of_rebuilds(tx, realms).values())


def damage(tx: Transaction, realms: Sequence[str]) -> list[DamageCount]:
    found = [
        DamageCount(table, total.amount, total.last, is_derived=table in LEDGER_TABLES)
        for table, total in ingest_totals(ingest_counts_of(tx, [NO_REALM]), "damage").items()
    ]
    if uncounted := ledger_counts(tx, realms)[UNCOUNTED]:
        found.append(DamageCount("uncounted", uncounted, None, is_derived=False))
    return found


def unpriced_models(tx: Transaction, realms: Sequence[str]) -> list[UnpricedCount]:
    """Return the models that no price list has, the one with most requests first."""
    select = "SELECT name, model, count FROM ledger_counts WHERE realm = ? AND name IN ('gap_unpriced', 'cost_implied')"
    by_model: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for _, name, model, count in tx.rows_of_each(realms, select, [EACH_REALM]):
        by_model[model][name] += count
    found = [UnpricedCount(model or None, own.total(), own["cost_implied"]) for model, own in by_model.items()]
    return sorted(found, key=lambda each: (-each.requests, each.model or ""))


def latest_requests(tx: Transaction, realms: Sequence[str], before: int) -> dict[str, LatestRequest]:
    rows = tx.rows_of_each(
        realms,
        "SELECT start, gap_history_only FROM facts WHERE realm = ? AND start < ? AND requests > 0"
        " ORDER BY start DESC LIMIT 1",
        [EACH_REALM, before],
    )
    return {realm: LatestRequest(start, not history_only) for realm, start, history_only in rows}


def realms_with_token_counter(tx: Transaction, realms: Sequence[str]) -> list[str]:
    select = "SELECT 1 FROM series WHERE realm = ? AND name = 'claude_code.token.usage' LIMIT 1"
    return [realm for realm, _ in tx.rows_of_each(realms, select, [EACH_REALM])]
