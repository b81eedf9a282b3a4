"""What a server and a command both have to say about a store as they open it."""

from looptally.display import wording
from looptally.readers.reader import LocalReader
from mapping.filter.names import Keep
from storage.prices.lists import PriceList, why_unmatched
from storage.reports.parameters import UsageQuery
from storage.reports.usage import USAGE
from storage.store import Store, StoreReader


def use_prices(store: Store, prices: PriceList | None, keep: Keep) -> list[str]:
    """Give the store a price list, and return a warning for each entry that can never apply."""
    if prices is None:
        return []
    store.set_prices(prices)
    usage = store.with_reachable_realms(
        lambda realms: LocalReader(store, realms).ask(USAGE, UsageQuery(group_by=["model"]))
    )
    unused = set(prices).difference(group["key"]["model"] for group in usage["groups"])
    reasons = {key: why_unmatched(key, keeps_models="model" in keep.kinds) for key in sorted(unused)}
    return [f"the price of {key} is never used: it {reason}" for key, reason in reasons.items() if reason]


def damage_warnings(store: StoreReader) -> list[str]:
    return [f"{wording.damage(each['what'], each['count'])}: {each['remedy']}" for each in store.damage()]
