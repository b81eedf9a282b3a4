"""Gathers records into units, and folds each. It only reads: `storage.ledger_change` writes the result."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from storage import records
from storage.database import Transaction
from storage.ledger.evidence import Ref, Seen, address_of
from storage.ledger.fold import Estimator, Ledger, fold_each
from storage.ledger.links import mutual_links, one_sided_links, probes_for
from storage.ledger.reach import Reach, reach_of, touching


@dataclass
class StoredUnit:
    id: int
    census: bytes
    members: list[Seen]


@dataclass(eq=False)
class Unit:
    """Stored units that turned out to be connected, with the records that connect them."""

    stored: list[StoredUnit] = field(default_factory=list)
    arrived: list[Seen] = field(default_factory=list)
    posts: set[int] = field(default_factory=set)  # the links of `arrived`
    erased: set[Ref] = field(default_factory=set)
    folded: dict[Ref, Seen] = field(default_factory=dict)  # the members that `ledger` was made from
    ledger: Ledger | None = None
    merged_into: "Unit | None" = None

    def find(self) -> "Unit":
        unit = self
        while unit.merged_into:
            unit.merged_into = unit.merged_into.merged_into or unit.merged_into
            unit = unit.merged_into
        return unit

    def members(self) -> dict[Ref, Seen]:
        everyone = [*chain.from_iterable(unit.members for unit in self.stored), *self.arrived]
        members = dict(zip(map(address_of, everyone), everyone, strict=True))
        for ref in self.erased:
            del members[ref]
        return members


def posts_of(members: Iterable[Seen]) -> set[int]:
    return {link for seen in members for link in (*mutual_links(seen.record), *one_sided_links(seen.record))}


def load_units(tx: Transaction, realm: str, ids: Collection[int], known: Sequence[Seen] = ()) -> list[StoredUnit]:
    if not ids:
        return []
    wanted, parameters = tx.integers(("unit",), [(unit,) for unit in ids])
    rows = tx.rows(
        f"SELECT u.unit, u.census, u.members FROM {wanted} w CROSS JOIN units u WHERE u.realm = ? AND u.unit = w.unit",
        [*parameters, realm],
    )
    refs = {unit: records.unpack_refs(members) for unit, _, members in rows}
    loaded = {seen.ref: seen for seen in known}
    missing = [ref for members in refs.values() for ref in members if ref not in loaded]
    loaded.update((seen.ref, seen) for seen in records.load(tx, realm, missing))
    return [StoredUnit(unit, census, [loaded[ref] for ref in refs[unit] if ref in loaded]) for unit, census, _ in rows]


class Gathering:
    def __init__(self, tx: Transaction, realm: str, estimate: Estimator) -> None:
        self._tx, self._realm, self._estimate = tx, realm, estimate
        self._units: list[Unit] = []
        self._of_stored: dict[int, Unit] = {}

    def add_arrivals(self, arrived: Sequence[Seen]) -> None:
        owners, posted = self._group(arrived)
        probed: dict[int, list[Unit]] = {}
        for link, units in posted.items():
            for probe in probes_for(link):
                probed.setdefault(probe, []).extend(units)
        for link in posted.keys() & probed.keys():
            for unit in (*posted[link], *probed[link]):
                _merge(posted[link][0], unit)
        wanted, parameters = self._tx.integers(("link",), list(zip([*owners, *probed])))
        found = self._tx.rows(
            f"SELECT l.link, l.unit FROM {wanted} w CROSS JOIN links l WHERE l.realm = ? AND l.link = w.link",
            [*parameters, self._realm],
        )
        self.add_stored({stored for _, stored in found}, arrived)
        for link, stored in found:
            for unit in (*probed.get(link, ()), *([owners[link]] if link in owners else ())):
                _merge(self._of_stored[stored], unit)

    def _group(self, arrived: Sequence[Seen]) -> tuple[dict[int, Unit], dict[int, list[Unit]]]:
        """Put the records into units by their mutual links. Return the owners of those, and of the one-sided links."""
        owners: dict[int, Unit] = {}
        posted: dict[int, list[Unit]] = {}
        items = [seen.record for seen in arrived]
        mutual, one_sided = list(map(mutual_links, items)), list(map(one_sided_links, items))
        for seen, links, only_posted in zip(arrived, mutual, one_sided, strict=True):
            unit = None
            for link in links:
                if (owner := owners.get(link)) and owner is not unit:
                    unit = _merge(owner, unit) if unit else owner.find()
            unit = unit or self._new_unit()
            unit.arrived.append(seen)
            unit.posts.update(links)
            for link in links:
                owners[link] = unit
            for link in only_posted:
                unit.posts.add(link)
                posted.setdefault(link, []).append(unit)
        return owners, posted

    def add_stored(self, ids: Collection[int], known: Sequence[Seen] = ()) -> list[Unit]:
        units = []
        for stored in load_units(self._tx, self._realm, [id for id in ids if id not in self._of_stored], known):
            self._of_stored[stored.id] = unit = self._new_unit()
            unit.stored.append(stored)
            units.append(unit)
        return units

    def fold(self) -> list[Unit]:
        """Fold every unit, and again whenever a loop turns out to touch another unit's in time."""
        while True:
            self._units = units = [unit for unit in self._units if unit.merged_into is None]
            changed = [unit for unit in units if unit.ledger is None]
            if not changed:
                return units
            for unit in changed:
                unit.folded = unit.members()
            ledgers = fold_each([unit.folded.values() for unit in changed], self._estimate)
            for unit, ledger in zip(changed, ledgers, strict=True):
                unit.ledger = ledger
            reaches = [
                (reach_of(loop), at) for at, unit in enumerate(units) if unit.ledger for loop in unit.ledger.loops
            ]
            # Stored units are told from positions in `units` by their sign.
            pairs = list(touching([*reaches, *((reach, -stored) for reach, stored in self._neighbours(reaches))]))
            pairs = [pair for pair in pairs if max(pair) >= 0]
            self.add_stored({-owner for pair in pairs for owner in pair if owner < 0})
            for pair in pairs:
                _merge(*(units[owner] if owner >= 0 else self._of_stored[-owner] for owner in pair))

    def _neighbours(self, reaches: Sequence[tuple[Reach, int]]) -> set[tuple[Reach, int]]:
        if not reaches:
            return set()
        select = "SELECT l.unit, l.scope, l.reach_start, l.reach_end, l.state, l.strays"
        wanted, parameters = self._tx.integers(("scope", "opens", "closes"), [reach[:3] for reach, _ in reaches])
        rows = self._tx.rows(
            f"{select} FROM {wanted} w CROSS JOIN loops l"
            " WHERE l.realm = ? AND l.scope = w.scope AND l.reach_end >= w.opens AND l.reach_start <= w.closes",
            [*parameters, self._realm],
        )
        if strays := [(reach.strays,) for reach, _ in reaches if reach.strays is not None]:
            wanted, parameters = self._tx.integers(("strays",), strays)
            rows += self._tx.rows(
                f"{select} FROM {wanted} w CROSS JOIN loops l WHERE l.realm = ? AND l.strays = w.strays",
                [*parameters, self._realm],
            )
        return {(Reach(*reach), stored) for stored, *reach in rows if stored not in self._of_stored}

    def _new_unit(self) -> Unit:
        self._units.append(Unit())
        return self._units[-1]


def _merge(one: Unit, other: Unit) -> Unit:
    one, other = one.find(), other.find()
    if one is other:
        return one
    keeper, absorbed = (one, other) if len(one.arrived) >= len(other.arrived) else (other, one)
    absorbed.merged_into, keeper.ledger = keeper, None
    keeper.stored += absorbed.stored
    keeper.arrived += absorbed.arrived
    keeper.posts |= absorbed.posts
    keeper.erased |= absorbed.erased
    return keeper
