"""Sets damaged pages and records aside, so that everything else goes on counting."""

import logging
import time
from collections import Counter
from functools import cache

from storage.delivery import NO_REALM
from storage.engines.protocol import Database, delete_by_keys
from storage.engines.schema import LEDGER_TABLES
from storage.records import reading as records
from storage.records.ingest_counts import add_ingest_counts
from storage.records.realms import add_realms
from storage.updating.rebuilding import start_rebuild

LOST_RECORDS = "records"

log = logging.getLogger("looptally")


def repair(database: Database) -> bool:
    """Read the whole store. Return whether anything was damaged."""
    copy_once = cache(database.copy_damaged_file)
    tables = database.set_damaged_pages_aside(copy_once)
    with database.reading() as tx:
        realms = [realm for (realm,) in tx.rows("SELECT DISTINCT realm FROM shapes UNION SELECT realm FROM realms")]
        damaged = {realm: list(records.damaged(tx, realm)) for realm in realms}
    # A damaged table counts at least once, since nobody may know how many rows it had.
    losses = Counter({table: max(1, rows) for table, rows in tables.items() if rows or table != LOST_RECORDS})
    losses[LOST_RECORDS] += sum(map(len, damaged.values()))
    if not tables and not losses.total():
        return False
    copy_once()
    with database.writing() as tx:
        add_realms(tx, realms)
        for realm, addresses in damaged.items():
            delete_by_keys(tx, "records", realm, records.ADDRESS_COLUMNS, addresses)
            start_rebuild(tx, realm, from_nothing=not {"realms", *LEDGER_TABLES}.isdisjoint(tables))
            if losses[LOST_RECORDS]:
                # The next import reads every transcript again, and so brings back what they still hold.
                tx.run("UPDATE files SET stamp = 0, state = ? WHERE realm = ?", [b"", realm])
        add_ingest_counts(
            tx, Counter({(NO_REALM, "damage", table): n for table, n in losses.items() if n}), time.time_ns()
        )
    log.error(
        "damage in the store was set aside, in: %s; `looptally status` says more",
        ", ".join(sorted({*tables, *+losses})),
    )
    for copy in database.damaged_copies()[-1:]:
        log.error("the store as it was before the repair is in %s", copy)
    return True
