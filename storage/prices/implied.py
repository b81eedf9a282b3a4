"""The rates that the client's own figures imply, for a model that no list knows yet.

One figure cannot give five rates. But all of Anthropic's models price output and cache writes at the same multiples of
input, and cache reads at one of a few. The multiples that give a round input price are taken to be the real ones.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

from mapping.model.fields import Fields
from storage.ledger.calls import IMPLIED, USUAL_RATES, ByKind, tokens_by_kind, weighted
from storage.prices.tables import KINDS, PricePeriod, PriceTable, Tier, fee_by

_CANDIDATES = [USUAL_RATES._replace(cache_read=multiple) for multiple in (0.1, 0.05, 0.025)]
# The client rounds some figures to millionths of a dollar.
_ROUNDING_NANODOLLARS = 600


class Implied(NamedTuple):
    """Rates that one figure implies. The fields are ordered so that the greater tuple is the better evidence."""

    is_exact: bool  # the figure gives a round input price, and includes cache reads
    tokens: int
    input_picodollars: int
    read_multiple: float

    def table(self) -> PriceTable:
        by_kind = zip(KINDS, USUAL_RATES._replace(cache_read=self.read_multiple), strict=True)
        rates = {kind: [Tier(-1, round(self.input_picodollars * multiple))] for kind, multiple in by_kind}
        return PriceTable(IMPLIED, [PricePeriod(0, rates)])


class Fit(NamedTuple):
    """The kinds of tokens and the proportions of their rates that best explain one of the client's figures."""

    tokens: ByKind[int]
    rates: ByKind[float]
    implied: Implied | None


def fit(usage: Fields, nanodollars: int) -> Fit:
    # Where the request does not say for how long it wrote to the cache, the figure may show it.
    may_be_an_hour = usage.cache_write_1h is None and not usage.cache_ttl
    return _fit(tokens_by_kind(usage), nanodollars - fee_by(None, usage), may_be_an_hour)


@lru_cache(maxsize=4096)  # a fold asks twice for each figure: to price the call, and to learn the rates
def _fit(said: ByKind[int], nanodollars: int, may_be_an_hour: bool) -> Fit:
    if nanodollars <= 0 or not any(said):
        return Fit(said, USUAL_RATES, None)
    readings = [said]
    if may_be_an_hour:
        readings.append(said._replace(cache_write_5m=0, cache_write_1h=said.cache_write_5m))
    for tokens, rates in product(readings, _CANDIDATES):
        weight = weighted(tokens, rates)
        price = nanodollars * 1000 / weight
        round_price = float(f"{price:.2g}")
        if abs(price - round_price) * weight / 1000 <= _ROUNDING_NANODOLLARS:
            # With no cache reads, the figure says nothing of their price.
            return Fit(tokens, rates, Implied(said.cache_read > 0, sum(said), round(round_price), rates.cache_read))
    price = nanodollars * 1000 / weighted(said, USUAL_RATES)
    return Fit(said, USUAL_RATES, Implied(False, sum(said), round(price), USUAL_RATES.cache_read))
