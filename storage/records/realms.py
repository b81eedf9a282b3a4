"""The list of realms. It is kept apart from their rows, so that a cluster can read it without asking any worker."""

from collections.abc import Collection

from storage.delivery import NO_REALM
from storage.engines.protocol import IGNORE, Database, Transaction
from storage.records.tombstones import erasure_of, remember


def add_realms(tx: Transaction, realms: Collection[str]) -> None:
    """A new realm starts with what was erased in the whole store."""
    named = sorted(set(realms) - {NO_REALM})
    tx.insert("realm_names", ("name",), [(realm,) for realm in named], IGNORE)
    for realm in named:
        if tx.insert("realms", ("realm",), [(realm,)], IGNORE):
            remember(tx, realm, erasure_of(tx, NO_REALM))


def every_realm(database: Database) -> list[str]:
    with database.reading(()) as tx:
        return sorted(name for (name,) in tx.rows("SELECT name FROM realm_names"))


def reachable_realms(database: Database) -> list[str]:
    return [realm for realm in every_realm(database) if database.reaches(realm)]
