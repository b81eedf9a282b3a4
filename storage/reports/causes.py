"""The bill, split by cause."""

from typing_extensions import TypedDict

from storage.ledger.causes.breakdown import Breakdown
from storage.ledger.causes.context import CAUSES as CAUSE_NAMES
from storage.ledger.causes.stretches import ROUGH, ROUGH_CAUSES
from storage.reports.breakdowns import Breakdowns
from storage.reports.parameters import Selection
from storage.reports.report import ReadContext, Report
from storage.reports.totals import Totals, totals_of, usd
from storage.reports.usage import whole_sums

# Where less than this share of them is in doubt, the causes that come from growth are not marked.
_ROUGH_SHARE = 0.1


class CausePart(TypedDict):
    """`requests` is how many paid for it."""

    key: str
    usd: str
    requests: int


class Cause(TypedDict):
    """`rough`: a source had only a lower bound of some outputs, so `responses` is low and its neighbours are high."""

    cause: str
    usd: str
    rough: bool
    parts: list[CausePart]


class Causes(TypedDict):
    """The causes add up to the cost in `totals`. The largest comes first."""

    causes: list[Cause]
    totals: Totals
    pending: int


def causes(view: ReadContext, query: Selection) -> Causes:
    paid = Breakdown.sum_of(Breakdowns(view, query, "causes").by_day().values())
    totals = totals_of(whole_sums(view.tx, view.realms, query))
    return {"causes": causes_of(paid), "totals": totals, "pending": view.pending}


def causes_of(paid: Breakdown) -> list[Cause]:
    parts = {cause: paid.under(cause) for cause in CAUSE_NAMES}
    costs = {cause: own.total().nanodollars for cause, own in parts.items()}
    is_rough = paid[ROUGH].nanodollars > _ROUGH_SHARE * sum(costs[cause] for cause in ROUGH_CAUSES)
    return [
        {"cause": cause, "usd": usd(cost), "rough": is_rough and cause in ROUGH_CAUSES, "parts": _listed(parts[cause])}
        for cause, cost in sorted(costs.items(), key=lambda pair: -pair[1])
        if cost or (cause == "cache_rebuild" and parts[cause])
    ]


def _listed(parts: Breakdown) -> list[CausePart]:
    ordered = sorted(parts.items(), key=lambda pair: (-pair[1].nanodollars, pair[0]))
    return [{"key": key, "usd": usd(amount.nanodollars), "requests": amount.count} for key, amount in ordered if key]


CAUSES = Report(
    "causes",
    causes,
    "The cost by cause: output, the starting context, what entered it later, and rebuilds of the cache.",
)
