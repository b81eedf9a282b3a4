"""New spans, for readers that pass them on. A reader's position is kept in the store, so any process can go on."""

from contextlib import AbstractContextManager
from typing import NamedTuple

from mapping.model.record import SafeRecord
from storage.engines.protocol import EACH_REALM, Database
from storage.ledger.evidence import address_of
from storage.records import reading as records
from storage.records.realms import reachable_realms

_POSITION = "COALESCE((SELECT epoch FROM cursors WHERE realm = ? AND reader = ?), 0)"
_UNREAD = f"FROM arrivals WHERE realm = ? AND epoch > {_POSITION}"


class SpanBatch(NamedTuple):
    realm: str
    epoch: int  # the position to save once all its spans are passed on
    spans: list[SafeRecord]


class Waiting(NamedTuple):
    spans: int
    since: int  # when the oldest was listed, in Unix nanoseconds


class Outbox:
    """One reader's view of the table `arrivals`, which lists the spans that each update of the ledger added.

    A new reader starts at the oldest stored span. Updates commit in the order of their epochs, so no span is skipped.
    """

    def __init__(self, database: Database, reader: str) -> None:
        self._database, self._reader = database, reader

    def turn(self, realm: str) -> AbstractContextManager[bool]:
        """Yield False while another process is known to be doing this reader's work for the realm."""
        return self._database.folding(f"{realm} for {self._reader}")

    def waiting(self) -> dict[str, Waiting]:
        """Return the realms that have something to pass on, and can be read."""
        realms, parameters = reachable_realms(self._database), [EACH_REALM, EACH_REALM, self._reader]
        with self._database.reading(realms) as tx:
            rows = tx.rows_of_each(realms, f"SELECT SUM(size), MIN(folded_at) {_UNREAD}", parameters)
        return {realm: Waiting(spans, since) for realm, spans, since in rows if spans}

    def next_batch(self, realm: str, room: int) -> SpanBatch | None:
        """Take whole updates, and at least one, until `room` spans are reached. Erased spans are left out."""
        with self._database.reading([realm]) as tx:
            own, last = [realm, realm, self._reader], 0
            for epoch, size in tx.rows(f"SELECT epoch, size {_UNREAD} ORDER BY epoch LIMIT ?", [*own, room]):
                if last and size > room:
                    break
                last, room = epoch, room - size
            if not last:
                return None
            packed = b"".join(refs for (refs,) in tx.rows(f"SELECT refs {_UNREAD} AND epoch <= ?", [*own, last]))
            stored = records.load(tx, realm, set(records.unpack_addresses(packed)))
        return SpanBatch(realm, last, [each.record for each in sorted(stored, key=address_of) if not each.hidden])

    def mark_done(self, batch: SpanBatch) -> None:
        # If a power cut undoes this, the batch is only sent again.
        with self._database.writing([batch.realm], durable=False) as tx:
            tx.insert(
                "cursors",
                ("realm", "reader", "epoch"),
                [(batch.realm, self._reader, batch.epoch)],
                "ON CONFLICT (realm, reader) DO UPDATE SET epoch = excluded.epoch WHERE excluded.epoch > cursors.epoch",
            )
