"""Diagnoses, as the terminal and the pages show them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from looptally.display.text import counted
from looptally.reports.diagnoses import REFUSALS, Diagnosis
from looptally.reports.status import Status


class Trouble(NamedTuple):
    """One cause, said once for all the realms that have it."""

    cause: str
    remedy: str
    occurrences: list[str]


def troubles(diagnoses: Iterable[Diagnosis], when: Callable[[str], str], *, names_realms: bool) -> list[Trouble]:
    found: dict[str, Trouble] = {}
    for each in diagnoses:
        trouble = found.setdefault(each["cause"], Trouble(each["cause"], each["remedy"], []))
        if text := _occurrence(each, when, names_realms):
            trouble.occurrences.append(text)
    return list(found.values())


def _occurrence(diagnosis: Diagnosis, when: Callable[[str], str], names_realms: bool) -> str:
    realm, count, since, last = (diagnosis["realm"], diagnosis["count"], diagnosis["since"], diagnosis["last_seen"])
    whose = f"Realm {realm}" if realm else "From an unknown realm" if diagnosis["reason"] in REFUSALS else None
    parts = (
        names_realms and whose,
        count and counted(count, "time"),
        since and f"since {when(since)}",
        last and f"last seen {when(last)}",
    )
    text = ", ".join(part for part in parts if isinstance(part, str))
    return text[:1].upper() + text[1:]


def has_realms(status: Status) -> bool:
    """On a laptop there is only the realm `default`, and naming it would be noise."""
    return bool({*status["realms"], *(each["realm"] for each in status["diagnoses"])} - {"default", None})


def refused_exports(status: Status) -> tuple[int, bool]:
    """Return their number, and whether there are more, which this reader may not count."""
    counts = [each["count"] for each in status["diagnoses"] if each["reason"] in REFUSALS]
    return sum(filter(None, counts)), None in counts
