"""Source-record identity: which records are duplicates, which conflict, and which reading of a record counts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final

import msgspec

from mapping.filter.checks import is_global_id
from mapping.filter.names import is_name
from mapping.model import keys, record
from mapping.model.fields import Fields, fields_of
from mapping.model.record import PROFILE, Record
from storage.ledger.intervals import Interval

Address = tuple[int, int]  # of a stored record: its time and digest

SPAN, EVENT, TRANSCRIPT = range(3)  # the best source first
SOURCE_NAMES: Final = ("span", "event", "transcript")
# Each reading of these replaces the one before, which then says nothing more.
_RUNNING_TOTALS = (record.SESSION_ENDED, record.TURN_ENDED, record.COST_REPORTED)
_ENDS = (record.SESSION_ENDED, record.TURN_ENDED)
_MAY_SHARE_AN_ID = (record.MESSAGE_COMPLETED, record.TOOL_COMPLETED)
_RECENT_ORIGINALS = 8


class StoredRecord(msgspec.Struct, eq=False, gc=False):
    """A record as the store holds it. `deduplicate` sets the last two fields."""

    record: Record
    fields: Fields
    source: int
    digest: int
    address: Address
    copies: int = 1
    hidden: bool = False  # another reading stood for it when it was last folded
    conflicted: bool = False
    other_readings: Sequence["StoredRecord"] = ()

    @property
    def time(self) -> int:
        """When it was over."""
        return self.record.end or self.record.time

    @property
    def interval(self) -> Interval | None:
        item = self.record
        return Interval(item.time, item.end) if item.end else Interval.ending(item.time, self.fields.duration_ms)

    @property
    def attributes(self) -> Mapping[str, object]:
        """The record's own, with the names that other imports of its file kept and the launch that a relay shows."""
        lent: dict[str, object] = {}
        for other in self.other_readings:
            if other.fields.file_start_ms == self.fields.file_start_ms:
                lent.update((key, other.record.attributes[key]) for key in _names(other.record))
            if other.fields.is_relayed and other.fields.launched_by:
                lent[keys.LAUNCHED_BY] = other.fields.launched_by
        return {**lent, **self.record.attributes} if lent else self.record.attributes

    @property
    def named_fields(self) -> Fields:
        return fields_of(self.attributes) if self.other_readings else self.fields


def stored_record(item: Record, digest: int, copies: int = 1, hidden: bool = False) -> StoredRecord:
    source = SPAN if item.end else TRANSCRIPT if item.identity == "history_record" else EVENT
    return StoredRecord(item, fields_of(item.attributes), source, digest, (item.time, digest), copies, hidden)


address_of: Final = attrgetter("address")


@dataclass
class Evidence:
    observations: list[StoredRecord] = field(default_factory=list)  # in order of time, then content
    counts: Counter[str] = field(default_factory=Counter)  # "<kind>.<count>", for the identity report
    conflicts: list[list[StoredRecord]] = field(default_factory=list)
    outranked: list[StoredRecord] = field(default_factory=list)  # another reading stands for each
    redundant: list[StoredRecord] = field(default_factory=list)  # outranked for good, and not worth their room


def deduplicate(members: Iterable[StoredRecord]) -> Evidence:
    evidence = Evidence()
    groups: dict[object, list[StoredRecord]] = {}
    for member in members:
        member.conflicted, member.other_readings = False, ()
        groups.setdefault(source_key(member), []).append(member)
    alone: list[str] = []
    for group in groups.values():
        first = group[0]
        if len(group) == 1 == first.copies:
            alone.append(first.record.identity)
            evidence.observations.append(first)
        elif first.source == TRANSCRIPT:
            _choose_readings(group, evidence)
        elif first.record.identity == "unavailable":
            _keep_keyless(group, evidence)
        else:
            _judge_key(group, evidence)
    evidence.counts.update(map(_CENSUS_OF_IDENTITY.__getitem__, alone))
    evidence.observations.sort(key=address_of)
    return evidence


_CENSUS_OF_IDENTITY = {
    "native_span": "span.consistent",
    "producer_record": "event.consistent",
    "unavailable": "event.unavailable",
    "history_record": "history.records",
}


def source_key(member: StoredRecord) -> object:
    item, fields = member.record, member.fields
    if item.identity == "native_span":
        return item.namespace, item.trace_id, item.span_id
    if item.identity == "producer_record":
        return item.namespace, fields.process, fields.sequence
    if item.identity == "history_record":
        return item.type, fields.record_id
    # No key: this gathers the candidates for being one event. A later release may know an event by another type.
    return item.time, item.span_id, fields.session, item.type if fields.sequence is None else fields.sequence


def _by_profile(group: list[StoredRecord]) -> list[list[StoredRecord]]:
    """The newest first."""
    numbers = sorted({member.record.profile_number for member in group}, reverse=True)
    return [[member for member in group if member.record.profile_number == number] for number in numbers]


def _judge_key(group: list[StoredRecord], evidence: Evidence) -> None:
    """Records conflict only within one profile, since two releases may read the same bytes differently."""
    kind, copies = group[0].record.kind, sum(member.copies for member in group)
    readings = _by_profile(group)
    if conflicting := next((reading for reading in readings if len(_variants(reading)) > 1), None):
        evidence.counts[f"{kind}.conflicting_keys"] += 1
        evidence.counts[f"{kind}.conflicting"] += copies
        for member in conflicting:
            member.conflicted, member.other_readings = True, ()
        evidence.observations += conflicting
        evidence.conflicts.append(sorted(conflicting, key=address_of))
        evidence.outranked += [member for member in group if not member.conflicted]
        return
    evidence.counts[f"{kind}.consistent"] += 1
    evidence.counts[f"{kind}.duplicate"] += copies - 1
    _stand_for(_variants(readings[0])[0], group, evidence)


def _keep_keyless(group: list[StoredRecord], evidence: Evidence) -> None:
    evidence.counts["event.unavailable"] += sum(member.copies for member in group)
    newest, *older = _by_profile(group)
    variants = _variants(newest)
    outranked = sorted((member for reading in older for member in reading), key=address_of)
    if len(variants) == 1:
        variants[0].other_readings = [*variants[0].other_readings, *outranked]
    evidence.observations += variants
    evidence.outranked += outranked


def _stand_for(best: StoredRecord, group: list[StoredRecord], evidence: Evidence) -> None:
    others = sorted((member for member in group if member is not best), key=address_of)
    redundant = {other for other in others if best.source == TRANSCRIPT and _adds_nothing(other, best)}
    best.other_readings = [other for other in others if other not in redundant]
    evidence.observations.append(best)
    evidence.outranked += best.other_readings
    evidence.redundant += redundant


def _variants(group: list[StoredRecord]) -> list[StoredRecord]:
    """Return the distinct records. One that only lacks some of another's kept names is the same observation."""
    if len(group) == 1:
        return group
    by_content: dict[bytes, list[StoredRecord]] = {}
    for member in sorted(group, key=lambda member: (-len(_names(member.record)), member.digest)):
        item, member.other_readings = member.record, ()
        unnamed = {key: value for key, value in item.attributes.items() if not is_name(key)}
        content = msgspec.msgpack.encode(msgspec.structs.replace(item, attributes=unnamed), order="deterministic")
        alike = by_content.setdefault(content, [])
        if not alike or not _names_agree(alike[0].record, item):
            alike.append(member)
        else:
            alike[0].other_readings = [*alike[0].other_readings, member]
    return [member for alike in by_content.values() for member in alike]


def _names(item: Record) -> list[str]:
    return [key for key in item.attributes if is_name(key)]


def _names_agree(one: Record, other: Record) -> bool:
    return all(one.attributes.get(key, other.attributes[key]) == other.attributes[key] for key in _names(other))


def _choose_readings(group: list[StoredRecord], evidence: Evidence) -> None:
    """A transcript is read again, grows and is copied, so its records never conflict."""
    newest_of_file = {_file_of(member): member for reading in reversed(_by_profile(group)) for member in reading}
    current: list[StoredRecord] = []
    superseded: list[StoredRecord] = []
    for member in sorted(group, key=lambda member: (member.time, member.fields.agent_id is not None, member.digest)):
        is_current = member.record.profile == newest_of_file[_file_of(member)].record.profile
        (current if is_current else superseded).append(member)
    originals: list[list[StoredRecord]] = []
    for member in current:
        recent = reversed(originals[-_RECENT_ORIGINALS:])
        if readings := next((readings for readings in recent if not are_two_originals(readings[0], member)), None):
            readings.append(member)
        else:
            originals.append([member])
    for readings in originals:
        evidence.counts["history.records"] += 1
        files = set(map(_file_of, readings))
        older = [member for member in superseded if _file_of(member) in files]
        superseded = [member for member in superseded if _file_of(member) not in files]
        _stand_for(min(readings, key=reading_rank), readings + older, evidence)


def _file_of(member: StoredRecord) -> tuple[str | None, int | None]:
    return member.fields.session, member.fields.file_start_ms


def are_two_originals(one: StoredRecord, other: StoredRecord) -> bool:
    """Whether two transcript records with one id are plainly two responses or results. A copy keeps its time."""
    first, second = one.fields, other.fields
    if one.record.type not in _MAY_SHARE_AN_ID or _is_replay(first, second):
        return False
    if first.request_id and second.request_id and first.request_id != second.request_id:
        return True
    if one.time == other.time:
        return False
    if one.record.type == record.TOOL_COMPLETED:
        return True
    if first.input and second.input and first.input != second.input:
        return bool(first.stop_reason and second.stop_reason) or first.session != second.session
    return not first.request_id and bool(first.turn_id and second.turn_id) and first.turn_id != second.turn_id


def _is_replay(first: Fields, second: Fields) -> bool:
    """A side question's file repeats a response of the main thread, with its usage but under another request id."""
    return (
        is_global_id(first.message_id or "")
        and (first.agent_id is None) != (second.agent_id is None)
        and bool(first.input)
        and (first.input, first.cache_read) == (second.input, second.cache_read)
        and (first.output == second.output or not (first.stop_reason and second.stop_reason))
    )


def _adds_nothing(other: StoredRecord, best: StoredRecord) -> bool:
    """Keeping every fork's copy would make each further fork dearer. What an earlier release stored stays."""
    if other.record.type in _RUNNING_TOTALS:
        return True
    copy, original = other.fields, best.fields
    return (
        copy.session != original.session
        and other.record.profile == best.record.profile == PROFILE
        and copy.stop_reason in (None, original.stop_reason)
        and set(copy.asked_tool_ids) <= set(original.asked_tool_ids)
    )


def reading_rank(member: StoredRecord) -> tuple[int | str, ...]:
    """The smallest rank wins: the largest output, the original, the newer profile, more names, the fuller one."""
    item, fields = member.record, member.fields
    return (
        -item.time if item.type in _ENDS else item.time if item.type == record.SESSION_STARTED else 0,
        1 if fields.output is None else -fields.output,
        fields.is_copy,
        fields.is_relayed,
        fields.agent_id is not None,  # a subagent's file may start with a copy of the conversation
        fields.file_start_ms or 0,
        fields.session or "",
        -item.profile_number,
        -len(_names(item)),
        -item.time,
        -len(item.attributes),
        member.digest,
    )
