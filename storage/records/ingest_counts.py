"""Counts of what arrived, was dropped or was refused, each with the time of its last change.

The table `tallies` has each realm's counts. `store_tallies` has those of NO_REALM, which are the whole store's.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from storage.delivery import NO_REALM
from storage.engines.protocol import EACH_REALM, Transaction, upsert

# Kinds of count. An outage is a time in which exports were lost: `name` holds its start, and `last` its end.
OUTAGE: Final = "outage"
EXPECTED: Final = "expected"  # a receiver waits for the realm's telemetry
_TRUSTED_TIME = "clock"


class IngestCount(NamedTuple):
    realm: str
    kind: str
    name: str
    amount: int
    last: int

    @property
    def is_telemetry(self) -> bool:
        return self.kind == "signal" and self.name != "history"


def add_ingest_counts(tx: Transaction, counts: Counter[tuple[str, str, str]], now: int) -> None:
    """The keys are a realm, a kind and a name."""
    rows = [IngestCount(*key, count, now) for key, count in sorted(counts.items())]
    of_store, of_realms = [row[1:] for row in rows if not row.realm], [row for row in rows if row.realm]
    upsert(tx, "store_tallies", ("kind", "name"), of_store, summed=("count",), replaced=("last",))
    upsert(tx, "tallies", ("realm", "kind", "name"), of_realms, summed=("count",), replaced=("last",))


def ingest_counts_of(tx: Transaction, realms: Sequence[str]) -> list[IngestCount]:
    select, named = "SELECT kind, name, count, last FROM", [realm for realm in realms if realm != NO_REALM]
    rows = tx.rows_of_each(named, f"{select} tallies WHERE realm = ?", [EACH_REALM])
    if NO_REALM in realms:
        rows += [(NO_REALM, *row) for row in tx.rows(f"{select} store_tallies")]
    return [IngestCount(*row) for row in rows]


def outages_of(tx: Transaction, realms: Sequence[str]) -> list[tuple[str, int, int]]:
    """Return the realm, start and end of each outage."""
    rows = tx.rows_of_each(realms, "SELECT name, last FROM tallies WHERE realm = ? AND kind = ?", [EACH_REALM, OUTAGE])
    return [(realm, int(start), end) for realm, start, end in rows]


def set_trusted_time(tx: Transaction, now: int) -> None:
    add_ingest_counts(tx, Counter([(NO_REALM, _TRUSTED_TIME, "")]), now)


def last_known_time(tx: Transaction, realms: Sequence[str], clock_time: int, *, counting_writes: bool) -> int:
    """Return the latest time, up to the clock's, that the store has evidence of. Pruning checks the clock by it.

    A record is dated by the client's clock. A write is dated by this machine's clock, which may be the wrong one, so
    writes count only if asked for, or while no time is trusted yet.
    """
    counts = ingest_counts_of(tx, [*realms, NO_REALM])
    trusted = [each for each in counts if each.kind == _TRUSTED_TIME and not counting_writes]
    select = "SELECT MAX(time) FROM records WHERE realm = ? AND time <= ?"
    times = [newest or 0 for _, newest in tx.rows_of_each(realms, select, [EACH_REALM, clock_time])]
    times += [each.last for each in trusted or counts]
    return min(max(times, default=0), clock_time)
