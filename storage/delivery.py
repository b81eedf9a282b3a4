"""What the ways in hand to the store."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from mapping.model.record import Batch

DEFAULT_REALM: Final = "default"
# Tallies of requests that were refused before their realm was known.
NO_REALM: Final = ""
# Ends the reason of a refused request that was no export.
OF_A_READER: Final = ":reader"


class FileProgress(NamedTuple):
    id: int
    stamp: int  # changes whenever the file has to be looked at again
    session: str
    last: int
    state: bytes


@dataclass
class Delivery:
    """One request or one stretch of a file. It is committed whole or not at all."""

    realm: str
    batch: Batch
    signal: str | None = None
    refusals: Counter[str] = field(default_factory=Counter)
    files: list[FileProgress] = field(default_factory=list)
    is_import: bool = False
    lost_since: int | None = None  # records an outage: the realm's exports were lost from this time until now
