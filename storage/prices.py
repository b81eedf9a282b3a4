"""Estimates for calls that have no figure from the client."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mapping import keys
from mapping.checks import MAX_COST_USD
from mapping.errors import UserError
from mapping.names import chosen_name
from mapping.packing import hash64
from mapping.vocabulary import model_identity
from storage.database import Transaction
from storage.ledger.calls import Call

# Pico-dollars a token, each from an input size upward; empty if the price is not known.
Tiers = list[tuple[int, int]]
_KINDS = {
    "input": "input_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write_5m": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "output": "output_mtok",
}
_Price = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_MAX_FILE_BYTES = 2**20


class Period(msgspec.Struct):
    start: int
    normal: dict[str, Tiers]
    fast: dict[str, Tiers] | None = None


class Sheet(msgspec.Struct):
    """All prices of one model. It is stored at first use, so that estimates change only on `rebuild`."""

    version: str
    periods: list[Period]


class _Listed(msgspec.Struct, forbid_unknown_fields=True):
    input: _Price
    output: _Price
    cache_read: _Price | None = None
    cache_write_5m: _Price | None = None
    cache_write_1h: _Price | None = None


def read_price_file(path: Path) -> dict[str, str]:
    """Return each model's sheet as it is stored. The file gives USD per million tokens."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise UserError(f"--prices {path}: the file is larger than 1 MiB")
        models = msgspec.json.decode(text, type=dict[str, _Listed], strict=False)
    except OSError as error:
        raise UserError(f"--prices {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"--prices {path}: save the file as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        example = '{"claude-opus-5-6": {"input": 4, "output": 20, "cache_read": 0.2, "cache_write_5m": 5}}'
        raise UserError(f"--prices {path}: {error}. It should look like {example}") from None
    sheets = {}
    for model, listed in models.items():
        if chosen_name(model) is None:
            raise UserError(f"--prices {path}: a key is not a model name")
        rates = {kind: _tiers(getattr(listed, kind)) for kind in _KINDS}
        version = f"file {hash64(msgspec.json.encode(rates)) & 0xFFFFFFFF:08x}"
        sheets[model] = msgspec.json.encode(Sheet(version, [Period(0, rates)])).decode()
    return sheets


class Estimator:
    """Prices calls during one transaction, and remembers the sheets that were used for the first time."""

    def __init__(self, tx: Transaction, realm: str, *, stored_only: bool = False) -> None:
        self._tx, self._realm, self._stored_only = tx, realm, stored_only
        self._sheets: dict[str, Sheet | None] = {}
        self._unused: dict[str, str] = {}
        self.first_used: dict[str, str] = {}

    def __call__(self, call: Call) -> tuple[int, str] | None:
        model = call.model
        if model is None or keys.INPUT not in call.values or keys.OUTPUT not in call.values:
            return None
        if model not in self._sheets:
            self._sheets[model] = self._find(model)
        sheet = self._sheets[model]
        cost = _cost(sheet, call.time, call.values) if sheet else None
        if sheet is None or cost is None:
            return None
        if model in self._unused:
            self.first_used[model] = self._unused.pop(model)
        return cost, sheet.version

    def _find(self, model: str) -> Sheet | None:
        stored = self._tx.rows("SELECT sheet FROM prices WHERE realm = ? AND model = ?", [self._realm, model])
        if stored or self._stored_only:
            return _decoded(stored[0][0]) if stored else None
        text = listed_sheet(dict(self._tx.rows("SELECT model, sheet FROM price_list")), model) or _library_sheet(model)
        if text is None:
            return None
        self._unused[model] = text
        return _decoded(text)


def listed_sheet(price_list: Mapping[str, str], model: str) -> str | None:
    identity = model_identity(model)
    same_model = (sheet for name, sheet in sorted(price_list.items()) if identity and model_identity(name) == identity)
    return price_list.get(model) or next(same_model, None)


@lru_cache(maxsize=256)
def _decoded(text: str) -> Sheet:
    return msgspec.json.decode(text, type=Sheet)


def _cost(sheet: Sheet, time: int, values: Mapping[str, Any]) -> int | None:
    get, period = values.get, sheet.periods[-1]
    if time < period.start:
        period = next(period for period in reversed(sheet.periods) if period.start <= time)
    rates = (get(keys.SPEED) == "fast" and period.fast) or period.normal
    written = get(keys.CACHE_WRITE, 0)
    all_one_hour = get("agent_harness.request.cache_ttl") == "1h"
    one_hour = min(written, get(keys.CACHE_WRITE_1H, written if all_one_hour else 0))
    picodollars = 0
    for kind, count in (
        ("input", get(keys.UNCACHED_INPUT, 0)),
        ("cache_read", get(keys.CACHE_READ, 0)),
        ("cache_write_5m", written - one_hour),
        ("cache_write_1h", one_hour),
        ("output", values[keys.OUTPUT]),
    ):
        if count:
            for above, rate in reversed(rates[kind]):
                if values[keys.INPUT] > above:
                    picodollars += count * rate
                    break
            else:
                return None
    return (picodollars + 500) // 1000 if picodollars <= MAX_COST_USD * 10**12 else None


def _tiers(price: Any) -> Tiers:
    if price is None:
        return []
    steps = [(-1, getattr(price, "base", price)), *((tier.start, tier.price) for tier in getattr(price, "tiers", ()))]
    return [(above, round(Decimal(str(per_million)) * 10**6)) for above, per_million in steps]


@lru_cache(maxsize=256)
def _library_sheet(model: str) -> str | None:
    identity = model_identity(model)
    if identity is None:
        return None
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
        normal, fast = (
            {kind: _tiers(getattr(prices, name, None)) for kind, name in _KINDS.items()}
            for prices in (known.get_prices(moment), known.get_prices(moment, {"speed": "fast"}))
        )
        periods.append(Period(int(moment.timestamp()) * 10**9, normal, None if fast == normal else fast))
    return msgspec.json.encode(Sheet(f"genai-prices {genai_prices.__version__}", periods)).decode()
