"""Anthropic's list prices, from the genai-prices package."""

import logging
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

from mapping.claude_code.vocabulary import ModelIdentity, model_identity
from storage.prices.sheets import KINDS, Period, Rates, Sheet, Tier, flat_rate, scaled

_LIBRARYS_NAMES = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")
# Published, but not in the library.
_FAST_FACTORS = {ModelIdentity("opus", (4, 6)): 6, ModelIdentity("opus", (4, 7)): 6}
_LONG_INPUT = 200_000
_LONG_INPUT_FACTORS = {ModelIdentity("sonnet", (4,)): dict.fromkeys(KINDS, 2.0) | {"output": 1.5}}

log = logging.getLogger("looptally")


@lru_cache(maxsize=256)
def listed_sheet(identity: ModelIdentity) -> Sheet | None:
    try:
        return _read_library(identity)
    except (AttributeError, ImportError, TypeError):
        log.warning("this version of genai-prices has a form that is not known, so its prices are not used")
        return None


def _read_library(identity: ModelIdentity) -> Sheet | None:
    # The library takes a third of a second to load, and a store with live data alone never needs it.
    import genai_prices
    from genai_prices.data import providers

    anthropic = next(provider for provider in providers if provider.id == "anthropic")
    # The library's own matching goes by prefix, and would price a new model as an older one.
    known = next((known for known in anthropic.models if model_identity(known.id) == identity), None)
    if known is None:
        return None
    conditions = [*(known.prices if isinstance(known.prices, list) else ()), *(known.price_variants or ())]
    starts = {getattr(condition.constraint, "start_date", None) for condition in conditions}
    periods = []
    for day in sorted({date(1970, 1, 1), *filter(None, starts)}):
        moment = datetime(day.year, day.month, day.day, tzinfo=UTC)
        normal, fast = _rates(known.get_prices(moment)), _rates(known.get_prices(moment, {"speed": "fast"}))
        period = Period(int(moment.timestamp()) * 10**9, normal, None if fast == normal else fast)
        if period.fast is None and identity in _FAST_FACTORS:
            # Fast mode has one price at any length of input.
            period.fast = scaled({kind: tiers[:1] for kind, tiers in normal.items()}, _FAST_FACTORS[identity])
        for kind, factor in _LONG_INPUT_FACTORS.get(identity, {}).items():
            if len(tiers := normal[kind]) == 1:
                tiers.append(Tier(_LONG_INPUT, round(tiers[0].picodollars * factor)))
        periods.append(period)
    return Sheet(f"genai-prices {genai_prices.__version__}", periods)


def _rates(prices: object) -> Rates:
    return {kind: _tiers(getattr(prices, name, None)) for kind, name in zip(KINDS, _LIBRARYS_NAMES, strict=True)}


def _tiers(price: Any) -> list[Tier]:
    higher = [Tier(tier.start, flat_rate(tier.price)[0].picodollars) for tier in getattr(price, "tiers", ())]
    return [*flat_rate(getattr(price, "base", price)), *higher]
