"""Gives each call a cost, and keeps the prices in use in the store.

The first source that knows the cost wins: the operator's prices, the client's own figure, the public list, and the
rates that the client's other figures imply.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import msgspec

from mapping.claude_code.vocabulary import model_identity
from mapping.model import record
from mapping.model.fields import Fields
from storage.engines.protocol import IGNORE, Transaction, upsert
from storage.ledger.calls import Call
from storage.prices.implied import Implied, implied_by, rates_shown_by
from storage.prices.lists import PriceList, public_table, table_for
from storage.prices.tables import PricePeriod, PriceTable, cost_by, fee_by, rates_by, scaled

if TYPE_CHECKING:
    from storage.ledger.fold import Ledger


class Pricing:
    """Prices calls within one transaction. With `stored_only`, only public prices that are already pinned are used."""

    def __init__(self, tx: Transaction, realm: str, *, stored_only: bool = False) -> None:
        self._tx, self._realm, self._stored_only = tx, realm, stored_only
        # A model's list prices are pinned at their first use, so that a newer library changes nothing until `rebuild`.
        rows = tx.rows("SELECT model, sheet FROM prices WHERE realm = ?", [realm])
        self._pinned = {model: _decode_table(text) for model, text in rows}
        self._looked_up: dict[str, PriceTable | None] = {}
        self._operator_tables: dict[str, PriceTable | None] = {}
        self._newly_implied: dict[str, Implied] = {}

    def __call__(self, calls: Sequence[Call]) -> None:
        for call in calls:
            reported = None if call.fields.cost is None else _nanodollars(call.fields.cost)
            call.cost = reported
            if model := call.model:
                self._estimate(call, model)
            if reported and not call.price_version:
                call.rates, call.fee = rates_shown_by(call.fields, reported), min(reported, fee_by(None, call.fields))
        if passes := [call for call in calls if call.fields.part_of]:
            self._take_out_of_reported(passes, calls)

    def _estimate(self, call: Call, model: str) -> None:
        own = self._operator_table(model)
        if (own and _price(call, model, own)) or call.cost is not None:
            return
        if listed := self._public_table(model):
            _price(call, model, listed)
        elif implied := self._implied.get(model_key(model) or ""):
            _price(call, model, implied.table())

    def _take_out_of_reported(self, passes: Sequence[Call], calls: Sequence[Call]) -> None:
        """The client's figure for a request includes its advisor's cost, which a transcript makes a call of its own."""
        by_record = {each.fields.record_id: call for call in calls for each in call.observations}
        for part in passes:
            whole, model = by_record.get(part.fields.part_of), part.model or ""
            if whole is None or whole.cost is None or whole.price_version:
                continue
            own, listed = self._operator_table(model), self._public_table(model)
            at_list_prices = cost_by(listed, model, part.time, part.fields) if listed else None
            inside = min(whole.cost, at_list_prices or part.cost or 0)
            whole.cost -= inside
            whole.rates, whole.fee = rates_shown_by(whole.fields, whole.cost), min(whole.fee, whole.cost)
            if not (own and part.price_version == own.version):
                part.cost, part.price_version = inside, None

    def _public_table(self, model: str) -> PriceTable | None:
        if model in self._pinned or self._stored_only:
            return self._pinned.get(model)
        if model not in self._looked_up:
            identity = model_identity(model)
            self._looked_up[model] = public_table(identity) if identity else None
        return self._looked_up[model]

    def _operator_table(self, model: str) -> PriceTable | None:
        if model not in self._operator_tables:
            own = table_for(self._price_list, model)
            self._operator_tables[model] = own and _with_fast_rates(own, self._public_table(model))
        return self._operator_tables[model]

    @cached_property
    def _price_list(self) -> PriceList:
        return stored_price_list(self._tx)

    @cached_property
    def _implied(self) -> dict[str, Implied]:
        rows = self._tx.rows("SELECT model, rates FROM implied_rates WHERE realm = ?", [self._realm])
        return {model: msgspec.json.decode(text, type=Implied) for model, text in rows}

    def read_all(self) -> tuple[PriceList, dict[str, PriceTable]]:
        """Load the lazy price tables now, so that the object can outlive its transaction."""
        return self._price_list, {key: implied.table() for key, implied in self._implied.items()}

    def takes_over_from(self, earlier: Pricing) -> bool:
        """Return whether the calls that `earlier` priced would cost the same now. If so, `save` pins their prices."""
        used = earlier._looked_up | earlier._pinned
        return self.read_all() == earlier.read_all() and all(self._public_table(model) == used[model] for model in used)

    def learn_from(self, ledgers: Iterable[Ledger]) -> set[str]:
        """Keep the best evidence of each model's rates. Return the keys of the models whose rates changed."""
        best = dict(self._implied)
        for ledger in ledgers:
            totals = [each.fields for each in ledger.evidence.observations if each.record.type == record.COST_REPORTED]
            figures = [(call.model, call.fields) for call in ledger.calls if _shows_plain_rates(call)]
            for model, usage in [*figures, *((usage.response_model, usage) for usage in totals)]:
                key = model_key(model or "")
                known, tokens = best.get(key or ""), (usage.input or 0) + (usage.output or 0)
                if key is None or (known and known.is_exact and known.tokens > tokens):
                    continue
                implied = implied_by(usage, _nanodollars(usage.cost or "0")) if _has_plain_usage(usage) else None
                if implied and (known is None or implied > known):
                    best[key] = self._newly_implied[key] = implied
        return {
            key
            for key, implied in self._newly_implied.items()
            if key not in self._implied or implied.table() != self._implied[key].table()
        }

    def save(self, tx: Transaction) -> None:
        pins = [(self._realm, model, _encode(table)) for model, table in self._looked_up.items() if table]
        tx.insert("prices", ("realm", "model", "sheet"), pins, IGNORE)
        rates = [(self._realm, key, _encode(implied)) for key, implied in self._newly_implied.items()]
        upsert(tx, "implied_rates", ("realm", "model"), rates, replaced=("rates",))


def _price(call: Call, model: str, table: PriceTable) -> bool:
    cost = cost_by(table, model, call.time, call.fields)
    if cost is not None:
        call.cost, call.price_version = cost, table.version
        call.rates, call.fee = rates_by(table, call.time, call.fields), fee_by(table, call.fields)
    return cost is not None


def stored_price_list(tx: Transaction) -> PriceList:
    return {model: _decode_table(text) for model, text in tx.rows("SELECT model, sheet FROM price_list")}


def unpin_prices(tx: Transaction, realm: str) -> None:
    tx.run("DELETE FROM prices WHERE realm = ?", [realm])


def replace_price_list(tx: Transaction, price_list: PriceList) -> None:
    tx.run("DELETE FROM price_list")
    rows = sorted((model, _encode(table)) for model, table in price_list.items())
    tx.insert("price_list", ("model", "sheet"), rows, IGNORE)


def _with_fast_rates(own: PriceTable, listed: PriceTable | None) -> PriceTable:
    """With no fast prices of the operator's, fast mode costs the same multiple as on the public list."""
    [period] = own.periods
    if period.fast or listed is None:
        return own
    periods = []
    for public in listed.periods:
        factor = public.fast and public.fast["input"][0].picodollars / public.normal["input"][0].picodollars
        periods.append(PricePeriod(public.start, period.normal, scaled(period.normal, factor) if factor else None))
    return msgspec.structs.replace(own, periods=periods)


def _shows_plain_rates(call: Call) -> bool:
    return call.fields.cost is not None and call.outcome == "success" and call.fields.speed != "fast"


def _has_plain_usage(usage: Fields) -> bool:
    return usage.input is not None and usage.output is not None and usage.region is None


@lru_cache(maxsize=256)
def model_key(model: str) -> str | None:
    """Return one name for all spellings of a public model."""
    identity = model_identity(model)
    return identity and "-".join(map(str, (identity.family, *identity.numbers)))


def _nanodollars(usd: str) -> int:
    return round(float(usd) * 1e9)


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


_decode_table = lru_cache(maxsize=256)(msgspec.json.Decoder(PriceTable).decode)
