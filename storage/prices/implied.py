"""The rates that the client's own figures imply, for a model that no list knows yet.

One figure cannot give five rates. But all of Anthropic's models price output and cache writes at the same multiples of
input, and cache reads at one of a few. The multiples that give a round input price are taken to be the real ones.
"""

from typing import NamedTuple

from mapping.model.fields import Fields
from storage.ledger.calls import IMPLIED, USUAL_RATES, CallRates
from storage.prices.tables import KINDS, PricePeriod, PriceTable, Tier, fee_by, tokens_by_kind

_CANDIDATES = [
    CallRates(cache_read=multiple, writes_for_an_hour=for_an_hour)
    for for_an_hour in (False, True)
    for multiple in (0.1, 0.05, 0.025)
]
# The client rounds some figures to millionths of a dollar.
_ROUNDING_NANODOLLARS = 600


class Implied(NamedTuple):
    """Rates that one figure implies. The fields are ordered so that the greater tuple is the better evidence."""

    is_exact: bool  # the figure gives a round input price, and includes cache reads
    tokens: int
    input_picodollars: int
    read_multiple: float

    def table(self) -> PriceTable:
        by_kind = zip(KINDS, CallRates(cache_read=self.read_multiple), strict=False)
        return PriceTable(
            IMPLIED, [PricePeriod(0, {kind: [Tier(-1, round(self.input_picodollars * m))] for kind, m in by_kind})]
        )


def implied_by(usage: Fields, nanodollars: int) -> Implied | None:
    fit = _best_fit(usage, nanodollars)
    return fit and Implied(fit.is_exact, sum(tokens_by_kind(usage)), fit.input_picodollars, fit.rates.cache_read)


def rates_shown_by(usage: Fields, nanodollars: int) -> CallRates:
    fit = _best_fit(usage, nanodollars)
    return fit.rates if fit else USUAL_RATES


class _Fit(NamedTuple):
    is_exact: bool
    input_picodollars: int
    rates: CallRates


def _best_fit(usage: Fields, nanodollars: int) -> _Fit | None:
    uncached, read, written_5m, written_1h, output = counts = tokens_by_kind(usage)
    nanodollars -= fee_by(None, usage)
    if nanodollars <= 0 or not any(counts):
        return None
    first = None
    for rates in _CANDIDATES:
        if rates.writes_for_an_hour and (usage.cache_write_1h is not None or usage.cache_ttl):
            break
        written = written_5m * (rates.cache_write_1h if rates.writes_for_an_hour else rates.cache_write_5m)
        written += written_1h * rates.cache_write_1h
        weight = uncached + read * rates.cache_read + written + output * rates.output
        price = nanodollars * 1000 / weight
        round_price = float(f"{price:.2g}")
        if abs(price - round_price) * weight / 1000 <= _ROUNDING_NANODOLLARS:
            # With no cache reads, the figure says nothing of their price.
            return _Fit(read > 0, round(round_price), rates)
        first = first or _Fit(False, round(price), rates)
    return first
