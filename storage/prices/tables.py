"""A model's prices, and the arithmetic of applying them."""

from decimal import Decimal
from typing import NamedTuple

import msgspec

from mapping.claude_code.vocabulary import is_regional, model_identity
from mapping.filter.checks import MAX_COST_USD
from mapping.model.fields import Fields
from storage.ledger.calls import USUAL_RATES, ByKind, Call


class Tier(NamedTuple):
    above: int  # the price applies to a request with more input tokens than this
    picodollars: int  # for each token


Rates = dict[str, list[Tier]]  # by kind of token; no tiers if its price is not known
KINDS = ByKind._fields
FROM_A_FILE = "file"  # how the version of the operator's own prices begins
WEB_SEARCH_NANODOLLARS = 10**7
_REGIONAL_PREMIUM = 1.1
_FIRST_WITH_REGIONAL_PREMIUM = (4, 5)


class PricePeriod(msgspec.Struct):
    start: int
    normal: Rates
    fast: Rates | None = None


class PriceTable(msgspec.Struct):
    """One model's prices, stored as JSON. `web_search` and `regional` are None unless they differ from Anthropic's."""

    version: str
    periods: list[PricePeriod]
    web_search: int | None = None  # nano-dollars each
    regional: float | None = None  # a factor

    def period_at(self, time: int) -> PricePeriod:
        return next((period for period in reversed(self.periods) if period.start <= time), self.periods[0])


def flat_rate(usd_per_million: float | Decimal | None) -> list[Tier]:
    return [] if usd_per_million is None else [Tier(-1, round(Decimal(str(usd_per_million)) * 10**6))]


def scaled(rates: Rates, factor: float) -> Rates:
    return {kind: [Tier(above, round(rate * factor)) for above, rate in tiers] for kind, tiers in rates.items()}


def _rate(tiers: list[Tier], size: int) -> int | None:
    return next((tier.picodollars for tier in reversed(tiers) if size > tier.above), None)


def fee_by(table: PriceTable | None, usage: Fields) -> int:
    """Return the nano-dollars that a request pays apart from its tokens."""
    each = table.web_search if table and table.web_search is not None else WEB_SEARCH_NANODOLLARS
    return (usage.web_searches or 0) * each


class Estimate(NamedTuple):
    cost: int  # nano-dollars
    fee: int
    rates: ByKind[float]


def estimate(table: PriceTable, call: Call) -> Estimate | None:
    """Return None if anything that changes the price has no known rate."""
    usage, model, period = call.fields, call.model or "", table.period_at(call.time)
    tiers = period.fast if usage.speed == "fast" else period.normal
    premium = _premium(table, model, usage)
    if tiers is None or premium is None or usage.input is None or usage.output is None:
        return None
    if usage.web_searches and table.web_search is None and not model_identity(model):
        return None
    known = [_rate(tiers[kind], usage.largest_pass or usage.input) for kind in KINDS]
    picodollars, rates = 0, []
    for count, rate, usual in zip(call.tokens, known, USUAL_RATES, strict=True):
        if count and rate is None:
            return None
        picodollars += count * (rate or 0)
        # A replay may need a rate that this call did not. If unknown, that is its usual multiple of the input rate.
        rates.append((known[0] or 0) * usual if rate is None else rate)
    fee = fee_by(table, usage)
    cost = (round(picodollars * Decimal(str(premium))) + 500) // 1000 + fee
    return Estimate(cost, fee, ByKind(*rates)) if cost <= MAX_COST_USD * 10**9 else None


def _premium(table: PriceTable, model: str, usage: Fields) -> float | None:
    """Inference that stays in one region costs more: Anthropic's in the US, and Bedrock's regional endpoints."""
    if not (usage.region or is_regional(model) or is_regional(usage.request_model or "")):
        return 1
    if table.regional is not None:
        return table.regional
    if table.version.startswith(FROM_A_FILE) and not usage.region:
        return 1  # an operator on such an endpoint lists what it costs there
    identity = model_identity(model)
    if identity is None or usage.region not in (None, "us"):
        return None
    return _REGIONAL_PREMIUM if identity.numbers >= _FIRST_WITH_REGIONAL_PREMIUM else 1
