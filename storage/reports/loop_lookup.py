"""Finds a loop by its id, by the start of its id or by an id that it once had, and folds it again."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from storage.delivery import DEFAULT_REALM
from storage.engines.protocol import EACH_REALM, Transaction
from storage.ledger.fold import Ledger, fold
from storage.ledger.links import links_of, loop_id
from storage.ledger.loops import FoldedLoop
from storage.prices.pricing import Pricing
from storage.reports.loops import hex_id
from storage.reports.parameters import NotFoundError, OneLoop
from storage.reports.report import ReadContext
from storage.updating.units import load_units

_ID = re.compile(r"[0-9a-f]{16}")
_START_OF_ID = re.compile(r"[0-9a-f]{8,15}")


class FoundLoop(NamedTuple):
    realm: str
    unit: int
    ledger: Ledger
    loop: FoldedLoop


def _whole_id(tx: Transaction, realms: Sequence[str], start: str) -> str:
    ends = [_number(start.ljust(16, digit)) for digit in "0f"]
    sql = "SELECT id FROM loops WHERE realm = ? AND id >= ? AND id <= ? LIMIT 2"
    found = {id for _, id in tx.rows_of_each(realms, sql, [EACH_REALM, *ends])}
    if len(found) != 1:
        raise NotFoundError("no single turn has an id that starts so")
    return hex_id(found.pop())


def _number(id: str) -> int:
    return int.from_bytes(bytes.fromhex(id), signed=True)


def _linked_units(tx: Transaction, realms: Sequence[str], id: str) -> Iterator[tuple[str, int, list[int]]]:
    """Yield each realm and link that the id may stand for, with the units that have the link.

    An id is made from one of the loop's links, so an old id still resolves after a merge.
    """
    # The default realm may have been moved into another since the id was shown.
    shown_in = [*((realm, realm) for realm in realms), *((realm, DEFAULT_REALM) for realm in realms)]
    sought = [(realm, loop_id(former, _number(id))) for realm, former in dict.fromkeys(shown_in) if _ID.fullmatch(id)]
    chosen, parameters = tx.as_table(("link",), list({(link,) for _, link in sought}))
    select = f"SELECT link, unit FROM links WHERE realm = ? AND link IN {chosen}"
    linked = tx.rows_of_each(realms, select, [EACH_REALM, *parameters])
    for realm, link in sought:
        yield realm, link, [unit for *key, unit in linked if key == [realm, link]]


def scopes_of_loop(tx: Transaction, realms: Sequence[str], query: OneLoop) -> tuple[int, ...] | None:
    """A loop that the ledger does not know yet may be in any session."""
    units = {(unit,) for _, _, units in _linked_units(tx, realms, query.id) for unit in units}
    chosen, parameters = tx.as_table(("unit",), list(units))
    select = f"SELECT scope FROM loops WHERE realm = ? AND unit IN {chosen}"
    return tuple({scope for _, scope in tx.rows_of_each(realms, select, [EACH_REALM, *parameters])}) or None


def find_loop(context: ReadContext, id: str) -> FoundLoop:
    tx, realms = context.tx, context.realms
    id = _whole_id(tx, realms, id) if _START_OF_ID.fullmatch(id) else id
    for realm, link, units in _linked_units(tx, realms, id):
        pricing = Pricing(tx, realm, stored_only=True)
        ledgers = {unit.id: fold(unit.members, pricing) for unit in load_units(tx, realm, units)}
        candidates = [FoundLoop(realm, unit, ledger, loop) for unit, ledger in ledgers.items() for loop in ledger.loops]
        matches = [each for each in candidates if each.loop.summary.link == link]
        if matches := matches or [each for each in candidates if _has_link(each.loop, link)]:
            return matches[0]
    raise NotFoundError("there is no turn with this id")


def _has_link(loop: FoldedLoop, link: int) -> bool:
    readings = (reading for member in loop.group.members for reading in (member, *member.other_readings))
    return any(link in links_of(reading).shared for reading in readings)
