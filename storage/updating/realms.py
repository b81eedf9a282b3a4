"""Finds the realms that hold a session, and moves one realm into another."""

from collections import Counter
from collections.abc import Collection, Sequence

from storage.engines.protocol import EACH_REALM, IGNORE, Transaction
from storage.engines.schema import LEDGER_TABLES
from storage.ledger.links import text_link
from storage.records.ingest_counts import add_ingest_counts, ingest_counts_of
from storage.records.packing import MERGING_SERIES
from storage.records.realms import add_realms
from storage.updating.rebuilding import start_rebuild

_MOVED = "moved"
_COLUMNS_AFTER_REALM = {
    "shapes": "id, body",
    "records": "time, digest, shape, copies, hidden, body",
    "series": "id, name, session, temporality, attributes, last_day",
    "points": "series, time, start, value",
    "tallies": "kind, name, count, last",
    "files": "id, stamp, session, last, state, kept",
    "tombstones": "id",
}


def sessions_by_realm(tx: Transaction, realms: Sequence[str], sessions: Collection[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    ids, parameters = tx.as_table(("id",), [(text_link(session),) for session in sessions])
    select = f"SELECT session FROM sessions WHERE realm = ? AND id IN {ids}"
    for realm, session in tx.rows_of_each(realms, select, [EACH_REALM, *parameters]):
        found.setdefault(realm, set()).add(session)
    return found


def move_realm(tx: Transaction, source: str, target: str) -> None:
    """The source realm keeps its shapes and tombstones, since a running writer may still write to it."""
    tx.wait_for_readers_of("tombstones")
    add_realms(tx, [target])
    [(horizon,)] = tx.rows("SELECT MAX(horizon) FROM realms WHERE realm IN (?, ?)", [source, target])
    tx.run("UPDATE realms SET epoch = epoch + 1, horizon = ? WHERE realm IN (?, ?)", [horizon, source, target])
    for table, columns in _COLUMNS_AFTER_REALM.items():
        select = f"SELECT CAST(? AS TEXT), {columns} FROM {table} WHERE realm = ?"
        tx.run(
            f"INSERT INTO {table} (realm, {columns}) {select} {MERGING_SERIES if table == 'series' else IGNORE}",
            [target, source],
        )
    for table in {*_COLUMNS_AFTER_REALM, *LEDGER_TABLES, "marks", "arrivals"} - {"shapes", "tombstones"}:
        tx.run(f"DELETE FROM {table} WHERE realm = ?", [source])
    tx.run("DELETE FROM tallies WHERE realm = ? AND kind = ?", [target, _MOVED])
    add_ingest_counts(tx, Counter([(source, _MOVED, target)]), 0)
    start_rebuild(tx, target)


def moved_realms(tx: Transaction, realms: Sequence[str]) -> dict[str, str]:
    """Return where each realm's records are now, for the realms that were moved and have had nothing since."""
    counts = ingest_counts_of(tx, realms)
    in_use = {each.realm for each in counts if each.kind == "signal"}
    targets = {each.realm: each.name for each in counts if each.kind == _MOVED and each.realm not in in_use}
    for source in targets:
        while targets[source] in targets:
            targets[source] = targets[targets[source]]
    return targets
