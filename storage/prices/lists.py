"""The two price lists: the operator's file of `--prices`, and Anthropic's list from the genai-prices package."""

import logging
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mapping.claude_code import vocabulary
from mapping.claude_code.vocabulary import ModelIdentity, model_identity
from mapping.filter.checks import OTHER
from mapping.filter.names import chosen_name
from mapping.model.errors import UserError
from storage.files import read_text
from storage.hashing import hash64
from storage.prices.tables import FROM_A_FILE, KINDS, PricePeriod, PriceTable, Rates, Tier, flat_rate, scaled

PriceList = Mapping[str, PriceTable]
_Price = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_LIKE_A_PUBLIC_ID = re.compile(r"(claude\W?)?([a-z]+\W?[\d\W]+|[\d\W]+[a-z]+[\d\W]*)")


class _PricesInFile(msgspec.Struct, forbid_unknown_fields=True):
    """USD per million tokens."""

    input: _Price
    output: _Price
    cache_read: _Price | None = None
    cache_write_5m: _Price | None = None
    cache_write_1h: _Price | None = None

    def rates(self) -> Rates:
        return {kind: flat_rate(getattr(self, kind)) for kind in KINDS}


class _ModelPrices(_PricesInFile, forbid_unknown_fields=True):
    fast: _PricesInFile | None = None
    web_search: _Price | None = None  # USD per thousand
    regional: Annotated[float, msgspec.Meta(ge=0, le=100)] | None = None


def read_price_file(path: Path) -> PriceList:
    try:
        entries = msgspec.json.decode(read_text(path), type=dict[str, _ModelPrices], strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        example = '{"claude-opus-5-6": {"input": 4, "output": 20, "cache_read": 0.2, "cache_write_5m": 5}}'
        raise UserError(f"--prices {path}: {error}. It should look like {example}") from None
    if not all(map(chosen_name, entries)):
        raise UserError(f"--prices {path}: a key is not a model name")
    return {model: _table_of(entry) for model, entry in entries.items()}


def _table_of(entry: _ModelPrices) -> PriceTable:
    web_search = None if entry.web_search is None else round(entry.web_search * 10**6)
    version = f"{FROM_A_FILE} {hash64(msgspec.json.encode(entry)) & 0xFFFFFFFF:08x}"
    return PriceTable(
        version, [PricePeriod(0, entry.rates(), entry.fast.rates() if entry.fast else None)], web_search, entry.regional
    )


def table_for(price_list: PriceList, model: str) -> PriceTable | None:
    """The exact spelling wins over other spellings of the same model, and a plain spelling over a regional one."""
    identity = vocabulary.model_identity(model)
    spellings = [key for key in price_list if key == model or (identity and vocabulary.model_identity(key) == identity)]
    best = min(spellings, key=lambda key: (key != model, vocabulary.is_regional(key), key), default=None)
    return price_list[best] if best else None


def why_unmatched(key: str, *, keeps_models: bool) -> str | None:
    """Say why no request can have this key's model, if that is so."""
    if vocabulary.model(key) != OTHER:
        return None
    if _LIKE_A_PUBLIC_ID.fullmatch(key.lower()) and vocabulary.names_a_family(key.lower()):
        return "is not spelt like a public model id, such as claude-opus-5"
    return None if keeps_models else "is no public model id, and other names are stored only with --keep model"


_KINDS_IN_LIBRARY = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")
# Published, but not in the library.
_FAST_FACTORS = {ModelIdentity("opus", (4, 6)): 6, ModelIdentity("opus", (4, 7)): 6}
_LONG_INPUT = 200_000
_LONG_INPUT_FACTORS = {ModelIdentity("sonnet", (4,)): dict.fromkeys(KINDS, 2.0) | {"output": 1.5}}

log = logging.getLogger("looptally")


@lru_cache(maxsize=256)
def public_table(identity: ModelIdentity) -> PriceTable | None:
    try:
        return _read_library(identity)
    except (AttributeError, ImportError, TypeError):
        log.warning("this version of genai-prices has a form that is not known, so its prices are not used")
        return None


def _read_library(identity: ModelIdentity) -> PriceTable | None:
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
        period = PricePeriod(int(moment.timestamp()) * 10**9, normal, None if fast == normal else fast)
        if period.fast is None and identity in _FAST_FACTORS:
            # Fast mode has one price at any length of input.
            period.fast = scaled({kind: tiers[:1] for kind, tiers in normal.items()}, _FAST_FACTORS[identity])
        for kind, factor in _LONG_INPUT_FACTORS.get(identity, {}).items():
            if len(tiers := normal[kind]) == 1:
                tiers.append(Tier(_LONG_INPUT, round(tiers[0].picodollars * factor)))
        periods.append(period)
    return PriceTable(f"genai-prices {genai_prices.__version__}", periods)


def _rates(prices: object) -> Rates:
    return {kind: _tiers(getattr(prices, name, None)) for kind, name in zip(KINDS, _KINDS_IN_LIBRARY, strict=True)}


def _tiers(price: Any) -> list[Tier]:
    higher = [Tier(tier.start, flat_rate(tier.price)[0].picodollars) for tier in getattr(price, "tiers", ())]
    return [*flat_rate(getattr(price, "base", price)), *higher]
