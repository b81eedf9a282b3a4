"""Gives each call a cost, and keeps the prices in use in the store.

The first source that knows the cost wins: the operator's prices, the client's own figure, the public list, and the
rates that the client's other figures imply.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

import msgspec

from mapping.claude_code.vocabulary import model_identity
from mapping.model import record
from storage.engines.protocol import IGNORE, Transaction, upsert
from storage.ledger.calls import Call
from storage.ledger.fold import Ledger
from storage.prices.implied import Implied, fit
from storage.prices.lists import PriceList, public_table, table_for
from storage.prices.tables import PricePeriod, PriceTable, estimate, fee_by, scaled


class Pricing:
    """Prices calls as the store stood when this was made. With `stored_only`, no new public prices are looked up."""

    def __init__(self, tx: Transaction, realm: str, *, stored_only: bool = False) -> None:
        self._realm, self._stored_only = realm, stored_only
        self._price_list = stored_price_list(tx)
        # A model's list prices are pinned at their first use, so that a newer library changes nothing until `rebuild`.
        rows = tx.rows("SELECT model, sheet FROM prices WHERE realm = ?", [realm])
        self._pinned = {model: _decode_table(text) for model, text in rows}
        rows = tx.rows("SELECT model, rates FROM implied_rates WHERE realm = ?", [realm])
        self._implied = {key: msgspec.json.decode(text, type=Implied) for key, text in rows}
        self._implied_tables = {key: implied.table() for key, implied in self._implied.items()}
        self._looked_up: dict[str, PriceTable | None] = {}
        self._operator_tables: dict[str, PriceTable | None] = {}
        self._newly_implied: dict[str, Implied] = {}

    def __call__(self, calls: Sequence[Call]) -> None:
        for call in calls:
            model = call.model or ""
            if _price(call, self._operator_table(model)):
                continue
            if call.fields.cost is None:
                _price(call, self._public_table(model) or self._implied_tables.get(model_key(model) or ""))
            else:
                _take_as_reported(call, _nanodollars(call.fields.cost))
        if passes := [call for call in calls if call.fields.part_of]:
            self._take_out_of_reported(passes, calls)

    def _take_out_of_reported(self, passes: Sequence[Call], calls: Sequence[Call]) -> None:
        """The client's figure for a request includes its advisor's cost, which a transcript makes a call of its own."""
        by_record = {each.fields.record_id: call for call in calls for each in call.observations}
        for part in passes:
            whole, model = by_record.get(part.fields.part_of), part.model or ""
            if whole is None or whole.cost is None or whole.price_version:
                continue
            own, listed = self._operator_table(model), self._public_table(model)
            at_list_prices = listed and estimate(listed, part)
            inside = min(whole.cost, (at_list_prices and at_list_prices.cost) or part.cost or 0)
            _take_as_reported(whole, whole.cost - inside)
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

    def learn_from(self, ledgers: Iterable[Ledger]) -> set[str]:
        """Keep the best evidence of each model's rates. Return the keys of the models whose rates changed."""
        for key, implied in chain.from_iterable(map(_implied_by, ledgers)):
            if key not in self._implied or implied > self._implied[key]:
                self._implied[key] = self._newly_implied[key] = implied
        return {key for key, implied in self._newly_implied.items() if implied.table() != self._implied_tables.get(key)}

    def save(self, tx: Transaction) -> None:
        pins = [(self._realm, model, _encode(table)) for model, table in self._looked_up.items() if table]
        tx.insert("prices", ("realm", "model", "sheet"), pins, IGNORE)
        rates = [(self._realm, key, _encode(implied)) for key, implied in self._newly_implied.items()]
        upsert(tx, "implied_rates", ("realm", "model"), rates, replaced=("rates",))


def _price(call: Call, table: PriceTable | None) -> bool:
    if table and (estimated := estimate(table, call)):
        call.cost, call.fee, call.rates = estimated
        call.price_version = table.version
    return call.cost is not None


def _take_as_reported(call: Call, cost: int) -> None:
    call.cost, call.fee = cost, min(cost, fee_by(None, call.fields))
    call.tokens, call.rates, _ = fit(call.fields, cost)


def _implied_by(ledger: Ledger) -> Iterator[tuple[str, Implied]]:
    """Yield a model's key and its rates, for each of the client's figures that was paid at the plain rates."""
    answered = [call for call in ledger.calls if call.outcome == "success" and call.fields.speed != "fast"]
    totals = [each.fields for each in ledger.evidence.observations if each.record.type == record.COST_REPORTED]
    figures = [(call.model, call.fields) for call in answered] + [(usage.response_model, usage) for usage in totals]
    for model, usage in figures:
        is_plain = usage.input is not None and usage.output is not None and usage.region is None
        key = model_key(model or "")
        if key and usage.cost and is_plain and (implied := fit(usage, _nanodollars(usage.cost)).implied):
            yield key, implied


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
