"""The store's totals for the catalog's sessions. Only their ids go to the store."""

from typing import TYPE_CHECKING

from storage.store import Store, store_exists

if TYPE_CHECKING:
    from storage.queries.totals import Totals

_IDS_PER_QUERY = 1000


def stored_totals(location: str, session_ids: list[str]) -> dict[str, "Totals"]:
    """Sessions that the store does not know are left out. A missing store is not created."""
    if not session_ids or not store_exists(location):
        return {}
    from looptally.answers import Answers, SessionsQuery

    totals = {}
    with Store(location, create=False) as store:
        for start in range(0, len(session_ids), _IDS_PER_QUERY):
            query = SessionsQuery(session=session_ids[start : start + _IDS_PER_QUERY], limit=_IDS_PER_QUERY)
            totals |= {item["id"]: item["totals"] for item in Answers(store).sessions(query)["items"]}
    return totals
