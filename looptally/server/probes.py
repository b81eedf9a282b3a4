"""The routes for supervisors and for Prometheus. No metric's label holds an id."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from fastapi import APIRouter, Request
from prometheus_client import ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import PlainTextResponse, Response

from looptally.reports import registry as reports
from looptally.web.state import AppState, state_of
from mapping.filter.names import Keep
from mapping.model.record import Drop
from receiver.limits import Refusal
from receiver.otlp.encoding import SIGNALS
from storage.errors import StoreError
from storage.ledger.dimensions import LABEL_PREFIX
from storage.reports.parameters import UsageQuery
from storage.store import StoreReader

# These four kinds do not overlap, so a sum over `kind` is right.
_TOKEN_KINDS = ("uncached_input", "cache_read", "cache_write", "output")
_LABELS = ("period", "realm", "model", "team")
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# The `_created` series would only repeat the process's start time.
disable_created_metrics()  # type: ignore[no-untyped-call]
router = APIRouter()


@router.get("/healthz")
async def healthz() -> Response:
    return PlainTextResponse("ok\n")


@router.get("/readyz")
async def readyz(request: Request) -> Response:
    state = state_of(request)
    try:
        # With a spool, exports are taken without the store, and a load balancer must go on sending them.
        if not state.spooling:
            # On the loop's own threads, so that slow queries cannot make the server look down.
            await asyncio.to_thread(state.store.realms)
    except StoreError:
        return PlainTextResponse("the store cannot be read\n", 503)
    if state.receiver.commits.failures.reason:
        return PlainTextResponse("the store cannot be written\n", 503)
    return PlainTextResponse("ok\n")


@router.get("/metrics")
def metrics(request: Request) -> Response:
    return Response(generate_latest(_Metrics(state_of(request))), media_type=_METRICS_TYPE)


@dataclass
class _Metrics:
    state: AppState

    def collect(self) -> Iterator[Metric]:
        """A figure that cannot be read just now is left out, never shown as zero."""
        receiver = self.state.receiver
        records = {signal: receiver.records[signal] for signal in (*SIGNALS, "history")}
        drops = {reason.value: receiver.drops[reason] for reason in Drop}
        refusals = {refusal.reason: receiver.refusals[refusal] for refusal in Refusal}
        yield _counter("records", "Records and counter points stored", "signal", records)
        yield _counter("drops", "Records and values that the filter left out", "reason", drops)
        yield _counter("refusals", "Requests that were refused", "reason", refusals)
        yield from receiver.reply_seconds.collect()
        yield from ProcessCollector(registry=None).collect()
        for name, explanation, value in _gauges(self.state):
            if value is not None:
                yield GaugeMetricFamily(f"looptally_{name}", explanation, value)
        with suppress(StoreError):
            yield from spend_gauges(self.state.store, receiver.keep)


def _counter(name: str, explanation: str, label: str, counts: Mapping[str, int]) -> Metric:
    counter = CounterMetricFamily(f"looptally_{name}", explanation, labels=[label])
    for value, count in counts.items():
        counter.add_metric([value], count)
    return counter


def _gauges(state: AppState) -> Iterator[tuple[str, str, float | None]]:
    commits, spooling = state.receiver.commits, state.spooling
    is_failing = commits.failures.reason or (spooling and spooling.is_away)
    yield "queue_depth", "Exports that wait for their commit", commits.depth
    yield "store_writable", "0 while commits to the store fail", int(not is_failing)
    if spooling:
        with suppress(StoreError):
            yield "spool_records", "Records and counter points in the spool", sum(spooling.spool.records().values())
            yield "spool_bytes", "Size of the spool", spooling.spool.file_size()
    with suppress(StoreError):
        yield "ledger_lag_records", "Acknowledged records that the totals do not include yet", state.store.backlog()
        yield "store_bytes", "Size of the store", state.store.size()
    if state.forwarder:
        status = state.forwarder.status()
        yield "forward_lag_spans", "Spans that wait to be forwarded", status["pending_spans"]
        yield "forward_lag_seconds", "How long the oldest of them has waited", status["lag_seconds"]


def spend_gauges(store: StoreReader, keep: Keep, today: date | None = None) -> list[GaugeMetricFamily]:
    """Return the spend of today and this month in UTC, without waiting for the ledger. Raises StoreError."""
    cost = GaugeMetricFamily("looptally_cost_usd", "Cost of the requests that have a price", labels=_LABELS)
    tokens = GaugeMetricFamily("looptally_tokens", "Tokens that were reported", labels=(*_LABELS, "kind"))
    unpriced = GaugeMetricFamily("looptally_unpriced_requests", "Requests that the cost lacks", labels=_LABELS)
    realms = store.reachable_realms()
    # Other labels may name a job, and would make series without end.
    team = [LABEL_PREFIX + key for key in keep.labels if "team" in key.lower()][:1]
    for period, (since, until) in _periods(today or datetime.now(UTC).date()).items():
        query = UsageQuery(since=since.isoformat(), until=until.isoformat(), group_by=["realm", "model", *team])
        for group in store.ask(reports.USAGE, query, realms, 0, sees_all=False)["groups"]:
            key, totals = group["key"], group["totals"]
            # To Prometheus, an empty label is no label.
            labels = (period, key["realm"] or "", key["model"] or "unknown", (team and key[team[0]]) or "")
            if (usd := totals["cost"]["usd"]) is not None:
                cost.add_metric(labels, float(usd))
            if lacking := totals["gaps"].get("unpriced"):
                unpriced.add_metric(labels, lacking)
            for kind, count in totals["tokens"].items():
                if kind in _TOKEN_KINDS and isinstance(count, int):
                    tokens.add_metric((*labels, kind), count)
    return [cost, tokens, unpriced]


def _periods(today: date) -> dict[str, tuple[date, date]]:
    first = today.replace(day=1)
    return {"today": (today, today + timedelta(days=1)), "month": (first, (first + timedelta(days=31)).replace(day=1))}
