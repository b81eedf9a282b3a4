"""Prometheus metrics of one receiver process, and of its store. No label holds an id."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from looptally.reports import registry as reports
from mapping.filter.names import Keep
from mapping.model.record import Batch, Drop
from receiver.commits import CommitQueue
from receiver.limits import Refusal
from receiver.otlp.encoding import SIGNALS
from receiver.otlp.ingest import Source, Transport
from receiver.spool import SpoolingWriter
from storage.errors import StoreError
from storage.ledger.dimensions import LABEL_PREFIX
from storage.reports.parameters import UsageQuery
from storage.reports.report import ForwardStatus
from storage.store import StoreReader

_REPLY_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
# These four kinds do not overlap, so a sum over `kind` is right.
_TOKEN_KINDS = ("uncached_input", "cache_read", "cache_write", "output")
_LABELS = ("period", "realm", "model", "team")


class Metrics(Collector):
    def __init__(
        self,
        store: StoreReader,
        commits: CommitQueue,
        spooling: SpoolingWriter | None,
        forwarding: Callable[[], ForwardStatus] | None,
        keep: Keep,
    ) -> None:
        self._store, self._commits, self._forwarding = store, commits, forwarding
        self._spooling, self._keep = spooling, keep
        # The `_created` series would only repeat the process's start time.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        records = Counter("looptally_records", "Records and counter points stored", ["signal"], registry=registry)
        drops = Counter("looptally_drops", "Records and values that the filter left out", ["reason"], registry=registry)
        refusals = Counter("looptally_refusals", "Requests that were refused", ["reason"], registry=registry)
        self._records = {signal: records.labels(signal) for signal in (*SIGNALS, "history")}
        self._drops = {reason: drops.labels(reason.value) for reason in Drop}
        self._refusals = {refusal: refusals.labels(refusal.reason) for refusal in Refusal}
        self._replies = Histogram(
            "looptally_reply_seconds",
            "From the end of an export to its commit",
            ["transport"],
            buckets=_REPLY_SECONDS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def stored(self, signal: Source, transport: Transport, batch: Batch, seconds: float) -> None:
        self._records[signal].inc(len(batch.records) + len(batch.points))
        for reason, count in batch.dropped.items():
            self._drops[reason].inc(count)
        self._replies.labels(transport).observe(seconds)

    def refused(self, refusal: Refusal) -> None:
        self._refusals[refusal].inc()

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """A figure that cannot be read just now is left out, never shown as zero."""
        spooling = self._spooling
        is_failing = self._commits.failures.reason or (spooling and spooling.is_away)
        gauges: list[tuple[str, str, float | None]] = [
            ("queue_depth", "Exports that wait for their commit", self._commits.depth),
            ("store_writable", "0 while commits to the store fail", int(not is_failing)),
        ]
        if spooling:
            with suppress(StoreError):
                records = sum(spooling.spool.records().values())
                gauges.append(("spool_records", "Records and counter points in the spool", records))
                gauges.append(("spool_bytes", "Size of the spool", spooling.spool.file_size()))
        with suppress(StoreError):
            lag = self._store.backlog()
            gauges.append(("ledger_lag_records", "Acknowledged records that the totals do not include yet", lag))
            gauges.append(("store_bytes", "Size of the store", self._store.size()))
        if self._forwarding:
            status = self._forwarding()
            gauges.append(("forward_lag_spans", "Spans that wait to be forwarded", status["pending_spans"]))
            gauges.append(("forward_lag_seconds", "How long the oldest of them has waited", status["lag_seconds"]))
        for name, explanation, value in gauges:
            if value is not None:
                yield GaugeMetricFamily(f"looptally_{name}", explanation, value)
        with suppress(StoreError):
            yield from spend_gauges(self._store, self._keep)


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
