"""The shape of the allowlist, and the one function that copies values through it."""

from collections import Counter
from typing import Any

from msgspec import Struct

from mapping.filter.checks import OTHER, Check, version_numbers
from mapping.filter.names import Keep
from mapping.model.native import Attributes
from mapping.model.record import Drop

# These keys only identify the record or repeat a kept value, so they are not counted as unlisted.
_REPEATS = frozenset({"event.name", "event.timestamp", "span.type", "app.version", "gen_ai.operation.name"})


class Field(Struct, frozen=True):
    """One row: the native key, the canonical key, and the check between them.

    Two rows with one destination must agree, or the value is invalid, unless the later row is a `fallback`.
    """

    source: str
    to: str
    accept: Check
    since: str | None = None  # the client version that introduced it
    fallback: bool = False


def under(prefix: str, accept: Check, sources: str) -> tuple[Field, ...]:
    """Rows that keep their native key, below `agent_harness.<prefix>.`."""
    return tuple(Field(source, f"agent_harness.{prefix}.{source}", accept) for source in sources.split())


class Rule:
    """The allowlist of one kind of record."""

    def __init__(self, type: str, *fields: Field, names: tuple[Field, ...] = (), expected: tuple[str, ...] = ()):
        self.type, self.fields = type, fields
        self.names = names  # read only when the operator keeps that kind of name
        self.expected = expected  # their absence is recorded under `unavailable`
        self.sources = _REPEATS | {row.source for row in fields}
        self.checks = {row.to: row.accept for row in fields}
        self.introduced = {row.to: version_numbers(row.since) for row in fields if row.since}


def copy_allowed(
    rule: Rule, native: Attributes, version: str | None, keep: Keep, dropped: Counter[Drop]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the accepted values, and the reason for each destination that has none."""
    if unlisted := len(native) - len(rule.sources.intersection(native)):
        dropped[Drop.UNLISTED_ATTRIBUTE] += unlisted
    values: dict[str, Any] = {}
    unavailable: dict[str, str] = {}
    for row in rule.fields:
        if row.source not in native or (row.fallback and row.to in values):
            continue
        to = row.to
        if row.since and version is None:
            unavailable[to] = "not_observed"
            continue
        value = row.accept(native[row.source])
        if value is None or values.setdefault(to, value) != value:
            # Of two rows that disagree, neither wins.
            values.pop(to, None)
            unavailable[to] = "invalid"
            dropped[Drop.INVALID_VALUE] += 1
        elif value is OTHER:
            unavailable[to] = "redacted"
            dropped[Drop.UNLISTED_CATEGORY] += 1
        elif to in unavailable:
            del unavailable[to]
    for row in rule.names if keep.kinds else ():
        if row.to not in values and keep.allows(row.to) and (name := row.accept(native.get(row.source))):
            values[row.to] = name
    return values, unavailable


def explain_absences(
    rule: Rule, values: dict[str, Any], unavailable: dict[str, str], version: str | None
) -> tuple[tuple[str, str], ...]:
    """Return a record's `unavailable` entries, with one for each expected field that it lacks."""
    for key in rule.expected:
        if key not in values and key not in unavailable:
            too_old = version and key in rule.introduced and version_numbers(version) < rule.introduced[key]
            unavailable[key] = "not_exposed" if too_old else "not_observed"
    return tuple(sorted(unavailable.items()))
