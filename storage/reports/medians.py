"""What is usual in a group, beside its sums: the figures by which two models or client versions can be compared."""

from collections.abc import Iterable

from typing_extensions import TypedDict

from storage.engines.protocol import Row
from storage.ledger.counts import HISTOGRAMS, Spread, median
from storage.ledger.measures import AT, Vector
from storage.reports.totals import usd


class Medians(TypedDict):
    """To two significant digits. A turn counts if it made a request, under the model of its first one."""

    turn_usd: str | None
    turn_ms: int | None
    first_token_ms: int | None


class Typical(TypedDict):
    """`failure_rate` is the share of requests that failed, from 0 to 1."""

    medians: Medians
    failure_rate: float | None


def typical_of(measures: Vector, packed_spreads: Iterable[Row]) -> Typical:
    """Each row of packed spreads is in the order of `HISTOGRAMS`."""
    spreads = {name: Spread() for name in HISTOGRAMS}
    for spread, parts in zip(spreads.values(), zip(*packed_spreads, strict=True), strict=False):
        spread.add_packed(",".join(filter(None, parts)))
    cost, requests = median(spreads["turn_cost"]), measures[AT["requests"]]
    return {
        "medians": {
            "turn_usd": None if cost is None else usd(cost),
            "turn_ms": median(spreads["turn_ms"]),
            "first_token_ms": median(spreads["first_token_ms"]),
        },
        "failure_rate": round(measures[AT["failed_requests"]] / requests, 6) if requests else None,
    }
