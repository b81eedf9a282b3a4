"""One way in which data failed to arrive."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from storage.reports.report import Timestamp
from storage.updating.rollups import MINUTE

# A client that is set up wrongly sends every few seconds while it works, and then pauses with its user.
_RECENT = 15 * MINUTE


class Diagnosis(TypedDict):
    """One way in which data fails, or once failed, to arrive."""

    reason: str
    realm: str | None
    is_current: bool
    count: int | None
    since: Timestamp | None
    last_seen: Timestamp | None
    cause: str
    remedy: str


class Explanation(NamedTuple):
    """Whole sentences, with commands and variables between backticks."""

    cause: str
    remedy: str

    def diagnosis(
        self,
        reason: str,
        realm: str | None = None,
        *,
        is_current: bool = True,
        count: int | None = None,
        since: int | None = None,
        last_seen: int | None = None,
    ) -> Diagnosis:
        return {
            "reason": reason,
            "realm": realm or None,
            "is_current": is_current,
            "count": count,
            "since": rfc3339(since) if since else None,
            "last_seen": rfc3339(last_seen) if last_seen else None,
            "cause": self.cause,
            "remedy": self.remedy,
        }


def is_recent(moment: int) -> bool:
    return time.time_ns() - moment < _RECENT


def current_first(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Counted losses lead. Times are left out of it, so that an open page does not reshuffle."""
    return sorted(
        diagnoses, key=lambda each: (not each["is_current"], not each["count"], each["reason"], each["realm"] or "")
    )
