"""The list of realms (a realm is one team's data), and their epochs, which grow with each change of a ledger.

A cluster keeps the names on its coordinator, so listing asks no worker.
"""

from collections.abc import Collection, Sequence

from storage.delivery import NO_REALM
from storage.engines.protocol import EACH_REALM, IGNORE, Database, Transaction
from storage.records.tombstones import add_erasure, erasure_of


def add_realms(tx: Transaction, realms: Collection[str]) -> None:
    """A new realm starts with what was erased in the whole store."""
    named = sorted(set(realms) - {NO_REALM})
    tx.insert("realm_names", ("name",), [(realm,) for realm in named], IGNORE)
    for realm in named:
        if tx.insert("realms", ("realm",), [(realm,)], IGNORE):
            add_erasure(tx, realm, erasure_of(tx, NO_REALM))


def every_realm(database: Database) -> list[str]:
    with database.reading(()) as tx:
        return sorted(name for (name,) in tx.rows("SELECT name FROM realm_names"))


def reachable_realms(database: Database) -> list[str]:
    return [realm for realm in every_realm(database) if database.reaches(realm)]


def epochs_of(tx: Transaction, realms: Sequence[str]) -> dict[str, int]:
    return dict(tx.rows_of_each(realms, "SELECT epoch FROM realms WHERE realm = ?", [EACH_REALM]))


def advance_epoch(tx: Transaction, realm: str) -> None:
    """Lock the realm, and keep every update of its ledger that has already begun from committing."""
    tx.run("UPDATE realms SET epoch = epoch + 1 WHERE realm = ?", [realm])
