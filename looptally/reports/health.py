"""How a part of the set-up is doing, as `doctor`, `status` and the pages tell it."""

import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.model.durations import MINUTE
from storage.reports.report import Timestamp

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


class Health(NamedTuple):
    """The texts are whole sentences, with commands between backticks."""

    level: Literal["ok", "warning", "problem"]  # a problem loses telemetry, and a warning deserves a look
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
        """Return the form that the API gives, which also says where, when and how often the fault was seen."""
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


def ok(cause: str) -> Health:
    return Health("ok", cause, "")


def warning(cause: str, remedy: str) -> Health:
    return Health("warning", cause, remedy)


def problem(cause: str, remedy: str) -> Health:
    return Health("problem", cause, remedy)


def is_recent(moment: int) -> bool:
    return time.time_ns() - moment < _RECENT


def current_first(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Faults with a count of losses come next. The order ignores times, so that an open page does not reshuffle."""
    return sorted(
        diagnoses, key=lambda each: (not each["is_current"], not each["count"], each["reason"], each["realm"] or "")
    )
