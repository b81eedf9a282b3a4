"""What was pruned or forgotten does not come back with the next import. Only hashes are remembered."""

from collections.abc import Collection

from mapping import keys
from mapping.batch import Drop
from mapping.record import Record
from storage.database import Transaction
from storage.deliveries import IGNORE, Delivery
from storage.ledger.links import text_link


def session_key(session: str) -> int:
    return text_link(f"session {session}")


def history_key(item: Record) -> int | None:
    return text_link(f"{item.type} {item.attributes[keys.RECORD_ID]}") if item.identity == "history_record" else None


def bury(tx: Transaction, realm: str, buried: Collection[int]) -> None:
    tx.insert("tombstones", ("realm", "id"), [(realm, key) for key in sorted(buried)], IGNORE)


def is_forgotten(tx: Transaction, realm: str, session: str) -> bool:
    return bool(tx.rows("SELECT 1 FROM tombstones WHERE realm = ? AND id = ?", [realm, session_key(session)]))


def remove_erased(tx: Transaction, delivery: Delivery) -> None:
    realm, batch = delivery.realm, delivery.batch
    horizon = max((row[0] for row in tx.rows("SELECT horizon FROM realms WHERE realm = ?", [realm])), default=0)
    any_buried = bool(tx.rows("SELECT 1 FROM tombstones WHERE realm = ? LIMIT 1", [realm]))
    if not horizon and not any_buried:
        return
    record_keys = [{session_key(item.attributes.get(keys.SESSION, "")), history_key(item)} for item in batch.records]
    point_keys = [session_key(dict(point.attributes).get(keys.SESSION, "")) for point in batch.points]
    asked = {*point_keys, *(session_key(file.session) for file in delivery.files)}
    asked.update(key for pair in record_keys for key in pair if key is not None)
    chosen, parameters = tx.integers(("id",), [(key,) for key in asked])
    buried = {
        key for (key,) in tx.rows(f"SELECT id FROM tombstones WHERE realm = ? AND id IN {chosen}", [realm, *parameters])
    }
    before = len(batch.records) + len(batch.points)
    emptied = {item.attributes.get(keys.SESSION) for item in batch.records}
    batch.records = [
        item
        for item, own in zip(batch.records, record_keys, strict=True)
        if (item.end or item.time) >= horizon and buried.isdisjoint(own)
    ]
    batch.points = [
        point
        for point, key in zip(batch.points, point_keys, strict=True)
        if point.time >= horizon and key not in buried
    ]
    batch.dropped[Drop.ERASED] += before - len(batch.records) - len(batch.points)
    emptied -= {item.attributes.get(keys.SESSION) for item in batch.records}
    delivery.files = [
        file._replace(session="", state=b"")
        if file.session in emptied or session_key(file.session) in buried or file.last < horizon
        else file
        for file in delivery.files
    ]
