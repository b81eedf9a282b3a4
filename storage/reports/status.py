"""What a store knows of its own state: what arrived, what is damaged, and what the ledger lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.filter.checks import OTHER
from storage.delivery import NO_REALM, OF_A_READER
from storage.engines.protocol import EACH_REALM, Transaction
from storage.engines.schema import LEDGER_TABLES
from storage.ledger.measures import UNCOUNTED
from storage.records.ingest_counts import IngestCount as IngestCount
from storage.records.ingest_counts import ingest_counts_of as ingest_counts_of
from storage.reports.report import ReadContext, Timestamp
from storage.updating.rebuilding import left_of_rebuilds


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


class LatestRequest(NamedTuple):
    time: int
    is_live: bool  # telemetry showed the request, and not only a transcript


def ingest_totals(counts: Iterable[IngestCount], kind: str) -> dict[str, IngestCount]:
    """Add up the counts of one kind over their realms. The names are sorted."""
    totals: dict[str, IngestCount] = {}
    for each in sorted((each for each in counts if each.kind == kind), key=lambda each: each.name):
        name = each.name.removesuffix(OF_A_READER)
        earlier = totals.get(name, IngestCount(NO_REALM, kind, name, 0, 0))
        totals[name] = earlier._replace(amount=earlier.amount + each.amount, last=max(earlier.last, each.last))
    return totals


def ledger_counts(tx: Transaction, realms: Sequence[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    select = "SELECT name, count FROM ledger_counts WHERE realm = ?"
    for _, name, count in tx.rows_of_each(realms, select, [EACH_REALM]):
        counts[name] += count
    return counts


def left_to_rebuild(tx: Transaction, realms: Sequence[str]) -> int:
    return sum(left_of_rebuilds(tx, realms).values())


def damage(tx: Transaction, realms: Sequence[str]) -> list[Damage]:
    found: list[Damage] = []
    for table, total in ingest_totals(ingest_counts_of(tx, [NO_REALM]), "damage").items():
        if table in LEDGER_TABLES:
            remedy = "it was derived again, and nothing is lost; check the disk"
        elif table == "records":
            remedy = "the rest still counts; check the disk, and import the transcripts or an export to bring them back"
        else:
            remedy = "the rest still counts; check the disk, and restore a backup if you have one"
        found.append(Damage(what=table, count=total.amount, last_seen=rfc3339(total.last), remedy=remedy))
    if uncounted := ledger_counts(tx, realms)[UNCOUNTED]:
        remedy = "report the error that the log shows, and run `looptally rebuild` after an upgrade"
        found.append(Damage(what="uncounted", count=uncounted, last_seen=None, remedy=remedy))
    return found


def unpriced_models(tx: Transaction, realms: Sequence[str]) -> list[UnpricedModel]:
    """Return the models that no price list has, the one with most requests first."""
    select = "SELECT name, model, count FROM ledger_counts WHERE realm = ? AND name IN ('gap_unpriced', 'cost_implied')"
    by_model: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for _, name, model, count in tx.rows_of_each(realms, select, [EACH_REALM]):
        by_model[model][name] += count
    found = [
        UnpricedModel(model=model or None, requests=own.total(), estimated=own["cost_implied"], remedy=_remedy(model))
        for model, own in by_model.items()
    ]
    return sorted(found, key=lambda each: (-each["requests"], each["model"] or ""))


def _remedy(unpriced_model: str) -> str:
    if unpriced_model in ("", OTHER):
        return "keep its name with --keep model, and give its prices with --prices FILE"
    return "upgrade genai-prices and run `looptally rebuild`, or give its prices with --prices FILE"


def lost_events(context: ReadContext) -> int:
    return sum(events or 0 for _, events in context.rows("SELECT SUM(events) FROM holes WHERE realm = ?", EACH_REALM))


def latest_requests(context: ReadContext, before: int) -> dict[str, LatestRequest]:
    requests = "SELECT start, gap_history_only FROM facts WHERE realm = ? AND start < ? AND requests > 0"
    rows = context.rows(f"{requests} ORDER BY start DESC LIMIT 1", EACH_REALM, before)
    return {realm: LatestRequest(start, not history_only) for realm, start, history_only in rows}


def realms_with_live_requests(context: ReadContext) -> set[str]:
    sums = "SUM(count) FILTER (WHERE name = 'requests'), SUM(count) FILTER (WHERE name = 'gap_history_only')"
    rows = context.rows(f"SELECT {sums} FROM ledger_counts WHERE realm = ?", EACH_REALM)
    return {realm for realm, requests, history_only in rows if (requests or 0) > (history_only or 0)}


def realms_with_token_counter(context: ReadContext) -> list[str]:
    select = "SELECT 1 FROM series WHERE realm = ? AND name = 'claude_code.token.usage' LIMIT 1"
    return [realm for realm, _ in context.rows(select, EACH_REALM)]
