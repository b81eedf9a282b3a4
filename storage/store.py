"""The store as the rest of the program sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import msgspec

from mapping.checks import MAX_TIME
from mapping.errors import UserError
from mapping.record import Point, Record
from storage import records
from storage.database import is_url, open_database
from storage.deliveries import DeliveryWriter, add_marks
from storage.erasure import Erased, Eraser
from storage.folder import Folder
from storage.prices import listed_sheet
from storage.tombstones import is_forgotten

_EXPORT_PAGE = 2000


class Store:
    """Thread-safe, and safe beside other processes on the same store. Any method may raise StoreError."""

    def __init__(self, location: str, *, create: bool = True) -> None:
        if not create and not store_exists(location):
            raise UserError(f"there is no store at {location} yet; run `looptally serve` or `looptally import` first")
        self.database = open_database(location)
        fresh = records.FreshRecords()
        self.deliveries = DeliveryWriter(self.database, fresh)
        self.folder = Folder(self.database, fresh)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def realms(self) -> list[str]:
        with self.database.reading() as tx:
            return sorted(realm for (realm,) in tx.rows("SELECT realm FROM realms"))

    def file_stamps(self, realm: str) -> dict[int, int]:
        with self.database.reading() as tx:
            return dict(tx.rows("SELECT id, stamp FROM files WHERE realm = ?", [realm]))

    def file_state(self, realm: str, file_id: int) -> bytes:
        with self.database.reading() as tx:
            rows = tx.rows("SELECT state FROM files WHERE realm = ? AND id = ?", [realm, file_id])
        return rows[0][0] if rows else b""

    def set_prices(self, price_list: Mapping[str, str]) -> list[str]:
        """Price what was unpriced. Return the models whose earlier estimates stand until the next rebuild."""
        with self.database.writing() as tx:
            if dict(tx.rows("SELECT model, sheet FROM price_list")) != price_list:
                tx.run("DELETE FROM price_list")
                tx.insert("price_list", ("model", "sheet"), sorted(price_list.items()), "ON CONFLICT DO NOTHING")
                for realm, members in tx.rows(
                    "SELECT realm, substr(members, 1, 16) FROM units WHERE (realm, unit) IN"
                    " (SELECT realm, unit FROM facts WHERE gap_unpriced > 0)"
                ):
                    add_marks(tx, realm, records.unpack_refs(members))
            in_use = tx.rows("SELECT model, sheet FROM prices")
        return sorted({model for model, sheet in in_use if listed_sheet(price_list, model) not in (None, sheet)})

    def rebuild(self) -> None:
        for realm in self.realms():
            self.folder.start_rebuild(realm)
        self.folder.settle()

    def prune(
        self,
        before: int,
        realms: Sequence[str] = (),
        *,
        dry_run: bool = False,
        stopping: Callable[[], bool] = lambda: False,
    ) -> Erased:
        """Delete the rows. Their bytes stay in the files until `database.scrub`."""
        eraser = Eraser(self.database, self.folder, dry_run=dry_run, stopping=stopping)
        for realm in self._among(realms):
            eraser.prune(realm, before)
        return eraser.erased

    def forget(self, session: str, realms: Sequence[str] = (), *, dry_run: bool = False) -> Erased:
        """Delete the rows. Their bytes stay in the files until `database.scrub`."""
        eraser = Eraser(self.database, self.folder, dry_run=dry_run, stopping=lambda: False)
        for realm in self._among(realms):
            eraser.forget(realm, session)
        return eraser.erased

    def bar_imports(self, realm: str, before: int) -> None:
        """Keep older records from being imported, as a prune does, also into a realm that is still empty."""
        raising = "ON CONFLICT (realm) DO UPDATE SET horizon = excluded.horizon WHERE realms.horizon < excluded.horizon"
        with self.database.writing() as tx:
            tx.insert("realms", ("realm", "horizon"), [(realm, before)], raising)

    def was_forgotten(self, session: str, realms: Sequence[str] = ()) -> bool:
        chosen = self._among(realms)
        with self.database.reading() as tx:
            return any(is_forgotten(tx, realm, session) for realm in chosen)

    def sessions_starting(self, start: str, realms: Sequence[str] = ()) -> list[str]:
        """Return the ids of the sessions with records or counters that start so."""
        chosen = self._among(realms)
        self.folder.settle(chosen)
        with self.database.reading() as tx:
            rows = [
                row
                for realm in chosen
                for table in ("presence", "series")
                for row in tx.rows(
                    f"SELECT DISTINCT session FROM {table} WHERE realm = ? AND substr(session, 1, {len(start)}) = ?",
                    [realm, start],
                )
            ]
        return sorted({session for (session,) in rows})

    def every_record(self, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[Record]:
        """Yield one snapshot in order of time: a keyed record once, a keyless one as often as it came."""
        with self.database.reading() as tx:
            after = (since - 1, MAX_TIME)
            while page := records.scan(tx, realm, after, until, _EXPORT_PAGE):
                for seen in page:
                    yield from [seen.record] * (seen.copies if seen.record.identity == "unavailable" else 1)
                after = page[-1].ref

    def every_point(self, realm: str, since: int = 0, until: int = MAX_TIME + 1) -> Iterator[Point]:
        with self.database.reading() as tx:
            for series, name, temporality, text in tx.rows(
                "SELECT id, name, temporality, attributes FROM series WHERE realm = ? ORDER BY id", [realm]
            ):
                attributes = tuple(msgspec.json.decode(text).items())
                for start, time, value in tx.rows(
                    "SELECT start, time, value FROM points WHERE realm = ? AND series = ? AND time >= ? AND time <= ?"
                    " ORDER BY time, start",
                    [realm, series, since, until - 1],
                ):
                    yield Point(name, attributes, temporality, start, time, value)

    def _among(self, chosen: Sequence[str]) -> list[str]:
        return [realm for realm in self.realms() if not chosen or realm in chosen]


def store_exists(location: str) -> bool:
    return is_url(location) or Path(location).expanduser().exists()
