"""Source-record identity: which records are duplicates, which conflict, and which reading of a transcript counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Final

import msgspec

from mapping import keys, record
from mapping.names import is_name
from mapping.record import Record

Ref = tuple[int, int]  # time and digest: the address of a stored record

SPAN, EVENT, TRANSCRIPT = range(3)
SOURCE_NAMES: Final = ("span", "event", "transcript")


class Seen(msgspec.Struct, eq=False, gc=False):
    """A stored record, with the verdict of `weigh`."""

    record: Record
    digest: int
    ref: Ref
    copies: int = 1
    hidden: bool = False  # as stored: another reading stands for it
    conflicted: bool = False
    other_readings: Sequence[Record] = ()

    @property
    def source(self) -> int:
        return SPAN if self.record.end else TRANSCRIPT if self.record.identity == "history_record" else EVENT

    @property
    def named(self) -> Record:
        """The record, with the names that other imports of the same file kept and its own did not."""
        if not self.other_readings:
            return self.record
        own = self.record.attributes
        same_file = [
            item for item in self.other_readings if item.attributes.get(keys.FILE_START) == own.get(keys.FILE_START)
        ]
        names = {key: item.attributes[key] for item in same_file for key in _names(item)}
        return msgspec.structs.replace(self.record, attributes={**names, **own})


address_of: Final = attrgetter("ref")


@dataclass
class Evidence:
    observations: list[Seen] = field(default_factory=list)  # in order of time, then content
    census: Counter[str] = field(default_factory=Counter)  # "<kind>.<count>", for the identity report
    conflicts: list[list[Seen]] = field(default_factory=list)
    outranked: list[Seen] = field(default_factory=list)


def weigh(stored: Iterable[Seen]) -> Evidence:
    evidence = Evidence()
    groups: dict[tuple[Any, ...], list[Seen]] = {}
    for seen in stored:
        seen.conflicted, seen.other_readings = False, ()
        groups.setdefault(_group_key(seen), []).append(seen)
    lone_spans = lone_events = 0
    for group in groups.values():
        first = group[0]
        identity = first.record.identity
        if len(group) == 1 == first.copies and identity in ("native_span", "unavailable"):
            lone_spans += identity == "native_span"
            lone_events += identity == "unavailable"
            evidence.observations.append(first)
        elif identity == "history_record":
            _choose_reading(group, evidence)
        elif identity == "unavailable":
            _keep_keyless(group, evidence)
        else:
            _judge_key(group, evidence)
    evidence.census["span.consistent"] += lone_spans
    evidence.census["event.unavailable"] += lone_events
    evidence.observations.sort(key=address_of)
    return evidence


def _group_key(seen: Seen) -> tuple[Any, ...]:
    item = seen.record
    if item.identity == "native_span":
        return item.namespace, item.trace_id, item.span_id
    if item.identity == "producer_record":
        return item.namespace, item.attributes[keys.INSTANCE], item.attributes[keys.SEQUENCE]
    if item.identity == "history_record":
        return item.type, item.attributes[keys.RECORD_ID]
    # No key: this only gathers the candidates for being equal in every field.
    return item.time, item.type, item.span_id, item.attributes.get(keys.SEQUENCE)


def _judge_key(group: list[Seen], evidence: Evidence) -> None:
    kind, copies = group[0].record.kind, sum(seen.copies for seen in group)
    if len(variants := _variants(group)) == 1:
        evidence.census[f"{kind}.consistent"] += 1
        evidence.census[f"{kind}.duplicate"] += copies - 1
        evidence.observations.append(variants[0])
        evidence.outranked += [seen for seen in group if seen is not variants[0]]
        return
    evidence.census[f"{kind}.conflicting_keys"] += 1
    evidence.census[f"{kind}.conflicting"] += copies
    for seen in group:
        seen.conflicted = True
    evidence.observations += group
    evidence.conflicts.append(sorted(group, key=address_of))


def _keep_keyless(group: list[Seen], evidence: Evidence) -> None:
    evidence.census["event.unavailable"] += sum(seen.copies for seen in group)
    evidence.observations += _variants(group)


def _variants(group: list[Seen]) -> list[Seen]:
    """Return the distinct records. One that only lacks some of another's kept names is the same observation."""
    if len(group) == 1:
        return group
    by_content: dict[bytes, list[Seen]] = {}
    for seen in sorted(group, key=lambda seen: (-len(_names(seen.record)), seen.digest)):
        item = seen.record
        unnamed = {key: value for key, value in item.attributes.items() if not is_name(key)}
        content = msgspec.msgpack.encode(msgspec.structs.replace(item, attributes=unnamed), order="deterministic")
        alike = by_content.setdefault(content, [])
        if not alike or not _names_agree(alike[0].record, item):
            alike.append(seen)
        else:
            alike[0].other_readings = [*alike[0].other_readings, item]
    return [seen for alike in by_content.values() for seen in alike]


def _names(item: Record) -> list[str]:
    return [key for key in item.attributes if is_name(key)]


def _names_agree(one: Record, other: Record) -> bool:
    return all(one.attributes.get(key, other.attributes[key]) == other.attributes[key] for key in _names(other))


def _choose_reading(group: list[Seen], evidence: Evidence) -> None:
    best = min(group, key=reading_rank) if len(group) > 1 else group[0]
    others = [seen for seen in group if seen is not best]
    best.other_readings = [seen.record for seen in sorted(others, key=address_of)]
    evidence.census["history.records"] += 1
    evidence.observations.append(best)
    evidence.outranked += others


def reading_rank(seen: Seen) -> tuple[int, ...]:
    """The smallest rank wins: the largest output, the original, the newer profile, more names, the fuller one."""
    item = seen.record
    get = item.attributes.get
    return (
        -item.time if item.type == record.SESSION_ENDED else item.time if item.type == record.SESSION_STARTED else 0,
        -get(keys.OUTPUT, -1),
        get(keys.IS_COPY, False),
        keys.AGENT_ID in item.attributes,  # a subagent's file may start with a copy of the conversation
        get(keys.FILE_START, 0),
        -int(item.profile.partition("/")[2]),
        -len(_names(item)),
        -item.time,
        -len(item.attributes),
        seen.digest,
    )
