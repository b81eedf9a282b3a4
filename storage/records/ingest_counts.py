"""Counts of what arrived, was dropped or was refused. Those of NO_REALM are the whole store's, in a table apart."""

from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from storage.delivery import NO_REALM
from storage.engines.protocol import EACH_REALM, Row, Transaction

# A stretch of time in which exports were lost. Its name is the time of its start, and `last` is its end.
OUTAGE: Final = "outage"


class IngestCount(NamedTuple):
    realm: str
    kind: str
    name: str
    amount: int
    last: int


def add_ingest_counts(tx: Transaction, counts: Counter[tuple[str, str, str]], now: int) -> None:
    """The keys are a realm, a kind and a name."""
    rows = [IngestCount(*key, count, now) for key, count in sorted(counts.items())]
    _add(tx, "store_tallies", ("kind", "name"), [row[1:] for row in rows if row.realm == NO_REALM])
    _add(tx, "tallies", ("realm", "kind", "name"), [row for row in rows if row.realm != NO_REALM])


def _add(tx: Transaction, table: str, key: Sequence[str], rows: Sequence[Row]) -> None:
    adding = f"DO UPDATE SET count = {table}.count + excluded.count, last = excluded.last"
    tx.insert(table, (*key, "count", "last"), rows, f"ON CONFLICT ({', '.join(key)}) {adding}")


def ingest_counts_of(tx: Transaction, realms: Sequence[str]) -> list[IngestCount]:
    select, named = "SELECT kind, name, count, last FROM", [realm for realm in realms if realm != NO_REALM]
    rows = tx.rows_of_each(named, f"{select} tallies WHERE realm = ?", [EACH_REALM])
    if NO_REALM in realms:
        rows += [(NO_REALM, *row) for row in tx.rows(f"{select} store_tallies")]
    return [IngestCount(*row) for row in rows]


def outages_of(tx: Transaction, realms: Sequence[str]) -> list[tuple[str, int, int]]:
    """Return the realm, start and end of each."""
    rows = tx.rows_of_each(realms, "SELECT name, last FROM tallies WHERE realm = ? AND kind = ?", [EACH_REALM, OUTAGE])
    return [(realm, int(start), end) for realm, start, end in rows]


_BELIEVED = (NO_REALM, "clock", "")


def trusted_time(tx: Transaction) -> int | None:
    """Return the time of the last erasure by age."""
    return next(
        (each.last for each in ingest_counts_of(tx, [NO_REALM]) if (each.realm, each.kind, each.name) == _BELIEVED),
        None,
    )


def set_trusted_time(tx: Transaction, now: int) -> None:
    add_ingest_counts(tx, Counter([_BELIEVED]), now)


def last_write(tx: Transaction, realms: Sequence[str]) -> int | None:
    return max((each.last for each in ingest_counts_of(tx, [*realms, NO_REALM])), default=None)


def newest_record(tx: Transaction, realms: Sequence[str], not_after: int) -> int:
    """Its time is by the client's clock."""
    rows = tx.rows_of_each(
        realms, "SELECT MAX(time) FROM records WHERE realm = ? AND time <= ?", [EACH_REALM, not_after]
    )
    return max((newest or 0 for _, newest in rows), default=0)
