"""Stored presence."""

from typing import Final, NamedTuple, Self

import msgspec

from storage.ledger.links import text_link
from storage.ledger.presence import Presence, Run

_decode_runs = msgspec.msgpack.Decoder(list[Run]).decode


class PresenceRow(NamedTuple):
    """A row of `presence`. The last three are None without log events."""

    realm: str
    unit: int
    n: int
    session: str
    first: int
    last: int
    sequence: int | None
    last_number: int | None
    runs: bytes | None

    @classmethod
    def of(cls, realm: str, unit: int, n: int, presence: Presence) -> Self:
        where = (realm, unit, n, presence.session, presence.first, presence.last)
        if not presence.runs:
            return cls(*where, None, None, None)
        # One process numbers the events of all its sessions.
        sequence = text_link(f"process {presence.process}" if presence.process else f"session {presence.session}")
        return cls(*where, sequence, presence.runs[-1].last, msgspec.msgpack.encode(presence.runs))

    def decoded_runs(self) -> list[Run]:
        return _decode_runs(self.runs) if self.runs else []


SELECT_PRESENCE: Final = f"SELECT {', '.join(f'p.{column}' for column in PresenceRow._fields[1:])}"
