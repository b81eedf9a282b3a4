"""What the receiver and the importers hand to the store."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from mapping.model.record import Batch

# A realm is one team's data. Nothing is joined or counted across realms.
DEFAULT_REALM: Final = "default"
# Stands for the whole store, as in the count of requests that were refused before their realm was known.
NO_REALM: Final = ""
# The suffix of a refusal's reason when the request was a query rather than an export.
OF_A_READER: Final = ":reader"


class FileProgress(NamedTuple):
    """How far a transcript has been imported."""

    id: int
    stamp: int  # changes whenever the file has to be looked at again
    session: str
    last: int  # a time, by which `prune` judges the file's age
    state: bytes  # where reading goes on
    kept: str = ""  # the kinds of names with which the file was read, separated by commas


class FileStamp(NamedTuple):
    """The fields of `FileProgress` that tell whether a file has to be read again."""

    stamp: int
    kept: str


@dataclass
class Delivery:
    """One request or one part of a file, which is committed whole or not at all."""

    realm: str
    batch: Batch
    signal: str | None = None  # traces, logs, metrics or history
    refusals: Counter[str] = field(default_factory=Counter)  # requests that were refused, by reason
    files: list[FileProgress] = field(default_factory=list)
    is_import: bool = False  # an import may not bring back what is older than the last prune
    may_repeat: bool = False  # the store may have taken this very delivery before, so known records gain no copy
    lost_since: int | None = None  # records an outage: the realm's exports were lost from this time until now
